//! Counters.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::convert::{get, put, timeout};
use super::handle::{self, Exposed, handle_types, object};
use super::operations::operations;
use super::{guard, unsupported, wait};
use crate::error::{Errno, Result};
use crate::object::{Cntr, Domain};
use crate::os::process::cancel;
use crate::sys::*;

handle_types!(Cntr: fid_cntr);

impl Exposed for Cntr {
    /// Work that has reported its end may still be letting go of the counter.
    fn may_close(this: &Arc<Self>) -> Result<()> {
        this.domain().triggers().settle();
        handle::unused(this)
    }

    unsafe fn control(
        this: &Arc<Self>,
        _: *mut fid,
        command: c_int,
        arg: *mut c_void,
    ) -> Result<()> {
        // SAFETY: each command takes the type that it is read as.
        unsafe {
            match command {
                // A counter has no flags yet.
                FI_GETOPSFLAG => put(arg.cast(), 0u64),
                FI_SETOPSFLAG if get(arg.cast::<u64>())? == 0 => Ok(()),
                FI_SETOPSFLAG => Err(Errno::BADFLAGS),
                _ => wait::control(this.waitable().object(), command, arg),
            }
        }
    }
}

/// # Safety
/// The arguments are those of `fi_cntr_open`.
pub unsafe fn open(
    domain: &Arc<Domain>,
    attr: fi_cntr_attr,
    out: *mut *mut fid_cntr,
    context: *mut c_void,
) -> Result<()> {
    if attr.flags != 0 {
        return Err(Errno::INVAL);
    }
    // SAFETY: the caller's promise.
    unsafe {
        let make = || {
            Cntr::open(
                domain.clone(),
                attr.events,
                wait::attr(attr.wait_obj, attr.wait_set)?,
            )
        };
        handle::open(out, (FI_CLASS_CNTR, context), make, |fid, _| fid_cntr {
            fid,
            ops: &OPS,
        })
        .map(drop)
    }
}

const fn read<const ERRORS: bool>() -> unsafe extern "C" fn(*mut fid_cntr) -> u64 {
    unsafe extern "C-unwind" fn read<const ERRORS: bool>(cntr: *mut fid_cntr) -> u64 {
        // SAFETY: this is the entry point's own frame, and it owns nothing.
        unsafe { cancel::point() };
        // SAFETY: it is open.
        guard::or(0, || unsafe { object(cntr) }.read(ERRORS))
    }
    let read: unsafe extern "C-unwind" fn(_) -> _ = read::<ERRORS>;
    // SAFETY: both pass arguments alike, and only the application calls it.
    unsafe { std::mem::transmute(read) }
}

operations!(OPS: fi_ops_cntr {
    fn add(cntr: *mut fid_cntr, value: u64) -> c_int {
        object(cntr).change(|counter| counter.add(value));
        Ok(())
    }
    fn set(cntr: *mut fid_cntr, value: u64) -> c_int {
        object(cntr).change(|counter| counter.set(value));
        Ok(())
    }
    fn adderr(cntr: *mut fid_cntr, value: u64) -> c_int {
        object(cntr).change_errors(|counter| counter.add_errors(value));
        Ok(())
    }
    fn seterr(cntr: *mut fid_cntr, value: u64) -> c_int {
        object(cntr).change_errors(|counter| counter.set_errors(value));
        Ok(())
    }
    #[blocking]
    fn wait(cntr: *mut fid_cntr, threshold: u64, milliseconds: c_int) -> c_int {
        Ok(object(cntr).wait(threshold, timeout(milliseconds)))
    }
    let read = read::<false>();
    let readerr = read::<true>();
    let export_xpu = unsupported::enosys;
});
