//! Listeners, and accepted connections until their request has arrived.

use std::net::SocketAddr;
use std::time::Duration;

use super::core::{Core, Token};
use super::timer::Timer;
use crate::error::Result;
use crate::mem::heap;
use crate::net::{Listener, Stream, Time, Watched};
use crate::proto::Fault;
use crate::proto::handshake::{self, Acceptor, Key};
use crate::proto::list::Cursor;
use crate::wire::hello::{Extension, Features, Hello, Kind};

/// The most connections that one listener accepts before others get a turn.
const ACCEPT_BATCH: usize = 256;
/// Nothing announces that descriptors are free again.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A connection that waits for the application's answer. Dropping it hangs up.
pub struct ConnRequest {
    pub(super) stream: Box<dyn Stream>,
    pub(super) hello: Hello,
    pub peer: SocketAddr,
    pub key: Option<Key>,
}

impl ConnRequest {
    pub fn data(&self) -> &[u8] {
        &self.hello.payload
    }

    pub fn stream(&self) -> &dyn Stream {
        &*self.stream
    }

    pub fn reject(mut self, data: &[u8]) {
        // A peer that has gone needs no answer.
        let _ = handshake::send(
            &mut *self.stream,
            &Hello::new(Kind::Reject, Extension::default(), data),
        );
    }
}

/// Who gets a listener's requests.
pub(super) enum Host {
    Rdm(usize),
    Passive(Box<dyn FnMut(ConnRequest) + Send>),
}

pub(super) struct Listening {
    socket: Watched<dyn Listener>,
    host: Host,
    key: Option<Key>,
    timer: Option<Time>,
    warned: bool,
}

pub(super) struct Greeting {
    stream: Watched<dyn Stream>,
    peer: SocketAddr,
    listener: usize,
    acceptor: Acceptor,
    timer: Option<Time>,
}

#[derive(Clone, Copy, Debug)]
pub struct ListenerId(pub(super) usize);

impl Core {
    /// Serves a passive endpoint. `take` is called under the engine's lock.
    pub fn listen(
        &mut self,
        socket: Box<dyn Listener>,
        key: Option<Key>,
        take: impl FnMut(ConnRequest) + Send + 'static,
    ) -> Result<ListenerId> {
        self.add_listener(socket, key, Host::Passive(Box::new(take)))
    }

    pub(super) fn add_listener(
        &mut self,
        socket: Box<dyn Listener>,
        key: Option<Key>,
        host: Host,
    ) -> Result<ListenerId> {
        self.listeners.reserve(1)?;
        let token = Token::Listener(self.listeners.vacant_key());
        Ok(ListenerId(self.listeners.insert(Listening {
            socket: Watched::new(socket, &self.net, token.into())?,
            host,
            key,
            timer: None,
            warned: false,
        })))
    }

    pub fn close_listener(&mut self, ListenerId(listener): ListenerId) {
        let mut cursor = Cursor::new(&self.greeting_order);
        while let Some(key) = cursor.next(&self.greetings) {
            if self.greetings[key].listener == listener {
                self.take_greeting(key);
            }
        }
        if let Some(mut listening) = self.listeners.try_remove(listener) {
            self.timers
                .set(&mut listening.timer, Timer::Accept(listener), None);
        }
    }

