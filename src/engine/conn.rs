//! A connection from its handshake on: moving bytes, noticing failure, and its end.

use std::time::Duration;

use super::core::{Core, Token};
use super::dial::Dial;
use super::post::Burst;
use super::timer::{ConnTimer, Timer};
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::mem::heap;
use crate::net::{Event, Stream, Time, Transit, Watched};
use crate::proto::{Fault, Flow, Link, LinkId, Links};
use crate::slab::Slab;

/// The pause between two rechecks is an eighth of the wait so far, within these.
const RECHECK_PAUSES: (Duration, Duration) =
    (Duration::from_micros(200), Duration::from_millis(50));

/// How long a connection in doubt is probed for.
const PROBE_TIME: Duration = Duration::from_secs(3);

pub(super) struct Conn {
    pub link: Link,
    /// `None` once the endpoint has let go.
    pub endpoint: Option<usize>,
    /// `None` between attempts to connect.
    pub stream: Option<Watched<dyn Stream>>,
    /// `Some` until the handshake is over.
    pub dial: Option<Box<Dial>>,
    /// We have sent the end of the stream.
    pub finished: bool,
    /// New operations to the peer go here.
    pub attached: bool,
    /// Of an RDM peer.
    pub incarnation: u32,
    pub firewalled: bool,
    deadlines: [Option<Time>; ConnTimer::ALL.len()],
    /// When it began to wait for what it rechecks.
    waiting_since: Time,
    pub burst: Burst,
    pub is_ready: bool,
    pub readable: bool,
    pub writable: bool,
    hangup: bool,
    /// Sending has failed. What has arrived is read before that is reported.
    broken: Option<Fault>,
    unattended: bool,
    generation: u32,
}

impl Conn {
    pub fn is_open(&self) -> bool {
        self.dial.is_none()
    }

    pub fn set_stream(&mut self, stream: Option<Watched<dyn Stream>>) {
        self.stream = stream;
        (self.readable, self.writable, self.hangup) = (true, true, false);
    }

    pub fn is_hung_up(&self) -> bool {
        self.hangup
    }

    pub fn deadline(&self, timer: ConnTimer) -> Option<Time> {
        self.deadlines[timer as usize]
    }

    /// Whether it is closing in good order.
    pub fn is_ending(&self) -> bool {
        self.deadline(ConnTimer::Linger).is_some()
    }

    fn transit(&self) -> Transit {
        let stream = self.stream.as_ref();
        stream.map_or(Transit::Delivered, |stream| stream.transit())
    }

    /// Whether closing it now could lose something that the application or the peer counts on.
    pub fn is_delivering(&self) -> bool {
        let has_unread = || self.stream.as_ref().is_some_and(|s| s.unread() > 0);
        let may_reset = || self.link.fears_reset() || has_unread();
        self.link.owes()
            || (self.is_open()
                && (self.link.has_output() || self.transit() != Transit::Delivered || may_reset()))
    }

    fn needs_recheck(&self) -> bool {
        self.link.has_withheld()
            || self.link.is_throttled()
            || self.link.lacks_memory()
            || (self.finished && self.endpoint.is_none())
    }
}

#[derive(Default)]
pub(super) struct Conns {
    all: Slab<Conn>,
    generation: u32,
}

impl Conns {
    #[inline]
    pub fn get_mut(&mut self, id: LinkId) -> Option<&mut Conn> {
        self.all
            .get_mut(id.index as usize)
            .filter(|conn| conn.generation == id.generation)
    }

    fn id(&self, key: usize) -> Option<LinkId> {
        self.all.get(key).map(|conn| LinkId {
            index: key as u32,
            generation: conn.generation,
        })
    }

    /// Makes room for one more.
    pub fn reserve(&mut self) -> Result<()> {
        self.all.reserve(1)
    }

