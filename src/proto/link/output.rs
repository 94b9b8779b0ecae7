//! Sending: from admitted frames to the socket, and the peer's answers to them.

use std::io::ErrorKind;

use super::{Flow, Link, TURN_WRITE};
use crate::error::Errno;
use crate::mem::Gather;
use crate::net::Stream;
use crate::proto::transmit::{Body, Outgoing, Reply, Request, Stage};
use crate::proto::{Fault, Shared};
use crate::queue::Completion;
use crate::sys::{FI_RMA, FI_WRITE};
use crate::wire::Violation;
use crate::wire::frame::{Flags, Frame, Header};

/// The most requests that may be on their way or unanswered. It bounds the peer's replies.
pub(super) const MAX_IN_FLIGHT: usize = 1024;
/// One write takes no more frames once it has this many bytes.
pub(super) const WRITE_BYTES: usize = 128 << 10;

impl Link {
    /// Queues a frame that overtakes all requests that have not started.
    #[inline]
    pub(super) fn reply(&mut self, frame: impl Into<Header>, shared: &mut Shared) {
        self.push_reply(
            Reply {
                out: Outgoing::new(frame.into(), Body::default()),
                access: None,
                counts_for: None,
            },
            shared,
        );
    }

    #[inline]
    pub(super) fn push_reply(&mut self, reply: Reply, shared: &mut Shared) {
        if !self.mute {
            self.responses += usize::from(reply.counts_for.is_some());
            shared.replies.push(&mut self.replies, reply);
        }
    }

