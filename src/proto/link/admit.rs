//! The transmit queues: taking operations, letting them go in order, and taking them back.

use super::Link;
use super::output::{MAX_IN_FLIGHT, WRITE_BYTES};
use crate::error::{Errno, Result};
use crate::mem::{COPY_LIMIT, heap};
use crate::proto::budget::{MIN_SLOTS, SMALL};
use crate::proto::list::List;
use crate::proto::transmit::{Operation, Request, Stage, Transmit};
use crate::proto::{Shared, Style};
use crate::wire::frame::{Flags, Frame, MAX_HEADER_SIZE};

/// About the most that socket buffers hold, and so that the C provider sends without a further call.
pub(super) const SOCKET_BUFFERS: usize = 8 << 20;

/// One transmit context's operations to the peer. Order and fences hold within it.
#[derive(Clone, Default)]
pub(super) struct TxQueue {
    pub pending: List,
    /// Requests that count towards the queue's size.
    pub queued: u32,
    /// Requests that have been admitted and have not completed.
    pub started: u32,
    /// Rendezvous that the peer has neither cleared nor parked. Only further ones may follow them,
    /// since any other frame would overtake a payload for which there may be a receive.
    pub undecided: u32,
}

impl Link {
    /// Whether the peer, once known, can take `transmit`.
    pub fn can_carry(&self, transmit: &Transmit) -> bool {
        self.dialect.extended
            || (transmit.rx_context == 0 && !matches!(transmit.operation, Operation::Atomic { .. }))
    }

    /// Whether `transmit` has to wait. A message is taken only if the receiver has a slot for it, or
    /// is sure to grant one, so that it is never in the way of other operations.
    #[inline]
    pub fn is_full(&self, transmit: &Transmit, queue_size: usize, shared: &Shared) -> bool {
        let slots = match (self.is_open, self.dialect.extended) {
            (true, true) => self.credit.slots(),
            (false, _) if shared.settings.extensions => MIN_SLOTS as u64,
            _ => u64::MAX,
        };
        let is_send = matches!(transmit.operation, Operation::Send { .. });
        self.queues[usize::from(transmit.tx_context)].queued as usize >= queue_size
            || (is_send && slots <= self.pending_messages.into())
    }

    pub fn post(&mut self, transmit: &mut Transmit, shared: &mut Shared) -> Result<()> {
        let port = self.port.filter(|_| !self.mute).ok_or(Errno::NOTCONN)?;
        heap::check()?;
        shared.requests.reserve(shared.batched + 1)?;
        self.unbatch(shared);
        let mut request = Request::new(
            transmit.take(),
            self.id,
            &shared.ports[port].tx,
            shared.settings.max_inject.max(COPY_LIMIT),
            &mut shared.pool,
        )?;
        if request.owed && !self.is_open {
            self.copy_pending(request.tx_context, shared);
        }
        self.lends |= request.out.body.is_lent();
        self.pending += 1;
        self.pending_messages += u32::from(request.is_message());
        self.owed += u32::from(request.owed);
        self.set_urgent(&mut request.urgent, request.owed);
        let queue = &mut self.queues[usize::from(request.tx_context)];
        queue.queued += 1;
        shared.add_request(&mut queue.pending, request);
        Ok(())
    }

    /// The application may exit before the connection is up. An inject then needs the payloads
    /// ahead of it, which by then can no longer be read.
    fn copy_pending(&mut self, tx_context: u8, shared: &mut Shared) {
        let mut next = self.queues[usize::from(tx_context)].pending.last();
        while let Some(key) = next.filter(|&key| !shared.requests[key].owed) {
            self.copy_within_limit(&mut shared.requests[key].out.body, &mut shared.pool);
            next = shared.requests.threads.before(key);
        }
    }

    /// Whether a payload that the application has lent may be waiting to be written.
    pub fn lends(&self) -> bool {
        self.lends
    }

    /// Lets pending requests go, as far as order, fences and flow control allow.
    #[inline]
    pub(super) fn admit(&mut self, shared: &mut Shared) {
        for index in 0..self.queues.len() {
            let mut bytes = 0;
            while bytes < WRITE_BYTES
                && self.admitted.len() + self.awaiting.len() < MAX_IN_FLIGHT
                && let Some(key) = self.queues[index].pending.first()
                && let Some(payload) = self.admit_one(key, shared)
            {
                bytes += payload;
            }
        }
    }

