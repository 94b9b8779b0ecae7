//! The events of an EQ, and the queue that holds them.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use super::request::RequestGuard;
use crate::error::{Errno, Result};
use crate::info::Info;
use crate::lock::lock;
use crate::queue::Signal;

/// The `fi_info` of a connection request.
pub struct RequestInfo {
    pub info: Info,
    /// The C form that a peek has shown. The read that follows hands over the same one.
    pub peeked: Option<Box<dyn Any + Send>>,
}

/// `fid` is the address of the handle that the event concerns.
pub enum Event {
    /// A connection management event. Only `FI_CONNREQ` has an `info`.
    Cm {
        kind: u32,
        fid: usize,
        info: Option<Box<RequestInfo>>,
        data: Vec<u8>,
    },
    /// A join has ended, or an insertion into an address vector with `data` addresses inserted.
    Complete {
        kind: u32,
        fid: usize,
        context: usize,
        data: u64,
    },
    Error {
        fid: usize,
        error: Errno,
        data: Vec<u8>,
        /// For a failed insertion: its context, and the index of the address.
        insertion: Option<(usize, u64)>,
    },
    /// From `fi_eq_write`.
    Written { kind: u32, bytes: Vec<u8> },
}

impl Event {
    fn fid(&self) -> usize {
        match *self {
            Self::Cm { fid, .. } | Self::Complete { fid, .. } | Self::Error { fid, .. } => fid,
            Self::Written { .. } => 0,
        }
    }
}

/// Events have serial numbers, and leave in that order.
#[derive(Default)]
struct Entries {
    /// The provider's own events. Adding one must not fail, and a tree needs no large allocation.
    reported: BTreeMap<u64, (Event, Option<RequestGuard>)>,
    /// The handle and the serial number of each reported event.
    by_fid: BTreeSet<(usize, u64)>,
    /// The application's events.
    written: VecDeque<(u64, Event)>,
    serial: u64,
}

impl Entries {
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

    /// Removes the reported event with this number, or else the oldest written one.
    fn remove(&mut self, serial: u64) -> Option<RequestGuard> {
        let Some((event, request)) = self.reported.remove(&serial) else {
            self.written.pop_front();
            return None;
        };
        self.by_fid.remove(&(event.fid(), serial));
        request
    }
}

/// The part of an EQ that engines write to. Holding it does not keep the EQ in use.
pub(super) struct EventQueue {
    entries: Mutex<Entries>,
    signal: Arc<Signal>,
}

impl EventQueue {
    pub fn new(signal: Arc<Signal>) -> Self {
        let entries = Mutex::default();
        Self { entries, signal }
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.entries).oldest().is_none()
    }

    /// Adds an event of the provider's. Dropping it unread closes the connection of `request`.
    pub fn push(&self, event: Event, request: Option<RequestGuard>) {
        let mut entries = lock(&self.entries);
        let serial = entries.next_serial();
        entries.by_fid.insert((event.fid(), serial));
        entries.reported.insert(serial, (event, request));
        drop(entries);
        self.signal.notify();
    }

    /// Adds an event of the application's.
    pub fn write(&self, kind: u32, bytes: &[u8]) -> Result<()> {
        let mut copy = Vec::new();
        copy.try_reserve_exact(bytes.len())?;
        copy.extend_from_slice(bytes);
        let mut entries = lock(&self.entries);
        entries.written.try_reserve(1)?;
        let entry = (entries.next_serial(), Event::Written { kind, bytes: copy });
        entries.written.push_back(entry);
        drop(entries);
        self.signal.notify();
        Ok(())
    }

    /// Passes the oldest event to `take`, and removes it unless that fails or this is a `peek`.
    pub fn take<T>(&self, peek: bool, take: impl FnOnce(&mut Event) -> Result<T>) -> Result<T> {
        let mut entries = lock(&self.entries);
        let (serial, event) = entries.oldest().ok_or(Errno::AGAIN)?;
        let value = take(event)?;
        if !peek && let Some(request) = entries.remove(serial) {
            request.release();
        }
        Ok(value)
    }

    /// Drops the events of a handle that is closing.
    pub fn purge(&self, fid: usize) {
        let mut entries = lock(&self.entries);
        let own = (fid, 0)..=(fid, u64::MAX);
        while let Some(&(_, serial)) = entries.by_fid.range(own.clone()).next() {
            entries.remove(serial);
        }
    }
}
