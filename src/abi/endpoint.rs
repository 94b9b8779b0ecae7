//! Opening, binding and controlling endpoints of every kind.

use std::ffi::{CStr, c_int, c_void};
use std::sync::Arc;

use super::convert::{get, put, put_sized};
use super::handle::{self, Exposed, check, downcast, handle_types, object};
use super::operations::operations;
use super::{cm, profile, stats, transfer, unsupported};
use crate::error::{Errno, Result};
use crate::info::{CM_DATA_SIZE, Info};
use crate::object::{Direction, Domain, Endpoint, Fabric, Pep, Resource, Stx};
use crate::sys::*;
use crate::wire::frame::MAX_ATOMIC_SIZE;

handle_types!(Endpoint: fid_ep, Pep: fid_pep, Stx: fid_stx);

impl Exposed for Endpoint {
    unsafe fn bind_fid(this: &Arc<Self>, _: *mut fid, other: *mut fid, flags: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if let Ok(srx) = downcast::<Endpoint>(other) {
                return this.bind_srx(srx);
            } else if let Ok(stx) = downcast(other) {
                return this.bind_stx(stx);
            }
            let av = downcast(other).cloned().map(Resource::Av);
            let resource = av
                .or_else(|_| downcast(other).cloned().map(Resource::Cq))
                .or_else(|_| downcast(other).cloned().map(Resource::Cntr))
                .or_else(|_| downcast(other).cloned().map(Resource::Eq));
            this.bind(resource?, flags)
        }
    }

    fn may_close(this: &Arc<Self>) -> Result<()> {
        match this.has_dependents() {
            true => Err(Errno::BUSY),
            false => handle::unused(this),
        }
    }

    fn open_ops(this: &Arc<Self>, name: &CStr, context: *mut c_void) -> Result<*mut c_void> {
        match name {
            _ if name == stats::NAME => Ok((&raw const stats::OPS).cast_mut().cast()),
            _ if name == stats::NAME_V2 => Ok((&raw const stats::OPS_V2).cast_mut().cast()),
            _ if name == profile::NAME => profile::open(this, context),
            _ => Err(Errno::NOSYS),
        }
    }

    unsafe fn control(
        this: &Arc<Self>,
        own: *mut fid,
        command: c_int,
        arg: *mut c_void,
    ) -> Result<()> {
        // SAFETY: each command takes the type that it is read as.
        unsafe {
            match command {
                FI_ENABLE => this.enable(),
                FI_GETOPSFLAG => put(
                    arg.cast(),
                    this.op_flags(Direction::from_flags(get(arg.cast())?)?),
                ),
                FI_SETOPSFLAG => this.set_op_flags(get(arg.cast())?),
                FI_GET_FD => put(arg.cast(), this.msg()?.descriptor()?),
                FI_ALIAS => {
                    let alias = get(arg.cast::<fi_alias>())?;
                    open(alias.fid.cast(), (*own).context, || this.alias(alias.flags))
                }
                _ => Err(Errno::NOSYS),
            }
        }
    }
}

impl Exposed for Pep {
    unsafe fn bind_fid(this: &Arc<Self>, _: *mut fid, other: *mut fid, _: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        this.bind(Arc::clone(unsafe { downcast(other) }?))
    }

    unsafe fn control(
        this: &Arc<Self>,
        _: *mut fid,
        command: c_int,
        arg: *mut c_void,
    ) -> Result<()> {
        match command {
            // SAFETY: the command takes an `int`, and the socket is open as long as the endpoint.
            FI_BACKLOG => unsafe {
                let backlog = get(arg.cast())?;
                match this
                    .set_backlog(backlog)?
                    .map(|fd| libc::listen(fd, backlog))
                {
                    Some(-1) => Err(std::io::Error::last_os_error().into()),
                    _ => Ok(()),
                }
            },
            _ => Err(Errno::NOSYS),
        }
    }
}

impl Exposed for Stx {}

/// # Safety
/// `out` is null or writable.
pub unsafe fn open(
    out: *mut *mut fid_ep,
    context: *mut c_void,
    make: impl FnOnce() -> Result<Endpoint>,
) -> Result<()> {
    let head = |mut fid: fid, endpoint: &Endpoint| {
        fid.fclass = endpoint.class();
        fid_ep {
            fid,
            ops: &OPS,
            cm: &cm::OPS,
            msg: &transfer::MSG_OPS,
            rma: &transfer::RMA_OPS,
            tagged: &transfer::TAGGED_OPS,
            atomic: &transfer::ATOMIC_OPS,
            collective: &transfer::COLLECTIVE_OPS,
        }
    };
    // SAFETY: the caller's promise, and the new handle is open.
    unsafe {
        let handle = handle::open(out, (FI_CLASS_EP, context), make, head)?;
        object(handle).set_fid(handle.expose_provenance());
    }
    Ok(())
}

/// # Safety
/// `out` is null or writable.
pub unsafe fn open_passive(
    fabric: &Arc<Fabric>,
    info: &Info,
    out: *mut *mut fid_pep,
    context: *mut c_void,
) -> Result<()> {
    let head = |fid, _: &_| fid_pep {
        fid,
        ops: &OPS,
        cm: &cm::OPS,
    };
    // SAFETY: the caller's promise, and the new handle is open.
    unsafe {
        let handle = handle::open(
            out,
            (FI_CLASS_PEP, context),
            || Pep::open(fabric.clone(), info),
            head,
        )?;
        object(handle).set_fid(handle.expose_provenance());
    }
    Ok(())
}

