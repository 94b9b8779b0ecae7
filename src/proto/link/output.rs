//! Sending: from the application's queue to the socket, and on to completion.

use std::io::ErrorKind;

use super::{Flow, Link, TURN_WRITE};
use crate::error::{Errno, Result};
use crate::mem::Gather;
use crate::net::Stream;
use crate::proto::credit::SMALL;
use crate::proto::transmit::{Body, Operation, Outgoing, Reply, Request, Stage, Transmit};
use crate::proto::{Fault, Shared};
use crate::queue::Completion;
use crate::sys::{FI_RMA, FI_WRITE};
use crate::wire::Violation;
use crate::wire::frame::{Flags, Frame, Header};

/// The most requests that may be on their way or unanswered. It bounds the peer's replies.
pub(super) const MAX_IN_FLIGHT: usize = 1024;
/// One write takes no more frames once it has this many bytes.
const WRITE_BYTES: usize = 128 << 10;

impl Link {
    /// Whether the peer, once known, can take `transmit`.
    pub fn can_carry(&self, transmit: &Transmit) -> bool {
        self.dialect.extended
            || (transmit.rx_context == 0 && !matches!(transmit.operation, Operation::Atomic { .. }))
    }

    /// Whether `transmit` has to wait. A message is taken only if the receiver has a slot for it,
    /// so that it never waits out of a receive's sight, nor in the way of other operations.
    #[inline]
    pub fn is_full(&self, transmit: &Transmit, queue_size: usize) -> bool {
        let needs_slot =
            self.dialect.extended && matches!(transmit.operation, Operation::Send { .. });
        self.queued >= queue_size || (needs_slot && self.slots <= self.pending.len() as u64)
    }

    pub fn post(&mut self, transmit: Transmit, shared: &mut Shared) -> Result<()> {
        self.unbatch(shared);
        let port = self.port.filter(|_| !self.mute).ok_or(Errno::NOTCONN)?;
        let binding = &shared.ports[port].tx[usize::from(transmit.tx_context)];
        let request = Request::new(
            transmit,
            binding,
            shared.settings.max_inject,
            &mut shared.pool,
        )?;
        shared.requests.push(&mut self.pending, request);
        self.queued += 1;
        Ok(())
    }

