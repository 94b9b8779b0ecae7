//! Messages at the receiver: eager, rendezvous and unexpected.

use super::Link;
use super::input::{Dest, Incoming, Refusal, Taken, Throttle};
use crate::error::{Errno, Result};
use crate::mem::Pool;
use crate::proto::Shared;
use crate::proto::budget::{MAX_SLOTS, MIN_SLOTS, SMALL};
use crate::proto::inbox::{Content, Delivery, Envelope, Message, Outcome, Place, Stored};
use crate::proto::list::Cursor;
use crate::wire::Violation;
use crate::wire::frame::{Flags, Frame, Header};

/// The C protocol has one byte to number them.
const MAX_PLAIN_RENDEZVOUS: usize = 256;
/// The most outcomes without a receive of their own that wait behind a missing payload. A sender
/// has not that many messages on their way when it hears that the payload is wanted.
const MAX_OVERTAKERS: u32 = 2 * MAX_SLOTS as u32;
/// Behind more outcomes than this, a payload is staged without comparing its buffer with theirs.
const OVERLAP_SCAN: usize = 64;

/// What the budget is charged for a payload, beside its message.
fn charge_for(incoming: &Incoming) -> usize {
    match incoming.remaining {
        ..=SMALL if incoming.prepaid => 0,
        len => Pool::capacity_for(len.max(SMALL)),
    }
}

impl Link {
    #[inline(always)]
    fn envelope(&self, port: usize, header: &Header, tag: Option<u64>, len: usize) -> Envelope {
        Envelope {
            source: self.named.then_some(self.peer),
            tag,
            data: header.cq_data(),
            len,
            port,
            context: header.context,
        }
    }

    /// Finds the place for a message that has just been announced, and gives its key. Gives `None`,
    /// with nothing changed, if there is no memory to remember it.
    #[inline]
    fn announce(
        &mut self,
        envelope: Envelope,
        header: &Header,
        id: Option<u64>,
        shared: &mut Shared,
    ) -> Option<usize> {
        let rx = shared.ports[envelope.port]
            .rx
            .get(usize::from(header.context));
        let dest = match rx.map(|rx| rx.inbox) {
            None => Dest::Discard(Some(Refusal::new(Errno::INVAL, header))),
            Some(inbox) => match shared.match_message(inbox, &envelope) {
                Some(mut delivery) => {
                    // The payloads of rendezvous come in the order of their matches anyway.
                    if id.is_none() {
                        self.stage(&mut delivery, shared);
                    }
                    self.queue_delivery(delivery, shared)
                }
                None => self.add_unexpected(inbox, envelope, id.is_some(), shared)?,
            },
        };
        let (len, credited) = (envelope.len, header.is_credited());
        // A C peer knows nothing of slots, and is treated as if it had the fewest.
        let has_slot = self.dialect.extended || self.grant.backlog() <= MIN_SLOTS;
        self.grant
            .spend(if credited { len } else { 0 }, &mut shared.budget);
        Some(shared.incoming.items.insert(Incoming {
            dest,
            remaining: len,
            ack: header.wants_ack(),
            prepaid: credited || (len <= SMALL && has_slot),
            id,
            unanswered: false,
        }))
    }

    /// Whether a message that was matched earlier may yet be written to the same memory.
    pub(in crate::proto) fn must_stage(&self, delivery: &Delivery, shared: &Shared) -> bool {
        let mut earlier = shared.outcomes.iter(&self.outcomes);
        self.outcomes.len() > OVERLAP_SCAN || earlier.any(|(_, outcome)| {
            matches!(outcome, Outcome::Delivery(other, result)
                if (result.is_none() || other.staged.is_some()) && other.sink.overlaps(&delivery.sink))
        })
    }

    /// Gives an eager message a buffer if it would pass an earlier one, and there is room.
    fn stage(&self, delivery: &mut Delivery, shared: &mut Shared) {
        let (len, budget) = (delivery.envelope.len, &shared.budget);
        if self.must_stage(delivery, shared)
            && let charge = Pool::capacity_for(len)
            && budget.used().saturating_add(charge) <= budget.level_for_message(0)
            && let Ok(bytes) = shared.pool.take(len)
        {
            shared.budget.charge(charge);
            delivery.staged = Some(Stored { bytes, charge });
        }
    }

