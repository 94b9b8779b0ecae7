//! The attempts to connect to a peer: their pace, and when to give up.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use super::connection::Connection;
use super::endpoint::Options;
use super::keys::Token;
use super::log;
use super::reactor::Reactor;
use crate::error::Errno;
use crate::net::{Stream, Time};
use crate::proto::{Fault, Handshake, SharedKey};
use crate::wire::hello::{Extension, Hello, Kind};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LAST_PAUSE: Duration = Duration::from_millis(500);
/// A peer that was there, and refuses connections for this long, is dead.
pub const REFUSAL_LIMIT: Duration = Duration::from_secs(2);
/// An attempt to resume starts afresh after this long, before the kernel's retries grow far apart.
const RESUME_ATTEMPT: Duration = Duration::from_secs(3);

/// How to reach a peer.
#[derive(Clone)]
pub struct Route {
    pub from: Option<SocketAddr>,
    pub to: SocketAddr,
    pub options: Options,
    pub reach: Reach,
}

/// What is known about dialling a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Whoever answers at its address is the peer, or its successor.
    Sure,
    /// Its address may be a private one that is another host's here.
    Unsure,
    /// It has asked not to be dialled.
    Never,
}

impl Route {
    pub fn dial(&self, reactor: &Reactor) -> io::Result<Box<dyn Stream>> {
        match self.reach {
            Reach::Never => Err(io::Error::from_raw_os_error(libc::ECONNREFUSED)),
            _ => (reactor.net()).dial(self.from, self.to, self.options.tuning.dscp),
        }
    }
}

/// Why it dials, which decides when it gives up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// For `fi_connect`, which reports a refusal.
    Connect,
    /// For as long as transmits wait.
    Transmit,
    /// To learn whether the peer is there.
    Watch,
    Resume,
}

/// How far an attempt has got.
pub enum Progress {
    Waiting,
    /// With the response.
    Accepted(Hello),
    /// A MSG peer has refused.
    Rejected(Hello),
    /// Another attempt may succeed.
    Failed(Fault),
}

pub struct Dialer {
    route: Route,
    request: Hello,
    purpose: Purpose,
    /// Since when the peer has been out of reach, and when to give up.
    since: Time,
    deadline: Time,
    /// When the last attempt began.
    started: Time,
    pause: Duration,
    /// When the attempts began that have all been refused.
    refused_since: Option<Time>,
    /// When a request has last been reset before its answer.
    unanswered: Option<Time>,
    last_fault: Option<Fault>,
    has_alerted: bool,
}

impl Dialer {
    pub fn new(
        route: Route,
        request: Hello,
        purpose: Purpose,
        (since, deadline): (Time, Time),
    ) -> Self {
        Self {
            route,
            request,
            purpose,
            since,
            deadline,
            started: since,
            pause: FIRST_PAUSE,
            refused_since: None,
            unanswered: None,
            last_fault: None,
            has_alerted: false,
        }
    }

