//! A transmit from its post to its completion.

use super::body::Body;
use super::transmit::Transmit;
use crate::mem::Sink;
use crate::proto::index::Cancellable;
use crate::proto::keys::AssociationKey;
use crate::queue::Report;
use crate::sys::{FI_FENCE, FI_INJECT, FI_READ, FI_SEND};
use crate::wire::frame::{Flags, Header};

/// Which frame of a request is in the send log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The only one, since it is no rendezvous.
    Whole,
    Rts,
    Data,
}

/// A rendezvous goes from `Logged` to `Offered` and `Cleared`, and is then logged again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It waits for its turn, for a fence, for credit or for room in the send log.
    Pending,
    /// It is in the send log, and has `started` once a byte of that frame is written.
    Logged { part: Part, started: bool },
    /// Its RTS has been written.
    Offered,
    /// Its CTS has come.
    Cleared,
    /// It has been written, and waits for its ack or its response.
    Awaiting,
    /// It has been written, up to this offset of the stream, and may not complete yet.
    Withheld { end: u64 },
}

/// What a request has to keep outside the send log. One that is logged when it is posted has none.
pub struct Draft {
    /// Of its next or its last frame.
    pub header: Header,
    /// Empty once the payload is in the send log.
    pub body: Body,
    /// Where the response goes.
    pub result: Option<Sink>,
}

pub struct Request {
    pub report: Report,
    pub association: AssociationKey,
    /// Its place in the order of posts, from 1.
    pub serial: u64,
    /// The flags of its completion.
    pub kind: u64,
    pub len: usize,
    pub stage: Stage,
    pub draft: Option<Box<Draft>>,
    pub tx_context: u8,
    pub wants_ack: bool,
    pub wants_response: bool,
    /// The application takes it for sent, although it has not been written.
    pub owed: bool,
    /// It must go on even if the application makes no call.
    pub urgent: bool,
    /// Its payload has been copied because a later CQ entry stands for it.
    pub copied: bool,
    /// Its payload has taken bytes of credit.
    pub credited: bool,
    /// It is a rendezvous that the peer has neither cleared nor parked.
    pub undecided: bool,
    /// It counts towards the size of the transmit queue.
    pub queued: bool,
}

impl Cancellable for Request {
    fn context(&self) -> usize {
        self.report.context
    }

    fn serial(&self) -> u64 {
        self.serial
    }
}

impl Request {
    /// A pending request.
    #[inline(always)]
    pub fn new(
        (association, serial): (AssociationKey, u64),
        transmit: &Transmit,
        header: &Header,
        (kind, len): (u64, usize),
    ) -> Self {
        let wants_response = kind & FI_READ != 0;
        let owed = transmit.report.flags & FI_INJECT != 0
            && !wants_response
            && !header.flags.contains(Flags::ON_MATCH);
        Self {
            report: transmit.report.clone(),
            association,
            serial,
            kind,
            len,
            stage: Stage::Pending,
            draft: None,
            tx_context: transmit.tx_context,
            wants_ack: header.flags.contains(Flags::ACK),
            wants_response,
            owed,
            urgent: owed,
            copied: false,
            credited: false,
            undecided: false,
            queued: true,
        }
    }

    /// Sorts requests by their transmit contexts, and within those by their posts.
    pub fn position(&self) -> (u8, u64) {
        (self.tx_context, self.serial)
    }

    #[inline(always)]
    pub fn is_message(&self) -> bool {
        self.kind & FI_SEND != 0
    }

    #[inline(always)]
    pub fn is_fenced(&self) -> bool {
        self.report.flags & FI_FENCE != 0
    }

    #[inline(always)]
    pub fn expects_answer(&self) -> bool {
        self.wants_ack || self.wants_response
    }

    /// Whether it is a rendezvous whose CTS has not come.
    #[inline(always)]
    pub fn needs_cts(&self) -> bool {
        matches!(
            self.stage,
            Stage::Offered
                | Stage::Logged {
                    part: Part::Rts,
                    ..
                }
        )
    }

    /// Whether the stream is in the middle of one of its frames.
    pub fn is_being_written(&self) -> bool {
        matches!(self.stage, Stage::Logged { started: true, .. })
    }

    /// Whether the peer has had no byte of it.
    pub fn is_unstarted(&self) -> bool {
        matches!(
            self.stage,
            Stage::Pending
                | Stage::Logged {
                    part: Part::Whole | Part::Rts,
                    started: false
                }
        )
    }
}
