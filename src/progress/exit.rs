//! What the engines of a process have in common: the exit, and one linger time.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError, Weak};
use std::time::{Duration, Instant};

use super::driver::Driver;
use super::linger::{Series, linger};
use crate::engine::Engine;
use crate::error::Result;
use crate::lock::lock;
use crate::os::process::ProcessLocal;
use crate::os::wait;
use crate::slab::{Slab, keys};

/// An exit may have interrupted the holder of a lock, so it waits no longer than this for them.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

keys! { DriverKey; }

#[derive(Default)]
struct Process {
    /// Only drivers are reachable from here, so a leak checker still sees every lost object.
    drivers: Slab<DriverKey, Weak<Driver>>,
    series: Option<Series>,
}

static PROCESS: ProcessLocal<Mutex<Process>> = ProcessLocal::new();

/// Keeps a driver known to the exit.
pub struct ExitRegistration(DriverKey);

impl ExitRegistration {
    pub fn new(driver: &Arc<Driver>) -> Result<Self> {
        let drivers = &mut lock(PROCESS.get()).drivers;
        drivers.reserve(1)?;
        Ok(Self(drivers.insert(Arc::downgrade(driver))))
    }
}

impl Drop for ExitRegistration {
    fn drop(&mut self) {
        let drivers = &mut lock(PROCESS.get()).drivers;
        drivers.remove(self.0);
        if drivers.is_empty() {
            drivers.shrink();
        }
    }
}

/// Waits until engines, which come with their descriptors, have no peers left.
pub fn wait_for_peers(engines: &mut [(RawFd, &mut Engine)]) {
    let sleep = |fds: &[RawFd]| {
        let mut fds: Vec<_> = fds.iter().copied().map(wait::readable).collect();
        wait::sleep(&mut fds, None);
    };
    let last = lock(PROCESS.get()).series;
    if let series @ Some(_) = linger(engines, last, sleep) {
        lock(PROCESS.get()).series = series;
    }
}

fn lock_by<T>(mutex: &Mutex<T>, deadline: Instant) -> Option<MutexGuard<'_, T>> {
    loop {
        match mutex.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_micros(50));
            }
            result => return result.ok(),
        }
    }
}

/// Delivers what the application takes for sent, in a process that exits with domains open.
pub fn finish_at_exit() {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    let Some(process) = lock_by(PROCESS.get(), deadline) else {
        return;
    };
    let known = process.drivers.iter();
    let drivers: Vec<_> = known.filter_map(|(_, driver)| driver.upgrade()).collect();
    drop(process);
    let mut locked: Vec<_> = (drivers.iter())
        .filter_map(|driver| Some((driver.as_raw_fd(), lock_by(driver.state(), deadline)?)))
        .collect();
    let mut lingering = Vec::new();
    for (fd, state) in &mut locked {
        // The thread must end, since buffers on the stack of `main` are gone by now.
        let (engine, thread) = state.stop();
        thread.inspect(|thread| thread.wake_after(Duration::ZERO));
        if engine.prepare_to_exit() {
            lingering.push((*fd, engine));
        }
    }
    if !lingering.is_empty() {
        wait_for_peers(&mut lingering);
    }
}
