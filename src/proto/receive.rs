//! What the application does to an inbox.

use super::inbox::{
    Buffer, Content, Delivery, Message, MultiRecv, Outcome, Place, Receive, recv_flags,
};
use super::link::{LinkId, Links};
use super::{Shared, Style};
use crate::error::{Errno, Result};
use crate::mem::heap;
use crate::queue::Completion;
use crate::sys::{FI_CLAIM, FI_DISCARD, FI_MULTI_RECV, FI_PEEK};

impl Shared {
    /// Posts, peeks, claims or discards. Links that have something new to send go to `senders`.
    #[inline(always)]
    pub fn post_receive(
        &mut self,
        inbox: usize,
        lender: Option<usize>,
        receive: &mut Receive,
        links: &mut impl Links,
        senders: &mut Vec<LinkId>,
    ) -> Result<()> {
        let (flags, tagged, pattern) = (receive.report.flags, receive.tagged, receive.pattern);
        if flags & FI_PEEK != 0 {
            return self.peek(inbox, receive, links, senders);
        }
        if flags & FI_CLAIM != 0 {
            return self.claim(inbox, lender, receive.take(), links, senders);
        }
        let context = &mut self.inboxes[inbox];
        if context.limit.is_some_and(|limit| context.posted() >= limit) {
            return Err(Errno::AGAIN);
        }
        let (minimum, ended) = (context.min_multi_recv, context.ended);
        let side = context.side(tagged);
        let is_multi = flags & FI_MULTI_RECV != 0;
        let mut found = None;
        if !side.unexpected.is_empty() {
            found = side.unexpected.find(pattern, self.budget.index_limit());
        }
        // A receive that frees memory must work without any.
        if found.is_none() || is_multi {
            heap::check()?;
            side.posted.reserve()?;
        }
        if found.is_some() {
            self.reserve_for_frame()?;
        }
        let mut multi = None;
        if is_multi {
            self.multi_recvs.reserve(1)?;
            multi = Some(self.multi_recvs.insert(MultiRecv {
                minimum,
                used: false,
                outstanding: 0,
                end: None,
            }));
        }
        let mut buffer = Buffer {
            receive: receive.take(),
            lender,
            multi,
        };
        while let Some(key) = found {
            if self.fill(&mut buffer, Place { inbox, tagged, key }, links, senders) {
                return Ok(());
            }
            // Releasing the buffer keeps later messages behind those that still wait.
            if self.reserve_for_frame().is_err() {
                self.retire(inbox, &buffer, Ok(()));
                return Ok(());
            }
            let unexpected = &mut self.inboxes[inbox].side(tagged).unexpected;
            found = unexpected.find(pattern, self.budget.index_limit());
        }
        if ended {
            self.retire(inbox, &buffer, Err(Errno::CANCELED));
        } else {
            let (posted, context) = (
                &mut self.inboxes[inbox].side(tagged).posted,
                receive.report.context,
            );
            posted.push(pattern, context, buffer);
        }
        Ok(())
    }

    /// Matches an unexpected message, and tells whether the buffer is spent.
    fn fill(
        &mut self,
        buffer: &mut Buffer,
        place: Place,
        links: &mut impl Links,
        senders: &mut Vec<LinkId>,
    ) -> bool {
        let envelope = self.unexpected_at(place).get_mut(place.key).envelope;
        let (delivery, spent) = buffer.carve(&envelope, &mut self.multi_recvs);
        if spent {
            self.retire(place.inbox, buffer, Ok(()));
        }
        if delivery.is_some() {
            self.consume(place, delivery, links, senders);
        }
        spent
    }

    /// Gives an unexpected message to `delivery`, or else discards it.
    fn consume(
        &mut self,
        place: Place,
        mut delivery: Option<Delivery>,
        links: &mut impl Links,
        senders: &mut Vec<LinkId>,
    ) {
        let Message {
            link: id, content, ..
        } = self.take_message(place);
        let mut link = links.get(id);
        let result = match content {
            Content::Lost(error) => Err(error),
            Content::Stored(stored) => {
                let waits = (link.as_ref().zip(delivery.as_ref()))
                    .is_some_and(|(link, delivery)| link.must_stage(delivery, self));
                self.hand_over(stored, delivery.as_mut(), waits);
                Ok(())
            }
            Content::Coming(key) => {
                if let Some(link) = &mut link {
                    link.redirect(key, delivery.take(), self);
                }
                Err(Errno::CONNRESET)
            }
        };
        match (link, delivery) {
            (Some(link), delivery) => {
                if let Some(delivery) = delivery {
                    link.conclude(Outcome::Delivery(delivery, Some(result)), self);
                }
                if link.remove_message(self) {
                    senders.push(id);
                }
            }
            (None, Some(delivery)) => self.complete_delivery(delivery, result),
            (None, None) => {}
        }
    }

    fn peek(
        &mut self,
        inbox: usize,
        receive: &Receive,
        links: &mut impl Links,
        senders: &mut Vec<LinkId>,
    ) -> Result<()> {
        let (flags, context, tagged) =
            (receive.report.flags, receive.report.context, receive.tagged);
        if flags & FI_CLAIM != 0 && self.inboxes[inbox].claims.contains_key(&context) {
            return Err(Errno::INVAL);
        }
        self.reserve_for_frame()?;
        if flags & FI_CLAIM != 0 {
            self.inboxes[inbox].claims.try_reserve(1)?;
        }
        let Some(key) = self.inboxes[inbox]
            .side(tagged)
            .unexpected
            .find(receive.pattern, self.budget.index_limit())
        else {
            let completion = Completion {
                tag: receive.pattern.label.tag,
                ..Completion::new(context, recv_flags(tagged))
            };
            // That is an answer and no failed operation, so it is not counted.
            self.binding_of(inbox)
                .queue
                .push(completion, Some(Errno::NOMSG.into()));
            return Ok(());
        };
        let place = Place { inbox, tagged, key };
        self.describe(place, context);
        if flags & FI_DISCARD != 0 {
            self.consume(place, None, links, senders);
        } else if flags & FI_CLAIM != 0 {
            self.unexpected_at(place).hide(key);
            self.inboxes[inbox].claims.insert(context, key);
        }
        Ok(())
    }

