//! Stubs for what this provider does not offer.

use crate::error::Errno;
use crate::sys::fi_ops_collective;

/// Fills any slot of type [`crate::sys::Unsupported`].
pub extern "C" fn enosys() -> isize {
    -(Errno::NOSYS.0 as isize)
}

pub static COLLECTIVE: fi_ops_collective = fi_ops_collective {
    size: size_of::<fi_ops_collective>(),
    barrier: enosys,
    broadcast: enosys,
    alltoall: enosys,
    allreduce: enosys,
    allgather: enosys,
    reduce_scatter: enosys,
    reduce: enosys,
    scatter: enosys,
    gather: enosys,
    msg: enosys,
    barrier2: enosys,
};
