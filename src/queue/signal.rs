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

/// A thread sleeps in a call of ours.
const SLEEPER: u64 = 1;
/// The application may sleep on its descriptor.
const APPLICATION: u64 = 2;
const ARMED: u64 = SLEEPER | APPLICATION;
const TICK: u64 = 4;

/// A bell that is made on first use.
pub struct Slot<B> {
    bell: OnceLock<B>,
    /// Spares most sleeps the system call that clears the bell.
    rung: atomic::AtomicBool,
}

impl<B: Bell> Slot<B> {
    fn new() -> Self {
        Self {
            bell: OnceLock::new(),
            rung: atomic::AtomicBool::new(false),
        }
    }

    pub fn get<E>(&self, make: impl FnOnce() -> Result<B, E>) -> Result<&B, E> {
        if let Some(bell) = self.bell.get() {
            return Ok(bell);
        }
        let bell = make()?;
        Ok(self.bell.get_or_init(|| bell))
    }

    fn ring(&self) {
        if let Some(bell) = self.bell.get() {
            bell.ring();
            self.rung.store(true, SeqCst);
        }
    }

    fn clear(&self) {
        if self.rung.swap(false, SeqCst)
            && let Some(bell) = self.bell.get()
        {
            bell.clear();
        }
    }
}

/// Sleepers never share a bell, since clearing it for one would rob the other of its wake-up.
pub struct Signal<B = crate::os::wait::EventFd> {
    state: atomic::AtomicU64,
    pub sleeper: Slot<B>,
    pub application: Slot<B>,
    /// Whether a thread sleeps on the bell. The others sleep until that one is back.
    leader: Mutex<bool>,
    followers: Condvar,
}

impl<B: Bell> Default for Signal<B> {
    fn default() -> Self {
        Self {
            state: atomic::AtomicU64::new(0),
            sleeper: Slot::new(),
            application: Slot::new(),
            leader: Mutex::new(false),
            followers: Condvar::new(),
        }
    }
}

impl<B: Bell> Signal<B> {
    pub fn epoch(&self) -> Epoch {
        Epoch(self.state.load(SeqCst) / TICK)
    }

    /// Call it after the result is visible.
    #[inline]
    pub fn notify(&self) {
        if self.state.fetch_add(TICK, SeqCst) & ARMED != 0 {
            let armed = self.state.fetch_and(!ARMED, SeqCst);
            if armed & SLEEPER != 0 {
                self.sleeper.ring();
            }
            if armed & APPLICATION != 0 {
                self.application.ring();
            }
        }
    }

    /// Makes the next result ring the application's bell, unless one came since `seen`.
    pub fn arm(&self, seen: Epoch) -> bool {
        self.arm_for(APPLICATION, &self.application, seen)
    }

    fn arm_for(&self, who: u64, slot: &Slot<B>, seen: Epoch) -> bool {
        slot.clear();
        Epoch(self.state.fetch_or(who, SeqCst) / TICK) == seen
    }

    /// Waits for a result after `seen`, and may return early. `block` must return once the sleeper's
    /// bell rings or `timeout` is over.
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
        if self.arm_for(SLEEPER, &self.sleeper, seen) {
            block();
        }
        self.state.fetch_and(!SLEEPER, SeqCst);
        *self.leader.lock().unwrap_or_else(PoisonError::into_inner) = false;
        self.followers.notify_all();
    }
}
