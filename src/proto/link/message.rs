//! Messages at the receiver: eager, rendezvous and unexpected.

use super::Link;
use super::input::{Dest, Incoming};
use crate::error::{Errno, Result};
use crate::proto::credit::{ENVELOPE_COST, SMALL};
use crate::proto::inbox::{Content, Delivery, Envelope, Message, Outcome, Place, Stored};
use crate::proto::{Fault, Shared};
use crate::wire::Violation;
use crate::wire::frame::{Flags, Frame, Header};

/// The C protocol has one byte to number them.
const MAX_PLAIN_RENDEZVOUS: usize = 256;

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

    /// Finds the place for a message that has just been announced, and gives its key.
    #[inline]
    fn announce(
        &mut self,
        port: usize,
        header: &Header,
        tag: Option<u64>,
        len: usize,
        id: Option<u64>,
        shared: &mut Shared,
    ) -> usize {
        let envelope = self.envelope(port, header, tag, len);
        let dest = match shared.ports[port]
            .rx
            .get(usize::from(header.context))
            .map(|rx| rx.inbox)
        {
            None => Dest::Discard(Some(Errno::INVAL)),
            Some(inbox) => match shared.match_message(inbox, &envelope) {
                Some(delivery) => Dest::Delivery(
                    shared
                        .outcomes
                        .push(&mut self.outcomes, Outcome::Delivery(delivery, None)),
                ),
                None => {
                    let content = Content::Coming(shared.incoming.items.vacant_key());
                    Dest::Waiting(shared.add_message(
                        inbox,
                        Message {
                            envelope,
                            link: self.id,
                            content,
                        },
                    ))
                }
            },
        };
        match dest {
            Dest::Waiting(_) if self.grant.keep_slot(&shared.budget) => {
                shared.starved.insert(self.id);
                self.warn_of_budget(len, "FI_TCP_UNEXPECTED_BYTES", shared);
            }
            Dest::Waiting(_) => {}
            // No receive bounds these, so the slot has to.
            Dest::Discard(_) if id.is_some() => {}
            _ => self.grant.free_slot(),
        }
        shared.incoming.items.insert(Incoming {
            dest,
            remaining: len,
            ack: header.wants_ack(),
            id,
        })
    }

    #[inline]
    pub(super) fn on_message(
        &mut self,
        port: usize,
        header: &Header,
        tag: Option<u64>,
        rest: &mut &[u8],
        shared: &mut Shared,
    ) -> std::result::Result<(), Fault> {
        let (len, credited) = (header.payload, header.flags.contains(Flags::CREDITED));
        if self.dialect.extended {
            self.grant.spend(if credited { len } else { 0 })?;
        }
        if let Some((payload, after)) = rest.split_at_checked(len)
            && self.outcomes.is_empty()
            && shared.deliver_whole(&self.envelope(port, header, tag, len), payload)
        {
            *rest = after;
            self.grant.free_slot();
            if header.wants_ack() {
                self.reply(Frame::Ack, shared);
            }
            return Ok(());
        }
        let key = self.announce(port, header, tag, len, None, shared);
        self.current = Some(key);
        if let Dest::Waiting(place) = shared.incoming[key].dest
            && (credited || (self.dialect.extended && len <= SMALL))
        {
            let bytes = shared.pool.take(len)?;
            let charge = if credited { len } else { 0 };
            self.grant.store(charge, &mut shared.budget);
            shared.incoming[key].dest = Dest::Unexpected(place, Stored { bytes, charge });
        }
        Ok(())
    }

    /// Gives an unexpected message a buffer, if the budget allows.
    fn buffer(key: usize, place: Place, charge: usize, shared: &mut Shared) -> bool {
        let len = shared.incoming[key].remaining;
        if len > shared.settings.max_saved_size || !shared.budget.charge(charge) {
            return false;
        }
        match shared.pool.take(len) {
            Ok(bytes) => {
                shared.incoming[key].dest = Dest::Unexpected(place, Stored { bytes, charge })
            }
            Err(_) => shared.budget.refund(charge),
        }
        matches!(shared.incoming[key].dest, Dest::Unexpected(..))
    }

    /// For an eager message that came without credit. While it has no room, TCP holds its sender back.
    pub(super) fn make_room(&mut self, key: usize, place: Place, shared: &mut Shared) -> bool {
        let len = shared.incoming[key].remaining;
        if Self::buffer(key, place, len.saturating_add(ENVELOPE_COST), shared) {
            return true;
        }
        if !shared.stalled.contains(&self.id) {
            shared.stalled.push(self.id);
        }
        let variable = match len > shared.settings.max_saved_size {
            true => "FI_TCP_MAX_SAVED_SIZE",
            false => "FI_TCP_UNEXPECTED_BYTES",
        };
        self.warn_of_budget(len, variable, shared);
        false
    }

    fn warn_of_budget(&self, len: usize, variable: &str, shared: &mut Shared) {
        if !std::mem::replace(&mut shared.warned_of_budget, true) {
            tracing::warn!(
                "room for unexpected messages has run out at one of {len} bytes from {}, who now waits for a receive; \
                 raise {variable} if the program hangs",
                self.peer
            );
        }
    }

    pub(super) fn on_rts(
        &mut self,
        port: usize,
        header: &Header,
        (id, tag, len): (u64, Option<u64>, usize),
        shared: &mut Shared,
    ) -> std::result::Result<(), Violation> {
        // The payload may be fetched before its receive is posted, so that the send completes.
        let early = self.dialect.extended && !header.flags.contains(Flags::ON_MATCH);
        if self.dialect.extended {
            self.grant.spend(0)?;
        } else if self.announced.len() + self.cleared.len() >= MAX_PLAIN_RENDEZVOUS {
            return Err(Violation(
                "it has more rendezvous under way than it can number",
            ));
        }
        let key = self.announce(port, header, tag, len, Some(id), shared);
        shared.incoming.threads.push(&mut self.announced, key);
        let has_room = match shared.incoming[key].dest {
            Dest::Waiting(place) => early && Self::buffer(key, place, len, shared),
            _ => true,
        };
        if has_room {
            self.clear(key, id, shared);
        } else if self.dialect.extended {
            self.reply(Frame::Park { id }, shared);
        }
        if early && has_room && len <= shared.settings.max_saved_size {
            self.grant.widen(len, &mut shared.budget);
        }
        Ok(())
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
        if matches!(shared.incoming[key].dest, Dest::Discard(Some(_))) {
            self.grant.free_slot();
        }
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
                if let Some(delivery) = &mut delivery {
                    delivery.sink.write(&stored.bytes);
                }
                shared.release(stored);
            }
            (_, Some(id)) => self.clear(key, id, shared),
            (_, None) => shared.woken.push(self.id),
        }
        if let Some(delivery) = delivery {
            let outcome = shared
                .outcomes
                .push(&mut self.outcomes, Outcome::Delivery(delivery, None));
            shared.incoming[key].dest = Dest::Delivery(outcome);
        }
    }

    /// A message has left the inbox. Tells whether the link now has something to send.
    pub(in crate::proto) fn free_slot(&mut self) -> bool {
        self.grant.free_slot();
        !self.replies.is_empty() || self.grant.is_due(false)
    }

    /// Gives slots to a peer that has none, now that the limit allows.
    pub(in crate::proto) fn relieve(&mut self, shared: &Shared) {
        self.grant.keep_slot(&shared.budget);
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
            match shared.outcomes.take(&mut self.outcomes, key) {
                Outcome::Delivery(delivery, result) => {
                    shared.complete_delivery(&delivery, result.unwrap_or(Ok(())))
                }
                Outcome::Entry(queue, completion, failure) => queue.push(completion, failure),
            }
        }
    }
}
