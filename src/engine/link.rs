//! What carries an association: its connection, and the means to get the first one and the next.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use smallvec::SmallVec;

use super::connection::Connection;
use super::contest::Contest;
use super::dialer::{Dialer, Progress, REFUSAL_LIMIT, time_for_rails};
use super::keys::Token;
use super::lanes::{self, Lanes};
use super::request::ConnRequest;
use super::resources::{Resources, Task};
use super::route::Reach;
use super::session::Session;
use super::striping::Striping;
use super::suspicion::Suspicion;
use super::timer::{LinkTimer, PeerTimer, Timer};
use crate::error::Errno;
use crate::mem::Pool;
use crate::net::{Event, Stream, Time, Transit};
use crate::proto::{Association, AssociationSlot, Existing, Fault, Replay, SharedKey, Side};
use crate::transport::Bundle;
use crate::wire::hello::{Hello, Kind, RdmData};

/// How long a connection in doubt is probed for.
const PROBE_TIME: Duration = Duration::from_secs(3);
/// The longest pause between two looks at bytes in transit: with a session, which then frees its
/// copies of them, and without.
const LOOKS: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(4));
/// A session is not resumed while broken connections have left it more unused bytes than this.
const MAX_SALVAGE: usize = 16 << 20;

/// What the owner of a link has to act on.
pub enum News {
    /// The peer has accepted our first request with this response, and has proved this key.
    Opened(Hello, Option<SharedKey>),
    /// A new connection carries the session. It is false if the peer lacks bytes that are not here.
    Resumed(bool),
    /// A MSG peer has refused.
    Rejected(Hello),
    /// There will be no other attempt.
    Failed(Fault),
    /// The connection has gone unanswered for this long, and is of no more use.
    Silent(Duration),
}

pub struct Link {
    slot: AssociationSlot,
    /// The first carries the association, and is replaced with each attempt to connect. A second is
    /// the peer's crossed request, which gets its answer once ours has.
    connections: SmallVec<[Connection; 1]>,
    /// `Some` until a connection that we dial, or the peer's instead, is established.
    dialer: Option<Box<Dialer>>,
    /// What an RDM peer has said about itself.
    identity: Option<RdmData>,
    session: Option<Box<Session>>,
    suspicion: Option<Box<Suspicion>>,
    striping: Option<Box<Striping>>,
    /// It ends with the probing.
    contest: Option<Box<Contest>>,
    /// The serial of the newest transmit when the present attempt began, and the last that failed.
    posted: (u64, u64),
    deadlines: [Option<Time>; LinkTimer::ALL.len()],
}

/// State and queries.
impl Link {
    pub fn new(slot: AssociationSlot) -> Self {
        Self {
            slot,
            connections: SmallVec::new(),
            dialer: None,
            identity: None,
            session: None,
            suspicion: None,
            striping: None,
            contest: None,
            posted: (0, 0),
            deadlines: Default::default(),
        }
    }

    #[inline(always)]
    pub fn connection(&self) -> Option<&Connection> {
        self.connections.first()
    }

    #[inline(always)]
    pub fn connection_mut(&mut self) -> Option<&mut Connection> {
        self.connections.first_mut()
    }

    /// The connection, and where to keep what is written to it.
    #[inline(always)]
    pub fn output(&mut self) -> Option<(&mut Connection, Option<&mut Replay>)> {
        let replay = self.session.as_deref_mut().map(Session::replay_mut);
        Some((self.connections.first_mut()?, replay))
    }

    #[inline(always)]
    pub fn dialer(&self) -> Option<&Dialer> {
        self.dialer.as_deref()
    }

    pub fn dialer_mut(&mut self) -> Option<&mut Dialer> {
        self.dialer.as_deref_mut()
    }

    pub fn identity(&self) -> Option<RdmData> {
        self.identity
    }

    pub fn session(&self) -> Option<&Session> {
        self.session.as_deref()
    }

    pub fn session_mut(&mut self) -> Option<&mut Session> {
        self.session.as_deref_mut()
    }

    pub fn is_resumable(&self) -> bool {
        self.session().is_some_and(Session::is_resumable)
    }

