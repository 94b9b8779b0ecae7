//! A peer: one association and the link that carries it, from the first byte to the close.
//!
//! An address has at most one active peer. Others may be draining or lingering beside it.

use std::io;
use std::time::Duration;

use super::burst::Burst;
use super::connection::{Connection, Stop};
use super::dialer::Dialer;
use super::endpoint::CmEvent;
use super::link::{Link, News};
use super::peer_table::PeerTable;
use super::recorder::{Buffers, Recorder};
use super::request::ConnRequest;
use super::resources::{Resources, Task};
use super::session::Session;
use super::timer::{LinkTimer, PeerTimer, Timer};
use super::{log, loss};
use crate::addr::Addr;
use crate::error::Errno;
use crate::mem::heap;
use crate::net::{Event, Stream, Time};
use crate::proto::{
    Association, AssociationKey, EndpointKey, Fault, MIN_READ_AHEAD, ReleaseCause, SharedKey,
};
use crate::wire::frame::MAX_HEADER_SIZE;
use crate::wire::hello::{Hello, Kind, RdmData};

/// The pause between two rechecks is an eighth of the wait so far, within these.
const RECHECK_PAUSES: (Duration, Duration) =
    (Duration::from_micros(200), Duration::from_millis(50));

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
    /// The peer has gone, or cannot be sent to. Sending fails, and what it has sent is still read.
    PeerGone(Fault),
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
    link: Link,
    /// Why it sends no more, if the peer is the cause.
    loss: Option<Fault>,
    /// The deadlines of its own timers.
    linger_until: Option<Time>,
    recheck_at: Option<Time>,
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
    /// The caller goes on with [`Link::prepare_dial`] or [`Self::accept`].
    pub fn new(key: AssociationKey, endpoint: EndpointKey, association: Association) -> Self {
        Self {
            key,
            phase: Phase::Inbound(endpoint),
            association,
            link: Link::new(key.slot),
            loss: None,
            linger_until: None,
            recheck_at: None,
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
    pub fn link(&self) -> &Link {
        &self.link
    }

    /// For work that brings no [`News`].
    pub fn link_mut(&mut self) -> &mut Link {
        &mut self.link
    }

    #[inline(always)]
    pub fn connection(&self) -> Option<&Connection> {
        self.link.connection()
    }

    #[inline(always)]
    pub fn dialer(&self) -> Option<&Dialer> {
        self.link.dialer()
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
        let (association, written) = (&self.association, self.association.sender().log().written());
        let is_busy = |connection: &Connection| {
            association.has_output()
                || self.has_deferred()
                || self.link.is_behind()
                || !connection.is_delivered()
                || connection.would_reset(association.sender().c_peer_may_answer())
        };
        association.owes()
            || match self.dialer() {
                None => self.connection().is_some_and(is_busy),
                Some(_) => self.link.acked(written) < written,
            }
    }

    fn table<'a>(&self, res: &'a mut Resources) -> Option<&'a mut PeerTable> {
        res.endpoints[self.endpoint()?].table()
    }

    /// Makes the endpoint's new operations to this address come here.
    pub fn activate(&mut self, res: &mut Resources) {
        if let Phase::Inbound(key) = self.phase {
            self.phase = Phase::Active(key);
            if let Some(table) = self.table(res) {
                table.activate(self.addr(), self.key);
            }
        }
    }

    /// Stops new operations from coming here. `loss` is the error if the connection has failed.
    pub fn deactivate(&mut self, loss: Option<Errno>, res: &mut Resources) {
        if let Phase::Active(key) = self.phase {
            self.phase = Phase::Inbound(key);
            if let Some(table) = self.table(res) {
                let is_firewalled = self.link.identity().is_some_and(|data| data.firewalled);
                table.deactivate(self.addr(), is_firewalled, loss);
            }
        }
    }

    /// Goes on under another name. It stays active if that has no active peer yet.
    pub fn rename(&mut self, name: Addr, res: &mut Resources) {
        let was_active = self.is_active();
        self.deactivate(None, res);
        self.association.receiver_mut().set_peer(name);
        if let Some(session) = self.link.session_mut() {
            session.reroute(name.into());
        }
        if was_active && (self.table(res)).is_some_and(|table| table.active(name).is_none()) {
            self.activate(res);
        }
    }

    /// Replaces its session, and lets requests find it by the new one.
    pub fn set_session(&mut self, session: Option<Box<Session>>, res: &mut Resources) {
        self.remove_tokens(res);
        if let Some((table, session)) = self.table(res).zip(session.as_ref()) {
            table.add_token(session.key().handle(), self.key);
        }
        self.link.set_session(session);
    }

    fn remove_tokens(&self, res: &mut Resources) {
        if let Some((table, session)) = self.table(res).zip(self.link.session()) {
            table.remove_token(&session.key().handle(), self.key);
            if let Some(peer) = session.peer() {
                table.remove_token(&peer.id, self.key);
            }
        }
    }

    fn leave_endpoint(&mut self, res: &mut Resources) {
        self.remove_tokens(res);
        if let Some(table) = self.table(res) {
            table.set_draining(self.addr(), self.key, false);
        }
        if let Some(key) = self.endpoint() {
            res.endpoints[key].remove_peer(self.key);
        }
    }
}

