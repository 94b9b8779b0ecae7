//! A receive context: posted receives, unexpected messages, and what becomes of a match.

use foldhash::HashMap;

use super::Shared;
use super::link::LinkId;
use super::matching::{Label, Pattern, Posted, Unexpected};
use super::port::{Port, Queue, Report, RxBinding};
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::mem::Sink;
use crate::queue::{Completion, Failure};
use crate::slab::Slab;
use crate::sys::*;

/// What the application posts.
pub struct Receive {
    pub sink: Sink,
    pub tagged: bool,
    pub pattern: Pattern,
    pub report: Report,
}

impl Receive {
    /// Moves the buffer out, as [`super::Transmit::take`] does.
    #[inline(always)]
    pub fn take(&mut self) -> Self {
        Self {
            sink: std::mem::take(&mut self.sink),
            report: self.report.clone(),
            ..*self
        }
    }
}

/// All of a message but its payload.
#[derive(Clone, Copy, Debug)]
pub(super) struct Envelope {
    pub source: Option<Addr>,
    pub tag: Option<u64>,
    pub data: Option<u64>,
    pub len: usize,
    pub port: usize,
    pub context: u8,
}

impl Envelope {
    pub fn label(&self) -> Label {
        Label {
            source: self.source,
            tag: self.tag.unwrap_or(0),
        }
    }

    pub fn completion(&self, context: usize) -> Completion {
        let flags = recv_flags(self.tag.is_some()) | self.data.map_or(0, |_| FI_REMOTE_CQ_DATA);
        Completion {
            len: self.len,
            data: self.data.unwrap_or(0),
            tag: self.tag.unwrap_or(0),
            ..Completion::new(context, flags)
        }
    }

    /// Reports the message as received at `buf`, which had `room`. It `releases` a multi-receive buffer.
    #[inline(always)]
    fn report(
        &self,
        port: &mut Port,
        report: &Report,
        (buf, room): (usize, usize),
        releases: bool,
        result: Result<()>,
    ) {
        let mut completion = self.completion(report.context);
        completion.buf = buf;
        completion.len = result.map_or(0, |()| self.len.min(room));
        completion.flags |= if releases { FI_MULTI_RECV } else { 0 };
        let stranger = port.name_source(self.source, &mut completion);
        let failure = match result {
            Err(error) => Some(error.into()),
            Ok(()) if self.len > room => Some(Failure {
                olen: self.len - room,
                ..Errno::TRUNC.into()
            }),
            Ok(()) => None,
        };
        let binding = &port.rx[usize::from(self.context)].binding;
        report.deliver(
            &binding.queue,
            binding.recv.as_ref(),
            completion,
            failure.or(stranger),
            completion.len,
        );
    }
}

/// The flags of a receive's completion.
pub fn recv_flags(tagged: bool) -> u64 {
    FI_RECV | if tagged { FI_TAGGED } else { FI_MSG }
}

/// Unexpected payload, and what the budget has been charged for it.
pub(super) struct Stored {
    pub bytes: Vec<u8>,
    pub charge: usize,
}

pub(super) enum Content {
    Stored(Stored),
    /// The key of its `Incoming`.
    Coming(usize),
    /// Its connection failed after it had been claimed.
    Lost(Errno),
}

pub(super) struct Message {
    pub envelope: Envelope,
    pub link: LinkId,
    pub content: Content,
}

/// Where an unexpected message is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub inbox: usize,
    pub tagged: bool,
    pub key: usize,
}

pub(super) struct Buffer {
    pub receive: Receive,
    /// The port whose closing takes it back from a shared inbox.
    pub lender: Option<usize>,
    /// The key of its `MultiRecv`.
    pub multi: Option<usize>,
}

/// A buffer for many messages. They may complete in any order, and the last one releases it.
pub(super) struct MultiRecv {
    pub minimum: usize,
    pub used: bool,
    pub outstanding: usize,
    /// How it ends, once it takes no more messages.
    pub end: Option<Result<()>>,
}

/// A receive that has its message.
pub(super) struct Delivery {
    pub sink: Sink,
    /// The sink's address and length at the start.
    pub buf: usize,
    pub room: usize,
    /// `None` once its context has closed.
    pub report: Option<Report>,
    pub lender: Option<usize>,
    pub multi: Option<usize>,
    pub envelope: Envelope,
    /// Holds the payload until an earlier one for the same memory is in place.
    pub staged: Option<Stored>,
}

