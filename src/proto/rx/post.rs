//! Matching unexpected messages: with a new receive, which may also be a peek, a claim or a discard,
//! or under a new name of their sender.

use super::envelope::{Receive, recv_flags};
use super::outcome::Delivery;
use super::pool::RxPool;
use super::queue::{Content, Message, MessageId, PostedReceive};
use super::receiver::Receiver;
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::mem::heap;
use crate::proto::events::Events;
use crate::proto::keys::{AssociationKey, EndpointKey, RxQueueKey};
use crate::proto::matching::Pattern;
use crate::queue::Completion;
use crate::sys::{FI_CLAIM, FI_DISCARD, FI_MULTI_RECV, FI_PEEK};

/// Leads from an unexpected message to the association that it has come through.
pub trait Receivers {
    /// `None` if the association has ended.
    fn get(&mut self, key: AssociationKey) -> Option<&mut Receiver>;
    /// The receive has given the association something to send, such as a CTS.
    fn on_output(&mut self, key: AssociationKey);
}

/// Posts `receive` to `queue`. If it has an `owner`, closing that takes it back.
#[inline(always)]
pub fn post_receive(
    (queue, owner): (RxQueueKey, Option<EndpointKey>),
    receive: &mut Receive,
    rx: &mut RxPool,
    receivers: &mut impl Receivers,
    events: &mut impl Events,
) -> Result<()> {
    let mut post = Post {
        queue,
        owner,
        rx,
        receivers,
        events,
    };
    match receive.report.flags & (FI_PEEK | FI_CLAIM) {
        0 => post.receive(receive),
        FI_CLAIM => post.claim(receive.take()),
        _ => post.peek(receive),
    }
}

/// Gives the unexpected messages of an `association` another source, and to the receives that are
/// directed at that.
pub fn rename_source(
    (queue, association): (RxQueueKey, AssociationKey),
    source: Addr,
    rx: &mut RxPool,
    receivers: &mut impl Receivers,
    events: &mut impl Events,
) {
    let rename = |message: &mut Message| {
        (message.association == association).then(|| {
            message.envelope.source = Some(source);
            message.envelope.label()
        })
    };
    let mut post = Post {
        queue,
        owner: None,
        rx,
        receivers,
        events,
    };
    for tagged in [false, true] {
        let unexpected = post.rx.matcher.queue(queue).unexpected(tagged);
        for key in unexpected.relabel(rename) {
            post.match_again(MessageId { queue, tagged, key });
        }
    }
}

struct Post<'a, R, E> {
    queue: RxQueueKey,
    owner: Option<EndpointKey>,
    rx: &'a mut RxPool,
    receivers: &'a mut R,
    events: &'a mut E,
}

