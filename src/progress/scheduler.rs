//! Shares an engine between the application and its progress thread.
//!
//! The thread does what cannot wait for the application's next call: it flushes held frames,
//! finishes and resumes connections, injects, rendezvous and lingering, and under automatic progress serves
//! peers. Sharing the sockets with an application that polls would only slow both down, so the
//! thread waits for an alarm, which an active application keeps putting off.

use std::time::Duration;

use crate::engine::{Engine, Leeway, Readiness};
use crate::error::Result;
use crate::lock::Once;
use crate::net::Time;

/// How long held frames and urgent work wait for the thread. With `HOLD`, it bounds a hold.
const TICK: Duration = Duration::from_micros(500);
/// While the application keeps calling, it puts the alarm off when less than this is left. That
/// costs a fraction of what waking the thread would.
const MARGIN: Duration = Duration::from_micros(150);
/// Each look costs a polling application its core, so they get rarer, up to this, while it polls.
const LONGEST_TICK: Duration = Duration::from_millis(4);
/// Frames held for less than this are left to the application, which is still posting.
const HOLD: Duration = Duration::from_micros(100);
/// An application that has taken a turn this recently is polling.
const ACTIVE: Duration = Duration::from_micros(100);
/// Once automatic progress has found the application absent, it serves for this long before it asks again.
const LEASE: Duration = Duration::from_millis(10);

/// The thread stands in for an application with collectives that has polled, and then stays away for
/// this long. Other members depend on it to pass data on, and ROFI leaves without answering writes.
const STANDBY: Duration = Duration::from_millis(100);

/// How often the thread looks whether completed sends have arrived.
const TRANSIT_TICK: Duration = Duration::from_millis(500);

/// The threads around an engine.
pub trait Threads {
    /// Whether this is the process that has made the engine, and not a forked child.
    fn is_owner(&self) -> bool;
    /// Whether an application thread sleeps on the engine, in a call of ours.
    fn has_sleepers(&self) -> bool;
    /// Whether the application has a descriptor on which it may sleep at any time.
    fn is_exported(&self) -> bool;
    /// Whether work may be waiting for a counter.
    fn has_triggers(&self) -> bool;
    /// Makes the progress thread call [`Scheduler::look_in`] after `delay`, in place of any earlier
    /// request, and starts it if need be.
    fn wake_after(&mut self, delay: Duration) -> Result<()>;
}

/// How the progress thread sleeps until it looks in again. A wake-up ends any sleep.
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
    /// It has been asked to look in, at a time that suits whatever has been left undone up to this one.
    covered: Option<Time>,
    /// It sleeps on the engine's events, and has served them since this time.
    serving_since: Option<Time>,
    /// The engine's count of turns when it last looked.
    turns: u64,
    /// When it last found the application absent.
    absent: Time,
    /// When it last found that the application had been there.
    visited: Option<Time>,
    /// When it looks at bytes in transit next, if it knows of any.
    transit_at: Option<Time>,
}

impl Scheduler {
    pub fn new(engine: Engine, is_auto: bool, has_thread: bool) -> Self {
        Self {
            engine,
            is_auto,
            has_thread,
            covered: None,
            serving_since: None,
            turns: 0,
            absent: Time::ZERO,
            visited: None,
            transit_at: None,
        }
    }

    /// Starts the thread, if it has to run from the start.
    pub fn start(&mut self, threads: &mut impl Threads) -> Result<()> {
        if self.has_thread && (self.is_auto || self.engine.watch_for_stall().is_some()) {
            threads.wake_after(Duration::ZERO)
        } else {
            Ok(())
        }
    }

    /// Does without the thread from now on, and hands the engine to a caller that closes it.
    pub fn stop(&mut self) -> &mut Engine {
        self.has_thread = false;
        &mut self.engine
    }

    #[inline(always)]
    pub fn engine(&mut self) -> &mut Engine {
        &mut self.engine
    }

    /// Runs one call of the application, and has the thread see to whatever that leaves behind.
    #[inline(always)]
    pub fn call<T>(
        &mut self,
        threads: &mut impl Threads,
        work: impl FnOnce(&mut Engine) -> T,
    ) -> T {
        let has_thread = self.has_thread && threads.is_owner();
        let leeway = match has_thread {
            false => Leeway::None,
            true if self.is_watched(threads) || threads.has_triggers() => Leeway::UntilAlarm,
            true => Leeway::UntilTurn,
        };
        let engine = &mut self.engine;
        engine.coalescer().set_leeway(leeway);
        let result = work(engine);
        engine.settle();
        if let Some(since) = self.needs_thread_since()
            && self.covered.is_none_or(|covered| covered < since)
            && has_thread
        {
            self.set_alarm(since + TICK, threads);
            self.engine.resume_run();
        }
        if self.transit_at.is_none() && self.engine.reactor().is_in_transit() && has_thread {
            self.announce_transit(threads);
        }
        if self.engine.reactor().has_work() && self.is_watched(threads) {
            self.engine.wake_sleepers();
        }
        result
    }