    /// Whether it is between two connections.
    #[inline(always)]
    pub fn is_resuming(&self) -> bool {
        self.dialer.is_some() && self.identity.is_some()
    }

    /// Whether the first handshake is over.
    pub fn is_open(&self) -> bool {
        self.dialer.is_none() || self.is_resuming()
    }

    /// The bytes of earlier connections that this one has yet to take.
    #[inline(always)]
    pub fn to_repeat(&self) -> usize {
        (self.session()).map_or(0, |session| session.replay().pending())
    }

    #[inline(always)]
    pub fn is_bundle(&self) -> bool {
        self.connection().is_some_and(|it| it.bundle().is_some())
    }

    /// Whether the kernel lacks bytes that count as written.
    #[inline(always)]
    pub fn is_behind(&self) -> bool {
        self.to_repeat() > 0 || self.connection().is_some_and(Connection::holds)
    }

    /// How much the peer's host has of a stream of which this much has been `written`.
    pub fn acked(&self, written: u64) -> u64 {
        let known = self.session().map_or(0, Session::acked);
        match self.connection().filter(|_| self.dialer.is_none()) {
            Some(connection) if self.session().is_none_or(Session::is_whole) => {
                let behind = connection.stream().unacked() + self.to_repeat();
                written.saturating_sub(behind as u64).max(known)
            }
            _ => known,
        }
    }

    /// Transmits with a higher serial have been posted since the peer was last found absent.
    pub fn last_stale_post(&self) -> u64 {
        self.posted.1
    }

    /// What a request under the same name is up against.
    pub fn existing(&self, now: Time) -> Existing<'_> {
        let session = self.session();
        let introduced = session.and_then(|session| Some((session.peer()?, session.host())));
        match (self.identity, introduced) {
            (Some(data), Some((peer, host))) => Existing::Introduced(data.incarnation, peer, host),
            (Some(data), None) => Existing::Established(data.incarnation),
            (None, _) if self.handshaking_since().is_some() => Existing::Handshaking,
            (None, _) if self.dialer().is_some_and(|all| all.is_in_doubt(now)) => {
                Existing::Handshaking
            }
            (None, _) => Existing::Connecting,
        }
    }

    pub fn handshaking_since(&self) -> Option<Time> {
        self.connection().and_then(Connection::handshaking_since)
    }

    /// Registers the connection again, unless it is a newer one than was taken out of the poller.
    pub fn attach(&mut self, res: &Resources) -> io::Result<()> {
        let (connection, token) = (self.connections.first_mut(), Token::Peer(self.slot));
        connection.map_or(Ok(()), |it| it.register(token, &res.reactor))
    }

    #[inline(always)]
    pub fn note(&mut self, event: &Event) {
        if let Some(connection) = self.connections.first_mut() {
            connection.note(event);
        }
        if let Some(striping) = &mut self.striping {
            striping.note(event);
        }
    }
}

/// Timers.
impl Link {
    #[inline(always)]
    fn deadline(&self, timer: LinkTimer) -> Option<Time> {
        self.deadlines[timer as usize]
    }

    fn set_timer(&mut self, timer: LinkTimer, time: Option<Time>, res: &mut Resources) {
        let name = Timer::Peer(self.slot, PeerTimer::Link(timer));
        (res.reactor).set_timer(&mut self.deadlines[timer as usize], name, time);
    }

    fn clear_timers(&mut self, res: &mut Resources) {
        for timer in LinkTimer::ALL {
            self.set_timer(timer, None, res);
        }
        (self.suspicion, self.contest) = (None, None);
        if let Some(striping) = &mut self.striping {
            striping.reset(res.reactor.now());
        }
    }

