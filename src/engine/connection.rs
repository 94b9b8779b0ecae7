//! One stream of bytes, from its handshake to its end. All reads and writes happen here.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::carrier::Carrier;
use super::keys::Token;
use super::reactor::Reactor;
use super::recorder::{Buffers, Recorder};
use super::request::{ConnRequest, Requester, send};
use super::trust::Trust;
use crate::error::Errno;
use crate::mem::{Gather, Scatter, Target};
use crate::net::{Event, Stream, Time, Transit};
use crate::proto::{Association, BULK, Events, Fault, Handshake, Pools, Replay, SharedKey};
use crate::transport::{Bundle, Lane, Role, Tls};
use crate::wire::Violation;
use crate::wire::hello::{HEADER_SIZE, Hello, MAX_PAYLOAD};

/// The most bytes that one connection writes before others get a turn.
const TURN_WRITE: usize = 8 << 20;
/// The same for reading. It is less because acks and credit leave only afterwards.
const TURN_READ: u64 = 512 << 10;

/// Why reading or writing has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The socket is drained, or full, and will say when that changes.
    Blocked,
    /// Others must get a turn.
    Yield,
    /// The association has nothing that it may write, or no room for what it would read.
    Idle,
}

enum State {
    /// We have dialled, and the peer's host has not taken the connection yet.
    Connecting(Box<Handshake>),
    /// Since this time, on either side.
    Handshaking(Box<Handshake>, Time),
    /// The peer's request waits for our answer.
    Requested(Box<Requester>),
    Established,
    /// Sending has failed. What has arrived is read before that is reported.
    Broken(Fault),
    /// We have sent the end of the stream, with nothing left to send.
    Finished,
}

pub struct Connection {
    stream: Carrier,
    state: State,
    /// The bytes of long payloads that it has moved since they were last taken.
    bulk: u32,
    /// Its stream is more than a socket, and perhaps `holds` bytes that the kernel does not have.
    is_layered: bool,
    holds: bool,
    is_readable: bool,
    is_writable: bool,
    /// The peer has closed, or the connection has failed.
    is_hung_up: bool,
}

