//! The attempts to connect to a peer: their pace, and when to give up.

use std::io;
use std::time::Duration;

use super::connection::Connection;
use super::keys::Token;
use super::log;
use super::reactor::Reactor;
use super::route::{Reach, Route};
use super::trust::Trust;
use crate::error::Errno;
use crate::net::{Stream, Time};
use crate::proto::{Fault, SharedKey};
use crate::wire::hello::{Extension, Hello, Kind};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LAST_PAUSE: Duration = Duration::from_millis(500);
/// A peer that was there, and refuses connections for this long, is dead.
pub const REFUSAL_LIMIT: Duration = Duration::from_secs(2);
/// An attempt to resume starts afresh after this long, before the kernel's retries grow far apart.
const RESUME_ATTEMPT: Duration = Duration::from_secs(3);
/// The same if the next can try another rail.
const RAIL_ATTEMPT: Duration = Duration::from_millis(1200);

/// How long it may take to try every rail of a `route` that has several.
pub fn time_for_rails(route: &Route) -> Duration {
    match route.rails() {
        1 => Duration::ZERO,
        rails => (RAIL_ATTEMPT + LAST_PAUSE) * rails.into(),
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
    /// The rail of the present attempt, or of the next.
    rail: u8,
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
    /// The same for those that have been closed in answer to TLS.
    snubbed_since: Option<Time>,
    /// When a request has last been reset before its answer.
    unanswered: Option<Time>,
    last_fault: Option<Fault>,
    has_alerted: bool,
    /// The peer is known to have listened, so a refusal does not mean that it has yet to start.
    was_there: bool,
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
            rail: 0,
            request,
            purpose,
            since,
            deadline,
            started: since,
            pause: FIRST_PAUSE,
            refused_since: None,
            snubbed_since: None,
            unanswered: None,
            last_fault: None,
            has_alerted: false,
            was_there: false,
        }
    }

    /// For a session that has been broken off by `cause`, and has moved nothing during `outage`.
    /// Its attempts take the rails in turn, from this one on.
    pub fn resuming((route, rail): (Route, u8), cause: Fault, outage: (Time, Time)) -> Self {
        let request = Hello::new(Kind::Resume, Extension::default(), &[]);
        Self {
            rail,
            last_fault: Some(cause),
            ..Self::new(route, request, Purpose::Resume, outage)
        }
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    pub fn rail(&self) -> u8 {
        self.rail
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

    pub fn set_was_there(&mut self) {
        self.was_there = true;
    }

    pub fn set_deadline(&mut self, deadline: Time) {
        self.deadline = deadline;
    }

    /// When the present attempt times out. Even the last one gets the time for an answer.
    pub fn attempt_deadline(&self) -> Time {
        let deadline = self.deadline.max(self.started + LAST_PAUSE);
        match self.purpose {
            Purpose::Resume if self.route.rails() > 1 => deadline.min(self.started + RAIL_ATTEMPT),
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
        let trust = Trust::of(&self.route.options);
        let mut connection = Connection::dialled(stream, request, trust, reactor)?;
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
            (Ok(Some(_)), Purpose::Resume) if self.is_sure() => Progress::Failed(Fault::Forgotten),
            // The peer keeps the connection that it has dialled, or has not seen the old one end.
            (Ok(Some(_)), _) => Progress::Failed(Errno::CONNREFUSED.into()),
            (Err(fault), _) => Progress::Failed(fault),
        }
    }

    /// Whether only the peer or its successor can answer. Its further cards may have private addresses.
    fn is_sure(&self) -> bool {
        self.route.reach == Reach::Sure && self.rail == 0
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
        let fault = self.explain_snub(fault, now);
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
        self.rail = (self.rail + 1) % self.route.rails();
        Ok(self.deadline.min(now + pause))
    }

    /// A peer that does nothing but close in answer to TLS has none.
    fn explain_snub(&mut self, fault: Fault, now: Time) -> Fault {
        let is_snub = fault == Fault::Snubbed && self.purpose != Purpose::Resume;
        let earlier = self.snubbed_since.filter(|_| is_snub);
        self.snubbed_since = earlier.or(is_snub.then_some(now));
        match earlier {
            Some(since) if now >= self.deadline.min(since + REFUSAL_LIMIT) => Fault::Unencrypted(
                "the peer hangs up on TLS, as the C provider and earlier releases do",
            ),
            _ => fault,
        }
    }

    /// It grows with the outage, also if that has outlasted connections which have moved nothing.
    pub fn resume_pause(&self, now: Time) -> Duration {
        ((now - self.since) / 8).min(LAST_PAUSE)
    }

    fn check_reachable(
        &mut self,
        fault: Fault,
        was_taken: bool,
        now: Time,
        has_work: bool,
    ) -> Result<(), Fault> {
        let is_refusal = self.was_there && !was_taken && fault == Errno::CONNREFUSED.into();
        self.refused_since = self.refused_since.or(Some(now)).filter(|_| is_refusal);
        let is_dead = (self.refused_since).is_some_and(|since| now >= since + REFUSAL_LIMIT);
        let may_retry = match (fault, self.purpose) {
            _ if is_dead || fault.is_distrust() => false,
            (Fault::Failed(Errno::TIMEDOUT), _) if was_taken => false,
            (_, Purpose::Connect) => matches!(fault, Fault::Dropped | Fault::Snubbed),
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
            // Only the first rail is sure to lead to the peer.
            _ if self.rail > 0 => self.refused_since.is_some(),
            _ if fault == Fault::Forgotten || fault.is_distrust() => return Err(fault),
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
