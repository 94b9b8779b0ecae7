//! The domain's operations.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::convert::{get, put};
use super::handle::{self, Exposed, downcast, handle_types, object};
use super::operations::operations;
use super::transfer::{self, Family};
use super::{av, cntr, cq, endpoint, info, mr, unsupported, wait};
use crate::error::{Errno, Result};
use crate::object::{Domain, Endpoint, Eq, Fabric};
use crate::sys::*;
use crate::wire::frame::MAX_ATOMIC_SIZE;

handle_types!(Domain: fid_domain);

impl Exposed for Domain {
    fn may_close(this: &Arc<Self>) -> Result<()> {
        handle::unused(this).inspect_err(|_| this.note_refusal())
    }

    unsafe fn bind_fid(this: &Arc<Self>, _: *mut fid, other: *mut fid, flags: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        let eq = unsafe { downcast::<Eq>(other) }?;
        // Registration is always synchronous.
        if flags == 0 {
            this.bind(eq.clone())
        } else {
            Err(Errno::BADFLAGS)
        }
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
                FI_QUEUE_WORK => transfer::queue_work(this, arg.cast()),
                FI_CANCEL_WORK => transfer::cancel_work(this, arg.cast()),
                FI_FLUSH_WORK => transfer::flush_work(this, arg.cast()),
                FI_MAP_RAW_MR => mr::map_raw(get(arg.cast())?),
                FI_UNMAP_KEY => Ok(()),
                _ => Err(Errno::NOSYS),
            }
        }
    }
}

/// # Safety
/// The pointers are those of `fi_domain`.
pub unsafe fn open(
    fabric: &Arc<Fabric>,
    info: *mut fi_info,
    out: *mut *mut fid_domain,
    context: *mut c_void,
) -> Result<()> {
    // SAFETY: the application's structures are those of the fabric's version.
    unsafe {
        let make = || Domain::open(fabric.clone(), &info::read(info, fabric.api_version())?);
        let head = |fid, _: &_| fid_domain {
            fid,
            ops: &OPS,
            mr: &mr::OPS,
        };
        handle::open(out, (FI_CLASS_DOMAIN, context), make, head).map(drop)
    }
}

/// # Safety
/// The pointers are those of `fi_endpoint`.
unsafe fn open_endpoint(
    domain: *mut fid_domain,
    info: *mut fi_info,
    scalable: bool,
    out: *mut *mut fid_ep,
    context: *mut c_void,
) -> Result<()> {
    // SAFETY: the application's structures are those of the fabric's version.
    unsafe {
        let domain = object(domain);
        let info = info::read(info, domain.fabric().api_version())?;
        endpoint::open(out, context, || {
            Endpoint::open(domain.clone(), &info, scalable)
        })
    }
}

operations!(OPS: fi_ops_domain {
    fn av_open(domain: *mut fid_domain, attr: *mut fi_av_attr, out: *mut *mut fid_av, context: *mut c_void) -> c_int {
        av::open(object(domain), attr, out, context)
    }
    fn cq_open(domain: *mut fid_domain, attr: *mut fi_cq_attr, out: *mut *mut fid_cq, context: *mut c_void) -> c_int {
        cq::open(object(domain), get(attr)?, out, context)
    }
    fn cntr_open(
        domain: *mut fid_domain, attr: *mut fi_cntr_attr, out: *mut *mut fid_cntr, context: *mut c_void,
    ) -> c_int {
        cntr::open(object(domain), get(attr)?, out, context)
    }
    fn poll_open(domain: *mut fid_domain, _: *mut fi_poll_attr, out: *mut *mut fid_poll) -> c_int {
        wait::open_poll_set(object(domain), out)
    }
    fn endpoint(domain: *mut fid_domain, info: *mut fi_info, out: *mut *mut fid_ep, context: *mut c_void) -> c_int {
        open_endpoint(domain, info, false, out, context)
    }
    fn endpoint2(
        domain: *mut fid_domain, info: *mut fi_info, out: *mut *mut fid_ep, flags: u64, context: *mut c_void,
    ) -> c_int {
        if flags == 0 { open_endpoint(domain, info, false, out, context) } else { Err(Errno::BADFLAGS) }
    }
    fn scalable_ep(domain: *mut fid_domain, info: *mut fi_info, out: *mut *mut fid_ep, context: *mut c_void) -> c_int {
        open_endpoint(domain, info, true, out, context)
    }
    fn stx_ctx(domain: *mut fid_domain, _: *mut fi_tx_attr, out: *mut *mut fid_stx, context: *mut c_void) -> c_int {
        endpoint::open_stx(object(domain), out, context)
    }
    fn srx_ctx(domain: *mut fid_domain, attr: *mut fi_rx_attr, out: *mut *mut fid_ep, context: *mut c_void) -> c_int {
        let op_flags = get(attr).ok().map(|attr| attr.op_flags);
        if op_flags.is_some_and(|flags| flags & FI_PEER != 0) {
            return Err(Errno::NOSYS);
        }
        endpoint::open(out, context, || Ok(Endpoint::open_shared_rx(object(domain), op_flags)))
    }
    fn query_atomic(domain: *mut fid_domain, datatype: u32, op: u32, attr: *mut fi_atomic_attr, flags: u64) -> c_int {
        let family = match flags {
            0 => Family::Base,
            FI_FETCH_ATOMIC => Family::Fetch,
            FI_COMPARE_ATOMIC => Family::Compare,
            _ if flags & FI_TAGGED != 0 => return Err(Errno::OPNOTSUPP),
            _ => return Err(Errno::BADFLAGS),
        };
        let size = family.check(object(domain), datatype, op)?.size();
        put(attr, fi_atomic_attr { count: MAX_ATOMIC_SIZE / size, size })
    }
    fn query_collective(domain: *mut fid_domain, coll: u32, attr: *mut fi_collective_attr, flags: u64) -> c_int {
        transfer::query_collective(object(domain), coll, attr, flags)
    }
    let xpu_ctx = unsupported::enosys;
});