    fn claim(
        &mut self,
        inbox: usize,
        lender: Option<usize>,
        receive: Receive,
        links: &mut impl Links,
        senders: &mut Vec<LinkId>,
    ) -> Result<()> {
        self.reserve_for_frame()?;
        let key = self.inboxes[inbox]
            .claims
            .remove(&receive.report.context)
            .ok_or(Errno::INVAL)?;
        let place = Place {
            inbox,
            tagged: true,
            key,
        };
        if receive.report.flags & FI_DISCARD != 0 {
            self.describe(place, receive.report.context);
            self.consume(place, None, links, senders);
        } else {
            self.fill(
                &mut Buffer {
                    receive,
                    lender,
                    multi: None,
                },
                place,
                links,
                senders,
            );
        }
        Ok(())
    }

    /// Reports a message without delivering it.
    fn describe(&mut self, place: Place, context: usize) {
        let envelope = self.unexpected_at(place).get_mut(place.key).envelope;
        let mut completion = envelope.completion(context);
        let port = &mut self.ports[envelope.port];
        let stranger = port.name_source(envelope.source, &mut completion);
        port.rx[usize::from(envelope.context)]
            .binding
            .queue
            .push(completion, stranger);
    }

    /// Cancels the oldest unmatched receive with `context`, and tells whether there was one.
    pub fn cancel_receive(&mut self, inbox: usize, context: usize) -> bool {
        [true, false].into_iter().any(|tagged| {
            let posted = &mut self.inboxes[inbox].side(tagged).posted;
            let Some(mut buffer) = posted.find_context(context).map(|key| posted.remove(key))
            else {
                return false;
            };
            buffer.receive.report.style = Style::Cancelled;
            self.retire(inbox, &buffer, Err(Errno::CANCELED));
            true
        })
    }

    /// The connection of an inbox has ended. Its receives are cancelled, from now on too.
    pub fn end_inbox(&mut self, inbox: usize) {
        self.inboxes[inbox].ended = true;
        for tagged in [false, true] {
            let posted = std::mem::take(&mut self.inboxes[inbox].side(tagged).posted);
            posted.drain(|buffer| self.retire(inbox, &buffer, Err(Errno::CANCELED)));
        }
    }

    /// Drops an inbox's receives without a word, even those that are being filled: all of them, or
    /// `only` those of one lender.
    pub fn abandon_receives(&mut self, inbox: usize, only: Option<usize>) {
        let unwanted = |lender: Option<usize>| only.is_none() || lender == only;
        if only.is_some_and(|port| !self.ports[port].has_lent) {
            return;
        }
        for side in &mut self.inboxes[inbox].sides {
            side.posted.retain(|buffer| {
                match buffer.multi.filter(|_| unwanted(buffer.lender)) {
                    Some(key) if self.multi_recvs[key].outstanding > 0 => {
                        self.multi_recvs[key].end = Some(Ok(()))
                    }
                    Some(key) => drop(self.multi_recvs.remove(key)),
                    None => {}
                }
                !unwanted(buffer.lender)
            });
        }
        for outcome in self.outcomes.items.values_mut() {
            if let Outcome::Delivery(delivery, _) = outcome
                && self.ports[delivery.envelope.port].rx[usize::from(delivery.envelope.context)]
                    .inbox
                    == inbox
                && unwanted(delivery.lender)
            {
                (delivery.sink, delivery.report) = Default::default();
            }
        }
    }

    /// Removes a port that has no links left, with its messages and the inboxes that are its own.
    pub fn remove_port(&mut self, port: usize) {
        let inboxes: Vec<usize> = self.ports[port].rx.iter().map(|rx| rx.inbox).collect();
        self.ports[port].observer = None;
        for inbox in inboxes {
            if self.ports[port].has_unexpected() {
                self.drop_messages(inbox, port);
            }
            if !self.inboxes[inbox].shared {
                self.remove_inbox(inbox);
            }
        }
        self.ports.remove(port);
    }

    fn drop_messages(&mut self, inbox: usize, port: usize) {
        let context = &mut self.inboxes[inbox];
        let [_, tagged] = &mut context.sides;
        context
            .claims
            .retain(|_, &mut key| tagged.unexpected.get_mut(key).envelope.port != port);
        for tagged in [false, true] {
            let mut first = 0;
            while self.ports[port].has_unexpected()
                && let Some(key) = self.inboxes[inbox].side(tagged).unexpected.next_key(first)
            {
                let place = Place { inbox, tagged, key };
                if self.unexpected_at(place).get_mut(key).envelope.port == port
                    && let Content::Stored(stored) = self.take_message(place).content
                {
                    self.release(stored);
                }
                first = key + 1;
            }
        }
    }

    /// Removes an inbox that no link feeds.
    pub fn remove_inbox(&mut self, inbox: usize) {
        self.abandon_receives(inbox, None);
        self.inboxes.remove(inbox);
    }
}