    /// For a session that has been broken off by `cause`, and has moved nothing during `outage`.
    pub fn resuming(route: Route, cause: Fault, outage: (Time, Time)) -> Self {
        let request = Hello::new(Kind::Resume, Extension::default(), &[]);
        Self {
            last_fault: Some(cause),
            ..Self::new(route, request, Purpose::Resume, outage)
        }
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    /// What it asks, before a session has added its part.
    pub fn request(&self) -> &Hello {
        &self.request
    }

    pub fn is_msg(&self) -> bool {
        self.purpose == Purpose::Connect
    }

    pub fn key(&self) -> Option<SharedKey> {
        self.route.options.key.clone()
    }

    pub fn last_fault(&self) -> Option<Fault> {
        self.last_fault
    }

    /// Since when the peer has been out of reach, not counting waits for its application.
    pub fn since(&self) -> Time {
        self.since
    }

    /// Whether the peer may have accepted a request whose answer was lost. It then waits for the next.
    pub fn is_in_doubt(&self, now: Time) -> bool {
        (self.unanswered).is_some_and(|time| now < time + REFUSAL_LIMIT)
    }

    pub fn set_deadline(&mut self, deadline: Time) {
        self.deadline = deadline;
    }

    /// When the present attempt times out. Even the last one gets the time for an answer.
    pub fn attempt_deadline(&self) -> Time {
        let deadline = self.deadline.max(self.started + LAST_PAUSE);
        match self.purpose {
            Purpose::Resume => deadline.min(self.started + RESUME_ATTEMPT),
            _ => deadline,
        }
    }

    /// When the present attempt times out, or has taken long enough for an alert.
    pub fn next_look(&self) -> Time {
        let overdue = (self.since + log::UNREACHABLE).max(self.started + LAST_PAUSE);
        match self.has_alerted {
            true => self.attempt_deadline(),
            false => self.attempt_deadline().min(overdue),
        }
    }

    pub fn alert_if_overdue(&mut self, now: Time) {
        if now >= self.since + log::UNREACHABLE && !std::mem::replace(&mut self.has_alerted, true) {
            log::unreachable(self.route.to.into(), self.last_fault);
        }
    }

    /// Makes a stream that is connecting into an attempt.
    pub fn start(
        &mut self,
        stream: Box<dyn Stream>,
        request: Hello,
        token: Token,
        reactor: &Reactor,
    ) -> io::Result<Connection> {
        self.started = reactor.now();
        let handshake = Handshake::connector(request, reactor.credentials(self.key())?);
        let mut connection = Connection::start(stream, handshake, reactor);
        connection.register(token, reactor).map(|()| connection)
    }

    /// Takes an attempt's handshake as far as it can go.
    pub fn advance(&self, connection: &mut Connection, reactor: &Reactor) -> Progress {
        let outcome = connection.handshake(reactor);
        // The options cost several system calls, which can wait until the request is on its way.
        connection.stream().tune(self.route.options.tuning);
        match (outcome, self.purpose) {
            (Ok(None), _) => Progress::Waiting,
            (Ok(Some(response)), _) if response.kind == Kind::Response => {
                Progress::Accepted(response)
            }
            (Ok(Some(rejection)), Purpose::Connect) => Progress::Rejected(rejection),
            (Ok(Some(_)), Purpose::Resume) if self.route.reach == Reach::Sure => {
                Progress::Failed(Fault::Forgotten)
            }
            // The peer keeps the connection that it has dialled, or has not seen the old one end.
            (Ok(Some(_)), _) => Progress::Failed(Errno::CONNREFUSED.into()),
            (Err(fault), _) => Progress::Failed(fault),
        }
    }

    /// Does not count the time `since` the peer's host took an attempt: it is there, and only its
    /// application has not polled.
    pub fn excuse(&mut self, since: Option<Time>, now: Time) {
        let wait = since.map_or(Duration::ZERO, |since| now - since);
        if self.purpose != Purpose::Resume || wait > LAST_PAUSE {
            (self.since, self.deadline) = (self.since + wait, self.deadline + wait);
        }
    }

    /// An attempt has failed, which the peer's host may have taken `since` some time. Returns when
    /// to make the next, or the fault to give up with. Without `has_work` there may be no need for one.
    pub fn on_failure(
        &mut self,
        fault: Fault,
        since: Option<Time>,
        now: Time,
        has_work: bool,
    ) -> Result<Time, Fault> {
        self.excuse(since.filter(|_| !fault.is_silence()), now);
        if since.is_some() && fault.is_reset() {
            self.unanswered = Some(now);
        }
        self.last_fault = Some(fault);
        // A peer that answers is within reach.
        if !matches!(fault, Fault::Dropped | Fault::Forgotten) {
            self.alert_if_overdue(now);
        }
        match self.purpose {
            Purpose::Resume => self.check_resumable(fault, now)?,
            _ => self.check_reachable(fault, since.is_some(), now, has_work)?,
        }
        tracing::debug!(
            "an attempt to connect to {} has failed: {fault}",
            self.route.to
        );
        let pause = match self.purpose {
            Purpose::Resume => self.resume_pause(now).max(FIRST_PAUSE),
            _ => self.pause,
        };
        self.pause = (self.pause * 2).min(LAST_PAUSE);
        Ok(self.deadline.min(now + pause))
    }

    /// It grows with the outage, also if that has outlasted connections which have moved nothing.
    pub fn resume_pause(&self, now: Time) -> Duration {
        ((now - self.since) / 8).min(LAST_PAUSE)
    }

    fn check_reachable(
        &self,
        fault: Fault,
        was_taken: bool,
        now: Time,
        has_work: bool,
    ) -> Result<(), Fault> {
        let may_retry = match (fault, self.purpose) {
            (Fault::Unauthenticated(_), _) => false,
            (Fault::Failed(Errno::TIMEDOUT), _) if was_taken => false,
            (_, Purpose::Connect) => fault == Fault::Dropped,
            (_, purpose) => has_work || purpose == Purpose::Watch || self.is_in_doubt(now),
        };
        match fault.errno() {
            _ if may_retry && now < self.deadline => Ok(()),
            Errno::CONNRESET => Err(Errno::CONNREFUSED.into()),
            _ => Err(fault),
        }
    }

    fn check_resumable(&mut self, fault: Fault, now: Time) -> Result<(), Fault> {
        let is_refusal = match fault {
            Fault::Forgotten | Fault::Unauthenticated(_) => return Err(fault),
            Fault::Dropped => false,
            Fault::Failed(error) if !fault.is_reset() => {
                matches!(error, Errno::CONNREFUSED | Errno::PIPE)
            }
            _ => true,
        };
        self.refused_since = self.refused_since.or(Some(now)).filter(|_| is_refusal);
        match self.refused_since {
            Some(since) if now >= since + REFUSAL_LIMIT => Err(Errno::CONNRESET.into()),
            _ if now >= self.deadline => Err(Errno::HOSTUNREACH.into()),
            _ => Ok(()),
        }
    }
}