    fn queue_delivery(&mut self, delivery: Delivery, shared: &mut Shared) -> Dest {
        // Nothing but its length limits the messages in a multi-receive buffer.
        if delivery.multi.is_some() {
            let Envelope { port, context, .. } = delivery.envelope;
            self.count_overtaker(shared);
            let binding = &shared.ports[port].rx[usize::from(context)].binding;
            self.watch_queue(&binding.queue, shared);
        }
        let outcome = Outcome::Delivery(delivery, None);
        Dest::Delivery(shared.outcomes.push(&mut self.outcomes, outcome))
    }

    fn add_unexpected(
        &mut self,
        inbox: usize,
        envelope: Envelope,
        is_rts: bool,
        shared: &mut Shared,
    ) -> Option<Dest> {
        // An eager message that is over the limit stalls at its payload, in sight of a peek.
        if is_rts && shared.budget.used() > shared.budget.level_for_message(self.grant.backlog()) {
            shared.warn_of_budget(self.peer, "FI_TCP_UNEXPECTED_BYTES");
            return None;
        }
        let message = Message {
            envelope,
            link: self.id,
            content: Content::Coming(shared.incoming.items.vacant_key()),
        };
        let place = shared.add_message(inbox, message).ok()?;
        self.grant.add_message();
        Some(Dest::Waiting(place))
    }

    #[inline]
    pub(super) fn on_message(
        &mut self,
        port: usize,
        header: &Header,
        tag: Option<u64>,
        rest: &mut &[u8],
        shared: &mut Shared,
    ) -> std::result::Result<Taken, Violation> {
        let len = header.payload;
        let price = if header.is_credited() { len } else { 0 };
        self.grant.check(price)?;
        let envelope = self.envelope(port, header, tag, len);
        if let Some((payload, after)) = rest.split_at_checked(len)
            && self.outcomes.is_empty()
            && shared.deliver_whole(&envelope, payload)
        {
            *rest = after;
            self.grant.spend(price, &mut shared.budget);
            if header.wants_ack() {
                self.reply(Frame::Ack, shared);
            }
            return Ok(Taken::Yes);
        }
        self.current = self.announce(envelope, header, None, shared);
        Ok(self.current.map_or(Taken::NotYet, |_| Taken::Yes))
    }

    /// The highest use of the budget at which an unexpected payload gets a buffer, if it ever does.
    fn level_for(&self, incoming: &Incoming, shared: &Shared) -> Option<usize> {
        match incoming.remaining {
            _ if incoming.prepaid => Some(shared.budget.level_for_message(self.grant.backlog())),
            len if len > shared.settings.max_saved_size => None,
            _ => shared.budget.level_for_payload(charge_for(incoming)),
        }
    }

    /// Gives an unexpected message a buffer. `FI_EAGAIN` means that the budget has no room.
    fn buffer(&self, key: usize, place: Place, shared: &mut Shared) -> Result<()> {
        let (level, used) = (
            self.level_for(&shared.incoming[key], shared),
            shared.budget.used(),
        );
        if level.is_none_or(|level| used > level) {
            return Err(Errno::AGAIN);
        }
        let len = shared.incoming[key].remaining;
        let (bytes, charge) = (shared.pool.take(len)?, charge_for(&shared.incoming[key]));
        shared.budget.charge(charge);
        if shared.pool.idle()
            > shared
                .budget
                .limit()
                .saturating_sub(used + charge)
                .max(1 << 20)
        {
            shared.pool.clear();
        }
        shared.incoming[key].dest = Dest::Unexpected(place, Stored { bytes, charge });
        Ok(())
    }

