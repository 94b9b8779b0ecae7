//! Messages, with and without tags.

use super::post::*;
use crate::abi::convert::{array, get};
use crate::abi::handle::object;
use crate::abi::operations::operations;
use crate::error::{Errno, Result};
use crate::mem::{IOV_LIMIT, Sink, Source};
use crate::object::{Direction, Endpoint};
use crate::proto::{Label, Operation, Pattern, Receive};
use crate::sys::*;

/// # Safety
/// The arguments are those of `fi_tsendv`.
#[inline(always)]
unsafe fn send(
    endpoint: &Endpoint,
    iov: &[iovec],
    tag: Option<u64>,
    fields: MsgFields,
    flags: OpFlags,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        transmit(
            endpoint,
            Operation::Send { tag },
            Source::new(iov)?,
            fields,
            flags,
        )
    }
}

/// `matching` is the tag and the bits to ignore.
///
/// # Safety
/// The arguments are those of `fi_trecvv`.
#[inline(always)]
unsafe fn receive(
    endpoint: &Endpoint,
    iov: &[iovec],
    matching: Option<(u64, u64)>,
    fields: MsgFields,
    flags: OpFlags,
) -> Result<()> {
    let (tagged, (tag, ignore)) = (matching.is_some(), matching.unwrap_or_default());
    let mut defaults = endpoint.op_flags(Direction::Receive);
    if tagged
        && defaults & FI_MULTI_RECV != 0
        && endpoint.info().all_caps() & FI_TAGGED_MULTI_RECV == 0
    {
        defaults &= !FI_MULTI_RECV;
    }
    // SAFETY: the caller's promise.
    let (sink, (report, trigger)) =
        unsafe { (Sink::new(iov)?, flags.resolve(defaults, fields.context)?) };
    let probing = report.flags & (FI_PEEK | FI_CLAIM | FI_DISCARD);
    if probing == FI_DISCARD || (probing != 0 && !tagged) {
        return Err(Errno::BADFLAGS);
    }
    // A completion can point to only one piece.
    if report.flags & FI_MULTI_RECV != 0 && iov.len() > 1 {
        return Err(Errno::INVAL);
    }
    let label = Label { source: None, tag };
    let pattern = Pattern { label, ignore };
    endpoint.receive(
        &mut Receive {
            sink,
            tagged,
            pattern,
            report,
        },
        fields.addr,
        trigger,
    )
}

/// # Safety
/// `msg` is what `fi_recvmsg` or `fi_sendmsg` takes.
#[inline(always)]
pub(super) unsafe fn msg(
    endpoint: &Endpoint,
    msg: fi_msg,
    receives: bool,
    flags: OpFlags,
) -> Result<()> {
    let fi_msg {
        msg_iov,
        iov_count,
        addr,
        context,
        data,
        ..
    } = msg;
    // SAFETY: the caller's promise.
    unsafe {
        let (iov, fields) = (
            array(msg_iov, iov_count, IOV_LIMIT)?,
            MsgFields {
                addr,
                context,
                data,
            },
        );
        if receives {
            receive(endpoint, iov, None, fields, flags)
        } else {
            send(endpoint, iov, None, fields, flags)
        }
    }
}

/// # Safety
/// `msg` is what `fi_trecvmsg` or `fi_tsendmsg` takes.
#[inline(always)]
pub(super) unsafe fn tagged(
    endpoint: &Endpoint,
    msg: fi_msg_tagged,
    receives: bool,
    flags: OpFlags,
) -> Result<()> {
    let fi_msg_tagged {
        msg_iov,
        iov_count,
        addr,
        tag,
        ignore,
        context,
        data,
        ..
    } = msg;
    // A peek or a discard has no use for buffers, so programs need not have set them.
    let has_buffers = !(receives
        && matches!(flags, OpFlags::Given(flags) if flags & (FI_PEEK | FI_DISCARD) != 0));
    // SAFETY: the caller's promise.
    unsafe {
        let iov = if has_buffers {
            array(msg_iov, iov_count, IOV_LIMIT)?
        } else {
            &[]
        };
        let fields = MsgFields {
            addr,
            context,
            data,
        };
        match receives {
            true => receive(endpoint, iov, Some((tag, ignore)), fields, flags),
            false => send(endpoint, iov, Some(tag), fields, flags),
        }
    }
}

