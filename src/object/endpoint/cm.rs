//! An endpoint's address, and the connection calls of a MSG endpoint.

use std::net::SocketAddr;
use std::os::fd::RawFd;

use super::enable::Live;
use super::{Endpoint, Kind, own_address};
use crate::engine::{CmEvent, Engine};
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::net::{Socket, Stream, Tuning};
use crate::object::Event;
use crate::object::request::Ticket;
use crate::os::socket::Tcp;
use crate::proto::EndpointKey;
use crate::sys::{FI_CONNECTED, FI_SHUTDOWN};

#[derive(Default)]
pub(super) struct Connection {
    /// Until the engine gets it.
    socket: Option<Tcp>,
    /// The request that the endpoint was made from, until it is accepted.
    ticket: Option<Ticket>,
    name: Option<SocketAddr>,
    /// Known once it has connected or accepted.
    peer: Option<SocketAddr>,
}

impl Connection {
    fn own(&mut self, socket: Tcp) -> Result<()> {
        self.name = Some(socket.local_addr()?);
        self.socket = Some(socket);
        Ok(())
    }

    /// If an earlier attempt to enable has lost the socket, it is made again.
    pub fn take_listener(&mut self, tuning: Tuning) -> Result<Tcp> {
        let socket = self.socket.take().map_or_else(
            || Tcp::named(self.name.ok_or(Errno::INVAL)?, None).map_err(Errno::from),
            Ok,
        )?;
        socket.set_dscp(tuning.dscp);
        socket.listen(None)?;
        Ok(socket)
    }
}

impl Endpoint {
    pub(super) fn open_socket(&self) -> Result<()> {
        let (requests, handle) = (&self.domain.fabric.requests, self.info.handle);
        let (connection, name) = (&mut lock(&self.setup).connection, own_address(&self.info));
        match self.kind {
            Kind::Msg if handle != 0 => match requests.claim(handle) {
                Some(ticket) => {
                    connection.name = ticket
                        .inspect(|request| request.stream().local_addr().ok())
                        .flatten();
                    connection.ticket = Some(ticket);
                    Ok(())
                }
                None => connection.own(requests.take_donation(handle).ok_or(Errno::INVAL)?),
            },
            // Its port is best left to `connect`.
            Kind::Msg if name.port() == 0 => Ok(()),
            _ => self.take_name(connection, name),
        }
    }

    fn take_name(&self, connection: &mut Connection, name: SocketAddr) -> Result<()> {
        if matches!(self.kind, Kind::Msg) {
            return connection.own(Tcp::named(name, None)?);
        }
        let socket = Tcp::named(name, self.domain.fabric.settings.port_range.as_ref())?;
        // Only listening keeps others off the port.
        socket.listen(None)?;
        connection.own(socket)
    }

    pub fn name(&self) -> Result<SocketAddr> {
        let this = self.owner();
        let connection = &mut lock(&this.setup).connection;
        if connection.name.is_none() && connection.peer.is_none() && matches!(this.kind, Kind::Msg)
        {
            this.take_name(connection, own_address(&this.info))?;
        }
        connection.name.ok_or(Errno::ADDRNOTAVAIL)
    }

    pub fn set_name(&self, name: SocketAddr) -> Result<()> {
        let this = self.base();
        let connection = &mut lock(&this.setup).connection;
        match this.kind {
            Kind::Msg if connection.peer.is_some() || connection.ticket.is_some() => {
                Err(Errno::OPBADSTATE)
            }
            Kind::Rdm | Kind::Scalable if this.live.get().is_some() => Err(Errno::OPBADSTATE),
            _ if connection.name == Some(name) => Ok(()),
            Kind::Msg | Kind::Rdm | Kind::Scalable => this.take_name(connection, name),
            _ => Err(Errno::NOSYS),
        }
    }

    fn msg(&self) -> Result<&Self> {
        Some(self.base())
            .filter(|this| matches!(this.kind, Kind::Msg))
            .ok_or(Errno::NOSYS)
    }

