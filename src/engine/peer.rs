//! A peer: one association, the connections that carry it, and its timers.
//!
//! An address has at most one active peer. Others may be draining or lingering beside it.

use std::io;
use std::time::Duration;

use smallvec::SmallVec;

use super::burst::Burst;
use super::connection::{ConnRequest, Connection, Stop};
use super::dialer::{Dialer, Progress};
use super::endpoint::CmEvent;
use super::keys::Token;
use super::log;
use super::resources::Resources;
use super::timer::{PeerTimer, Timer};
use crate::addr::Addr;
use crate::error::Errno;
use crate::mem::heap;
use crate::net::{Event, Stream, Time, Transit};
use crate::proto::{
    Association, AssociationKey, EndpointKey, Fault, MIN_READ_AHEAD, ReleaseCause, SharedKey,
};
use crate::wire::frame::MAX_HEADER_SIZE;
use crate::wire::hello::{Hello, Kind, RdmData};

/// The pause between two rechecks is an eighth of the wait so far, within these.
const RECHECK_PAUSES: (Duration, Duration) =
    (Duration::from_micros(200), Duration::from_millis(50));
/// How long a connection in doubt is probed for.
const PROBE_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The endpoint's new operations to this address come here.
    Active(EndpointKey),
    /// They do not, so it only carries the peer's operations.
    Inbound(EndpointKey),
    /// It finishes what is under way and then closes, within the linger time.
    Draining(EndpointKey),
    /// Its endpoint has gone. It delivers what is owed and then closes, within the linger time.
    Lingering,
    /// Its owner removes it.
    Closed,
}

/// Why a peer closes, which decides how.
#[derive(Clone, Copy, Debug)]
pub enum Close<'a> {
    /// The application has removed its address. It drains.
    AddressRemoved,
    /// The application has closed or shut down the endpoint, or exits. It lingers.
    Released(ReleaseCause),
    /// The peer has gone or restarted. Sending fails, and what it has sent is still read.
    PeerGone,
    /// The linger time is over. The kernel gets what it will take, and goes on alone.
    LingerExpired,
    /// The peer has rejected our request, with this data.
    Rejected(&'a [u8]),
    /// Everything under way fails at once.
    Fault(Fault),
}

pub struct Peer {
    key: AssociationKey,
    phase: Phase,
    association: Association,
    /// The first carries the association, and is replaced with each attempt to connect. A second is
    /// the peer's crossed request, which gets its answer once ours has.
    connections: SmallVec<[Connection; 1]>,
    /// `Some` until a connection that we dial, or the peer's instead, is established.
    dialer: Option<Box<Dialer>>,
    /// What an RDM peer has said about itself.
    identity: Option<RdmData>,
    deadlines: [Option<Time>; PeerTimer::ALL.len()],
    /// When it began to wait for what it rechecks.
    waiting_since: Time,
    burst: Burst,
    /// It is on the reactor's ready list.
    is_ready: bool,
    /// The reactor counts it as urgent.
    is_urgent: bool,
}

/// State and queries.
impl Peer {
    /// The caller goes on with [`Self::prepare_dial`] or [`Self::accept`].
    pub fn new(key: AssociationKey, endpoint: EndpointKey, association: Association) -> Self {
        Self {
            key,
            phase: Phase::Inbound(endpoint),
            association,
            connections: SmallVec::new(),
            dialer: None,
            identity: None,
            deadlines: Default::default(),
            waiting_since: Time::ZERO,
            burst: Burst::default(),
            is_ready: false,
            is_urgent: false,
        }
    }

    #[inline(always)]
    pub fn key(&self) -> AssociationKey {
        self.key
    }

    pub fn addr(&self) -> Addr {
        self.association.receiver().peer()
    }

    #[inline(always)]
    pub fn association(&self) -> &Association {
        &self.association
    }

    #[inline(always)]
    pub fn association_mut(&mut self) -> &mut Association {
        &mut self.association
    }

