//! Lets the engines of a domain share one budget for unexpected messages.
//!
//! Each counts its own use, and tells the others only of changes that matter.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::reactor::Reactor;
use super::timer::Timer;
use crate::lock::lock;
use crate::net::Time;
use crate::proto::{Budget, Usage};

/// Nothing announces that another engine has made room.
const RECHECK: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Ledger {
    total: Mutex<Usage>,
    changes: AtomicU64,
}

/// One engine's part of a ledger.
pub struct Account {
    ledger: Arc<Ledger>,
    published: Usage,
    /// The ledger's count of changes when it was last read.
    seen: u64,
    recheck: Option<Time>,
}

impl Account {
    pub fn new(ledger: Arc<Ledger>) -> Self {
        Self {
            ledger,
            published: Usage::default(),
            seen: 0,
            recheck: None,
        }
    }

    /// Brings the ledger and `budget` up to date with each other.
    #[inline(always)]
    pub fn reconcile(&mut self, budget: &mut Budget) {
        if budget.has_drifted() || self.ledger.changes.load(Ordering::Relaxed) != self.seen {
            self.exchange(budget);
        }
    }

    #[cold]
    fn exchange(&mut self, budget: &mut Budget) {
        let mut total = lock(&self.ledger.total);
        let elsewhere = *total - self.published;
        if budget.has_drifted() {
            self.published = budget.report();
            *total = elsewhere + self.published;
            self.ledger.changes.fetch_add(1, Ordering::Relaxed);
        }
        self.seen = self.ledger.changes.load(Ordering::Relaxed);
        budget.set_elsewhere(elsewhere);
    }

    #[inline(always)]
    pub fn is_watching(&self) -> bool {
        self.recheck.is_some()
    }

    /// Keeps a timer running for as long as peers wait for room that other engines have.
    pub fn watch(&mut self, is_waiting: bool, reactor: &mut Reactor) {
        if is_waiting != self.is_watching() {
            let time = is_waiting.then(|| reactor.now() + RECHECK);
            reactor.set_timer(&mut self.recheck, Timer::Budget, time);
        }
    }

    pub fn on_timer(&mut self) {
        self.recheck = None;
    }
}