    pub fn on_timer(
        &mut self,
        timer: LinkTimer,
        association: &Association,
        res: &mut Resources,
    ) -> Option<News> {
        self.set_timer(timer, None, res);
        match timer {
            LinkTimer::Redial => return self.dial(association, res),
            LinkTimer::Connect => {
                let (now, dialer) = (res.reactor.now(), self.dialer.as_mut()?);
                if now >= dialer.attempt_deadline() {
                    return self.on_attempt_failed(Errno::TIMEDOUT.into(), association, res);
                }
                dialer.alert_if_overdue(now);
                let next = dialer.next_look();
                self.set_timer(timer, Some(next), res);
            }
            LinkTimer::Liveness => return self.check_liveness(association, res),
            LinkTimer::Stripe => self.look_at_lanes(association, res),
            LinkTimer::Probe => {
                self.contest = None;
                self.connections.first_mut()?.set_probing(false);
            }
        }
        None
    }

    /// Looks later whether the peer's host has acknowledged what has just been written.
    #[inline(always)]
    pub fn on_write(&mut self, res: &mut Resources) {
        if self.deadline(LinkTimer::Liveness).is_none() {
            self.watch_liveness(res.reactor.turned(), res);
        }
        if let Some(session) = &self.session {
            res.reactor.set_in_transit(true);
            res.reclaimer.add(self.slot, session.replay().len());
            if let Some(bundle) = self
                .connections
                .first_mut()
                .and_then(Connection::bundle_mut)
            {
                bundle.pace(res.reactor.turned());
            }
        }
    }

    /// Frees the copies that the peer's host has acknowledged, and returns how many bytes remain.
    pub fn free_copies(&mut self, res: &mut Resources) -> usize {
        let is_dialling = self.dialer.is_some();
        let Some((connection, Some(replay))) = self.output().filter(|_| !is_dialling) else {
            return 0;
        };
        let acked = replay.acked(connection.stream().unacked());
        replay.release(acked, &mut res.pools.tx.buffers);
        replay.len()
    }

    /// When it looks next at the bytes that it may have to send again, if there are any.
    pub fn next_look(&self) -> Option<Time> {
        let has_copies = self
            .session()
            .is_some_and(|session| !session.replay().is_empty());
        self.deadline(LinkTimer::Liveness).filter(|_| has_copies)
    }

    fn watch_liveness(&mut self, time: Time, res: &mut Resources) {
        let pause = res.settings.keepalive_timeout.map(|limit| limit / 8);
        let pause = match self.session.is_some() {
            true => Some(pause.unwrap_or(LOOKS.0).min(LOOKS.0)),
            false => pause.map(|pause| pause.min(LOOKS.1)),
        };
        self.set_timer(LinkTimer::Liveness, pause.map(|pause| time + pause), res);
    }

    /// Keepalive probes cover only connections that have nothing in transit.
    fn check_liveness(&mut self, association: &Association, res: &mut Resources) -> Option<News> {
        let is_closing_lanes = self.shed_lanes();
        let (transit, now) = (self.connection()?.stream().transit(), res.reactor.now());
        let has_copies = self.free_copies(res) > 0;
        if transit != Transit::Delivered || has_copies || is_closing_lanes {
            self.watch_liveness(now, res);
        }
        let Transit::Unanswered(silence) = transit else {
            self.suspicion = None;
            return None;
        };
        let is_dead = (res.settings.keepalive_timeout).is_some_and(|limit| silence >= limit);
        let is_resuming = self.is_resuming();
        let suspicion = self.suspicion.get_or_insert_with(|| Suspicion::new(now));
        let wait = suspicion.look(association.receiver().peer(), silence, now);
        if is_resuming {
            wait.and_then(|_| self.on_attempt_failed(Errno::TIMEDOUT.into(), association, res))
        } else if is_dead {
            Some(News::Silent(silence))
        } else {
            let session = self.session.as_ref().filter(|all| all.is_resumable())?;
            let route = Some(session.route()).filter(|route| route.reach == Reach::Sure)?;
            wait.filter(|_| suspicion.scout(route, &res.reactor))
                .map(News::Silent)
        }
    }

    /// The peer asks for a new connection although this one seems alive. If its host has forgotten
    /// this one, a keepalive probe draws the reset that makes way for the next request. A frame
    /// would draw one from a live host too, if the socket there has been closed.
    pub fn probe(&mut self, res: &mut Resources) {
        if self.deadline(LinkTimer::Probe).is_none()
            && let Some(connection) = self.connections.first_mut()
        {
            connection.set_probing(true);
            self.set_timer(LinkTimer::Probe, Some(res.reactor.now() + PROBE_TIME), res);
        }
    }

