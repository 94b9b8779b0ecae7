//! The receive queues of an engine, and what becomes of a receive once it has matched.

use super::envelope::{Envelope, recv_flags};
use super::outcome::Delivery;
use super::queue::{Content, Message, MessageId, PostedReceive, RxQueue, RxQueueOptions};
use super::store::Store;
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::proto::events::Events;
use crate::proto::keys::{EndpointKey, MultiRecvKey, PostedKey, RxQueueKey};
use crate::proto::matching::Unexpected;
use crate::queue::{Completion, Style};
use crate::slab::Slab;
use crate::sys::FI_MULTI_RECV;

/// A buffer for many messages. They may complete in any order, and the last one releases it.
struct MultiRecv {
    minimum: usize,
    used: bool,
    outstanding: usize,
    /// How it ends, once it takes no more messages.
    end: Option<Result<()>>,
}

type MultiRecvs = Slab<MultiRecvKey, MultiRecv>;

/// Takes the room for a message out of a receive, and says whether that leaves it spent. A buffer
/// that has had other messages gives nothing rather than truncate this one.
#[inline]
fn carve(
    posted: &mut PostedReceive,
    queue: RxQueueKey,
    envelope: &Envelope,
    multi_recvs: &mut MultiRecvs,
) -> (Option<Delivery>, bool) {
    let whole = &mut posted.receive.sink;
    let buf = whole.address();
    let (sink, spent) = match posted.multi.map(|key| &mut multi_recvs[key]) {
        None => (std::mem::take(whole), true),
        Some(multi) if multi.used && envelope.len > whole.len() => return (None, true),
        Some(multi) => {
            multi.used = true;
            multi.outstanding += 1;
            (
                whole.split(envelope.len),
                whole.len() < multi.minimum.max(1),
            )
        }
    };
    let delivery = Delivery {
        room: sink.len(),
        sink,
        buf,
        report: Some(posted.receive.report.clone()),
        queue,
        owner: posted.owner,
        multi: posted.multi,
        envelope: *envelope,
        staged: None,
    };
    (Some(delivery), spent)
}

/// Closes a multi-receive buffer to further messages. Returns false if some are under way, the last
/// of which will report its `end`.
fn end_multi(multi_recvs: &mut MultiRecvs, key: MultiRecvKey, end: Result<()>) -> bool {
    let is_idle = multi_recvs[key].outstanding == 0;
    match is_idle {
        true => drop(multi_recvs.remove(key)),
        false => multi_recvs[key].end = Some(end),
    }
    is_idle
}

#[derive(Default)]
pub struct Matcher {
    queues: Slab<RxQueueKey, RxQueue>,
    multi_recvs: MultiRecvs,
}

