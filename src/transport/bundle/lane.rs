//! One connection of a bundle.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use crate::error::Errno;
use crate::mem::{Gather, Scatter, Target};
use crate::net::{Event, Registration, Stream};
use crate::proto::Fault;
use crate::transport::spans::Spans;
use crate::wire::Violation;
use crate::wire::stripe::{self, GREETING, HEADER_SIZE};

/// What is read with a header. It spares a short message a second system call.
const READ_AHEAD: usize = 512;

/// Which end of a connection this is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Dialler,
    Acceptor,
}

pub struct Lane {
    /// It comes first so that it is dropped first.
    registration: Registration,
    stream: Box<dyn Stream>,
    role: Role,
    /// Which pair of cards it connects.
    rail: u8,
    /// Counts it among the lanes of its engine, unless it is the first connection.
    _census: Option<Arc<()>>,
    is_readable: bool,
    is_writable: bool,
    is_hung_up: bool,
    owes_greeting: bool,
    /// The peer's greeting has arrived, so both sides have it in their bundles.
    is_greeted: bool,
    /// A part of the stream has crossed it.
    has_carried: bool,
    /// Bytes that were read with a header, of which some have been `used`.
    ahead: Vec<u8>,
    used: usize,
    /// The offsets that are left of the chunks that it reads and writes.
    incoming: Range<u64>,
    outgoing: Range<u64>,
    /// The header of the latter, of which the last so many bytes have not been written.
    header: ([u8; HEADER_SIZE], usize),
    spans: Spans,
    /// It has been read to its end, and we have ended our direction.
    is_ended: bool,
    is_finished: bool,
    /// Its end was that of the stream, and no failure.
    has_fin: bool,
    fault: Option<Fault>,
}

/// State and queries.
impl Lane {
    /// For a connection whose request to join has just been answered.
    pub fn new(
        (stream, registration): (Box<dyn Stream>, Registration),
        role: Role,
        rail: u8,
        census: Option<Arc<()>>,
    ) -> Self {
        Self {
            registration,
            stream,
            role,
            rail,
            _census: census,
            is_readable: true,
            is_writable: true,
            is_hung_up: false,
            owes_greeting: role == Role::Dialler,
            is_greeted: false,
            has_carried: false,
            ahead: Vec::new(),
            used: 0,
            incoming: 0..0,
            outgoing: 0..0,
            header: ([0; HEADER_SIZE], 0),
            spans: Spans::default(),
            is_ended: false,
            is_finished: false,
            has_fin: false,
            fault: None,
        }
    }

    /// Makes it the connection that has carried the stream so far, as one open chunk each way.
    pub(super) fn carry_on(&mut self, written: u64, received: u64) {
        (self.owes_greeting, self.is_greeted, self.has_carried) = (false, true, true);
        (self.incoming, self.outgoing) = (received..u64::MAX, written..u64::MAX);
        let unacked = self.stream.unacked();
        self.spans.advance(unacked);
        (self.spans).close(written.saturating_sub(unacked as u64), || unacked);
    }

    /// Whether its connection alone is the stream from these offsets on.
    pub(super) fn is_plain(&self, written: u64, received: u64) -> bool {
        (&self.outgoing, &self.incoming) == (&(written..u64::MAX), &(received..u64::MAX))
            && (self.header.1, self.used) == (0, self.ahead.len())
            && self.is_usable()
            && !self.is_hung_up()
    }

    pub fn into_parts(self) -> (Box<dyn Stream>, Registration) {
        (self.stream, self.registration)
    }

    pub fn stream(&self) -> &dyn Stream {
        &*self.stream
    }

