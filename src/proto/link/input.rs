//! Receiving: from the socket to frames, and each payload to its place.

use std::io::ErrorKind;
use std::mem::take;
use std::sync::Arc;

use bytes::{Buf, BytesMut};

use super::output::MAX_IN_FLIGHT;
use super::rma::covered;
use super::{Flow, Link, TURN_READ};
use crate::error::Errno;
use crate::mem::{Scatter, Sink, Target, heap};
use crate::net::Stream;
use crate::proto::inbox::{Content, Outcome, Place, Stored};
use crate::proto::{Fault, Queue, Shared};
use crate::queue::CompletionQueue;
use crate::table::mr::Access;
use crate::wire::frame::{Flags, Frame, Header, MAX_HEADER_SIZE};

/// From here, a second system call is cheaper than copying a payload out of the read-ahead.
const BULK: usize = 32 << 10;
const BULK_READ_AHEAD: usize = 1024;

/// A payload that has been announced and has not all arrived.
pub(in crate::proto) struct Incoming {
    pub(super) dest: Dest,
    pub(super) remaining: usize,
    pub(super) ack: bool,
    /// Its sender had the credit for it, or needed none.
    pub(super) prepaid: bool,
    /// The rendezvous that it belongs to.
    pub(super) id: Option<u64>,
    /// Its RTS has found no memory, and has had neither a CTS nor a park frame.
    pub(super) unanswered: bool,
}

pub(super) enum Dest {
    /// An unexpected message that has no room yet.
    Waiting(Place),
    Unexpected(Place, Stored),
    /// The key of an `Outcome`.
    Delivery(usize),
    /// The key of a `Request`.
    Response(usize),
    /// The key of a `Remote`.
    Remote(usize),
    Discard(Option<Refusal>),
}

/// The error to answer an operation with, and the transmit context that it has named.
#[derive(Clone, Copy)]
pub(super) struct Refusal {
    pub error: Errno,
    pub origin: Option<u8>,
}

impl Refusal {
    pub fn new(error: Errno, header: &Header) -> Self {
        let origin = header.origin;
        Self { error, origin }
    }
}

/// A peer's write or atomic whose payload is arriving.
pub(in crate::proto) enum Remote {
    Write(Header, Sink, Access),
    Atomic(Header, Vec<u8>),
}

/// Why the next frame waits, for a change that nothing announces.
pub(super) enum Throttle {
    /// The peer has filled this queue with entries that took no receive.
    Queue(Arc<CompletionQueue>),
    Memory,
}

/// What has become of a frame.
#[derive(PartialEq)]
pub(super) enum Taken {
    Yes,
    /// There is no memory for it, and nothing has changed.
    NotYet,
}

impl Shared {
    #[inline]
    fn target(&mut self, key: usize) -> (Target<'_>, &mut usize) {
        let incoming = &mut self.incoming[key];
        let target = match &mut incoming.dest {
            Dest::Unexpected(_, Stored { bytes, .. }) => Target::Bytes(bytes),
            Dest::Delivery(key) => match &mut self.outcomes[*key] {
                Outcome::Delivery(delivery, _) => match &mut delivery.staged {
                    Some(staged) => Target::Bytes(&mut staged.bytes),
                    None => Target::Sink(&mut delivery.sink),
                },
                Outcome::Entry(..) => Target::Nowhere,
            },
            Dest::Response(key) => self.requests[*key]
                .result
                .as_mut()
                .map_or(Target::Nowhere, Target::Sink),
            Dest::Remote(key) => match &mut self.remotes[*key] {
                Remote::Write(_, sink, _) => Target::Sink(sink),
                Remote::Atomic(_, bytes) => Target::Bytes(bytes),
            },
            Dest::Waiting(_) | Dest::Discard(_) => Target::Nowhere,
        };
        (target, &mut incoming.remaining)
    }
}