impl Matcher {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.multi_recvs.is_empty()
    }

    pub fn shrink(&mut self) {
        self.queues.values_mut().for_each(RxQueue::shrink);
    }

    pub fn reserve_queues(&mut self, count: usize) -> Result<()> {
        self.queues.reserve(count)
    }

    pub fn open_queue(&mut self, options: RxQueueOptions) -> RxQueueKey {
        self.queues.insert(RxQueue::new(options))
    }

    /// Removes a queue that no association feeds, and drops its receives without a report.
    pub fn close_queue(&mut self, queue: RxQueueKey) {
        self.drop_receives(queue, None);
        self.queues.remove(queue);
    }

    #[inline(always)]
    pub fn queue(&mut self, queue: RxQueueKey) -> &mut RxQueue {
        &mut self.queues[queue]
    }

    pub fn add_multi_recv(&mut self, queue: RxQueueKey) -> Result<MultiRecvKey> {
        self.multi_recvs.reserve(1)?;
        Ok(self.multi_recvs.insert(MultiRecv {
            minimum: self.queues[queue].options().min_multi_recv,
            used: false,
            outstanding: 0,
            end: None,
        }))
    }

    /// The oldest posted receive for a message.
    #[inline(always)]
    pub fn find_receive(&mut self, queue: RxQueueKey, envelope: &Envelope) -> Option<PostedKey> {
        self.queues[queue]
            .posted(envelope.tag.is_some())
            .find(envelope.label())
    }

    /// Completes the receive that was `found` with a payload that has all arrived. Returns false,
    /// with nothing changed, for a multi-receive buffer.
    #[inline(always)]
    pub fn deliver_whole(
        &mut self,
        (queue, found): (RxQueueKey, PostedKey),
        envelope: &Envelope,
        payload: &[u8],
        events: &mut impl Events,
    ) -> bool {
        let posted = self.queues[queue].posted(envelope.tag.is_some());
        let PostedReceive {
            receive,
            multi: None,
            ..
        } = posted.get_mut(found)
        else {
            return false;
        };
        let buffer = (receive.sink.address(), receive.sink.len());
        receive.sink.overwrite(payload);
        envelope.complete(&receive.report, buffer, false, Ok(()), events);
        posted.discard(found);
        true
    }

    /// Matches a message with the receive that was `found`, or a later one if that is too short.
    #[inline]
    pub fn take_receive(
        &mut self,
        (queue, mut found): (RxQueueKey, PostedKey),
        envelope: &Envelope,
        events: &mut impl Events,
    ) -> Option<Delivery> {
        loop {
            let posted = self.queues[queue].posted(envelope.tag.is_some());
            let (delivery, spent) = carve(
                posted.get_mut(found),
                queue,
                envelope,
                &mut self.multi_recvs,
            );
            if spent {
                let receive = posted.remove(found);
                self.end_receive(queue, &receive, Ok(()), events);
            }
            if delivery.is_some() {
                return delivery;
            }
            found = self.find_receive(queue, envelope)?;
        }
    }

    /// Matches a receive that is not posted yet with an unexpected message, as [`carve`] does.
    pub fn match_message(
        &mut self,
        receive: &mut PostedReceive,
        message: MessageId,
        events: &mut impl Events,
    ) -> (Option<Delivery>, bool) {
        let envelope = self.message(message).envelope;
        let (delivery, spent) = carve(receive, message.queue, &envelope, &mut self.multi_recvs);
        if spent {
            self.end_receive(message.queue, receive, Ok(()), events);
        }
        (delivery, spent)
    }

    /// Ends a receive that takes no more messages: because it is spent, or with an error.
    #[inline]
    pub fn end_receive(
        &mut self,
        queue: RxQueueKey,
        posted: &PostedReceive,
        end: Result<()>,
        events: &mut impl Events,
    ) {
        let release = match posted.multi {
            None if end.is_err() => 0,
            Some(key) if end_multi(&mut self.multi_recvs, key, end) => FI_MULTI_RECV,
            _ => return,
        };
        let receive = &posted.receive;
        let flags = release | end.map_or(recv_flags(receive.tagged), |()| 0);
        let completion = Completion {
            tag: receive.pattern.label.tag,
            ..Completion::new(receive.report.context, flags)
        };
        let failed = end.is_err().then_some(&receive.report);
        events.push_unmatched(queue, failed, completion, end.err());
    }

    #[inline]
    pub fn complete(
        &mut self,
        mut delivery: Delivery,
        result: Result<()>,
        store: &mut Store,
        events: &mut impl Events,
    ) {
        if let Some(staged) = delivery.staged.take() {
            delivery.fill(staged, store);
        }
        let end = delivery.multi.and_then(|key| {
            let multi = &mut self.multi_recvs[key];
            multi.outstanding -= 1;
            let end = multi.end.filter(|_| multi.outstanding == 0);
            end.inspect(|_| _ = self.multi_recvs.remove(key))
        });
        let Some(report) = &delivery.report else {
            return;
        };
        let (envelope, buffer) = (&delivery.envelope, (delivery.buf, delivery.room));
        envelope.complete(report, buffer, end == Some(Ok(())), result, events);
        // Only `fi_cancel` ends a buffer that has messages under way with an error.
        if let Some(Err(error)) = end {
            let flags = recv_flags(envelope.tag.is_some()) | FI_MULTI_RECV;
            events.push_entry(
                envelope.to,
                Completion::new(report.context, flags),
                Some(error.into()),
            );
        }
    }

    pub fn add_message(
        &mut self,
        queue: RxQueueKey,
        message: Message,
        store: &mut Store,
        events: &mut impl Events,
    ) -> Result<MessageId> {
        let (tagged, endpoint) = (message.envelope.tag.is_some(), message.envelope.to.endpoint);
        let unexpected = self.queues[queue].unexpected(tagged);
        unexpected.reserve()?;
        let key = unexpected.push(message.envelope.label(), message);
        events.count_unexpected(endpoint, true);
        store.budget_mut().add_message();
        Ok(MessageId { queue, tagged, key })
    }

    fn messages(&mut self, id: MessageId) -> &mut Unexpected<Message> {
        self.queues[id.queue].unexpected(id.tagged)
    }

    pub fn message(&mut self, id: MessageId) -> &mut Message {
        self.messages(id).get_mut(id.key)
    }

    pub fn is_claimed(&mut self, id: MessageId) -> bool {
        self.messages(id).is_hidden(id.key)
    }

    pub fn take_message(
        &mut self,
        id: MessageId,
        store: &mut Store,
        events: &mut impl Events,
    ) -> Message {
        let message = self.messages(id).remove(id.key);
        events.count_unexpected(message.envelope.to.endpoint, false);
        store.budget_mut().remove_message();
        message
    }

    /// Cancels the oldest unmatched receive with `context`, and returns whether there was one.
    pub fn cancel_receive(
        &mut self,
        queue: RxQueueKey,
        context: usize,
        events: &mut impl Events,
    ) -> bool {
        let found = [true, false].into_iter().find_map(|tagged| {
            let posted = self.queues[queue].posted(tagged);
            posted.find_context(context).map(|key| posted.remove(key))
        });
        let Some(mut posted) = found else {
            return false;
        };
        posted.receive.report.style = Style::Cancelled;
        self.end_receive(queue, &posted, Err(Errno::CANCELED), events);
        true
    }

    /// Fails the receives that are directed at `source`.
    pub fn fail_directed(
        &mut self,
        (queue, source): (RxQueueKey, Addr),
        error: Errno,
        events: &mut impl Events,
    ) {
        for tagged in [false, true] {
            for key in self.queues[queue].posted(tagged).directed_at(source) {
                let posted = self.queues[queue].posted(tagged).remove(key);
                self.end_receive(queue, &posted, Err(error), events);
            }
        }
    }

    /// The one connection of a queue has ended. Its receives are cancelled, from now on too.
    pub fn disconnect(&mut self, queue: RxQueueKey, events: &mut impl Events) {
        for posted in self.queues[queue].disconnect() {
            posted.drain(|receive| self.end_receive(queue, &receive, Err(Errno::CANCELED), events));
        }
    }

    /// Drops unmatched receives without a report: all of them, or `only` those of one endpoint.
    pub fn drop_receives(&mut self, queue: RxQueueKey, only: Option<EndpointKey>) {
        for tagged in [false, true] {
            self.queues[queue].posted(tagged).retain(|posted| {
                let keep = only.is_some() && posted.owner != only;
                if let Some(key) = posted.multi.filter(|_| !keep) {
                    end_multi(&mut self.multi_recvs, key, Ok(()));
                }
                keep
            });
        }
    }

    /// Drops the unexpected messages of an endpoint that has no associations left. It has at most
    /// `count` of them, which spares most of the search in a shared queue.
    pub fn drop_messages(
        &mut self,
        (queue, endpoint): (RxQueueKey, EndpointKey),
        mut count: usize,
        store: &mut Store,
        events: &mut impl Events,
    ) {
        if count > 0 {
            self.queues[queue].drop_claims(endpoint);
        }
        for tagged in [false, true] {
            let mut last = None;
            while count > 0
                && let Some(key) = self.queues[queue].unexpected(tagged).next_key(last)
            {
                let id = MessageId { queue, tagged, key };
                if self.message(id).envelope.to.endpoint == endpoint {
                    count -= 1;
                    if let Content::Stored(stored) = self.take_message(id, store, events).content {
                        store.release(stored);
                    }
                }
                last = Some(key);
            }
        }
    }
}