/// Moving bytes.
impl Peer {
    #[inline]
    pub fn note(&mut self, event: &Event, res: &mut Resources) {
        self.link.note(event);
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
        self.link.advance_joins(&self.association, res);
        self.service(res);
    }

    pub fn detach(&mut self) {
        self.link.connection_mut().map(Connection::deregister);
    }

    /// The poller then announces whatever has happened meanwhile.
    pub fn attach(&mut self, res: &mut Resources) {
        if let Err(error) = self.link.attach(res) {
            self.close(Close::Fault(error.into()), res);
        }
    }

    /// Reads without having been told that there is something.
    pub fn read_now(&mut self, res: &mut Resources) {
        if let Some(connection) = self.link.connection_mut() {
            connection.assume_readable(false);
        }
        self.service_inline(res);
    }

    /// The same where a poll will find whatever it misses.
    #[inline(always)]
    pub fn read_on_guess(&mut self, res: &mut Resources) {
        if let Some(connection) = self.link.connection_mut() {
            connection.assume_readable(true);
        }
        self.service_inline(res);
    }

    /// Reads and writes what it can.
    pub fn service(&mut self, res: &mut Resources) {
        self.catch_up(Buffers::InDoubt, res);
        self.service_inline(res);
    }

    #[inline(always)]
    fn service_inline(&mut self, res: &mut Resources) {
        let is_dialling = self.dialer().is_some();
        let Some((connection, replay)) = self.link.output().filter(|_| !is_dialling) else {
            return self.service_unconnected(res);
        };
        if connection.is_readable() {
            if res.read_ahead.is_empty() {
                let size = res.settings.prefetch_rbuf_size.max(MAX_HEADER_SIZE);
                res.read_ahead = heap::zeroed(size).unwrap_or_else(|_| vec![0; MIN_READ_AHEAD]);
            }
            let association = &mut self.association;
            let before = association.parser().received();
            let stop = connection.read(
                association,
                (&mut res.read_ahead, replay),
                &mut res.pools,
                &mut res.endpoints,
            );
            let is_hung_up = connection.is_hung_up();
            self.link.on_lanes_changed(res);
            if association.parser().received() != before {
                self.link.on_traffic(res);
                res.reactor
                    .note_input(self.key, association.parser().is_bulk());
                if association.is_throttled() {
                    self.waiting_since = res.reactor.turned();
                }
            }
            match stop {
                Err(fault) => return self.on_end_of_input(fault, res),
                Ok(Stop::Yield) => self.make_ready(res),
                Ok(Stop::Idle) if is_hung_up => return self.on_paused_hangup(res),
                Ok(Stop::Idle | Stop::Blocked) => {}
            }
        }
        self.flush(res);
    }

    /// Uses what earlier connections have left, and goes on with the attempt to get another.
    #[cold]
    fn service_unconnected(&mut self, res: &mut Resources) {
        let association = &mut self.association;
        if let Err(fault) = association.resume_input(&mut res.pools, &mut res.endpoints) {
            return self.close(Close::Fault(fault), res);
        }
        let loss = self.loss;
        match loss {
            Some(_) if self.has_leftovers(res) => self.flush(res),
            Some(fault) => self.close(Close::Fault(fault), res),
            None => {
                self.flush(res);
                let news = self.link.advance(&self.association, res);
                self.on_news(news, res);
            }
        }
    }

