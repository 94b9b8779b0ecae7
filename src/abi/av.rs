//! Address vectors.

use std::ffi::{c_char, c_int, c_void};
use std::net::SocketAddr;
use std::sync::Arc;

use super::convert::{array, get, get_sockaddr, put, put_sized, put_text};
use super::handle::{self, Exposed, downcast, handle_types, object};
use super::operations::operations;
use super::string::read_string;
use super::{av_set, guard};
use crate::addr;
use crate::error::{Errno, Result};
use crate::object::{Av, Domain};
use crate::os::sockaddr;
use crate::sys::*;

handle_types!(Av: fid_av);

impl Exposed for Av {
    fn may_close(this: &Arc<Self>) -> Result<()> {
        handle::unused(this).inspect_err(|_| this.domain().note_refusal())
    }

    unsafe fn bind_fid(this: &Arc<Self>, own: *mut fid, other: *mut fid, _: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        this.bind(
            Arc::clone(unsafe { downcast(other) }?),
            own.expose_provenance(),
        )
    }
}

/// # Safety
/// The pointers are those of `fi_av_open`.
pub unsafe fn open(
    domain: &Arc<Domain>,
    attr: *mut fi_av_attr,
    out: *mut *mut fid_av,
    context: *mut c_void,
) -> Result<()> {
    // SAFETY: the attributes are an input and an output.
    unsafe {
        let fi_av_attr {
            r#type,
            rx_ctx_bits,
            count,
            name,
            flags,
            ..
        } = get(attr)?;
        if r#type > FI_AV_TABLE || flags & !(FI_EVENT | FI_READ | FI_SYMMETRIC | FI_AV_USER_ID) != 0
        {
            return Err(Errno::INVAL);
        }
        let make = || {
            Av::open(
                domain.clone(),
                read_string(name).as_deref(),
                flags,
                count,
                rx_ctx_bits,
            )
        };
        let av = handle::open(out, (FI_CLASS_AV, context), make, |fid, _| fid_av {
            fid,
            ops: &OPS,
        })?;
        if r#type == FI_AV_UNSPEC {
            (*attr).r#type = FI_AV_TABLE;
        }
        if !name.is_null() {
            (*attr).map_addr = std::ptr::with_exposed_provenance_mut(object(av).table().map_addr());
        }
        Ok(())
    }
}

/// # Safety
/// `out` is null or has an element for each address, and so has `context` with `FI_SYNC_ERR`.
unsafe fn insert(
    av: &Av,
    addresses: impl Iterator<Item = Result<SocketAddr>>,
    out: *mut fi_addr_t,
    flags: u64,
    context: *mut c_void,
) -> Result<usize> {
    let errors = context.cast::<c_int>();
    let has_ids = flags & FI_AV_USER_ID != 0;
    let mut addresses = addresses.peekable();
    let lacks_array = (has_ids && out.is_null()) || (flags & FI_SYNC_ERR != 0 && errors.is_null());
    if lacks_array && addresses.peek().is_some() {
        return Err(Errno::INVAL);
    }
    // SAFETY: the indexes are those of the addresses.
    unsafe {
        let named = addresses
            .enumerate()
            .map(|(index, addr)| (addr, has_ids.then(|| out.add(index).read())));
        av.insert(
            named,
            flags,
            context.expose_provenance(),
            |index, result| {
                if !out.is_null() {
                    out.add(index).write(result.unwrap_or(FI_ADDR_NOTAVAIL));
                }
                if flags & FI_SYNC_ERR != 0 {
                    errors
                        .add(index)
                        .write(result.err().map_or(0, |error| error.0));
                }
            },
        )
    }
}

/// The addresses in an array. Without a fixed format, none can be found after a bad one.
///
/// # Safety
/// `next` has `count` addresses in that format.
unsafe fn packed(
    mut next: *const c_void,
    count: usize,
    format: u32,
) -> impl Iterator<Item = Result<SocketAddr>> {
    let size = match format {
        FI_SOCKADDR_IN => Some(size_of::<libc::sockaddr_in>()),
        FI_SOCKADDR_IN6 => Some(size_of::<libc::sockaddr_in6>()),
        _ => None,
    };
    (0..count).map(move |_| {
        // SAFETY: it is null, or the next of the caller's addresses.
        let read = unsafe { get_sockaddr(next, size.unwrap_or(usize::MAX)) };
        let step = size.or(read.ok().map(|(_, len)| len));
        next = step.map_or(std::ptr::null(), |step| next.wrapping_byte_add(step));
        read.map(|(addr, _)| addr)
    })
}