    #[inline(always)]
    pub fn connection(&self) -> Option<&Connection> {
        self.connections.first()
    }

    #[inline(always)]
    pub fn dialer(&self) -> Option<&Dialer> {
        self.dialer.as_deref()
    }

    pub fn identity(&self) -> Option<RdmData> {
        self.identity
    }

    #[inline(always)]
    pub fn burst_mut(&mut self) -> &mut Burst {
        &mut self.burst
    }

    pub fn endpoint(&self) -> Option<EndpointKey> {
        match self.phase {
            Phase::Active(key) | Phase::Inbound(key) | Phase::Draining(key) => Some(key),
            Phase::Lingering | Phase::Closed => None,
        }
    }

    #[inline(always)]
    pub fn is_active(&self) -> bool {
        matches!(self.phase, Phase::Active(_))
    }

    #[inline(always)]
    pub fn is_closing(&self) -> bool {
        matches!(self.phase, Phase::Draining(_) | Phase::Lingering)
    }

    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    #[inline(always)]
    pub fn is_writable(&self) -> bool {
        self.connection().is_some_and(Connection::is_writable)
    }

    /// Whether closing it now could lose something that the application or the peer counts on.
    pub fn is_delivering(&self) -> bool {
        let association = &self.association;
        let is_busy = |connection: &Connection| {
            association.has_output()
                || !connection.is_delivered()
                || connection.would_reset(association.sender().c_peer_may_answer())
        };
        association.owes() || (self.dialer.is_none() && self.connection().is_some_and(is_busy))
    }

    /// Makes the endpoint's new operations to this address come here.
    pub fn activate(&mut self, res: &mut Resources) {
        if let Phase::Inbound(key) = self.phase {
            self.phase = Phase::Active(key);
            if let Some(table) = res.endpoints[key].table() {
                table.activate(self.addr(), self.key);
            }
        }
    }

    /// Stops new operations from coming here. `loss` is the error if the connection has failed.
    fn deactivate(&mut self, loss: Option<Errno>, res: &mut Resources) {
        if let Phase::Active(key) = self.phase {
            self.phase = Phase::Inbound(key);
            if let Some(table) = res.endpoints[key].table() {
                let is_firewalled = self.identity.is_some_and(|identity| identity.firewalled);
                table.deactivate(self.addr(), is_firewalled, loss);
            }
        }
    }
}

/// Moving bytes.
impl Peer {
    #[inline]
    pub fn note(&mut self, event: &Event, res: &mut Resources) {
        if let Some(connection) = self.connections.first_mut() {
            connection.note(event);
        }
        self.make_ready(res);
    }

    fn make_ready(&mut self, res: &mut Resources) {
        if !std::mem::replace(&mut self.is_ready, true) {
            res.reactor.push_ready(self.key);
        }
    }

    /// Its turn on the ready list has come.
    #[inline]
    pub fn on_ready(&mut self, res: &mut Resources) {
        self.is_ready = false;
        self.service(res);
    }

    pub fn detach(&mut self) {
        self.connections.iter_mut().for_each(Connection::deregister);
    }

    /// The poller then announces whatever has happened meanwhile.
    pub fn attach(&mut self, res: &mut Resources) {
        if let Some(connection) = self.connections.first_mut()
            && let Err(error) = connection.register(Token::Peer(self.key.slot), &res.reactor)
        {
            self.close(Close::Fault(error.into()), res);
        }
    }

    /// Reads without having been told that there is something.
    #[inline(always)]
    pub fn read_now(&mut self, res: &mut Resources) {
        if let Some(connection) = self.connections.first_mut() {
            connection.assume_readable();
        }
        self.service_inline(res);
    }

    /// Reads and writes what it can.
    pub fn service(&mut self, res: &mut Resources) {
        self.service_inline(res);
    }