    /// Queues a frame that overtakes all requests that have not started.
    #[inline]
    pub(super) fn reply(&mut self, frame: Frame, shared: &mut Shared) {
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

    /// Queues a harmless frame, to which a peer that has forgotten the connection answers with a reset.
    pub fn probe(&mut self, shared: &mut Shared) {
        if self.dialect.extended && self.replies.is_empty() {
            let credit = self.grant.renew();
            self.reply(credit, shared);
        }
    }

    pub fn flush(
        &mut self,
        stream: &mut dyn Stream,
        shared: &mut Shared,
    ) -> std::result::Result<Flow, Fault> {
        match self.write_batch(stream, shared) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Flow::Blocked),
            result => result?,
        }
        let mut allowance = TURN_WRITE;
        loop {
            self.admit(shared);
            if self
                .grant
                .is_due(!self.admitted.is_empty() || !self.replies.is_empty())
            {
                let credit = self.grant.renew();
                self.reply(credit, shared);
            }
            if self.admitted.is_empty() && self.replies.is_empty() {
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
        let requests = shared
            .requests
            .iter(&self.admitted)
            .take(requests)
            .map(|(_, request)| &request.out);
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
            if !out.advance(&mut count) {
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

    #[inline]
    fn sent(&mut self, key: usize, shared: &mut Shared) {
        let request = &mut shared.requests[key];
        if matches!(request.out.header.frame, Frame::Rts { .. }) && self.port.is_some() {
            request.stage = Stage::Offered(self.id.index);
            shared
                .requests
                .transfer(&mut self.admitted, &mut self.offered, key);
        } else if request.expects_answer() && self.port.is_some() {
            request.stage = Stage::Awaiting;
            request.out.body.release(&mut shared.pool);
            shared
                .requests
                .transfer(&mut self.admitted, &mut self.awaiting, key);
        } else {
            self.complete(key, Ok(()), shared);
        }
    }

    #[inline]
    pub(super) fn complete(&mut self, key: usize, outcome: Result<()>, shared: &mut Shared) {
        self.finish_request(key, outcome, true, shared);
    }

    #[inline]
    fn finish_request(
        &mut self,
        key: usize,
        outcome: Result<()>,
        counted: bool,
        shared: &mut Shared,
    ) {
        let list = match shared.requests[key].stage {
            Stage::Pending => &mut self.pending,
            Stage::Admitted | Stage::Cleared => &mut self.admitted,
            Stage::Offered(_) => &mut self.offered,
            Stage::Awaiting => &mut self.awaiting,
        };
        let mut request = shared.requests.take(list, key);
        self.queued -= usize::from(request.queued);
        request.out.body.release(&mut shared.pool);
        if let Some(port) = self.port {
            let binding = &shared.ports[port].tx[usize::from(request.tx_context)];
            request.complete(binding, outcome, counted);
        }
    }

    /// Lets pending requests go, in order, as far as fences and flow control allow.
    #[inline]
    fn admit(&mut self, shared: &mut Shared) {
        let mut bytes = 0;
        while let Some(key) = self.pending.first() {
            let request = &mut shared.requests[key];
            let in_flight = self.admitted.len() + self.awaiting.len();
            if bytes >= WRITE_BYTES
                || in_flight >= MAX_IN_FLIGHT
                || (request.fenced && in_flight + self.offered.len() > 0)
            {
                return;
            }
            let header = &request.out.header;
            if !self.dialect.extended
                && (header.context != 0 || matches!(header.frame, Frame::Atomic(..)))
            {
                self.complete(key, Err(Errno::OPNOTSUPP), shared);
                continue;
            }
            if let Frame::Message { tag } = header.frame
                && !self.choose_protocol(key, tag, request, shared.settings.max_saved_size)
            {
                return;
            }
            bytes += request.out.header.payload;
            request.stage = Stage::Admitted;
            shared
                .requests
                .transfer(&mut self.pending, &mut self.admitted, key);
        }
    }

    /// Makes a message eager or a rendezvous, unless it has to wait.
    #[inline]
    fn choose_protocol(
        &mut self,
        key: usize,
        tag: Option<u64>,
        request: &mut Request,
        threshold: usize,
    ) -> bool {
        let (header, len) = (&mut request.out.header, request.len);
        let on_match = header.flags.contains(Flags::ON_MATCH);
        let id = if self.dialect.extended {
            let Some(slots) = self.slots.checked_sub(1) else {
                return false;
            };
            self.slots = slots;
            let covered = len as u64 <= self.credit && len <= threshold;
            if !on_match && len > SMALL && covered {
                self.credit -= len as u64;
                header.flags |= Flags::CREDITED;
            }
            (on_match || (len > SMALL && !covered && !request.injected)).then_some(key as u64)
        } else if self.rendezvous
            && tag.is_some()
            && (on_match || (len > threshold && !request.injected))
        {
            let Some(index) =
                (1..=254).find(|&index| self.indexes[index / 64] & 1 << (index % 64) == 0)
            else {
                return false;
            };
            self.indexes[index / 64] |= 1 << (index % 64);
            Some(index as u64)
        } else {
            None
        };
        if !self.dialect.extended {
            header.flags.remove(Flags::ON_MATCH);
        }
        if let Some(id) = id {
            (header.frame, header.payload) = (Frame::Rts { id, tag, len }, 0);
        }
        true
    }

    fn free_index(&mut self, id: u64) {
        if !self.dialect.extended {
            self.indexes[id as usize / 64] &= !(1 << (id % 64));
        }
    }

    /// Takes back a request that has not started, with the credit that it was given.
    pub(super) fn withdraw(&mut self, key: usize, counted: bool, shared: &mut Shared) {
        let request = &shared.requests[key];
        let header = &request.out.header;
        if request.stage == Stage::Admitted
            && matches!(header.frame, Frame::Message { .. } | Frame::Rts { .. })
        {
            self.slots = self.slots.saturating_add(1);
            if header.flags.contains(Flags::CREDITED) {
                self.credit = self.credit.saturating_add(request.len as u64);
            }
            if let Frame::Rts { id, .. } = header.frame {
                self.free_index(id);
            }
        }
        self.finish_request(key, Err(Errno::CANCELED), counted, shared);
    }

    /// The requests of which no byte has been sent, oldest first. There must be no batch.
    pub(super) fn unstarted<'a>(
        &self,
        shared: &'a Shared,
    ) -> impl Iterator<Item = (usize, &'a Request)> + use<'a> {
        let admitted = shared.requests.iter(&self.admitted);
        admitted
            .filter(|(_, request)| request.stage == Stage::Admitted && !request.out.is_started())
            .chain(shared.requests.iter(&self.pending))
    }

    /// Cancels the oldest unstarted request with `context`, and tells whether there was one.
    pub fn cancel(&mut self, tx_context: u8, context: usize, shared: &mut Shared) -> bool {
        self.unbatch(shared);
        let found = self.unstarted(shared).find(|(_, request)| {
            let report = request
                .report
                .as_ref()
                .filter(|report| !matches!(report.style, crate::proto::Style::Inject));
            request.tx_context == tx_context
                && report.is_some_and(|report| report.context == context)
        });
        found
            .map(|(key, _)| key)
            .map(|key| self.withdraw(key, false, shared))
            .is_some()
    }

    fn find_offer(&self, id: u64, shared: &Shared) -> std::result::Result<usize, Violation> {
        let key = if self.dialect.extended {
            let is_ours = |request: &Request| request.stage == Stage::Offered(self.id.index);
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
        key.ok_or(Violation(
            "an answer names a rendezvous that we have not offered",
        ))
    }

    pub(super) fn on_cts(
        &mut self,
        id: u64,
        shared: &mut Shared,
    ) -> std::result::Result<(), Violation> {
        let key = self.find_offer(id, shared)?;
        self.free_index(id);
        let request = &mut shared.requests[key];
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
    pub(super) fn on_park(
        &mut self,
        id: u64,
        shared: &mut Shared,
    ) -> std::result::Result<(), Violation> {
        let key = self.find_offer(id, shared)?;
        self.queued -= usize::from(std::mem::take(&mut shared.requests[key].queued));
        Ok(())
    }

    /// The request that an answer belongs to. Answers come in the order of their requests.
    pub(super) fn answered(
        &self,
        fits: impl Fn(&Request) -> bool,
        shared: &Shared,
    ) -> std::result::Result<usize, Violation> {
        let key = self
            .awaiting
            .first()
            .filter(|&key| fits(&shared.requests[key]));
        key.ok_or(Violation("an answer does not fit the oldest request"))
    }

    /// The operation has been reported as complete already, so this entry has no context.
    pub(super) fn on_notice(&self, error: Errno, shared: &Shared) {
        if let Some([binding]) = self.port.map(|port| &shared.ports[port].tx[..]) {
            binding
                .queue
                .push(Completion::new(0, FI_RMA | FI_WRITE), Some(error.into()));
            if let Some(counter) = &binding.write {
                counter.count(Err(error));
            }
        }
        tracing::warn!(
            "{} has refused an operation that was reported as complete: {error}; FI_DELIVERY_COMPLETE would tell which",
            self.peer
        );
    }
}
