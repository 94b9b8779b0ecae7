//! Wait objects: which engines a queue drives, and how a thread sleeps for it.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, RwLock};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::set::WaitSet;
use crate::engine::{Core, Engine, Sleeper};
use crate::error::{Errno, Result};
use crate::lock;
use crate::os::wait::{self, EventFd, Union};
use crate::queue::{Epoch, Signal};
use crate::sys::*;

/// Going to sleep and waking costs more than most answers take, so a wait polls for this long first.
const SPIN: Duration = Duration::from_micros(100);
/// After this many waits in a row that were longer, only one in `SPIN_RETRY` tries that.
const SPIN_MISSES: u32 = 4;
const SPIN_RETRY: u32 = 32;
/// The longest sleep without a bell, when descriptors have run out.
const DEAF_SLEEP: Duration = Duration::from_millis(10);

type Engines = Arc<[Arc<Engine>]>;

/// One wait object. The members of a wait set share theirs.
pub(super) struct Waiter {
    kind: u32,
    pub signal: Arc<Signal>,
    engines: RwLock<Engines>,
    /// What `FI_GETWAIT` has handed out. Its lock also orders changes to `engines`.
    union: Mutex<Option<Union>>,
    misses: AtomicU32,
}

impl Waiter {
    fn new(kind: u32) -> Result<Self> {
        let signal = Arc::new(Signal::default());
        match kind {
            FI_WAIT_NONE | FI_WAIT_YIELD => {}
            FI_WAIT_UNSPEC | FI_WAIT_FD | FI_WAIT_POLLFD => drop(signal.sleeper.get(EventFd::new)?),
            _ => return Err(Errno::INVAL),
        }
        Ok(Self {
            kind: if kind == FI_WAIT_UNSPEC {
                FI_WAIT_FD
            } else {
                kind
            },
            signal,
            engines: RwLock::default(),
            union: Mutex::default(),
            misses: AtomicU32::new(0),
        })
    }

    fn engines(&self) -> Engines {
        lock::read(&self.engines).clone()
    }

    /// Tells whether the engine is new to it.
    pub fn attach(&self, engine: &Arc<Engine>) -> Result<bool> {
        let (union, engines) = (lock::lock(&self.union), self.engines());
        if engines.iter().any(|known| Arc::ptr_eq(known, engine)) {
            return Ok(false);
        }
        if let Some(union) = &*union {
            union.add(engine.as_raw_fd())?;
            engine.export();
        }
        *lock::write(&self.engines) = engines.iter().chain([engine]).cloned().collect();
        // Sleepers must include it.
        self.signal.notify();
        Ok(true)
    }

    pub fn detach(&self, engine: &Arc<Engine>) {
        let (union, engines) = (lock::lock(&self.union), self.engines());
        if let Some(union) = &*union {
            union.remove(engine.as_raw_fd());
        }
        *lock::write(&self.engines) = engines
            .iter()
            .filter(|known| !Arc::ptr_eq(known, engine))
            .cloned()
            .collect();
        self.signal.notify();
    }

    /// Takes a turn in each engine. `None` if any has work left.
    fn prepare(engines: &Engines) -> Result<Option<SmallVec<[Sleeper<'_>; 4]>>> {
        engines
            .iter()
            .map(|engine| engine.prepare_to_sleep())
            .collect()
    }

    /// Gives `false` if a signal has ended the sleep.
    fn sleep(&self, seen: Epoch, timeout: Option<Duration>) -> Result<bool> {
        let engines = self.engines();
        let Some(_sleepers) = Self::prepare(&engines)? else {
            return Ok(true);
        };
        let (bell, timeout) = match self.signal.sleeper.get(EventFd::new) {
            Ok(bell) => (bell.as_raw_fd(), timeout),
            Err(_) => (
                -1,
                Some(timeout.map_or(DEAF_SLEEP, |timeout| timeout.min(DEAF_SLEEP))),
            ),
        };
        let fds = engines
            .iter()
            .map(|engine| engine.as_raw_fd())
            .chain([bell]);
        let mut fds: SmallVec<[_; 5]> = fds.map(wait::readable).collect();
        let mut undisturbed = true;
        self.signal.sleep(seen, timeout, || {
            undisturbed = wait::sleep(&mut fds, timeout)
        });
        Ok(undisturbed)
    }
}