    #[inline(always)]
    fn service_inline(&mut self, res: &mut Resources) {
        if self.dialer.is_some() {
            return self.advance_handshake(res);
        }
        if let Some(connection) = self
            .connections
            .first_mut()
            .filter(|connection| connection.is_readable())
        {
            if res.read_ahead.is_empty() {
                let size = res.settings.prefetch_rbuf_size.max(MAX_HEADER_SIZE);
                res.read_ahead = heap::zeroed(size).unwrap_or_else(|_| vec![0; MIN_READ_AHEAD]);
            }
            let association = &mut self.association;
            let before = association.parser().received();
            let stop = connection.read(
                association,
                &mut res.read_ahead,
                &mut res.pools,
                &mut res.endpoints,
            );
            if association.parser().received() != before {
                res.reactor
                    .note_input(self.key, association.parser().is_bulk());
                if association.is_throttled() {
                    self.waiting_since = res.reactor.turned();
                }
            }
            match stop {
                Err(fault) => return self.on_end_of_input(fault, res),
                Ok(Stop::Yield) => self.make_ready(res),
                Ok(Stop::Idle) if connection.is_hung_up() => {
                    // The end of the stream may be a long way off, unless the payload is cut short.
                    let is_cut_short =
                        association.parser().missing() > connection.stream().unread();
                    return self.close(
                        if is_cut_short {
                            Close::Fault(Fault::Closed)
                        } else {
                            Close::PeerGone
                        },
                        res,
                    );
                }
                Ok(Stop::Idle | Stop::Blocked) => {}
            }
        }
        self.flush(res);
    }

    /// The end of a MSG connection cancels receives. That must not overtake what the peer had sent
    /// on its other connections, so it is reported after one more poll.
    fn on_end_of_input(&mut self, fault: Fault, res: &mut Resources) {
        let is_msg = self
            .endpoint()
            .is_some_and(|key| !res.endpoints[key].is_rdm());
        match is_msg && fault.errno() == Errno::CONNRESET {
            true => res.reactor.close_after_poll(self.key, fault),
            false => self.close(Close::Fault(fault), res),
        }
    }

    /// Writes what it can, and sees to whatever that or a read has left waiting.
    #[inline(always)]
    pub fn flush(&mut self, res: &mut Resources) {
        if self.association.has_output()
            || self.is_closing()
            || self.needs_recheck()
            || self.is_urgent != self.association.sender().is_urgent()
        {
            self.flush_now(res);
        }
    }

    fn flush_now(&mut self, res: &mut Resources) {
        if self.dialer.is_none() {
            self.write(res);
            if self.is_closing() {
                self.finish_if_done(res);
            }
            if !self.is_closed()
                && self.needs_recheck()
                && self.deadline(PeerTimer::Recheck).is_none()
            {
                self.waiting_since = res.reactor.now();
                self.set_timer(
                    PeerTimer::Recheck,
                    Some(self.waiting_since + RECHECK_PAUSES.0),
                    res,
                );
            }
        }
        self.update_urgency(res);
    }

    #[inline(always)]
    fn write(&mut self, res: &mut Resources) {
        self.burst.on_flush();
        let (Some(connection), association) = (self.connections.first_mut(), &mut self.association)
        else {
            return;
        };
        let (mut has_more, is_writing) =
            (false, connection.can_write() && association.has_output());
        if is_writing {
            let was_paused = association.is_paused(&res.pools);
            let stop = connection.write(association, &mut res.pools, &mut res.endpoints);
            has_more = stop == Stop::Yield || (was_paused && !association.is_paused(&res.pools));
        }
        let sender = association.sender_mut();
        if let withheld @ 1.. = sender.queues().withheld().len() {
            let at_risk = if sender.expects_control_frame() {
                connection.stream().unsent()
            } else {
                0
            };
            sender.confirm(at_risk, &mut res.pools.tx, &mut res.endpoints);
            if sender.queues().withheld().len() < withheld {
                self.waiting_since = res.reactor.turned();
                // A fence may have waited for them.
                has_more |= association.has_output();
            }
        }
        if has_more {
            self.make_ready(res);
        }
        if is_writing && self.deadline(PeerTimer::Liveness).is_none() {
            self.watch_liveness(res.reactor.turned(), res);
        }
    }