    /// For an eager message. While it has no room, TCP holds its sender back.
    pub(super) fn make_room(&mut self, key: usize, place: Place, shared: &mut Shared) -> bool {
        self.unstall(shared);
        match self.buffer(key, place, shared) {
            Ok(()) => return true,
            Err(Errno::AGAIN) => {
                let incoming = &shared.incoming[key];
                let variable = match incoming.remaining > shared.settings.max_saved_size {
                    true => "FI_TCP_MAX_SAVED_SIZE",
                    false => "FI_TCP_UNEXPECTED_BYTES",
                };
                self.stalled = self.level_for(incoming, shared);
                shared
                    .stalled
                    .extend(self.stalled.map(|level| (level, self.id)));
                shared.warn_of_budget(self.peer, variable);
            }
            Err(_) => self.throttle = Some(Throttle::Memory),
        }
        false
    }

    pub(super) fn unstall(&mut self, shared: &mut Shared) {
        if let Some(level) = self.stalled.take() {
            shared.stalled.remove(&(level, self.id));
        }
    }

    pub(super) fn on_rts(
        &mut self,
        port: usize,
        header: &Header,
        (id, tag, len): (u64, Option<u64>, usize),
        shared: &mut Shared,
    ) -> std::result::Result<Taken, Violation> {
        self.grant.check(0)?;
        // A sender sends what has been cleared before it uses the credit that came later.
        let is_excessive = match self.dialect.extended {
            true => self.cleared.len() > 2 * (self.grant.peak() + MAX_SLOTS),
            false => self.announced.len() + self.cleared.len() >= MAX_PLAIN_RENDEZVOUS,
        };
        if is_excessive {
            return Err(Violation("it has too many rendezvous under way"));
        }
        let envelope = self.envelope(port, header, tag, len);
        let Some(key) = self.announce(envelope, header, Some(id), shared) else {
            return Ok(Taken::NotYet);
        };
        shared.incoming.threads.push(&mut self.announced, key);
        // The payload may be fetched before its receive is posted, so that the send completes.
        let early = self.dialect.extended && !header.flags.contains(Flags::ON_MATCH);
        let room = match shared.incoming[key].dest {
            Dest::Waiting(place) if early => self.buffer(key, place, shared),
            Dest::Waiting(_) => Err(Errno::AGAIN),
            _ => Ok(()),
        };
        self.answer(key, id, room, shared);
        if early && room.is_ok() && len <= shared.settings.max_saved_size {
            self.grant.widen(len);
        }
        Ok(Taken::Yes)
    }

    fn answer(&mut self, key: usize, id: u64, room: Result<()>, shared: &mut Shared) {
        shared.incoming[key].unanswered = false;
        match room {
            Ok(()) => self.clear(key, id, shared),
            Err(Errno::AGAIN) if self.dialect.extended => self.reply(Frame::Park { id }, shared),
            Err(Errno::AGAIN) => {}
            // No eager frame may pass it: that could stall, with this payload behind it.
            Err(_) => (shared.incoming[key].unanswered, self.lacks_memory) = (true, true),
        }
    }

    /// Whether [`Self::answer_again`] has work, for a change that nothing announces.
    pub fn lacks_memory(&self) -> bool {
        self.lacks_memory
    }

    /// Tries again to buffer the rendezvous that had found no memory.
    pub fn answer_again(&mut self, shared: &mut Shared) {
        if !std::mem::take(&mut self.lacks_memory) {
            return;
        }
        let mut cursor = Cursor::new(&self.announced);
        while !self.lacks_memory
            && let Some(key) = cursor.next(&shared.incoming)
        {
            if let Incoming {
                unanswered: true,
                dest: Dest::Waiting(place),
                id: Some(id),
                ..
            } = shared.incoming[key]
            {
                let room = self.buffer(key, place, shared);
                self.answer(key, id, room, shared);
            }
        }
    }

    fn clear(&mut self, key: usize, id: u64, shared: &mut Shared) {
        shared
            .incoming
            .transfer(&mut self.announced, &mut self.cleared, key);
        self.reply(Frame::Cts { id }, shared);
    }

