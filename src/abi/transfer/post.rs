//! What all transfers have in common.

use std::ffi::c_void;

use crate::abi::convert::get;
use crate::abi::handle::check;
use crate::error::{Errno, Result};
use crate::mem::Source;
use crate::object::{Direction, Endpoint, Trigger};
use crate::proto::{Body, Operation, Transmit};
use crate::queue::{Report, Style};
use crate::sys::*;
use crate::wire::frame::{Segment, Segments};

pub type Ep = *mut fid_ep;
pub type Ptr = *mut c_void;
pub type Buf = *const c_void;

/// Where an operation's flags come from.
pub enum OpFlags {
    /// The endpoint's defaults, and these.
    Default(u64),
    /// An inject call, with these.
    Inject(u64),
    Given(u64),
    Deferred(u64, Trigger),
}

pub const PLAIN: OpFlags = OpFlags::Default(0);
pub const WITH_DATA: OpFlags = OpFlags::Default(FI_REMOTE_CQ_DATA);
pub const INJECT: OpFlags = OpFlags::Inject(0);
pub const INJECT_WITH_DATA: OpFlags = OpFlags::Inject(FI_REMOTE_CQ_DATA);

impl OpFlags {
    /// # Safety
    /// With `FI_TRIGGER`, `context` is null or an `fi_triggered_context`.
    #[inline(always)]
    pub unsafe fn resolve(
        self,
        defaults: u64,
        context: *mut c_void,
    ) -> Result<(Report, Option<Trigger>)> {
        let (flags, style, mut trigger) = match self {
            Self::Default(flags) => (flags | defaults, Style::Plain, None),
            Self::Inject(flags) => (
                flags | FI_INJECT | defaults & !FI_TRIGGER,
                Style::Inject,
                None,
            ),
            Self::Given(flags) => (flags, Style::Plain, None),
            Self::Deferred(flags, trigger) => (flags & !FI_TRIGGER, Style::Plain, Some(trigger)),
        };
        if flags & FI_TRIGGER != 0 {
            // SAFETY: the caller's promise. The type of the event says which member is valid.
            trigger = Some(unsafe {
                let triggered = get(context.cast::<fi_triggered_context>())?;
                if triggered.event_type != FI_TRIGGER_THRESHOLD {
                    return Err(Errno::NOSYS);
                }
                let fi_trigger_threshold { cntr, threshold } = triggered.trigger.threshold;
                Trigger::for_operation(check(cntr).cloned()?, threshold as u64, context.addr())
            });
        }
        let context = context.expose_provenance();
        Ok((
            Report {
                context,
                flags,
                style,
            },
            trigger,
        ))
    }
}

/// The fields that all `msg` forms have.
#[derive(Clone, Copy)]
pub struct MsgFields {
    pub addr: fi_addr_t,
    pub context: *mut c_void,
    pub data: u64,
}

impl MsgFields {
    pub fn injected(addr: fi_addr_t, data: u64) -> Self {
        let context = std::ptr::null_mut();
        Self {
            addr,
            context,
            data,
        }
    }
}

/// # Safety
/// As for [`OpFlags::resolve`].
#[inline(always)]
pub unsafe fn transmit(
    endpoint: &Endpoint,
    operation: Operation,
    source: Source,
    fields: MsgFields,
    flags: OpFlags,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let (report, trigger) =
        unsafe { flags.resolve(endpoint.op_flags(Direction::Transmit), fields.context) }?;
    let transmit = &mut Transmit {
        operation,
        body: Body::Lent(source),
        data: (report.flags & FI_REMOTE_CQ_DATA != 0).then_some(fields.data),
        report,
        tx_context: 0,
        rx_context: 0,
    };
    endpoint.transmit(transmit, fields.addr, trigger)
}

pub fn one(buf: *const c_void, len: usize) -> iovec {
    iovec {
        iov_base: buf.cast_mut(),
        iov_len: len,
    }
}

/// The first `len` bytes of the remote buffers, which must have that many.
pub fn segments(remote: impl Iterator<Item = Segment>, mut len: usize) -> Result<Segments> {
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