    /// Whether the peer is still there, although this `incarnation` claims its name from `host`.
    /// `None` means that it is being asked.
    pub fn is_alive(
        &mut self,
        incarnation: u32,
        host: IpAddr,
        res: &mut Resources,
    ) -> Option<bool> {
        let now = res.reactor.now();
        if let Some(dialer) = self.dialer() {
            // A peer that restarts comes from where it came before, if we have seen that.
            let is_elsewhere = (self.session()).is_some_and(|session| {
                session.route().reach != Reach::Sure && session.host() != host
            });
            return (is_elsewhere || now >= dialer.since() + REFUSAL_LIMIT).then_some(is_elsewhere);
        }
        self.probe(res);
        let asked = (self.contest.get_or_insert_default()).asked(incarnation, now)?;
        if asked.is_zero() {
            self.set_timer(LinkTimer::Probe, Some(now + PROBE_TIME), res);
        }
        let connection = self.connection()?;
        let stream = connection.stream();
        // The kernel of a process that has gone may still answer.
        match stream.silence().filter(|_| !connection.is_hung_up()) {
            // The kernel's clock ticks, so an answer from just before may seem to be from after.
            Some(silence) if silence + Duration::from_millis(10) < asked => Some(true),
            // The kernel sends no probe while data waits for a peer that does not read.
            _ => (asked >= REFUSAL_LIMIT).then(|| stream.transit() == Transit::Moving),
        }
    }
}

/// Dialling.
impl Link {
    /// Makes it a link that we dial, without starting an attempt.
    pub fn prepare_dial(&mut self, dialer: Dialer) {
        self.dialer = Some(Box::new(dialer));
    }

    pub fn set_session(&mut self, session: Option<Box<Session>>) {
        self.session = session;
    }

    /// A transmit has been posted at `now`, with no connection established.
    pub fn on_early_post(
        &mut self,
        now: Time,
        association: &Association,
        res: &mut Resources,
    ) -> Option<News> {
        let (is_resuming, dialer) = (self.is_resuming(), self.dialer.as_mut()?);
        if !is_resuming && association.sender().queues().depths().0 == 1 {
            dialer.set_deadline(now + res.settings.connect_timeout);
        }
        // Only an attempt tells whether the transmit is for the peer or for its successor.
        let is_due = is_resuming || self.deadline(LinkTimer::Redial).is_none();
        (is_due && self.connections.is_empty()).then(|| self.dial(association, res))?
    }

    /// Starts the first attempt in the next turn, unless the peer's request comes first.
    pub fn dial_soon(&mut self, res: &mut Resources) {
        self.set_timer(LinkTimer::Redial, Some(res.reactor.now()), res);
    }

    pub fn dial(&mut self, association: &Association, res: &mut Resources) -> Option<News> {
        self.set_timer(LinkTimer::Redial, None, res);
        self.posted.0 = res.pools.tx.requests.serial();
        let must_wait = match association.sender().endpoint() {
            _ if self.is_resuming() => association.parser().carried() > MAX_SALVAGE,
            // Its operations must not overtake those of an association that drains.
            Some(endpoint) => res.endpoints[endpoint].table().is_some_and(|table| {
                let draining = table.draining(association.receiver().peer());
                draining.is_some_and(|key| key.slot != self.slot)
            }),
            None => false,
        };
        if must_wait {
            return self.on_attempt_failed(Fault::Dropped, association, res);
        }
        let dialer = self.dialer()?;
        let stream = dialer.route().dial(dialer.rail(), &res.reactor);
        self.attempt(stream, association, res)
    }

