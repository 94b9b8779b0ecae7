//! MSG endpoints, which have one connection.

use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex};

use super::active::{ActiveEp, Connectivity};
use super::bindings::{Bindings, Resource};
use super::cm::{Attempt, CmEvents, CmState};
use super::config::Config;
use super::entry::EngineEntry;
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::net::Socket;

pub struct MsgEp {
    active: ActiveEp,
    state: Mutex<CmState>,
    events: CmEvents,
}

impl MsgEp {
    pub(super) fn open(config: &Arc<Config>) -> Result<Self> {
        Ok(Self {
            active: ActiveEp::new(config, false)?,
            state: Mutex::new(CmState::new(config)?),
            events: CmEvents::default(),
        })
    }

    #[inline]
    pub(super) fn active(&self) -> &ActiveEp {
        &self.active
    }

    pub(super) fn bind(&self, resource: Resource, flags: u64) -> Result<()> {
        match (&resource, self.events.queue()) {
            // Its events go to one queue from the first `fi_connect` or `fi_accept` on.
            (Resource::Eq(eq), Some(_))
                if !self.active.eq().is_some_and(|own| Arc::ptr_eq(&own, eq)) =>
            {
                Err(Errno::OPBADSTATE)
            }
            _ => self.active.bind(resource, flags),
        }
    }

    pub(super) fn enable(&self) -> Result<&EngineEntry> {
        self.active
            .enable(Connectivity::Msg(&self.events), &Bindings::default())
    }

    pub(super) fn name(&self) -> Result<SocketAddr> {
        lock(&self.state).name(self.active.config())
    }

    pub(super) fn set_name(&self, name: SocketAddr) -> Result<()> {
        lock(&self.state).set_name(name)
    }

    pub fn peer(&self) -> Result<SocketAddr> {
        lock(&self.state).peer()
    }

    fn entry(&self) -> Result<&EngineEntry> {
        self.active.entry().ok_or(Errno::NOTCONN)
    }

    /// For `FI_GET_FD`.
    pub fn descriptor(&self) -> Result<RawFd> {
        self.name()?;
        lock(&self.state).descriptor(self.active.config().tuning(), || {
            self.entry()?
                .enter(|engine, key| engine.cm().stream(key).map(Socket::descriptor))
        })
    }

    /// Enables the endpoint, and makes reads of its EQ drive its engine.
    fn prepare_to_connect(&self) -> Result<&EngineEntry> {
        let own = self.active.eq();
        let eq = own
            .as_ref()
            .or(self.active.config().domain().eq())
            .ok_or(Errno::NOEQ)?;
        let entry = self.enable()?;
        (self.active.config().domain().placement())
            .attach_eq(entry.group(), eq.waitable().object())?;
        self.events.set_queue_if_unset(eq.events());
        Ok(entry)
    }

    pub fn connect(&self, to: SocketAddr, data: &[u8]) -> Result<()> {
        let entry = self.prepare_to_connect()?;
        let mut state = lock(&self.state);
        let to = state.localise(self.active.config(), to)?;
        let Attempt { stream, from } = state.connect(self.active.config(), to)?;
        entry.enter(|engine, key| engine.cm().connect(key, stream, from, to, data))
    }

    pub fn accept(&self, data: &[u8]) -> Result<()> {
        let entry = self.prepare_to_connect()?;
        let mut state = lock(&self.state);
        let request = state.accept(self.active.key())?;
        entry.enter(|engine, key| engine.cm().accept(key, request, data))
    }

    pub fn shutdown(&self) -> Result<()> {
        self.entry()?.enter(|engine, key| engine.cm().shutdown(key))
    }
}

impl Drop for MsgEp {
    fn drop(&mut self) {
        self.active.close();
        if let Some(queue) = self.events.queue() {
            queue.purge(self.active.config().fid());
        }
    }
}
