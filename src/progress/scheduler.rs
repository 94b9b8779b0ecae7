//! Shares an engine between the application and its progress thread.
//!
//! The thread does what cannot wait for the application's next call: it flushes held frames,
//! finishes connections, injects, rendezvous and lingering, and under automatic progress serves
//! peers. Sharing the sockets with an application that polls would only slow both down, so while
//! the application is active the thread merely looks in now and then.

use std::time::Duration;

use crate::engine::Engine;
use crate::error::Result;
use crate::lock::Once;
use crate::net::Time;

/// With `HOLD`, this bounds how long a frame is held.
pub const TICK: Duration = Duration::from_micros(700);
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

/// The threads around an engine.
pub trait Threads {
    /// Whether this is the process that has made the engine, and not a forked child.
    fn is_owner(&self) -> bool;
    /// Whether an application thread sleeps on the engine, in a call of ours.
    fn has_sleepers(&self) -> bool;
    /// Whether the application has a descriptor on which it may sleep at any time.
    fn is_exported(&self) -> bool;
    /// Makes the progress thread call [`Scheduler::look_in`] now, and starts it if need be.
    fn wake(&mut self) -> Result<()>;
}

/// How the progress thread sleeps until it looks in again. [`Threads::wake`] ends any sleep.
#[derive(Clone, Copy, Debug)]
pub struct Sleep {
    pub timeout: Option<Duration>,
    /// The engine's sockets and timers wake it too.
    pub on_events: bool,
}

pub struct Scheduler {
    engine: Engine,
    /// `FI_PROGRESS_AUTO`.
    is_auto: bool,
    /// There is a progress thread, or there may be one.
    has_thread: bool,
    /// It will look in within a tick.
    is_ticking: bool,
    /// It sleeps on the engine's events, and has served them since this time.
    serving_since: Option<Time>,
    /// The engine's count of turns when it last looked.
    turns: u64,
    /// When it last found the application absent.
    absent: Time,
}

impl Scheduler {
    pub fn new(engine: Engine, is_auto: bool, has_thread: bool) -> Self {
        Self {
            engine,
            is_auto,
            has_thread,
            is_ticking: false,
            serving_since: None,
            turns: 0,
            absent: Time::ZERO,
        }
    }

    /// Starts the thread, if it has to run from the start.
    pub fn start(&mut self, threads: &mut impl Threads) -> Result<()> {
        self.is_ticking = self.is_auto && self.has_thread;
        if self.is_ticking {
            threads.wake()
        } else {
            Ok(())
        }
    }

    /// Does without the thread from now on, and hands the engine to a caller that closes it.
    pub fn stop(&mut self) -> &mut Engine {
        self.has_thread = false;
        &mut self.engine
    }

    /// Runs one call of the application, and has the thread see to whatever that leaves behind.
    #[inline(always)]
    pub fn call<T>(
        &mut self,
        threads: &mut impl Threads,
        work: impl FnOnce(&mut Engine) -> T,
    ) -> T {
        let (engine, has_thread) = (&mut self.engine, self.has_thread && threads.is_owner());
        engine.coalescer().set_may_hold(has_thread);
        let result = work(engine);
        engine.settle();
        let is_serving = self.serving_since.is_some();
        let is_needed =
            engine.coalescer().is_holding() || (engine.reactor().has_urgent() && !is_serving);
        if is_needed && !self.is_ticking && has_thread {
            self.wake(threads);
        }
        if self.engine.reactor().has_work()
            && (is_serving || threads.has_sleepers() || threads.is_exported())
        {
            self.engine.wake_sleepers();
        }
        result
    }

    #[cold]
    fn wake(&mut self, threads: &mut impl Threads) {
        match threads.wake() {
            Ok(()) => self.is_ticking = true,
            Err(error) => {
                static WARN: Once = Once::new();
                WARN.call_once(|| {
                    tracing::warn!("going on without a thread, so nothing is coalesced and connecting needs calls: {error}");
                });
                self.stop().flush_held();
            }
        }
    }

    /// Does what is due on the progress thread. Returns `None` if the thread should end.
    pub fn look_in(&mut self, threads: &impl Threads) -> Option<Sleep> {
        if !self.has_thread {
            return None;
        }
        let engine = &mut self.engine;
        let now = engine.reactor().now();
        let held_for = now.saturating_sub(engine.coalescer().since());
        if held_for >= HOLD {
            engine.flush_held();
        }
        let is_recent =
            threads.has_sleepers() || now.saturating_sub(engine.reactor().turned()) < ACTIVE;
        let is_active = self.turns != engine.reactor().turns() && is_recent;
        let is_on_duty = |engine: &Engine| self.is_auto || engine.reactor().has_urgent();
        let leased = self.serving_since.filter(|&since| now - since < LEASE);
        let mut serving = leased
            .or((!is_active).then_some(now))
            .filter(|_| is_on_duty(engine));
        if serving.is_some() {
            engine.full_turn();
            serving = serving.filter(|_| is_on_duty(engine));
        }
        engine.settle();
        if !is_active {
            self.absent = now;
        }
        self.is_ticking =
            held_for < TICK_ON || (engine.reactor().has_urgent() && serving.is_none());
        (self.serving_since, self.turns) = (serving, engine.reactor().turns());
        let has_work = engine.reactor().has_work();
        if has_work && (threads.has_sleepers() || threads.is_exported()) {
            engine.wake_sleepers();
        }
        let timeout = match serving {
            Some(_) if has_work => Some(Duration::ZERO),
            _ if self.is_ticking => Some(TICK),
            None if self.is_auto => Some(((now - self.absent) / 8).clamp(TICK, LONGEST_TICK)),
            _ => None,
        };
        let on_events = serving.is_some();
        Some(Sleep { timeout, on_events })
    }
}