    /// Starts an attempt with a stream that is connecting.
    pub fn attempt(
        &mut self,
        stream: io::Result<Box<dyn Stream>>,
        association: &Association,
        res: &mut Resources,
    ) -> Option<News> {
        let dialer = self.dialer.as_mut()?;
        let started = stream.and_then(|stream| {
            let (first, received) = (dialer.request(), association.parser().received());
            let request = match &mut self.session {
                Some(session) => session.request(first, res.next_serial(), received, &*stream),
                None => first.clone(),
            };
            dialer.start(stream, request, Token::Peer(self.slot), &res.reactor)
        });
        match started {
            Ok(connection) => {
                let next = dialer.next_look();
                self.connections.push(connection);
                let news = self.advance(association, res);
                // A near host has taken the connection already, which spares setting the alarm.
                if self.connection().is_some_and(Connection::is_connecting) {
                    self.set_timer(LinkTimer::Connect, Some(next), res);
                }
                news
            }
            Err(error) => self.on_attempt_failed(error.into(), association, res),
        }
    }

    /// Takes the present attempt as far as it can go.
    pub fn advance(&mut self, association: &Association, res: &mut Resources) -> Option<News> {
        let (dialer, connection) = (self.dialer.as_mut()?, self.connections.first_mut()?);
        let before = connection.handshaking_since();
        let response = match dialer.advance(connection, &res.reactor) {
            // A peer that is there but does not poll is waited for.
            Progress::Waiting => {
                let since = connection
                    .handshaking_since()
                    .filter(|_| before.is_none())?;
                self.set_timer(LinkTimer::Connect, None, res);
                self.watch_liveness(since, res);
                return None;
            }
            Progress::Accepted(response) => response,
            Progress::Rejected(rejection) => return Some(News::Rejected(rejection)),
            Progress::Failed(fault) => return self.on_attempt_failed(fault, association, res),
        };
        if let Some(session) = &mut self.session {
            session.set_dialled(Some(dialer.rail()));
        }
        let Some(session) = self.session.as_mut().filter(|_| self.identity.is_some()) else {
            return Some(News::Opened(response, dialer.key()));
        };
        match session.check_response(&response.payload) {
            Ok(received) => {
                dialer.excuse(before, res.reactor.now());
                Some(self.go_on(received, res))
            }
            Err(violation) => self.on_attempt_failed(violation.into(), association, res),
        }
    }

    fn on_attempt_failed(
        &mut self,
        fault: Fault,
        association: &Association,
        res: &mut Resources,
    ) -> Option<News> {
        let rival = self
            .connections
            .drain(self.connections.len().min(1)..)
            .find_map(Connection::into_request);
        let rival = association.sender().endpoint().zip(rival);
        (res.tasks).extend(rival.map(|(endpoint, request)| Task::Answer(endpoint, request)));
        let (since, now) = (self.handshaking_since(), res.reactor.now());
        let has_work = association.sender().queues().has_pending();
        match (self.dialer.as_mut()?).on_failure(fault, since, now, has_work) {
            Ok(next) => {
                self.posted.1 = self.posted.0;
                self.drop_connections(res);
                self.set_timer(LinkTimer::Redial, Some(next), res);
                None
            }
            Err(fault) => Some(News::Failed(fault)),
        }
    }

    fn drop_connections(&mut self, res: &mut Resources) {
        // The peer may have gone on over one, and must not take its end for that of the session.
        if self.is_resumable() {
            self.connections.iter_mut().for_each(Connection::reset);
        }
        self.connections.clear();
        self.clear_timers(res);
    }

    /// Opens the session that the peer's `hello` agrees to, and returns false if there is none.
    pub fn open_session(&mut self, hello: &Hello, res: &Resources) -> bool {
        let Some((session, peer)) = self.session.as_mut().zip(hello.introduction()) else {
            return false;
        };
        let of_socket = || self.connections.first()?.stream().local_addr().ok();
        let local = session.route().from.or_else(of_socket);
        let local = local.map_or(IpAddr::from([0; 4]), |local| local.ip());
        session.open((peer, hello.paths()), local, res.settings.min_streams > 1);
        true
    }

