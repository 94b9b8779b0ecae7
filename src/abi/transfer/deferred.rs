//! A domain's deferred work.

use std::sync::Arc;

use super::atomic::{self, ExtraBuffers, iocs};
use super::post::OpFlags;
use super::{message, rma};
use crate::abi::convert::get;
use crate::abi::handle::check;
use crate::error::{Errno, Result};
use crate::object::{Domain, Trigger};
use crate::queue::Which;
use crate::sys::*;

/// # Safety
/// `work` is null or what `FI_QUEUE_WORK` takes.
pub unsafe fn queue_work(domain: &Arc<Domain>, work: *mut fi_deferred_work) -> Result<()> {
    // SAFETY: `op_type` says what `op` points to.
    unsafe {
        let fi_deferred_work {
            threshold,
            triggering_cntr,
            completion_cntr,
            op_type,
            op,
            ..
        } = get(work)?;
        let completion = (!completion_cntr.is_null())
            .then(|| check(completion_cntr).cloned())
            .transpose()?;
        let cntr = check(triggering_cntr)?;
        if !Arc::ptr_eq(cntr.domain(), domain) {
            return Err(Errno::INVAL);
        }
        let trigger = Trigger::for_deferred_work(cntr.clone(), threshold, work.addr(), completion);
        match op_type {
            FI_OP_RECV | FI_OP_SEND => {
                let fi_op_msg { ep, msg, flags } = get(op.cast())?;
                message::msg(
                    check(ep)?,
                    msg,
                    op_type == FI_OP_RECV,
                    OpFlags::Deferred(flags, trigger),
                )
            }
            FI_OP_TRECV | FI_OP_TSEND => {
                let fi_op_tagged { ep, msg, flags } = get(op.cast())?;
                message::tagged(
                    check(ep)?,
                    msg,
                    op_type == FI_OP_TRECV,
                    OpFlags::Deferred(flags, trigger),
                )
            }
            FI_OP_READ | FI_OP_WRITE => {
                let fi_op_rma { ep, msg, flags } = get(op.cast())?;
                rma::msg(
                    check(ep)?,
                    msg,
                    op_type == FI_OP_READ,
                    OpFlags::Deferred(flags, trigger),
                )
            }
            FI_OP_ATOMIC => {
                let fi_op_atomic { ep, msg, flags } = get(op.cast())?;
                atomic::msg(
                    check(ep)?,
                    msg,
                    ExtraBuffers::None,
                    OpFlags::Deferred(flags, trigger),
                )
            }
            FI_OP_FETCH_ATOMIC => {
                let fi_op_fetch_atomic {
                    ep,
                    msg,
                    fetch,
                    flags,
                } = get(op.cast())?;
                let extra = ExtraBuffers::Fetch(iocs(fetch.msg_iov, fetch.iov_count)?);
                atomic::msg(check(ep)?, msg, extra, OpFlags::Deferred(flags, trigger))
            }
            FI_OP_COMPARE_ATOMIC => {
                let fi_op_compare_atomic {
                    ep,
                    msg,
                    fetch,
                    compare,
                    flags,
                } = get(op.cast())?;
                let extra = ExtraBuffers::Compare(
                    iocs(compare.msg_iov, compare.iov_count)?,
                    iocs(fetch.msg_iov, fetch.iov_count)?,
                );
                atomic::msg(check(ep)?, msg, extra, OpFlags::Deferred(flags, trigger))
            }
            FI_OP_CNTR_SET | FI_OP_CNTR_ADD if !completion_cntr.is_null() => Err(Errno::INVAL),
            FI_OP_CNTR_SET | FI_OP_CNTR_ADD => {
                let fi_op_cntr { cntr, value } = get(op.cast())?;
                trigger.schedule_change(check(cntr)?, move |counter| match op_type {
                    FI_OP_CNTR_SET => counter.set(value),
                    _ => counter.add(value),
                })
            }
            _ => Err(Errno::NOSYS),
        }
    }
}

pub fn cancel_work(domain: &Domain, work: *mut fi_deferred_work) -> Result<()> {
    let found = domain.triggers().discard(Which::Deferred(work.addr()));
    found.then_some(()).ok_or(Errno::NOENT)
}

/// Drops all deferred work, or that which waits for the same counter as `work`.
///
/// # Safety
/// `work` is null or valid.
pub unsafe fn flush_work(domain: &Domain, work: *mut fi_deferred_work) -> Result<()> {
    // SAFETY: the caller's promise.
    match unsafe { get(work).map(|work| check(work.triggering_cntr)) } {
        Ok(cntr) => cntr?.flush_work(),
        Err(_) => _ = domain.triggers().discard(Which::AllDeferred),
    }
    Ok(())
}
