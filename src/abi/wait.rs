//! Native wait objects, wait sets and poll sets.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

use super::convert::{get, operations, put, timeout};
use super::handle::{self, Exposed, check, has_ops, object};
use crate::error::{Errno, Result};
use crate::object::{Cntr, Cq, Domain, Eq, Fabric, Member, PollSet, Wait, WaitAttr, WaitSet};
use crate::os::wait::readable;
use crate::sys::*;

has_ops!(WaitSet, PollSet);

/// # Safety
/// With `FI_WAIT_SET`, `set` is null or a handle.
pub unsafe fn attr(kind: u32, set: *mut fid_wait) -> Result<WaitAttr> {
    // SAFETY: the caller's promise.
    let set = (kind == FI_WAIT_SET)
        .then(|| unsafe { check(set) }.cloned())
        .transpose()?;
    Ok(WaitAttr { kind, set })
}

/// The waiting side of whatever `fid` is.
///
/// # Safety
/// As for [`check`].
pub unsafe fn of<'a>(fid: *mut fid) -> Result<&'a Wait> {
    // SAFETY: the caller's promise.
    unsafe {
        let wait = check::<Cq>(fid).map(|cq| &cq.wait);
        wait.or_else(|_| check::<Eq>(fid).map(|eq| &eq.wait))
            .or_else(|_| check::<Cntr>(fid).map(|cntr| &cntr.wait))
            .or_else(|_| check::<WaitSet>(fid).map(|set| &set.wait))
    }
}

/// # Safety
/// `arg` is null or what `command` takes.
pub unsafe fn control(wait: &Wait, command: c_int, arg: *mut c_void) -> Result<()> {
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

/// Implements `Exposed::control` for a type that has a `wait`.
macro_rules! wait_control {
    () => {
        unsafe fn control(this: &Arc<Self>, command: c_int, arg: *mut c_void) -> Result<()> {
            // SAFETY: the caller's promise.
            unsafe { $crate::abi::wait::control(&this.wait, command, arg) }
        }
    };
}
pub(super) use wait_control;

impl Exposed for WaitSet {
    type Head = fid_wait;

    wait_control!();
}

impl Exposed for PollSet {
    type Head = fid_poll;

    fn may_close(&self) -> Result<()> {
        self.is_empty().then_some(()).ok_or(Errno::BUSY)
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
        Ok(object::<WaitSet>(set).wait(timeout(milliseconds)))
    }
});

operations!(POLL_OPS: fi_ops_poll {
    #[cancellable]
    fn poll(set: *mut fid_poll, contexts: *mut *mut c_void, count: c_int) -> c_int {
        let count = usize::try_from(count).ok().filter(|&count| count == 0 || !contexts.is_null());
        // A member cannot be closed.
        let name = |index, fid| contexts.add(index).write((*ptr::with_exposed_provenance::<fid>(fid)).context);
        object::<PollSet>(set).poll(count.ok_or(Errno::INVAL)?, name)
    }
    fn poll_add(set: *mut fid_poll, fid: *mut fid, _: u64) -> c_int {
        let member = check(fid).cloned().map(Member::Cq)
            .or_else(|_| check(fid).cloned().map(Member::Eq))
            .or_else(|_| check::<Cntr>(fid).map(|cntr| Member::Cntr(cntr.clone(), cntr.values())));
        member.and_then(|member| object::<PollSet>(set).add(fid.expose_provenance(), member))
    }
    fn poll_del(set: *mut fid_poll, fid: *mut fid, _: u64) -> c_int {
        object::<PollSet>(set).remove(fid.addr())
    }
});