    pub fn get(&self, id: LinkId) -> Option<&Conn> {
        let conn = self.all.get(id.index as usize);
        conn.filter(|conn| conn.generation == id.generation)
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (LinkId, &Conn)> {
        self.all
            .iter()
            .filter_map(|(key, conn)| Some((self.id(key)?, conn)))
    }

    pub fn select(&self, wanted: impl Fn(&Conn) -> bool) -> Vec<LinkId> {
        self.iter()
            .filter(|(_, conn)| wanted(conn))
            .map(|(id, _)| id)
            .collect()
    }
}

impl Links for Conns {
    fn get(&mut self, id: LinkId) -> Option<&mut Link> {
        self.get_mut(id).map(|conn| &mut conn.link)
    }
}

pub(super) fn token(id: LinkId) -> Token {
    Token::Conn(id.index as usize)
}

impl Core {
    /// The caller gives it a stream or a dial next.
    pub(super) fn add_conn(&mut self, endpoint: usize, peer: Addr) -> Result<LinkId> {
        heap::check()?;
        self.conns.reserve()?;
        self.conns.generation = self.conns.generation.wrapping_add(1);
        let id = LinkId {
            index: self.conns.all.vacant_key() as u32,
            generation: self.conns.generation,
        };
        let owner = &mut self.endpoints[endpoint];
        if let Some(rdm) = owner.rdm() {
            rdm.add_conn(id)?;
        }
        self.conns.all.insert(Conn {
            link: Link::new(id, owner.port, peer, owner.is_rdm(), &mut self.shared),
            endpoint: Some(endpoint),
            stream: None,
            dial: None,
            finished: false,
            attached: false,
            incarnation: 0,
            firewalled: false,
            deadlines: Default::default(),
            waiting_since: Time::ZERO,
            burst: Burst::default(),
            is_ready: false,
            readable: false,
            writable: false,
            hangup: false,
            broken: None,
            unattended: false,
            generation: id.generation,
        });
        Ok(id)
    }

    pub(super) fn note(&mut self, key: usize, event: &Event) {
        if let Some(id) = self.conns.id(key) {
            let conn = &mut self.conns.all[key];
            conn.readable |= event.readable || event.hangup;
            conn.writable |= event.writable || event.hangup;
            conn.hangup |= event.hangup;
            self.make_ready(id);
        }
    }

    fn make_ready(&mut self, id: LinkId) {
        if let Some(conn) = self.conns.get_mut(id)
            && !std::mem::replace(&mut conn.is_ready, true)
        {
            self.ready.push_back(id);
        }
    }

    /// Reads without having been told that there is something.
    #[inline]
    pub(super) fn read_now(&mut self, id: LinkId) {
        match self.conns.get_mut(id) {
            Some(conn) => conn.readable = true,
            None => self.hot = self.hot.filter(|&(hot, _)| hot != id),
        }
        self.service(id);
    }

    pub(super) fn service(&mut self, id: LinkId) {
        let Some(conn) = self.conns.get_mut(id) else {
            return;
        };
        if !conn.is_open() {
            return self.advance_dial(id);
        }
        if conn.readable
            && let Some(stream) = &mut conn.stream
        {
            let before = conn.link.received();
            let flow = conn
                .link
                .receive(&mut **stream, conn.hangup, &mut self.shared);
            if conn.link.received() != before {
                if conn.link.is_throttled() {
                    conn.waiting_since = self.turned;
                }
                // Reading on the off chance takes the socket's lock from the data that is arriving.
                let streak = self
                    .hot
                    .filter(|&(hot, _)| hot == id && !conn.link.is_bulk())
                    .map_or(0, |(_, streak)| streak);
                self.hot = Some((id, streak.wrapping_add(1)));
            }
            match (flow, conn.broken) {
                (Err(fault), _) | (Ok(Flow::Blocked), Some(fault)) => return self.lose(id, fault),
                (Ok(Flow::Blocked), None) => conn.readable = false,
                (Ok(Flow::More), _) => self.make_ready(id),
                (Ok(Flow::Idle), _)
                    if conn.hangup && conn.link.missing(&self.shared) > stream.unread() =>
                {
                    return self.close_conn(id, Fault::Closed);
                }
                // The end of the stream may be a long way off, and no answer will come.
                (Ok(Flow::Idle), _) if conn.hangup => self.retire(id),
                (Ok(Flow::Idle), _) => {}
            }
        }
        self.flush(id);
    }

    /// The end of a MSG connection cancels receives. That must not overtake what the peer had sent
    /// on its other connections, so it is reported after one more poll.
    fn lose(&mut self, id: LinkId, fault: Fault) {
        let endpoint = self.conns.get_mut(id).and_then(|conn| conn.endpoint);
        if fault.errno() == Errno::CONNRESET
            && endpoint.is_some_and(|key| !self.endpoints[key].is_rdm())
        {
            self.ended.push((id, fault));
        } else {
            self.close_conn(id, fault);
        }
    }

