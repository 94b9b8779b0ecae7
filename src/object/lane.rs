//! An engine together with the wait objects that drive it.

use std::sync::{Arc, Mutex, Weak};

use super::wait::Waiter;
use crate::engine::{Engine, Running};
use crate::error::Result;
use crate::lock::lock;

pub(super) struct Lane {
    waiters: Mutex<Vec<Weak<Waiter>>>,
    running: Running,
}

impl Lane {
    pub fn new(running: Running) -> Arc<Self> {
        let waiters = Mutex::default();
        Arc::new(Self { waiters, running })
    }

    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        self.running.engine()
    }

    /// From now on, reading or waiting on `waiter`'s queues drives the engine.
    pub fn attach(&self, waiter: &Arc<Waiter>) -> Result<()> {
        if waiter.attach(self.engine())? {
            let mut waiters = lock(&self.waiters);
            waiters.retain(|waiter| waiter.strong_count() > 0);
            waiters.push(Arc::downgrade(waiter));
        }
        Ok(())
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        for waiter in lock(&self.waiters).iter().filter_map(Weak::upgrade) {
            waiter.detach(self.engine());
        }
    }
}
