//! Making a connection: attempts, their pace and the answer.

use std::net::SocketAddr;
use std::time::Duration;

use super::conn::token;
use super::core::Core;
use super::endpoint::{CmEvent, Options};
use super::listen::ConnRequest;
use super::timer::ConnTimer;
use crate::error::Errno;
use crate::net::{Stream, Time, Watched};
use crate::proto::handshake::{Connector, Key};
use crate::proto::{Fault, LinkId};
use crate::wire::hello::{Features, Hello, Kind, RdmData};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LAST_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Dial {
    from: Option<SocketAddr>,
    to: SocketAddr,
    request: Hello,
    options: Options,
    /// RDM endpoints keep trying; MSG endpoints report a refusal.
    persistent: bool,
    /// The current attempt, and when the peer's host took it.
    attempt: Option<(Connector, Option<Time>)>,
    deadline: Time,
    pause: Duration,
    pub last_fault: Option<Fault>,
    /// The peer's crossed request, which gets its answer once ours has.
    pub rival: Option<ConnRequest>,
}

impl Dial {
    pub fn is_connected(&self) -> bool {
        self.attempt
            .as_ref()
            .is_some_and(|(connector, _)| connector.is_connected())
    }

    pub fn restart_clock(&mut self, deadline: Time) {
        self.deadline = deadline;
    }
}

impl Core {
    /// Makes a new connection one that dials, without starting an attempt.
    pub(super) fn prepare_dial(
        &mut self,
        id: LinkId,
        from: Option<SocketAddr>,
        to: SocketAddr,
        data: &[u8],
    ) {
        let deadline = self.net.now() + self.shared.settings.connect_timeout;
        if let Some(conn) = self.conns.get_mut(id)
            && let Some(endpoint) = conn.endpoint.map(|key| &self.endpoints[key])
        {
            conn.dial = Some(Box::new(Dial {
                from,
                to,
                request: Hello::new(Kind::Request, conn.link.offer(Features::all()), data),
                options: endpoint.options.clone(),
                persistent: endpoint.is_rdm(),
                attempt: None,
                deadline,
                pause: FIRST_PAUSE,
                last_fault: None,
                rival: None,
            }));
        }
    }

    /// Starts the next attempt, or gives up on one that has had no answer in time.
    pub(super) fn redial(&mut self, id: LinkId) {
        let Some(dial) = self.conns.get_mut(id).and_then(|conn| conn.dial.as_ref()) else {
            return;
        };
        if dial.attempt.is_none() {
            let stream = self.net.dial(dial.from, dial.to, dial.options.tuning);
            self.attempt(id, stream);
        } else if self.net.now() >= dial.deadline {
            self.attempt_failed(id, Errno::TIMEDOUT.into());
        } else {
            let deadline = dial.deadline;
            self.schedule(id, ConnTimer::Dial, Some(deadline));
        }
    }

    pub(super) fn attempt(&mut self, id: LinkId, stream: std::io::Result<Box<dyn Stream>>) {
        let stream =
            match stream.and_then(|stream| Watched::new(stream, &self.net, token(id).into())) {
                Ok(stream) => stream,
                Err(error) => return self.attempt_failed(id, error.into()),
            };
        if let Some(conn) = self.conns.get_mut(id)
            && let Some(dial) = &mut conn.dial
        {
            dial.attempt = Some((
                Connector::new(dial.request.clone(), dial.options.key.clone()),
                None,
            ));
            // Even the last attempt gets the time for an answer.
            let deadline = dial.deadline.max(self.net.now() + LAST_PAUSE);
            conn.set_stream(Some(stream));
            self.schedule(id, ConnTimer::Dial, Some(deadline));
            self.advance_dial(id);
        }
    }

