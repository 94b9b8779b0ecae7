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
        self.driver.stop_thread();
        if let Ok(mut state) = self.driver.lock() {
            let (engine, _) = state.stop();
            if engine.is_lingering() {
                wait_for_peers(&mut [(self.driver.as_raw_fd(), &mut *engine)]);
            }
            debug_assert!(
                engine.is_empty() || std::thread::panicking(),
                "an engine has lost track of an entry"
            );
        }
    }
}