impl Link {
    /// Reads and handles what has arrived. After a hangup it must go `to_end`, since no further
    /// event will announce the end of the stream.
    #[inline]
    pub fn receive(
        &mut self,
        stream: &mut dyn Stream,
        to_end: bool,
        shared: &mut Shared,
    ) -> Result<Flow, Fault> {
        let mut staging = take(&mut shared.staging);
        if staging.is_empty() {
            let size = shared.settings.prefetch_rbuf_size.max(MAX_HEADER_SIZE);
            staging = heap::zeroed(size).unwrap_or_else(|_| vec![0; BULK_READ_AHEAD]);
        }
        self.throttle.take_if(|throttle| match throttle {
            Throttle::Queue(cq) => !shared.is_crowded(cq),
            Throttle::Memory => true,
        });
        let flow = self.read(stream, to_end, &mut staging, shared);
        shared.staging = staging;
        flow
    }

    #[inline]
    fn read(
        &mut self,
        stream: &mut dyn Stream,
        to_end: bool,
        staging: &mut [u8],
        shared: &mut Shared,
    ) -> Result<Flow, Fault> {
        if self.current.is_some() || !self.carry.is_empty() {
            let mut carry = take(&mut self.carry);
            carry.advance(self.consume(&carry, shared)?);
            self.carry = carry;
            // Used up, it points past its end, and a leak checker would take it for lost.
            if self.carry.capacity() == 0 {
                self.carry = BytesMut::new();
            }
        }
        let start = self.received;
        let mut drained = false;
        loop {
            if self.is_paused(shared) {
                return Ok(Flow::Idle);
            } else if drained {
                return Ok(Flow::Blocked);
            } else if self.received - start >= TURN_READ as u64 {
                return Ok(Flow::More);
            }
            // At most a part of a header is left by now.
            let kept = self.carry.len();
            staging[..kept].copy_from_slice(&self.carry);
            // What a link has read ahead when it pauses is outside the budget.
            let may_stall = !self.dialect.extended || shared.budget.spare_messages() == 0;
            let is_tight = (may_stall && !shared.stalled.is_empty()) || heap::check().is_err();
            // A read also comes short at a page of a region that is not mapped. The next one says so.
            let is_write = (self.current)
                .is_some_and(|key| matches!(shared.incoming[key].dest, Dest::Remote(_)));
            let (target, remaining) = match self.current {
                Some(key) => shared.target(key),
                None => (Target::Nowhere, &mut 0),
            };
            let narrow =
                (self.bulk || is_tight) && (*remaining == 0 || target.room() >= *remaining);
            let end = staging
                .len()
                .min(if narrow { BULK_READ_AHEAD } else { usize::MAX });
            let scatter = Scatter::new(target, *remaining, &mut staging[kept..end]);
            let (direct, capacity) = (scatter.direct(), scatter.capacity());
            let count = match stream.recv(scatter) {
                Ok(0) => return Err(Fault::Closed),
                Ok(count) => count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Flow::Blocked),
                Err(error) => return Err(error.into()),
            };
            self.received += count as u64;
            drained = count < capacity && !to_end && !(is_write && count < direct);
            *remaining -= count.min(direct);
            let bytes = &staging[..kept + count.saturating_sub(direct)];
            let used = self.consume(bytes, shared)?;
            self.keep(&bytes[used..]);
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.carry.clear();
        // Room for more than a header is left over from a pause.
        if self.carry.try_reclaim(4 * MAX_HEADER_SIZE) {
            self.carry = BytesMut::new();
        }
        self.carry.extend_from_slice(bytes);
    }

    /// A peer that keeps to the protocol can cause only so many replies without reading any.
    fn is_backlogged(&self) -> bool {
        self.responses > 2 * MAX_IN_FLIGHT
            || self.replies.len() > 4 * (MAX_IN_FLIGHT + self.grant.peak())
    }

    /// Holds the peer back if `queue`, to which it has just added, is not being read.
    pub(super) fn watch_queue(&mut self, queue: &Queue, shared: &Shared) {
        if let Some(cq) = queue.cq.as_ref().filter(|cq| shared.is_crowded(cq)) {
            self.throttle = Some(Throttle::Queue(cq.clone()));
        }
    }

    /// Whether it is paused for something that only another try will show to have changed.
    pub fn is_throttled(&self) -> bool {
        self.throttle.is_some()
    }