    /// Tells the reactor whether this peer needs the thread if the application makes no call.
    #[inline(always)]
    pub fn update_urgency(&mut self, res: &mut Resources) {
        let is_urgent = self.is_closing() || self.association.sender().is_urgent();
        res.reactor.set_urgent(&mut self.is_urgent, is_urgent);
    }
}

/// Timers.
impl Peer {
    #[inline(always)]
    fn deadline(&self, timer: PeerTimer) -> Option<Time> {
        self.deadlines[timer as usize]
    }

    fn set_timer(&mut self, timer: PeerTimer, time: Option<Time>, res: &mut Resources) {
        let slot = &mut self.deadlines[timer as usize];
        res.reactor
            .set_timer(slot, Timer::Peer(self.key.slot, timer), time);
    }

    pub fn on_timer(&mut self, timer: PeerTimer, res: &mut Resources) {
        self.deadlines[timer as usize] = None;
        match timer {
            PeerTimer::Redial => self.dial(res),
            PeerTimer::Connect => match self.dialer().map(Dialer::deadline) {
                // A later post has moved it.
                Some(deadline) if res.reactor.now() < deadline => {
                    self.set_timer(timer, Some(deadline), res)
                }
                _ => self.on_attempt_failed(Errno::TIMEDOUT.into(), res),
            },
            PeerTimer::Liveness => self.check_liveness(res),
            PeerTimer::Probe => self
                .connections
                .iter_mut()
                .take(1)
                .for_each(|connection| connection.set_probing(false)),
            PeerTimer::Linger => self.close(Close::LingerExpired, res),
            PeerTimer::Recheck => self.recheck(res),
        }
    }

    /// Looks later whether the peer's host has acknowledged what was sent at `time`.
    fn watch_liveness(&mut self, time: Time, res: &mut Resources) {
        let deadline = res.settings.keepalive_timeout.map(|limit| time + limit / 4);
        self.set_timer(PeerTimer::Liveness, deadline, res);
    }

    /// Keepalive probes cover only connections that have nothing in transit.
    fn check_liveness(&mut self, res: &mut Resources) {
        let transit = self
            .connection()
            .map(|connection| connection.stream().transit());
        match transit.zip(res.settings.keepalive_timeout) {
            Some((Transit::Unanswered(time), limit)) if time >= limit => {
                self.close(Close::Fault(Errno::TIMEDOUT.into()), res)
            }
            Some((Transit::Delivered, _)) | None => {}
            Some((_, limit)) => self.set_timer(
                PeerTimer::Liveness,
                Some(res.reactor.turned() + limit / 8),
                res,
            ),
        }
    }

    /// The peer asks for a new connection although this one seems alive. If its host has forgotten
    /// this one, a keepalive probe draws the reset that makes way for the next request. A frame
    /// would draw one from a live host too, if the socket there has been closed.
    pub fn probe(&mut self, res: &mut Resources) {
        if self.deadline(PeerTimer::Probe).is_none()
            && let Some(connection) = self.connections.first_mut()
        {
            connection.set_probing(true);
            self.set_timer(PeerTimer::Probe, Some(res.reactor.now() + PROBE_TIME), res);
        }
    }

    #[inline(always)]
    fn needs_recheck(&self) -> bool {
        !self.association.sender().queues().withheld().is_empty()
            || self.association.is_throttled()
            || self.association.receiver().has_unanswered()
            || (self.phase == Phase::Lingering
                && self.connection().is_some_and(Connection::is_finished))
    }

    fn recheck(&mut self, res: &mut Resources) {
        if self.needs_recheck() {
            self.association
                .receiver_mut()
                .answer_again(&mut res.pools.rx);
            let (now, (shortest, longest)) = (res.reactor.now(), RECHECK_PAUSES);
            let pause = (now.saturating_sub(self.waiting_since) / 8).clamp(shortest, longest);
            self.set_timer(PeerTimer::Recheck, Some(now + pause), res);
            self.service(res);
        }
    }