unsafe extern "C" fn straddr(
    _: *mut fid_av,
    address: *const c_void,
    buffer: *mut c_char,
    len: *mut usize,
) -> *const c_char {
    // SAFETY: `address` is one, and `buffer` has `*len` bytes.
    guard::or(std::ptr::null(), || unsafe {
        let text = get_sockaddr(address, usize::MAX)
            .map_or_else(|_| "(unknown)".into(), |(addr, _)| addr::to_string(addr));
        put_text(buffer, get(len).unwrap_or(0), text.as_bytes());
        put(len, text.len() + 1).map_or(std::ptr::null(), |()| buffer.cast_const())
    })
}

operations!(OPS: fi_ops_av {
    fn insert(
        av: *mut fid_av, addresses: *const c_void, count: usize, out: *mut fi_addr_t, flags: u64, context: *mut c_void,
    ) -> c_int {
        let av = object(av);
        array(addresses.cast::<u8>(), count, c_int::MAX as usize)?;
        insert(av, packed(addresses, count, av.domain().info().addr_format), out, flags, context)
    }
    fn insertsvc(
        av: *mut fid_av, node: *const c_char, service: *const c_char, out: *mut fi_addr_t, flags: u64,
        context: *mut c_void,
    ) -> c_int {
        let av = object(av);
        let addr = av.resolve(read_string(node).as_deref(), read_string(service).as_deref());
        insert(av, [addr].into_iter(), out, flags, context)
    }
    fn insertsym(
        av: *mut fid_av, node: *const c_char, nodes: usize, service: *const c_char, services: usize,
        out: *mut fi_addr_t, flags: u64, context: *mut c_void,
    ) -> c_int {
        let av = object(av);
        let (node, service) = read_string(node).zip(read_string(service)).ok_or(Errno::INVAL)?;
        nodes.checked_mul(services).filter(|&count| c_int::try_from(count).is_ok()).ok_or(Errno::INVAL)?;
        insert(av, av.resolve_range(&node, nodes, &service, services), out, flags, context)
    }
    fn remove(av: *mut fid_av, addresses: *mut fi_addr_t, count: usize, flags: u64) -> c_int {
        if flags != 0 {
            return Err(Errno::BADFLAGS);
        }
        // A bad address does not stop the removal of the others.
        let results = array(addresses, count, usize::MAX)?.iter().map(|&addr| object(av).remove(addr));
        results.reduce(Result::and).unwrap_or(Ok(()))
    }
    fn lookup(av: *mut fid_av, addr: fi_addr_t, buffer: *mut c_void, len: *mut usize) -> c_int {
        match put_sized(buffer, len, &sockaddr::to_bytes(object(av).lookup(addr)?)) {
            Err(Errno::TOOSMALL) => Ok(()),
            result => result,
        }
    }
    fn lookup2(av: *mut fid_av, addr: fi_addr_t, buffer: *mut c_void, len: *mut usize, flags: u64, xpu: *mut c_void) -> c_int {
        if flags != 0 || !xpu.is_null() {
            return Err(Errno::INVAL);
        }
        put_sized(buffer, len, &sockaddr::to_bytes(object(av).lookup(addr)?))
    }
    fn set_user_id(av: *mut fid_av, addr: fi_addr_t, user_id: fi_addr_t, flags: u64) -> c_int {
        if flags == 0 { object(av).table().set_user_id(addr, user_id) } else { Err(Errno::BADFLAGS) }
    }
    fn av_set(av: *mut fid_av, attr: *mut fi_av_set_attr, out: *mut *mut fid_av_set, context: *mut c_void) -> c_int {
        av_set::open(object(av), get(attr)?, out, context)
    }
    fn insert_auth_key(_: *mut fid_av, _: *const c_void, _: usize, _: *mut fi_addr_t, _: u64) -> c_int {
        Err::<(), _>(Errno::NOSYS)
    }
    fn lookup_auth_key(_: *mut fid_av, _: fi_addr_t, _: *mut c_void, _: *mut usize) -> c_int {
        Err::<(), _>(Errno::NOSYS)
    }
    let straddr = straddr;
});