    /// Whether input has arrived that waits, and that is whole.
    fn has_leftovers(&mut self, res: &mut Resources) -> bool {
        let unread = self.unread(res);
        self.association.is_paused(&res.pools) && self.association.parser().missing() <= unread
    }

    fn unread(&mut self, res: &mut Resources) -> usize {
        let (association, connection) = (&mut self.association, self.link.connection_mut());
        let before = association.parser().received();
        let unread = connection.map_or(0, |connection| connection.arrived(association));
        if association.parser().received() != before {
            self.make_ready(res);
        }
        unread
    }

    /// The end of the stream may be a long way off.
    fn on_paused_hangup(&mut self, res: &mut Resources) {
        let fault = (self.link.connection_mut()).map_or(Fault::Closed, Connection::failure);
        if self.may_resume(fault) {
            self.on_failure(fault, res);
        } else if self.has_leftovers(res) {
            self.close(Close::PeerGone(fault), res);
        } else {
            self.close(Close::Fault(fault), res);
        }
    }

    /// The end of a MSG connection cancels receives. That must not overtake what the peer had sent
    /// on its other connections, so it is reported after one more poll.
    fn on_end_of_input(&mut self, fault: Fault, res: &mut Resources) {
        let is_msg = self
            .endpoint()
            .is_some_and(|key| !res.endpoints[key].is_rdm());
        if fault == Fault::Closed && self.link.is_behind() {
            // A peer that drains reads on, and the kernel delivers this after we have closed.
            self.write(false, res);
        }
        match is_msg && fault.errno() == Errno::CONNRESET {
            true => res.reactor.close_after_poll(self.key, fault),
            false => self.on_failure(fault, res),
        }
    }

    /// Writes what it can, and sees to whatever that or a read has left waiting.
    #[inline(always)]
    pub fn flush(&mut self, res: &mut Resources) {
        // Among the urgent peers are those that close, and those that have bytes to repeat.
        if self.association.has_output()
            || self.has_deferred()
            || self.is_urgent
            || self.needs_recheck()
            || self.association.sender().is_urgent()
        {
            self.flush_now(false, res);
        }
    }

    /// Whether a write has yet to be accounted for. That must come before all but posts, writes and
    /// reads that cannot be about it.
    #[inline(always)]
    pub fn has_deferred(&self) -> bool {
        self.association.sender().log().deferred() > 0
    }

    /// Does that. [`Self::flush`] should follow.
    #[inline(always)]
    pub fn catch_up(&mut self, buffers: Buffers, res: &mut Resources) {
        if self.has_deferred()
            && let Some((connection, Some(replay))) = self.link.output()
        {
            let (association, events) = (&mut self.association, &mut res.endpoints);
            Recorder::new(connection.stream(), replay).catch_up(
                association,
                buffers,
                &mut res.pools,
                events,
            );
            self.link.on_write(res);
        }
    }

    /// Writes what it can. If it `may_defer` writes, the caller sees to [`Self::catch_up`].
    pub fn flush_now(&mut self, may_defer: bool, res: &mut Resources) {
        if self.dialer().is_none() {
            self.write(may_defer, res);
            if self.is_closing() {
                self.finish_if_done(res);
            }
        }
        if !self.is_closed() && self.needs_recheck() && self.recheck_at.is_none() {
            self.waiting_since = res.reactor.now();
            self.set_recheck(Some(self.waiting_since + RECHECK_PAUSES.0), res);
        }
        self.update_urgency(res);
    }

