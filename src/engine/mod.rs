//! Connections, listeners and timers, and the lock and the thread that drive them.
//!
//! [`Core`] works on any network and has no thread. [`Engine`] puts one on the real network.

mod conn;
mod core;
mod dial;
mod endpoint;
mod exit;
mod linger;
mod listen;
mod post;
mod rdm;
mod report;
mod timer;
mod worker;

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

pub use self::core::Core;
pub use self::endpoint::{CmEvent, EndpointId, Options};
use self::exit::Registration;
pub use self::exit::finish_at_exit;
pub use self::listen::{ConnRequest, ListenerId};
pub use self::report::{EndpointReport, PeerReport, PeerState};
use self::worker::Worker;
use crate::error::{Errno, Result};
use crate::net::{Net, Time};
use crate::os::poller::Poller;
use crate::os::process::Origin;
use crate::queue::Triggers;
use crate::settings::Settings;
use crate::table::mr::MrTable;

struct State {
    core: Core,
    worker: Worker,
}

/// One lock over a [`Core`]. After a panic under it, every call gives `FI_EOTHER`.
pub struct Engine {
    state: Mutex<State>,
    poller: Arc<Poller>,
    triggers: Arc<Triggers>,
    /// Threads of the application that sleep on the descriptor in a call of ours.
    sleepers: AtomicUsize,
    /// The application may sleep on the descriptor at any time.
    exported: AtomicBool,
    origin: Origin,
}

/// Counts a thread as asleep on an engine.
pub struct Sleeper<'a>(&'a Engine);

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        self.0.sleepers.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Sends sleepers to find that the engine has failed.
struct WakeOnPanic<'a>(&'a Poller);

impl Drop for WakeOnPanic<'_> {
    fn drop(&mut self) {
        self.0.wake_at(Time::ZERO);
    }
}

/// The owner of an engine. Dropping it lets connections linger and ends the thread.
pub struct Running {
    engine: Arc<Engine>,
    _registration: Registration,
}

impl Running {
    /// With `auto`, a thread makes progress whenever the application does not.
    pub fn start(
        settings: Arc<Settings>,
        regions: Arc<MrTable>,
        triggers: Arc<Triggers>,
        auto: bool,
    ) -> Result<Self> {
        let poller = Arc::new(Poller::new()?);
        let worker = Worker::new(auto, !settings.disable_auto_progress);
        let core = Core::new(poller.clone(), settings, regions);
        let engine = Arc::new(Engine {
            state: Mutex::new(State { core, worker }),
            poller,
            triggers,
            sleepers: AtomicUsize::new(0),
            exported: AtomicBool::new(false),
            origin: Origin::here(),
        });
        let running = Self {
            _registration: Registration::new(&engine)?,
            engine,
        };
        running.engine.start_worker_if_auto()?;
        Ok(running)
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.engine.stop_worker();
        if let Ok(mut state) = self.engine.lock() {
            if state.core.is_lingering() {
                exit::linger(&mut [(&self.engine, &mut state.core)]);
            }
            debug_assert!(
                state.core.is_empty() || std::thread::panicking(),
                "an engine has lost track of an entry"
            );
        }
    }
}

impl Engine {
    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.state.lock().map_err(|_| Errno::OTHER)
    }

    #[inline(always)]
    pub fn with<T>(self: &Arc<Self>, work: impl FnOnce(&mut Core) -> Result<T>) -> Result<T> {
        self.run(self.lock()?, work)
    }

    /// Like [`Self::with`], for work that cannot fail.
    #[inline]
    pub fn enter<T>(self: &Arc<Self>, work: impl FnOnce(&mut Core) -> T) -> Result<T> {
        self.with(|core| Ok(work(core)))
    }

    #[inline(always)]
    fn run<T>(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, State>,
        work: impl FnOnce(&mut Core) -> Result<T>,
    ) -> Result<T> {
        let guard = WakeOnPanic(&self.poller);
        state.core.may_hold = state.worker.is_available() && self.origin.is_here();
        let result = work(&mut state.core);
        state.core.resume_woken();
        self.rouse_worker(&mut state);
        if state.core.has_work() && (self.is_slept_on() || state.worker.is_watching()) {
            state.core.wake_sleepers();
        }
        std::mem::forget(guard);
        drop(state);
        self.triggers.run();
        result
    }

    fn is_slept_on(&self) -> bool {
        self.sleepers.load(Ordering::Relaxed) > 0 || self.exported.load(Ordering::Relaxed)
    }

    /// Takes a turn, unless another thread is in the engine right now.
    #[inline]
    pub fn progress(self: &Arc<Self>) -> Result<()> {
        match self.state.try_lock() {
            Ok(state) => self.run(state, |core| {
                core.turn();
                Ok(())
            }),
            Err(TryLockError::WouldBlock) => Ok(()),
            Err(TryLockError::Poisoned(_)) => Err(Errno::OTHER),
        }
    }

    /// Takes a turn, and gives `None` if there is work left that the descriptor would not announce.
    pub fn prepare_to_sleep(self: &Arc<Self>) -> Result<Option<Sleeper<'_>>> {
        self.with(|core| {
            core.full_turn();
            Ok((!core.has_work()).then(|| {
                self.sleepers.fetch_add(1, Ordering::Relaxed);
                Sleeper(self)
            }))
        })
    }

    pub fn export(&self) {
        self.exported.store(true, Ordering::Relaxed);
    }
}

impl AsRawFd for Engine {
    fn as_raw_fd(&self) -> RawFd {
        self.poller.as_raw_fd()
    }
}