    pub(super) fn advance_dial(&mut self, id: LinkId) {
        let Some(conn) = self.conns.get_mut(id) else {
            return;
        };
        let (Some(dial), Some(stream)) = (&mut conn.dial, &mut conn.stream) else {
            return;
        };
        let Some((connector, since)) = &mut dial.attempt else {
            return;
        };
        match connector.advance(&mut **stream, &*self.net) {
            Ok(None) if connector.is_connected() && since.is_none() => {
                // A peer that is there but does not poll is waited for.
                let now = *since.insert(self.net.now());
                self.schedule(id, ConnTimer::Dial, None);
                self.schedule(id, ConnTimer::Liveness, self.transit_check(now));
            }
            Ok(None) => {}
            Ok(Some(answer)) if answer.kind == Kind::Response => self.dialled(id, &answer),
            // The peer keeps the connection that it has dialled, or has not seen the old one end.
            Ok(Some(_)) if dial.persistent => self.attempt_failed(id, Errno::CONNREFUSED.into()),
            Ok(Some(rejection)) => {
                self.close_conn_with(id, Errno::CONNREFUSED.into(), &rejection.payload)
            }
            Err(fault) => self.attempt_failed(id, fault),
        }
    }

    fn attempt_failed(&mut self, id: LinkId, fault: Fault) {
        let rival = self
            .conns
            .get_mut(id)
            .and_then(|conn| conn.endpoint.zip(conn.dial.as_mut()?.rival.take()));
        self.retry_or_close(id, fault);
        if let Some((endpoint, request)) = rival {
            self.on_rdm_request(endpoint, request);
        }
    }

    fn retry_or_close(&mut self, id: LinkId, fault: Fault) {
        let Some(conn) = self.conns.get_mut(id) else {
            return;
        };
        let Some(dial) = &mut conn.dial else {
            return;
        };
        let now = self.net.now();
        let since = dial.attempt.as_ref().and_then(|&(_, since)| since);
        dial.deadline += since.map_or(Duration::ZERO, |since| now.saturating_sub(since));
        let dropped = fault.errno() == Errno::CONNRESET;
        let retry = match fault {
            Fault::Unauthenticated(_) => false,
            Fault::Failed(Errno::TIMEDOUT) if since.is_some() => false,
            _ if dial.persistent => conn.link.depths().0 > 0,
            _ => fault == Fault::Dropped,
        };
        if !retry || now >= dial.deadline {
            return self.close_conn(
                id,
                if dropped {
                    Errno::CONNREFUSED.into()
                } else {
                    fault
                },
            );
        }
        tracing::debug!("an attempt to connect to {} has failed: {fault}", dial.to);
        let next = dial.deadline.min(now + dial.pause);
        dial.pause = (dial.pause * 2).min(LAST_PAUSE);
        (dial.attempt, dial.last_fault) = (None, Some(fault));
        conn.set_stream(None);
        self.schedule(id, ConnTimer::Liveness, None);
        self.schedule(id, ConnTimer::Probe, None);
        self.schedule(id, ConnTimer::Dial, Some(next));
    }

    fn dialled(&mut self, id: LinkId, response: &Hello) {
        let Some(conn) = self.conns.get_mut(id) else {
            return;
        };
        let mut rendezvous = false;
        let key = conn.dial.as_ref().and_then(|dial| dial.options.key.clone());
        if conn.dial.as_ref().is_some_and(|dial| dial.persistent) {
            match RdmData::decode(&response.payload) {
                Ok(data) => {
                    (conn.incarnation, rendezvous) =
                        (data.incarnation, data.version == RdmData::NEGOTIATED)
                }
                Err(violation) => return self.close_conn(id, violation.into()),
            }
        }
        if let Some(endpoint) = conn.endpoint {
            self.endpoints[endpoint].notify(CmEvent::Connected(&response.payload));
        }
        self.open(id, response, rendezvous, key);
    }

    /// The handshake is over; `hello` is the peer's part of it, and `key` what it has proved.
    pub(super) fn open(&mut self, id: LinkId, hello: &Hello, rendezvous: bool, key: Option<Key>) {
        if let Some(conn) = self.conns.get_mut(id) {
            conn.dial = None;
            conn.link.open(hello, rendezvous, key, &mut self.shared);
            (conn.readable, conn.writable) = (true, true);
            tracing::info!(
                "connected with {}, extensions: {}",
                conn.link.peer(),
                conn.link.is_extended()
            );
        }
        // Our response may be in transit still.
        self.schedule(id, ConnTimer::Liveness, self.transit_check(self.net.now()));
        self.schedule(id, ConnTimer::Dial, None);
        self.update_attention(id);
        // An orphan's peer may have finished its side already, and still reads.
        if self
            .conns
            .get_mut(id)
            .is_some_and(|conn| conn.endpoint.is_none())
        {
            self.flush(id);
        }
        self.service(id);
    }
}