    /// The process has just `waited` for other engines, since `start`. That counts towards the linger
    /// time if this peer's data was already on its way then.
    pub fn count_wait(&mut self, start: Time, waited: Duration, res: &mut Resources) {
        if self.burst.last_post() < start {
            let deadline = self.deadline(PeerTimer::Linger);
            self.set_timer(
                PeerTimer::Linger,
                deadline.map(|deadline| deadline.saturating_sub(waited)),
                res,
            );
        }
    }
}

/// Connecting.
impl Peer {
    /// Makes it a peer that we dial, without starting an attempt.
    pub fn prepare_dial(&mut self, dialer: Dialer) {
        self.dialer = Some(Box::new(dialer));
    }

    /// A transmit has been posted at `now`, with no connection established.
    pub fn on_early_post(&mut self, now: Time, res: &mut Resources) {
        if let (Some(dialer), (1, _)) = (
            &mut self.dialer,
            self.association.sender().queues().depths(),
        ) {
            dialer.set_deadline(now + res.settings.connect_timeout);
        }
        self.burst.set_last_post(now);
        self.update_urgency(res);
        if self.connections.is_empty() && self.deadline(PeerTimer::Redial).is_none() {
            self.dial(res);
        }
    }

    fn dial(&mut self, res: &mut Resources) {
        if let Some(stream) = self.dialer().map(|dialer| dialer.dial(&res.reactor)) {
            self.attempt(stream, res);
        }
    }

    /// Starts an attempt with a stream that is connecting.
    pub fn attempt(&mut self, stream: io::Result<Box<dyn Stream>>, res: &mut Resources) {
        let Some(dialer) = &self.dialer else {
            return;
        };
        match stream
            .and_then(|stream| dialer.start(stream, Token::Peer(self.key.slot), &res.reactor))
        {
            Ok(connection) => {
                let deadline = dialer.attempt_deadline(res.reactor.now());
                self.connections.push(connection);
                self.set_timer(PeerTimer::Connect, Some(deadline), res);
                self.advance_handshake(res);
            }
            Err(error) => self.on_attempt_failed(error.into(), res),
        }
    }

    fn advance_handshake(&mut self, res: &mut Resources) {
        let (Some(dialer), Some(connection)) = (&self.dialer, self.connections.first_mut()) else {
            return;
        };
        let was_connecting = connection.handshaking_since().is_none();
        match dialer.advance(connection, &res.reactor) {
            // A peer that is there but does not poll is waited for.
            Progress::Waiting => {
                if let Some(since) = connection.handshaking_since().filter(|_| was_connecting) {
                    self.set_timer(PeerTimer::Connect, None, res);
                    self.watch_liveness(since, res);
                }
            }
            Progress::Accepted(response, identity) => {
                let key = dialer.key();
                if let Some(endpoint) = self.endpoint() {
                    res.endpoints[endpoint].notify(CmEvent::Connected(&response.payload));
                }
                self.open(&response, identity, key, res);
            }
            Progress::Rejected(rejection) => self.close(Close::Rejected(&rejection.payload), res),
            Progress::Failed(fault) => self.on_attempt_failed(fault, res),
            Progress::Violated(violation) => self.close(Close::Fault(violation.into()), res),
        }
    }

    fn on_attempt_failed(&mut self, fault: Fault, res: &mut Resources) {
        let rival = self
            .connections
            .drain(self.connections.len().min(1)..)
            .find_map(Connection::into_request);
        res.conn_requests.extend(self.endpoint().zip(rival));
        let since = self.connection().and_then(Connection::handshaking_since);
        let (now, has_work) = (
            res.reactor.now(),
            self.association.sender().queues().has_pending(),
        );
        match self
            .dialer
            .as_mut()
            .map(|dialer| dialer.on_failure(fault, since, now, has_work))
        {
            Some(Ok(next)) => {
                self.connections.clear();
                for timer in [PeerTimer::Connect, PeerTimer::Liveness, PeerTimer::Probe] {
                    self.set_timer(timer, None, res);
                }
                self.set_timer(PeerTimer::Redial, Some(next), res);
            }
            Some(Err(fault)) => self.close(Close::Fault(fault), res),
            None => {}
        }
    }