/// Returns `None` if nothing has arrived.
#[inline(always)]
fn recv(stream: &mut dyn Stream, into: Scatter<'_>) -> Result<Option<usize>, Fault> {
    match stream.recv(into) {
        Ok(0) => Err(Fault::Closed),
        Ok(count) => Ok(Some(count)),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// The handshake.
impl Connection {
    fn new(stream: Carrier, state: State) -> Self {
        Self {
            is_layered: stream.cipher().is_some(),
            stream,
            state,
            bulk: 0,
            holds: false,
            is_readable: true,
            is_writable: true,
            is_hung_up: false,
        }
    }

    /// Does nothing if it is registered.
    pub fn register(&mut self, token: Token, reactor: &Reactor) -> io::Result<()> {
        self.stream.register(token, reactor)
    }

    pub fn deregister(&mut self) {
        self.stream.deregister();
    }

    /// A connection that we have dialled, to send this `request`. It is not yet registered.
    pub fn dialled(
        stream: Box<dyn Stream>,
        request: Hello,
        trust: Trust,
        reactor: &Reactor,
    ) -> io::Result<Self> {
        let (stream, key) = trust.apply(stream, Tls::connect)?;
        let handshake = Handshake::connector(request, reactor.credentials(key)?);
        let state = State::Connecting(Box::new(handshake));
        Ok(Self::new(Carrier::Single(None, stream), state))
    }

    /// The same for one that a listener has accepted.
    pub fn accepted(stream: Box<dyn Stream>, trust: Trust, reactor: &Reactor) -> io::Result<Self> {
        let (stream, key) = trust.apply(stream, Tls::accept)?;
        let handshake = Handshake::acceptor(reactor.credentials(key)?);
        let state = State::Handshaking(Box::new(handshake), reactor.now());
        Ok(Self::new(Carrier::Single(None, stream), state))
    }

    pub fn is_connecting(&self) -> bool {
        matches!(self.state, State::Connecting(_))
    }

    /// When the peer's host took the connection, if the handshake is under way.
    pub fn handshaking_since(&self) -> Option<Time> {
        match self.state {
            State::Handshaking(_, since) => Some(since),
            _ => None,
        }
    }

    /// Goes as far as it can, and in the end returns the peer's request, response or rejection.
    pub fn handshake(&mut self, reactor: &Reactor) -> Result<Option<Hello>, Fault> {
        if let State::Connecting(handshake) = &mut self.state {
            match handshake
                .poll_transmit()
                .map_or(Ok(()), |request| send(&mut *self.stream, request))
            {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                result => result?,
            }
            handshake.handle_sent();
            if let State::Connecting(handshake) =
                std::mem::replace(&mut self.state, State::Established)
            {
                self.state = State::Handshaking(handshake, reactor.now());
            }
        }
        let (State::Handshaking(handshake, _), stream) = (&mut self.state, &mut *self.stream)
        else {
            return Ok(None);
        };
        // A read reports the failure, after the rejection that may have come before it.
        let _ = stream.flush();
        let mut buffer = [0; HEADER_SIZE + MAX_PAYLOAD];
        while let Some(count) = recv(
            stream,
            Scatter::new(Target::Nowhere, 0, &mut buffer[..handshake.missing()]),
        )? {
            let outcome = handshake.handle_input(&buffer[..count]);
            let sent = handshake
                .poll_transmit()
                .map_or(Ok(()), |hello| send(stream, hello));
            handshake.handle_sent();
            if let (Some(hello), ()) = (outcome?, sent?) {
                return Ok(Some(hello));
            }
        }
        Ok(None)
    }

    /// The handshake is over.
    pub fn establish(&mut self) {
        (self.state, self.is_readable, self.is_writable) = (State::Established, true, true);
        self.is_layered = self.stream.cipher().is_some();
    }

    /// Ends the handshake of an accepted connection. A request whose sender has given up must not
    /// displace a connection, so this fails unless the peer is there and silent.
    pub fn into_proved_request(mut self, requester: Requester) -> Result<ConnRequest, Fault> {
        if recv(
            &mut *self.stream,
            Scatter::new(Target::Nowhere, 0, &mut [0]),
        )?
        .is_some()
        {
            return Err(Violation("it has sent data in the middle of the handshake").into());
        }
        self.deregister();
        Ok(ConnRequest::new(self.stream, Box::new(requester)))
    }

    /// Sends the `response`, and returns the established connection and the proved key.
    pub fn answer(
        request: ConnRequest,
        response: &Hello,
        token: Token,
        reactor: &Reactor,
    ) -> io::Result<(Self, Option<SharedKey>)> {
        let (stream, requester) = request.into_parts();
        let mut connection = Self::new(stream, State::Established);
        connection.register(token, reactor)?;
        send(&mut *connection.stream, response)?;
        Ok((connection, requester.key))
    }

    /// Keeps a request for a later answer, which [`Self::into_request`] allows.
    pub fn requested(request: ConnRequest) -> Self {
        let (stream, requester) = request.into_parts();
        Self::new(stream, State::Requested(requester))
    }

    pub fn into_request(self) -> Option<ConnRequest> {
        match (self.state, self.stream) {
            (State::Requested(requester), stream) => Some(ConnRequest::new(stream, requester)),
            _ => None,
        }
    }

    /// Drops a connector, which may or may not hear why.
    pub fn dismiss(mut self, rejection: &Hello) {
        let _ = send(&mut *self.stream, rejection);
    }
}

/// Frames.
impl Connection {
    pub fn stream(&self) -> &dyn Stream {
        &*self.stream
    }

    pub fn set_probing(&mut self, probing: bool) {
        self.stream.set_probing(probing);
    }

    /// Whether the `event` is for its one socket.
    #[inline(always)]
    pub fn is_for(&self, event: &Event) -> bool {
        self.stream.is_for(event)
    }

    #[inline(always)]
    pub fn note(&mut self, event: &Event) {
        if self.is_for(event) {
            self.is_readable |= event.readable || event.hangup;
            self.is_writable |= event.writable || event.hangup;
            self.is_hung_up |= event.hangup;
        } else if (self.stream.bundle_mut()).is_some_and(|bundle| bundle.note(event)) {
            // A bundle knows which of its lanes are worth a system call.
            (self.is_readable, self.is_writable) = (true, true);
        }
    }

    /// Makes the next turn read, although no event has said that there is something. If it only
    /// `is_guessing`, one socket is enough.
    #[inline(always)]
    pub fn assume_readable(&mut self, is_guessing: bool) {
        self.is_readable = true;
        if let Some(bundle) = self.stream.bundle_mut() {
            bundle.assume_readable(is_guessing);
        }
    }

    /// Whether the kernel lacks a part of what has been written.
    #[inline(always)]
    pub fn holds(&self) -> bool {
        self.holds
    }

    pub fn is_readable(&self) -> bool {
        self.is_readable
    }

    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    pub fn is_hung_up(&self) -> bool {
        self.is_hung_up
    }

    /// Reads what has arrived into `association`, through the buffer `ahead`. Writes may be deferred.
    #[inline(always)]
    pub fn read(
        &mut self,
        association: &mut Association,
        buffers: (&mut [u8], Option<&mut Replay>),
        pools: &mut Pools,
        events: &mut impl Events,
    ) -> Result<Stop, Fault> {
        let stop = self.read_stream(association, buffers, pools, events)?;
        match self.bundle().is_some() && self.tend() {
            true => Ok(Stop::Yield),
            false => Ok(stop),
        }
    }

    #[inline(always)]
    fn read_stream(
        &mut self,
        association: &mut Association,
        (ahead, mut replay): (&mut [u8], Option<&mut Replay>),
        pools: &mut Pools,
        events: &mut impl Events,
    ) -> Result<Stop, Fault> {
        association.resume_input(pools, events)?;
        let (start, mut is_drained) = (association.parser().received(), false);
        while !association.is_paused(pools) {
            if is_drained {
                self.is_readable = false;
                return match self.state {
                    State::Broken(fault) => Err(fault),
                    _ => Ok(Stop::Blocked),
                };
            } else if association.parser().received() - start >= TURN_READ {
                return Ok(Stop::Yield);
            }
            let mut scatter = association.poll_input(ahead, pools);
            // One read of it would go on for as long as the peer keeps up.
            if self.is_layered {
                scatter.shorten(TURN_READ as usize);
            }
            let (direct, capacity) = (scatter.direct(), scatter.capacity());
            let count = match (recv(&mut *self.stream, scatter), &self.state) {
                (Ok(Some(count)), _) => count,
                (Ok(None), _) => {
                    is_drained = true;
                    continue;
                }
                // The write has taken the error, which leaves what looks like an orderly end.
                (Err(Fault::Closed), &State::Broken(fault)) | (Err(fault), _) => return Err(fault),
            };
            // After a hangup, no further event will announce the end of the stream. And a read also
            // comes short at a page of a region that is not mapped, which only the next one says.
            let may_have_faulted = count < direct && association.parser().is_in_remote();
            is_drained = count < capacity && !self.is_hung_up && !may_have_faulted;
            // A send completes before the answer to it arrives, as programs expect.
            if association.sender().log().deferred() > 0
                && let Some(replay) = &mut replay
            {
                Recorder::new(&*self.stream, replay).complete_acked(association, pools, events);
            }
            association.handle_input((count, direct), ahead, pools, events)?;
            if association.parser().is_bulk() {
                self.bulk = self.bulk.saturating_add(count as u32);
            }
        }
        Ok(Stop::Idle)
    }

    /// Whether [`Self::write`] is worth a call.
    #[inline(always)]
    pub fn can_write(&self) -> bool {
        self.is_writable && matches!(self.state, State::Established)
    }

    /// Writes what `replay` has to repeat, and then what `association` has to send, which `replay`
    /// keeps. That `may_defer` its accounting. If a write fails, the next read reports it.
    #[inline]
    pub fn write(
        &mut self,
        association: &mut Association,
        (mut replay, may_defer): (Option<&mut Replay>, bool),
        pools: &mut Pools,
        events: &mut impl Events,
    ) -> Stop {
        if self.holds || replay.as_ref().is_some_and(|replay| replay.pending() > 0) {
            let repeated = self.repeat(replay.as_deref_mut());
            self.note_held(association);
            if let Err(error) = repeated {
                return self.on_write_error(error);
            }
        }
        // An answer must not overtake a completion, which takes an exact count of what is acknowledged.
        let may_defer = may_defer && !self.is_layered;
        if association.sender().must_catch_up() {
            self.catch_up(association, replay.as_deref_mut(), pools, events);
        }
        let mut allowance = TURN_WRITE;
        loop {
            let mut gather = Gather::default();
            association.poll_transmit(&mut gather, pools, events);
            if gather.is_empty() {
                drop(gather);
                // A fence may be waiting for a deferred write.
                match self.catch_up(association, replay.as_deref_mut(), pools, events) {
                    true => continue,
                    false => return Stop::Idle,
                }
            } else if allowance == 0 {
                return Stop::Yield;
            }
            let count = match self.stream.send(&gather) {
                Ok(count) => count,
                Err(error) => return self.on_write_error(error),
            };
            drop(gather);
            if self.is_layered {
                self.note_held(association);
            }
            if count >= BULK && association.sender().log().has_payload_of(BULK) {
                self.bulk = self.bulk.saturating_add(count as u32);
            }
            allowance = allowance.saturating_sub(count.max(1));
            match &mut replay {
                None => association.handle_sent(count, pools, events),
                Some(replay) => Recorder::new(&*self.stream, replay).on_write(
                    association,
                    (count, may_defer),
                    pools,
                    events,
                ),
            }
            if !association.has_output() {
                return Stop::Idle;
            }
        }
    }

    /// Accounts for the deferred writes, and returns whether there were any.
    fn catch_up(
        &self,
        association: &mut Association,
        replay: Option<&mut Replay>,
        pools: &mut Pools,
        events: &mut impl Events,
    ) -> bool {
        let replay = replay.filter(|_| association.sender().log().deferred() > 0);
        let recorder = replay.map(|replay| Recorder::new(&*self.stream, replay));
        (recorder.map(|all| all.catch_up(association, Buffers::Lent, pools, events))).is_some()
    }

    fn note_held(&mut self, association: &mut Association) {
        self.holds = self.stream.held() > 0;
        association.sender_mut().set_held(self.holds);
    }

    /// Writes what has been written before: to its own stream, or to an earlier connection.
    fn repeat(&mut self, mut replay: Option<&mut Replay>) -> io::Result<()> {
        self.stream.flush()?;
        while let Some(replay) = replay.as_deref_mut().filter(|replay| replay.pending() > 0) {
            let mut gather = Gather::default();
            replay.gather(&mut gather);
            let count = self.stream.send(&gather)?;
            drop(gather);
            replay.handle_sent(count);
        }
        Ok(())
    }

    fn on_write_error(&mut self, error: io::Error) -> Stop {
        if error.kind() == ErrorKind::WouldBlock {
            self.is_writable = false;
            return Stop::Blocked;
        }
        (self.state, self.is_hung_up, self.is_readable) = (State::Broken(error.into()), true, true);
        Stop::Yield
    }
}

/// Lanes.
impl Connection {
    #[inline(always)]
    pub fn bundle(&self) -> Option<&Bundle> {
        self.stream.bundle()
    }

    #[inline(always)]
    pub fn bundle_mut(&mut self) -> Option<&mut Bundle> {
        self.stream.bundle_mut()
    }

    /// The sockets that neither side has begun to close, or 1.
    pub fn streams(&self) -> usize {
        let lanes = self.bundle().into_iter().flat_map(Bundle::lanes);
        lanes.filter(|lane| lane.is_live()).count().max(1)
    }

    /// How many of this host's addresses those sockets have, or 1.
    pub fn cards(&self) -> usize {
        let lanes = self.bundle().into_iter().flat_map(Bundle::lanes);
        let local = |lane: &Lane| Some(lane.stream().local_addr().ok()?.ip());
        let addresses = lanes.filter(|lane| lane.is_live()).filter_map(local);
        BTreeSet::from_iter(addresses).len().max(1)
    }

    #[inline(always)]
    pub fn bulk(&self) -> u32 {
        self.bulk
    }

    pub fn take_bulk(&mut self) -> u32 {
        std::mem::take(&mut self.bulk)
    }

    /// Whether it may get another lane.
    pub fn is_up(&self) -> bool {
        matches!(self.state, State::Established) && !self.is_hung_up
    }

    /// For a registered connection whose request to join has been answered.
    pub fn into_lane(self, role: Role, rail: u8, census: Arc<()>) -> Option<Lane> {
        let (stream, registration) = self.stream.into_single()?;
        Some(Lane::new((stream, registration?), role, rail, Some(census)))
    }

    /// It must be registered. If it has one socket, that is on `rail` and starts the `new` bundle.
    pub fn add_lane(&mut self, lane: Lane, (new, rail): (Bundle, u8)) {
        self.stream.widen(new, lane.role(), rail);
        if let Some(bundle) = self.stream.bundle_mut() {
            bundle.add(lane);
            (self.is_layered, self.is_readable, self.is_writable) = (true, true, true);
        }
    }

    /// Sees to its lanes, and returns whether that shows that it has hung up.
    #[inline(never)]
    fn tend(&mut self) -> bool {
        let Some(bundle) = self.stream.bundle_mut() else {
            return false;
        };
        bundle.tend();
        let is_news = bundle.is_hung_up() && !std::mem::replace(&mut self.is_hung_up, true);
        // Reading may have made a lane usable.
        (self.is_readable, self.is_writable) = (self.is_readable || is_news, true);
        is_news
    }

    /// Goes back to one socket if it can, and then returns the rail of that.
    pub fn narrow(&mut self) -> Option<u8> {
        let rail = self.stream.narrow()?;
        self.is_layered = self.stream.cipher().is_some();
        Some(rail)
    }
}

/// The end.
impl Connection {
    /// Why it has hung up, without reading up to there.
    pub fn failure(&mut self) -> Fault {
        if let Some(error) = self.stream.take_error() {
            self.state = State::Broken(error.into());
        }
        match self.state {
            State::Broken(fault) => fault,
            _ => Fault::Closed,
        }
    }

    /// How much has arrived that `association` does not have. A layered stream cannot count that,
    /// so it hands it over.
    pub fn arrived(&mut self, association: &mut Association) -> usize {
        if self.is_layered {
            self.assume_readable(false);
            if self.salvage(association).is_ok() {
                return 0;
            }
        }
        self.stream.unread()
    }

    /// Acknowledges nothing more, so that the peer keeps all that a salvage does not get.
    pub fn freeze(&mut self) {
        self.stream.freeze();
    }

    /// Gives `association` all that has arrived, even if it is paused.
    pub fn salvage(&mut self, association: &mut Association) -> Result<(), Errno> {
        let count @ 1.. = self.stream.unread() else {
            return Ok(());
        };
        association.parser_mut().salvage(count, |bytes| {
            let end = bytes.len() + count;
            while let left @ 1.. = end - bytes.len()
                && let Ok(1..) =
                    (self.stream).recv(Scatter::new(Target::Bytes(bytes), left, &mut []))
            {
            }
        })
    }

    /// Ends it in a way that lets the peer resume.
    pub fn reset(&mut self) {
        self.stream.reset();
    }

    /// Tells the peer not to wait for our answers. This direction may have been cut off anywhere.
    pub fn shut_down_write(&mut self) {
        self.stream.finish();
    }

    /// Ends this direction in good order.
    pub fn finish(&mut self) {
        if let State::Established = self.state {
            self.stream.finish();
            self.state = State::Finished;
        }
    }

    #[inline(always)]
    pub fn is_finished(&self) -> bool {
        matches!(self.state, State::Finished)
    }

    /// Whether the peer's host has all that has been written.
    pub fn is_delivered(&self) -> bool {
        self.stream.transit() == Transit::Delivered
    }

    /// Whether closing the socket as it is could reset the peer, which would then lose messages:
    /// because input is unread, or because more `may_come`.
    pub fn would_reset(&self, may_come: bool) -> bool {
        may_come || self.stream.unread() > 0
    }

    /// Makes sure that closing the socket does not.
    pub fn prevent_reset(&mut self, may_come: bool) {
        match may_come {
            true => self.stream.ignore_input(),
            false => self.stream.discard_input(),
        }
    }
}