/// How a queue is to be waited for.
pub struct WaitAttr {
    pub kind: u32,
    pub set: Option<Arc<WaitSet>>,
}

impl WaitAttr {
    pub(super) fn open(self) -> Result<(Arc<Waiter>, Option<Arc<WaitSet>>)> {
        match (self.kind, self.set) {
            (FI_WAIT_SET, Some(set)) => Ok((set.wait.waiter.clone(), Some(set))),
            (kind, _) => Ok((Arc::new(Waiter::new(kind)?), None)),
        }
    }
}

/// Tells whether there is something that the application has not seen.
pub(super) type News = Arc<dyn Fn() -> bool + Send + Sync>;

/// The waiting side of a queue, a counter or a wait set.
pub struct Wait {
    pub(super) waiter: Arc<Waiter>,
    news: News,
    _set: Option<Arc<WaitSet>>,
}

impl Wait {
    pub(super) fn new(
        (waiter, set): (Arc<Waiter>, Option<Arc<WaitSet>>),
        news: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        let news: News = Arc::new(news);
        if let Some(set) = &set {
            set.join(&news);
        }
        Self {
            waiter,
            news,
            _set: set,
        }
    }

    pub fn kind(&self) -> u32 {
        self.waiter.kind
    }

    /// Drives the engines, but not one that another thread is in.
    #[inline]
    pub fn progress(&self) -> Result<()> {
        lock::read(&self.waiter.engines)
            .iter()
            .try_for_each(Engine::progress)
    }

    /// Drives the engines, and so also waits for what other threads are in the middle of reporting.
    pub(super) fn catch_up(&self) -> Result<()> {
        lock::read(&self.waiter.engines)
            .iter()
            .try_for_each(|engine| engine.enter(Core::turn))
    }

    /// Blocks until `ready` gives something. Gives `None` at the timeout, and after a POSIX signal if
    /// it is `interruptible`.
    pub(super) fn until<T>(
        &self,
        timeout: Option<Duration>,
        interruptible: bool,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        if let Some(value) = ready() {
            return Ok(Some(value));
        }
        let (waiter, start) = (&self.waiter, Instant::now());
        let misses = waiter.misses.load(Ordering::Relaxed);
        let spin = misses < SPIN_MISSES || misses.is_multiple_of(SPIN_RETRY);
        let value = loop {
            let seen = waiter.signal.epoch();
            self.progress()?;
            if let Some(value) = ready() {
                break Some(value);
            }
            let elapsed = start.elapsed();
            let left = timeout.map(|timeout| timeout.saturating_sub(elapsed));
            if left == Some(Duration::ZERO) {
                break None;
            } else if waiter.kind == FI_WAIT_YIELD {
                std::thread::yield_now();
            } else if (!spin || elapsed >= SPIN) && !waiter.sleep(seen, left)? && interruptible {
                break None;
            }
        };
        let misses = if start.elapsed() < SPIN {
            0
        } else {
            misses.wrapping_add(1)
        };
        waiter.misses.store(misses, Ordering::Relaxed);
        Ok(value)
    }

    pub(super) fn has_news(&self) -> bool {
        (self.news)()
    }

    /// Succeeds if the descriptor will become readable for whatever happens next.
    pub fn try_wait(&self) -> Result<()> {
        let (engines, seen) = (self.waiter.engines(), self.waiter.signal.epoch());
        let idle = Waiter::prepare(&engines)?.is_some();
        (idle && !self.has_news() && self.waiter.signal.arm(seen))
            .then_some(())
            .ok_or(Errno::AGAIN)
    }

    /// For `FI_GETWAIT`. It stays the same as engines come and go.
    pub fn descriptor(&self) -> Result<RawFd> {
        let waiter = &self.waiter;
        if matches!(waiter.kind, FI_WAIT_NONE | FI_WAIT_YIELD) {
            return Err(Errno::NODATA);
        }
        let mut slot = lock::lock(&waiter.union);
        if let Some(union) = &*slot {
            return Ok(union.as_raw_fd());
        }
        let union = Union::new()?;
        union.add(waiter.signal.application.get(EventFd::new)?.as_raw_fd())?;
        for engine in waiter.engines().iter() {
            union.add(engine.as_raw_fd())?;
            engine.export();
        }
        waiter.signal.arm(waiter.signal.epoch());
        Ok(slot.insert(union).as_raw_fd())
    }
}
