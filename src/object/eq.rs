//! Event queues.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::Fabric;
use super::lane::Lane;
use super::request::Ticket;
use super::wait::{Patience, Wait, WaitAttr};
use crate::error::{Errno, Result};
use crate::info::Info;
use crate::lock::lock;
use crate::os::wait::Blocking;
use crate::progress::DriverHandle;
use crate::queue::Signal;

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

impl Event {
    fn fid(&self) -> usize {
        match *self {
            Self::Cm { fid, .. } | Self::Inserted { fid, .. } | Self::Error { fid, .. } => fid,
            Self::Written { .. } => 0,
        }
    }
}

/// Events have serial numbers, and leave in that order.
#[derive(Default)]
struct Queue {
    /// These cannot be refused, so they never need a large block of memory.
    reported: BTreeMap<u64, (Event, Option<Ticket>)>,
    /// The handle and the number of each of them.
    by_fid: BTreeSet<(usize, u64)>,
    written: VecDeque<(u64, Event)>,
    serial: u64,
}

impl Queue {
    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn oldest(&mut self) -> Option<(u64, &mut Event)> {
        let reported = self.reported.iter_mut().next();
        let reported = reported.map(|(serial, (event, _))| (*serial, event));
        let written = self.written.front_mut();
        let written = written.map(|(serial, event)| (*serial, event));
        let both = reported.into_iter().chain(written);
        both.min_by_key(|(serial, _)| *serial)
    }

    /// Removes a reported event, or else the oldest written one.
    fn remove(&mut self, serial: u64) -> Option<Ticket> {
        let Some((event, ticket)) = self.reported.remove(&serial) else {
            self.written.pop_front();
            return None;
        };
        self.by_fid.remove(&(event.fid(), serial));
        ticket
    }
}

/// The queue itself, which engines write to. An unread connection request ends with its event.
pub(super) struct Events {
    queue: Mutex<Queue>,
    signal: Arc<Signal>,
}

impl Events {
    pub fn push(&self, event: Event, ticket: Option<Ticket>) {
        let mut queue = lock(&self.queue);
        let serial = queue.next_serial();
        queue.by_fid.insert((event.fid(), serial));
        queue.reported.insert(serial, (event, ticket));
        drop(queue);
        self.signal.notify();
    }

    /// Drops the events of a handle that is closing.
    pub fn purge(&self, closing: usize) {
        let mut queue = lock(&self.queue);
        let own = (closing, 0)..=(closing, u64::MAX);
        while let Some(&(_, serial)) = queue.by_fid.range(own.clone()).next() {
            queue.remove(serial);
        }
    }
}

pub struct Eq {
    pub wait: Wait,
    /// The `err_data` that the application has borrowed.
    pub err_data: Mutex<Vec<u8>>,
    pub(super) events: Arc<Events>,
    /// Runs the listeners of the passive endpoints, which own it.
    lane: Mutex<Weak<Lane>>,
    pub fabric: Arc<Fabric>,
}

impl Eq {
    pub fn open(fabric: Arc<Fabric>, wait: WaitAttr) -> Result<Self> {
        let wait = wait.open(&fabric.settings)?;
        let events = Arc::new(Events {
            queue: Mutex::default(),
            signal: wait.0.signal.clone(),
        });
        let queued = events.clone();
        Ok(Self {
            wait: Wait::new(wait, move || lock(&queued.queue).oldest().is_some())?,
            err_data: Mutex::default(),
            events,
            lane: Mutex::default(),
            fabric,
        })
    }

    pub(super) fn listener_lane(&self) -> Result<Arc<Lane>> {
        let mut known = lock(&self.lane);
        if let Some(lane) = known.upgrade() {
            return Ok(lane);
        }
        let lane = Lane::new(DriverHandle::start(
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
        let (serial, event) = queue.oldest().ok_or(Errno::AGAIN)?;
        if matches!(event, Event::Error { .. }) != error {
            return Err(if error { Errno::AGAIN } else { Errno::AVAIL });
        }
        let value = take(event)?;
        if !peek && let Some(mut ticket) = queue.remove(serial) {
            ticket.release();
        }
        Ok(value)
    }

    pub fn read<T>(
        &self,
        peek: bool,
        timeout: Option<Duration>,
        mut take: impl FnMut(&mut Event) -> Result<T>,
    ) -> impl Blocking<Output = T> {
        self.wait.until(timeout, Patience::Read, move || {
            Some(self.take(peek, false, &mut take))
                .filter(|result| !matches!(result, Err(Errno::AGAIN)))
        })
    }

    pub fn read_error<T>(&self, peek: bool, take: impl FnOnce(&Event) -> Result<T>) -> Result<T> {
        self.take(peek, true, |event| take(event))
    }

    pub fn write(&self, kind: u32, bytes: &[u8]) -> Result<()> {
        let mut copy = Vec::new();
        copy.try_reserve_exact(bytes.len())?;
        copy.extend_from_slice(bytes);
        let mut queue = lock(&self.events.queue);
        queue.written.try_reserve(1)?;
        let entry = (queue.next_serial(), Event::Written { kind, bytes: copy });
        queue.written.push_back(entry);
        drop(queue);
        self.events.signal.notify();
        Ok(())
    }
}