    pub fn peer(&self) -> Result<SocketAddr> {
        let connection = &lock(&self.msg()?.setup).connection;
        let requester = connection
            .ticket
            .as_ref()
            .and_then(|ticket| ticket.inspect(|request| request.peer()));
        connection.peer.or(requester).ok_or(Errno::NOTCONN)
    }

    fn in_engine<T>(&self, work: impl FnOnce(&mut Engine, EndpointKey) -> T) -> Result<T> {
        match self.live.get() {
            Some(Live {
                lane, id: Some(id), ..
            }) => lane.engine().enter(|core| work(core, *id)),
            _ => Err(Errno::NOTCONN),
        }
    }

    /// For `FI_GET_FD`.
    pub fn descriptor(&self) -> Result<RawFd> {
        let this = self.msg()?;
        this.name()?;
        let connection = &lock(&this.setup).connection;
        // Our options come first, so that the application's own win.
        let export = |stream: &dyn Stream| {
            stream.tune(this.tuning());
            stream.descriptor()
        };
        let fd = match (&connection.socket, &connection.ticket) {
            (Some(socket), _) => Some(export(socket)),
            (_, Some(ticket)) => ticket.inspect(|request| export(request.stream())),
            _ => this.in_engine(|core, id| core.cm().stream(id).map(Socket::descriptor))?,
        };
        fd.ok_or(Errno::NOTCONN)
    }

    /// Turns what the engine says into events.
    pub(super) fn notifier(&self) -> impl FnMut(CmEvent<'_>) + Send + use<> {
        let (events, fid) = (self.events.clone(), self.fid());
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
            if let Some(events) = events.get() {
                events.push(event, None);
            }
        }
    }

    /// Enables it, and makes its event queue drive its engine.
    fn prepare_to_connect(&self) -> Result<&Self> {
        let this = self.msg()?;
        let eq = lock(&this.setup).bindings.eq.clone();
        let eq = eq.as_ref().or(this.domain.eq.get()).ok_or(Errno::NOEQ)?;
        this.enable()?;
        this.live
            .get()
            .ok_or(Errno::OPBADSTATE)?
            .lane
            .attach(&eq.wait.waiter)?;
        this.events.get_or_init(|| eq.events.clone());
        Ok(this)
    }

    pub fn connect(&self, to: SocketAddr, data: &[u8]) -> Result<()> {
        let this = self.prepare_to_connect()?;
        let connection = &mut lock(&this.setup).connection;
        if connection.peer.is_some() || connection.ticket.is_some() {
            return Err(Errno::OPBADSTATE);
        }
        let from = connection.name.or(this
            .info
            .src_addr
            .filter(|addr| !addr.ip().is_unspecified()));
        let socket = connection
            .socket
            .take()
            .map_or_else(|| Tcp::outgoing(from, to), Ok)?;
        let stream = socket.connect(to, this.tuning());
        connection.name = stream
            .as_ref()
            .ok()
            .and_then(|stream| stream.local_addr().ok())
            .or(from);
        connection.peer = Some(to);
        this.in_engine(|core, id| core.cm().connect(id, stream, from, to, data))
    }

    pub fn accept(&self, data: &[u8]) -> Result<()> {
        let this = self.prepare_to_connect()?;
        let connection = &mut lock(&this.setup).connection;
        let ticket = connection.ticket.take().ok_or(Errno::OPBADSTATE)?;
        let key = this.key.as_deref();
        if key.is_some()
            && ticket.inspect(|request| request.key().map(|key| &**key) != key) == Some(true)
        {
            tracing::warn!(
                "cannot accept a peer that has not proved this endpoint's auth_key; give the passive endpoint the same"
            );
            connection.ticket = Some(ticket);
            return Err(Errno::ACCES);
        }
        let request = ticket.redeem().ok_or(Errno::OPBADSTATE)?;
        connection.peer = Some(request.peer());
        this.in_engine(|core, id| core.cm().accept(id, request, data))
    }

    pub fn shutdown(&self) -> Result<()> {
        let this = self.msg()?;
        this.in_engine(|core, id| core.cm().shutdown(id))
    }
}
