//! RDM endpoints, which listen at one address and connect to their peers as needed.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use super::active::{ActiveEp, Connectivity};
use super::bindings::Bindings;
use super::config::{Config, requested_addr};
use super::entry::EngineEntry;
use super::listen_socket::ListenSocket;
use crate::error::{Errno, Result};
use crate::lock::lock;

pub(super) struct RdmEp {
    active: ActiveEp,
    socket: Mutex<ListenSocket>,
}

impl RdmEp {
    pub fn open(config: &Arc<Config>, is_scalable: bool) -> Result<Self> {
        let (name, settings) = (requested_addr(config.info()), config.domain().settings());
        Ok(Self {
            active: ActiveEp::new(config, is_scalable)?,
            socket: Mutex::new(ListenSocket::bind(name, settings)?),
        })
    }

    #[inline]
    pub fn active(&self) -> &ActiveEp {
        &self.active
    }

    /// `related` are the bindings of the context that needs it to be enabled.
    pub fn enable(&self, related: &Bindings) -> Result<&EngineEntry> {
        self.active
            .enable(Connectivity::Rdm(&mut lock(&self.socket)), related)
    }

    pub fn name(&self) -> SocketAddr {
        lock(&self.socket).name()
    }

    pub fn set_name(&self, name: SocketAddr) -> Result<()> {
        let mut socket = lock(&self.socket);
        if self.active.is_enabled() {
            return Err(Errno::OPBADSTATE);
        }
        if socket.name() != name {
            *socket = ListenSocket::bind(name, self.active.config().domain().settings())?;
        }
        Ok(())
    }
}
