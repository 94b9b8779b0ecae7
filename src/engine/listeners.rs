//! Listeners, and the connections that they have accepted until their requests have arrived.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use super::connection::Connection;
use super::keys::{AcceptedKey, ListenerKey, Token};
use super::log;
use super::reactor::Reactor;
use super::request::{ConnRequest, Requester};
use super::resources::{Resources, Task};
use super::timer::Timer;
use super::trust::Trust;
use crate::error::Result;
use crate::list::{Arena, List};
use crate::net::{self, Registration, Stream, Time};
use crate::proto::{EndpointKey, SharedKey};
use crate::slab::Slab;
use crate::wire::hello::{Features, Hello, Kind};

/// Nothing announces that descriptors are free again.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Who gets a listener's requests.
pub enum Owner {
    Rdm(EndpointKey),
    Passive(Box<dyn FnMut(ConnRequest) + Send>),
}

struct Listener {
    /// It comes first so that it is dropped first.
    _registration: Registration,
    socket: Box<dyn net::Listener>,
    owner: Owner,
    key: Option<SharedKey>,
    deadline: Option<Time>,
    has_warned: bool,
}

struct Accepted {
    connection: Connection,
    addr: SocketAddr,
    listener: ListenerKey,
    deadline: Option<Time>,
}

#[derive(Default)]
pub struct Listeners {
    listeners: Slab<ListenerKey, Listener>,
    accepted: Arena<AcceptedKey, Accepted>,
    /// The accepted connections of all listeners, oldest first.
    order: List<AcceptedKey>,
}

impl Listeners {
    pub fn is_empty(&self) -> bool {
        self.listeners.is_empty() && self.order.is_empty()
    }

    /// Connectors must prove `key`, if there is one.
    pub fn add(
        &mut self,
        socket: Box<dyn net::Listener>,
        key: Option<SharedKey>,
        owner: Owner,
        reactor: &Reactor,
    ) -> Result<ListenerKey> {
        self.listeners.reserve(1)?;
        let token = Token::Listener(self.listeners.vacant_key());
        Ok(self.listeners.insert(Listener {
            _registration: reactor.register(socket.descriptor(), token)?,
            socket,
            owner,
            key,
            deadline: None,
            has_warned: false,
        }))
    }

    pub fn close(&mut self, key: ListenerKey, reactor: &mut Reactor) {
        let mut cursor = self.order.cursor();
        while let Some(accepted) = cursor.next(&self.accepted) {
            if self.accepted[accepted].listener == key {
                self.take(accepted, reactor);
            }
        }
        if let Some(mut listener) = self.listeners.try_remove(key) {
            reactor.set_timer(&mut listener.deadline, Timer::Accept(key), None);
        }
    }

    pub fn close_all(&mut self, reactor: &mut Reactor) {
        while let Some(key) = self.listeners.next_key(None) {
            self.close(key, reactor);
        }
    }

    /// Accepts one connection if there is `room` for its peer, and returns whether to try for
    /// another. Without memory, connectors wait in the kernel's backlog.
    pub fn accept(&mut self, key: ListenerKey, room: Result<()>, res: &mut Resources) -> bool {
        let room = room.and(self.accepted.reserve(1));
        let room = room.map_err(|error| io::Error::from_raw_os_error(error.0));
        let listener = &mut self.listeners[key];
        let error = match room.and_then(|()| listener.socket.accept()) {
            Ok((stream, addr)) => {
                if let Err(error) = self.begin_handshake(key, stream, addr, res) {
                    tracing::warn!("cannot take a connection from {addr}: {error}");
                }
                return true;
            }
            Err(error) => error,
        };
        let is_drained = match error.raw_os_error() {
            Some(libc::ECONNABORTED | libc::EPROTO) => return true,
            code => code == Some(libc::EAGAIN),
        };
        if !std::mem::replace(&mut listener.has_warned, !is_drained) && !is_drained {
            tracing::warn!(
                "cannot accept connections for now: {error}; `ulimit -n` sets the limit on descriptors"
            );
        }
        self.accept_after(key, (!is_drained).then_some(ACCEPT_PAUSE), &mut res.reactor);
        false
    }

