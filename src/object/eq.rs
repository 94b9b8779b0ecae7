//! Event queues.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::Fabric;
use super::lane::Lane;
use super::request::Ticket;
use super::wait::{Wait, WaitAttr};
use crate::engine::Running;
use crate::error::{Errno, Result};
use crate::info::Info;
use crate::lock::lock;
use crate::queue::Signal;
use crate::sys::FI_WRITE;

/// The `fi_info` of a connection request.
pub struct RequestInfo {
    pub info: Info,
    /// Its C form, once a peek has shown that. The read hands over the same one.
    pub shown: Option<Box<dyn Any + Send>>,
}

/// `fid` is the address of the handle that it concerns.
pub enum Event {
    /// Only a connection request has an `info`.
    Cm {
        kind: u32,
        fid: usize,
        info: Option<Box<RequestInfo>>,
        data: Vec<u8>,
    },
    /// An insertion into an address vector has ended with `count` addresses.
    Inserted {
        fid: usize,
        context: usize,
        count: u64,
    },
    /// An insertion has its own context, and the index of the address.
    Error {
        fid: usize,
        error: Errno,
        data: Vec<u8>,
        insertion: Option<(usize, u64)>,
    },
    Written {
        kind: u32,
        bytes: Vec<u8>,
    },
}

/// The queue itself, which engines write to. An unread connection request ends with its event.
pub(super) struct Events {
    queue: Mutex<VecDeque<(Event, Option<Ticket>)>>,
    signal: Arc<Signal>,
}

impl Events {
    pub fn push(&self, event: Event, ticket: Option<Ticket>) {
        lock(&self.queue).push_back((event, ticket));
        self.signal.notify();
    }

    /// Drops the events of a handle that is closing.
    pub fn purge(&self, closing: usize) {
        lock(&self.queue).retain(|(event, _)| match *event {
            Event::Cm { fid, .. } | Event::Inserted { fid, .. } | Event::Error { fid, .. } => {
                fid != closing
            }
            Event::Written { .. } => true,
        });
    }
}

pub struct Eq {
    pub wait: Wait,
    /// The `err_data` that the application has borrowed.
    pub err_data: Mutex<Vec<u8>>,
    pub(super) events: Arc<Events>,
    writable: bool,
    /// Runs the listeners of the passive endpoints, which own it.
    lane: Mutex<Weak<Lane>>,
    pub fabric: Arc<Fabric>,
}

impl Eq {
    pub fn open(fabric: Arc<Fabric>, flags: u64, wait: WaitAttr) -> Result<Self> {
        let wait = wait.open()?;
        let events = Arc::new(Events {
            queue: Mutex::default(),
            signal: wait.0.signal.clone(),
        });
        let queued = events.clone();
        Ok(Self {
            wait: Wait::new(wait, move || !lock(&queued.queue).is_empty()),
            err_data: Mutex::default(),
            events,
            writable: flags & FI_WRITE != 0,
            lane: Mutex::default(),
            fabric,
        })
    }

    pub(super) fn listener_lane(&self) -> Result<Arc<Lane>> {
        let mut known = lock(&self.lane);
        if let Some(lane) = known.upgrade() {
            return Ok(lane);
        }
        let lane = Lane::new(Running::start(
            self.fabric.settings.clone(),
            Arc::default(),
            Arc::default(),
            false,
        )?);
        lane.attach(&self.wait.waiter)?;
        *known = Arc::downgrade(&lane);
        Ok(lane)
    }

    /// Hands the oldest event to `take`. It stays queued if that fails.
    fn take<T>(
        &self,
        peek: bool,
        error: bool,
        take: impl FnOnce(&mut Event) -> Result<T>,
    ) -> Result<T> {
        let mut queue = lock(&self.events.queue);
        let (event, ticket) = queue.front_mut().ok_or(Errno::AGAIN)?;
        if matches!(event, Event::Error { .. }) != error {
            return Err(if error { Errno::AGAIN } else { Errno::AVAIL });
        }
        let value = take(event)?;
        if !peek {
            ticket.as_mut().map(Ticket::release);
            queue.pop_front();
        }
        Ok(value)
    }

    pub fn read<T>(
        &self,
        peek: bool,
        timeout: Option<Duration>,
        mut take: impl FnMut(&mut Event) -> Result<T>,
    ) -> Result<T> {
        let ready = || {
            Some(self.take(peek, false, &mut take))
                .filter(|result| !matches!(result, Err(Errno::AGAIN)))
        };
        self.wait
            .until(timeout, true, ready)?
            .unwrap_or(Err(Errno::AGAIN))
    }

    pub fn read_error<T>(&self, peek: bool, take: impl FnOnce(&Event) -> Result<T>) -> Result<T> {
        self.take(peek, true, |event| take(event))
    }

    pub fn write(&self, kind: u32, bytes: &[u8]) -> Result<()> {
        if !self.writable {
            return Err(Errno::INVAL);
        }
        let mut copy = Vec::new();
        copy.try_reserve_exact(bytes.len())?;
        copy.extend_from_slice(bytes);
        self.events.push(Event::Written { kind, bytes: copy }, None);
        Ok(())
    }
}
