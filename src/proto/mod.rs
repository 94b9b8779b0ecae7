//! The protocol: what happens on a connection, and how messages meet receives. It has no clock and
//! opens no socket.

mod credit;
pub mod handshake;
mod inbox;
mod link;
pub mod list;
pub mod matching;
mod port;
mod receive;
mod transmit;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use slab::Slab;

use self::credit::Budget;
pub use self::inbox::{Inbox, Receive, recv_flags};
use self::inbox::{MultiRecv, Outcome};
use self::link::{Batch, Incoming, Remote};
pub use self::link::{Flow, Link, LinkId, Links};
use self::list::Arena;
pub use self::port::{Observer, Port, Queue, Report, RxBinding, RxContext, Style, TxBinding};
pub use self::transmit::{Body, Operation, Transmit};
use self::transmit::{Reply, Request};
use crate::error::Errno;
use crate::mem::Pool;
use crate::settings::Settings;
use crate::table::mr::MrTable;
use crate::wire::Violation;

/// The most memory that the pool keeps for reuse.
const IDLE_POOL: usize = 32 << 20;

/// Why a connection ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the peer has closed the connection")]
    Closed,
    #[error(transparent)]
    Failed(#[from] Errno),
    #[error(transparent)]
    Violation(#[from] Violation),
    #[error(
        "the peer has dropped our handshake for being slow; its FI_TCP_HANDSHAKE_TIMEOUT sets the limit"
    )]
    Dropped,
    /// The C protocol has no other way to say so.
    #[error("its remote access has a bad key, range or right")]
    Denied,
    #[error(
        "authentication has failed: {0}; both sides need the same auth_key or FI_TCP_AUTH_KEY_FILE"
    )]
    Unauthenticated(&'static str),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl Fault {
    /// What the operations on the connection fail with.
    pub fn errno(self) -> Errno {
        match self {
            Self::Closed | Self::Dropped | Self::Failed(Errno(libc::EPIPE)) => Errno::CONNRESET,
            Self::Failed(error) => error,
            Self::Violation(_) | Self::Denied => Errno::CONNABORTED,
            Self::Unauthenticated(_) => Errno::ACCES,
        }
    }
}

/// What all links of an engine share, so that an idle one holds next to nothing.
pub struct Shared {
    pub settings: Arc<Settings>,
    pub ports: Slab<Port>,
    pub inboxes: Slab<Inbox>,
    /// Links that can read on, although their sockets will not say so.
    pub woken: Vec<LinkId>,
    regions: Arc<MrTable>,
    requests: Arena<Request>,
    replies: Arena<Reply>,
    incoming: Arena<Incoming>,
    remotes: Slab<Remote>,
    outcomes: Arena<Outcome>,
    multi_recvs: Slab<MultiRecv>,
    pool: Pool,
    /// Empty ones, for reuse.
    batches: Vec<Batch>,
    budget: Budget,
    /// Links that wait for budget.
    stalled: Vec<LinkId>,
    /// Links whose peers have run out of slots.
    starved: BTreeSet<LinkId>,
    warned_of_budget: bool,
    staging: Vec<u8>,
    scratch: Vec<u8>,
}

impl Shared {
    pub fn new(settings: Arc<Settings>, regions: Arc<MrTable>) -> Self {
        Self {
            ports: Slab::new(),
            inboxes: Slab::new(),
            woken: Vec::new(),
            regions,
            requests: Arena::default(),
            replies: Arena::default(),
            incoming: Arena::default(),
            remotes: Slab::new(),
            outcomes: Arena::default(),
            multi_recvs: Slab::new(),
            pool: Pool::new(IDLE_POOL.min(settings.unexpected_bytes / 4).max(1 << 20)),
            batches: Vec::new(),
            budget: Budget::new(settings.unexpected_bytes),
            stalled: Vec::new(),
            starved: BTreeSet::new(),
            warned_of_budget: false,
            staging: Vec::new(),
            scratch: Vec::new(),
            settings,
        }
    }

    /// Whether everything has been given back. Slabs would hide a lost entry from a leak checker.
    pub fn is_empty(&self) -> bool {
        self.ports.is_empty()
            && self.inboxes.is_empty()
            && self.requests.items.is_empty()
            && self.replies.items.is_empty()
            && self.incoming.items.is_empty()
            && self.remotes.is_empty()
            && self.outcomes.items.is_empty()
            && self.multi_recvs.is_empty()
            && self.budget.is_unused()
    }

    /// Whether any link is woken or starved.
    #[inline(always)]
    pub fn may_resume(&self) -> bool {
        !self.woken.is_empty() || !self.starved.is_empty()
    }

    /// Passes the room that other peers' messages have left on to those without slots, and wakes
    /// their links to say so.
    #[inline]
    pub fn relieve_starved(&mut self, links: &mut impl Links) {
        while !self.starved.is_empty()
            && self.budget.spare_messages() > 0
            && let Some(id) = self.starved.pop_first()
        {
            if let Some(link) = links.get(id) {
                link.relieve(self);
                self.woken.push(id);
            }
        }
    }

    fn wake_stalled(&mut self) {
        self.woken.append(&mut self.stalled);
    }
}