    pub(super) fn stream_mut(&mut self) -> &mut dyn Stream {
        &mut *self.stream
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn rail(&self) -> u8 {
        self.rail
    }

    /// Whether chunks may be written to it.
    pub(super) fn is_usable(&self) -> bool {
        self.is_greeted && !self.owes_greeting && !self.is_finished && self.fault.is_none()
    }

    /// Whether it is usable or about to be, and neither side has begun to close it.
    pub fn is_live(&self) -> bool {
        !self.is_finished && !self.is_hung_up()
    }

    /// Whether it has an open chunk, which only its end can follow.
    pub fn is_open_ended(&self) -> bool {
        self.outgoing.end == u64::MAX || self.incoming.end == u64::MAX
    }

    pub(super) fn is_hung_up(&self) -> bool {
        self.is_hung_up || self.is_ended || self.fault.is_some()
    }

    pub(super) fn is_ended(&self) -> bool {
        self.is_ended
    }

    /// Whether it is in a chunk, which the next bytes of the stream must go on with.
    pub(super) fn is_in_chunk(&self) -> bool {
        self.is_usable() && !self.outgoing.is_empty()
    }

    pub(super) fn is_writable(&self) -> bool {
        self.is_writable && self.is_usable()
    }

    /// Whether the byte at `offset` may yet arrive on it.
    pub(super) fn may_bring(&self, offset: u64) -> bool {
        !self.is_ended && (self.incoming.is_empty() || self.incoming.start <= offset)
    }

    pub(super) fn unread(&self) -> usize {
        self.stream.unread() + self.ahead.len() - self.used
    }

    /// The first offset that is among the last `behind` bytes of its connection.
    pub(super) fn start_of(&self, behind: impl Fn(&dyn Stream) -> usize) -> Option<u64> {
        self.spans.start_of(behind(&*self.stream))
    }

    fn is_acked(&self) -> bool {
        self.start_of(|stream| stream.unacked()).is_none()
    }

    /// Whether the peer has ended its direction in good order, whatever has happened since.
    pub(super) fn is_closed_by_peer(&self) -> bool {
        self.has_fin || (self.fault).map_or(self.is_hung_up, |it| it == Errno::PIPE.into())
    }

    /// Its fault, if the stream may lack bytes because of it.
    pub(super) fn harm(&self) -> Option<Fault> {
        let is_ours = |fault: &Fault| !matches!(fault, Fault::Failed(_));
        (self.fault).filter(|it| {
            is_ours(it) || (self.has_carried && !self.is_closed_by_peer()) || !self.is_acked()
        })
    }

    /// Its fault, if the peer may have written a first chunk that has been lost with it.
    pub(super) fn doubt(&self) -> Option<Fault> {
        let may_be_used = self.role == Role::Dialler || self.is_greeted;
        self.fault
            .filter(|_| may_be_used && !self.is_closed_by_peer())
    }

    pub(super) fn fault(&self) -> Option<Fault> {
        self.fault
    }

    /// Whether both directions have ended. It is then of no more use once that is acknowledged.
    pub(super) fn is_closing(&self) -> bool {
        self.is_ended && (self.is_finished || self.fault.is_some() || !self.is_greeted)
    }

    pub(super) fn is_over(&self) -> bool {
        self.is_closing() && self.is_acked()
    }
}

/// Moving bytes.
impl Lane {
    /// Returns whether the `event` is for it.
    pub(super) fn note(&mut self, event: &Event) -> bool {
        let is_own = self.registration.is_for(event);
        self.is_readable |= is_own && (event.readable || event.hangup);
        self.is_writable |= is_own && (event.writable || event.hangup);
        self.is_hung_up |= is_own && event.hangup;
        is_own
    }

    pub(super) fn assume_readable(&mut self) {
        self.is_readable = true;
    }

    /// Exchanges the greetings, writes what its stream holds, and learns why it has hung up.
    pub(super) fn tend(&mut self) {
        if !self.is_greeted && self.fill(1) {
            self.used += 1;
            self.is_greeted = self.ahead == [GREETING];
            self.owes_greeting |= self.role == Role::Acceptor;
            if !self.is_greeted {
                self.refuse("a further connection has not begun with the greeting");
            }
        }
        if self.owes_greeting && self.is_writable && !self.is_finished && self.fault.is_none() {
            let mut gather = Gather::default();
            gather.push_bytes(&[GREETING]);
            let sent = self.stream.send(&gather);
            self.owes_greeting = self.on_write(sent) == 0;
        }
        self.flush();
        if self.is_hung_up && self.fault.is_none() {
            self.fault = self.stream.take_error().map(Fault::from);
        }
    }

    pub(super) fn flush(&mut self) {
        if let Err(error) = self.stream.flush() {
            self.fault.get_or_insert(error.into());
        }
    }

    fn refuse(&mut self, violation: &'static str) {
        (self.fault, self.is_ended) = (Some(Violation(violation).into()), true);
    }

