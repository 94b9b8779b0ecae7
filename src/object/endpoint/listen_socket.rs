//! The sockets on which an RDM endpoint listens.

use std::net::SocketAddr;

use crate::engine::Card;
use crate::error::Result;
use crate::net::{Listener, Socket, Tuning};
use crate::os::iface;
use crate::os::socket::Tcp;
use crate::settings::Settings;

/// Reserves the endpoint's address from when it is opened until it is enabled.
pub(super) struct ListenSocket {
    /// Empty once the engine has it.
    socket: Option<Tcp>,
    name: SocketAddr,
}

impl ListenSocket {
    pub fn bind(name: SocketAddr, settings: &Settings) -> Result<Self> {
        let socket = Tcp::named(name, settings.port_range.as_ref())?;
        // Only listening keeps other sockets off the port.
        socket.listen(None)?;
        Ok(Self {
            name: socket.local_addr()?,
            socket: Some(socket),
        })
    }

    pub fn name(&self) -> SocketAddr {
        self.name
    }

    /// Gives the socket to the engine. If a failed `fi_enable` has lost it, it is bound again.
    pub fn take(&mut self, tuning: Tuning) -> Result<Tcp> {
        let socket = match self.socket.take() {
            Some(socket) => socket,
            None => Tcp::named(self.name, None)
                .and_then(|socket| socket.listen(None).map(|()| socket))?,
        };
        socket.set_dscp(tuning.dscp);
        Ok(socket)
    }

    /// The cards to stripe over, and a listener for each that this socket does not serve. Those take
    /// any port, since the program may have plans for its own on their addresses.
    pub fn open_cards(
        &self,
        settings: &Settings,
        tuning: Tuning,
    ) -> (Vec<Card>, Vec<Box<dyn Listener>>) {
        let (mut cards, mut listeners) = (Vec::new(), Vec::<Box<dyn Listener>>::new());
        for own in iface::cards(settings.iface.as_deref(), self.name) {
            let mut name = own.addr;
            name.set_port(self.name.port());
            if own.addr.ip() != self.name.ip() && !self.name.ip().is_unspecified() {
                let bound = Self::bind(own.addr, settings);
                match bound.and_then(|mut socket| Ok((socket.name, socket.take(tuning)?))) {
                    Ok((bound, socket)) => {
                        name = bound;
                        listeners.push(Box::new(socket));
                    }
                    Err(error) => {
                        tracing::warn!("going on without the card {}: {error}", own.name);
                        continue;
                    }
                }
            }
            let subnet = own.subnet();
            cards.push(Card { name, subnet });
        }
        (cards, listeners)
    }
}
