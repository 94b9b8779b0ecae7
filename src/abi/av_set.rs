//! AV sets, and joining the groups that they describe.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::convert::{array, get, put};
use super::handle::{self, Exposed, check, handle_types, object};
use super::operations::operations;
use crate::error::{Errno, Result};
use crate::object::{Av, AvSet, Endpoint, Mc, Selection};
use crate::sys::*;

handle_types!(AvSet: fid_av_set, Mc: fid_mc);

impl Exposed for AvSet {}

impl Exposed for Mc {}

/// The flags by which a program promises to use only some collectives, which saves nothing here.
const RESTRICTIONS: u64 = (FI_GATHER_SET << 1) - FI_BARRIER_SET;

/// # Safety
/// The pointers are those of `fi_av_set`.
pub unsafe fn open(
    av: &Arc<Av>,
    attr: fi_av_set_attr,
    out: *mut *mut fid_av_set,
    context: *mut c_void,
) -> Result<()> {
    let selection = match attr.flags & !RESTRICTIONS {
        0 => Selection::Range {
            start: attr.start_addr,
            end: attr.end_addr,
            stride: attr.stride,
        },
        FI_UNIVERSE => Selection::Universe,
        _ => return Err(Errno::BADFLAGS),
    };
    // SAFETY: the caller's promise.
    unsafe {
        let key = array(attr.comm_key, attr.comm_key_size, usize::MAX)?;
        let make = || AvSet::open(av.clone(), selection, key);
        let head = |fid, _: &_| fid_av_set { fid, ops: &OPS };
        handle::open(out, (FI_CLASS_AV_SET, context), make, head).map(drop)
    }
}

/// # Safety
/// The pointers are those of `fi_join`.
pub unsafe fn join(
    endpoint: &Endpoint,
    (address, flags): (*const c_void, u64),
    out: *mut *mut fid_mc,
    context: *mut c_void,
) -> Result<()> {
    // Without the flag, it is a multicast group.
    if flags & FI_COLLECTIVE == 0 {
        return Err(Errno::NOSYS);
    }
    let collector = endpoint.collector()?;
    // SAFETY: the caller's promise, and the new handle is open.
    unsafe {
        let fi_collective_addr { set, coll_addr } = get(address.cast())?;
        let (mc, join) = collector.prepare_join(check(set)?, coll_addr)?;
        let head = |fid, mc: &Mc| fid_mc {
            fid,
            fi_addr: mc.address(),
        };
        let mc = handle::open(out, (FI_CLASS_MC, context), || Ok(mc), head)?;
        object(mc).start(join, mc.expose_provenance(), context.expose_provenance());
    }
    Ok(())
}

operations!(OPS: fi_ops_av_set {
    fn set_union(set: *mut fid_av_set, other: *mut fid_av_set) -> c_int {
        object(set).unite(check(other)?)
    }
    fn intersect(set: *mut fid_av_set, other: *mut fid_av_set) -> c_int {
        object(set).retain(check(other)?, true)
    }
    fn diff(set: *mut fid_av_set, other: *mut fid_av_set) -> c_int {
        object(set).retain(check(other)?, false)
    }
    fn insert(set: *mut fid_av_set, addr: fi_addr_t) -> c_int {
        object(set).insert(addr)
    }
    fn remove(set: *mut fid_av_set, addr: fi_addr_t) -> c_int {
        object(set).remove(addr)
    }
    fn addr(set: *mut fid_av_set, out: *mut fi_addr_t) -> c_int {
        put(out, object(set).address())
    }
});
