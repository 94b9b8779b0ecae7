//! The protocol on one connection, for MSG and RDM endpoints alike.
//!
//! A link exists before its connection does, so operations can wait in it. The engine calls
//! [`Link::receive`] and [`Link::flush`] when the socket allows, and ends with [`Link::abort`].

mod admit;
mod batch;
mod close;
mod complete;
mod input;
mod message;
mod output;
mod rma;

use std::collections::BTreeMap;

use bytes::BytesMut;
use smallvec::{SmallVec, smallvec};

use self::admit::TxQueue;
pub(super) use self::batch::Batch;
pub use self::close::Parting;
use self::input::Throttle;
pub(super) use self::input::{Incoming, Remote};
use super::Shared;
use super::credit::Credit;
use super::grant::Grant;
use super::handshake::Key;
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
    /// The handshake is over, and the next three are what it has settled.
    is_open: bool,
    dialect: Dialect,
    rendezvous: bool,
    /// The key that the peer has proved.
    key: Option<Key>,
    /// Nothing more can be sent, so no answer is expected either.
    mute: bool,
    /// The endpoint has let go of a request that the peer may yet answer.
    is_answer_due: bool,
    warned: bool,

    // Requests move through these lists from top to bottom. A rendezvous passes `admitted` twice.
    queues: SmallVec<[TxQueue; 1]>,
    admitted: List,
    offered: List,
    awaiting: List,
    withheld: List,
    /// It counts as admitted, and exists only while nothing is pending.
    batch: Option<Batch>,
    /// The pending requests of all queues, and the messages among them.
    pending: u32,
    pending_messages: u32,
    /// How many requests are `owed`, `copied` and `urgent`.
    owed: u32,
    copies: u32,
    urgent: u32,
    /// The keys, by position, of rendezvous without an entry that are not owed yet.
    loans: BTreeMap<(u8, u64), usize>,
    lends: bool,
    /// Bytes that were copied so that an inject behind them can leave.
    copied_ahead: usize,
    /// The context that last wanted no answer. It gets the notices that name none.
    last_context: u8,
    replies: List,
    /// Replies that carry data.
    responses: usize,
    serial: u8,
    written: u64,
    credit: Credit,
    /// The rendezvous indexes in use towards a C peer.
    indexes: [u64; 4],

    /// Bytes that were read but could not be used yet.
    carry: BytesMut,
    /// The payload that the stream is in.
    current: Option<usize>,
    /// The use of the budget to which it waits to fall.
    stalled: Option<usize>,
    throttle: Option<Throttle>,
    /// Rendezvous messages before and after their CTS.
    announced: List,
    cleared: List,
    /// One of the announced may be `unanswered`.
    lacks_memory: bool,
    /// Receives complete in the order of their matches, although payloads may overtake.
    outcomes: List,
    /// The outcomes that no receive bounds, and that have arrived since the oldest was matched.
    overtakers: u32,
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
            is_open: false,
            dialect: Dialect::default(),
            rendezvous: false,
            key: None,
            mute: false,
            is_answer_due: false,
            warned: false,
            queues: smallvec![TxQueue::default(); shared.ports[port].tx.len()],
            admitted: List::default(),
            offered: List::default(),
            awaiting: List::default(),
            withheld: List::default(),
            batch: None,
            pending: 0,
            pending_messages: 0,
            owed: 0,
            copies: 0,
            urgent: 0,
            loans: BTreeMap::new(),
            lends: false,
            copied_ahead: 0,
            last_context: 0,
            replies: List::default(),
            responses: 0,
            serial: 0,
            written: 0,
            credit: Credit::default(),
            indexes: [0; 4],
            carry: BytesMut::new(),
            current: None,
            stalled: None,
            throttle: None,
            announced: List::default(),
            cleared: List::default(),
            lacks_memory: false,
            outcomes: List::default(),
            overtakers: 0,
            grant: match shared.settings.extensions {
                true => Grant::new(&mut shared.budget),
                false => Grant::default(),
            },
            bulk: false,
            received: 0,
        }
    }

    /// What our request says about the extensions, or our response to a peer with these `features`.
    pub fn offer(&self, features: Features) -> Extension {
        let (bytes, slots) = self.grant.opening();
        match slots > 0 && features.contains(Features::FRAMES) {
            true => Extension {
                features: features & (Features::FRAMES | Features::ASK),
                bytes,
                slots,
            },
            false => Extension::default(),
        }
    }

    /// Takes the terms from the peer's request or response. `rendezvous` is for the C protocol.
    pub fn open(&mut self, hello: &Hello, rendezvous: bool, key: Option<Key>, shared: &mut Shared) {
        (self.is_open, self.rendezvous, self.key) = (true, rendezvous, key);
        self.copied_ahead = 0;
        self.dialect = Dialect {
            big_endian: cfg!(target_endian = "big") || hello.foreign,
            extended: shared.settings.extensions && hello.has(Features::FRAMES),
        };
        if !self.dialect.extended {
            return self.grant.revoke(&mut shared.budget);
        }
        self.credit = Credit::new(hello.extension);
        if hello.has(Features::ASK) {
            self.grant.expect_asks();
        }
    }

    pub fn peer(&self) -> Addr {
        self.peer
    }

    pub fn is_extended(&self) -> bool {
        self.dialect.extended
    }

    /// Operations that have not been sent, and those that wait for the peer.
    pub fn depths(&self) -> (usize, usize) {
        (
            self.pending as usize + self.admitted.len() + self.batched(),
            self.offered.len() + self.awaiting.len() + self.withheld.len(),
        )
    }

    /// Whether it must go on even if the application makes no call.
    #[inline]
    pub fn is_urgent(&self) -> bool {
        self.urgent > 0 || (!self.is_open && self.pending > 0)
    }

    /// Sets the flag of a request, and keeps their count.
    #[inline]
    fn set_urgent(&mut self, flag: &mut bool, urgent: bool) {
        self.urgent = self.urgent + u32::from(urgent) - u32::from(std::mem::replace(flag, urgent));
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
                || self.pending as usize + self.admitted.len() + self.replies.len() > 0
                || self.grant.is_due(false)
                || self.credit.should_ask())
    }

    /// Whether nothing is under way that needs us to send.
    pub fn is_settled(&self) -> bool {
        self.depths() == (0, 0)
            && self.replies.is_empty()
            && self.cleared.is_empty()
            && self.current.is_none()
    }
}
