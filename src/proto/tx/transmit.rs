//! What the application posts, and the header that it needs.

use super::body::Body;
use crate::mem::atomic::Atomic;
use crate::mem::{Sink, Source};
use crate::queue::{Report, Style};
use crate::sys::{
    FI_ATOMIC, FI_COMMIT_COMPLETE, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE, FI_MSG, FI_READ,
    FI_RMA, FI_SEND, FI_TAGGED, FI_TRANSMIT_COMPLETE, FI_WRITE,
};
use crate::wire::frame::{Flags, Frame, Header, Segments};

/// The completion levels that only the peer can confirm.
const REMOTE_LEVELS: u64 =
    FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_COMMIT_COMPLETE | FI_MATCH_COMPLETE;

/// The buffers are as long as the segments; an atomic's payload has its operands and then its
/// values to compare with.
pub enum Operation {
    Send {
        tag: Option<u64>,
    },
    Write(Segments),
    Read(Segments, Sink),
    Atomic {
        atomic: Atomic,
        segments: Segments,
        compare: Source,
        result: Option<Sink>,
    },
}

impl Operation {
    /// The flags of its completion.
    #[inline(always)]
    pub fn kind(&self) -> u64 {
        match self {
            Self::Send { tag: None } => FI_SEND | FI_MSG,
            Self::Send { .. } => FI_SEND | FI_TAGGED,
            Self::Write(_) => FI_RMA | FI_WRITE,
            Self::Read(..) => FI_RMA | FI_READ,
            Self::Atomic { result: None, .. } => FI_ATOMIC | FI_WRITE,
            Self::Atomic { .. } => FI_ATOMIC | FI_READ,
        }
    }
}

/// It is large, so it is passed by reference, and whoever keeps its buffers takes them out.
pub struct Transmit {
    pub operation: Operation,
    pub body: Body,
    pub data: Option<u64>,
    pub report: Report,
    pub tx_context: u8,
    pub rx_context: u8,
}

impl Transmit {
    /// Moves the buffers out.
    pub fn take(&mut self) -> Self {
        Self {
            operation: std::mem::replace(&mut self.operation, Operation::Send { tag: None }),
            body: std::mem::take(&mut self.body),
            report: self.report.clone(),
            ..*self
        }
    }

    /// The header for its `frame`, which has a completion of this `kind`. An inject call has no
    /// completion, so it wants an ack only if it `is_counted`.
    #[inline(always)]
    pub(super) fn header(&self, frame: Frame, kind: u64, is_counted: bool) -> Header {
        let levels = self.report.flags & REMOTE_LEVELS;
        let is_reported = is_counted || !matches!(self.report.style, Style::Inject);
        let mut flags = Flags::empty();
        // A response confirms a fetch, so that needs no ack.
        if levels != 0 && is_reported && kind & FI_READ == 0 {
            flags |= Flags::ACK;
            match frame {
                Frame::Message { .. } => {
                    flags.set(Flags::ON_MATCH, levels & FI_MATCH_COMPLETE != 0)
                }
                _ => flags.set(Flags::COMMIT, levels & FI_COMMIT_COMPLETE != 0),
            }
        }
        flags.set(Flags::FETCH, kind == FI_ATOMIC | FI_READ);
        flags.set(
            Flags::CQ_DATA,
            self.data.is_some() && kind != FI_RMA | FI_READ,
        );
        Header {
            frame,
            flags,
            context: self.rx_context,
            origin: None,
            data: self.data.unwrap_or(0),
            payload: self.body.len(),
        }
    }
}
