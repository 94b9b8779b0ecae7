//! The progress thread as the system sees it. When it works is up to the scheduler.

use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use super::scheduler::Sleep;
use crate::error::Result;
use crate::net::{Net, Time};
use crate::os::poller::Poller;
use crate::os::process;
use crate::os::wait::{self, TimerFd};

/// What the thread has found at its engine.
pub enum Look {
    /// The application has the lock.
    Busy,
    Done(Sleep),
    Stop,
}

pub struct ProgressThread {
    handle: JoinHandle<()>,
    waker: Arc<TimerFd>,
}

impl ProgressThread {
    /// The thread calls `look` after each sleep, with whether it must wait for the lock.
    pub fn spawn(
        poller: Arc<Poller>,
        look: impl Fn(bool) -> Look + Send + 'static,
    ) -> Result<Self> {
        let waker = Arc::new(TimerFd::new()?);
        let own = waker.clone();
        let handle = process::spawn("fi_tcp", move || {
            // The lock is poisoned then, which the application's calls report.
            if catch_unwind(AssertUnwindSafe(|| run(&poller, &own, look))).is_err() {
                poller.wake_at(Time::ZERO);
            }
        })?;
        Ok(Self { handle, waker })
    }

    /// Replaces any earlier request.
    pub fn wake_after(&self, delay: Duration) {
        self.waker.set(delay);
    }

    /// Waits for a thread whose next look will give [`Look::Stop`].
    pub fn join(self) {
        self.wake_after(Duration::ZERO);
        // It catches its own panics.
        let _ = self.handle.join();
    }
}

fn run(poller: &Poller, waker: &TimerFd, look: impl Fn(bool) -> Look) {
    let (mut timeout, mut on_events) = (None, false);
    loop {
        let events = if on_events { poller.as_raw_fd() } else { -1 };
        let mut fds = [waker.as_raw_fd(), events].map(wait::readable);
        wait::sleep(&mut fds, timeout);
        let has_rung = fds[0].revents != 0;
        if has_rung {
            waker.lower();
        }
        match look(has_rung || on_events) {
            Look::Busy => {}
            Look::Done(sleep) => Sleep { timeout, on_events } = sleep,
            Look::Stop => return,
        }
    }
}
