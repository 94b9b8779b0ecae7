//! The handshake between threads that produce results and threads that sleep for them.
//!
//! A consumer notes the [`Epoch`], looks for results, and sleeps only if the epoch still stands.
//! A producer publishes a result, moves the epoch, and rings the bell if somebody has armed it.

#[cfg(not(loom))]
use std::sync::{Condvar, Mutex, atomic};
use std::sync::{OnceLock, PoisonError};
use std::time::Duration;

use atomic::Ordering::SeqCst;
#[cfg(loom)]
use loom::sync::{Condvar, Mutex, atomic};

/// Something that a sleeper can wait for, and that stays rung until it is cleared.
pub trait Bell {
    fn ring(&self);
    fn clear(&self);
}

impl Bell for crate::os::wait::EventFd {
    fn ring(&self) {
        self.raise();
    }

    fn clear(&self) {
        self.lower();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch(u64);

/// A thread sleeps on the bell.
const SLEEPER: u64 = 1;
/// The application may sleep on the bell.
const APPLICATION: u64 = 2;
const ARMED: u64 = SLEEPER | APPLICATION;
const TICK: u64 = 4;

pub struct Signal<B = crate::os::wait::EventFd> {
    state: atomic::AtomicU64,
    /// Spares most sleeps the system call that clears the bell.
    rung: atomic::AtomicBool,
    bell: OnceLock<B>,
    /// Only one thread sleeps on the bell, since clearing it would rob another of its wake-up.
    /// The others sleep until that one is back.
    leader: Mutex<bool>,
    followers: Condvar,
}

impl<B> Default for Signal<B> {
    fn default() -> Self {
        Self {
            state: atomic::AtomicU64::new(0),
            rung: atomic::AtomicBool::new(false),
            bell: OnceLock::new(),
            leader: Mutex::new(false),
            followers: Condvar::new(),
        }
    }
}

impl<B: Bell> Signal<B> {
    /// The bell, which `make` provides on first use.
    pub fn bell<E>(&self, make: impl FnOnce() -> Result<B, E>) -> Result<&B, E> {
        if let Some(bell) = self.bell.get() {
            return Ok(bell);
        }
        let bell = make()?;
        Ok(self.bell.get_or_init(|| bell))
    }

    pub fn epoch(&self) -> Epoch {
        Epoch(self.state.load(SeqCst) / TICK)
    }

    /// Call it after the result is visible.
    #[inline]
    pub fn notify(&self) {
        if self.state.fetch_add(TICK, SeqCst) & ARMED != 0 {
            self.state.fetch_and(!ARMED, SeqCst);
            if let Some(bell) = self.bell.get() {
                bell.ring();
                self.rung.store(true, SeqCst);
            }
        }
    }

    /// Makes the next result ring the bell for the application, unless one came since `seen`.
    pub fn arm(&self, seen: Epoch) -> bool {
        // Clearing the bell under a sleeping thread could lose its wake-up.
        let leader = self.leader.lock().unwrap_or_else(PoisonError::into_inner);
        self.arm_for(APPLICATION, seen, !*leader)
    }

    fn arm_for(&self, who: u64, seen: Epoch, clear: bool) -> bool {
        if clear
            && self.rung.swap(false, SeqCst)
            && let Some(bell) = self.bell.get()
        {
            bell.clear();
        }
        Epoch(self.state.fetch_or(who, SeqCst) / TICK) == seen
    }

    /// Waits for a result after `seen`, and may return early. `block` must return once the bell
    /// rings or `timeout` is over.
    pub fn sleep(&self, seen: Epoch, timeout: Option<Duration>, block: impl FnOnce()) {
        let mut leader = self.leader.lock().unwrap_or_else(PoisonError::into_inner);
        if *leader {
            if self.epoch() == seen {
                match timeout {
                    Some(timeout) => drop(self.followers.wait_timeout(leader, timeout)),
                    None => drop(self.followers.wait(leader)),
                }
            }
            return;
        }
        *leader = true;
        drop(leader);
        if self.arm_for(SLEEPER, seen, true) {
            block();
        }
        self.state.fetch_and(!SLEEPER, SeqCst);
        *self.leader.lock().unwrap_or_else(PoisonError::into_inner) = false;
        self.followers.notify_all();
    }
}
