//! How an engine's work makes the descriptors from `FI_GETWAIT` readable.
//!
//! Each such descriptor is an epoll set that contains the engine's set. But Linux allows only 100
//! paths from a socket through three nested sets, and 50 through four. So only the first
//! descriptors contain the engine's set, and a [`Relay`] wakes the others.

use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::relay::Relay;
use crate::error::Result;
use crate::lock::lock;
use crate::os::wait::Union;
use crate::progress::Driver;
use crate::queue::Signal;

/// How many descriptors may contain an engine's. The application can still put each of them into
/// two epoll sets of its own, or into one that is itself nested.
const MAX_NESTED: usize = 48;

/// An engine, as a source of events for wait objects.
pub struct WaitSource {
    driver: Arc<Driver>,
    /// How many epoll sets contain the engine's.
    nested: AtomicUsize,
    /// The subscriptions that need the relay own it.
    relay: Mutex<Weak<Relay>>,
}

impl WaitSource {
    pub fn new(driver: Arc<Driver>) -> Arc<Self> {
        Arc::new(Self {
            driver,
            nested: AtomicUsize::new(0),
            relay: Mutex::default(),
        })
    }

    #[inline]
    pub(super) fn driver(&self) -> &Arc<Driver> {
        &self.driver
    }

    pub(super) fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Makes `union` readable whenever the engine has work. It must already contain the eventfd
    /// that `signal` keeps for the application.
    pub(super) fn subscribe(
        self: &Arc<Self>,
        union: &Union,
        signal: &Arc<Signal>,
        may_spawn: bool,
    ) -> Result<Subscription> {
        let mut known = lock(&self.relay);
        let mut relay = None;
        if may_spawn && self.nested.load(Ordering::Relaxed) >= MAX_NESTED {
            // If no thread can start, nesting goes on for as long as the kernel allows it.
            relay = known.upgrade().or_else(|| Relay::start(&self.driver).ok());
        }
        if let Some(relay) = &relay {
            *known = Arc::downgrade(relay);
        } else {
            union.add(self.driver.as_raw_fd())?;
            self.nested.fetch_add(1, Ordering::Relaxed);
        }
        self.driver.export();
        Ok(Subscription {
            source: self.clone(),
            signal: signal.clone(),
            relay,
        })
    }
}

/// Connects one engine to one descriptor, by nesting or through the relay.
pub(super) struct Subscription {
    source: Arc<WaitSource>,
    signal: Arc<Signal>,
    relay: Option<Arc<Relay>>,
}

impl Subscription {
    /// Must follow every [`Signal::arm`].
    pub fn arm(&self) -> Result<()> {
        (self.relay.as_ref()).map_or(Ok(()), |relay| relay.arm(&self.signal))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(relay) = &self.relay {
            relay.disarm(&self.signal);
        } else {
            self.source.nested.fetch_sub(1, Ordering::Relaxed);
        }
    }
}
