//! Collective operations.

use std::ptr::null_mut;

use super::post::{Buf, Ep, Ptr, one};
use crate::abi::convert::{array, get, put};
use crate::abi::handle::object;
use crate::abi::operations::operations;
use crate::error::{Errno, Result};
use crate::mem::Operands;
use crate::object::Domain;
use crate::proto::{Call, Collective};
use crate::sys::*;

/// The arguments that a call has beyond its buffers. Those that it lacks are 0.
#[derive(Clone, Copy, Default)]
struct Arguments {
    count: usize,
    group: fi_addr_t,
    root: fi_addr_t,
    datatype: u32,
    op: u32,
    flags: u64,
}

/// # Safety
/// The arguments are those of the call that `collective` names. `result` holds at most `room` elements.
unsafe fn post(
    (ep, collective): (Ep, Collective),
    (buf, result, room): (Buf, Ptr, usize),
    arguments: Arguments,
    context: Ptr,
) -> Result<()> {
    // SAFETY: it is open.
    let collector = unsafe { object(ep) }.collector()?;
    if arguments.flags & (FI_TRIGGER | FI_REMOTE_CQ_DATA) != 0 {
        return Err(Errno::BADFLAGS);
    }
    let root = collective.has_root().then_some(arguments.root);
    let call = Call {
        collective,
        atomic: collective.atomic(arguments.datatype, arguments.op)?,
        count: arguments.count,
        place: collector.place(arguments.group, root)?,
        is_injected: arguments.flags & FI_INJECT != 0,
    };
    let (input, output) = call.lengths()?;
    if output / call.atomic.size() > room {
        return Err(Errno::INVAL);
    }
    // SAFETY: the caller's promise.
    let operands = unsafe { Operands::new(one(buf, input), one(result, output)) }?;
    collector.post(
        arguments.group,
        &call,
        operands,
        context.expose_provenance(),
    )
}

/// The `msg` form, which takes one piece for each buffer. The input's count is that of the other forms.
///
/// # Safety
/// The arguments are those of that slot.
unsafe fn post_msg(ep: Ep, msg: fi_msg_collective, results: &[fi_ioc], flags: u64) -> Result<()> {
    let collective = Collective::new(msg.coll).ok_or(Errno::OPNOTSUPP)?;
    let only = |iocs: &[fi_ioc]| {
        iocs.first()
            .map_or((null_mut(), 0), |ioc| (ioc.addr, ioc.count))
    };
    // SAFETY: the caller's promise.
    let (buf, count) = only(unsafe { array(msg.msg_iov, msg.iov_count, 1) }?);
    let (result, room) = match collective {
        Collective::Broadcast => (buf, count),
        _ => only(results),
    };
    let arguments = Arguments {
        count,
        group: msg.coll_addr,
        root: msg.root_addr,
        datatype: msg.datatype,
        op: msg.op,
        flags,
    };
    // SAFETY: the caller's promise.
    unsafe {
        post(
            (ep, collective),
            (buf, result, room),
            arguments,
            msg.context,
        )
    }
}

/// # Safety
/// `attr` is that of `fi_query_collective`.
pub unsafe fn query_collective(
    domain: &Domain,
    coll: u32,
    attr: *mut fi_collective_attr,
    flags: u64,
) -> Result<()> {
    domain.check_collectives()?;
    // The man page lists this enumerator as a flag, which asks about reduce-scatter.
    if flags != 0 && flags != u64::from(FI_SCATTER) {
        return Err(Errno::BADFLAGS);
    }
    let collective = Collective::new(coll).ok_or(Errno::OPNOTSUPP)?;
    // SAFETY: the caller's promise.
    unsafe {
        let asked = get(attr)?;
        let size = collective.atomic(asked.datatype, asked.op)?.size();
        let (count, size) = match collective {
            Collective::Barrier => (0, 0),
            _ => (isize::MAX as usize / size, size),
        };
        let answer = fi_collective_attr {
            datatype_attr: fi_atomic_attr { count, size },
            max_members: u32::MAX as usize,
            mode: 0,
            ..asked
        };
        put(attr, answer)
    }
}