/// # Safety
/// `out` is null or writable.
pub unsafe fn open_stx(
    domain: &Arc<Domain>,
    out: *mut *mut fid_stx,
    context: *mut c_void,
) -> Result<()> {
    let make = || Ok(Stx::open(domain.clone()));
    // SAFETY: the caller's promise.
    unsafe {
        handle::open(out, (FI_CLASS_STX_CTX, context), make, |fid, _| fid_stx {
            fid,
            ops: &OPS,
        })
    }
    .map(drop)
}

/// The value of an option that is a `size_t`.
fn size_option(endpoint: Option<&Endpoint>, name: c_int) -> Option<usize> {
    Some(match name {
        FI_OPT_CM_DATA_SIZE => CM_DATA_SIZE,
        FI_OPT_MIN_MULTI_RECV => endpoint?.min_multi_recv(),
        FI_OPT_MAX_MSG_SIZE..=FI_OPT_MAX_RMA_SIZE => endpoint?.info().ep.max_msg_size,
        FI_OPT_MAX_ATOMIC_SIZE => endpoint.map(|_| MAX_ATOMIC_SIZE)?,
        FI_OPT_INJECT_MSG_SIZE..=FI_OPT_INJECT_ATOMIC_SIZE => endpoint?.info().tx.inject_size,
        _ => return None,
    })
}

/// Opens a context of a scalable endpoint. Of the attributes, only the flags can be its own, and the
/// others are overwritten with what it has.
macro_rules! open_context {
    ($sep:ident, $index:ident, $attr:ident, $out:ident, $context:ident, $direction:expr,
     $side:ident: $($size:ident),+) => {{
        let sep = check($sep)?;
        let (actual, given) = (&sep.info().$side, !$attr.is_null());
        // Field by field, since older programs have a shorter structure.
        if given && ($((*$attr).$size > actual.$size)||+) {
            return Err(Errno::INVAL);
        }
        open($out, $context, || sep.open_context($direction, $index, given.then(|| (*$attr).op_flags)))?;
        if given {
            (*$attr).op_flags = object(*$out).op_flags($direction);
            ((*$attr).caps, (*$attr).mode) = (actual.caps, 0);
            ((*$attr).msg_order, (*$attr).comp_order) = (actual.msg_order, actual.comp_order);
            (*$attr).size = actual.size;
            $((*$attr).$size = actual.$size;)+
        }
        Ok(())
    }};
}

// Passive endpoints and shared transmit contexts have this table too.
operations!(OPS: fi_ops_ep {
    fn cancel(fid: *mut fid, context: *mut c_void) -> isize {
        downcast::<Endpoint>(fid).map_err(|_| Errno::NOSYS)?.cancel(context.addr())
    }
    fn getopt(fid: *mut fid, level: c_int, name: c_int, value: *mut c_void, len: *mut usize) -> c_int {
        let endpoint = downcast::<Endpoint>(fid).ok().map(|endpoint| &**endpoint);
        match (level, size_option(endpoint, name), endpoint) {
            (FI_OPT_ENDPOINT, Some(size), _) => put_sized(value, len, &size.to_ne_bytes()),
            (FI_OPT_ENDPOINT, _, Some(endpoint)) if name == FI_OPT_FIREWALL_ADDR => {
                put_sized(value, len, &c_int::from(endpoint.domain().settings().firewall_addr).to_ne_bytes())
            }
            _ => Err(Errno::NOPROTOOPT),
        }
    }
    fn setopt(fid: *mut fid, level: c_int, name: c_int, value: *const c_void, len: usize) -> c_int {
        let endpoint = downcast::<Endpoint>(fid).ok().filter(|_| level == FI_OPT_ENDPOINT).ok_or(Errno::NOPROTOOPT)?;
        let size = || if len == size_of::<usize>() { get(value.cast::<usize>()) } else { Err(Errno::INVAL) };
        match name {
            FI_OPT_MIN_MULTI_RECV => endpoint.set_min_multi_recv(size()?),
            // A promise to stay below a limit changes nothing here.
            FI_OPT_MAX_MSG_SIZE..=FI_OPT_INJECT_ATOMIC_SIZE => {
                (Some(size()?) <= size_option(Some(endpoint), name)).then_some(()).ok_or(Errno::INVAL)
            }
            _ => Err(Errno::NOPROTOOPT),
        }
    }
    fn tx_ctx(
        sep: *mut fid_ep, index: c_int, attr: *mut fi_tx_attr, out: *mut *mut fid_ep, context: *mut c_void,
    ) -> c_int {
        open_context!(sep, index, attr, out, context, Direction::Transmit, tx: inject_size, iov_limit, rma_iov_limit)
    }
    fn rx_ctx(
        sep: *mut fid_ep, index: c_int, attr: *mut fi_rx_attr, out: *mut *mut fid_ep, context: *mut c_void,
    ) -> c_int {
        open_context!(sep, index, attr, out, context, Direction::Receive, rx: iov_limit)
    }
    fn rx_size_left(_: *mut fid_ep) -> isize {
        Err::<(), _>(Errno::NOSYS)
    }
    fn tx_size_left(_: *mut fid_ep) -> isize {
        Err::<(), _>(Errno::NOSYS)
    }
    let export_xpu = unsupported::enosys;
});