    /// Writes what it can, and sees to whatever that or a read has left waiting.
    #[inline(always)]
    pub(super) fn flush(&mut self, id: LinkId) {
        if let Some(conn) = self.conns.get_mut(id)
            && (conn.link.has_output()
                || conn.is_ending()
                || conn.needs_recheck()
                || conn.unattended != conn.link.is_urgent())
        {
            self.write_out(id);
            self.update_attention(id);
        }
    }

    /// When to look whether the peer's host has acknowledged what was sent at `time`.
    pub(super) fn transit_check(&self, time: Time) -> Option<Time> {
        let limit = self.shared.settings.keepalive_timeout?;
        Some(time + limit / 4)
    }

    fn write_out(&mut self, id: LinkId) {
        let Some(conn) = self.conns.get_mut(id).filter(|conn| conn.is_open()) else {
            return;
        };
        conn.burst.flushed();
        if conn.writable
            && conn.broken.is_none()
            && conn.link.has_output()
            && let Some(stream) = &mut conn.stream
        {
            let was_paused = conn.link.is_paused(&self.shared);
            let flow = conn.link.flush(&mut **stream, &mut self.shared);
            match flow {
                Ok(flow) => conn.writable = flow != Flow::Blocked,
                Err(fault) => (conn.broken, conn.hangup, conn.readable) = (Some(fault), true, true),
            }
            let is_unwatched = conn.deadline(ConnTimer::Liveness).is_none();
            if matches!(flow, Ok(Flow::More) | Err(_))
                || (was_paused && !conn.link.is_paused(&self.shared))
            {
                self.make_ready(id);
            }
            if is_unwatched {
                self.schedule(id, ConnTimer::Liveness, self.transit_check(self.turned));
            }
        }
        let Some(conn) = self.conns.get_mut(id) else {
            return;
        };
        if let Some(stream) = conn.stream.as_deref().filter(|_| conn.link.has_withheld()) {
            let before = conn.link.depths();
            conn.link.confirm(stream, &mut self.shared);
            if conn.link.depths() != before {
                conn.waiting_since = self.turned;
                // A fence may have waited for them.
                if conn.link.has_output() {
                    self.make_ready(id);
                }
            }
        }
        if self.conns.get_mut(id).is_some_and(|conn| conn.is_ending()) {
            self.wind_down(id);
        }
        if let Some(conn) = self.conns.get_mut(id)
            && conn.needs_recheck()
            && conn.deadline(ConnTimer::Recheck).is_none()
        {
            let now = self.net.now();
            conn.waiting_since = now;
            self.schedule(id, ConnTimer::Recheck, Some(now + RECHECK_PAUSES.0));
        }
    }

    /// Fails what we have to send, and reads on until the peer's last byte.
    pub(super) fn retire(&mut self, id: LinkId) {
        self.detach(id, Some(Errno::CONNRESET));
        if let Some(conn) = self.conns.get_mut(id) {
            let was_paused = conn.link.is_paused(&self.shared);
            conn.link.stop_sending(Errno::CONNRESET, &mut self.shared);
            // If anybody is left at the other end, it must not wait for our answers.
            if let Some(stream) = &mut conn.stream {
                stream.finish();
            }
            if was_paused && !conn.link.is_paused(&self.shared) {
                self.make_ready(id);
            }
        }
        self.flush(id);
    }

    /// The peer asks for a new connection although this one seems alive. If its host has forgotten
    /// this one, a keepalive probe draws the reset that makes way for the next request. A frame
    /// would draw one from a live host too, if the socket there has been closed.
    pub(super) fn probe(&mut self, id: LinkId) {
        if let Some(conn) = self.conns.get_mut(id)
            && conn.deadline(ConnTimer::Probe).is_none()
            && let Some(stream) = &mut conn.stream
        {
            stream.set_probing(true);
            self.schedule(id, ConnTimer::Probe, Some(self.net.now() + PROBE_TIME));
        }
    }

    pub(super) fn conn_timer(&mut self, key: usize, timer: ConnTimer) {
        let Some(id) = self.conns.id(key) else {
            return;
        };
        let conn = &mut self.conns.all[key];
        conn.deadlines[timer as usize] = None;
        match timer {
            ConnTimer::Dial => self.redial(id),
            ConnTimer::Liveness => self.check_liveness(id),
            ConnTimer::Probe => conn
                .stream
                .iter_mut()
                .for_each(|stream| stream.set_probing(false)),
            ConnTimer::Linger => self.stop_lingering(id),
            ConnTimer::Recheck => self.recheck(id),
        }
    }

