//! The handshake between threads that produce results and threads that sleep for them.
//!
//! A consumer notes the [`Epoch`], looks for results, and sleeps only if the epoch still stands.
//! A producer publishes a result, moves the epoch, and rings the bell if somebody has armed it.

use std::collections::{TryReserveError, VecDeque};
use std::sync::{Arc, OnceLock, PoisonError};
#[cfg(not(loom))]
use std::sync::{Mutex, MutexGuard, atomic};

use atomic::Ordering::SeqCst;
#[cfg(loom)]
use loom::sync::{Mutex, MutexGuard, atomic};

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

/// The bells of threads that sleep in calls of ours. There are as many as have ever slept at once.
struct Sleepers<B> {
    /// Not yet rung, oldest first.
    armed: VecDeque<Arc<Slot<B>>>,
    spare: Vec<Arc<Slot<B>>>,
    made: usize,
}

/// Sleepers never share a bell, since clearing it for one would rob the other of its wake-up.
pub struct Signal<B = crate::os::wait::EventFd> {
    state: atomic::AtomicU64,
    sleepers: Mutex<Sleepers<B>>,
    pub application: Slot<B>,
}

impl<B: Bell> Default for Signal<B> {
    fn default() -> Self {
        Self {
            state: atomic::AtomicU64::new(0),
            sleepers: Mutex::new(Sleepers {
                armed: VecDeque::new(),
                spare: Vec::new(),
                made: 0,
            }),
            application: Slot::new(),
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
            self.ring();
        }
    }

    fn ring(&self) {
        let armed = self.state.fetch_and(!ARMED, SeqCst);
        if armed & SLEEPER != 0 {
            let count = self.sleepers().armed.len();
            // Ringing under the lock would make the woken thread wait for it.
            for slot in (0..count).map_while(|_| self.sleepers().armed.pop_front()) {
                slot.ring();
            }
        }
        if armed & APPLICATION != 0 {
            self.application.ring();
        }
    }

    fn sleepers(&self) -> MutexGuard<'_, Sleepers<B>> {
        self.sleepers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the next result ring the application's bell, unless one came since `seen`.
    pub fn arm(&self, seen: Epoch) -> bool {
        self.application.clear();
        self.arm_for(APPLICATION, seen)
    }

    fn arm_for(&self, who: u64, seen: Epoch) -> bool {
        Epoch(self.state.fetch_or(who, SeqCst) / TICK) == seen
    }

    /// Lends the thread a bell that the next result rings, unless one came since `seen`. It may also
    /// ring for nothing.
    pub fn listen<E: From<TryReserveError>>(
        &self,
        seen: Epoch,
        make: impl FnOnce() -> Result<B, E>,
    ) -> Result<Option<Listener<'_, B>>, E> {
        let mut sleepers = self.sleepers();
        let slot = match sleepers.spare.pop() {
            Some(slot) => slot,
            None => {
                let (slot, made) = (Slot::new(), sleepers.made + 1);
                sleepers.spare.try_reserve(made)?;
                sleepers.armed.try_reserve(made)?;
                slot.get(make)?;
                sleepers.made = made;
                Arc::new(slot)
            }
        };
        slot.clear();
        sleepers.armed.push_back(slot.clone());
        drop(sleepers);
        let listener = Listener { signal: self, slot };
        Ok(self.arm_for(SLEEPER, seen).then_some(listener))
    }
}

/// A thread that is about to sleep, or asleep.
pub struct Listener<'a, B: Bell> {
    signal: &'a Signal<B>,
    slot: Arc<Slot<B>>,
}

impl<B: Bell> Listener<'_, B> {
    pub fn bell(&self) -> Option<&B> {
        self.slot.bell.get()
    }
}

impl<B: Bell> Drop for Listener<'_, B> {
    fn drop(&mut self) {
        let mut sleepers = self.signal.sleepers();
        sleepers.armed.retain(|slot| !Arc::ptr_eq(slot, &self.slot));
        sleepers.spare.push(self.slot.clone());
        if sleepers.armed.is_empty() {
            self.signal.state.fetch_and(!SLEEPER, SeqCst);
        }
    }
}

/// A wake-up that found nobody to wake.
const PENDING: u64 = 1;
/// Counts the waits that no wake-up has reached yet.
const WAITING: u64 = 2;
/// Counts the wake-ups that have reached any.
const ROUND: u64 = 1 << 32;

/// Wake-ups without a result. Each ends all waits that no earlier one has, or else the next wait.
#[derive(Default)]
pub struct Wakeups(atomic::AtomicU64);

impl Wakeups {
    pub fn raise<B: Bell>(&self, signal: &Signal<B>) {
        let raise = |state| match state % ROUND / WAITING {
            0 => Some(state | PENDING),
            waiting => Some(u64::wrapping_add(state - waiting * WAITING, ROUND)),
        };
        // It fails only if the closure declines.
        let _ = self.0.fetch_update(SeqCst, SeqCst, raise);
        signal.notify();
    }

    /// Takes the wake-up that has found nobody, if there is one.
    pub fn take(&self) -> bool {
        self.0.load(SeqCst) & PENDING != 0 && self.0.fetch_and(!PENDING, SeqCst) & PENDING != 0
    }

    pub fn enter<'a, B: Bell>(&'a self, signal: &'a Signal<B>) -> Waiting<'a, B> {
        Waiting {
            wakeups: self,
            signal,
            round: self.0.fetch_add(WAITING, SeqCst) / ROUND,
            woken: false,
        }
    }
}

/// One wait.
pub struct Waiting<'a, B: Bell> {
    wakeups: &'a Wakeups,
    signal: &'a Signal<B>,
    round: u64,
    woken: bool,
}

impl<B: Bell> Waiting<'_, B> {
    pub fn is_woken(&mut self) -> bool {
        self.woken = self.wakeups.0.load(SeqCst) / ROUND != self.round;
        self.woken || self.wakeups.take()
    }
}

impl<B: Bell> Drop for Waiting<'_, B> {
    fn drop(&mut self) {
        let leave = |state| (state / ROUND == self.round).then(|| state - WAITING);
        if !self.woken && self.wakeups.0.fetch_update(SeqCst, SeqCst, leave).is_err() {
            // A wait that ends for another reason passes its wake-up on.
            self.wakeups.raise(self.signal);
        }
    }
}
