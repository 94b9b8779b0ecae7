//! An engine together with the wait objects that drive it.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use super::wait::{Feed, Members, Waiter};
use crate::error::Result;
use crate::lock::lock;
use crate::progress::{Driver, DriverHandle};

pub(super) struct Lane {
    /// How many error entries the application has read from its CQs.
    pub errors_read: AtomicU64,
    waiters: Mutex<Members<Waiter>>,
    feed: Arc<Feed>,
    running: DriverHandle,
}

impl Lane {
    pub fn new(running: DriverHandle) -> Arc<Self> {
        Arc::new(Self {
            errors_read: AtomicU64::new(0),
            waiters: Mutex::default(),
            feed: Feed::new(running.driver().clone()),
            running,
        })
    }

    #[inline]
    pub fn engine(&self) -> &Arc<Driver> {
        self.running.driver()
    }

    /// From now on, reading or waiting on `waiter`'s queues drives the engine.
    pub fn attach(&self, waiter: &Arc<Waiter>) -> Result<()> {
        if waiter.attach(&self.feed)? {
            let added = lock(&self.waiters).add(waiter);
            added.inspect_err(|_| waiter.detach(&self.feed))?;
        }
        Ok(())
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        lock(&self.waiters).for_each(|waiter| waiter.detach(&self.feed));
    }
}
