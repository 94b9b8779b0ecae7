//! Atomic operations.

use std::ffi::c_int;

use arrayvec::ArrayVec;

use super::post::*;
use crate::abi::convert::{array, get, put};
use crate::abi::handle::object;
use crate::abi::operations::operations;
use crate::error::{Errno, Result};
use crate::mem::atomic::Atomic;
use crate::mem::{IOV_LIMIT, Sink, Source};
use crate::object::{Domain, Endpoint};
use crate::proto::Operation;
use crate::sys::*;
use crate::wire::frame::{MAX_ATOMIC_SIZE, Segment};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Base,
    Fetch,
    Compare,
}

impl Family {
    /// The operation, if the calls of this family can carry it out.
    pub fn check(self, domain: &Domain, datatype: u32, op: u32) -> Result<Atomic> {
        let fits = |atomic: &Atomic| {
            atomic.has_compare() == (self == Self::Compare)
                && (atomic.has_operand() || self == Self::Fetch)
        };
        let atomic = Atomic::new(datatype, op).filter(fits);
        atomic
            .filter(|_| domain.settings().extensions)
            .ok_or(Errno::OPNOTSUPP)
    }
}

/// The local buffers of one call, beyond its operands.
#[derive(Clone, Copy)]
pub(super) enum ExtraBuffers<'a> {
    None,
    Fetch(&'a [fi_ioc]),
    /// The values to compare with, and the results.
    Compare(&'a [fi_ioc], &'a [fi_ioc]),
}

/// # Safety
/// As for [`array`].
pub(super) unsafe fn iocs<'a>(first: *const fi_ioc, count: usize) -> Result<&'a [fi_ioc]> {
    // SAFETY: the caller's promise.
    unsafe { array(first, count, IOV_LIMIT) }
}

fn ioc(addr: Buf, count: usize) -> [fi_ioc; 1] {
    let addr = addr.cast_mut();
    [fi_ioc { addr, count }]
}

/// # Safety
/// The arguments are those of `fi_compare_atomicmsg`, or of its siblings.
unsafe fn post(
    endpoint: &Endpoint,
    operands: &[fi_ioc],
    extra: ExtraBuffers<'_>,
    remote: &[fi_rma_ioc],
    (datatype, op): (u32, u32),
    fields: MsgFields,
    flags: OpFlags,
) -> Result<()> {
    let (family, compares, results) = match extra {
        ExtraBuffers::None => (Family::Base, None, None),
        ExtraBuffers::Fetch(results) => (Family::Fetch, None, Some(results)),
        ExtraBuffers::Compare(compares, results) => {
            (Family::Compare, Some(compares), Some(results))
        }
    };
    let atomic = family.check(endpoint.domain(), datatype, op)?;
    // Its key would be a tag, which must not be taken for a region's.
    if matches!(flags, OpFlags::Given(flags) | OpFlags::Deferred(flags, _) if flags & FI_TAGGED != 0)
    {
        return Err(Errno::OPNOTSUPP);
    }
    let bytes = |count: usize| count.saturating_mul(atomic.size());
    let iov = |iocs: &[fi_ioc]| {
        iocs.iter()
            .map(|ioc| one(ioc.addr, bytes(ioc.count)))
            .collect::<ArrayVec<_, IOV_LIMIT>>()
    };
    // A read has no operands, and may not even have counts for them.
    let counted = results
        .filter(|_| !atomic.has_operand() && operands.is_empty())
        .unwrap_or(operands);
    let len = counted
        .iter()
        .fold(0, |len: usize, ioc| len.saturating_add(bytes(ioc.count)));
    if len > MAX_ATOMIC_SIZE {
        return Err(Errno::MSGSIZE);
    }
    let remote = remote
        .iter()
        .map(|&fi_rma_ioc { addr, count, key }| Segment {
            addr,
            len: bytes(count) as u64,
            key,
        });
    // SAFETY: the caller's promise.
    unsafe {
        let source = if atomic.has_operand() {
            Source::new(&iov(operands))?
        } else {
            Source::default()
        };
        let compare = compares.map(|iocs| Source::new(&iov(iocs))).transpose()?;
        let result = results
            .map(|iocs| Sink::new(&iov(iocs)))
            .transpose()?
            .map(|mut sink| sink.split(len));
        if [
            compare.as_ref().map(Source::len),
            result.as_ref().map(Sink::len),
        ]
        .into_iter()
        .flatten()
        .any(|other| other != len)
        {
            return Err(Errno::INVAL);
        }
        let operation = Operation::Atomic {
            atomic,
            segments: segments(remote, len)?,
            compare: compare.unwrap_or_default(),
            result,
        };
        transmit(endpoint, operation, source, fields, flags)
    }
}