    /// Keepalive probes cover only connections that have nothing in transit.
    fn check_liveness(&mut self, id: LinkId) {
        let transit = self.conns.get(id).map(Conn::transit);
        match transit.zip(self.shared.settings.keepalive_timeout) {
            Some((Transit::Unanswered(time), limit)) if time >= limit => {
                self.close_conn(id, Errno::TIMEDOUT.into());
            }
            Some((Transit::Delivered, _)) | None => {}
            Some((_, limit)) => {
                self.schedule(id, ConnTimer::Liveness, Some(self.turned + limit / 8))
            }
        }
    }

    fn recheck(&mut self, id: LinkId) {
        if let Some(conn) = self.conns.get_mut(id).filter(|conn| conn.needs_recheck()) {
            conn.link.answer_again(&mut self.shared);
            let (now, (shortest, longest)) = (self.net.now(), RECHECK_PAUSES);
            let pause = (now.saturating_sub(conn.waiting_since) / 8).clamp(shortest, longest);
            self.schedule(id, ConnTimer::Recheck, Some(now + pause));
            self.service(id);
        }
    }

    pub(super) fn schedule(&mut self, id: LinkId, timer: ConnTimer, time: Option<Time>) {
        if let Some(conn) = self.conns.get_mut(id) {
            let slot = &mut conn.deadlines[timer as usize];
            self.timers
                .set(slot, Timer::Conn(id.index as usize, timer), time);
        }
    }

    /// Keeps the count of the connections that need the thread if the application makes no call.
    pub(super) fn update_attention(&mut self, id: LinkId) {
        if let Some(conn) = self.conns.get_mut(id) {
            let unattended = conn.is_ending() || conn.link.is_urgent();
            self.unattended =
                self.unattended + usize::from(unattended) - usize::from(conn.unattended);
            conn.unattended = unattended;
        }
    }

    pub(super) fn close_conn(&mut self, id: LinkId, fault: Fault) {
        self.close_conn_with(id, fault, &[]);
    }

    /// `data` is what came with a rejection.
    pub(super) fn close_conn_with(&mut self, id: LinkId, fault: Fault, data: &[u8]) {
        let Some(conn) = self.conns.get_mut(id) else {
            return;
        };
        let connected = conn.dial.as_ref().is_none_or(|dial| dial.is_connected());
        let error = match fault.errno() {
            Errno::TIMEDOUT if connected => Errno::HOSTUNREACH,
            error => error,
        };
        log_end(conn, fault, error);
        self.detach(id, Some(error));
        for timer in ConnTimer::ALL {
            self.schedule(id, timer, None);
        }
        let mut conn = self.conns.all.remove(id.index as usize);
        self.unattended -= usize::from(conn.unattended);
        conn.link.abort(error, &mut self.shared);
        if let Some(endpoint) = conn.endpoint {
            if let Some(rdm) = self.endpoints[endpoint].rdm() {
                rdm.conns.remove(&id);
            }
            self.disconnected(endpoint, (!conn.is_open()).then_some(error), data);
        }
    }
}

fn log_end(conn: &Conn, fault: Fault, error: Errno) {
    let (peer, (unsent, unanswered)) = (conn.link.peer(), conn.link.depths());
    match fault {
        Fault::Violation(_) | Fault::Denied | Fault::Unauthenticated(_) => {
            tracing::warn!("closing the connection with {peer}: {fault}");
        }
        _ if error == Errno::CANCELED => {}
        _ if !conn.is_open() && unsent > 0 => {
            tracing::warn!(
                "cannot connect to {peer}: {fault}; FI_TCP_CONNECT_TIMEOUT sets how long to try"
            );
        }
        _ if error == Errno::HOSTUNREACH => {
            tracing::warn!(
                "the host of {peer} does not answer; FI_TCP_KEEPALIVE_TIMEOUT sets how long to wait"
            );
        }
        _ if unsent + unanswered > 0 => {
            tracing::warn!(
                "lost {peer} with {} operations under way: {fault}",
                unsent + unanswered
            );
        }
        _ => tracing::info!("the connection with {peer} has ended: {fault}"),
    }
}
