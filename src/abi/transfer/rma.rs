//! Remote reads and writes.

use super::*;
use crate::wire::frame::total_len;

/// # Safety
/// The arguments are those of `fi_readmsg` or `fi_writemsg`.
#[inline]
unsafe fn post(
    endpoint: &Arc<Endpoint>,
    reads: bool,
    iov: &[iovec],
    remote: &[fi_rma_iov],
    common: Common,
    how: How,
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
                common,
                how,
            );
        }
        // Unlike a receive, a read cannot make do with a null buffer.
        let room = Source::new(iov)?.len();
        let len =
            total_len(&remote.clone().collect::<Segments>()).map_or(room, |len| len.min(room));
        let operation = Operation::Read(segments(remote, len)?, Sink::new(iov)?.split(len));
        transmit(endpoint, operation, Source::default(), common, how)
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
    common: Common,
    how: How,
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
            common,
            how,
        )
    }
}

/// # Safety
/// `msg` is what `fi_readmsg` or `fi_writemsg` takes.
#[inline]
pub(super) unsafe fn msg(
    endpoint: &Arc<Endpoint>,
    msg: fi_msg_rma,
    reads: bool,
    how: How,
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
            Common {
                addr,
                context,
                data,
            },
            how,
        )
    }
}

operations!(RMA_OPS: fi_ops_rma {
    #[hot(Endpoint)]
    fn read(ep: Ep, buf: Ptr, len: usize, _: Ptr, addr: u64, at: u64, key: u64, context: Ptr) -> isize {
        simple(ep, true, &[one(buf, len)], (at, key), Common { addr, context, data: 0 }, PLAIN)
    }
    #[hot(Endpoint)]
    fn readv(ep: Ep, iov: *const iovec, _: *mut Ptr, count: usize, addr: u64, at: u64, key: u64, context: Ptr) -> isize {
        simple(ep, true, array(iov, count, IOV_LIMIT)?, (at, key), Common { addr, context, data: 0 }, PLAIN)
    }
    #[hot(Endpoint)]
    fn readmsg(ep: Ep, rma: *const fi_msg_rma, flags: u64) -> isize {
        msg(object(ep), get(rma)?, true, How::Given(flags))
    }
    #[hot(Endpoint)]
    fn write(ep: Ep, buf: Buf, len: usize, _: Ptr, addr: u64, at: u64, key: u64, context: Ptr) -> isize {
        simple(ep, false, &[one(buf, len)], (at, key), Common { addr, context, data: 0 }, PLAIN)
    }
    #[hot(Endpoint)]
    fn writev(ep: Ep, iov: *const iovec, _: *mut Ptr, count: usize, addr: u64, at: u64, key: u64, context: Ptr) -> isize {
        simple(ep, false, array(iov, count, IOV_LIMIT)?, (at, key), Common { addr, context, data: 0 }, PLAIN)
    }
    #[hot(Endpoint)]
    fn writemsg(ep: Ep, rma: *const fi_msg_rma, flags: u64) -> isize {
        msg(object(ep), get(rma)?, false, How::Given(flags))
    }
    #[hot(Endpoint)]
    fn writedata(ep: Ep, buf: Buf, len: usize, _: Ptr, data: u64, addr: u64, at: u64, key: u64, context: Ptr) -> isize {
        simple(ep, false, &[one(buf, len)], (at, key), Common { addr, context, data }, WITH_DATA)
    }
    #[hot(Endpoint)]
    fn inject(ep: Ep, buf: Buf, len: usize, addr: u64, at: u64, key: u64) -> isize {
        simple(ep, false, &[one(buf, len)], (at, key), Common::injected(addr, 0), INJECT)
    }
    #[hot(Endpoint)]
    fn injectdata(ep: Ep, buf: Buf, len: usize, data: u64, addr: u64, at: u64, key: u64) -> isize {
        simple(ep, false, &[one(buf, len)], (at, key), Common::injected(addr, data), INJECT_WITH_DATA)
    }
});
