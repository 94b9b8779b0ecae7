//! The profile that watches an endpoint.

use std::sync::Arc;

use crate::engine::Observer;
use crate::error::{Errno, Result};

/// Holds the one observer that an endpoint can have at a time.
#[derive(Default)]
pub(super) struct ObserverSlot(Option<Arc<dyn Observer>>);

impl ObserverSlot {
    pub fn get(&self) -> Option<Arc<dyn Observer>> {
        self.0.clone()
    }

    /// Fails if the previous observer is still open.
    pub fn set(&mut self, observer: Arc<dyn Observer>) -> Result<()> {
        if self.0.as_ref().is_some_and(|old| old.is_open()) {
            return Err(Errno::BUSY);
        }
        self.0 = Some(observer);
        Ok(())
    }
}
