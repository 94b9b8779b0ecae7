//! The owner of a driver.

use std::os::fd::AsRawFd;
use std::sync::Arc;

use super::driver::{Driver, Shared};
use super::exit::{ExitRegistration, wait_for_peers};
use crate::error::Result;

/// Dropping it ends the progress thread, and waits for the peers that linger.
pub struct DriverHandle {
    driver: Arc<Driver>,
    _registration: ExitRegistration,
}

impl DriverHandle {
    pub fn start(shared: Shared) -> Result<Self> {
        let driver = Arc::new(Driver::new(shared)?);
        let handle = Self {
            _registration: ExitRegistration::new(&driver)?,
            driver,
        };
        handle.driver.start()?;
        Ok(handle)
    }

    pub fn driver(&self) -> &Arc<Driver> {
        &self.driver
    }
}

impl Drop for DriverHandle {
    fn drop(&mut self) {
        finish(&[&self.driver]);
    }
}

/// Ends the threads of drivers that have no endpoints left, and waits for their peers together.
pub fn finish(drivers: &[&Driver]) {
    drivers.iter().for_each(|driver| driver.stop_thread());
    let mut locked: Vec<_> = drivers
        .iter()
        .filter_map(|driver| Some((driver.as_raw_fd(), driver.lock().ok()?)))
        .collect();
    let mut engines: Vec<_> = locked
        .iter_mut()
        .map(|(fd, state)| (*fd, state.stop().0))
        .collect();
    if engines.iter().any(|(_, engine)| engine.is_lingering()) {
        wait_for_peers(&mut engines);
    }
    debug_assert!(
        engines.iter().all(|(_, engine)| engine.is_empty()) || std::thread::panicking(),
        "an engine has lost track of an entry"
    );
}
