//! Counters.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::Domain;
use super::domain::Home;
use super::endpoint::Gate;
use super::wait::{Wait, WaitAttr};
use crate::error::{Errno, Result};
use crate::queue::Counter;
use crate::sys::{FI_CNTR_EVENTS_BYTES, FI_CNTR_EVENTS_COMP};

pub struct Cntr {
    pub wait: Wait,
    pub(super) counter: Arc<Counter>,
    pub(super) home: Home,
    /// The value and the errors that the application knows of.
    seen: Arc<[AtomicU64; 2]>,
    pub domain: Arc<Domain>,
}

impl Cntr {
    pub fn open(domain: Arc<Domain>, events: u32, wait: WaitAttr) -> Result<Self> {
        if !matches!(events, FI_CNTR_EVENTS_COMP | FI_CNTR_EVENTS_BYTES) {
            return Err(Errno::INVAL);
        }
        let wait = wait.open()?;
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
            wait: Wait::new(wait, news),
            counter,
            home: Home::new(),
            seen,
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
            self.counter.errors()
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

    pub fn wait(&self, threshold: u64, timeout: Option<Duration>) -> Result<()> {
        let errors = self.counter.errors();
        let ready = || match self.values() {
            (value, _) if value >= threshold => Some(Ok(())),
            (_, now) => (now != errors).then_some(Err(Errno::AVAIL)),
        };
        self.wait
            .until(timeout, false, ready)?
            .unwrap_or(Err(Errno::TIMEDOUT))
    }

    /// Drops the deferred work that waits for this counter.
    pub fn flush_work(&self) {
        self.domain
            .triggers
            .remove(|work| work.deferred && Arc::ptr_eq(&work.counter, &self.counter));
    }
}
