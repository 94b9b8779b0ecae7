//! A connection from its handshake on: moving bytes, noticing failure, lingering and closing.

use std::time::Duration;

use slab::Slab;

use super::core::{Core, Token};
use super::dial::Dial;
use super::post::Burst;
use crate::addr::Addr;
use crate::error::Errno;
use crate::net::{Event, Stream, Time, Transit, Tuning, Watched};
use crate::proto::{Fault, Flow, Link, LinkId, Links};

/// Nothing announces that the peer has acknowledged everything, so a lingering connection looks.
const LINGER_PAUSES: (Duration, Duration) = (Duration::from_micros(200), Duration::from_millis(50));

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
    pub ending: Option<Ending>,
    /// New operations to the peer go here.
    pub attached: bool,
    /// Of an RDM peer.
    pub incarnation: u32,
    pub firewalled: bool,
    pub timer: Option<Time>,
    pub burst: Burst,
    pub is_ready: bool,
    pub readable: bool,
    pub writable: bool,
    hangup: bool,
    /// Sending has failed. What has arrived is read before that is reported.
    broken: Option<Fault>,
    unattended: bool,
    probing: bool,
    generation: u32,
}

pub(super) struct Ending {
    deadline: Time,
    pause: Duration,
    /// We have sent the end of the stream.
    finished: bool,
}

impl Conn {
    pub fn is_open(&self) -> bool {
        self.dial.is_none()
    }

    pub fn set_stream(&mut self, stream: Option<Watched<dyn Stream>>) {
        (self.stream, self.probing) = (stream, false);
        (self.readable, self.writable, self.hangup) = (true, true, false);
    }

