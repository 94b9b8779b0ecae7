//! The threads of a process, which take turns at its engine as the provider's scheduler decides.

use std::sync::Arc;
use std::time::Duration;

use tcp_fi::for_simulation::engine::{Engine, Readiness};
use tcp_fi::for_simulation::net::{Net, Time};
use tcp_fi::for_simulation::progress::{Scheduler, Threads};
use tcp_fi::for_simulation::{Errno, Result};

use super::dice::Dice;
use super::net::Host;

/// As a blocking call does, the application polls for a while before it sleeps.
const SPINS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// `FI_TCP_DISABLE_AUTO_PROGRESS`.
    NoThread,
    /// The progress thread cannot be started.
    ThreadFails,
    Manual,
    Auto,
}

impl Mode {
    pub fn any(dice: &mut Dice) -> Self {
        use Mode::*;
        dice.pick(&[
            NoThread,
            NoThread,
            ThreadFails,
            Manual,
            Manual,
            Manual,
            Auto,
            Auto,
        ])
    }
}

/// What the application does between the calls that a scenario makes for it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Application {
    Polling,
    /// In a blocking call, from which only an event wakes it.
    Asleep,
    /// It computes, and makes no call.
    Absent,
}

struct SimThreads {
    mode: Mode,
    application: Application,
    host: Arc<Host>,
    alarm: Option<Time>,
    /// When the progress thread's sleep ends, and whether the engine's events end it earlier.
    wakes_at: Option<Time>,
    wakes_on_events: bool,
}

impl Threads for SimThreads {
    fn is_owner(&self) -> bool {
        true
    }

    fn has_sleepers(&self) -> bool {
        self.application == Application::Asleep
    }

    fn is_exported(&self) -> bool {
        false
    }

    fn has_triggers(&self) -> bool {
        false
    }

    fn wake_after(&mut self, delay: Duration) -> Result<()> {
        assert_ne!(self.mode, Mode::NoThread, "a thread was started");
        if self.mode == Mode::ThreadFails {
            return Err(Errno::AGAIN);
        }
        self.alarm = Some(self.host.now() + delay);
        Ok(())
    }
}

pub struct Process {
    host: Arc<Host>,
    scheduler: Scheduler,
    threads: SimThreads,
    /// How many more empty turns the application takes before it sleeps.
    spins: u32,
}

impl Process {
    pub fn start(host: Arc<Host>, engine: Engine, mode: Mode) -> Self {
        let mut threads = SimThreads {
            mode,
            application: Application::Polling,
            host: host.clone(),
            alarm: None,
            wakes_at: None,
            wakes_on_events: false,
        };
        let mut scheduler = Scheduler::new(engine, mode == Mode::Auto, mode != Mode::NoThread);
        scheduler.start(&mut threads).unwrap();
        Self {
            host,
            scheduler,
            threads,
            spins: 0,
        }
    }

    pub fn call<T>(&mut self, work: impl FnOnce(&mut Engine) -> T) -> T {
        self.scheduler.call(&mut self.threads, work)
    }

    /// From now on the application takes no turn unless a scenario makes it.
    pub fn leave(&mut self) {
        self.threads.application = Application::Absent;
    }

    /// Ends the progress thread, as closing the domain and exiting do.
    pub fn stop(&mut self) -> &mut Engine {
        self.scheduler.stop()
    }

    pub fn wakes_at(&self) -> Option<Time> {
        (self.threads.wakes_at.into_iter().chain(self.threads.alarm)).min()
    }

    /// Runs each thread that would wake up now, and returns whether there was one.
    pub fn run(&mut self) -> bool {
        self.run_progress_thread() | self.run_application()
    }

    fn run_progress_thread(&mut self) -> bool {
        let threads = &mut self.threads;
        let now = self.host.now();
        let is_due = threads.alarm.take_if(|time| *time <= now).is_some()
            || threads.wakes_at.is_some_and(|time| time <= now)
            || (threads.wakes_on_events && self.host.is_ready());
        if is_due {
            let sleep = self.scheduler.look_in(threads, false);
            threads.wakes_at = sleep.and_then(|sleep| Some(self.host.now() + sleep.timeout?));
            threads.wakes_on_events = sleep.is_some_and(|sleep| sleep.on_events);
        }
        is_due
    }

    fn run_application(&mut self) -> bool {
        let is_due = match self.threads.application {
            Application::Polling => true,
            Application::Asleep => self.host.is_ready(),
            Application::Absent => false,
        };
        if is_due {
            self.threads.application = Application::Polling;
            if self.spins > 0 {
                self.scheduler.spin(&mut self.threads, Readiness::Unknown);
                self.spins -= 1;
            } else if self.call(Engine::prepare_to_sleep) {
                self.threads.application = Application::Asleep;
            }
            if self.scheduler.engine().reactor().was_busy() {
                (self.spins, self.threads.application) = (SPINS, Application::Polling);
            }
        }
        is_due
    }

    pub fn describe(&self) -> String {
        let threads = &self.threads;
        let thread = (self.wakes_at(), threads.wakes_on_events);
        format!(
            "{:?}, {:?}, thread wakes {thread:?}",
            threads.mode, threads.application
        )
    }
}
