//! The values of a counter.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::due::Due;
use super::signal::Signal;
use crate::error::Result;

pub struct Counter {
    value: AtomicU64,
    errors: AtomicU64,
    /// It counts bytes rather than operations.
    bytes: bool,
    signal: Arc<Signal>,
    /// How much triggered work waits for it.
    waiting: AtomicUsize,
    /// Shared with the triggers of its domain.
    due: Arc<Due>,
}

impl Counter {
    pub(super) fn new(bytes: bool, signal: Arc<Signal>, due: Arc<Due>) -> Self {
        Self {
            value: AtomicU64::new(0),
            errors: AtomicU64::new(0),
            bytes,
            signal,
            waiting: AtomicUsize::new(0),
            due,
        }
    }

    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Makes changes show in [`Due`], until [`Self::unwatch`] has been called as often.
    pub(super) fn watch(&self) {
        self.waiting.fetch_add(1, SeqCst);
    }

    pub(super) fn unwatch(&self) {
        self.waiting.fetch_sub(1, SeqCst);
    }

    pub fn value(&self) -> u64 {
        self.value.load(SeqCst)
    }

    pub fn errors(&self) -> u64 {
        self.errors.load(SeqCst)
    }

    /// Counts an operation, with its length if it succeeded.
    #[inline]
    pub fn count(&self, outcome: Result<usize>) {
        match outcome {
            Ok(len) => self.add(if self.bytes { len as u64 } else { 1 }),
            Err(_) => self.add_errors(1),
        }
    }

    pub fn add(&self, value: u64) {
        self.value.fetch_add(value, SeqCst);
        self.changed();
    }

    pub fn set(&self, value: u64) {
        self.value.store(value, SeqCst);
        self.changed();
    }

    pub fn add_errors(&self, value: u64) {
        self.errors.fetch_add(value, SeqCst);
        self.changed();
    }

    pub fn set_errors(&self, value: u64) {
        self.errors.store(value, SeqCst);
        self.changed();
    }

    fn changed(&self) {
        if self.waiting.load(SeqCst) > 0 {
            self.due.note(self.address());
        }
        self.signal.notify();
    }
}