    pub fn is_hung_up(&self) -> bool {
        self.hangup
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
    pub(super) fn add_conn(&mut self, endpoint: usize, peer: Addr) -> LinkId {
        self.conns.generation = self.conns.generation.wrapping_add(1);
        let id = LinkId {
            index: self.conns.all.vacant_key() as u32,
            generation: self.conns.generation,
        };
        let owner = &self.endpoints[endpoint];
        self.conns.all.insert(Conn {
            link: Link::new(id, owner.port, peer, owner.is_rdm(), &mut self.shared),
            endpoint: Some(endpoint),
            stream: None,
            dial: None,
            ending: None,
            attached: false,
            incarnation: 0,
            firewalled: false,
            timer: None,
            burst: Burst::default(),
            is_ready: false,
            readable: false,
            writable: false,
            hangup: false,
            broken: None,
            unattended: false,
            probing: false,
            generation: id.generation,
        });
        id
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

    #[inline(always)]
    pub(super) fn flush(&mut self, id: LinkId) {
        if let Some(conn) = self.conns.get_mut(id)
            && (conn.link.has_output() || conn.ending.is_some())
        {
            self.write_out(id);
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
            let is_unwatched = conn.timer.is_none();
            if matches!(flow, Ok(Flow::More) | Err(_))
                || (was_paused && !conn.link.is_paused(&self.shared))
            {
                self.make_ready(id);
            }
            if is_unwatched {
                self.schedule(id, self.transit_check(self.turned));
            }
        }
        if self
            .conns
            .get_mut(id)
            .is_some_and(|conn| conn.ending.is_some())
        {
            self.wind_down(id);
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
    }

    /// The peer asks for a new connection although this one seems alive. If its host has forgotten
    /// this one, a probe draws the reset that makes way for the next request.
    pub(super) fn probe(&mut self, id: LinkId) {
        if self.set_probing(id, true) {
            self.schedule(id, Some(self.net.now() + PROBE_TIME));
        }
        if let Some(conn) = self.conns.get_mut(id).filter(|conn| conn.is_open()) {
            conn.link.probe(&mut self.shared);
            self.flush(id);
        }
    }

    /// Tells whether that is a change.
    pub(super) fn set_probing(&mut self, id: LinkId, probing: bool) -> bool {
        let Some(conn) = self
            .conns
            .get_mut(id)
            .filter(|conn| conn.probing != probing)
        else {
            return false;
        };
        conn.probing = probing;
        if let Some((stream, endpoint)) = conn.stream.as_mut().zip(conn.endpoint) {
            stream.tune(Tuning {
                probing,
                ..self.endpoints[endpoint].options.tuning
            });
        }
        true
    }

    /// Starts to close a connection in good order, for at most the linger time.
    pub(super) fn end(&mut self, id: LinkId) {
        self.detach(id, None);
        let deadline = self.net.now() + self.shared.settings.linger;
        if let Some(conn) = self.conns.get_mut(id) {
            let pause = LINGER_PAUSES.0;
            conn.ending.get_or_insert(Ending {
                deadline,
                pause,
                finished: false,
            });
            if conn.timer.is_none_or(|time| time > deadline) {
                self.timers.set(&mut conn.timer, token(id), Some(deadline));
            }
        }
        self.update_attention(id);
        self.flush(id);
    }

    /// Parts a connection from its endpoint. It lingers if it still has something to deliver.
    pub(super) fn orphan(&mut self, id: LinkId) {
        self.detach(id, None);
        self.flush(id);
        let Some(conn) = self.conns.get_mut(id) else {
            return;
        };
        conn.endpoint = None;
        conn.link.orphan(&mut self.shared);
        if conn.is_open() || conn.link.has_injects(&self.shared) {
            // It may have been stalled.
            self.shared.woken.push(id);
            self.end(id);
        } else {
            self.close_conn(id, Errno::CANCELED.into());
        }
    }

    fn wind_down(&mut self, id: LinkId) {
        let Some(conn) = self.conns.get_mut(id) else {
            return;
        };
        let (Some(ending), Some(stream)) = (&mut conn.ending, &mut conn.stream) else {
            return;
        };
        let orphan = conn.endpoint.is_none();
        if !ending.finished
            && if orphan {
                !conn.link.has_output()
            } else {
                conn.link.is_settled()
            }
        {
            ending.finished = true;
            conn.link.stop_sending(Errno::CANCELED, &mut self.shared);
            stream.finish();
        }
        // Once closed, the socket would answer the peer's next byte by dropping what it still holds.
        // An endpoint that is open reads on until the peer closes too.
        if ending.finished && orphan {
            if stream.transit() == Transit::Delivered {
                return self.close_conn(id, Fault::Closed);
            }
            ending.pause = (ending.pause * 2).min(LINGER_PAUSES.1);
            let time = ending.deadline.min(self.net.now() + ending.pause);
            self.timers.set(&mut conn.timer, token(id), Some(time));
        }
    }

    pub(super) fn conn_timer(&mut self, key: usize) {
        let Some(id) = self.conns.id(key) else {
            return;
        };
        self.set_probing(id, false);
        let (conn, now) = (&mut self.conns.all[key], self.turned);
        conn.timer = None;
        let transit = conn
            .stream
            .as_ref()
            .map_or(Transit::Delivered, |stream| stream.transit());
        let limit = self.shared.settings.keepalive_timeout;
        let connected = conn.dial.as_ref().is_none_or(|dial| dial.is_connected());
        if conn
            .ending
            .as_ref()
            .is_some_and(|ending| ending.deadline <= now)
        {
            if conn.link.has_output() {
                tracing::warn!(
                    "closing before {} has taken all that was sent; FI_TCP_LINGER sets how long to wait",
                    conn.link.peer()
                );
            }
            self.close_conn(id, Errno::CANCELED.into());
        } else if !connected {
            self.redial(id);
        } else if matches!((transit, limit), (Transit::Unanswered(time), Some(limit)) if time >= limit)
        {
            self.close_conn(id, Errno::TIMEDOUT.into());
        } else {
            // Keepalive probes cover only connections that have nothing in transit.
            let check = limit
                .filter(|_| transit != Transit::Delivered)
                .map(|limit| now + limit / 8);
            self.schedule(id, check);
            self.wind_down(id);
        }
    }

    /// Sets the connection's timer, for its deadline to end at the latest.
    pub(super) fn schedule(&mut self, id: LinkId, time: Option<Time>) {
        if let Some(conn) = self.conns.get_mut(id) {
            let deadline = conn.ending.as_ref().map(|ending| ending.deadline);
            self.timers.set(
                &mut conn.timer,
                token(id),
                time.into_iter().chain(deadline).min(),
            );
        }
    }

    pub(super) fn update_attention(&mut self, id: LinkId) {
        if let Some(conn) = self.conns.get_mut(id) {
            let unattended = conn.ending.is_some() || (!conn.is_open() && conn.link.queued() > 0);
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
        let mut conn = self.conns.all.remove(id.index as usize);
        self.timers.set(&mut conn.timer, token(id), None);
        self.unattended -= usize::from(conn.unattended);
        conn.link.abort(error, &mut self.shared);
        if let Some(endpoint) = conn.endpoint {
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
