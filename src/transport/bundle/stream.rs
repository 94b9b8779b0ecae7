//! Spreads a stream over the lanes of a bundle, and puts the peer's together again.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use super::lane::{Lane, Role};
use super::stripe::Stripe;
use crate::error::Errno;
use crate::mem::{Gather, Scatter};
use crate::net::{Event, Socket, Stream, Time, Transit, Tuning};
use crate::proto::Fault;

/// The most that one call writes.
const MAX_SEND: usize = 4 << 20;

pub struct Bundle {
    /// Empty only before it starts and after [`Self::take_plain`].
    lanes: Vec<Lane>,
    /// The dialler adds lanes and retires them. The acceptor follows.
    role: Role,
    stripe: Stripe,
    /// The offsets of the next byte each way.
    written: u64,
    received: u64,
    /// The lanes that were last used, and how much that for writing has had in a row.
    reading: usize,
    writing: usize,
    run: usize,
    /// An event has come, or a lane has been added.
    is_untended: bool,
    /// The dialler wants no more lanes, so the last may take an open chunk.
    is_settled: bool,
    /// The offset from which one lane has had all that we write.
    alone_from: Option<u64>,
    /// The stream cannot go on, but what has arrived in order is still read.
    fault: Option<Fault>,
    /// The fault of a lane that has gone, and that the peer may have written to.
    doubt: Option<Fault>,
}

/// Lanes.
impl Bundle {
    /// For a connection that has had so much of each direction. [`Self::start`] must follow.
    pub fn new(role: Role, (written, received): (u64, u64), max_stripe: usize) -> Self {
        Self {
            lanes: Vec::new(),
            role,
            stripe: Stripe::new(max_stripe),
            written,
            received,
            reading: 0,
            writing: 0,
            run: 0,
            is_untended: true,
            is_settled: false,
            alone_from: None,
            fault: None,
            doubt: None,
        }
    }

    /// Takes that connection over.
    pub fn start(&mut self, mut first: Lane) {
        first.carry_on(self.written, self.received);
        self.lanes.push(first);
    }

    pub fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    pub fn add(&mut self, lane: Lane) {
        self.lanes.push(lane);
        (self.is_untended, self.is_settled, self.alone_from) = (true, false, None);
        self.limit_unsent(2 * self.stripe.size());
    }

    /// Suits the size of its chunks to how fast it has been written to by `now`.
    pub fn pace(&mut self, now: Time) {
        if self.lanes.len() > 1 && self.stripe.adapt((now, self.written), self.lanes.len()) {
            self.limit_unsent(2 * self.stripe.size());
        }
    }

    /// Begins to close a lane, and returns false if no other could take over yet.
    pub fn retire(&mut self, index: usize) -> bool {
        let has_other = self.has_other(index);
        if has_other {
            self.lanes[index].finish();
        }
        has_other
    }

    /// No lane will be added for now. A last one may then become a plain connection again.
    pub fn settle(&mut self) {
        self.is_settled = true;
    }

    /// Gives its last lane up, if the connection of that can take its place.
    pub fn take_plain(&mut self) -> Option<Lane> {
        let is_plain = matches!(&self.lanes[..], [lane] if lane.is_plain(self.written, self.received))
            && self.fault.is_none()
            && self.doubt.is_none()
            // The connection's own counts would be wrong about chunks that others have come between.
            && (self.alone_from).is_some_and(|from| self.written - self.unacked() as u64 >= from);
        self.lanes.pop_if(|_| is_plain)
    }

    /// Closes the lanes that are over, and returns whether others only wait for an acknowledgement,
    /// which no event announces.
    pub fn shed(&mut self) -> bool {
        self.tidy();
        self.lanes.len() > 1 && self.lanes.iter().any(Lane::is_closing)
    }

    /// Returns whether the `event` is for one of its lanes. [`Self::tend`] or a read must follow.
    pub fn note(&mut self, event: &Event) -> bool {
        let is_own = self.lanes.iter_mut().any(|lane| lane.note(event));
        self.is_untended |= is_own;
        is_own
    }

    /// Makes the next read try all lanes, or if it `is_guessing` the one that was read last.
    pub fn assume_readable(&mut self, is_guessing: bool) {
        match self.lanes.get_mut(self.reading).filter(|_| is_guessing) {
            Some(lane) => lane.assume_readable(),
            None => {
                self.lanes.iter_mut().for_each(Lane::assume_readable);
                self.is_untended = true;
            }
        }
    }

