//! Native wait objects, wait sets and poll sets.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

use super::convert::{get, put, timeout};
use super::handle::{self, Exposed, check, downcast, handle_types, object};
use super::operations::operations;
use crate::error::{Errno, Result};
use crate::object::{
    Cntr, Cq, Domain, Eq, Fabric, PollMember, PollSet, WaitAttr, WaitObject, WaitSet,
};
use crate::os::wait::readable;
use crate::sys::*;

handle_types!(WaitSet: fid_wait, PollSet: fid_poll);

/// # Safety
/// With `FI_WAIT_SET`, `set` is null or a handle.
pub unsafe fn attr(kind: u32, set: *mut fid_wait) -> Result<WaitAttr> {
    match kind {
        // SAFETY: the caller's promise.
        FI_WAIT_SET => unsafe { check(set) }.cloned().map(WaitAttr::Set),
        _ => Ok(WaitAttr::Own(kind)),
    }
}

/// `fi_trywait` for one queue, counter or wait set.
///
/// # Safety
/// As for [`check`].
pub unsafe fn try_wait(fid: *mut fid) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        let waitable = downcast::<Cq>(fid)
            .map(|cq| cq.waitable())
            .or_else(|_| downcast::<Eq>(fid).map(|eq| eq.waitable()))
            .or_else(|_| downcast::<Cntr>(fid).map(|cntr| cntr.waitable()));
        match waitable {
            Ok(waitable) => waitable.try_wait(),
            Err(_) => downcast::<WaitSet>(fid)?.try_wait(),
        }
    }
}

/// # Safety
/// `arg` is null or what `command` takes.
pub unsafe fn control(wait: &WaitObject, command: c_int, arg: *mut c_void) -> Result<()> {
    // SAFETY: the kind of the wait object decides the type that `FI_GETWAIT` takes.
    unsafe {
        match command {
            FI_GETWAITOBJ => put(arg.cast(), wait.kind()),
            FI_GETWAIT if wait.kind() == FI_WAIT_POLLFD => {
                let (list, fd) = (get(arg.cast::<fi_wait_pollfd>())?, wait.descriptor()?);
                put(
                    arg.cast(),
                    fi_wait_pollfd {
                        change_index: 1,
                        nfds: 1,
                        ..list
                    },
                )?;
                if list.nfds == 0 {
                    Err(Errno::TOOSMALL)
                } else {
                    put(list.fd, readable(fd))
                }
            }
            FI_GETWAIT => put(arg.cast(), wait.descriptor()?),
            _ => Err(Errno::NOSYS),
        }
    }
}

impl Exposed for WaitSet {
    unsafe fn control(
        this: &Arc<Self>,
        _: *mut fid,
        command: c_int,
        arg: *mut c_void,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { control(this.object(), command, arg) }
    }
}

impl Exposed for PollSet {
    fn may_close(this: &Arc<Self>) -> Result<()> {
        this.is_empty().then_some(()).ok_or(Errno::BUSY)?;
        handle::unused(this)
    }
}

/// # Safety
/// `out` is null or writable.
pub unsafe fn open_wait_set(
    fabric: &Arc<Fabric>,
    attr: fi_wait_attr,
    out: *mut *mut fid_wait,
) -> Result<()> {
    let make = || WaitSet::open(fabric.clone(), attr.wait_obj);
    // SAFETY: the caller's promise.
    unsafe {
        handle::open(out, (FI_CLASS_WAIT, ptr::null_mut()), make, |fid, _| {
            fid_wait {
                fid,
                ops: &WAIT_OPS,
            }
        })
    }
    .map(drop)
}

/// # Safety
/// `out` is null or writable.
pub unsafe fn open_poll_set(domain: &Arc<Domain>, out: *mut *mut fid_poll) -> Result<()> {
    let make = || Ok(PollSet::open(domain.clone()));
    // SAFETY: the caller's promise.
    unsafe {
        handle::open(out, (FI_CLASS_POLL, ptr::null_mut()), make, |fid, _| {
            fid_poll {
                fid,
                ops: &POLL_OPS,
            }
        })
    }
    .map(drop)
}

operations!(WAIT_OPS: fi_ops_wait {
    #[blocking]
    fn wait(set: *mut fid_wait, milliseconds: c_int) -> c_int {
        Ok(object(set).wait(timeout(milliseconds)))
    }
});

operations!(POLL_OPS: fi_ops_poll {
    #[cancellable]
    fn poll(set: *mut fid_poll, contexts: *mut *mut c_void, count: c_int) -> c_int {
        let count = usize::try_from(count).ok().filter(|&count| count == 0 || !contexts.is_null());
        // A member cannot be closed.
        let name = |index, fid| contexts.add(index).write((*ptr::with_exposed_provenance::<fid>(fid)).context);
        object(set).poll(count.ok_or(Errno::INVAL)?, name)
    }
    fn poll_add(set: *mut fid_poll, fid: *mut fid, _: u64) -> c_int {
        let member = downcast(fid).cloned().map(PollMember::Cq)
            .or_else(|_| downcast(fid).cloned().map(PollMember::Eq))
            .or_else(|_| downcast::<Cntr>(fid).map(|cntr| PollMember::Cntr(cntr.clone(), cntr.values())));
        member.and_then(|member| object(set).add(fid.expose_provenance(), member))
    }
    fn poll_del(set: *mut fid_poll, fid: *mut fid, _: u64) -> c_int {
        object(set).remove(fid.addr())
    }
});
