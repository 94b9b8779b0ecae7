//! The lock over an engine on the real network, and the threads that take it.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use super::scheduler::{Scheduler, Threads};
use super::thread::{Look, ProgressThread};
use crate::engine::Engine;
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::net::{Net, Time};
use crate::os::poller::Poller;
use crate::os::process::Origin;
use crate::queue::Triggers;
use crate::settings::Settings;
use crate::table::mr::MrTable;

/// What the lock protects.
pub(super) struct State {
    pub scheduler: Scheduler,
    pub thread: Option<ProgressThread>,
}

/// After a panic under its lock, every call gives `FI_EOTHER`.
pub struct Driver {
    state: Mutex<State>,
    poller: Arc<Poller>,
    triggers: Arc<Triggers>,
    /// The application's threads that sleep on the descriptor in a call of ours.
    sleepers: AtomicUsize,
    /// The application may sleep on the descriptor at any time.
    is_exported: AtomicBool,
    origin: Origin,
}

/// Counts a thread as asleep on a driver.
pub struct Sleeper<'a>(&'a Driver);

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        self.0.sleepers.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Wakes the sleepers, so that they find that the engine has failed.
struct WakeOnPanic<'a>(&'a Poller);

impl Drop for WakeOnPanic<'_> {
    fn drop(&mut self) {
        self.0.wake_at(Time::ZERO);
    }
}

/// A driver's threads, as the holder of its lock sees them.
struct OsThreads<'a>(&'a Arc<Driver>, &'a mut Option<ProgressThread>);

impl Threads for OsThreads<'_> {
    #[inline(always)]
    fn is_owner(&self) -> bool {
        self.0.origin.is_here()
    }

    fn has_sleepers(&self) -> bool {
        self.0.sleepers.load(Ordering::Relaxed) > 0
    }

    fn is_exported(&self) -> bool {
        self.0.is_exported.load(Ordering::Relaxed)
    }

    fn wake(&mut self) -> Result<()> {
        if let Some(thread) = self.1 {
            thread.wake();
            return Ok(());
        }
        let (driver, poller) = (self.0.clone(), self.0.poller.clone());
        *self.1 = Some(ProgressThread::spawn(poller, move |must_lock| {
            driver.look_in(must_lock)
        })?);
        Ok(())
    }
}

impl Driver {
    /// With `is_auto`, a thread makes progress whenever the application does not.
    pub(super) fn new(
        settings: Arc<Settings>,
        regions: Arc<MrTable>,
        triggers: Arc<Triggers>,
        is_auto: bool,
    ) -> Result<Self> {
        let (poller, has_thread) = (Arc::new(Poller::new()?), !settings.disable_auto_progress);
        let scheduler = Scheduler::new(
            Engine::new(poller.clone(), settings, regions),
            is_auto,
            has_thread,
        );
        Ok(Self {
            state: Mutex::new(State {
                scheduler,
                thread: None,
            }),
            poller,
            triggers,
            sleepers: AtomicUsize::new(0),
            is_exported: AtomicBool::new(false),
            origin: Origin::here(),
        })
    }

    pub(super) fn start(self: &Arc<Self>) -> Result<()> {
        let State { scheduler, thread } = &mut *self.lock()?;
        scheduler.start(&mut OsThreads(self, thread))
    }

    /// Ends the progress thread and waits for it, even after a panic.
    pub(super) fn stop_thread(&self) {
        let mut state = lock(&self.state);
        state.scheduler.stop();
        let thread = state.thread.take();
        drop(state);
        thread.into_iter().for_each(ProgressThread::join);
    }

    pub(super) fn state(&self) -> &Mutex<State> {
        &self.state
    }

    pub(super) fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.state.lock().map_err(|_| Errno::OTHER)
    }

    /// Makes one call into the engine.
    #[inline(always)]
    pub fn with<T>(self: &Arc<Self>, work: impl FnOnce(&mut Engine) -> Result<T>) -> Result<T> {
        self.run(self.lock()?, work)
    }

    /// Like [`Self::with`], for work that cannot fail.
    #[inline]
    pub fn enter<T>(self: &Arc<Self>, work: impl FnOnce(&mut Engine) -> T) -> Result<T> {
        self.with(|engine| Ok(work(engine)))
    }

    #[inline(always)]
    fn run<T>(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, State>,
        work: impl FnOnce(&mut Engine) -> T,
    ) -> T {
        let (guard, State { scheduler, thread }) = (WakeOnPanic(&self.poller), &mut *state);
        let result = scheduler.call(&mut OsThreads(self, thread), work);
        std::mem::forget(guard);
        drop(state);
        self.triggers.run();
        result
    }

    /// Takes a turn, unless another thread is in the engine right now.
    #[inline]
    pub fn progress(self: &Arc<Self>) -> Result<()> {
        match self.state.try_lock() {
            Ok(state) => self.run(state, Engine::turn),
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Poisoned(_)) => return Err(Errno::OTHER),
        }
        Ok(())
    }

    /// Takes a turn, and returns `None` if there is work left that the descriptor would not announce.
    pub fn prepare_to_sleep(self: &Arc<Self>) -> Result<Option<Sleeper<'_>>> {
        self.enter(|engine| {
            engine.prepare_to_sleep().then(|| {
                self.sleepers.fetch_add(1, Ordering::Relaxed);
                Sleeper(self)
            })
        })
    }

    /// Notes that the application has been given the descriptor.
    pub fn export(&self) {
        self.is_exported.store(true, Ordering::Relaxed);
    }

    /// One look of the progress thread.
    fn look_in(self: &Arc<Self>, must_lock: bool) -> Look {
        let state = match self.state.try_lock() {
            Err(TryLockError::WouldBlock) if !must_lock => Ok(None),
            Err(TryLockError::WouldBlock) => self.lock().map(Some),
            result => result.map(Some).map_err(|_| Errno::OTHER),
        };
        let look = match state {
            Ok(None) => Look::Busy,
            Ok(Some(mut state)) => {
                let State { scheduler, thread } = &mut *state;
                let Some(sleep) = scheduler.look_in(&OsThreads(self, thread)) else {
                    return Look::Stop;
                };
                Look::Done(sleep)
            }
            Err(_) => return Look::Stop,
        };
        self.triggers.run();
        look
    }
}

impl AsRawFd for Driver {
    fn as_raw_fd(&self) -> RawFd {
        self.poller.as_raw_fd()
    }
}
