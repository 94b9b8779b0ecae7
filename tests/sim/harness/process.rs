//! The threads of a process, which take turns at its engine as the provider's scheduler decides.

use std::sync::Arc;

use tcp_fi::for_simulation::engine::Engine;
use tcp_fi::for_simulation::net::{Net, Time};
use tcp_fi::for_simulation::progress::{Scheduler, Threads};
use tcp_fi::for_simulation::{Errno, Result};

use super::dice::Dice;
use super::net::Host;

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

#[derive(Debug)]
struct SimThreads {
    mode: Mode,
    application: Application,
    /// When the progress thread wakes, and whether the engine's events wake it earlier.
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

    fn wake(&mut self) -> Result<()> {
        assert_ne!(self.mode, Mode::NoThread, "a thread was started");
        if self.mode == Mode::ThreadFails {
            return Err(Errno::AGAIN);
        }
        self.wakes_at = Some(Time::ZERO);
        Ok(())
    }
}

pub struct Process {
    host: Arc<Host>,
    scheduler: Scheduler,
    threads: SimThreads,
}

impl Process {
    pub fn start(host: Arc<Host>, engine: Engine, mode: Mode) -> Self {
        let mut threads = SimThreads {
            mode,
            application: Application::Polling,
            wakes_at: None,
            wakes_on_events: false,
        };
        let mut scheduler = Scheduler::new(engine, mode == Mode::Auto, mode != Mode::NoThread);
        scheduler.start(&mut threads).unwrap();
        Self {
            host,
            scheduler,
            threads,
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
        self.threads.wakes_at
    }

    /// Runs each thread that would wake up now, and returns whether there was one.
    pub fn run(&mut self) -> bool {
        self.run_progress_thread() | self.run_application()
    }

    fn run_progress_thread(&mut self) -> bool {
        let threads = &mut self.threads;
        let is_due = threads.wakes_at.is_some_and(|time| time <= self.host.now())
            || (threads.wakes_on_events && self.host.is_ready());
        if is_due {
            let sleep = self.scheduler.look_in(threads);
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
            if self.call(Engine::prepare_to_sleep) {
                self.threads.application = Application::Asleep;
            }
        }
        is_due
    }

    pub fn describe(&self) -> String {
        format!("{:?}", self.threads)
    }
}
