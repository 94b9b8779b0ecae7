//! The fabric's operations.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::convert::{array, get};
use super::handle::{self, Exposed, INERT_OPS, handle_types, object};
use super::operations::operations;
use super::{domain, endpoint, eq, guard, info, params, wait};
use crate::error::{Errno, Result};
use crate::object::Fabric;
use crate::sys::*;

handle_types!(Fabric: fid_fabric);

impl Exposed for Fabric {
    /// MPICH ignores a refusal to close its AV or its domain, but aborts on one here. The fabric then
    /// outlives its handle, so those can still be closed.
    fn may_close(this: &Arc<Self>) -> Result<()> {
        let is_free = Arc::strong_count(this) <= 1 + this.abandoned_domains();
        is_free.then_some(()).ok_or(Errno::BUSY)
    }
}

/// # Safety
/// The arguments are those of `fi_fabric`.
pub unsafe extern "C" fn open(
    attr: *mut fi_fabric_attr,
    out: *mut *mut fid_fabric,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the core has widened `attr` to its own version.
    guard::call(|| unsafe {
        let api_version = get(attr)?.api_version;
        let make = || {
            Ok(Fabric::open(
                params::present_settings().into(),
                api_version,
                (&raw const INERT_OPS).expose_provenance(),
            ))
        };
        let head = |fid, _: &_| fid_fabric {
            fid,
            ops: &OPS,
            api_version,
        };
        handle::open(out, (FI_CLASS_FABRIC, context), make, head).map(drop)
    })
}

operations!(OPS: fi_ops_fabric {
    fn domain(fabric: *mut fid_fabric, info: *mut fi_info, out: *mut *mut fid_domain, context: *mut c_void) -> c_int {
        domain::open(object(fabric), info, out, context)
    }
    fn domain2(
        fabric: *mut fid_fabric, info: *mut fi_info, out: *mut *mut fid_domain, flags: u64, context: *mut c_void,
    ) -> c_int {
        if flags == 0 { domain::open(object(fabric), info, out, context) } else { Err(Errno::BADFLAGS) }
    }
    fn passive_ep(fabric: *mut fid_fabric, info: *mut fi_info, out: *mut *mut fid_pep, context: *mut c_void) -> c_int {
        let fabric = object(fabric);
        endpoint::open_passive(fabric, &info::read(info, fabric.api_version())?, out, context)
    }
    fn eq_open(fabric: *mut fid_fabric, attr: *mut fi_eq_attr, out: *mut *mut fid_eq, context: *mut c_void) -> c_int {
        eq::open(object(fabric), get(attr)?, out, context)
    }
    fn wait_open(fabric: *mut fid_fabric, attr: *mut fi_wait_attr, out: *mut *mut fid_wait) -> c_int {
        wait::open_wait_set(object(fabric), get(attr)?, out)
    }
    #[cancellable]
    fn trywait(_: *mut fid_fabric, fids: *mut *mut fid, count: c_int) -> c_int {
        let fids = array(fids, count.try_into().map_err(|_| Errno::INVAL)?, usize::MAX)?;
        fids.iter().try_for_each(|&fid| wait::try_wait(fid))
    }
});
