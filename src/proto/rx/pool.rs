//! What the receivers of an engine share, so that an idle one holds next to nothing.

use std::sync::Arc;

use super::incoming::{Incoming, Remote};
use super::matcher::Matcher;
use super::outcome::Outcome;
use super::queue::Content;
use super::store::Store;
use super::waiters::Waiters;
use crate::addr::Addr;
use crate::error::Result;
use crate::list::Arena;
use crate::proto::keys::{
    AssociationKey, EndpointKey, IncomingKey, OutcomeKey, RemoteKey, ReplyKey, RxQueueKey,
};
use crate::proto::tx::Reply;
use crate::settings::Settings;
use crate::slab::Slab;

pub struct RxPool {
    pub settings: Arc<Settings>,
    pub matcher: Matcher,
    pub store: Store,
    pub waiters: Waiters,
    pub incoming: Arena<IncomingKey, Incoming>,
    pub outcomes: Arena<OutcomeKey, Outcome>,
    pub replies: Arena<ReplyKey, Reply>,
    pub remotes: Slab<RemoteKey, Remote>,
}

impl RxPool {
    /// Makes room for what one frame, or one receive that finds its message, can add.
    #[inline(always)]
    pub fn reserve_for_frame(&mut self) -> Result<()> {
        self.incoming.reserve(1)?;
        self.outcomes.reserve(1)?;
        self.remotes.reserve(1)?;
        self.reserve_for_answer()
    }

    /// Makes room for an answer, with credit behind it.
    #[inline(always)]
    pub fn reserve_for_answer(&mut self) -> Result<()> {
        self.replies.reserve(2)
    }

    /// Frees what a large backlog of unexpected messages has left.
    #[cold]
    pub fn shrink(&mut self) {
        self.matcher.shrink();
        self.incoming.shrink();
        self.outcomes.shrink();
        self.replies.shrink();
        self.store.free_idle();
    }

    /// Drops a queue's receives without a report, even those that are being filled: all of them, or
    /// `only` those of one endpoint.
    pub fn drop_receives(&mut self, queue: RxQueueKey, only: Option<EndpointKey>) {
        self.matcher.drop_receives(queue, only);
        for outcome in self.outcomes.values_mut() {
            if let Outcome::Delivery(delivery, _) = outcome
                && delivery.queue == queue
                && (only.is_none() || delivery.owner == only)
            {
                (delivery.sink, delivery.report) = Default::default();
            }
        }
    }

    /// The association, the sender and the buffered bytes of an endpoint's unexpected messages.
    pub fn unexpected(
        &mut self,
        queue: RxQueueKey,
        endpoint: EndpointKey,
    ) -> impl Iterator<Item = (AssociationKey, Option<Addr>, usize)> {
        let all = self.matcher.queue(queue).messages();
        let own = all.filter(move |message| message.envelope.to.endpoint == endpoint);
        own.map(|message| {
            let bytes = match &message.content {
                Content::Stored(stored) => stored.bytes().len(),
                _ => 0,
            };
            (message.association, message.envelope.source, bytes)
        })
    }
}
