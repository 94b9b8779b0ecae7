//! The handshake between threads that produce results and threads that sleep for them.
//!
//! A consumer notes the [`Epoch`], looks for results, and sleeps only if the epoch still stands.
//! A producer publishes a result, moves the epoch, and wakes every sleeper that has armed a waker.

use std::collections::{TryReserveError, VecDeque};
use std::sync::{Arc, OnceLock, PoisonError};
#[cfg(not(loom))]
use std::sync::{Mutex, MutexGuard, atomic};

use atomic::Ordering::SeqCst;
#[cfg(loom)]
use loom::sync::{Mutex, MutexGuard, atomic};

/// Something that a thread can sleep on. After `wake` it stays ready until `clear`.
pub trait Waker {
    fn wake(&self);
    fn clear(&self);
}

impl Waker for crate::os::wait::EventFd {
    fn wake(&self) {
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

/// A waker that is made on first use.
struct Slot<W> {
    waker: OnceLock<W>,
    /// Spares most sleeps the system call that clears the waker.
    is_ready: atomic::AtomicBool,
}

impl<W: Waker> Slot<W> {
    fn new() -> Self {
        Self {
            waker: OnceLock::new(),
            is_ready: atomic::AtomicBool::new(false),
        }
    }

    fn get<E>(&self, make: impl FnOnce() -> Result<W, E>) -> Result<&W, E> {
        if let Some(waker) = self.waker.get() {
            return Ok(waker);
        }
        let waker = make()?;
        Ok(self.waker.get_or_init(|| waker))
    }

    fn wake(&self) {
        if let Some(waker) = self.waker.get() {
            waker.wake();
            self.is_ready.store(true, SeqCst);
        }
    }

    fn clear(&self) {
        if self.is_ready.swap(false, SeqCst)
            && let Some(waker) = self.waker.get()
        {
            waker.clear();
        }
    }
}

/// The wakers of threads that sleep in calls of ours. There are as many as have ever slept at once.
struct Sleepers<W> {
    /// Not yet woken, oldest first.
    armed: VecDeque<Arc<Slot<W>>>,
    spare: Vec<Arc<Slot<W>>>,
    made: usize,
}

/// Sleepers never share a waker, since clearing it for one would rob the other of its wake-up.
pub struct Signal<W = crate::os::wait::EventFd> {
    state: atomic::AtomicU64,
    sleepers: Mutex<Sleepers<W>>,
    application: Slot<W>,
}

impl<W: Waker> Default for Signal<W> {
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

impl<W: Waker> Signal<W> {
    pub fn epoch(&self) -> Epoch {
        Epoch(self.state.load(SeqCst) / TICK)
    }

    /// The waker on which the application sleeps. The first call makes it.
    pub fn application_waker<E>(&self, make: impl FnOnce() -> Result<W, E>) -> Result<&W, E> {
        self.application.get(make)
    }

    /// Call it after the result is visible.
    #[inline]
    pub fn notify(&self) {
        if self.state.fetch_add(TICK, SeqCst) & ARMED != 0 {
            self.wake();
        }
    }

    fn wake(&self) {
        let armed = self.state.fetch_and(!ARMED, SeqCst);
        if armed & SLEEPER != 0 {
            let count = self.sleepers().armed.len();
            // Waking under the lock would make the woken thread wait for it.
            for slot in (0..count).map_while(|_| self.sleepers().armed.pop_front()) {
                slot.wake();
            }
        }
        if armed & APPLICATION != 0 {
            self.application.wake();
        }
    }

    fn sleepers(&self) -> MutexGuard<'_, Sleepers<W>> {
        self.sleepers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the next result wake the application's waker. Returns `false` if one has come since `seen`.
    pub fn arm(&self, seen: Epoch) -> bool {
        self.application.clear();
        self.arm_for(APPLICATION, seen)
    }

    fn arm_for(&self, who: u64, seen: Epoch) -> bool {
        Epoch(self.state.fetch_or(who, SeqCst) / TICK) == seen
    }

    /// Lends the thread a waker for the next result, unless one has come since `seen`. The thread
    /// may also wake for nothing.
    pub fn listen<E: From<TryReserveError>>(
        &self,
        seen: Epoch,
        make: impl FnOnce() -> Result<W, E>,
    ) -> Result<Option<Listener<'_, W>>, E> {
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
pub struct Listener<'a, W: Waker> {
    signal: &'a Signal<W>,
    slot: Arc<Slot<W>>,
}

impl<W: Waker> Listener<'_, W> {
    pub fn waker(&self) -> Option<&W> {
        self.slot.waker.get()
    }
}

impl<W: Waker> Drop for Listener<'_, W> {
    fn drop(&mut self) {
        let mut sleepers = self.signal.sleepers();
        sleepers.armed.retain(|slot| !Arc::ptr_eq(slot, &self.slot));
        sleepers.spare.push(self.slot.clone());
        if sleepers.armed.is_empty() {
            self.signal.state.fetch_and(!SLEEPER, SeqCst);
        }
    }
}

/// Set by a wake-up that has found no wait.
const PENDING: u64 = 1;
/// Counts the waits that no wake-up has reached yet.
const WAITING: u64 = 2;
/// Counts the wake-ups that have ended at least one wait.
const ROUND: u64 = 1 << 32;

/// For `fi_cq_signal`. A wake-up ends all current waits, or the next wait if there is none.
#[derive(Default)]
pub struct Wakeups(atomic::AtomicU64);

impl Wakeups {
    pub fn raise<W: Waker>(&self, signal: &Signal<W>) {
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

    pub fn enter<'a, W: Waker>(&'a self, signal: &'a Signal<W>) -> Waiting<'a, W> {
        Waiting {
            wakeups: self,
            signal,
            round: self.0.fetch_add(WAITING, SeqCst) / ROUND,
            woken: false,
        }
    }
}

/// A wait that [`Wakeups::raise`] can end.
pub struct Waiting<'a, W: Waker> {
    wakeups: &'a Wakeups,
    signal: &'a Signal<W>,
    round: u64,
    woken: bool,
}

impl<W: Waker> Waiting<'_, W> {
    pub fn is_woken(&mut self) -> bool {
        self.woken = self.wakeups.0.load(SeqCst) / ROUND != self.round;
        self.woken || self.wakeups.take()
    }
}

impl<W: Waker> Drop for Waiting<'_, W> {
    fn drop(&mut self) {
        let leave = |state| (state / ROUND == self.round).then(|| state - WAITING);
        if !self.woken && self.wakeups.0.fetch_update(SeqCst, SeqCst, leave).is_err() {
            // A wait that ends for another reason passes its wake-up on.
            self.wakeups.raise(self.signal);
        }
    }
}