    /// Whether the link cannot read until replies are sent, entries are read, a receive is posted or
    /// memory is free.
    #[inline]
    pub fn is_paused(&self, shared: &Shared) -> bool {
        match self.current {
            Some(key) => matches!(shared.incoming[key].dest, Dest::Waiting(_)),
            None => self.is_backlogged() || self.is_throttled(),
        }
    }

    /// How much of the current payload has yet to be read from the stream.
    pub fn missing(&self, shared: &Shared) -> usize {
        self.current.map_or(0, |key| {
            shared.incoming[key]
                .remaining
                .saturating_sub(self.carry.len())
        })
    }

    /// Gives how many bytes it has used.
    #[inline]
    fn consume(&mut self, bytes: &[u8], shared: &mut Shared) -> Result<usize, Fault> {
        let mut rest = bytes;
        loop {
            if let Some(key) = self.current {
                if let Dest::Waiting(place) = shared.incoming[key].dest
                    && !self.make_room(key, place, shared)
                {
                    break;
                }
                let (mut target, remaining) = shared.target(key);
                let count = rest.len().min(*remaining);
                target.write(&rest[..count]);
                rest = &rest[count..];
                *remaining -= count;
                if *remaining > 0 {
                    break;
                }
                self.current = None;
                self.finish(shared.incoming.items.remove(key), shared);
            }
            if self.is_backlogged() || self.is_throttled() {
                break;
            }
            // Borrowing it where it is spares a copy.
            let decoded = Header::decode(rest, self.dialect);
            let (header, size) = match &decoded {
                Ok(Some((header, size))) => (header, *size),
                Ok(None) => break,
                Err(violation) => return Err((*violation).into()),
            };
            if shared.settings.trace_msg {
                tracing::trace!("received from {}: {header:?}", self.peer);
            }
            if header.payload > 0 {
                self.bulk = header.payload >= BULK;
            }
            let mut after = &rest[size..];
            match self.dispatch(header, &mut after, shared)? {
                Taken::Yes => rest = after,
                Taken::NotYet => self.throttle = Some(Throttle::Memory),
            }
        }
        Ok(bytes.len() - rest.len())
    }

    /// Makes the next `len` bytes of the stream go to `dest`.
    #[inline]
    pub(super) fn expect(&mut self, dest: Dest, len: usize, ack: bool, shared: &mut Shared) {
        self.current = Some(shared.incoming.items.insert(Incoming {
            dest,
            remaining: len,
            ack,
            prepaid: false,
            id: None,
            unanswered: false,
        }));
    }

    /// Takes the payload off `rest` if it has used it.
    #[inline]
    fn dispatch(
        &mut self,
        header: &Header,
        rest: &mut &[u8],
        shared: &mut Shared,
    ) -> Result<Taken, Fault> {
        let check_queues = |_| {
            self.port
                .map_or(Ok(()), |port| shared.ports[port].check_room())
        };
        if heap::check().or_else(check_queues).is_err() || shared.reserve_for_frame().is_err() {
            return Ok(Taken::NotYet);
        }
        let wanted = match header.frame {
            Frame::Message { .. } | Frame::Data { .. } | Frame::Write(_) => true,
            Frame::Atomic(..) if !header.flags.contains(Flags::FETCH) => true,
            _ => !self.mute,
        };
        match (self.port.filter(|_| wanted), &header.frame) {
            // These let what is owed leave, even after a close.
            (_, &Frame::Credit { bytes, slots }) => {
                let answers = header.flags.contains(Flags::ACK);
                self.credit.on_credit(bytes, slots, answers);
            }
            (_, &Frame::Cts { id }) if wanted => self.on_cts(id, shared)?,
            (_, &Frame::Park { id }) if wanted => self.on_park(id, shared)?,
            (Some(port), _) => return self.dispatch_to(port, header, rest, shared),
            (None, _) => self.expect(Dest::Discard(None), header.payload, false, shared),
        }
        Ok(Taken::Yes)
    }

