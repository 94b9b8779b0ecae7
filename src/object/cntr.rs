//! Counters.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::Domain;
use super::domain::Home;
use super::endpoint::Gate;
use super::lane::Lane;
use super::wait::{Patience, Wait, WaitAttr};
use crate::error::{Errno, Result};
use crate::os::wait::Blocking;
use crate::queue::{Counter, Which};
use crate::sys::{FI_CNTR_EVENTS_BYTES, FI_CNTR_EVENTS_COMP};

pub struct Cntr {
    pub wait: Wait,
    pub(super) counter: Arc<Counter>,
    pub(super) home: Home,
    /// The value and the errors that the application knows of.
    seen: Arc<[AtomicU64; 2]>,
    /// The errors, and the error entries read from the lane, when the application was last told.
    told: [AtomicU64; 2],
    pub domain: Arc<Domain>,
}

impl Cntr {
    pub fn open(domain: Arc<Domain>, events: u32, wait: WaitAttr) -> Result<Self> {
        if !matches!(events, FI_CNTR_EVENTS_COMP | FI_CNTR_EVENTS_BYTES) {
            return Err(Errno::INVAL);
        }
        let wait = wait.open(&domain.fabric.settings)?;
        domain.adopt(&wait.0)?;
        let counter = Arc::new(Counter::new(
            events == FI_CNTR_EVENTS_BYTES,
            wait.0.signal.clone(),
            &domain.triggers,
        ));
        let seen = Arc::<[AtomicU64; 2]>::default();
        let (values, known) = (counter.clone(), seen.clone());
        let news = move || {
            let now = [values.value(), values.errors()];
            [0, 1].map(|index| known[index].swap(now[index], Ordering::Relaxed)) != now
        };
        Ok(Self {
            wait: Wait::new(wait, news)?,
            counter,
            home: Home::new(),
            seen,
            told: Default::default(),
            domain,
        })
    }

    pub fn values(&self) -> (u64, u64) {
        (self.counter.value(), self.counter.errors())
    }

    /// The value, or else the `errors`.
    pub fn read(&self, errors: bool) -> u64 {
        // There is no way to report a failed engine here; the next wait or post does.
        let _ = self.wait.catch_up();
        let value = if errors {
            self.tell()
        } else {
            self.counter.value()
        };
        self.seen[usize::from(errors)].store(value, Ordering::Relaxed);
        value
    }

    pub fn change(&self, change: impl FnOnce(&Counter)) {
        change(&self.counter);
        self.domain.triggers.run();
    }

    /// Changes the errors, which the application then knows of.
    pub fn change_errors(&self, change: impl FnOnce(&Counter)) {
        self.change(change);
        self.tell();
    }

    /// The errors, and the error entries that have been read from the lane.
    fn failures(&self) -> [u64; 2] {
        let read = |lane: &Arc<Lane>| lane.errors_read.load(Ordering::Relaxed);
        [self.counter.errors(), self.home.get().map_or(0, read)]
    }

    /// Gives the errors, which are no news from now on.
    fn tell(&self) -> u64 {
        let now = self.failures();
        for (told, now) in self.told.iter().zip(now) {
            told.store(now, Ordering::Relaxed);
        }
        now[0]
    }

    /// Changes it once `gate` opens.
    pub fn defer(
        self: &Arc<Self>,
        gate: Gate,
        change: impl FnOnce(&Counter) + Send + 'static,
    ) -> Result<()> {
        let target = self.clone();
        gate.add(&self.domain, 0, move |go| {
            if go {
                change(&target.counter);
            }
        })
    }

    /// Any change of the errors ends the wait. So does an earlier error that neither the counter nor
    /// a CQ has shown yet: a post or the engine's thread may have counted it just before the call.
    pub fn wait(&self, threshold: u64, timeout: Option<Duration>) -> impl Blocking<Output = ()> {
        let now = self.failures();
        let [counted, shown] =
            [0, 1].map(|index| now[index].saturating_sub(self.told[index].load(Ordering::Relaxed)));
        self.wait.until(timeout, Patience::Wait, move || {
            let (value, errors) = self.values();
            if value >= threshold {
                Some(Ok(()))
            } else if errors != now[0] || counted > shown {
                self.tell();
                Some(Err(Errno::AVAIL))
            } else {
                None
            }
        })
    }

    /// Drops the deferred work that waits for this counter.
    pub fn flush_work(&self) {
        self.domain
            .triggers
            .discard(Which::DeferredOn(&self.counter));
    }
}
