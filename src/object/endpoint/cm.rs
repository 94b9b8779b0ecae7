//! Connection management for a MSG endpoint: its socket, its addresses and its events.

use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::{Arc, OnceLock};

use super::config::{Config, requested_addr};
use crate::engine::{CmEvent, ConnRequest};
use crate::error::{Errno, Result};
use crate::net::{Socket, Stream, Tuning};
use crate::object::event::{Event, EventQueue};
use crate::object::request::RequestGuard;
use crate::os::iface::Links;
use crate::os::socket::Tcp;
use crate::proto::SharedKey;
use crate::sys::*;

/// What a MSG endpoint knows of its one connection.
#[derive(Default)]
pub(super) struct CmState {
    /// A bound socket that has not connected yet.
    socket: Option<Tcp>,
    /// The request that the endpoint was made from, until it is accepted.
    request: Option<RequestGuard>,
    name: Option<SocketAddr>,
    /// Set by `fi_connect` and `fi_accept`.
    peer: Option<SocketAddr>,
}

/// The first attempt to connect.
pub(super) struct Attempt {
    /// The engine reports a failure here as an event.
    pub stream: std::io::Result<Box<dyn Stream>>,
    /// The local address that was asked for.
    pub from: Option<SocketAddr>,
}

impl CmState {
    /// Takes the request or the socket that `fi_info::handle` names, or binds the requested port.
    pub fn new(config: &Config) -> Result<Self> {
        let (requests, handle) = (config.domain().fabric().requests(), config.info().handle);
        let (mut state, name) = (Self::default(), requested_addr(config.info()));
        if handle == 0 {
            // Without a requested port, `connect` is best placed to choose one.
            if name.port() != 0 {
                state.bind(name)?;
            }
        } else if let Some(request) = requests.claim(handle) {
            let name = request.inspect(|request| request.stream().local_addr().ok());
            (state.name, state.request) = (name.flatten(), Some(request));
        } else {
            state.set_socket(requests.take_passive_socket(handle).ok_or(Errno::INVAL)?)?;
        }
        Ok(state)
    }

    fn bind(&mut self, name: SocketAddr) -> Result<()> {
        self.set_socket(Tcp::named(name, None)?)
    }

    fn set_socket(&mut self, socket: Tcp) -> Result<()> {
        self.name = Some(socket.local_addr()?);
        self.socket = Some(socket);
        Ok(())
    }

    /// Fails if the endpoint already has a peer, or a request from one.
    fn check_unconnected(&self) -> Result<()> {
        (self.peer.is_none() && self.request.is_none())
            .then_some(())
            .ok_or(Errno::OPBADSTATE)
    }

    /// The local address. An endpoint that has none and has not connected is bound now.
    pub fn name(&mut self, config: &Config) -> Result<SocketAddr> {
        if self.name.is_none() && self.peer.is_none() {
            self.bind(requested_addr(config.info()))?;
        }
        self.name.ok_or(Errno::ADDRNOTAVAIL)
    }

    pub fn set_name(&mut self, name: SocketAddr) -> Result<()> {
        self.check_unconnected()?;
        match self.name == Some(name) {
            true => Ok(()),
            false => self.bind(name),
        }
    }

    pub fn peer(&self) -> Result<SocketAddr> {
        let requester = (self.request.as_ref()).and_then(|guard| guard.inspect(ConnRequest::peer));
        self.peer.or(requester).ok_or(Errno::NOTCONN)
    }

    /// The socket's descriptor. `from_engine` gives it once the engine has the socket.
    pub fn descriptor(
        &self,
        tuning: Tuning,
        from_engine: impl FnOnce() -> Result<Option<RawFd>>,
    ) -> Result<RawFd> {
        // Our options are set now, so that those which the application sets later win.
        let export = |stream: &dyn Stream| {
            stream.tune(tuning);
            stream.descriptor()
        };
        let fd = match (&self.socket, &self.request) {
            (Some(socket), _) => Some(export(socket)),
            (_, Some(guard)) => guard.inspect(|request| export(request.stream())),
            _ => from_engine()?,
        };
        fd.ok_or(Errno::NOTCONN)
    }

    /// `peer`, with our own number for its link if it is link-local.
    pub fn localise(&self, config: &Config, peer: SocketAddr) -> Result<SocketAddr> {
        let source = self.name.or(config.info().src_addr);
        Links::new(source.or(config.domain().info().src_addr)).localise(peer)
    }

    pub fn connect(&mut self, config: &Config, to: SocketAddr) -> Result<Attempt> {
        self.check_unconnected()?;
        let requested = (config.info().src_addr).filter(|addr| !addr.ip().is_unspecified());
        let from = self.name.or(requested);
        let socket = (self.socket.take()).map_or_else(|| Tcp::outgoing(from, to), Ok)?;
        socket.tune(config.tuning());
        let stream = socket.connect(to, config.tuning().dscp);
        self.name = stream
            .as_ref()
            .ok()
            .and_then(|stream| stream.local_addr().ok())
            .or(from);
        self.peer = Some(to);
        Ok(Attempt { stream, from })
    }

    /// Takes the request for the engine to accept. If there is a `key`, the peer must have proved it.
    pub fn accept(&mut self, key: Option<&[u8]>) -> Result<ConnRequest> {
        let guard = self.request.take().ok_or(Errno::OPBADSTATE)?;
        if key.is_some()
            && guard.inspect(|request| request.key().map(SharedKey::as_ref) != key) == Some(true)
        {
            tracing::warn!(
                "cannot accept a peer that has not proved this endpoint's auth_key; give the passive endpoint the same"
            );
            self.request = Some(guard);
            return Err(Errno::ACCES);
        }
        let request = guard.take().ok_or(Errno::OPBADSTATE)?;
        self.peer = Some(request.peer());
        Ok(request)
    }
}

/// Where a connection's events go. The queue is chosen by the first `fi_connect` or `fi_accept`,
/// which can come after the endpoint has entered its engine.
#[derive(Default)]
pub(super) struct CmEvents(Arc<OnceLock<Arc<EventQueue>>>);

impl CmEvents {
    pub fn queue(&self) -> Option<&Arc<EventQueue>> {
        self.0.get()
    }

    pub fn set_queue_if_unset(&self, queue: &Arc<EventQueue>) {
        self.0.get_or_init(|| queue.clone());
    }

    /// The engine's callback, which queues events for the handle at the address `fid`.
    pub fn notifier(&self, fid: usize) -> impl FnMut(CmEvent<'_>) + Send + use<> {
        let queue = self.0.clone();
        let cm = move |kind, data: &[u8]| Event::Cm {
            kind,
            fid,
            info: None,
            data: data.to_vec(),
        };
        move |event| {
            let event = match event {
                CmEvent::Connected(data) => cm(FI_CONNECTED, data),
                CmEvent::Shutdown => cm(FI_SHUTDOWN, &[]),
                CmEvent::Failed(error, data) => Event::Error {
                    fid,
                    error,
                    data: data.to_vec(),
                    insertion: None,
                },
            };
            if let Some(queue) = queue.get() {
                queue.push(event, None);
            }
        }
    }
}