/// Passes on a call whose `Arguments` are variables of the same names.
macro_rules! post {
    ($ep:ident, $collective:ident, $buf:expr, $result:expr, $context:ident: $($argument:ident),*) => {{
        #[allow(clippy::needless_update, reason = "one call has them all")]
        let arguments = Arguments { $($argument,)* ..Arguments::default() };
        post(($ep, Collective::$collective), ($buf, $result, usize::MAX), arguments, $context)
    }};
}

operations!(COLLECTIVE_OPS: fi_ops_collective {
    #[hot]
    fn barrier(ep: Ep, group: u64, context: Ptr) -> isize {
        post!(ep, Barrier, null_mut(), null_mut(), context: group)
    }
    #[hot]
    fn barrier2(ep: Ep, group: u64, flags: u64, context: Ptr) -> isize {
        post!(ep, Barrier, null_mut(), null_mut(), context: group, flags)
    }
    #[hot]
    fn broadcast(
        ep: Ep, buf: Ptr, count: usize, _: Ptr, group: u64, root: u64, datatype: u32, flags: u64, context: Ptr,
    ) -> isize {
        post!(ep, Broadcast, buf, buf, context: count, group, root, datatype, flags)
    }
    #[hot]
    fn alltoall(
        ep: Ep, buf: Buf, count: usize, _: Ptr, result: Ptr, _: Ptr, group: u64, datatype: u32, flags: u64, context: Ptr,
    ) -> isize {
        post!(ep, AllToAll, buf, result, context: count, group, datatype, flags)
    }
    #[hot]
    fn allreduce(
        ep: Ep, buf: Buf, count: usize, _: Ptr, result: Ptr, _: Ptr, group: u64, datatype: u32, op: u32, flags: u64,
        context: Ptr,
    ) -> isize {
        post!(ep, AllReduce, buf, result, context: count, group, datatype, op, flags)
    }
    #[hot]
    fn allgather(
        ep: Ep, buf: Buf, count: usize, _: Ptr, result: Ptr, _: Ptr, group: u64, datatype: u32, flags: u64, context: Ptr,
    ) -> isize {
        post!(ep, AllGather, buf, result, context: count, group, datatype, flags)
    }
    #[hot]
    fn reduce_scatter(
        ep: Ep, buf: Buf, count: usize, _: Ptr, result: Ptr, _: Ptr, group: u64, datatype: u32, op: u32, flags: u64,
        context: Ptr,
    ) -> isize {
        post!(ep, ReduceScatter, buf, result, context: count, group, datatype, op, flags)
    }
    #[hot]
    fn reduce(
        ep: Ep, buf: Buf, count: usize, _: Ptr, result: Ptr, _: Ptr, group: u64, root: u64, datatype: u32, op: u32,
        flags: u64, context: Ptr,
    ) -> isize {
        post!(ep, Reduce, buf, result, context: count, group, root, datatype, op, flags)
    }
    #[hot]
    fn scatter(
        ep: Ep, buf: Buf, count: usize, _: Ptr, result: Ptr, _: Ptr, group: u64, root: u64, datatype: u32, flags: u64,
        context: Ptr,
    ) -> isize {
        post!(ep, Scatter, buf, result, context: count, group, root, datatype, flags)
    }
    #[hot]
    fn gather(
        ep: Ep, buf: Buf, count: usize, _: Ptr, result: Ptr, _: Ptr, group: u64, root: u64, datatype: u32, flags: u64,
        context: Ptr,
    ) -> isize {
        post!(ep, Gather, buf, result, context: count, group, root, datatype, flags)
    }
    #[hot]
    fn msg(ep: Ep, message: *const fi_msg_collective, results: *mut fi_ioc, _: *mut Ptr, count: usize, flags: u64) -> isize {
        post_msg(ep, get(message)?, array(results, count, 1)?, flags)
    }
});