    /// Takes a turn for an application that polls, and may know the poller's `readiness`.
    #[inline(always)]
    pub fn spin(&mut self, threads: &mut impl Threads, readiness: Readiness) {
        if self.engine.reactor().should_detach() && !self.is_watched(threads) {
            self.engine.detach();
        }
        self.call(
            threads,
            #[inline(always)]
            |engine| engine.spin(readiness),
        );
    }

    /// Whether any thread may be asleep on the engine's events.
    #[inline(always)]
    fn is_watched(&self, threads: &impl Threads) -> bool {
        self.serving_since.is_some() || threads.has_sleepers() || threads.is_exported()
    }

    /// Since when the application has left something undone that the thread does not know of.
    #[inline(always)]
    fn needs_thread_since(&mut self) -> Option<Time> {
        let (held, reactor) = (
            self.engine.coalescer().holding_since(),
            self.engine.reactor(),
        );
        match reactor.has_urgent() && self.serving_since.is_none() {
            true => Some(reactor.turned().min(held.unwrap_or(Time::MAX))),
            false => held,
        }
    }

    #[cold]
    fn announce_transit(&mut self, threads: &mut impl Threads) {
        let now = self.engine.reactor().now();
        self.transit_at = Some(now + TRANSIT_TICK);
        // Any look will do, since the thread then times its own sleep.
        if self.covered.is_none() {
            self.set_alarm(now + TICK, threads);
            self.engine.resume_run();
        }
    }

    #[cold]
    fn set_alarm(&mut self, time: Time, threads: &mut impl Threads) {
        let now = self.engine.reactor().now();
        match threads.wake_after(time - now) {
            Ok(()) => self.covered = Some(time - MARGIN),
            Err(error) => {
                static WARN: Once = Once::new();
                WARN.call_once(|| {
                    tracing::warn!("going on without a thread, so nothing is coalesced and connecting needs calls: {error}");
                });
                self.stop().end_run(now);
            }
        }
    }

    /// Has the thread look in now, and returns whether there is one.
    pub fn summon(&mut self, threads: &mut impl Threads) -> bool {
        let is_woken =
            self.has_thread && threads.is_owner() && threads.wake_after(Duration::ZERO).is_ok();
        if is_woken {
            self.covered = None;
        }
        is_woken
    }

    /// Does what is due on the progress thread, which `is_contended` if it and the application have
    /// got in each other's way. Returns `None` if the thread should end.
    pub fn look_in(&mut self, threads: &mut impl Threads, is_contended: bool) -> Option<Sleep> {
        if !self.has_thread {
            return None;
        }
        self.engine.set_unattended(true);
        let sleep = self.do_duties(threads, is_contended);
        self.engine.set_unattended(false);
        Some(sleep)
    }

    fn do_duties(&mut self, threads: &mut impl Threads, is_contended: bool) -> Sleep {
        let engine = &mut self.engine;
        let now = engine.reactor().now();
        self.covered = None;
        let coalescer = engine.coalescer();
        let since = coalescer.holding_since().or(coalescer.deferred_since());
        if since.is_some_and(|since| now >= since + HOLD) {
            engine.end_run(now);
        }
        if self.transit_at.take_if(|time| *time <= now).is_some() {
            engine.watch_transit(now);
        }
        let is_recent = threads.has_sleepers() || now - engine.reactor().turned() < ACTIVE;
        let is_active = is_contended || (self.turns != engine.reactor().turns() && is_recent);
        if self.turns != engine.reactor().turns() || threads.has_sleepers() {
            self.visited = Some(now);
        }
        let stands_by = engine.has_collectives();
        let stands_in = stands_by && self.visited.is_some_and(|time| now - time >= STANDBY);
        let is_on_duty =
            |engine: &Engine| self.is_auto || stands_in || engine.reactor().has_urgent();
        let leased = self
            .serving_since
            .filter(|&since| self.is_auto && now - since < LEASE);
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
        (self.serving_since, self.turns) = (serving, engine.reactor().turns());
        let has_work = engine.reactor().has_work();
        if has_work && (threads.has_sleepers() || threads.is_exported()) {
            engine.wake_sleepers();
        }
        if self.needs_thread_since().is_some() {
            self.set_alarm(now + TICK, threads);
        }
        let timeout = match serving {
            Some(_) if has_work => Some(Duration::ZERO),
            None if self.is_auto => Some(((now - self.absent) / 8).clamp(TICK, LONGEST_TICK)),
            Some(_) if stands_in => None,
            _ => stands_by.then_some(STANDBY),
        };
        if self.engine.reactor().is_in_transit() {
            self.transit_at.get_or_insert(now + TRANSIT_TICK);
        }
        let looks = [self.transit_at, self.engine.watch_for_stall()]
            .into_iter()
            .flatten();
        let timeout = looks.map(|time| time - now).chain(timeout).min();
        let on_events = serving.is_some();
        Sleep { timeout, on_events }
    }
}
