//! The protocol on one connection, for MSG and RDM endpoints alike.
//!
//! A link exists before its connection does, so operations can wait in it. The engine calls
//! [`Link::receive`] and [`Link::flush`] when the socket allows, and ends with [`Link::abort`].

mod batch;
mod close;
mod input;
mod message;
mod output;
mod rma;

use bytes::BytesMut;

pub(super) use self::batch::Batch;
pub(super) use self::input::{Incoming, Remote};
use super::Shared;
use super::credit::Grant;
use super::list::List;
use crate::addr::Addr;
use crate::wire::frame::Dialect;
use crate::wire::hello::{Extension, Features, Hello};

/// Names a link for as long as it lives, and nothing afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId {
    pub index: u32,
    pub generation: u32,
}

/// Whoever owns the links.
pub trait Links {
    fn get(&mut self, id: LinkId) -> Option<&mut Link>;
}

/// Why reading or writing has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// The socket is drained, or full, and will say when that changes.
    Blocked,
    /// Others must get a turn.
    More,
    /// The link has nothing that it may write, or no room for what it would read.
    Idle,
}

/// The most bytes that one connection writes before others get a turn.
const TURN_WRITE: usize = 8 << 20;
/// The same for reading. It is less because acks and credit leave only afterwards.
const TURN_READ: usize = 512 << 10;

pub struct Link {
    id: LinkId,
    /// `None` once the endpoint has let go. What arrives then is dropped.
    port: Option<usize>,
    peer: Addr,
    /// Messages carry the peer's name, as on RDM endpoints.
    named: bool,
    dialect: Dialect,
    rendezvous: bool,
    /// Nothing more can be sent, so no answer is expected either.
    mute: bool,
    warned: bool,

    // Requests move through these lists from top to bottom. A rendezvous passes `admitted` twice.
    pending: List,
    admitted: List,
    offered: List,
    awaiting: List,
    /// It counts as admitted, and exists only while nothing is pending.
    batch: Option<Batch>,
    /// Requests that count towards the transmit queue's size.
    queued: usize,
    replies: List,
    /// Replies that carry data.
    responses: usize,
    serial: u8,
    credit: u64,
    slots: u64,
    /// The rendezvous indexes in use towards a C peer.
    indexes: [u64; 4],

    /// Bytes that were read but could not be used yet.
    carry: BytesMut,
    /// The payload that the stream is in.
    current: Option<usize>,
    /// Rendezvous messages before and after their CTS.
    announced: List,
    cleared: List,
    /// Receives complete in the order of their matches, although payloads may overtake.
    outcomes: List,
    grant: Grant,
    /// The last payload was long, so the next is better not read ahead.
    bulk: bool,
    received: u64,
}

impl Link {
    pub fn new(id: LinkId, port: usize, peer: Addr, named: bool, shared: &mut Shared) -> Self {
        Self {
            id,
            port: Some(port),
            peer,
            named,
            dialect: Dialect::default(),
            rendezvous: false,
            mute: false,
            warned: false,
            pending: List::default(),
            admitted: List::default(),
            offered: List::default(),
            awaiting: List::default(),
            batch: None,
            queued: 0,
            replies: List::default(),
            responses: 0,
            serial: 0,
            credit: 0,
            slots: 0,
            indexes: [0; 4],
            carry: BytesMut::new(),
            current: None,
            announced: List::default(),
            cleared: List::default(),
            outcomes: List::default(),
            grant: match shared.settings.extensions {
                true => Grant::new(&mut shared.budget),
                false => Grant::default(),
            },
            bulk: false,
            received: 0,
        }
    }

    /// What our request or response says about the extensions.
    pub fn offer(&self) -> Extension {
        let (bytes, slots) = self.grant.opening();
        let features = if slots > 0 {
            Features::FRAMES
        } else {
            Features::empty()
        };
        Extension {
            features,
            bytes,
            slots,
        }
    }

    /// Takes the terms from the peer's request or response. `rendezvous` is for the C protocol.
    pub fn open(&mut self, hello: &Hello, rendezvous: bool, shared: &mut Shared) {
        self.rendezvous = rendezvous;
        self.dialect = Dialect {
            big_endian: cfg!(target_endian = "big") || hello.foreign,
            extended: shared.settings.extensions && hello.has(Features::FRAMES),
        };
        if self.dialect.extended {
            (self.credit, self.slots) =
                (hello.extension.bytes.into(), hello.extension.slots.into());
        } else {
            self.grant.revoke(&mut shared.budget);
            shared.wake_stalled();
        }
    }

    pub fn peer(&self) -> Addr {
        self.peer
    }

    pub fn is_extended(&self) -> bool {
        self.dialect.extended
    }

    /// Operations that count towards the transmit queue's size.
    pub fn queued(&self) -> usize {
        self.queued
    }

    /// Operations that have not been sent, and those that wait for the peer.
    pub fn depths(&self) -> (usize, usize) {
        (
            self.pending.len() + self.admitted.len() + self.batched(),
            self.offered.len() + self.awaiting.len(),
        )
    }

    /// Whether the last payload that it has received was long.
    pub fn is_bulk(&self) -> bool {
        self.bulk
    }

    /// All bytes read so far.
    pub fn received(&self) -> u64 {
        self.received
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        !self.mute
            && (self.batch.is_some()
                || self.pending.len() + self.admitted.len() + self.replies.len() > 0
                || self.grant.is_due(false))
    }

    /// Whether nothing is under way that needs us to send.
    pub fn is_settled(&self) -> bool {
        self.depths() == (0, 0)
            && self.replies.is_empty()
            && self.cleared.is_empty()
            && self.current.is_none()
    }
}
