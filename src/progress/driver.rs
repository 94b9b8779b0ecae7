//! The lock over an engine on the real network, and the threads that take it.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::Duration;

use super::attendance::{Attendance, Visits};
use super::doorbell::Doorbell;
use super::scheduler::{Scheduler, Threads};
use super::thread::{Look, ProgressThread};
use crate::engine::{Engine, Ledger};
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::net::{Net, Time};
use crate::os::poller::Poller;
use crate::os::process::Origin;
use crate::queue::Triggers;
use crate::settings::Settings;
use crate::table::mr::MrTable;

/// What the engines of a domain have in common.
#[derive(Clone)]
pub struct Shared {
    pub settings: Arc<Settings>,
    pub regions: Arc<MrTable>,
    pub triggers: Arc<Triggers>,
    /// Without one, each engine has a budget of its own.
    pub ledger: Option<Arc<Ledger>>,
    /// A thread makes progress whenever the application does not.
    pub is_auto: bool,
}

/// What the lock protects.
pub(super) struct State {
    scheduler: Scheduler,
    thread: Option<ProgressThread>,
    doorbell: Doorbell,
}

impl State {
    /// Does without the thread from now on. The caller closes the engine, and ends the thread.
    pub fn stop(&mut self) -> (&mut Engine, Option<ProgressThread>) {
        self.doorbell.disable();
        (self.scheduler.stop(), self.thread.take())
    }
}

/// After a panic under its lock, every call gives `FI_EOTHER`.
pub struct Driver {
    state: Mutex<State>,
    attendance: Attendance,
    /// The progress thread has the lock.
    is_serving: AtomicBool,
    /// The application has found it so.
    is_wanted: AtomicBool,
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

    #[inline(always)]
    fn has_triggers(&self) -> bool {
        self.0.triggers.is_used()
    }

    #[inline(always)]
    fn has_sleepers(&self) -> bool {
        self.0.sleepers.load(Ordering::Relaxed) > 0
    }

    #[inline(always)]
    fn is_exported(&self) -> bool {
        self.0.is_exported.load(Ordering::Relaxed)
    }

    fn wake_after(&mut self, delay: Duration) -> Result<()> {
        let thread = match self.1.take() {
            Some(thread) => thread,
            None => {
                let (driver, poller) = (self.0.clone(), self.0.poller.clone());
                ProgressThread::spawn(poller, move |must_lock| driver.look_in(must_lock))?
            }
        };
        self.1.insert(thread).wake_after(delay);
        Ok(())
    }
}

impl Driver {
    pub(super) fn new(shared: Shared) -> Result<Self> {
        let Shared {
            settings,
            regions,
            triggers,
            ledger,
            is_auto,
        } = shared;
        let (poller, has_thread) = (Arc::new(Poller::new()?), !settings.disable_auto_progress);
        let doorbell = Doorbell::new(settings.io_uring);
        let engine =
            Engine::new(poller.clone(), settings, regions).sharing(ledger.unwrap_or_default());
        let scheduler = Scheduler::new(engine, is_auto, has_thread);
        Ok(Self {
            state: Mutex::new(State {
                scheduler,
                thread: None,
                doorbell,
            }),
            attendance: Attendance::default(),
            is_serving: AtomicBool::new(false),
            is_wanted: AtomicBool::new(false),
            poller,
            triggers,
            sleepers: AtomicUsize::new(0),
            is_exported: AtomicBool::new(false),
            origin: Origin::here(),
        })
    }

    pub(super) fn start(self: &Arc<Self>) -> Result<()> {
        let State {
            scheduler, thread, ..
        } = &mut *self.lock()?;
        scheduler.start(&mut OsThreads(self, thread))
    }

    /// Ends the progress thread and waits for it, even after a panic.
    pub(super) fn stop_thread(&self) {
        let thread = lock(&self.state).stop().1;
        thread.into_iter().for_each(ProgressThread::join);
    }

    pub(super) fn state(&self) -> &Mutex<State> {
        &self.state
    }