    /// Whether the peer has closed it or it has failed. Data may still wait to be read.
    pub fn is_hung_up(&self) -> bool {
        self.fault.is_some() || self.lanes.iter().all(Lane::is_hung_up)
    }

    /// Does what its lanes need apart from moving the stream.
    pub fn tend(&mut self) {
        if std::mem::take(&mut self.is_untended) {
            self.lanes.iter_mut().for_each(Lane::tend);
            self.tidy();
        }
    }

    fn has_other(&self, index: usize) -> bool {
        let mut all = self.lanes.iter().enumerate();
        all.any(|(other, lane)| other != index && lane.is_usable() && lane.is_live())
    }

    /// Closes the lanes that are spent or that the peer has closed, and notices a failure.
    fn tidy(&mut self) {
        let harms = self.lanes.iter().filter_map(Lane::harm);
        self.fault = self.fault.into_iter().chain(harms).reduce(Fault::then);
        let mut index = 0;
        while let Some(lane) = self.lanes.get(index).filter(|_| self.fault.is_none()) {
            if lane.is_over() && self.lanes.len() > 1 {
                self.doubt = self.doubt.or(lane.doubt());
                self.lanes.remove(index);
                continue;
            } else if lane.is_usable() && (lane.is_open_ended() || lane.is_hung_up()) {
                self.retire(index);
            }
            index += 1;
        }
        if let ([lane], None) = (&mut self.lanes[..], self.alone_from) {
            lane.stream_mut().limit_unsent(0);
            self.alone_from = Some(self.written);
        }
    }

    fn each(&mut self, mut work: impl FnMut(&mut dyn Stream)) {
        (self.lanes.iter_mut()).for_each(|lane| work(lane.stream_mut()));
    }

    /// The bytes from the oldest on that some lane has among its last `behind`.
    fn behind(&self, behind: fn(&dyn Stream) -> usize) -> usize {
        let starts = self.lanes.iter().filter_map(|lane| lane.start_of(behind));
        starts.min().map_or(0, |start| self.written - start) as usize
    }

    /// What takes the place of the end of the stream, if a failed lane may have had more.
    fn ending(&self) -> Option<io::Error> {
        let doubt = self.doubt.or(self.lanes.iter().find_map(Lane::doubt));
        doubt.map(|_| Fault::Failed(Errno::CONNRESET).into())
    }

    /// Its fault. A broken pipe says that the peer has ended the stream, which one lane cannot.
    fn error(&self) -> Option<io::Error> {
        let is_closed = self.doubt.is_none() && self.lanes.iter().all(Lane::is_closed_by_peer);
        Some(match self.fault? {
            Fault::Failed(Errno::PIPE) if !is_closed => Fault::Failed(Errno::CONNRESET).into(),
            fault => fault.into(),
        })
    }
}

/// Moving bytes.
impl Bundle {
    /// The lane for the next `len` bytes, unless none has room.
    fn choose(&mut self, len: usize, is_alone: bool) -> Option<usize> {
        let is_bound = |lane: &Lane| lane.is_in_chunk() || (is_alone && lane.is_usable());
        if let Some(index) = self.lanes.iter().position(is_bound) {
            return self.lanes[index].is_writable().then_some(index);
        }
        // Short writes stay where the peer is looking.
        let is_short = self.run + len <= self.stripe.size() / 2;
        if is_short && self.lanes.get(self.writing).is_some_and(Lane::is_writable) {
            return Some(self.writing);
        }
        let count = self.lanes.len();
        let mut others = (1..=count).map(|step| (self.writing + step) % count);
        self.run = 0;
        others.find(|&index| self.lanes[index].has_room())
    }

    /// Whether the next chunk is the last, since the peer too has only this lane or soon will.
    fn may_open(&self) -> bool {
        match (&self.lanes[..], self.role) {
            ([_], Role::Dialler) => self.is_settled,
            ([lane], Role::Acceptor) => lane.is_open_ended(),
            _ => false,
        }
    }

    /// Reads from the lane that has the next bytes, and returns whether one has.
    fn read_next(&mut self, into: &mut Scatter<'_>) -> bool {
        let count = self.lanes.len();
        for index in (0..count).map(|step| (self.reading + step) % count) {
            if let read @ 1.. = self.lanes[index].read(self.received, into) {
                (self.reading, self.received) = (index, self.received + read as u64);
                return true;
            }
        }
        false
    }
}

impl Socket for Bundle {
    fn descriptor(&self) -> i32 {
        self.lanes[0].stream().descriptor()
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.lanes[0].stream().local_addr()
    }
}