/// For the forms with one remote buffer: the peer, the address, the key, the type and the operation.
///
/// # Safety
/// As for [`post`].
unsafe fn simple(
    ep: Ep,
    operands: &[fi_ioc],
    extra: ExtraBuffers<'_>,
    (addr, at, key, datatype, op): (u64, u64, u64, u32, u32),
    context: Ptr,
    flags: OpFlags,
) -> Result<()> {
    let remote = [fi_rma_ioc {
        addr: at,
        count: MAX_ATOMIC_SIZE,
        key,
    }];
    // SAFETY: the caller's promise.
    unsafe {
        post(
            object(ep),
            operands,
            extra,
            &remote,
            (datatype, op),
            MsgFields {
                addr,
                context,
                data: 0,
            },
            flags,
        )
    }
}

/// # Safety
/// As for [`post`].
pub(super) unsafe fn msg(
    endpoint: &Endpoint,
    msg: fi_msg_atomic,
    extra: ExtraBuffers<'_>,
    flags: OpFlags,
) -> Result<()> {
    let fi_msg_atomic {
        msg_iov,
        iov_count,
        addr,
        rma_iov,
        rma_iov_count,
        datatype,
        op,
        context,
        data,
        ..
    } = msg;
    let iov_count = if msg_iov.is_null() && op == FI_ATOMIC_READ {
        0
    } else {
        iov_count
    };
    // SAFETY: the caller's promise.
    unsafe {
        let (operands, remote) = (
            iocs(msg_iov, iov_count)?,
            array(rma_iov, rma_iov_count, IOV_LIMIT)?,
        );
        post(
            endpoint,
            operands,
            extra,
            remote,
            (datatype, op),
            MsgFields {
                addr,
                context,
                data,
            },
            flags,
        )
    }
}

/// # Safety
/// `ep` is open, and `count` is null or writable.
unsafe fn valid(ep: Ep, family: Family, datatype: u32, op: u32, count: *mut usize) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        put(
            count,
            MAX_ATOMIC_SIZE / family.check(object(ep).domain(), datatype, op)?.size(),
        )
    }
}

