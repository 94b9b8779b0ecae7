//! Remote reads and writes.

use super::post::*;
use crate::abi::convert::{array, get};
use crate::abi::handle::object;
use crate::abi::operations::operations;
use crate::error::Result;
use crate::mem::{IOV_LIMIT, Sink, Source};
use crate::object::Endpoint;
use crate::proto::Operation;
use crate::sys::*;
use crate::wire::frame::{Segment, Segments, total_len};

/// # Safety
/// The arguments are those of `fi_readmsg` or `fi_writemsg`.
#[inline]
unsafe fn post(
    endpoint: &Endpoint,
    reads: bool,
    iov: &[iovec],
    remote: &[fi_rma_iov],
    fields: MsgFields,
    flags: OpFlags,
) -> Result<()> {
    let remote = remote.iter().map(|&fi_rma_iov { addr, len, key }| Segment {
        addr,
        len: len as u64,
        key,
    });
    // SAFETY: the caller's promise.
    unsafe {
        if !reads {
            let source = Source::new(iov)?;
            return transmit(
                endpoint,
                Operation::Write(segments(remote, source.len())?),
                source,
                fields,
                flags,
            );
        }
        // Unlike a receive, a read cannot make do with a null buffer.
        let room = Source::new(iov)?.len();
        let len =
            total_len(&remote.clone().collect::<Segments>()).map_or(room, |len| len.min(room));
        let operation = Operation::Read(segments(remote, len)?, Sink::new(iov)?.split(len));
        transmit(endpoint, operation, Source::default(), fields, flags)
    }
}

/// For the forms with one remote buffer, which is as long as the local ones.
///
/// # Safety
/// As for [`post`].
#[inline]
unsafe fn simple(
    ep: Ep,
    reads: bool,
    iov: &[iovec],
    (addr, key): (u64, u64),
    fields: MsgFields,
    flags: OpFlags,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        post(
            object(ep),
            reads,
            iov,
            &[fi_rma_iov {
                addr,
                len: usize::MAX,
                key,
            }],
            fields,
            flags,
        )
    }
}

/// # Safety
/// `msg` is what `fi_readmsg` or `fi_writemsg` takes.
#[inline]
pub(super) unsafe fn msg(
    endpoint: &Endpoint,
    msg: fi_msg_rma,
    reads: bool,
    flags: OpFlags,
) -> Result<()> {
    let fi_msg_rma {
        msg_iov,
        iov_count,
        addr,
        rma_iov,
        rma_iov_count,
        context,
        data,
        ..
    } = msg;
    // SAFETY: the caller's promise.
    unsafe {
        let (iov, remote) = (
            array(msg_iov, iov_count, IOV_LIMIT)?,
            array(rma_iov, rma_iov_count, IOV_LIMIT)?,
        );
        post(
            endpoint,
            reads,
            iov,
            remote,
            MsgFields {
                addr,
                context,
                data,
            },
            flags,
        )
    }
}

operations!(RMA_OPS: fi_ops_rma {
    #[hot]
    fn read(ep: Ep, buf: Ptr, len: usize, _: Ptr, addr: u64, at: u64, key: u64, context: Ptr) -> isize {
        simple(ep, true, &[one(buf, len)], (at, key), MsgFields { addr, context, data: 0 }, PLAIN)
    }
    #[hot]
    fn readv(ep: Ep, iov: *const iovec, _: *mut Ptr, count: usize, addr: u64, at: u64, key: u64, context: Ptr) -> isize {
        simple(ep, true, array(iov, count, IOV_LIMIT)?, (at, key), MsgFields { addr, context, data: 0 }, PLAIN)
    }
    #[hot]
    fn readmsg(ep: Ep, rma: *const fi_msg_rma, flags: u64) -> isize {
        msg(object(ep), get(rma)?, true, OpFlags::Given(flags))
    }
    #[hot]
    fn write(ep: Ep, buf: Buf, len: usize, _: Ptr, addr: u64, at: u64, key: u64, context: Ptr) -> isize {
        simple(ep, false, &[one(buf, len)], (at, key), MsgFields { addr, context, data: 0 }, PLAIN)
    }
    #[hot]
    fn writev(ep: Ep, iov: *const iovec, _: *mut Ptr, count: usize, addr: u64, at: u64, key: u64, context: Ptr) -> isize {
        simple(ep, false, array(iov, count, IOV_LIMIT)?, (at, key), MsgFields { addr, context, data: 0 }, PLAIN)
    }
    #[hot]
    fn writemsg(ep: Ep, rma: *const fi_msg_rma, flags: u64) -> isize {
        msg(object(ep), get(rma)?, false, OpFlags::Given(flags))
    }
    #[hot]
    fn writedata(ep: Ep, buf: Buf, len: usize, _: Ptr, data: u64, addr: u64, at: u64, key: u64, context: Ptr) -> isize {
        simple(ep, false, &[one(buf, len)], (at, key), MsgFields { addr, context, data }, WITH_DATA)
    }
    #[hot]
    fn inject(ep: Ep, buf: Buf, len: usize, addr: u64, at: u64, key: u64) -> isize {
        simple(ep, false, &[one(buf, len)], (at, key), MsgFields::injected(addr, 0), INJECT)
    }
    #[hot]
    fn injectdata(ep: Ep, buf: Buf, len: usize, data: u64, addr: u64, at: u64, key: u64) -> isize {
        simple(ep, false, &[one(buf, len)], (at, key), MsgFields::injected(addr, data), INJECT_WITH_DATA)
    }
});