/// Something to report at the receiver, in its link's order.
pub(super) enum Outcome {
    Delivery(Delivery, Option<Result<()>>),
    /// Remote CQ data.
    Entry(Queue, Completion, Option<Failure>),
}

impl Buffer {
    /// Takes the room for a message, and tells whether the buffer is spent. A buffer that has had
    /// other messages gives nothing rather than truncate this one.
    #[inline]
    pub fn carve(
        &mut self,
        envelope: &Envelope,
        multi_recvs: &mut Slab<MultiRecv>,
    ) -> (Option<Delivery>, bool) {
        let whole = &mut self.receive.sink;
        let buf = whole.address();
        let (sink, spent) = match self.multi.map(|key| &mut multi_recvs[key]) {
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
            report: Some(self.receive.report.clone()),
            lender: self.lender,
            multi: self.multi,
            envelope: *envelope,
            staged: None,
        };
        (Some(delivery), spent)
    }
}

#[derive(Default)]
pub(super) struct Side {
    pub posted: Posted<Buffer>,
    pub unexpected: Unexpected<Message>,
}

#[derive(Default)]
pub struct Inbox {
    /// Untagged and tagged.
    pub(super) sides: [Side; 2],
    /// Claimed messages by the context of their peek.
    pub(super) claims: HashMap<usize, usize>,
    /// Takes the entries that belong to no message. A shared context without a queue borrows an
    /// endpoint's.
    pub binding: RxBinding,
    pub min_multi_recv: usize,
    /// The most posted receives, if there is a limit.
    pub limit: Option<usize>,
    /// It outlives the endpoints that feed it.
    pub shared: bool,
    /// Its one connection has ended, so a receive that finds no message never will.
    pub ended: bool,
}

impl Inbox {
    pub(super) fn side(&mut self, tagged: bool) -> &mut Side {
        &mut self.sides[usize::from(tagged)]
    }

    pub fn posted(&self) -> usize {
        self.sides.iter().map(|side| side.posted.len()).sum()
    }

    /// The link, the sender and the buffered bytes of each unexpected message for `port`.
    pub fn unexpected(&self, port: usize) -> impl Iterator<Item = (LinkId, Option<Addr>, usize)> {
        let all = self.sides.iter().flat_map(|side| side.unexpected.iter());
        all.filter(move |(_, message)| message.envelope.port == port)
            .map(|(_, message)| match &message.content {
                Content::Stored(stored) => {
                    (message.link, message.envelope.source, stored.bytes.len())
                }
                _ => (message.link, message.envelope.source, 0),
            })
    }
}

impl Shared {
    /// The short way in, for a message that has all arrived and is next to complete. Tells whether
    /// it had an ordinary receive.
    #[inline(always)]
    pub(super) fn deliver_whole(&mut self, envelope: &Envelope, payload: &[u8]) -> bool {
        let port = &mut self.ports[envelope.port];
        let Some(rx) = port.rx.get(usize::from(envelope.context)) else {
            return false;
        };
        let posted = &mut self.inboxes[rx.inbox].side(envelope.tag.is_some()).posted;
        let Some(key) = posted.find(envelope.label()) else {
            return false;
        };
        let Buffer {
            receive,
            multi: None,
            ..
        } = posted.get_mut(key)
        else {
            return false;
        };
        let place = (receive.sink.address(), receive.sink.len());
        receive.sink.overwrite(payload);
        envelope.report(port, &receive.report, place, false, Ok(()));
        posted.remove(key);
        true
    }

    /// The oldest posted receive for a message.
    #[inline]
    pub(super) fn match_message(&mut self, inbox: usize, envelope: &Envelope) -> Option<Delivery> {
        loop {
            let posted = &mut self.inboxes[inbox].side(envelope.tag.is_some()).posted;
            let key = posted.find(envelope.label())?;
            let (delivery, spent) = posted.get_mut(key).carve(envelope, &mut self.multi_recvs);
            if spent {
                let buffer = posted.remove(key);
                self.retire(inbox, &buffer, Ok(()));
            }
            if delivery.is_some() {
                return delivery;
            }
        }
    }