    /// Gives the bytes that it adds to the next write, unless it has to wait.
    #[inline]
    fn admit_one(&mut self, key: usize, shared: &mut Shared) -> Option<usize> {
        let request = &mut shared.requests[key];
        let (index, header) = (usize::from(request.tx_context), &request.out.header);
        if request.fenced && self.queues[index].started > 0 {
            return None;
        }
        if !self.dialect.extended
            && (header.context != 0 || matches!(header.frame, Frame::Atomic(..)))
        {
            self.finish_request(key, Err(Errno::OPNOTSUPP), shared);
            return Some(0);
        }
        let threshold = shared.settings.max_saved_size;
        match header.frame {
            Frame::Message { tag } => self.choose_protocol(key, tag, request, threshold)?,
            _ if self.queues[index].undecided > 0 => return None,
            _ => {}
        }
        self.pending -= 1;
        self.pending_messages -= u32::from(request.is_message());
        request.stage = Stage::Admitted;
        let (payload, is_rts) = (request.out.header.payload, request.is_rts());
        if is_rts && !request.has_entry && !request.owed {
            self.loans.insert(request.position(), key);
        }
        // The C protocol never says whether there is a receive, so later operations pass at once.
        if is_rts && !self.dialect.extended {
            self.set_urgent(&mut request.urgent, true);
        }
        let queue = &mut self.queues[index];
        queue.started += 1;
        shared
            .requests
            .transfer(&mut queue.pending, &mut self.admitted, key);
        Some(payload)
    }

    /// Makes a message eager or a rendezvous, unless it has to wait.
    #[inline]
    fn choose_protocol(
        &mut self,
        key: usize,
        tag: Option<u64>,
        request: &mut Request,
        threshold: usize,
    ) -> Option<()> {
        let (header, len) = (&mut request.out.header, request.len);
        // After a close, as for an inject, nobody would be there to hear the receiver's word.
        let may_wait = !request.owed && self.port.is_some();
        let on_match = header.flags.contains(Flags::ON_MATCH) && self.port.is_some();
        let mut id = None;
        if self.dialect.extended {
            let queue = &mut self.queues[usize::from(request.tx_context)];
            let covered = len > SMALL && len <= threshold && self.credit.covers(len);
            let rendezvous = on_match || (len > SMALL && !covered && may_wait);
            if self.credit.slots() == 0 || (queue.undecided > 0 && !rendezvous) {
                return None;
            }
            let credited = covered && !rendezvous;
            header.flags.set(Flags::CREDITED, credited);
            self.credit.spend(if credited { len } else { 0 });
            if rendezvous {
                (id, request.undecided) = (Some(key as u64), true);
                queue.undecided += 1;
                let urgent = request.urgent || len <= SOCKET_BUFFERS;
                self.set_urgent(&mut request.urgent, urgent);
            }
        } else {
            // The C provider counts the header. So do we, where that keeps a rendezvous ahead.
            let size = match self.indexes == [0; 4] {
                true => len,
                false => len + header.encode(self.dialect, 0, &mut [0; MAX_HEADER_SIZE]),
            };
            if self.rendezvous && tag.is_some() && (on_match || (size > threshold && may_wait)) {
                let is_free = |&index: &usize| self.indexes[index / 64] & 1 << (index % 64) == 0;
                let index = (1..=254).find(is_free)?;
                self.indexes[index / 64] |= 1 << (index % 64);
                id = Some(index as u64);
            }
            header.flags.remove(Flags::ON_MATCH);
        }
        if let Some(id) = id {
            (header.frame, header.payload) = (Frame::Rts { id, tag, len }, 0);
        }
        Some(())
    }

    pub(super) fn free_index(&mut self, id: u64) {
        if !self.dialect.extended {
            self.indexes[id as usize / 64] &= !(1 << (id % 64));
        }
    }

    /// For `fi_cancel`.
    pub fn cancel(&mut self, key: usize, shared: &mut Shared) {
        shared.requests[key].report.style = Style::Cancelled;
        self.withdraw(key, shared);
    }

    /// Fails a request that has not started, and takes back the credit that it was given.
    pub(super) fn withdraw(&mut self, key: usize, shared: &mut Shared) {
        let request = &shared.requests[key];
        let header = &request.out.header;
        if request.stage == Stage::Admitted && request.is_message() {
            let credited = header.flags.contains(Flags::CREDITED);
            self.credit
                .refund(if credited { request.len as u64 } else { 0 }, 1);
            if let Frame::Rts { id, .. } = header.frame {
                self.free_index(id);
            }
        }
        self.finish_request(key, Err(Errno::CANCELED), shared);
    }
}
