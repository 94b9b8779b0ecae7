//! Messages, with and without tags.

use super::*;
use crate::proto::{Label, Pattern, Receive};

/// # Safety
/// The arguments are those of `fi_tsendv`.
#[inline(always)]
unsafe fn send(
    endpoint: &Arc<Endpoint>,
    iov: &[iovec],
    tag: Option<u64>,
    common: Common,
    how: How,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        transmit(
            endpoint,
            Operation::Send { tag },
            Source::new(iov)?,
            common,
            how,
        )
    }
}

/// `matching` is the tag and the bits to ignore.
///
/// # Safety
/// The arguments are those of `fi_trecvv`.
#[inline(always)]
unsafe fn receive(
    endpoint: &Arc<Endpoint>,
    iov: &[iovec],
    matching: Option<(u64, u64)>,
    common: Common,
    how: How,
) -> Result<()> {
    let (tagged, (tag, ignore)) = (matching.is_some(), matching.unwrap_or_default());
    let defaults = endpoint.op_flags(true) & if tagged { !FI_MULTI_RECV } else { !0 };
    // SAFETY: the caller's promise.
    let (sink, (report, gate)) =
        unsafe { (Sink::new(iov)?, how.resolve(defaults, common.context)?) };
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
        common.addr,
        gate,
    )
}

/// # Safety
/// `msg` is what `fi_recvmsg` or `fi_sendmsg` takes.
#[inline]
pub(super) unsafe fn msg(
    endpoint: &Arc<Endpoint>,
    msg: fi_msg,
    receives: bool,
    how: How,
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
        let (iov, common) = (
            array(msg_iov, iov_count, IOV_LIMIT)?,
            Common {
                addr,
                context,
                data,
            },
        );
        if receives {
            receive(endpoint, iov, None, common, how)
        } else {
            send(endpoint, iov, None, common, how)
        }
    }
}

/// # Safety
/// `msg` is what `fi_trecvmsg` or `fi_tsendmsg` takes.
#[inline]
pub(super) unsafe fn tagged(
    endpoint: &Arc<Endpoint>,
    msg: fi_msg_tagged,
    receives: bool,
    how: How,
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
    let has_buffers =
        !(receives && matches!(how, How::Given(flags) if flags & (FI_PEEK | FI_DISCARD) != 0));
    // SAFETY: the caller's promise.
    unsafe {
        let iov = if has_buffers {
            array(msg_iov, iov_count, IOV_LIMIT)?
        } else {
            &[]
        };
        let common = Common {
            addr,
            context,
            data,
        };
        match receives {
            true => receive(endpoint, iov, Some((tag, ignore)), common, how),
            false => send(endpoint, iov, Some(tag), common, how),
        }
    }
}

operations!(MSG_OPS: fi_ops_msg {
    fn recv(ep: Ep, buf: Ptr, len: usize, _: Ptr, addr: u64, context: Ptr) -> isize {
        receive(object(ep), &[one(buf, len)], None, Common { addr, context, data: 0 }, PLAIN)
    }
    fn recvv(ep: Ep, iov: *const iovec, _: *mut Ptr, count: usize, addr: u64, context: Ptr) -> isize {
        receive(object(ep), array(iov, count, IOV_LIMIT)?, None, Common { addr, context, data: 0 }, PLAIN)
    }
    fn recvmsg(ep: Ep, message: *const fi_msg, flags: u64) -> isize {
        msg(object(ep), get(message)?, true, How::Given(flags))
    }
    #[hot(Endpoint)]
    fn send(ep: Ep, buf: Buf, len: usize, _: Ptr, addr: u64, context: Ptr) -> isize {
        send(object(ep), &[one(buf, len)], None, Common { addr, context, data: 0 }, PLAIN)
    }
    #[hot(Endpoint)]
    fn sendv(ep: Ep, iov: *const iovec, _: *mut Ptr, count: usize, addr: u64, context: Ptr) -> isize {
        send(object(ep), array(iov, count, IOV_LIMIT)?, None, Common { addr, context, data: 0 }, PLAIN)
    }
    #[hot(Endpoint)]
    fn sendmsg(ep: Ep, message: *const fi_msg, flags: u64) -> isize {
        msg(object(ep), get(message)?, false, How::Given(flags))
    }
    #[hot(Endpoint)]
    fn senddata(ep: Ep, buf: Buf, len: usize, _: Ptr, data: u64, addr: u64, context: Ptr) -> isize {
        send(object(ep), &[one(buf, len)], None, Common { addr, context, data }, WITH_DATA)
    }
    #[hot(Endpoint)]
    fn inject(ep: Ep, buf: Buf, len: usize, addr: u64) -> isize {
        send(object(ep), &[one(buf, len)], None, Common::injected(addr, 0), INJECT)
    }
    #[hot(Endpoint)]
    fn injectdata(ep: Ep, buf: Buf, len: usize, data: u64, addr: u64) -> isize {
        send(object(ep), &[one(buf, len)], None, Common::injected(addr, data), INJECT_WITH_DATA)
    }
});

operations!(TAGGED_OPS: fi_ops_tagged {
    fn recv(ep: Ep, buf: Ptr, len: usize, _: Ptr, addr: u64, tag: u64, ignore: u64, context: Ptr) -> isize {
        receive(object(ep), &[one(buf, len)], Some((tag, ignore)), Common { addr, context, data: 0 }, PLAIN)
    }
    fn recvv(
        ep: Ep, iov: *const iovec, _: *mut Ptr, count: usize, addr: u64, tag: u64, ignore: u64, context: Ptr,
    ) -> isize {
        receive(object(ep), array(iov, count, IOV_LIMIT)?, Some((tag, ignore)), Common { addr, context, data: 0 }, PLAIN)
    }
    fn recvmsg(ep: Ep, message: *const fi_msg_tagged, flags: u64) -> isize {
        tagged(object(ep), get(message)?, true, How::Given(flags))
    }
    #[hot(Endpoint)]
    fn send(ep: Ep, buf: Buf, len: usize, _: Ptr, addr: u64, tag: u64, context: Ptr) -> isize {
        send(object(ep), &[one(buf, len)], Some(tag), Common { addr, context, data: 0 }, PLAIN)
    }
    #[hot(Endpoint)]
    fn sendv(ep: Ep, iov: *const iovec, _: *mut Ptr, count: usize, addr: u64, tag: u64, context: Ptr) -> isize {
        send(object(ep), array(iov, count, IOV_LIMIT)?, Some(tag), Common { addr, context, data: 0 }, PLAIN)
    }
    #[hot(Endpoint)]
    fn sendmsg(ep: Ep, message: *const fi_msg_tagged, flags: u64) -> isize {
        tagged(object(ep), get(message)?, false, How::Given(flags))
    }
    #[hot(Endpoint)]
    fn senddata(ep: Ep, buf: Buf, len: usize, _: Ptr, data: u64, addr: u64, tag: u64, context: Ptr) -> isize {
        send(object(ep), &[one(buf, len)], Some(tag), Common { addr, context, data }, WITH_DATA)
    }
    #[hot(Endpoint)]
    fn inject(ep: Ep, buf: Buf, len: usize, addr: u64, tag: u64) -> isize {
        send(object(ep), &[one(buf, len)], Some(tag), Common::injected(addr, 0), INJECT)
    }
    #[hot(Endpoint)]
    fn injectdata(ep: Ep, buf: Buf, len: usize, data: u64, addr: u64, tag: u64) -> isize {
        send(object(ep), &[one(buf, len)], Some(tag), Common::injected(addr, data), INJECT_WITH_DATA)
    }
});
