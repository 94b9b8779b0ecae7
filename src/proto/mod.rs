//! The protocol: what happens on a connection, and how messages meet receives. It has no clock and
//! opens no socket.

mod budget;
mod credit;
mod grant;
pub mod handshake;
mod inbox;
mod index;
mod link;
pub mod list;
pub mod matching;
mod port;
mod receive;
mod transmit;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use self::budget::Budget;
pub use self::inbox::{Inbox, Receive, recv_flags};
use self::inbox::{MultiRecv, Outcome};
use self::index::ByContext;
use self::link::{Batch, Incoming, Remote};
pub use self::link::{Flow, Link, LinkId, Links, Parting};
use self::list::{Arena, List};
pub use self::port::{Observer, Port, Queue, Report, RxBinding, RxContext, Style, TxBinding};
pub use self::transmit::{Body, Operation, Transmit};
use self::transmit::{Reply, Request};
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::mem::Pool;
use crate::queue::CompletionQueue;
use crate::settings::Settings;
use crate::slab::Slab;
use crate::table::mr::MrTable;
use crate::wire::Violation;

/// The most memory that the pool keeps for reuse.
const IDLE_POOL: usize = 32 << 20;
/// The bytes of budget for each entry that peers may leave in a CQ, which is an eighth of that.
const BUDGET_PER_ENTRY: usize = 512;
/// The entries that they may leave there whatever the budget.
const MIN_ENTRIES: usize = 65536;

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
    requests_by_context: ByContext,
    /// The serial of the last request.
    serial: u64,
    /// Sends in batches, for which `requests` keeps room.
    batched: usize,
    /// The bytes of all requests that are `copied`.
    copied: usize,
    replies: Arena<Reply>,
    incoming: Arena<Incoming>,
    remotes: Slab<Remote>,
    outcomes: Arena<Outcome>,
    multi_recvs: Slab<MultiRecv>,
    pool: Pool,
    /// Empty ones, for reuse.
    batches: Vec<Batch>,
    budget: Budget,
    /// Links that wait for the use of the budget to fall to a level.
    stalled: BTreeSet<(usize, LinkId)>,
    /// Links whose peers have run out of slots.
    starved: BTreeSet<LinkId>,
    warned_of_budget: bool,
    staging: Vec<u8>,
    scratch: Vec<u8>,
}

impl Shared {
    pub fn new(settings: Arc<Settings>, regions: Arc<MrTable>) -> Self {
        Self {
            ports: Slab::default(),
            inboxes: Slab::default(),
            woken: Vec::new(),
            regions,
            requests: Arena::default(),
            requests_by_context: ByContext::default(),
            serial: 0,
            batched: 0,
            copied: 0,
            replies: Arena::default(),
            incoming: Arena::default(),
            remotes: Slab::default(),
            outcomes: Arena::default(),
            multi_recvs: Slab::default(),
            pool: Pool::new(IDLE_POOL.min(settings.unexpected_bytes / 4).max(1 << 20)),
            batches: Vec::new(),
            budget: Budget::new(settings.unexpected_bytes),
            stalled: BTreeSet::new(),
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
            && self.stalled.is_empty()
            && self.batched + self.copied == 0
            && self.budget.is_unused()
    }

    /// Whether [`Self::next_woken`] may have a link.
    #[inline(always)]
    pub fn may_resume(&self) -> bool {
        !self.woken.is_empty() || !self.stalled.is_empty() || !self.starved.is_empty()
    }

    /// A link that can read on, or that has slots to give, now that receives have made room.
    pub fn next_woken(&mut self, links: &mut impl Links) -> Option<LinkId> {
        if let Some(id) = self.woken.pop() {
            return Some(id);
        }
        if self
            .stalled
            .last()
            .is_some_and(|&(level, _)| self.budget.used() <= level)
        {
            return self.stalled.pop_last().map(|(_, id)| id);
        }
        if self.budget.spare_messages() == 0 {
            return None;
        }
        let id = self.starved.pop_first()?;
        if let Some(link) = links.get(id) {
            link.relieve();
        }
        Some(id)
    }

    /// Frees what a large backlog of unexpected messages has left, and tells whether there was one.
    #[inline(always)]
    pub fn shrink_if_drained(&mut self) -> bool {
        let drained = self.budget.has_drained();
        if drained {
            self.shrink();
        }
        drained
    }

    #[cold]
    fn shrink(&mut self) {
        let sides = self.inboxes.values_mut().flat_map(|inbox| &mut inbox.sides);
        sides.for_each(|side| side.unexpected.shrink());
        self.incoming.shrink();
        self.outcomes.shrink();
        self.replies.shrink();
        self.pool.clear();
    }

    /// Makes room for what one frame, or one receive that finds its message, can add.
    #[inline(always)]
    fn reserve_for_frame(&mut self) -> Result<()> {
        self.incoming.reserve(1)?;
        self.outcomes.reserve(1)?;
        // An answer, with an ask and credit behind it.
        self.replies.reserve(3)?;
        self.remotes.reserve(1)
    }

    /// Whether peers must wait before they add entries that take no receive.
    fn is_crowded(&self, cq: &CompletionQueue) -> bool {
        cq.len() >= (self.budget.limit() / BUDGET_PER_ENTRY).max(MIN_ENTRIES)
    }

    #[inline]
    fn add_request(&mut self, list: &mut List, mut request: Request) {
        self.serial += 1;
        request.serial = self.serial;
        let context = request.report.context;
        let key = self.requests.push(list, request);
        self.requests_by_context.inserted(context, key);
    }

    #[inline]
    fn take_request(&mut self, list: &mut List, key: usize) -> Request {
        let request = self.requests.take(list, key);
        self.requests_by_context
            .removed(request.report.context, key);
        request
    }

    /// The link and the key of the oldest request that `fi_cancel` names and can take back. There
    /// must be no batch. `is_own` picks the links of the endpoint.
    pub fn find_unstarted(
        &mut self,
        (tx_context, context): (u8, usize),
        is_own: impl Fn(LinkId) -> bool,
    ) -> Option<(LinkId, usize)> {
        let wanted = |request: &Request| {
            request.tx_context == tx_context
                && request.is_unstarted()
                && matches!(request.report.style, Style::Plain | Style::Deferred(_))
                && is_own(request.link)
        };
        let requests = &self.requests.items;
        let key = self.requests_by_context.find(requests, context, wanted)?;
        Some((requests[key].link, key))
    }

    fn warn_of_budget(&mut self, peer: Addr, variable: &str) {
        if !std::mem::replace(&mut self.warned_of_budget, true) {
            tracing::warn!(
                "room for unexpected messages has run out, and {peer} now waits for a receive; \
                 raise {variable} if the program hangs"
            );
        }
    }
}
