//! Payloads that have been announced and have not all arrived.

use super::queue::MessageId;
use super::store::Stored;
use crate::error::Errno;
use crate::mem::{Pool, Target};
use crate::proto::flow::SMALL;
use crate::proto::keys::OutcomeKey;
use crate::table::mr::{RegionId, RegionSink};
use crate::wire::frame::Header;

/// Where the payload of a message goes.
pub enum Destination {
    /// It is unexpected, and has no buffer yet.
    Waiting(MessageId),
    Unexpected(MessageId, Stored),
    Delivery(OutcomeKey),
    /// With the error to answer it with, unless the application has discarded it.
    Discard(Option<Errno>),
}

pub struct Incoming {
    pub destination: Destination,
    pub len: usize,
    pub wants_ack: bool,
    /// Its sender had the credit for it, or needed none.
    pub prepaid: bool,
    /// The id of its rendezvous, if it is one.
    pub id: Option<u64>,
    /// Its RTS has found no memory, and has had neither a CTS nor a park frame.
    pub unanswered: bool,
}

impl Incoming {
    /// What the budget is charged for the payload, beside its message.
    pub fn charge(&self) -> usize {
        match self.len {
            ..=SMALL if self.prepaid => 0,
            len => Pool::capacity_for(len.max(SMALL)),
        }
    }
}

/// A peer's write or atomic.
pub enum Remote {
    Write(Header, RegionSink),
    Atomic(Header, Vec<u8>),
}

impl Remote {
    /// Where the next bytes of its payload go.
    pub fn target(&mut self) -> Target<'_> {
        match self {
            Self::Write(_, sink) => sink.target(),
            Self::Atomic(_, bytes) => Target::Bytes(bytes),
        }
    }

    /// Its header, if it is a write to this region.
    pub fn write_to(&self, region: RegionId) -> Option<&Header> {
        match self {
            Self::Write(header, sink) if sink.uses(region) => Some(header),
            _ => None,
        }
    }
}