    /// Ends a buffer that takes no more messages: because it is spent, or with an error.
    #[inline]
    pub(super) fn retire(&mut self, inbox: usize, buffer: &Buffer, end: Result<()>) {
        let mut flags = if end.is_ok() {
            0
        } else {
            recv_flags(buffer.receive.tagged)
        };
        match buffer.multi {
            None if end.is_ok() => return,
            None => {}
            Some(key) if self.multi_recvs[key].outstanding > 0 => {
                return self.multi_recvs[key].end = Some(end);
            }
            Some(key) => {
                self.multi_recvs.remove(key);
                flags |= FI_MULTI_RECV;
            }
        }
        let completion = Completion {
            tag: buffer.receive.pattern.label.tag,
            ..Completion::new(buffer.receive.report.context, flags)
        };
        let binding = self.binding_of(inbox);
        match end {
            Ok(()) => binding.queue.push(completion, None),
            Err(error) => binding.fail(&buffer.receive.report, completion, error),
        }
    }

    pub(super) fn binding_of(&self, inbox: usize) -> &RxBinding {
        let own = &self.inboxes[inbox].binding;
        let contexts = self.ports.iter().flat_map(|(_, port)| &port.rx);
        let borrowed = contexts
            .filter(|rx| rx.inbox == inbox)
            .map(|rx| &rx.binding);
        [own]
            .into_iter()
            .chain(borrowed)
            .find(|binding| binding.queue.cq.is_some())
            .unwrap_or(own)
    }

    #[inline]
    pub(super) fn complete_delivery(&mut self, mut delivery: Delivery, result: Result<()>) {
        if let Some(staged) = delivery.staged.take() {
            delivery.sink.write(&staged.bytes);
            self.release(staged);
        }
        let end = delivery.multi.and_then(|key| {
            let multi = &mut self.multi_recvs[key];
            multi.outstanding -= 1;
            let last = multi.outstanding == 0 && multi.end.is_some();
            if last {
                self.multi_recvs.remove(key).end
            } else {
                None
            }
        });
        let Some(report) = &delivery.report else {
            return;
        };
        let envelope = &delivery.envelope;
        let port = &mut self.ports[envelope.port];
        let place = (delivery.buf, delivery.room);
        envelope.report(port, report, place, end == Some(Ok(())), result);
        if let Some(Err(error)) = end {
            let flags = recv_flags(envelope.tag.is_some()) | FI_MULTI_RECV;
            let binding = &port.rx[usize::from(envelope.context)].binding;
            // Only `fi_cancel` ends a buffer that has messages under way.
            binding
                .queue
                .push(Completion::new(report.context, flags), Some(error.into()));
        }
    }

    pub(super) fn add_message(&mut self, inbox: usize, message: Message) -> Result<Place> {
        let Envelope { port, tag, .. } = message.envelope;
        let tagged = tag.is_some();
        let unexpected = &mut self.inboxes[inbox].side(tagged).unexpected;
        unexpected.reserve()?;
        let key = unexpected.push(message.envelope.label(), message);
        self.ports[port].count_unexpected(true);
        self.budget.add_message();
        Ok(Place { inbox, tagged, key })
    }

    pub(super) fn unexpected_at(&mut self, place: Place) -> &mut Unexpected<Message> {
        &mut self.inboxes[place.inbox].side(place.tagged).unexpected
    }

    pub(super) fn take_message(&mut self, place: Place) -> Message {
        let message = self.unexpected_at(place).remove(place.key);
        self.ports[message.envelope.port].count_unexpected(false);
        self.budget.remove_message();
        message
    }

    /// Gives what has arrived of an unexpected message to its receive, if it has one.
    pub(super) fn hand_over(
        &mut self,
        stored: Stored,
        delivery: Option<&mut Delivery>,
        stage: bool,
    ) {
        match delivery {
            Some(delivery) if stage => return delivery.staged = Some(stored),
            Some(delivery) => delivery.sink.write(&stored.bytes),
            None => {}
        }
        self.release(stored);
    }

    pub(super) fn release(&mut self, stored: Stored) {
        self.budget.refund(stored.charge);
        self.pool.give(stored.bytes);
    }
}