    pub(super) fn on_data(
        &mut self,
        id: u64,
        len: usize,
        shared: &mut Shared,
    ) -> std::result::Result<(), Violation> {
        // Senders answer in order, so it is the first. Only the C protocol does not promise that.
        let found = shared
            .incoming
            .iter(&self.cleared)
            .take(MAX_PLAIN_RENDEZVOUS)
            .find(|(_, incoming)| incoming.id == Some(id));
        let (key, _) = found
            .filter(|(_, incoming)| incoming.remaining == len)
            .ok_or(Violation("a DATA frame does not fit any rendezvous"))?;
        shared.incoming.threads.unlink(&mut self.cleared, key);
        self.current = Some(key);
        Ok(())
    }

    /// Sends the rest of an unexpected message to the receive that has matched it, or nowhere.
    pub(in crate::proto) fn redirect(
        &mut self,
        key: usize,
        mut delivery: Option<Delivery>,
        shared: &mut Shared,
    ) {
        match (
            std::mem::replace(&mut shared.incoming[key].dest, Dest::Discard(None)),
            shared.incoming[key].id,
        ) {
            (Dest::Unexpected(_, stored), _) => {
                let waits =
                    (delivery.as_ref()).is_some_and(|delivery| self.must_stage(delivery, shared));
                shared.hand_over(stored, delivery.as_mut(), waits);
            }
            (_, Some(id)) => self.clear(key, id, shared),
            (_, None) => {
                if let Some(delivery) = &mut delivery {
                    self.stage(delivery, shared);
                }
                self.unstall(shared);
                shared.woken.push(self.id);
            }
        }
        if let Some(delivery) = delivery {
            let outcome = shared
                .outcomes
                .push(&mut self.outcomes, Outcome::Delivery(delivery, None));
            shared.incoming[key].dest = Dest::Delivery(outcome);
        }
    }

    /// A message has left the inbox. Tells whether the link now has something to send.
    pub(in crate::proto) fn remove_message(&mut self, shared: &mut Shared) -> bool {
        self.grant.remove_message();
        if self.stalled.is_some() {
            // A peer with a short backlog may use more of the budget.
            shared.woken.push(self.id);
        }
        !self.replies.is_empty() || self.grant.is_due(false)
    }

    /// Lets a peer that has no slots get some, now that the budget allows.
    pub(in crate::proto) fn relieve(&mut self) {
        self.grant.relieve();
    }

    /// Counts an outcome that no receive bounds. A peer that withholds a payload could queue any
    /// number of them, and holding it back would hold the payload back too. So they give up their
    /// order instead.
    pub(super) fn count_overtaker(&mut self, shared: &mut Shared) {
        self.overtakers += u32::from(!self.outcomes.is_empty());
        if self.overtakers > MAX_OVERTAKERS {
            let mut cursor = Cursor::new(&self.outcomes);
            while let Some(key) = cursor.next(&shared.outcomes) {
                if matches!(
                    shared.outcomes[key],
                    Outcome::Entry(..)
                        | Outcome::Delivery(Delivery { multi: Some(_), .. }, Some(_))
                ) {
                    self.report_outcome(key, shared);
                }
            }
        }
    }

    /// Reports something that is done, after all that was matched before it.
    pub(in crate::proto) fn conclude(&mut self, outcome: Outcome, shared: &mut Shared) {
        shared.outcomes.push(&mut self.outcomes, outcome);
        self.report_outcomes(shared);
    }

    #[inline]
    pub(super) fn settle(&mut self, key: usize, result: Result<()>, shared: &mut Shared) {
        if let Outcome::Delivery(_, state) = &mut shared.outcomes[key] {
            *state = Some(result);
        }
        self.report_outcomes(shared);
    }

    #[inline]
    fn report_outcomes(&mut self, shared: &mut Shared) {
        while let Some(key) = self.outcomes.first()
            && !matches!(shared.outcomes[key], Outcome::Delivery(_, None))
        {
            self.report_outcome(key, shared);
        }
    }

    #[inline]
    fn report_outcome(&mut self, key: usize, shared: &mut Shared) {
        self.overtakers = 0;
        match shared.outcomes.take(&mut self.outcomes, key) {
            Outcome::Delivery(delivery, result) => {
                shared.complete_delivery(delivery, result.unwrap_or(Ok(())))
            }
            Outcome::Entry(queue, completion, failure) => queue.push(completion, failure),
        }
    }
}
