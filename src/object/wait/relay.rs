//! A thread that wakes the descriptors into which an engine's epoll set cannot be nested.

use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use foldhash::HashMap;

use crate::error::Result;
use crate::lock::lock;
use crate::os::process;
use crate::os::wait::{self, EventFd};
use crate::progress::Driver;
use crate::queue::Signal;

/// Watches an engine's descriptor, and never takes its lock. Dropping it ends the thread.
pub(super) struct Relay {
    state: Arc<RelayState>,
    thread: Option<JoinHandle<()>>,
}

struct RelayState {
    /// The signals to notify when the engine next has work, by their addresses.
    armed: Mutex<HashMap<usize, Arc<Signal>>>,
    stop: AtomicBool,
    /// Makes the thread look at the other two fields again.
    changed: EventFd,
}

impl Relay {
    pub fn start(driver: &Arc<Driver>) -> Result<Arc<Self>> {
        let state = Arc::new(RelayState {
            armed: Mutex::default(),
            stop: AtomicBool::new(false),
            changed: EventFd::new()?,
        });
        let (driver, shared) = (driver.clone(), state.clone());
        let thread = Some(process::spawn("fi_tcp_relay", move || shared.run(&driver))?);
        Ok(Arc::new(Self { state, thread }))
    }

    /// Notifies `signal` once, when the engine next has work.
    pub fn arm(&self, signal: &Arc<Signal>) -> Result<()> {
        let mut armed = lock(&self.state.armed);
        let was_idle = armed.is_empty();
        armed.try_reserve(1)?;
        armed.insert(Arc::as_ptr(signal).addr(), signal.clone());
        drop(armed);
        if was_idle {
            self.state.changed.raise();
        }
        Ok(())
    }

    pub fn disarm(&self, signal: &Arc<Signal>) {
        lock(&self.state.armed).remove(&Arc::as_ptr(signal).addr());
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.stop.store(true, Ordering::SeqCst);
        self.state.changed.raise();
        // If the thread has panicked, the panic hook has logged it.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl RelayState {
    fn run(&self, driver: &Driver) {
        while !self.stop.load(Ordering::SeqCst) {
            let is_idle = lock(&self.armed).is_empty();
            let engine = if is_idle { -1 } else { driver.as_raw_fd() };
            let mut fds = [self.changed.as_raw_fd(), engine].map(wait::readable);
            wait::sleep(&mut fds, None);
            if fds[0].revents != 0 {
                self.changed.lower();
            }
            if fds[1].revents != 0 {
                for (_, signal) in lock(&self.armed).drain() {
                    signal.notify();
                }
            }
        }
    }
}