    fn on_read(&mut self, result: io::Result<usize>) -> usize {
        match result {
            Ok(0) => {
                self.is_ended = true;
                self.has_fin = self.fault.is_none_or(|it| it == Errno::PIPE.into());
            }
            Ok(count) => return count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_readable = false,
            Err(error) => {
                let fault = Fault::from(error);
                self.is_ended = true;
                self.fault = Some(self.fault.map_or(fault, |earlier| earlier.then(fault)));
            }
        }
        0
    }

    /// Reads up to `limit` more bytes ahead, and returns whether there were any.
    fn fill(&mut self, limit: usize) -> bool {
        if !self.is_readable || self.is_ended {
            return false;
        }
        self.ahead.drain(..std::mem::take(&mut self.used));
        self.ahead.reserve_exact(limit);
        let into = Scatter::new(Target::Bytes(&mut self.ahead), limit, &mut []);
        let result = self.stream.recv(into);
        let count = self.on_read(result);
        // After a hangup, no further event will announce the end.
        self.is_readable &= count == limit || self.is_hung_up();
        count > 0
    }

    /// Reads the stream from `offset` on, as far as it has that in one chunk.
    pub(super) fn read(&mut self, offset: u64, into: &mut Scatter<'_>) -> usize {
        if !self.is_greeted {
            return 0;
        }
        while self.incoming.is_empty() {
            if let Some(header) = self.ahead[self.used..].first_chunk() {
                (self.incoming, self.has_carried) = (stripe::decode(header), true);
                self.used += HEADER_SIZE;
            } else if !self.fill(READ_AHEAD) {
                return 0;
            }
        }
        let left = (self.incoming.end - self.incoming.start) as usize;
        let ahead = &self.ahead[self.used..];
        let count = if self.incoming.start > offset {
            0
        } else if self.incoming.start < offset {
            // Another lane has gone on with the stream, so this one can only end.
            if !ahead.is_empty() || self.fill(1) {
                self.refuse("two of its connections have the same part of the stream");
            }
            0
        } else if !ahead.is_empty() {
            let count = into.write(&ahead[..left.min(ahead.len())]);
            self.used += count;
            count
        } else if self.is_readable && !self.is_ended {
            let result = into.fill_part(left, |part| self.stream.recv(part));
            self.on_read(result)
        } else {
            0
        };
        self.incoming.start += count as u64;
        count
    }

    fn on_write(&mut self, result: io::Result<usize>) -> usize {
        match result {
            Ok(count) => {
                self.spans.advance(count);
                return count;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_writable = false,
            Err(error) => _ = self.fault.get_or_insert(error.into()),
        }
        0
    }

    /// Whether a chunk would not have to wait behind others.
    pub(super) fn has_room(&mut self) -> bool {
        self.is_writable &= !self.is_usable() || self.stream.has_room();
        self.is_writable()
    }

    /// Writes some of this `range` of `from`: in its present chunk, or in a new `chunk`.
    pub(super) fn write(
        &mut self,
        (from, range): (&Gather<'_>, Range<usize>),
        chunk: Range<u64>,
    ) -> usize {
        let (outgoing, (header, unwritten)) = match self.outgoing.is_empty() {
            true => (chunk.clone(), (stripe::encode(&chunk), HEADER_SIZE)),
            false => (self.outgoing.clone(), self.header),
        };
        let len = range.len().min((outgoing.end - outgoing.start) as usize);
        let mut gather = Gather::default();
        gather.push_bytes(&header[HEADER_SIZE - unwritten..]);
        gather.push_part(from, range.start..range.start + len);
        let result = self.stream.send(&gather);
        let total @ 1.. = self.on_write(result) else {
            return 0;
        };
        let count = total.saturating_sub(unwritten);
        self.header = (header, unwritten.saturating_sub(total));
        (self.outgoing, self.has_carried) = (outgoing.start + count as u64..outgoing.end, true);
        self.spans.close(outgoing.start, || self.stream.unacked());
        count
    }

    /// Ends our direction, and with it the chunk that it is in.
    pub(super) fn finish(&mut self) {
        if !std::mem::replace(&mut self.is_finished, true) {
            self.stream.finish();
        }
    }
}