    pub(super) fn accept_all(&mut self, listener: usize) {
        let mut pause = Some(Duration::from_nanos(1));
        for _ in 0..ACCEPT_BATCH {
            // Without memory, peers wait in the kernel's backlog.
            let room = (heap::check().and(self.greetings.reserve(1))).and(self.conns.reserve());
            let listening = &mut self.listeners[listener];
            let room = room.map_err(|error| std::io::Error::from_raw_os_error(error.0));
            let error = match room.and_then(|()| listening.socket.accept()) {
                Ok((stream, peer)) => {
                    self.add_greeting(listener, stream, peer);
                    continue;
                }
                Err(error) => error,
            };
            match error.raw_os_error() {
                Some(libc::ECONNABORTED | libc::EPROTO) => continue,
                Some(libc::EAGAIN) => (pause, listening.warned) = (None, false),
                _ => {
                    if !std::mem::replace(&mut listening.warned, true) {
                        tracing::warn!(
                            "cannot accept connections for now: {error}; `ulimit -n` sets the limit on descriptors"
                        );
                    }
                    pause = Some(ACCEPT_PAUSE);
                }
            }
            break;
        }
        let time = pause.map(|pause| self.net.now() + pause);
        self.timers.set(
            &mut self.listeners[listener].timer,
            Timer::Accept(listener),
            time,
        );
    }

    fn add_greeting(&mut self, listener: usize, stream: Box<dyn Stream>, peer: SocketAddr) {
        let token = Token::Greeting(self.greetings.items.vacant_key());
        let stream = match Watched::new(stream, &self.net, token.into()) {
            Ok(stream) => stream,
            Err(error) => return tracing::warn!("cannot take a connection from {peer}: {error}"),
        };
        let acceptor = Acceptor::new(self.listeners[listener].key.clone());
        let greeting = Greeting {
            stream,
            peer,
            listener,
            acceptor,
            timer: None,
        };
        let key = self.greetings.push(&mut self.greeting_order, greeting);
        let deadline = self.net.now() + self.shared.settings.handshake_timeout;
        self.timers.set(
            &mut self.greetings[key].timer,
            Timer::Handshake(key),
            Some(deadline),
        );
        self.greet(key);
        if self.greeting_order.len() > self.shared.settings.max_handshakes
            && let Some(oldest) = self.greeting_order.first()
        {
            self.drop_greeting(oldest, "FI_TCP_MAX_HANDSHAKES");
        }
    }

    fn take_greeting(&mut self, key: usize) -> Greeting {
        let mut greeting = self.greetings.take(&mut self.greeting_order, key);
        self.timers
            .set(&mut greeting.timer, Timer::Handshake(key), None);
        greeting
    }

    pub(super) fn expire_greeting(&mut self, key: usize) {
        self.drop_greeting(key, "FI_TCP_HANDSHAKE_TIMEOUT");
    }

    /// Gives it a last chance first.
    fn drop_greeting(&mut self, key: usize, variable: &str) {
        self.greet(key);
        if self.greetings.items.get(key).is_some() {
            let Greeting {
                mut stream, peer, ..
            } = self.take_greeting(key);
            handshake::dismiss(&mut *stream, Features::RETRY);
            tracing::warn!(
                "dropping {peer}, which has not finished its handshake; {variable} sets the limit"
            );
        }
    }

    pub(super) fn greet(&mut self, key: usize) {
        let Some(greeting) = self.greetings.items.get_mut(key) else {
            return;
        };
        let Some(outcome) = greeting
            .acceptor
            .advance(&mut *greeting.stream, &*self.net)
            .transpose()
        else {
            return;
        };
        let Greeting {
            stream,
            peer,
            listener,
            ..
        } = self.take_greeting(key);
        let listening = &mut self.listeners[listener];
        let request = match outcome {
            Ok(hello) => ConnRequest {
                stream: stream.into_inner(),
                hello,
                peer,
                key: listening.key.clone(),
            },
            Err(fault) => return log_failure(peer, fault),
        };
        match &mut listening.host {
            &mut Host::Rdm(endpoint) => self.on_rdm_request(endpoint, request),
            Host::Passive(take) => take(request),
        }
    }
}

pub(super) fn log_failure(peer: SocketAddr, fault: Fault) {
    match fault {
        Fault::Closed | Fault::Failed(_) => {
            tracing::debug!("{peer} has left its handshake: {fault}")
        }
        _ => tracing::warn!("closing the connection with {peer}: {fault}"),
    }
}
