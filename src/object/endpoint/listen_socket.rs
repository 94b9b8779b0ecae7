//! The socket on which an RDM endpoint listens.

use std::net::SocketAddr;

use crate::error::Result;
use crate::net::{Socket, Tuning};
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
}