    /// Keeps the peer's crossed request until our own has had its answer.
    pub fn defer(&mut self, request: ConnRequest, res: &mut Resources) {
        self.connections.truncate(1);
        self.connections.push(request.into_connection());
        self.probe(res);
    }

    /// Answers the peer's request with `data`, and goes on over that connection in place of any
    /// other. If that fails, nothing has changed. Call [`Self::open`] next.
    pub fn accept(
        &mut self,
        request: ConnRequest,
        data: &[u8],
        res: &mut Resources,
    ) -> io::Result<(Hello, Option<SharedKey>)> {
        let response = Hello::new(
            Kind::Response,
            self.association.offer(request.hello().extension.features),
            data,
        );
        let (connection, requester) =
            request.accept(&response, Token::Peer(self.key.slot), &res.reactor)?;
        if let Some(endpoint) = self.endpoint() {
            (connection.stream()).tune(res.endpoints[endpoint].options().tuning);
        }
        self.connections.clear();
        self.connections.push(connection);
        Ok((requester.request, requester.key))
    }

    /// The handshake is over. `hello` is the peer's part of it, and `key` what it has proved. An RDM
    /// peer has an `identity`, whose version is that of the response.
    pub fn open(
        &mut self,
        hello: &Hello,
        identity: Option<RdmData>,
        key: Option<SharedKey>,
        res: &mut Resources,
    ) {
        (self.dialer, self.identity) = (None, identity);
        self.connections.truncate(1);
        self.connections.shrink_to_fit();
        let rendezvous = identity.is_some_and(|identity| identity.version == RdmData::NEGOTIATED);
        self.association
            .open(hello, rendezvous, key, &mut res.pools);
        tracing::info!(
            "connected with {}, extensions: {}",
            self.addr(),
            self.association.receiver().is_extended()
        );
        // Our response may be in transit still.
        self.watch_liveness(res.reactor.now(), res);
        self.set_timer(PeerTimer::Redial, None, res);
        self.set_timer(PeerTimer::Connect, None, res);
        self.update_urgency(res);
        // Reading first would only show that the peer has gone, which a recent poll rules out. And
        // one that has finished its side still reads what a lingering peer owes.
        let is_there = !res.reactor.is_stale(res.reactor.now())
            && !self.connection().is_some_and(Connection::is_hung_up);
        if is_there || self.phase == Phase::Lingering {
            self.flush(res);
        }
        self.service(res);
    }
}

/// Closing.
impl Peer {
    /// The one way to close. Unless that leaves it closed, later turns and timers finish the job.
    pub fn close(&mut self, reason: Close<'_>, res: &mut Resources) {
        match reason {
            _ if self.is_closed() => {}
            Close::AddressRemoved => {
                self.deactivate(None, res);
                self.linger(
                    self.endpoint().map_or(Phase::Lingering, Phase::Draining),
                    res,
                );
            }
            Close::Released(cause) => self.release(cause, res),
            Close::PeerGone => {
                self.deactivate(Some(Errno::CONNRESET), res);
                let was_paused = self.association.is_paused(&res.pools);
                self.association
                    .stop_sending(Errno::CONNRESET, &mut res.pools, &mut res.endpoints);
                self.connections
                    .iter_mut()
                    .for_each(Connection::shut_down_write);
                if was_paused && !self.association.is_paused(&res.pools) {
                    self.make_ready(res);
                }
                self.flush(res);
            }
            Close::LingerExpired => self.expire(res),
            Close::Rejected(data) => self.abort(Errno::CONNREFUSED.into(), data, res),
            Close::Fault(fault) => self.abort(fault, &[], res),
        }
    }