    #[inline]
    fn dispatch_to(
        &mut self,
        port: usize,
        header: &Header,
        rest: &mut &[u8],
        shared: &mut Shared,
    ) -> Result<Taken, Fault> {
        match header.frame {
            Frame::Message { tag } => return Ok(self.on_message(port, header, tag, rest, shared)?),
            Frame::Rts { id, tag, len } => {
                return Ok(self.on_rts(port, header, (id, tag, len), shared)?);
            }
            Frame::Data { id } => self.on_data(id, header.payload, shared)?,
            Frame::Ask => self.grant.on_ask()?,
            Frame::Ack => {
                let key = self.answered(|request| request.result.is_none(), shared)?;
                self.succeed(key, shared);
            }
            Frame::Nak(error) => {
                let key = self.answered(|_| true, shared)?;
                // An error cannot wait for memory, and promises nothing about other operations.
                let _ = self.end_loans_before(key, shared);
                self.finish_request(key, Err(error), shared);
            }
            Frame::Response => {
                let key = self.answered(
                    |request| request.result.is_some() && request.len == header.payload,
                    shared,
                )?;
                self.expect(Dest::Response(key), header.payload, false, shared);
            }
            Frame::Notice(error) => self.on_notice(header.origin, error, shared),
            Frame::Read(_) => return self.on_read(port, header, shared),
            Frame::Write(_) => self.on_write(port, header.clone(), shared)?,
            Frame::Atomic(..) => {
                let (len, ack) = (
                    header.payload,
                    header.flags.intersects(Flags::ACK | Flags::FETCH),
                );
                // Behind the payload there is room for the old and the new values.
                let Ok(bytes) = shared.pool.take(len + 2 * covered(header)) else {
                    return Ok(Taken::NotYet);
                };
                let remote = shared.remotes.insert(Remote::Atomic(header.clone(), bytes));
                self.expect(Dest::Remote(remote), len, ack, shared);
            }
            Frame::Credit { .. } | Frame::Cts { .. } | Frame::Park { .. } => {}
        }
        Ok(Taken::Yes)
    }

    #[inline]
    fn finish(&mut self, incoming: Incoming, shared: &mut Shared) {
        let (mut ack, mut origin) = (incoming.ack, None);
        let outcome = match incoming.dest {
            Dest::Delivery(key) => {
                self.settle(key, Ok(()), shared);
                Ok(())
            }
            Dest::Unexpected(place, stored) => {
                shared.unexpected_at(place).get_mut(place.key).content = Content::Stored(stored);
                Ok(())
            }
            Dest::Response(key) => return self.succeed(key, shared),
            Dest::Remote(key) => match shared.remotes.remove(key) {
                Remote::Write(header, _, access) => {
                    origin = header.origin;
                    self.written(&header, &access, shared)
                }
                Remote::Atomic(header, bytes) => {
                    origin = header.origin;
                    let outcome = self.execute(&header, bytes, shared);
                    ack &= outcome.is_err() || !header.flags.contains(Flags::FETCH);
                    outcome
                }
            },
            Dest::Discard(None) => Ok(()),
            Dest::Discard(Some(refusal)) => {
                origin = refusal.origin;
                Err(refusal.error)
            }
            Dest::Waiting(_) => Ok(()),
        };
        match outcome {
            Ok(()) if ack => self.reply(Frame::Ack, shared),
            Ok(()) => {}
            Err(error) => self.refuse(Refusal { error, origin }, ack, shared),
        }
    }

    /// Tells an extended peer that its operation has failed.
    pub(super) fn refuse(&mut self, refusal: Refusal, awaited: bool, shared: &mut Shared) {
        let Refusal { error, origin } = refusal;
        if !std::mem::replace(&mut self.warned, true) {
            tracing::warn!(
                "refused an operation of {}: {error}; check its key, range, rights and receive context",
                self.peer
            );
        }
        if awaited {
            self.reply(Frame::Nak(error), shared);
        } else if self.replies.len() < MAX_IN_FLIGHT {
            let notice = Header::from(Frame::Notice(error));
            self.reply(Header { origin, ..notice }, shared);
        }
    }
}
