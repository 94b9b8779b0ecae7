//! The requests of one association, on one list for each stage.

use smallvec::{SmallVec, smallvec};

use super::request::{Request, Stage};
use super::table::RequestTable;
use crate::list::List;
use crate::proto::flow::MAX_IN_FLIGHT;
use crate::proto::keys::RequestKey;

pub type Requests = List<RequestKey>;

/// One transmit context's operations to the peer. Order and fences hold within it.
#[derive(Clone, Default)]
struct Context {
    pending: Requests,
    /// The number of requests that are `queued`.
    queued: u32,
    /// The number of requests that are past `Pending`.
    admitted: u32,
    /// The number of requests that are `undecided`. Only further rendezvous may follow them, since
    /// any other frame would overtake a payload for which there may be a receive.
    undecided: u32,
}

/// All changes of a request's stage or of its counted flags go through here.
pub struct Queues {
    contexts: SmallVec<[Context; 1]>,
    logged: Requests,
    offered: Requests,
    cleared: Requests,
    awaiting: Requests,
    withheld: Requests,
    /// The pending requests of all contexts, and the messages among them.
    pending: u32,
    pending_messages: u32,
    owed: u32,
    urgent: u32,
}

impl Queues {
    pub fn new(contexts: usize) -> Self {
        Self {
            contexts: smallvec![Context::default(); contexts],
            logged: List::default(),
            offered: List::default(),
            cleared: List::default(),
            awaiting: List::default(),
            withheld: List::default(),
            pending: 0,
            pending_messages: 0,
            owed: 0,
            urgent: 0,
        }
    }

    pub fn contexts(&self) -> usize {
        self.contexts.len()
    }

    pub fn pending(&self, context: u8) -> Requests {
        self.contexts[usize::from(context)].pending
    }

    pub fn offered(&self) -> Requests {
        self.offered
    }

    pub fn cleared(&self) -> Requests {
        self.cleared
    }

    pub fn awaiting(&self) -> Requests {
        self.awaiting
    }

    pub fn withheld(&self) -> Requests {
        self.withheld
    }

    /// The lists of requests whose payloads have not been written, the oldest first.
    pub fn unsent(&self) -> Vec<Requests> {
        let pending = self.contexts.iter().map(|context| context.pending);
        [self.offered, self.logged, self.cleared]
            .into_iter()
            .chain(pending)
            .collect()
    }

    /// Operations that have not been sent, and those that wait for the peer.
    pub fn depths(&self) -> (usize, usize) {
        (
            self.pending as usize + self.logged.len() + self.cleared.len(),
            self.offered.len() + self.awaiting.len() + self.withheld.len(),
        )
    }

    #[inline(always)]
    pub fn has_pending(&self) -> bool {
        self.pending > 0
    }

    /// Whether any request waits to enter the send log.
    #[inline(always)]
    pub fn has_backlog(&self) -> bool {
        self.has_pending() || !self.cleared.is_empty()
    }

    pub fn pending_messages(&self) -> u32 {
        self.pending_messages
    }

    pub fn owed(&self) -> u32 {
        self.owed
    }

    pub fn has_urgent(&self) -> bool {
        self.urgent > 0
    }

    #[inline(always)]
    pub fn queued(&self, context: u8) -> usize {
        self.contexts.as_slice()[usize::from(context)].queued as usize
    }

    #[inline(always)]
    pub fn has_undecided(&self, context: u8) -> bool {
        self.contexts.as_slice()[usize::from(context)].undecided > 0
    }

    /// Whether the next request of a context has to wait for earlier ones to complete.
    #[inline(always)]
    pub fn holds_back(&self, request: &Request) -> bool {
        (request.is_fenced() && self.contexts[usize::from(request.tx_context)].admitted > 0)
            || (request.expects_answer()
                && self.logged.len() + self.awaiting.len() >= MAX_IN_FLIGHT)
    }

    /// Counts a request into its stage, or with a `step` of -1 out of it, and returns that list.
    #[inline(always)]
    fn count_stage(&mut self, request: &Request, step: i32) -> &mut Requests {
        let context = &mut self.contexts.as_mut_slice()[usize::from(request.tx_context)];
        let list = match request.stage {
            Stage::Pending => {
                self.pending = self.pending.wrapping_add_signed(step);
                if request.is_message() {
                    self.pending_messages = self.pending_messages.wrapping_add_signed(step);
                }
                return &mut context.pending;
            }
            Stage::Logged { .. } => &mut self.logged,
            Stage::Offered => &mut self.offered,
            Stage::Cleared => &mut self.cleared,
            Stage::Awaiting => &mut self.awaiting,
            Stage::Withheld { .. } => &mut self.withheld,
        };
        context.admitted = context.admitted.wrapping_add_signed(step);
        list
    }

    /// Puts a new request on the list of its stage.
    #[inline(always)]
    pub fn add(&mut self, key: RequestKey, table: &mut RequestTable) {
        let request = &table[key];
        self.contexts.as_mut_slice()[usize::from(request.tx_context)].queued += 1;
        self.owed += u32::from(request.owed);
        self.urgent += u32::from(request.urgent);
        let list = self.count_stage(request, 1);
        table.link(list, key);
    }

    #[inline]
    pub fn set_stage(&mut self, key: RequestKey, stage: Stage, table: &mut RequestTable) {
        let from = self.count_stage(&table[key], -1);
        table.unlink(from, key);
        table[key].stage = stage;
        let to = self.count_stage(&table[key], 1);
        table.link(to, key);
    }

    /// Takes a request off its list and out of all counts.
    #[inline(always)]
    pub fn remove(&mut self, key: RequestKey, table: &mut RequestTable) {
        let request = &table[key];
        let context = &mut self.contexts.as_mut_slice()[usize::from(request.tx_context)];
        context.queued -= u32::from(request.queued);
        context.undecided -= u32::from(request.undecided);
        self.owed -= u32::from(request.owed);
        self.urgent -= u32::from(request.urgent);
        let list = self.count_stage(request, -1);
        table.unlink(list, key);
    }

    pub fn set_owed(&mut self, request: &mut Request, owed: bool) {
        set(&mut request.owed, &mut self.owed, owed);
    }

    pub fn set_urgent(&mut self, request: &mut Request, urgent: bool) {
        set(&mut request.urgent, &mut self.urgent, urgent);
    }

    pub fn set_undecided(&mut self, request: &mut Request, undecided: bool) {
        let context = &mut self.contexts.as_mut_slice()[usize::from(request.tx_context)];
        set(&mut request.undecided, &mut context.undecided, undecided);
    }

    /// Frees the request's place in the transmit queue.
    pub fn dequeue(&mut self, request: &mut Request) {
        let context = &mut self.contexts.as_mut_slice()[usize::from(request.tx_context)];
        set(&mut request.queued, &mut context.queued, false);
    }
}

/// Sets a flag, and keeps the `count` of such flags that are set.
fn set(flag: &mut bool, count: &mut u32, value: bool) {
    *count = *count + u32::from(value) - u32::from(std::mem::replace(flag, value));
}
