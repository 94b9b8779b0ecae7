//! Waiting for lingering connections, when an engine stops and when the process exits.

use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError, Weak};
use std::time::{Duration, Instant};

use super::{Core, Engine, State};
use crate::error::Result;
use crate::lock::lock;
use crate::net::{Net, Time};
use crate::os::process::ProcessLocal;
use crate::os::wait;
use crate::slab::Slab;

/// Engines that stop within this time of each other share one linger time.
const SERIES_GAP: Duration = Duration::from_secs(1);
/// An exit may have interrupted the holder of a lock, so it waits no longer than this for them.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Process {
    /// Only engines are reachable from here, so a leak checker still sees every lost object.
    engines: Slab<Weak<Engine>>,
    /// When the last series of waits for lingering connections began and ended.
    series: Option<(Time, Time)>,
}

static PROCESS: ProcessLocal<Mutex<Process>> = ProcessLocal::new();

/// Keeps an engine known to the exit.
pub(super) struct Registration(usize);

impl Registration {
    pub fn new(engine: &Arc<Engine>) -> Result<Self> {
        let engines = &mut lock(PROCESS.get()).engines;
        engines.reserve(1)?;
        Ok(Self(engines.insert(Arc::downgrade(engine))))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let engines = &mut lock(PROCESS.get()).engines;
        engines.remove(self.0);
        if engines.is_empty() {
            engines.shrink();
        }
    }
}

/// Runs engines until no connection is left. All must be orphans, which have deadlines.
pub(super) fn linger(engines: &mut [(&Engine, &mut Core)]) {
    let Some(&(any, _)) = engines.first() else {
        return;
    };
    let now = any.poller.now();
    let series = lock(PROCESS.get()).series;
    let (start, end) = series
        .filter(|&(_, end)| now < end + SERIES_GAP)
        .unwrap_or((now, now));
    for (_, core) in &mut *engines {
        core.count_wait(start, end - start);
    }
    let mut has_waited = false;
    loop {
        engines.iter_mut().for_each(|(_, core)| core.full_turn());
        let open = engines.iter().filter(|(_, core)| core.has_conns());
        let mut fds: Vec<_> = (open.clone())
            .map(|(engine, _)| wait::readable(engine.as_raw_fd()))
            .collect();
        if fds.is_empty() {
            break;
        } else if !open.clone().any(|(_, core)| core.has_work()) {
            wait::sleep(&mut fds, None);
            has_waited = true;
        }
    }
    if has_waited {
        // The time between two waits is not counted.
        lock(PROCESS.get()).series = Some((start + now.saturating_sub(end), any.poller.now()));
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
    let deadline = Instant::now() + PATIENCE;
    let Some(process) = lock_by(PROCESS.get(), deadline) else {
        return;
    };
    let known = process.engines.iter();
    let engines: Vec<_> = known.filter_map(|(_, engine)| engine.upgrade()).collect();
    drop(process);
    let mut locked: Vec<_> = (engines.iter())
        .filter_map(|engine| Some((&**engine, lock_by(&engine.state, deadline)?)))
        .collect();
    let mut lingering = Vec::new();
    for (engine, state) in &mut locked {
        let State { core, worker } = &mut **state;
        // Buffers on the stack of `main` are gone by now.
        worker.dismiss();
        if core.prepare_to_exit() {
            lingering.push((*engine, core));
        }
    }
    linger(&mut lingering);
}
