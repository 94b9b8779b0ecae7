//! What a receiver has to report.

use super::envelope::Envelope;
use super::store::{Store, Stored};
use crate::error::Result;
use crate::mem::{Sink, Target};
use crate::proto::events::ContextId;
use crate::proto::keys::{EndpointKey, MultiRecvKey, RxQueueKey};
use crate::queue::{Completion, Failure, Report};

/// A receive that has its message.
pub struct Delivery {
    pub sink: Sink,
    /// The sink's address and length at the start.
    pub buf: usize,
    pub room: usize,
    /// `None` once its context has closed.
    pub report: Option<Report>,
    pub queue: RxQueueKey,
    /// The endpoint that it was posted through.
    pub owner: Option<EndpointKey>,
    pub multi: Option<MultiRecvKey>,
    pub envelope: Envelope,
    /// Holds the payload until an earlier one for the same memory is in place.
    pub staged: Option<Stored>,
}

impl Delivery {
    /// Where the next bytes of the payload go.
    pub fn target(&mut self) -> Target<'_> {
        match &mut self.staged {
            Some(staged) => Target::Bytes(staged.bytes_mut()),
            None => Target::Sink(&mut self.sink),
        }
    }

    /// Moves a stored payload, or its start, into the application's buffer.
    pub fn fill(&mut self, stored: Stored, store: &mut Store) {
        self.sink.write(stored.bytes());
        store.release(stored);
    }
}

pub enum Outcome {
    /// With its result, once the payload is in place or lost.
    Delivery(Delivery, Option<Result<()>>),
    /// The entry for a remote write or atomic with CQ data.
    Entry(ContextId, Completion, Option<Failure>),
}