    pub(super) fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.state.lock().map_err(|_| Errno::OTHER)
    }

    #[inline(always)]
    fn try_lock(&self) -> Result<Option<MutexGuard<'_, State>>> {
        match self.state.try_lock() {
            Ok(state) => Ok(Some(state)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Poisoned(_)) => Err(Errno::OTHER),
        }
    }

    /// Makes one call into the engine.
    #[inline(always)]
    pub fn with<T>(self: &Arc<Self>, work: impl FnOnce(&mut Engine) -> Result<T>) -> Result<T> {
        self.run(self.lock()?, |scheduler, _, threads| {
            scheduler.call(threads, work)
        })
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
        work: impl FnOnce(&mut Scheduler, &mut Doorbell, &mut OsThreads<'_>) -> T,
    ) -> T {
        let (
            guard,
            State {
                scheduler,
                thread,
                doorbell,
            },
        ) = (WakeOnPanic(&self.poller), &mut *state);
        let result = work(scheduler, doorbell, &mut OsThreads(self, thread));
        std::mem::forget(guard);
        drop(state);
        self.triggers.run();
        result
    }

    /// Takes a turn, unless another thread is in the engine right now. Returns when that began, which
    /// spares the caller a look at the clock.
    #[inline]
    pub fn progress(self: &Arc<Self>) -> Result<Option<Time>> {
        let Some(state) = self.try_lock()? else {
            self.give_way();
            return Ok(None);
        };
        Ok(self.attend(state))
    }

    /// The progress thread may share this core, and should hand the engine back.
    #[cold]
    fn give_way(&self) {
        if self.is_serving.load(Ordering::Relaxed) {
            self.is_wanted.store(true, Ordering::Relaxed);
            std::thread::yield_now();
        }
    }

    /// Like [`Self::progress`], but waits for the lock.
    #[inline]
    pub fn await_progress(self: &Arc<Self>) -> Result<Option<Time>> {
        Ok(self.attend(self.lock()?))
    }

    #[inline(always)]
    fn attend(self: &Arc<Self>, state: MutexGuard<'_, State>) -> Option<Time> {
        self.attendance.note_turn();
        self.run(
            state,
            #[inline(always)]
            |scheduler, doorbell, threads| {
                // A forked child has neither the thread nor the ring's memory.
                if !threads.is_owner() {
                    doorbell.disable();
                }
                let readiness = doorbell.listen(|| scheduler.engine().is_idle())?;
                scheduler.spin(threads, readiness);
                let reactor = scheduler.engine().reactor();
                let (polls, now) = (reactor.empty_polls(), reactor.turned());
                doorbell.note_turn(polls, now, || scheduler.summon(threads));
                Some(now)
            },
        )
    }

    /// Like [`Self::progress`], for a caller that reads none of the results. Returns whether the turn
    /// has found anything.
    pub fn help(self: &Arc<Self>) -> Result<bool> {
        Ok(self.try_lock()?.is_some_and(|state| {
            self.run(state, |scheduler, _, threads| {
                scheduler.call(threads, Engine::turn);
                scheduler.engine().reactor().was_busy()
            })
        }))
    }

    pub fn visits(&self) -> Visits {
        self.attendance.visits()
    }

    pub fn now(&self) -> Time {
        self.poller.now()
    }

    /// Takes a turn, and returns `None` if there is work left that the descriptor would not announce.
    /// Unless it is `thorough`, an idle engine takes none, and its events just end the sleep.
    pub fn prepare_to_sleep(self: &Arc<Self>, thorough: bool) -> Result<Option<Sleeper<'_>>> {
        self.enter(|engine| {
            ((!thorough && engine.is_idle()) || engine.prepare_to_sleep()).then(|| {
                self.sleepers.fetch_add(1, Ordering::Relaxed);
                Sleeper(self)
            })
        })
    }

    /// Has the progress thread look in, if there can be one.
    pub fn summon(self: &Arc<Self>) -> Result<()> {
        self.run(self.lock()?, |scheduler, _, threads| {
            scheduler.summon(threads)
        });
        Ok(())
    }

    /// Notes that the application has been given the descriptor.
    pub fn export(&self) {
        if !self.is_exported.swap(true, Ordering::Relaxed)
            && let Ok(mut state) = self.lock()
        {
            state.scheduler.engine().attach();
        }
    }

    /// One look of the progress thread.
    fn look_in(self: &Arc<Self>, must_lock: bool) -> Look {
        let mut state = self.try_lock();
        let must_wait = must_lock && matches!(state, Ok(None));
        if must_wait {
            state = self.lock().map(Some);
        }
        let look = match state {
            Ok(None) => Look::Busy,
            Ok(Some(mut state)) => {
                let State {
                    scheduler,
                    thread,
                    doorbell,
                } = &mut *state;
                let is_contended = self.is_wanted.swap(false, Ordering::Relaxed) || must_wait;
                self.is_serving.store(true, Ordering::Relaxed);
                let sleep = scheduler.look_in(&mut OsThreads(self, thread), is_contended);
                self.is_serving.store(false, Ordering::Relaxed);
                let Some(sleep) = sleep else {
                    return Look::Stop;
                };
                doorbell.arm_if_wanted(self.as_raw_fd());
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