    /// Enters a `phase` that lasts for at most the linger time.
    fn linger(&mut self, phase: Phase, res: &mut Resources) {
        self.phase = phase;
        if self.deadline(PeerTimer::Linger).is_none() {
            self.set_timer(
                PeerTimer::Linger,
                Some(res.reactor.now() + res.settings.linger),
                res,
            );
        }
        self.flush(res);
    }

    fn release(&mut self, cause: ReleaseCause, res: &mut Resources) {
        self.deactivate(None, res);
        if cause == ReleaseCause::Close {
            self.flush(res);
        }
        if self.is_closed() {
            return;
        } else if let Some(endpoint) = self.endpoint() {
            res.endpoints[endpoint].remove_peer(self.key);
        }
        self.phase = Phase::Lingering;
        let dropped = self
            .association
            .release_endpoint(cause, &mut res.pools, &mut res.endpoints);
        if dropped > 0 {
            tracing::warn!(
                "dropping {dropped} injects to {}, which were behind a transfer that had not completed",
                self.addr()
            );
        }
        if self.dialer.is_none() || self.association.owes() {
            // It may have been stalled.
            res.pools.rx.waiters.wake(self.key);
            self.linger(Phase::Lingering, res);
        } else {
            self.abort(Errno::CANCELED.into(), &[], res);
        }
    }

    /// Ends our direction once all is sent. With an endpoint it then reads on until the peer closes
    /// too, and without one it closes once the peer's host has everything.
    fn finish_if_done(&mut self, res: &mut Resources) {
        let (Some(connection), association) = (self.connections.first_mut(), &mut self.association)
        else {
            return;
        };
        let is_done = match self.phase {
            Phase::Lingering => !association.has_output() && !association.owes(),
            _ => association.is_settled(),
        };
        if is_done && !connection.is_finished() {
            association.stop_sending(Errno::CANCELED, &mut res.pools, &mut res.endpoints);
            connection.finish();
        }
        if self.phase == Phase::Lingering && connection.is_finished() && connection.is_delivered() {
            connection.prevent_reset(association.sender().c_peer_may_answer());
            self.abort(Fault::Closed, &[], res);
        }
    }

    fn expire(&mut self, res: &mut Resources) {
        if self.phase == Phase::Lingering {
            self.association.release_endpoint(
                ReleaseCause::Expiry,
                &mut res.pools,
                &mut res.endpoints,
            );
            if self.dialer.is_none() {
                self.write(res);
            }
        }
        if self.association.has_output() || self.association.owes() {
            tracing::warn!(
                "closing before {} has taken all that was sent; FI_TCP_LINGER sets how long to wait",
                self.addr()
            );
        }
        if let Some(connection) = self.connections.first_mut() {
            connection.prevent_reset(true);
        }
        self.abort(Errno::CANCELED.into(), &[], res);
    }

    /// Fails everything and closes the sockets. `data` is what came with a rejection.
    fn abort(&mut self, fault: Fault, data: &[u8], res: &mut Resources) {
        let is_open = self.dialer.is_none();
        let has_answered = is_open
            || self
                .connection()
                .and_then(Connection::handshaking_since)
                .is_some();
        let error = match fault.errno() {
            Errno::TIMEDOUT if has_answered => Errno::HOSTUNREACH,
            error => error,
        };
        log::association_ended(&self.association, is_open, fault, error);
        self.deactivate(Some(error), res);
        for timer in PeerTimer::ALL {
            self.set_timer(timer, None, res);
        }
        res.reactor.set_urgent(&mut self.is_urgent, false);
        self.association
            .abort(error, &mut res.pools, &mut res.endpoints);
        if let Some(key) = self.endpoint() {
            res.endpoints[key].remove_peer(self.key);
            if !res.endpoints[key].is_rdm() {
                res.disconnect(
                    key,
                    if is_open {
                        CmEvent::Shutdown
                    } else {
                        CmEvent::Failed(error, data)
                    },
                );
            }
        }
        (self.phase, self.dialer) = (Phase::Closed, None);
        self.connections.clear();
    }
}