operations!(MSG_OPS: fi_ops_msg {
    fn recv(ep: Ep, buf: Ptr, len: usize, _: Ptr, addr: u64, context: Ptr) -> isize {
        receive(object(ep), &[one(buf, len)], None, MsgFields { addr, context, data: 0 }, PLAIN)
    }
    fn recvv(ep: Ep, iov: *const iovec, _: *mut Ptr, count: usize, addr: u64, context: Ptr) -> isize {
        receive(object(ep), array(iov, count, IOV_LIMIT)?, None, MsgFields { addr, context, data: 0 }, PLAIN)
    }
    fn recvmsg(ep: Ep, message: *const fi_msg, flags: u64) -> isize {
        msg(object(ep), get(message)?, true, OpFlags::Given(flags))
    }
    #[hot]
    fn send(ep: Ep, buf: Buf, len: usize, _: Ptr, addr: u64, context: Ptr) -> isize {
        send(object(ep), &[one(buf, len)], None, MsgFields { addr, context, data: 0 }, PLAIN)
    }
    #[hot]
    fn sendv(ep: Ep, iov: *const iovec, _: *mut Ptr, count: usize, addr: u64, context: Ptr) -> isize {
        send(object(ep), array(iov, count, IOV_LIMIT)?, None, MsgFields { addr, context, data: 0 }, PLAIN)
    }
    #[hot]
    fn sendmsg(ep: Ep, message: *const fi_msg, flags: u64) -> isize {
        msg(object(ep), get(message)?, false, OpFlags::Given(flags))
    }
    #[hot]
    fn senddata(ep: Ep, buf: Buf, len: usize, _: Ptr, data: u64, addr: u64, context: Ptr) -> isize {
        send(object(ep), &[one(buf, len)], None, MsgFields { addr, context, data }, WITH_DATA)
    }
    #[hot]
    fn inject(ep: Ep, buf: Buf, len: usize, addr: u64) -> isize {
        send(object(ep), &[one(buf, len)], None, MsgFields::injected(addr, 0), INJECT)
    }
    #[hot]
    fn injectdata(ep: Ep, buf: Buf, len: usize, data: u64, addr: u64) -> isize {
        send(object(ep), &[one(buf, len)], None, MsgFields::injected(addr, data), INJECT_WITH_DATA)
    }
});

operations!(TAGGED_OPS: fi_ops_tagged {
    fn recv(ep: Ep, buf: Ptr, len: usize, _: Ptr, addr: u64, tag: u64, ignore: u64, context: Ptr) -> isize {
        receive(object(ep), &[one(buf, len)], Some((tag, ignore)), MsgFields { addr, context, data: 0 }, PLAIN)
    }
    fn recvv(
        ep: Ep, iov: *const iovec, _: *mut Ptr, count: usize, addr: u64, tag: u64, ignore: u64, context: Ptr,
    ) -> isize {
        receive(object(ep), array(iov, count, IOV_LIMIT)?, Some((tag, ignore)), MsgFields { addr, context, data: 0 }, PLAIN)
    }
    fn recvmsg(ep: Ep, message: *const fi_msg_tagged, flags: u64) -> isize {
        tagged(object(ep), get(message)?, true, OpFlags::Given(flags))
    }
    #[hot]
    fn send(ep: Ep, buf: Buf, len: usize, _: Ptr, addr: u64, tag: u64, context: Ptr) -> isize {
        send(object(ep), &[one(buf, len)], Some(tag), MsgFields { addr, context, data: 0 }, PLAIN)
    }
    #[hot]
    fn sendv(ep: Ep, iov: *const iovec, _: *mut Ptr, count: usize, addr: u64, tag: u64, context: Ptr) -> isize {
        send(object(ep), array(iov, count, IOV_LIMIT)?, Some(tag), MsgFields { addr, context, data: 0 }, PLAIN)
    }
    #[hot]
    fn sendmsg(ep: Ep, message: *const fi_msg_tagged, flags: u64) -> isize {
        tagged(object(ep), get(message)?, false, OpFlags::Given(flags))
    }
    #[hot]
    fn senddata(ep: Ep, buf: Buf, len: usize, _: Ptr, data: u64, addr: u64, tag: u64, context: Ptr) -> isize {
        send(object(ep), &[one(buf, len)], Some(tag), MsgFields { addr, context, data }, WITH_DATA)
    }
    #[hot]
    fn inject(ep: Ep, buf: Buf, len: usize, addr: u64, tag: u64) -> isize {
        send(object(ep), &[one(buf, len)], Some(tag), MsgFields::injected(addr, 0), INJECT)
    }
    #[hot]
    fn injectdata(ep: Ep, buf: Buf, len: usize, data: u64, addr: u64, tag: u64) -> isize {
        send(object(ep), &[one(buf, len)], Some(tag), MsgFields::injected(addr, data), INJECT_WITH_DATA)
    }
});