operations!(ATOMIC_OPS: fi_ops_atomic {
    #[hot]
    fn write(ep: Ep, buf: Buf, count: usize, _: Ptr, addr: u64, at: u64, key: u64, ty: u32, op: u32, context: Ptr) -> isize {
        simple(ep, &ioc(buf, count), ExtraBuffers::None, (addr, at, key, ty, op), context, PLAIN)
    }
    #[hot]
    fn writev(
        ep: Ep, iov: *const fi_ioc, _: *mut Ptr, count: usize, addr: u64, at: u64, key: u64, ty: u32, op: u32,
        context: Ptr,
    ) -> isize {
        simple(ep, iocs(iov, count)?, ExtraBuffers::None, (addr, at, key, ty, op), context, PLAIN)
    }
    #[hot]
    fn writemsg(ep: Ep, atomic: *const fi_msg_atomic, flags: u64) -> isize {
        msg(object(ep), get(atomic)?, ExtraBuffers::None, OpFlags::Given(flags))
    }
    #[hot]
    fn inject(ep: Ep, buf: Buf, count: usize, addr: u64, at: u64, key: u64, ty: u32, op: u32) -> isize {
        simple(ep, &ioc(buf, count), ExtraBuffers::None, (addr, at, key, ty, op), std::ptr::null_mut(), INJECT)
    }
    #[hot]
    fn readwrite(
        ep: Ep, buf: Buf, count: usize, _: Ptr, result: Ptr, _: Ptr, addr: u64, at: u64, key: u64, ty: u32, op: u32,
        context: Ptr,
    ) -> isize {
        simple(ep, &ioc(buf, count), ExtraBuffers::Fetch(&ioc(result, count)), (addr, at, key, ty, op), context, PLAIN)
    }
    #[hot]
    fn readwritev(
        ep: Ep, iov: *const fi_ioc, _: *mut Ptr, count: usize, results: *mut fi_ioc, _: *mut Ptr, result_count: usize,
        addr: u64, at: u64, key: u64, ty: u32, op: u32, context: Ptr,
    ) -> isize {
        let operands = if iov.is_null() && op == FI_ATOMIC_READ { &[] } else { iocs(iov, count)? };
        simple(ep, operands, ExtraBuffers::Fetch(iocs(results, result_count)?), (addr, at, key, ty, op), context, PLAIN)
    }
    #[hot]
    fn readwritemsg(
        ep: Ep, atomic: *const fi_msg_atomic, results: *mut fi_ioc, _: *mut Ptr, result_count: usize, flags: u64,
    ) -> isize {
        msg(object(ep), get(atomic)?, ExtraBuffers::Fetch(iocs(results, result_count)?), OpFlags::Given(flags))
    }
    #[hot]
    fn compwrite(
        ep: Ep, buf: Buf, count: usize, _: Ptr, compare: Buf, _: Ptr, result: Ptr, _: Ptr, addr: u64, at: u64, key: u64,
        ty: u32, op: u32, context: Ptr,
    ) -> isize {
        let (compare, result) = (ioc(compare, count), ioc(result, count));
        simple(ep, &ioc(buf, count), ExtraBuffers::Compare(&compare, &result), (addr, at, key, ty, op), context, PLAIN)
    }
    #[hot]
    fn compwritev(
        ep: Ep, iov: *const fi_ioc, _: *mut Ptr, count: usize, compares: *const fi_ioc, _: *mut Ptr,
        compare_count: usize, results: *mut fi_ioc, _: *mut Ptr, result_count: usize, addr: u64, at: u64, key: u64,
        ty: u32, op: u32, context: Ptr,
    ) -> isize {
        let extra = ExtraBuffers::Compare(iocs(compares, compare_count)?, iocs(results, result_count)?);
        simple(ep, iocs(iov, count)?, extra, (addr, at, key, ty, op), context, PLAIN)
    }
    #[hot]
    fn compwritemsg(
        ep: Ep, atomic: *const fi_msg_atomic, compares: *const fi_ioc, _: *mut Ptr, compare_count: usize,
        results: *mut fi_ioc, _: *mut Ptr, result_count: usize, flags: u64,
    ) -> isize {
        let extra = ExtraBuffers::Compare(iocs(compares, compare_count)?, iocs(results, result_count)?);
        msg(object(ep), get(atomic)?, extra, OpFlags::Given(flags))
    }
    fn writevalid(ep: Ep, datatype: u32, op: u32, count: *mut usize) -> c_int {
        valid(ep, Family::Base, datatype, op, count)
    }
    fn readwritevalid(ep: Ep, datatype: u32, op: u32, count: *mut usize) -> c_int {
        valid(ep, Family::Fetch, datatype, op, count)
    }
    fn compwritevalid(ep: Ep, datatype: u32, op: u32, count: *mut usize) -> c_int {
        valid(ep, Family::Compare, datatype, op, count)
    }
});