    /// The first handshake is over. An RDM peer has an `identity`.
    pub fn open(&mut self, identity: Option<RdmData>, res: &mut Resources) {
        (self.dialer, self.identity) = (None, identity);
        self.connections.truncate(1);
        self.connections.shrink_to_fit();
        self.connections.iter_mut().for_each(Connection::establish);
        // Our response may be in transit still.
        self.watch_liveness(res.reactor.now(), res);
        self.set_timer(LinkTimer::Redial, None, res);
        self.set_timer(LinkTimer::Connect, None, res);
    }
}

/// Being dialled.
impl Link {
    /// Keeps the peer's crossed request until our own has had its answer.
    pub fn defer(&mut self, request: ConnRequest, res: &mut Resources) {
        self.connections.truncate(1);
        self.connections.push(Connection::requested(request));
        self.probe(res);
    }

    /// Sends the `response`, and goes on over that connection in place of any other. If that fails,
    /// nothing has changed. Returns the key that the peer has proved.
    pub fn accept(
        &mut self,
        request: ConnRequest,
        response: &Hello,
        res: &mut Resources,
    ) -> io::Result<Option<SharedKey>> {
        let (connection, key) =
            Connection::answer(request, response, Token::Peer(self.slot), &res.reactor)?;
        self.drop_connections(res);
        self.connections.push(connection);
        (self.session.iter_mut()).for_each(|session| session.set_dialled(None));
        Ok(key)
    }

    /// Whether to go on over a request with this `serial`, which has proved the session's secret.
    /// Of two that cross, the opener's survives.
    pub fn admits(&mut self, serial: u64, association: &Association, res: &mut Resources) -> bool {
        let is_crossed = self.handshaking_since().is_some();
        let Some(session) = &mut self.session else {
            return false;
        };
        if is_crossed && session.key().side() == Side::Opener {
            self.probe(res);
            return false;
        }
        association.parser().carried() <= MAX_SALVAGE && session.note_serial(serial)
    }

    /// Answers a request that it [admits](Self::admits), after [`Self::break_off`].
    pub fn accept_resumption(
        &mut self,
        request: ConnRequest,
        (serial, received): (u64, u64),
        association: &Association,
        res: &mut Resources,
    ) -> Option<News> {
        let session = self.session.as_mut()?;
        let response = match request.hello().kind {
            Kind::Resume => {
                session.response(res.next_serial(), association.parser().received(), serial)
            }
            _ => session.first_response(res.next_serial(), request.stream())?,
        };
        request.stream().tune(session.route().options.tuning);
        self.accept(request, &response, res).ok()?;
        Some(self.go_on(received, res))
    }
}

/// Striping.
impl Link {
    /// `None` unless its connection may get another lane.
    pub fn lanes<'a>(&'a mut self, association: &'a Association) -> Option<Lanes<'a>> {
        let (connection, session) = (self.connections.first_mut()?, self.session.as_deref()?);
        let at = (connection, session, Token::Peer(self.slot));
        Lanes::new(at, &mut self.striping, association)
    }

    /// Bytes have been moved, which may call for more lanes.
    #[inline(always)]
    pub fn on_traffic(&mut self, res: &mut Resources) {
        if let Some((session, connection)) = self.session().zip(self.connection())
            && lanes::deserve_a_look(connection, session, res)
            && self.deadline(LinkTimer::Stripe).is_none()
        {
            self.set_timer(LinkTimer::Stripe, Some(res.reactor.turned()), res);
        }
    }

    fn look_at_lanes(&mut self, association: &Association, res: &mut Resources) {
        match self.lanes(association).and_then(|lanes| lanes.look(res)) {
            None => self.drop_joins(),
            next => self.set_timer(LinkTimer::Stripe, next, res),
        }
        self.on_lanes_changed(res);
    }

    /// Goes on with the connections that are joining, if an event has come for one.
    #[inline(always)]
    pub fn advance_joins(&mut self, association: &Association, res: &mut Resources) {
        if self.striping.as_ref().is_some_and(|it| it.has_news()) {
            match self.lanes(association) {
                Some(lanes) => lanes.advance(res),
                None => self.drop_joins(),
            }
        }
    }

    fn drop_joins(&mut self) {
        self.striping.iter_mut().for_each(|it| it.drop_joins());
    }

