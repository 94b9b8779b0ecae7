//! Event queues.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::event::{Event, EventQueue};
use super::fabric::Fabric;
use super::group::ProgressGroup;
use super::wait::{BlockingCall, CallKind, Tie, WaitAttr, Waitable};
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::os::wait::Blocking;
use crate::progress::Shared;

pub struct Eq {
    waitable: Waitable,
    err_data: Mutex<Vec<u8>>,
    events: Arc<EventQueue>,
    /// The passive endpoints own it.
    listener_group: Mutex<Weak<ProgressGroup>>,
    fabric: Arc<Fabric>,
}

impl Eq {
    pub fn open(fabric: Arc<Fabric>, wait: WaitAttr) -> Result<Self> {
        let object = wait.object(fabric.settings())?;
        let events = Arc::new(EventQueue::new(object.signal().clone()));
        let queued = events.clone();
        Ok(Self {
            waitable: Waitable::new(wait, object, move || !queued.is_empty())?,
            err_data: Mutex::default(),
            events,
            listener_group: Mutex::default(),
            fabric,
        })
    }

    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    pub fn waitable(&self) -> &Waitable {
        &self.waitable
    }

    /// The buffer that the application borrows if it reads an error without one of its own.
    pub fn err_data(&self) -> &Mutex<Vec<u8>> {
        &self.err_data
    }

    pub(super) fn events(&self) -> &Arc<EventQueue> {
        &self.events
    }

    /// The group in which the passive endpoints that are bound to this EQ listen.
    pub(super) fn listener_group(&self) -> Result<Arc<ProgressGroup>> {
        let mut known = lock(&self.listener_group);
        if let Some(group) = known.upgrade() {
            return Ok(group);
        }
        let shared = Shared {
            settings: self.fabric.settings().clone(),
            regions: Arc::default(),
            triggers: Arc::default(),
            ledger: None,
            is_auto: false,
        };
        let group = ProgressGroup::start(shared, Arc::default())?;
        group.attach(self.waitable.object(), Tie::Own)?;
        *known = Arc::downgrade(&group);
        Ok(group)
    }

    /// Waits for an event, and passes it to `take`. It stays queued if that fails.
    pub fn read<T>(
        &self,
        peek: bool,
        timeout: Option<Duration>,
        mut take: impl FnMut(&mut Event) -> Result<T>,
    ) -> impl Blocking<Output = T> {
        BlockingCall::new(self.waitable.object(), CallKind::Read, timeout, move || {
            let result = self.events.take(peek, |event| match event {
                Event::Error { .. } => Err(Errno::AVAIL),
                _ => take(event),
            });
            Some(result).filter(|result| !matches!(result, Err(Errno::AGAIN)))
        })
    }

    /// Passes the oldest event to `take` if it is an error.
    pub fn read_error<T>(&self, peek: bool, take: impl FnOnce(&Event) -> Result<T>) -> Result<T> {
        self.events.take(peek, |event| match event {
            Event::Error { .. } => take(event),
            _ => Err(Errno::AGAIN),
        })
    }

    pub fn write(&self, kind: u32, bytes: &[u8]) -> Result<()> {
        self.events.write(kind, bytes)
    }
}
