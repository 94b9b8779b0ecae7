//! Work that starts when a counter reaches a threshold.
//!
//! A counter changes under an engine's lock, where no work can start. So it only leaves a note, and
//! whoever unlocks the engine calls [`Triggers::run`].

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, TryLockError};

use super::Counter;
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

#[derive(Default)]
struct Table {
    waiting: BTreeMap<Key, Work>,
    serial: u64,
}

/// All waiting work of a domain.
#[derive(Default)]
pub struct Triggers {
    /// Stays locked while work runs, which keeps it in order and lets a close wait for it.
    table: Mutex<Table>,
    pub(super) due: Arc<AtomicBool>,
}

impl Triggers {
    pub fn add(&self, work: Work) {
        let mut table = lock(&self.table);
        table.serial += 1;
        let key = (
            Arc::as_ptr(&work.counter) as usize,
            work.deferred,
            work.threshold,
            table.serial,
        );
        work.counter.waiting.fetch_add(1, SeqCst);
        table.waiting.insert(key, work);
        drop(table);
        self.due.store(true, SeqCst);
        self.run();
    }

    /// Takes out the work that `unwanted` picks. None of it is running afterwards.
    pub fn remove(&self, mut unwanted: impl FnMut(&Work) -> bool) -> Vec<Work> {
        let mut table = lock(&self.table);
        let keys = table.waiting.iter().filter(|(_, work)| unwanted(work));
        let keys: Vec<Key> = keys.map(|(key, _)| *key).collect();
        let removed = keys.iter().filter_map(|key| table.take(key)).collect();
        drop(table);
        self.run();
        removed
    }

    /// Waits for the work that is running.
    pub fn settle(&self) {
        drop(lock(&self.table));
        self.run();
    }

    /// Starts what is due. Must not be called under an engine's lock.
    #[inline(always)]
    pub fn run(&self) {
        if self.due.load(SeqCst) {
            self.run_due();
        }
    }

    #[cold]
    fn run_due(&self) {
        while self.due.load(SeqCst) {
            let mut table = match self.table.try_lock() {
                Ok(table) => table,
                Err(TryLockError::Poisoned(table)) => table.into_inner(),
                // The holder looks again when it lets go.
                Err(TryLockError::WouldBlock) => return,
            };
            self.due.store(false, SeqCst);
            table.run();
        }
    }
}

impl Table {
    fn take(&mut self, key: &Key) -> Option<Work> {
        let work = self.waiting.remove(key)?;
        work.counter.waiting.fetch_sub(1, SeqCst);
        Some(work)
    }

    fn run(&mut self) {
        let mut from = (0, false, 0, 0);
        while let Some((&key, work)) = self.waiting.range(from..).next() {
            let errors = if work.deferred {
                work.counter.errors()
            } else {
                0
            };
            if work.counter.value().saturating_add(errors) < work.threshold {
                from = (key.0, key.1, u64::MAX, u64::MAX);
            } else if let Some(work) = self.take(&key) {
                (work.action)(true);
            }
        }
    }
}