    /// Sets when a listener tries again although no event has come.
    pub fn accept_after(
        &mut self,
        key: ListenerKey,
        pause: Option<Duration>,
        reactor: &mut Reactor,
    ) {
        let time = pause.map(|pause| reactor.now() + pause);
        reactor.set_timer(&mut self.listeners[key].deadline, Timer::Accept(key), time);
    }

    fn begin_handshake(
        &mut self,
        listener: ListenerKey,
        stream: Box<dyn Stream>,
        addr: SocketAddr,
        res: &mut Resources,
    ) -> io::Result<()> {
        let trust = Trust {
            key: self.listeners[listener].key.clone(),
            encrypts: res.settings.encrypt,
        };
        let connection = Connection::accepted(stream, trust, &res.reactor)?;
        let key = self.accepted.push(
            &mut self.order,
            Accepted {
                connection,
                addr,
                listener,
                deadline: None,
            },
        );
        self.advance_handshake(key, res);
        // A request that has already arrived needs neither the poller nor a timer.
        if self.accepted.slab().get(key).is_none() {
            return Ok(());
        }
        let (accepted, reactor) = (&mut self.accepted[key], &mut res.reactor);
        if let Err(error) = accepted.connection.register(Token::Accepted(key), reactor) {
            self.take(key, reactor);
            return Err(error);
        }
        let deadline = reactor.now() + res.settings.handshake_timeout;
        reactor.set_timer(
            &mut accepted.deadline,
            Timer::Handshake(key),
            Some(deadline),
        );
        if self.order.len() > res.settings.max_handshakes
            && let Some(oldest) = self.order.first()
        {
            self.expire(oldest, "FI_TCP_MAX_HANDSHAKES", res);
        }
        Ok(())
    }

    fn take(&mut self, key: AcceptedKey, reactor: &mut Reactor) -> Accepted {
        let mut accepted = self.accepted.take(&mut self.order, key);
        reactor.set_timer(&mut accepted.deadline, Timer::Handshake(key), None);
        accepted
    }

    /// Gives a handshake a last chance, and then drops it because of the limit that `variable` sets.
    pub fn expire(&mut self, key: AcceptedKey, variable: &str, res: &mut Resources) {
        self.advance_handshake(key, res);
        if self.accepted.slab().get(key).is_some() {
            let Accepted {
                connection, addr, ..
            } = self.take(key, &mut res.reactor);
            connection.dismiss(&Hello::dismissal(Features::RETRY));
            tracing::warn!(
                "dropping {addr}, which has not finished its handshake; {variable} sets the limit"
            );
        }
    }

    /// A request that this completes goes to a passive endpoint, or else to `res.tasks`.
    pub fn advance_handshake(&mut self, key: AcceptedKey, res: &mut Resources) {
        if self.accepted.slab().get(key).is_none() {
            return;
        }
        let Accepted {
            connection,
            deadline,
            ..
        } = &mut self.accepted[key];
        let was_secured = connection.stream().cipher().is_some();
        let Some(outcome) = connection.handshake(&res.reactor).transpose() else {
            // Under TLS the request follows our proof, which may have waited long for this turn.
            if deadline.is_some() && !was_secured && connection.stream().cipher().is_some() {
                let time = res.reactor.now() + res.settings.handshake_timeout;
                (res.reactor).set_timer(deadline, Timer::Handshake(key), Some(time));
            }
            return;
        };
        let Accepted {
            connection,
            addr,
            listener,
            ..
        } = self.take(key, &mut res.reactor);
        let listener = &mut self.listeners[listener];
        let key = listener.key.clone();
        let request = outcome
            .and_then(|request| connection.into_proved_request(Requester { addr, request, key }));
        match (request, &mut listener.owner) {
            (Ok(request), Owner::Rdm(endpoint)) => res.tasks.push(Task::Answer(*endpoint, request)),
            (Ok(request), _) if request.hello().kind != Kind::Request => request.reject(&[]),
            (Ok(request), Owner::Passive(take)) => take(request),
            (Err(fault), _) => log::handshake_failed(addr, fault),
        }
    }
}