impl Stream for Bundle {
    fn send(&mut self, from: &Gather<'_>) -> io::Result<usize> {
        let (len, mut count) = (from.len().min(MAX_SEND), 0);
        let usable = self.lanes.iter().filter(|lane| lane.is_usable()).count();
        let stripe = self.stripe.size();
        let size = match usable {
            0 | 1 => len,
            _ => (len.div_ceil(usable)).clamp(stripe.div_ceil(2), stripe),
        };
        while count < len
            && self.fault.is_none()
            && let size = size.min(len - count)
            && let Some(index) = self.choose(size, usable == 1)
        {
            let end = match self.may_open() {
                true => u64::MAX,
                false => self.written + size as u64,
            };
            let lane = &mut self.lanes[index];
            let taken = lane.write((from, count..len), self.written..end);
            (count, self.written) = (count + taken, self.written + taken as u64);
            (self.writing, self.run) = (index, self.run + taken);
            if lane.fault().is_some() {
                self.tidy();
            }
        }
        // Until there is something to write, the peer may go on over a lane that we have finished.
        if count == 0 && !self.lanes.iter().any(Lane::is_usable) {
            let cause = self.lanes.iter().find_map(Lane::fault).or(self.doubt);
            (self.fault).get_or_insert(cause.unwrap_or(Errno::PIPE.into()));
        }
        match (count, self.error()) {
            (0, Some(error)) => Err(error),
            (0, None) => Err(ErrorKind::WouldBlock.into()),
            _ => Ok(count),
        }
    }

    fn recv(&mut self, mut into: Scatter<'_>) -> io::Result<usize> {
        self.tend();
        let start = self.received;
        while into.capacity() > 0 && self.read_next(&mut into) {}
        if self.lanes.iter().any(Lane::is_hung_up) {
            self.tidy();
        }
        let is_stuck =
            into.capacity() > 0 && !self.lanes.iter().any(|it| it.may_bring(self.received));
        if is_stuck && !self.lanes.iter().all(Lane::is_ended) {
            // Later bytes have arrived, and the next never will.
            self.fault.get_or_insert(Errno::CONNRESET.into());
        }
        match ((self.received - start) as usize, self.error()) {
            (count @ 1.., _) => Ok(count),
            (0, Some(error)) => Err(error),
            (0, None) if !is_stuck => Err(ErrorKind::WouldBlock.into()),
            (0, None) => self.ending().map_or(Ok(0), Err),
        }
    }

    fn held(&self) -> usize {
        self.behind(|stream| stream.held())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.lanes.iter_mut().for_each(Lane::flush);
        self.tidy();
        self.error().map_or(Ok(()), Err)
    }

    fn cipher(&self) -> Option<&'static str> {
        self.lanes[0].stream().cipher()
    }

    fn unread(&self) -> usize {
        self.lanes.iter().map(Lane::unread).sum()
    }

    fn unsent(&self) -> usize {
        self.behind(|stream| stream.unsent())
    }

    fn unacked(&self) -> usize {
        self.behind(|stream| stream.unacked())
    }

    fn silence(&self) -> Option<Duration> {
        let open = self.lanes.iter().filter(|lane| !lane.is_closing());
        let longest = open.map(|lane| lane.stream().silence());
        longest
            .reduce(|one, other| Some(one?.max(other?)))
            .flatten()
    }

    fn transit(&self) -> Transit {
        let all = self.lanes.iter().map(|lane| lane.stream().transit());
        all.max().unwrap_or(Transit::Delivered)
    }

    fn take_error(&mut self) -> Option<io::Error> {
        self.tend();
        (self.error()).or_else(|| self.ending().filter(|_| self.is_hung_up()))
    }

    fn has_room(&self) -> bool {
        self.lanes.iter().any(|lane| lane.stream().has_room())
    }

    fn tune(&self, tuning: Tuning) {
        (self.lanes.iter()).for_each(|lane| lane.stream().tune(tuning));
    }

    fn limit_unsent(&mut self, limit: usize) {
        self.each(|stream| stream.limit_unsent(limit));
    }

    fn set_probing(&mut self, probing: bool) {
        self.each(|stream| stream.set_probing(probing));
    }

    fn freeze(&mut self) {
        self.each(|stream| stream.freeze());
        self.assume_readable(false);
    }

    fn ignore_input(&mut self) {
        self.each(|stream| stream.ignore_input());
    }

    fn discard_input(&mut self) {
        self.each(|stream| stream.discard_input());
    }

    fn finish(&mut self) {
        self.lanes.iter_mut().for_each(Lane::finish);
    }

    fn reset(&mut self) {
        self.each(|stream| stream.reset());
    }
}
