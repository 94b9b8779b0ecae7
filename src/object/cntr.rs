//! Counters.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::domain::Domain;
use super::group::Affinity;
use super::wait::{BlockingCall, CallKind, WaitAttr, Waitable};
use crate::error::{Errno, Result};
use crate::os::wait::Blocking;
use crate::queue::{Counter, Which};
use crate::sys::*;

pub struct Cntr {
    waitable: Waitable,
    counter: Arc<Counter>,
    affinity: Affinity,
    /// The value and the error count as the application last saw them.
    seen: Arc<[AtomicU64; 2]>,
    /// [`Self::error_totals`] when the application last learnt the error count.
    acknowledged: [AtomicU64; 2],
    domain: Arc<Domain>,
}

impl Cntr {
    pub fn open(domain: Arc<Domain>, events: u32, wait: WaitAttr) -> Result<Self> {
        if !matches!(events, FI_CNTR_EVENTS_COMP | FI_CNTR_EVENTS_BYTES) {
            return Err(Errno::INVAL);
        }
        let object = wait.object(domain.settings())?;
        domain.placement().attach_to_pool(&object)?;
        let counter = Arc::new(
            domain
                .triggers()
                .new_counter(events == FI_CNTR_EVENTS_BYTES, object.signal().clone()),
        );
        let seen = Arc::<[AtomicU64; 2]>::default();
        let (values, known) = (counter.clone(), seen.clone());
        let has_changed = move || {
            let now = [values.value(), values.errors()];
            [0, 1].map(|index| known[index].swap(now[index], Ordering::Relaxed)) != now
        };
        Ok(Self {
            waitable: Waitable::new(wait, object, has_changed)?,
            counter,
            affinity: Affinity::default(),
            seen,
            acknowledged: Default::default(),
            domain,
        })
    }

    pub fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }

    pub fn waitable(&self) -> &Waitable {
        &self.waitable
    }

    pub(super) fn counter(&self) -> &Arc<Counter> {
        &self.counter
    }

    pub(super) fn affinity(&self) -> &Affinity {
        &self.affinity
    }

    /// The value and the error count, without making progress.
    pub fn values(&self) -> (u64, u64) {
        (self.counter.value(), self.counter.errors())
    }

    /// Makes progress, and returns the error count if `errors` is set, or else the value.
    pub fn read(&self, errors: bool) -> u64 {
        // This call cannot report a failed engine. The next wait or post does.
        let _ = self.waitable.object().progress_all();
        let value = if errors {
            self.acknowledge_errors()
        } else {
            self.counter.value()
        };
        self.seen[usize::from(errors)].store(value, Ordering::Relaxed);
        value
    }

    /// Changes the counter, and starts the work that this makes due.
    pub fn change(&self, change: impl FnOnce(&Counter)) {
        change(&self.counter);
        self.domain.triggers().run();
    }

    /// Like [`Self::change`], for the error count. The application's own change fails no later wait.
    pub fn change_errors(&self, change: impl FnOnce(&Counter)) {
        self.change(change);
        self.acknowledge_errors();
    }

    /// The error count, and how many error entries have been read from the CQs of its group.
    fn error_totals(&self) -> [u64; 2] {
        [self.counter.errors(), self.affinity.errors_read()]
    }

    /// Returns the error count, and notes that the application knows it.
    fn acknowledge_errors(&self) -> u64 {
        let now = self.error_totals();
        for (acknowledged, now) in self.acknowledged.iter().zip(now) {
            acknowledged.store(now, Ordering::Relaxed);
        }
        now[0]
    }

    /// Waits for the value to reach `threshold`. Any change of the error count ends the wait with
    /// `FI_EAVAIL`. So does an earlier error that the application has seen neither here nor in a
    /// CQ, since a post or the progress thread may have counted it just before this call.
    pub fn wait(&self, threshold: u64, timeout: Option<Duration>) -> impl Blocking<Output = ()> {
        let now = self.error_totals();
        let [counted, read_from_cqs] = [0, 1].map(|index| {
            now[index].saturating_sub(self.acknowledged[index].load(Ordering::Relaxed))
        });
        BlockingCall::new(self.waitable.object(), CallKind::Wait, timeout, move || {
            let (value, errors) = self.values();
            if value >= threshold {
                Some(Ok(()))
            } else if errors != now[0] || counted > read_from_cqs {
                self.acknowledge_errors();
                Some(Err(Errno::AVAIL))
            } else {
                None
            }
        })
    }

    /// Drops the deferred work that waits for this counter.
    pub fn flush_work(&self) {
        (self.domain.triggers()).discard(Which::DeferredOn(&self.counter));
    }
}
