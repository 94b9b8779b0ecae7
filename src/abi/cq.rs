//! Completion queues.

use std::ffi::{c_int, c_void};
use std::net::{IpAddr, SocketAddr};
use std::ptr::{null_mut, with_exposed_provenance_mut as pointer};
use std::sync::Arc;

use super::convert::{put_err_data, strerror, timeout};
use super::handle::{self, Exposed, handle_types, object};
use super::operations::operations;
use super::unsupported;
use super::wait;
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::info::Info;
use crate::object::{Cq, Domain};
use crate::os::sockaddr;
use crate::queue::Completion;
use crate::sys::*;

handle_types!(Cq: fid_cq);

impl Exposed for Cq {
    unsafe fn control(
        this: &Arc<Self>,
        _: *mut fid,
        command: c_int,
        arg: *mut c_void,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { wait::control(this.waitable().object(), command, arg) }
    }
}

/// # Safety
/// The arguments are those of `fi_cq_open`.
pub unsafe fn open(
    domain: &Arc<Domain>,
    attr: fi_cq_attr,
    out: *mut *mut fid_cq,
    context: *mut c_void,
) -> Result<()> {
    // A threshold is only a hint, and there are no interrupts to place.
    if attr.flags & !FI_AFFINITY != 0
        || (attr.wait_obj != FI_WAIT_NONE && attr.wait_cond > FI_CQ_COND_THRESHOLD)
    {
        return Err(Errno::INVAL);
    }
    // SAFETY: the caller's promise.
    unsafe {
        let make = || {
            Cq::open(
                domain.clone(),
                attr.format,
                wait::attr(attr.wait_obj, attr.wait_set)?,
            )
        };
        handle::open(out, (FI_CLASS_CQ, context), make, |fid, _| fid_cq {
            fid,
            ops: &OPS,
        })
        .map(drop)
    }
}

/// Every other entry format is a prefix of this one.
#[inline]
fn entry(completion: &Completion) -> fi_cq_tagged_entry {
    fi_cq_tagged_entry {
        op_context: pointer(completion.context),
        flags: completion.flags,
        len: completion.len,
        buf: pointer(completion.buf),
        data: completion.data,
        tag: completion.tag,
    }
}

/// Returns the function that stores the completions of a read.
///
/// # Safety
/// `buffer` has room for `count` entries, and so has `sources` unless it is null.
#[inline]
unsafe fn storing(
    cq: &Cq,
    buffer: *mut c_void,
    count: usize,
    sources: *mut fi_addr_t,
) -> Result<impl FnMut(usize, &Completion)> {
    /// # Safety
    /// `buffer` has an element `index`, and `T` is the front of `entry`.
    unsafe fn store<T: Copy>(buffer: *mut c_void, index: usize, entry: &fi_cq_tagged_entry) {
        // SAFETY: the caller's promise.
        unsafe {
            buffer
                .cast::<T>()
                .add(index)
                .write_unaligned(*std::ptr::from_ref(entry).cast())
        }
    }
    if buffer.is_null() && count > 0 {
        return Err(Errno::INVAL);
    }
    // SAFETY: the queue passes only indexes below `count`.
    Ok(move |index: usize, completion: &Completion| unsafe {
        match cq.format() {
            FI_CQ_FORMAT_TAGGED => store::<fi_cq_tagged_entry>(buffer, index, &entry(completion)),
            FI_CQ_FORMAT_DATA => store::<fi_cq_data_entry>(buffer, index, &entry(completion)),
            FI_CQ_FORMAT_MSG => store::<fi_cq_msg_entry>(buffer, index, &entry(completion)),
            _ => store::<fi_cq_entry>(buffer, index, &entry(completion)),
        }
        if !sources.is_null() {
            sources.add(index).write(completion.source);
        }
    })
}

/// A sender's address in the form that the domain's address vectors take.
fn insertable(sender: Addr, domain: &Info) -> SocketAddr {
    match sender.ip() {
        IpAddr::V4(ip) if domain.addr_format == FI_SOCKADDR_IN6 => {
            (ip.to_ipv6_mapped(), sender.port()).into()
        }
        _ => sender.into(),
    }
}

operations!(OPS: fi_ops_cq {
    #[hot]
    fn read(cq: *mut fid_cq, buffer: *mut c_void, count: usize) -> isize {
        let cq = object(cq);
        cq.read(count, storing(cq, buffer, count, null_mut())?)
    }
    #[hot]
    fn readfrom(cq: *mut fid_cq, buffer: *mut c_void, count: usize, sources: *mut fi_addr_t) -> isize {
        let cq = object(cq);
        cq.read(count, storing(cq, buffer, count, sources)?)
    }
    #[blocking]
    fn sread(cq: *mut fid_cq, buffer: *mut c_void, count: usize, _: *const c_void, wait: c_int) -> isize {
        let cq = object(cq);
        Ok(cq.sread(count, timeout(wait), storing(cq, buffer, count, null_mut())?))
    }
    #[blocking]
    fn sreadfrom(
        cq: *mut fid_cq, buffer: *mut c_void, count: usize, sources: *mut fi_addr_t, _: *const c_void, wait: c_int,
    ) -> isize {
        let cq = object(cq);
        Ok(cq.sread(count, timeout(wait), storing(cq, buffer, count, sources)?))
    }
    fn readerr(cq: *mut fid_cq, out: *mut fi_cq_err_entry, _: u64) -> isize {
        if out.is_null() {
            return Err(Errno::INVAL);
        }
        let cq = object(cq);
        let ((completion, failure), version) = (cq.read_error()?, cq.domain().fabric().api_version());
        // Field by field, since older programs have a shorter structure.
        out.cast::<fi_cq_tagged_entry>().write(entry(&completion));
        ((*out).olen, (*out).err, (*out).prov_errno) = (failure.olen, failure.error.0, failure.error.0);
        let sender = failure.sender.map(|sender| insertable(sender, cq.domain().info()));
        let sender = sender.map(sockaddr::to_bytes).unwrap_or_default();
        put_err_data(version, &raw mut (*out).err_data, &raw mut (*out).err_data_size, &sender, cq.err_data());
        if version >= FI_VERSION(1, 20) {
            (*out).src_addr = completion.source;
        }
        Ok(1)
    }
    fn signal(cq: *mut fid_cq) -> c_int {
        object(cq).signal();
        Ok(())
    }
    let strerror = strerror;
    let export_xpu = unsupported::enosys;
});
