//! Work that starts when a counter reaches a threshold.
//!
//! A counter changes under an engine's lock, where no work can start. So it only leaves a note, and
//! whoever unlocks the engine calls [`Triggers::run`].

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, TryLockError};

use super::counter::Counter;
use super::due::Due;
use super::signal::Signal;
use crate::lock::lock;

pub struct Work {
    pub counter: Arc<Counter>,
    pub threshold: u64,
    /// Deferred work counts errors towards its threshold; triggered operations do not.
    pub deferred: bool,
    /// Identifies the endpoint whose closing drops it, if any.
    pub owner: usize,
    /// What the application cancels it by.
    pub context: usize,
    /// Called with `false` if the work is cancelled instead.
    pub action: Box<dyn FnOnce(bool) + Send>,
}

/// Counter, kind, threshold and order of arrival.
type Key = (usize, bool, u64, u64);

/// Names some of the waiting work.
#[derive(Clone, Copy)]
pub enum Which<'a> {
    /// The triggered operations of an owner that have a context.
    Triggered {
        owner: usize,
        context: usize,
    },
    OwnedBy(usize),
    /// The deferred work that has a context.
    Deferred(usize),
    DeferredOn(&'a Counter),
    AllDeferred,
}

#[derive(Default)]
struct Table {
    waiting: BTreeMap<Key, Work>,
    /// By owner, kind, context and order of arrival.
    owned: BTreeMap<(usize, bool, usize, u64), Key>,
    /// By context and order of arrival.
    deferred: BTreeMap<(usize, u64), Key>,
    serial: u64,
}

/// All waiting work of a domain.
#[derive(Default)]
pub struct Triggers {
    /// Stays locked while work runs, which keeps it in order and lets a close wait for it.
    table: Mutex<Table>,
    due: Arc<Due>,
    is_used: AtomicBool,
}

impl Triggers {
    /// A counter for which work of this domain can wait.
    pub fn new_counter(&self, counts_bytes: bool, signal: Arc<Signal>) -> Counter {
        Counter::new(counts_bytes, signal, self.due.clone())
    }

    /// Whether work has ever been added.
    #[inline(always)]
    pub fn is_used(&self) -> bool {
        self.is_used.load(Ordering::Relaxed)
    }

    pub fn add(&self, work: Work) {
        self.is_used.store(true, Ordering::Relaxed);
        let mut table = lock(&self.table);
        let counter = table.insert(work);
        table.run_for(counter);
        drop(table);
        self.run();
    }

    /// Takes out one piece of such work. None of it is running afterwards.
    pub fn take(&self, which: Which<'_>) -> Option<Work> {
        let work = lock(&self.table).take_one(which);
        self.run();
        work
    }

    /// Drops all such work, and returns whether there was any. None of it is running afterwards.
    pub fn discard(&self, which: Which<'_>) -> bool {
        let mut table = lock(&self.table);
        let count = std::iter::from_fn(|| table.take_one(which)).count();
        drop(table);
        self.run();
        count > 0
    }

    /// Waits for the work that is running.
    pub fn settle(&self) {
        drop(lock(&self.table));
        self.run();
    }

    /// Starts what is due. Must not be called under an engine's lock.
    #[inline(always)]
    pub fn run(&self) {
        if self.due.any() {
            self.run_due();
        }
    }

    #[cold]
    fn run_due(&self) {
        while self.due.any() {
            let mut table = match self.table.try_lock() {
                Ok(table) => table,
                Err(TryLockError::Poisoned(table)) => table.into_inner(),
                // The holder checks again after unlocking.
                Err(TryLockError::WouldBlock) => return,
            };
            for counter in self.due.drain() {
                table.run_for(counter);
            }
        }
    }
}

/// The keys of one kind of work that waits for a counter.
fn on(counter: usize, deferred: bool) -> RangeInclusive<Key> {
    (counter, deferred, 0, 0)..=(counter, deferred, u64::MAX, u64::MAX)
}

impl Table {
    /// Returns the address of its counter.
    fn insert(&mut self, work: Work) -> usize {
        self.serial += 1;
        let (counter, serial) = (work.counter.address(), self.serial);
        let key = (counter, work.deferred, work.threshold, serial);
        work.counter.watch();
        self.owned
            .insert((work.owner, work.deferred, work.context, serial), key);
        if work.deferred {
            self.deferred.insert((work.context, serial), key);
        }
        self.waiting.insert(key, work);
        counter
    }

    fn take(&mut self, key: &Key) -> Option<Work> {
        let (work, serial) = (self.waiting.remove(key)?, key.3);
        self.owned
            .remove(&(work.owner, work.deferred, work.context, serial));
        self.deferred.remove(&(work.context, serial));
        work.counter.unwatch();
        Some(work)
    }

    fn take_one(&mut self, which: Which<'_>) -> Option<Work> {
        let owned = |from, to| self.owned.range(from..=to).next().map(|(_, key)| key);
        let key = *match which {
            Which::Triggered { owner, context } => owned(
                (owner, false, context, 0),
                (owner, false, context, u64::MAX),
            )?,
            Which::OwnedBy(owner) => {
                owned((owner, false, 0, 0), (owner, true, usize::MAX, u64::MAX))?
            }
            Which::Deferred(context) => {
                let mut found = self.deferred.range((context, 0)..=(context, u64::MAX));
                found.next()?.1
            }
            Which::DeferredOn(counter) => self.waiting.range(on(counter.address(), true)).next()?.0,
            Which::AllDeferred => self.deferred.values().next()?,
        };
        self.take(&key)
    }

    fn run_for(&mut self, counter: usize) {
        for deferred in [false, true] {
            while let Some((&key, work)) = self.waiting.range(on(counter, deferred)).next() {
                let errors = if deferred { work.counter.errors() } else { 0 };
                if work.counter.value().saturating_add(errors) < work.threshold {
                    break;
                } else if let Some(work) = self.take(&key) {
                    (work.action)(true);
                }
            }
        }
    }
}