    /// A greeting or the end of a lane may be in transit, on a rail that has failed.
    #[inline(always)]
    pub fn on_lanes_changed(&mut self, res: &mut Resources) {
        if self.is_bundle() && self.deadline(LinkTimer::Liveness).is_none() {
            self.watch_liveness(res.reactor.now(), res);
        }
    }

    /// Closes the lanes that are over, and returns whether others wait for an acknowledgement.
    fn shed_lanes(&mut self) -> bool {
        let Some(connection) = self.connections.first_mut() else {
            return false;
        };
        let is_waiting = connection.bundle_mut().is_some_and(Bundle::shed);
        if let Some((rail, session)) = connection.narrow().zip(self.session.as_mut()) {
            session.set_dialled(session.dialled().map(|_| rail));
        }
        is_waiting
    }
}

/// Resuming, and the end.
impl Link {
    /// Gives a connection up that has failed with `cause`, or has moved nothing for `silence`, and
    /// starts to dial another. The association gets all that our kernel has acknowledged.
    pub fn break_off(
        &mut self,
        (cause, silence): (Fault, Duration),
        association: &mut Association,
        res: &mut Resources,
    ) -> Result<(), Fault> {
        let (Some(connection), Some(session)) = (self.connections.first_mut(), &mut self.session)
        else {
            return Err(cause);
        };
        if let Some(striping) = &mut self.striping {
            striping.blame(connection, session, res.reactor.now());
        }
        connection.freeze();
        let (now, salvaged) = (res.reactor.now(), connection.salvage(association));
        let began = now - silence;
        let earlier = session.break_off(connection.stream().unacked(), began);
        let since = earlier.unwrap_or(began);
        // A connection that has timed out leaves the time for a few attempts.
        let attempts =
            |limit: Duration| (REFUSAL_LIMIT.min(limit / 4)).max(time_for_rails(session.route()));
        let grace = |limit| earlier.map_or(now + attempts(limit), |_| since);
        let limit = res.settings.keepalive_timeout;
        let deadline = limit.map_or(Time::MAX, |limit| (since + limit).max(grace(limit)));
        let rail = self.suspicion.as_ref().and_then(|it| it.open_rail());
        let route = (session.route().clone(), rail.unwrap_or(0));
        let mut dialer = Dialer::resuming(route, cause, (since, deadline));
        if earlier.is_some() {
            dialer.alert_if_overdue(now);
        }
        let next = now + earlier.map_or(Duration::ZERO, |_| dialer.resume_pause(now));
        self.drop_connections(res);
        self.prepare_dial(dialer);
        self.posted = (
            res.pools.tx.requests.serial(),
            res.pools.tx.requests.serial(),
        );
        self.set_timer(LinkTimer::Redial, Some(next), res);
        match earlier.is_some() && now >= deadline {
            true => Err(Errno::HOSTUNREACH.into()),
            false => Ok(salvaged?),
        }
    }

    fn go_on(&mut self, received: u64, res: &mut Resources) -> News {
        let since = self.dialer().map_or(Time::ZERO, Dialer::since);
        let pool = &mut res.pools.tx.buffers;
        let is_whole = (self.session.as_mut()).is_some_and(|all| all.resume(received, since, pool));
        self.open(self.identity, res);
        News::Resumed(is_whole)
    }

    /// Makes no attempt until a transmit is posted.
    pub fn pause(&mut self, res: &mut Resources) {
        self.drop_connections(res);
    }

    /// Tells the peer not to wait for our answers. This direction may have been cut off anywhere.
    pub fn stop_sending(&mut self, pool: &mut Pool) {
        if let Some(session) = &mut self.session {
            session.end(pool);
        }
        self.drop_joins();
        (self.connections.iter_mut()).for_each(Connection::shut_down_write);
    }

    /// Closes its sockets, and dials no more.
    pub fn close(&mut self, res: &mut Resources) {
        if let Some(session) = &mut self.session {
            session.end(&mut res.pools.tx.buffers);
        }
        self.drop_connections(res);
        self.dialer = None;
    }
}