    #[inline(always)]
    fn write(&mut self, may_defer: bool, res: &mut Resources) {
        self.burst.on_flush();
        let association = &mut self.association;
        let has_output = association.has_output() || self.link.is_behind();
        let Some((connection, replay)) = self.link.output() else {
            return;
        };
        let mut has_more = false;
        if has_output && connection.can_write() {
            let was_paused = association.is_paused(&res.pools);
            // Each write of a backlog gives the one before it the time to be acknowledged.
            let may_defer = may_defer || association.sender().queues().has_backlog();
            let stop = connection.write(
                association,
                (replay, may_defer),
                &mut res.pools,
                &mut res.endpoints,
            );
            has_more = stop == Stop::Yield || (was_paused && !association.is_paused(&res.pools));
            self.link.on_write(res);
            self.link.on_traffic(res);
        }
        if !may_defer && self.has_deferred() {
            self.catch_up(Buffers::Lent, res);
            // A fence may have waited for it.
            has_more |= self.association.has_output();
        }
        let association = &mut self.association;
        let sender = association.sender_mut();
        if let withheld @ 1.. = sender.queues().withheld().len() {
            let at_risk = match self.link.connection() {
                Some(connection) if sender.expects_control_frame() => {
                    connection.stream().unsent() + self.link.to_repeat()
                }
                Some(connection) if connection.holds() => connection.stream().held(),
                _ => 0,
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
    }

    /// Tells the reactor whether this peer needs the thread if the application makes no call.
    #[inline(always)]
    pub fn update_urgency(&mut self, res: &mut Resources) {
        let is_urgent = self.is_closing()
            || self.association.sender().is_urgent()
            || self.link.is_resuming()
            || self.link.is_behind()
            // Lanes keep short queues, where one socket would have taken megabytes.
            || (self.link.is_bundle() && self.association.has_output());
        res.reactor.set_urgent(&mut self.is_urgent, is_urgent);
    }
}

/// Timers.
impl Peer {
    fn set_linger(&mut self, time: Option<Time>, res: &mut Resources) {
        let timer = Timer::Peer(self.key.slot, PeerTimer::Linger);
        res.reactor.set_timer(&mut self.linger_until, timer, time);
    }

    fn set_recheck(&mut self, time: Option<Time>, res: &mut Resources) {
        let timer = Timer::Peer(self.key.slot, PeerTimer::Recheck);
        res.reactor.set_timer(&mut self.recheck_at, timer, time);
    }

    pub fn on_timer(&mut self, timer: PeerTimer, res: &mut Resources) {
        match timer {
            PeerTimer::Link(timer) => {
                let news = self.link.on_timer(timer, &self.association, res);
                self.on_news(news, res);
            }
            PeerTimer::Linger => self.close(Close::LingerExpired, res),
            PeerTimer::Recheck => self.recheck(res),
        }
    }

    /// Looks after its unacknowledged bytes outside a turn, and returns whether it still has some.
    /// It reads nothing unless the connection has failed.
    pub fn watch_transit(&mut self, now: Time, res: &mut Resources) -> bool {
        if self.link.next_look().is_some_and(|time| time <= now) && !self.has_deferred() {
            match (self.connection()).is_some_and(|all| all.stream().silence().is_none()) {
                true => self.read_now(res),
                false => self.on_timer(PeerTimer::Link(LinkTimer::Liveness), res),
            }
        }
        self.link.next_look().is_some() || self.has_deferred()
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
        self.recheck_at = None;
        if self.needs_recheck() {
            self.association
                .receiver_mut()
                .answer_again(&mut res.pools.rx);
            let (now, (shortest, longest)) = (res.reactor.now(), RECHECK_PAUSES);
            let pause = ((now - self.waiting_since) / 8).clamp(shortest, longest);
            self.set_recheck(Some(now + pause), res);
            self.service(res);
        }
    }

    /// The process has just `waited` for other engines, since `start`. That counts towards the linger
    /// time if this peer's data was already on its way then.
    pub fn count_wait(&mut self, start: Time, waited: Duration, res: &mut Resources) {
        if self.burst.last_post() < start {
            let deadline = self.linger_until.map(|time| time - waited);
            self.set_linger(deadline, res);
        }
    }
}

/// Connecting and resuming.
impl Peer {
    /// A transmit has been posted at `now`, with no connection established.
    pub fn on_early_post(&mut self, now: Time, res: &mut Resources) {
        self.burst.set_last_post(now);
        self.update_urgency(res);
        let news = self.link.on_early_post(now, &self.association, res);
        self.on_news(news, res);
    }

    /// Starts the first attempt: with a stream that is connecting, or with one of its own.
    pub fn dial(&mut self, stream: Option<io::Result<Box<dyn Stream>>>, res: &mut Resources) {
        let news = match stream {
            Some(stream) => self.link.attempt(stream, &self.association, res),
            None => self.link.dial(&self.association, res),
        };
        self.on_news(news, res);
    }

    fn on_news(&mut self, news: Option<News>, res: &mut Resources) {
        match news {
            None => {}
            Some(News::Opened(response, key)) => self.on_response(&response, key, res),
            Some(News::Resumed(is_whole)) => self.on_resumed(is_whole, res),
            Some(News::Rejected(rejection)) => self.close(Close::Rejected(&rejection.payload), res),
            Some(News::Failed(Fault::Forgotten)) if self.is_active() => {
                res.tasks.push(Task::Succeed(self.key));
                self.link.pause(res);
            }
            Some(News::Failed(fault)) if self.link.is_resuming() => {
                self.close(Close::PeerGone(fault), res)
            }
            Some(News::Failed(fault)) => self.close(Close::Fault(fault), res),
            Some(News::Silent(time)) => self.break_off((Errno::TIMEDOUT.into(), time), res),
        }
    }

    fn on_response(&mut self, response: &Hello, key: Option<SharedKey>, res: &mut Resources) {
        let identity = match RdmData::decode(&response.payload) {
            _ if self.dialer().is_some_and(Dialer::is_msg) => None,
            // A response only repeats our own `firewalled` flag.
            Ok(data) => Some(RdmData {
                firewalled: false,
                ..data
            }),
            Err(violation) => return self.close(Close::Fault(violation.into()), res),
        };
        if let Some(endpoint) = self.endpoint() {
            res.endpoints[endpoint].notify(CmEvent::Connected(&response.payload));
        }
        if (response.introduction()).is_some_and(|peer| Addr::from(peer.name) != self.addr()) {
            res.tasks.push(Task::Recognise(self.key));
        }
        self.open(response, identity, key, res);
    }

    /// Answers the peer's request with `data`, and goes on over that connection in place of any
    /// other, with this `session`. If that fails, nothing has changed. Call [`Self::open`] next.
    pub fn accept(
        &mut self,
        request: ConnRequest,
        (data, mut session): (&[u8], Option<Box<Session>>),
        res: &mut Resources,
    ) -> io::Result<(Hello, Option<SharedKey>)> {
        let hello = request.hello().clone();
        let terms = self.association.offer(hello.extension.features);
        let introduced = session.as_mut().and_then(|session| {
            session.set_response(terms, RdmData::decode(data).ok()?);
            session.first_response(res.next_serial(), request.stream())
        });
        let response = introduced.unwrap_or_else(|| Hello::new(Kind::Response, terms, data));
        let key = self.link.accept(request, &response, res)?;
        self.set_session(session, res);
        if let Some((endpoint, connection)) = self.endpoint().zip(self.connection()) {
            (connection.stream()).tune(res.endpoints[endpoint].options().tuning);
        }
        Ok((hello, key))
    }

    /// The first handshake is over. `hello` is the peer's part of it, and `key` what it has proved.
    /// An RDM peer has an `identity`, whose version is that of the response.
    pub fn open(
        &mut self,
        hello: &Hello,
        identity: Option<RdmData>,
        key: Option<SharedKey>,
        res: &mut Resources,
    ) {
        let introduction = hello.introduction().filter(|_| identity.is_some());
        if identity.is_none() || !self.link.open_session(hello, res) {
            self.set_session(None, res);
        }
        self.link.open(identity, res);
        let rendezvous = identity.is_some_and(|identity| identity.version == RdmData::NEGOTIATED);
        self.association
            .open(hello, rendezvous, key, &mut res.pools);
        tracing::info!(
            "connected with {}, extensions: {}",
            self.addr(),
            self.association.receiver().is_extended()
        );
        if self.is_active() {
            let previous = introduction.map(|peer| peer.previous).unwrap_or_default();
            loss::find_gap(&self.association, previous, res);
        }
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

    fn may_resume(&self, fault: Fault) -> bool {
        (fault.is_reset() || fault.is_silence()) && self.link.is_resumable()
    }

    /// The kernel has ended the connection. It gives a silent host up after the keepalive time.
    fn on_failure(&mut self, fault: Fault, res: &mut Resources) {
        let silence = (res.settings.keepalive_timeout).filter(|_| fault.is_silence());
        self.break_off((fault, silence.unwrap_or_default()), res);
    }

    /// Gives the connection up for this fault and time of silence, and gets another if it can.
    fn break_off(&mut self, (fault, silence): (Fault, Duration), res: &mut Resources) {
        self.catch_up(Buffers::InDoubt, res);
        if !self.may_resume(fault) {
            return self.close(Close::Fault(fault), res);
        }
        tracing::info!("the connection with {} has broken: {fault}", self.addr());
        let association = &mut self.association;
        association.sender_mut().set_suspended(true);
        match self.link.break_off((fault, silence), association, res) {
            Err(fault) => self.close(Close::PeerGone(fault), res),
            Ok(()) if self.phase == Phase::Lingering && !self.has_more_to_deliver() => {
                self.abort(Errno::CANCELED.into(), &[], res)
            }
            Ok(()) => {
                self.update_urgency(res);
                self.make_ready(res);
            }
        }
    }

    /// For a peer that has no connection, and so may need another.
    fn has_more_to_deliver(&self) -> bool {
        self.is_delivering() || (self.link.is_resuming() && self.association.has_output())
    }

    /// Answers a request that has proved the session's secret, and has this serial and offset.
    pub fn resume(&mut self, request: ConnRequest, claim: (u64, u64), res: &mut Resources) {
        let first = (request.hello().repeated_response()).filter(|_| !self.link.is_open());
        if first.is_none() && !self.link.is_resumable() {
            return request.reject(&[]);
        } else if !self.link.admits(claim.0, &self.association, res) {
            return request.put_off();
        } else if self.dialer().is_none() {
            self.break_off((Errno::CONNRESET.into(), Duration::ZERO), res);
        }
        if self.dialer().is_none() {
            return request.reject(&[]);
        }
        let key = request.key().cloned();
        let news = (self.link).accept_resumption(request, claim, &self.association, res);
        match first.filter(|_| news.is_some()) {
            // The response to our own request has been lost with its connection.
            Some(response) => self.on_response(&response, key, res),
            None => self.on_news(news, res),
        }
    }

    /// Answers a request to join, which has proved the session's secret and has this `serial`.
    pub fn join(&mut self, request: ConnRequest, serial: u64, res: &mut Resources) {
        match self.link.lanes(&self.association) {
            Some(lanes) => lanes.accept(request, serial, res),
            None => request.reject(&[]),
        }
        self.make_ready(res);
    }

    fn on_resumed(&mut self, is_whole: bool, res: &mut Resources) {
        if !is_whole {
            return self.close(Close::PeerGone(Fault::Gap), res);
        }
        tracing::info!("resumed with {}", self.addr());
        if let Some(table) = self.table(res) {
            table.count_loss(self.addr(), Errno::CONNRESET);
        }
        self.association.sender_mut().set_suspended(false);
        self.update_urgency(res);
        self.make_ready(res);
    }
}

/// Closing.
impl Peer {
    /// The one way to close. Unless that leaves it closed, later turns and timers finish the job.
    pub fn close(&mut self, reason: Close<'_>, res: &mut Resources) {
        match reason {
            Close::Released(ReleaseCause::Exit) => self.catch_up(Buffers::Gone, res),
            _ => self.catch_up(Buffers::InDoubt, res),
        }
        match reason {
            _ if self.is_closed() => {}
            Close::AddressRemoved => {
                self.deactivate(None, res);
                if let Some(table) = self.table(res) {
                    table.set_draining(self.addr(), self.key, true);
                }
                self.linger(
                    self.endpoint().map_or(Phase::Lingering, Phase::Draining),
                    res,
                );
            }
            Close::Released(cause) => self.release(cause, res),
            Close::PeerGone(fault) => self.stop_sending(fault, res),
            Close::LingerExpired => self.expire(res),
            Close::Rejected(data) => self.abort(Errno::CONNREFUSED.into(), data, res),
            Close::Fault(fault) => self.abort(fault, &[], res),
        }
    }

    fn stop_sending(&mut self, fault: Fault, res: &mut Resources) {
        if self.link.is_resuming() {
            self.link.close(res);
            let association = &mut self.association;
            let parsed = association.resume_input(&mut res.pools, &mut res.endpoints);
            if parsed.is_err() || !self.has_leftovers(res) {
                return self.abort(fault, &[], res);
            }
        }
        let was_paused = self.association.is_paused(&res.pools);
        self.deactivate(Some(fault.errno()), res);
        (self.association).stop_sending(fault.errno(), &mut res.pools, &mut res.endpoints);
        self.account_for(fault, res);
        // A successor may open before it has been read to its end.
        let unread = self.unread(res);
        let received = self.association.parser().received() + unread as u64;
        loss::remember(&self.association, (&self.link, received), res);
        self.link.stop_sending(&mut res.pools.tx.buffers);
        if was_paused && !self.association.is_paused(&res.pools) {
            self.make_ready(res);
        }
        self.flush(res);
    }

    /// Reports what has completed and will not arrive, when it first becomes clear.
    fn account_for(&mut self, fault: Fault, res: &mut Resources) {
        if self.loss.is_none() {
            self.loss = Some(fault);
            loss::account(&self.association, &mut self.link, fault, res);
        }
    }

    /// Enters a `phase` that lasts for at most the linger time.
    fn linger(&mut self, phase: Phase, res: &mut Resources) {
        self.phase = phase;
        if self.linger_until.is_none() {
            self.set_linger(Some(res.reactor.now() + res.settings.linger), res);
        }
        self.flush_now(false, res);
    }

    fn release(&mut self, cause: ReleaseCause, res: &mut Resources) {
        self.deactivate(None, res);
        if cause == ReleaseCause::Close {
            // A program that ends may have freed its buffers first.
            let was_unattended = std::mem::replace(&mut res.pools.tx.is_unattended, true);
            self.flush(res);
            res.pools.tx.is_unattended = was_unattended;
        }
        if self.is_closed() {
            return;
        }
        self.leave_endpoint(res);
        self.phase = Phase::Lingering;
        let dropped = self
            .association
            .release_endpoint(cause, &mut res.pools, &mut res.endpoints);
        if dropped > 0 {
            tracing::error!(
                "dropping {dropped} injects to {}, which were behind a transfer that had not completed",
                self.addr()
            );
        }
        if self.dialer().is_none() || self.has_more_to_deliver() {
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
        let (is_repeating, association) = (self.link.is_behind(), &mut self.association);
        let Some(connection) = self.link.connection_mut().filter(|_| !is_repeating) else {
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
            if self.dialer().is_none() {
                self.write(false, res);
            }
        }
        let sender = self.association.sender();
        let is_unwritten = self.link.is_resuming() || self.link.is_behind();
        let is_lost =
            is_unwritten && self.link.acked(sender.log().written()) < sender.unanswered_end();
        if self.association.has_output() || self.association.owes() || is_lost {
            tracing::error!(
                "closing before {} has taken all that was sent; FI_TCP_LINGER sets how long to wait",
                self.addr()
            );
        }
        if let Some(connection) = self.link.connection_mut() {
            connection.prevent_reset(true);
        }
        self.abort(Errno::CANCELED.into(), &[], res);
    }

    /// Fails everything and closes the sockets. `data` is what came with a rejection.
    fn abort(&mut self, fault: Fault, data: &[u8], res: &mut Resources) {
        let is_open = self.link.is_open();
        let error = match fault.errno() {
            Errno::TIMEDOUT if is_open || self.link.handshaking_since().is_some() => {
                Errno::HOSTUNREACH
            }
            error => error,
        };
        log::association_ended(&self.association, is_open, fault, error);
        self.deactivate(Some(error), res);
        self.set_linger(None, res);
        self.set_recheck(None, res);
        res.reactor.set_urgent(&mut self.is_urgent, false);
        self.association
            .abort(error, &mut res.pools, &mut res.endpoints);
        if error != Errno::CANCELED {
            self.account_for(fault, res);
        }
        self.leave_endpoint(res);
        match self.endpoint() {
            Some(key) if res.endpoints[key].is_rdm() => {
                let parser = self.association.parser();
                let received = parser.received() - parser.carried() as u64;
                loss::remember(&self.association, (&self.link, received), res);
                if loss::is_mourned(key, res) && !self.is_closing() && error != Errno::CANCELED {
                    res.tasks.push(Task::Mourn(key, self.addr(), error));
                }
            }
            Some(key) if is_open => res.disconnect(key, CmEvent::Shutdown),
            Some(key) => res.disconnect(key, CmEvent::Failed(error, data)),
            None => {}
        }
        self.phase = Phase::Closed;
        self.link.close(res);
    }
}
