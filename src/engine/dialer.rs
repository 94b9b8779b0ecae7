//! The attempts to connect to a peer: their pace, and when to give up.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use super::connection::Connection;
use super::endpoint::Options;
use super::keys::Token;
use super::reactor::Reactor;
use crate::error::Errno;
use crate::net::{Stream, Time};
use crate::proto::{Fault, Handshake, SharedKey};
use crate::wire::Violation;
use crate::wire::hello::{Hello, Kind, RdmData};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LAST_PAUSE: Duration = Duration::from_millis(500);

/// How far an attempt has got.
pub enum Progress {
    Waiting,
    /// With the response, and what an RDM peer says about itself. The connection is established.
    Accepted(Hello, Option<RdmData>),
    /// A MSG peer has refused.
    Rejected(Hello),
    /// Another attempt may succeed.
    Failed(Fault),
    /// The response is malformed.
    Violated(Violation),
}

pub struct Dialer {
    from: Option<SocketAddr>,
    to: SocketAddr,
    request: Hello,
    options: Options,
    /// RDM endpoints keep trying; MSG endpoints report a refusal.
    is_persistent: bool,
    /// When to give up.
    deadline: Time,
    pause: Duration,
    last_fault: Option<Fault>,
}

impl Dialer {
    pub fn new(
        (from, to): (Option<SocketAddr>, SocketAddr),
        request: Hello,
        options: Options,
        is_persistent: bool,
        deadline: Time,
    ) -> Self {
        Self {
            from,
            to,
            request,
            options,
            is_persistent,
            deadline,
            pause: FIRST_PAUSE,
            last_fault: None,
        }
    }

    pub fn key(&self) -> Option<SharedKey> {
        self.options.key.clone()
    }

    pub fn last_fault(&self) -> Option<Fault> {
        self.last_fault
    }

    pub fn deadline(&self) -> Time {
        self.deadline
    }

    pub fn set_deadline(&mut self, deadline: Time) {
        self.deadline = deadline;
    }

    /// When an attempt that starts `now` times out. Even the last one gets the time for an answer.
    pub fn attempt_deadline(&self, now: Time) -> Time {
        self.deadline.max(now + LAST_PAUSE)
    }

    pub fn dial(&self, reactor: &Reactor) -> io::Result<Box<dyn Stream>> {
        reactor
            .net()
            .dial(self.from, self.to, self.options.tuning.dscp)
    }

    /// Makes a stream that is connecting into an attempt.
    pub fn start(
        &self,
        stream: Box<dyn Stream>,
        token: Token,
        reactor: &Reactor,
    ) -> io::Result<Connection> {
        let handshake =
            Handshake::connector(self.request.clone(), reactor.credentials(self.key())?);
        let mut connection = Connection::start(stream, handshake, reactor);
        connection.register(token, reactor).map(|()| connection)
    }

    /// Takes an attempt's handshake as far as it can go.
    pub fn advance(&self, connection: &mut Connection, reactor: &Reactor) -> Progress {
        let outcome = connection.handshake(reactor);
        // The options cost several system calls, which can wait until the request is on its way.
        connection.stream().tune(self.options.tuning);
        let response = match outcome {
            Ok(None) => return Progress::Waiting,
            Ok(Some(response)) if response.kind == Kind::Response => response,
            // The peer keeps the connection that it has dialled, or has not seen the old one end.
            Ok(Some(_)) if self.is_persistent => {
                return Progress::Failed(Errno::CONNREFUSED.into());
            }
            Ok(Some(rejection)) => return Progress::Rejected(rejection),
            Err(fault) => return Progress::Failed(fault),
        };
        match self
            .is_persistent
            .then(|| RdmData::decode(&response.payload))
            .transpose()
        {
            Ok(identity) => {
                connection.establish();
                // A response only repeats our own `firewalled` flag.
                let identity = identity.map(|data| RdmData {
                    firewalled: false,
                    ..data
                });
                Progress::Accepted(response, identity)
            }
            Err(violation) => Progress::Violated(violation),
        }
    }

    /// An attempt has failed, which the peer's host may have taken `since` some time. Returns when
    /// to make the next, or the fault to give up with. Without `has_work` there is no need for one.
    pub fn on_failure(
        &mut self,
        fault: Fault,
        since: Option<Time>,
        now: Time,
        has_work: bool,
    ) -> Result<Time, Fault> {
        // Waiting for a peer that is there but does not poll is not counted.
        self.deadline += since.map_or(Duration::ZERO, |since| now.saturating_sub(since));
        let may_retry = match fault {
            Fault::Unauthenticated(_) => false,
            Fault::Failed(Errno::TIMEDOUT) if since.is_some() => false,
            _ if self.is_persistent => has_work,
            _ => fault == Fault::Dropped,
        };
        if !may_retry || now >= self.deadline {
            let is_dropped = fault.errno() == Errno::CONNRESET;
            return Err(if is_dropped {
                Errno::CONNREFUSED.into()
            } else {
                fault
            });
        }
        tracing::debug!("an attempt to connect to {} has failed: {fault}", self.to);
        let next = self.deadline.min(now + self.pause);
        (self.pause, self.last_fault) = ((self.pause * 2).min(LAST_PAUSE), Some(fault));
        Ok(next)
    }
}
