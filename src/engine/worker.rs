//! The engine's thread. It does what cannot wait for the application's next call: it flushes held
//! frames, finishes connections, injects, rendezvous and lingering, and under automatic progress serves peers.
//!
//! Sharing the sockets with an application that polls would only slow both down. So while the
//! application is active the thread merely looks in now and then.

use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, TryLockError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::{Engine, State};
use crate::error::{Errno, Result};
use crate::lock::{Once, lock};
use crate::net::{Net, Time};
use crate::os::process;
use crate::os::wait::{self, EventFd};

/// With `HOLD`, this bounds how long a frame is held.
const TICK: Duration = Duration::from_micros(700);
/// Each look costs a polling application its core, so they get rarer, up to this, while it polls.
const LONGEST_TICK: Duration = Duration::from_millis(4);
/// Frames held for less than this are left to the application, which is still posting.
const HOLD: Duration = Duration::from_micros(100);
/// Ticks go on for this long after the last hold, which spares each burst a wake-up.
const TICK_ON: Duration = Duration::from_millis(10);
/// An application that has taken a turn this recently is polling.
const ACTIVE: Duration = Duration::from_micros(100);
/// Once the thread has found the application absent, it serves for this long before it asks again.
const LEASE: Duration = Duration::from_millis(10);

pub(super) struct Worker {
    auto: bool,
    available: bool,
    thread: Option<(JoinHandle<()>, Arc<EventFd>)>,
    /// It will look in within a tick.
    ticking: bool,
    /// It sleeps on the engine's descriptor, and since when it has served.
    watching: Option<Time>,
    /// The engine's count of turns when it last looked.
    turns: u64,
    /// When it last found the application absent.
    absent: Time,
}

impl Worker {
    pub fn new(auto: bool, available: bool) -> Self {
        Self {
            auto,
            available,
            thread: None,
            ticking: false,
            watching: None,
            turns: 0,
            absent: Time::ZERO,
        }
    }

    pub fn is_available(&self) -> bool {
        self.available
    }

    pub fn is_watching(&self) -> bool {
        self.watching.is_some()
    }

    /// Tells the thread to end, and gives it to whoever wants to wait for that.
    pub fn dismiss(&mut self) -> Option<JoinHandle<()>> {
        self.available = false;
        let (thread, bell) = self.thread.take()?;
        bell.raise();
        Some(thread)
    }
}

impl Engine {
    pub(super) fn start_worker_if_auto(self: &Arc<Self>) -> Result<()> {
        let worker = &mut self.lock()?.worker;
        if worker.auto && worker.available {
            self.spawn(worker)
        } else {
            Ok(())
        }
    }

    fn spawn(self: &Arc<Self>, worker: &mut Worker) -> Result<()> {
        let bell = Arc::new(EventFd::new()?);
        let (engine, own_bell) = (self.clone(), bell.clone());
        let thread = process::spawn("fi_tcp", move || {
            // The lock is poisoned then, which the application's calls report.
            if catch_unwind(AssertUnwindSafe(|| engine.work(&own_bell))).is_err() {
                engine.poller.wake_at(Time::ZERO);
            }
        })?;
        (worker.thread, worker.ticking) = (Some((thread, bell)), true);
        Ok(())
    }

    /// Makes sure that the thread will see to whatever the application's call has left behind.
    #[inline(always)]
    pub(super) fn rouse_worker(self: &Arc<Self>, State { core, worker }: &mut State) {
        let needed = !core.held.is_empty() || (core.unattended > 0 && !worker.is_watching());
        if needed && !worker.ticking && worker.available && self.origin.is_here() {
            self.rouse(core, worker);
        }
    }

    #[cold]
    fn rouse(self: &Arc<Self>, core: &mut super::Core, worker: &mut Worker) {
        if let Some((_, bell)) = &worker.thread {
            worker.ticking = true;
            bell.raise();
        } else if let Err(error) = self.spawn(worker) {
            static WARN: Once = Once::new();
            WARN.call_once(|| {
                tracing::warn!("going on without a thread, so nothing is coalesced and connecting needs calls: {error}");
            });
            worker.available = false;
            core.flush_held();
        }
    }

    pub(super) fn stop_worker(self: &Arc<Self>) {
        let thread = lock(&self.state).worker.dismiss();
        if let Some(thread) = thread {
            // It catches its own panics.
            let _ = thread.join();
        }
    }

    fn work(self: &Arc<Self>, bell: &EventFd) {
        let (mut watching, mut rung, mut timeout) = (false, false, Some(TICK));
        loop {
            let state = match self.state.try_lock() {
                Err(TryLockError::WouldBlock) if !watching && !rung => Ok(None),
                Err(TryLockError::WouldBlock) => self.lock().map(Some),
                result => result.map(Some).map_err(|_| Errno::OTHER),
            };
            match state {
                Ok(None) => timeout = timeout.or(Some(TICK)),
                Ok(Some(mut state)) if state.worker.available => {
                    timeout = self.look_in(&mut state);
                    watching = state.worker.is_watching();
                }
                _ => return,
            }
            self.triggers.run();
            let mut fds = [
                bell.as_raw_fd(),
                if watching { self.as_raw_fd() } else { -1 },
            ]
            .map(wait::readable);
            wait::sleep(&mut fds, timeout);
            rung = fds[0].revents != 0;
            if rung {
                bell.lower();
            }
        }
    }

    /// Does what is due, and gives how long to sleep.
    fn look_in(&self, State { core, worker }: &mut State) -> Option<Duration> {
        let now = self.poller.now();
        let held_for = now.saturating_sub(core.held_since);
        if held_for >= HOLD {
            core.flush_held();
        }
        let has_turned = std::mem::replace(&mut worker.turns, core.turns) != core.turns;
        let is_waiting = self.sleepers.load(Ordering::Relaxed) > 0;
        let is_active = has_turned && (is_waiting || now.saturating_sub(core.turned) < ACTIVE);
        let on_duty = |core: &super::Core| worker.auto || core.unattended > 0;
        let leased = worker.watching.filter(|&since| now - since < LEASE);
        let mut watching = leased
            .or((!is_active).then_some(now))
            .filter(|_| on_duty(core));
        if watching.is_some() {
            core.full_turn();
            watching = watching.filter(|_| on_duty(core));
        }
        core.resume_woken();
        if !is_active {
            worker.absent = now;
        }
        worker.ticking = held_for < TICK_ON || (core.unattended > 0 && watching.is_none());
        (worker.watching, worker.turns) = (watching, core.turns);
        if core.has_work() && self.is_slept_on() {
            core.wake_sleepers();
        }
        match watching {
            Some(_) if core.has_work() => Some(Duration::ZERO),
            _ if worker.ticking => Some(TICK),
            None if worker.auto => Some(((now - worker.absent) / 8).clamp(TICK, LONGEST_TICK)),
            _ => None,
        }
    }
}
