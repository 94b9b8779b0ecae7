//! Transfers. Every form of a call becomes its `msg` form, and a [`How`] for the flags.
//!
//! The functions here lend the application's buffers to the provider. That is sound because the
//! application leaves them alone until the operation's completion or the endpoint's close, and the
//! provider has dropped them by then. No `desc` is ever read.

mod atomic;
mod deferred;
mod message;
mod rma;

use std::ffi::c_void;
use std::sync::Arc;

pub use self::atomic::{ATOMIC_OPS, Family};
pub use self::deferred::{cancel_work, flush_work, queue_work};
pub use self::message::{MSG_OPS, TAGGED_OPS};
pub use self::rma::RMA_OPS;
use super::convert::{array, get, operations};
use super::handle::{check, object};
use crate::error::{Errno, Result};
use crate::mem::{IOV_LIMIT, Sink, Source};
use crate::object::{Endpoint, Gate};
use crate::proto::{Body, Operation, Transmit};
use crate::queue::{Report, Style};
use crate::sys::*;
use crate::wire::frame::{Segment, Segments};

type Ep = *mut fid_ep;
type Ptr = *mut c_void;
type Buf = *const c_void;

/// Where an operation's flags come from.
enum How {
    /// The endpoint's defaults, and these.
    Default(u64),
    /// An inject call, with these.
    Inject(u64),
    Given(u64),
    Deferred(u64, Gate),
}

const PLAIN: How = How::Default(0);
const WITH_DATA: How = How::Default(FI_REMOTE_CQ_DATA);
const INJECT: How = How::Inject(0);
const INJECT_WITH_DATA: How = How::Inject(FI_REMOTE_CQ_DATA);

impl How {
    /// # Safety
    /// With `FI_TRIGGER`, `context` is null or an `fi_triggered_context`.
    #[inline(always)]
    unsafe fn resolve(self, defaults: u64, context: *mut c_void) -> Result<(Report, Option<Gate>)> {
        let (flags, style, mut gate) = match self {
            Self::Default(flags) => (flags | defaults, Style::Plain, None),
            Self::Inject(flags) => (
                flags | FI_INJECT | defaults & !FI_TRIGGER,
                Style::Inject,
                None,
            ),
            Self::Given(flags) => (flags, Style::Plain, None),
            Self::Deferred(flags, gate) => (flags & !FI_TRIGGER, Style::Plain, Some(gate)),
        };
        if flags & FI_TRIGGER != 0 {
            // SAFETY: the caller's promise. The type of the event says which member is valid.
            gate = Some(unsafe {
                let triggered = get(context.cast::<fi_triggered_context>())?;
                if triggered.event_type != FI_TRIGGER_THRESHOLD {
                    return Err(Errno::NOSYS);
                }
                let fi_trigger_threshold { cntr, threshold } = triggered.trigger.threshold;
                Gate {
                    cntr: check(cntr).cloned()?,
                    threshold: threshold as u64,
                    context: context.addr(),
                    deferred: None,
                }
            });
        }
        let context = context.expose_provenance();
        Ok((
            Report {
                context,
                flags,
                style,
            },
            gate,
        ))
    }
}

/// The fields that all `msg` forms have.
#[derive(Clone, Copy)]
struct Common {
    addr: fi_addr_t,
    context: *mut c_void,
    data: u64,
}

impl Common {
    fn injected(addr: fi_addr_t, data: u64) -> Self {
        let context = std::ptr::null_mut();
        Self {
            addr,
            context,
            data,
        }
    }
}

/// # Safety
/// As for [`How::resolve`].
#[inline(always)]
unsafe fn transmit(
    endpoint: &Endpoint,
    operation: Operation,
    source: Source,
    common: Common,
    how: How,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let (report, gate) = unsafe { how.resolve(endpoint.op_flags(false), common.context) }?;
    let transmit = &mut Transmit {
        operation,
        body: Body::Lent(source),
        data: (report.flags & FI_REMOTE_CQ_DATA != 0).then_some(common.data),
        report,
        tx_context: 0,
        rx_context: 0,
    };
    endpoint.transmit(transmit, common.addr, gate)
}

fn one(buf: *const c_void, len: usize) -> iovec {
    iovec {
        iov_base: buf.cast_mut(),
        iov_len: len,
    }
}

/// The first `len` bytes of the remote buffers, which must have that many.
fn segments(remote: impl Iterator<Item = Segment>, mut len: usize) -> Result<Segments> {
    let cut = remote.map(|segment| {
        let taken = segment.len.min(len as u64);
        len -= taken as usize;
        Segment {
            len: taken,
            ..segment
        }
    });
    let segments = cut.collect();
    if len == 0 {
        Ok(segments)
    } else {
        Err(Errno::INVAL)
    }
}
