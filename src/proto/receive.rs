//! What the application does to an inbox.

use super::Shared;
use super::inbox::{
    Buffer, Content, Delivery, Message, MultiRecv, Outcome, Place, Receive, recv_flags,
};
use super::link::{LinkId, Links};
use crate::error::{Errno, Result};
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
        let context = &self.inboxes[inbox];
        if context.limit.is_some_and(|limit| context.posted() >= limit) {
            return Err(Errno::AGAIN);
        }
        let multi = (flags & FI_MULTI_RECV != 0).then(|| {
            self.multi_recvs.insert(MultiRecv {
                minimum: context.min_multi_recv,
                used: false,
                outstanding: 0,
                end: None,
            })
        });
        let mut buffer = Buffer {
            receive: receive.take(),
            lender,
            multi,
        };
        while let unexpected = &mut self.inboxes[inbox].side(tagged).unexpected
            && !unexpected.is_empty()
            && let Some(key) = unexpected.find(pattern)
        {
            if self.fill(&mut buffer, Place { inbox, tagged, key }, links, senders) {
                return Ok(());
            }
        }
        self.inboxes[inbox]
            .side(tagged)
            .posted
            .push(pattern, buffer);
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
                if let Some(delivery) = &mut delivery {
                    delivery.sink.write(&stored.bytes);
                }
                self.release(stored);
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
                if link.free_slot() {
                    senders.push(id);
                }
            }
            (None, Some(delivery)) => self.complete_delivery(&delivery, result),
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
        let Some(key) = self.inboxes[inbox]
            .side(tagged)
            .unexpected
            .find(receive.pattern)
        else {
            let completion = Completion {
                tag: receive.pattern.label.tag,
                ..Completion::new(context, recv_flags(tagged))
            };
            self.queue_of(inbox)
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
            let keys = posted.select(|buffer| buffer.receive.report.context == context);
            let buffer = keys.first().map(|&key| posted.remove(key));
            buffer
                .map(|buffer| self.retire(inbox, &buffer, Err(Errno::CANCELED)))
                .is_some()
        })
    }

    pub fn cancel_receives(&mut self, inbox: usize) {
        for tagged in [false, true] {
            for key in self.inboxes[inbox].side(tagged).posted.select(|_| true) {
                let buffer = self.inboxes[inbox].side(tagged).posted.remove(key);
                self.retire(inbox, &buffer, Err(Errno::CANCELED));
            }
        }
    }

    /// Drops an inbox's receives without a word, even those that are being filled: all of them, or
    /// `only` those of one lender.
    pub fn abandon_receives(&mut self, inbox: usize, only: Option<usize>) {
        let unwanted = |lender: Option<usize>| only.is_none() || lender == only;
        for side in &mut self.inboxes[inbox].sides {
            for key in side.posted.select(|buffer| unwanted(buffer.lender)) {
                match side.posted.remove(key).multi {
                    Some(key) if self.multi_recvs[key].outstanding > 0 => {
                        self.multi_recvs[key].end = Some(Ok(()))
                    }
                    Some(key) => drop(self.multi_recvs.remove(key)),
                    None => {}
                }
            }
        }
        for (_, outcome) in &mut self.outcomes.items {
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
            for tagged in [false, true] {
                let messages = self.inboxes[inbox].side(tagged).unexpected.iter();
                let own = messages.filter(|(_, message)| message.envelope.port == port);
                for key in own.map(|(key, _)| key).collect::<Vec<_>>() {
                    if tagged && self.inboxes[inbox].side(tagged).unexpected.is_hidden(key) {
                        self.inboxes[inbox]
                            .claims
                            .retain(|_, claimed| *claimed != key);
                    }
                    if let Content::Stored(stored) =
                        self.take_message(Place { inbox, tagged, key }).content
                    {
                        self.release(stored);
                    }
                }
            }
            if !self.inboxes[inbox].shared {
                self.remove_inbox(inbox);
            }
        }
        self.ports.remove(port);
    }

    /// Removes an inbox that no link feeds.
    pub fn remove_inbox(&mut self, inbox: usize) {
        self.abandon_receives(inbox, None);
        self.inboxes.remove(inbox);
    }
}