    pub fn flush(&mut self, stream: &mut dyn Stream, shared: &mut Shared) -> Result<Flow, Fault> {
        match self.write_batch(stream, shared) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Flow::Blocked),
            result => result?,
        }
        let mut allowance = TURN_WRITE;
        loop {
            // It comes after the frames that have used the credit, so that they can complete.
            if self.credit.should_ask() {
                self.credit.ask();
                self.reply(Frame::Ask, shared);
            }
            self.admit(shared);
            let ride = !self.admitted.is_empty() || !self.replies.is_empty();
            if self.grant.is_due(ride) {
                self.renew_grant(shared);
            }
            if self.admitted.is_empty() && self.replies.is_empty() {
                self.lends &= self.pending > 0;
                return Ok(Flow::Idle);
            }
            if allowance == 0 {
                return Ok(Flow::More);
            }
            match self.write(stream, shared) {
                Ok(count) => {
                    allowance = allowance.saturating_sub(count.max(1));
                    self.advance(count, shared);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Flow::Blocked),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn renew_grant(&mut self, shared: &mut Shared) {
        if let Some(credit) = self.grant.renew(&mut shared.budget) {
            self.reply(credit, shared);
        }
        if self.grant.is_starved() {
            shared.starved.insert(self.id);
            shared.warn_of_budget(self.peer, "FI_TCP_UNEXPECTED_BYTES");
        }
    }

    fn request_is_started(&self, shared: &Shared) -> bool {
        self.admitted
            .first()
            .is_some_and(|key| shared.requests[key].out.is_started())
    }

    #[inline]
    fn write(&self, stream: &mut dyn Stream, shared: &mut Shared) -> std::io::Result<usize> {
        // Replies wait for the end of a frame that has started, and no longer.
        let (replies, requests) = match self.request_is_started(shared) && !self.replies.is_empty()
        {
            true => (0, 1),
            false => (usize::MAX, usize::MAX),
        };
        let replies = shared
            .replies
            .iter(&self.replies)
            .take(replies)
            .map(|(_, reply)| &reply.out);
        let mut has_owed = false;
        let requests = shared
            .requests
            .iter(&self.admitted)
            .take(requests)
            .map_while(|(_, request)| {
                // An exiting program may have unmapped a lent payload, which fails the whole write.
                has_owed |= request.owed;
                (!has_owed || !request.out.body.is_lent()).then_some(&request.out)
            });
        let mut gather = Gather::new(&mut shared.scratch);
        let mut serial = self.serial;
        for frame in replies.chain(requests) {
            frame.gather(&mut gather, self.dialect, serial);
            serial = serial.wrapping_add(1);
            if !gather.has_room() || gather.len() >= WRITE_BYTES {
                break;
            }
        }
        stream.send(&mut gather)
    }

    /// Accounts for `count` bytes, in the order in which `write` has gathered them.
    #[inline]
    pub(super) fn advance(&mut self, mut count: usize, shared: &mut Shared) {
        let end = self.written + count as u64;
        while count > 0 {
            let reply = self
                .replies
                .first()
                .filter(|_| !self.request_is_started(shared));
            let out = match (reply, self.admitted.first()) {
                (Some(key), _) => &mut shared.replies[key].out,
                (None, Some(key)) => &mut shared.requests[key].out,
                (None, None) => return,
            };
            let is_done = out.advance(&mut count);
            self.written = end - count as u64;
            if !is_done {
                return;
            }
            if shared.settings.trace_msg {
                tracing::trace!("sent to {}: {:?}", self.peer, out.header);
            }
            self.serial = self.serial.wrapping_add(1);
            match (reply, self.admitted.first()) {
                (Some(key), _) => self.replied(key, shared),
                (None, Some(key)) => self.sent(key, shared),
                (None, None) => return,
            }
        }
    }

    fn replied(&mut self, key: usize, shared: &mut Shared) {
        let reply = &shared.replies[key];
        if let Some((port, context)) = self.port.zip(reply.counts_for)
            && let Some(counter) = &shared.ports[port].rx[usize::from(context)]
                .binding
                .remote_read
        {
            counter.count(Ok(reply.out.header.payload));
        }
        self.drop_reply(key, shared);
    }

    pub(super) fn drop_reply(&mut self, key: usize, shared: &mut Shared) {
        let mut reply = shared.replies.take(&mut self.replies, key);
        self.responses -= usize::from(reply.counts_for.is_some());
        reply.out.body.release(&mut shared.pool);
    }

    /// The send that a CTS or a park frame names. After a close it may have been dropped.
    fn find_offer(&self, id: u64, shared: &Shared) -> Result<Option<usize>, Violation> {
        let key = if self.dialect.extended {
            let is_ours =
                |request: &Request| (request.stage, request.link) == (Stage::Offered, self.id);
            usize::try_from(id)
                .ok()
                .filter(|&key| shared.requests.items.get(key).is_some_and(is_ours))
        } else {
            let has_id = |request: &Request| matches!(request.out.header.frame, Frame::Rts { id: own, .. } if own == id);
            shared
                .requests
                .iter(&self.offered)
                .find(|(_, request)| has_id(request))
                .map(|(key, _)| key)
        };
        match key.is_some() || self.port.is_none() {
            true => Ok(key),
            false => Err(Violation(
                "an answer names a rendezvous that we have not offered",
            )),
        }
    }

    fn decide(&mut self, request: &mut Request) {
        let undecided = &mut self.queues[usize::from(request.tx_context)].undecided;
        *undecided -= u32::from(std::mem::take(&mut request.undecided));
    }

    pub(super) fn on_cts(&mut self, id: u64, shared: &mut Shared) -> Result<(), Violation> {
        let Some(key) = self.find_offer(id, shared)? else {
            return Ok(());
        };
        self.free_index(id);
        let request = &mut shared.requests[key];
        self.decide(request);
        request.stage = Stage::Cleared;
        request.out.header = Header {
            flags: request.out.header.flags & (Flags::CQ_DATA | Flags::ACK),
            payload: request.len,
            ..Frame::Data { id }.into()
        };
        shared
            .requests
            .transfer(&mut self.offered, &mut self.admitted, key);
        Ok(())
    }

    /// A send that only waits for its receive leaves the queue to others.
    pub(super) fn on_park(&mut self, id: u64, shared: &mut Shared) -> Result<(), Violation> {
        let Some(key) = self.find_offer(id, shared)? else {
            return Ok(());
        };
        let request = &mut shared.requests[key];
        self.decide(request);
        let queued = &mut self.queues[usize::from(request.tx_context)].queued;
        *queued -= u32::from(std::mem::take(&mut request.queued));
        // The receiver reports nothing that it matches later until it has this payload.
        self.set_urgent(&mut request.urgent, true);
        Ok(())
    }

    /// The request that an answer belongs to. Answers come in the order of their requests.
    pub(super) fn answered(
        &self,
        fits: impl Fn(&Request) -> bool,
        shared: &Shared,
    ) -> Result<usize, Violation> {
        let key = self
            .awaiting
            .first()
            .filter(|&key| fits(&shared.requests[key]));
        key.ok_or(Violation("an answer does not fit the oldest request"))
    }

    /// The operation has been reported as complete already, so this entry has no context.
    pub(super) fn on_notice(&mut self, origin: Option<u8>, error: Errno, shared: &Shared) {
        let context = usize::from(origin.unwrap_or(self.last_context));
        if let Some(binding) = self
            .port
            .and_then(|port| shared.ports[port].tx.get(context))
        {
            let completion = Completion::new(0, FI_RMA | FI_WRITE);
            binding.queue.push(completion, Some(error.into()));
            if let Some(counter) = binding.write.as_ref().or(binding.send.as_ref()) {
                counter.count(Err(error));
            }
            self.watch_queue(&binding.queue, shared);
        }
        tracing::warn!(
            "{} has refused an operation that was reported as complete: {error}; FI_DELIVERY_COMPLETE would tell which",
            self.peer
        );
    }
}