impl<R: Receivers, E: Events> Post<'_, R, E> {
    /// The oldest unexpected message that fits.
    #[inline(always)]
    fn find(&mut self, tagged: bool, pattern: Pattern) -> Option<MessageId> {
        let queue = self.queue;
        let unexpected = self.rx.matcher.queue(queue).unexpected(tagged);
        if unexpected.is_empty() {
            return None;
        }
        let key = unexpected.find(pattern, self.rx.store.budget().index_limit())?;
        Some(MessageId { queue, tagged, key })
    }

    #[inline(always)]
    fn receive(&mut self, receive: &mut Receive) -> Result<()> {
        let (tagged, pattern, context) = (receive.tagged, receive.pattern, receive.report.context);
        let is_multi = receive.report.flags & FI_MULTI_RECV != 0;
        if self.rx.matcher.queue(self.queue).is_full() {
            return Err(Errno::AGAIN);
        }
        let found = self.find(tagged, pattern);
        // A receive that frees memory must work without any.
        if found.is_none() || is_multi {
            heap::check()?;
            self.rx.matcher.queue(self.queue).posted(tagged).reserve()?;
        }
        if found.is_some() {
            self.rx.reserve_for_frame()?;
        }
        let multi = is_multi
            .then(|| self.rx.matcher.add_multi_recv(self.queue))
            .transpose()?;
        let owner = self.owner;
        let mut make = || PostedReceive {
            receive: receive.take(),
            owner,
            multi,
        };
        let queue = self.rx.matcher.queue(self.queue);
        match found.is_none() && !queue.is_disconnected() {
            true => queue.posted(tagged).push(pattern, context, make),
            false => self.take_messages(make(), found),
        }
        Ok(())
    }

    /// Gives a receive the message that was `found` and any others that it can take, and posts the rest.
    fn take_messages(&mut self, mut posted: PostedReceive, mut found: Option<MessageId>) {
        let Receive {
            tagged, pattern, ..
        } = posted.receive;
        let context = posted.receive.report.context;
        while let Some(message) = found {
            if self.fill(&mut posted, message) {
                return;
            }
            // Releasing the buffer keeps later messages behind those that still wait.
            if self.rx.reserve_for_frame().is_err() {
                self.rx
                    .matcher
                    .end_receive(self.queue, &posted, Ok(()), self.events);
                return;
            }
            found = self.find(tagged, pattern);
        }
        match self.rx.matcher.queue(self.queue) {
            queue if !queue.is_disconnected() => {
                queue.posted(tagged).push(pattern, context, || posted)
            }
            _ => {
                self.rx
                    .matcher
                    .end_receive(self.queue, &posted, Err(Errno::CANCELED), self.events)
            }
        }
    }

    /// Gives an unexpected message to a posted receive, if one fits.
    fn match_again(&mut self, message: MessageId) {
        let (queue, envelope) = (self.queue, self.rx.matcher.message(message).envelope);
        if let Some(found) = self.rx.matcher.find_receive(queue, &envelope)
            && self.rx.reserve_for_frame().is_ok()
            && let delivery @ Some(_) =
                (self.rx.matcher).take_receive((queue, found), &envelope, self.events)
        {
            self.consume(message, delivery);
        }
    }

    fn peek(&mut self, receive: &Receive) -> Result<()> {
        let (flags, context) = (receive.report.flags, receive.report.context);
        if flags & FI_CLAIM != 0 {
            self.rx.matcher.queue(self.queue).reserve_claim(context)?;
        }
        self.rx.reserve_for_frame()?;
        let Some(message) = self.find(receive.tagged, receive.pattern) else {
            let completion = Completion {
                tag: receive.pattern.label.tag,
                ..Completion::new(context, recv_flags(receive.tagged))
            };
            // That is an answer and no failed operation, so it is not counted.
            self.events
                .push_unmatched(self.queue, None, completion, Some(Errno::NOMSG));
            return Ok(());
        };
        self.rx
            .matcher
            .message(message)
            .envelope
            .describe(context, self.events);
        if flags & FI_DISCARD != 0 {
            self.consume(message, None);
        } else if flags & FI_CLAIM != 0 {
            self.rx.matcher.queue(self.queue).claim(context, message);
        }
        Ok(())
    }

    fn claim(&mut self, receive: Receive) -> Result<()> {
        self.rx.reserve_for_frame()?;
        let (queue, owner, context) = (self.queue, self.owner, receive.report.context);
        let key = self
            .rx
            .matcher
            .queue(queue)
            .take_claim(context)
            .ok_or(Errno::INVAL)?;
        let message = MessageId {
            queue,
            tagged: true,
            key,
        };
        if receive.report.flags & FI_DISCARD != 0 {
            self.rx
                .matcher
                .message(message)
                .envelope
                .describe(context, self.events);
            self.consume(message, None);
        } else {
            self.fill(
                &mut PostedReceive {
                    receive,
                    owner,
                    multi: None,
                },
                message,
            );
        }
        Ok(())
    }

    /// Matches an unexpected message, and returns whether that leaves the receive spent.
    fn fill(&mut self, receive: &mut PostedReceive, message: MessageId) -> bool {
        let (delivery, spent) = self.rx.matcher.match_message(receive, message, self.events);
        if delivery.is_some() {
            self.consume(message, delivery);
        }
        spent
    }

    /// Gives an unexpected message to `delivery`, or else discards it.
    fn consume(&mut self, message: MessageId, mut delivery: Option<Delivery>) {
        let rx = &mut *self.rx;
        let message = rx.matcher.take_message(message, &mut rx.store, self.events);
        if let Some(receiver) = self.receivers.get(message.association) {
            receiver.deliver(message.content, delivery, rx, self.events);
            if receiver.has_output() {
                self.receivers.on_output(message.association);
            }
            return;
        }
        let mut result = Ok(());
        match (message.content, &mut delivery) {
            (Content::Stored(stored), Some(delivery)) => delivery.fill(stored, &mut rx.store),
            (Content::Stored(stored), None) => rx.store.release(stored),
            (Content::Lost(error), _) => result = Err(error),
            (Content::Coming(_), _) => result = Err(Errno::CONNRESET),
        }
        if let Some(delivery) = delivery {
            rx.matcher
                .complete(delivery, result, &mut rx.store, self.events);
        }
    }
}
