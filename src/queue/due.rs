//! How a counter tells its domain's triggers that it has changed.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::lock::lock;

/// The addresses of the counters that have changed while work waited for them.
#[derive(Default)]
pub struct Due {
    any: AtomicBool,
    counters: Mutex<BTreeSet<usize>>,
}

impl Due {
    pub fn note(&self, counter: usize) {
        lock(&self.counters).insert(counter);
        self.any.store(true, SeqCst);
    }

    #[inline(always)]
    pub fn any(&self) -> bool {
        self.any.load(SeqCst)
    }

    /// Takes out all counters, including those that change meanwhile.
    pub fn drain(&self) -> impl Iterator<Item = usize> {
        self.any.store(false, SeqCst);
        std::iter::from_fn(|| lock(&self.counters).pop_first())
    }
}
