//! Completion order at the receiver.
//!
//! Receives from one peer complete in the order of their matches, although a short payload may
//! overtake a parked one.

use super::outcome::{Delivery, Outcome};
use super::pool::RxPool;
use super::store::Stored;
use crate::error::Result;
use crate::list::List;
use crate::mem::Pool;
use crate::proto::events::{Cq, Events};
use crate::proto::flow::MAX_SLOTS;
use crate::proto::keys::OutcomeKey;

/// The most outcomes without a receive of their own that wait behind a missing payload. A sender
/// has not that many messages on their way when it hears that the payload is wanted.
const MAX_OVERTAKERS: u32 = 2 * MAX_SLOTS as u32;
/// Behind more outcomes than this, a payload is staged without comparing its buffer with theirs.
const OVERLAP_SCAN: usize = 64;
/// The bytes of budget for each entry that peers may leave in a CQ. An entry takes an eighth of that.
const BUDGET_PER_ENTRY: usize = 512;
/// The entries that they may leave there whatever the budget.
const MIN_ENTRIES: usize = 65536;

#[derive(Default)]
pub struct Outcomes {
    list: List<OutcomeKey>,
    /// The outcomes that no receive bounds, and that have arrived since the oldest was matched.
    overtakers: u32,
    /// The peer has filled this queue with entries that took no receive, and must wait.
    full_cq: Option<Cq>,
}

impl Outcomes {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    #[inline(always)]
    pub fn full_cq(&self) -> Option<Cq> {
        self.full_cq
    }

    /// Holds the peer back if `cq`, to which it has added, is not being read, and otherwise frees it.
    pub fn throttle_if_full(&mut self, cq: Option<Cq>, rx: &RxPool, events: &impl Events) {
        let limit = (rx.store.budget().limit() / BUDGET_PER_ENTRY).max(MIN_ENTRIES);
        self.full_cq = cq.filter(|&cq| events.backlog(cq) >= limit);
    }

    /// Whether a message that was matched earlier may yet be written to the same memory.
    fn must_stage(&self, delivery: &Delivery, rx: &RxPool) -> bool {
        let mut earlier = rx.outcomes.iter(&self.list);
        self.list.len() > OVERLAP_SCAN || earlier.any(|(_, outcome)| {
            matches!(outcome, Outcome::Delivery(other, result)
                if (result.is_none() || other.staged.is_some()) && other.sink.overlaps(&delivery.sink))
        })
    }

    /// Gives an eager message a buffer if it would pass an earlier one, and there is room.
    pub fn stage(&self, delivery: &mut Delivery, rx: &mut RxPool) {
        let (len, budget) = (delivery.envelope.len, rx.store.budget());
        if self.must_stage(delivery, rx)
            && let charge = Pool::capacity_for(len)
            && budget.used().saturating_add(charge) <= budget.level_for_message(0)
        {
            delivery.staged = rx.store.take(len, charge).ok();
        }
    }

    /// Gives what has arrived of an unexpected message to its receive, if it has one.
    pub fn hand_over(&self, stored: Stored, delivery: Option<&mut Delivery>, rx: &mut RxPool) {
        match delivery {
            Some(delivery) if self.must_stage(delivery, rx) => delivery.staged = Some(stored),
            Some(delivery) => delivery.fill(stored, &mut rx.store),
            None => rx.store.release(stored),
        }
    }

    /// Adds a receive whose payload has yet to arrive.
    #[inline]
    pub fn begin(&mut self, delivery: Delivery, rx: &mut RxPool) -> OutcomeKey {
        rx.outcomes
            .push(&mut self.list, Outcome::Delivery(delivery, None))
    }

    /// The payload of such a receive is in place, or lost.
    #[inline]
    pub fn end(
        &mut self,
        key: OutcomeKey,
        result: Result<()>,
        rx: &mut RxPool,
        events: &mut impl Events,
    ) {
        if let Outcome::Delivery(_, state) = &mut rx.outcomes[key] {
            *state = Some(result);
        }
        self.report_due(rx, events);
    }

    /// Reports something that is done, after all that was matched before it.
    pub fn push(&mut self, outcome: Outcome, rx: &mut RxPool, events: &mut impl Events) {
        rx.outcomes.push(&mut self.list, outcome);
        self.report_due(rx, events);
    }

    /// Counts an outcome that no receive bounds. A peer that withholds a payload could queue any
    /// number of them, and holding it back would hold the payload back too. So beyond a limit they
    /// give up their order.
    pub fn count_overtaker(&mut self, rx: &mut RxPool, events: &mut impl Events) {
        self.overtakers += u32::from(!self.is_empty());
        if self.overtakers > MAX_OVERTAKERS {
            let mut cursor = self.list.cursor();
            while let Some(key) = cursor.next(&rx.outcomes) {
                if matches!(
                    rx.outcomes[key],
                    Outcome::Entry(..)
                        | Outcome::Delivery(Delivery { multi: Some(_), .. }, Some(_))
                ) {
                    self.report(key, rx, events);
                }
            }
        }
    }

    #[inline]
    fn report_due(&mut self, rx: &mut RxPool, events: &mut impl Events) {
        while let Some(key) = self.list.first()
            && !matches!(rx.outcomes[key], Outcome::Delivery(_, None))
        {
            self.report(key, rx, events);
        }
    }

    #[inline]
    fn report(&mut self, key: OutcomeKey, rx: &mut RxPool, events: &mut impl Events) {
        self.overtakers = 0;
        match rx.outcomes.take(&mut self.list, key) {
            Outcome::Delivery(delivery, result) => {
                rx.matcher
                    .complete(delivery, result.unwrap_or(Ok(())), &mut rx.store, events)
            }
            Outcome::Entry(context, completion, failure) => {
                events.push_entry(context, completion, failure)
            }
        }
    }
}
