//! Progress groups: an engine, and the wait objects that drive it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::wait::{Tie, WaitObject, WaitSource};
use super::weak_list::WeakList;
use crate::error::Result;
use crate::lock::lock;
use crate::progress::{Driver, DriverHandle, Shared};

/// Owns an engine on behalf of the endpoints, queues and counters that share it.
pub(super) struct ProgressGroup {
    /// How many error entries the application has read from the CQs of the group, or of its pool.
    errors_read: Arc<AtomicU64>,
    wait_objects: Mutex<WeakList<WaitObject>>,
    source: Arc<WaitSource>,
    handle: DriverHandle,
}

impl ProgressGroup {
    pub fn start(shared: Shared, errors_read: Arc<AtomicU64>) -> Result<Arc<Self>> {
        let handle = DriverHandle::start(shared)?;
        Ok(Arc::new(Self {
            errors_read,
            wait_objects: Mutex::default(),
            source: WaitSource::new(handle.driver().clone()),
            handle,
        }))
    }

    #[inline]
    pub fn driver(&self) -> &Arc<Driver> {
        self.handle.driver()
    }

    pub fn errors_read(&self) -> &Arc<AtomicU64> {
        &self.errors_read
    }

    /// Makes every read or wait that uses `object` drive the engine. Returns whether that is new.
    pub fn attach(&self, object: &Arc<WaitObject>, tie: Tie) -> Result<bool> {
        let is_new = object.attach(&self.source, tie)?;
        if is_new {
            let added = lock(&self.wait_objects).add(object);
            added.inspect_err(|_| object.detach(&self.source))?;
        }
        Ok(is_new)
    }
}

impl Drop for ProgressGroup {
    fn drop(&mut self) {
        lock(&self.wait_objects).for_each(|object| object.detach(&self.source));
    }
}

/// The group of the first endpoint that was enabled with a CQ or a counter. Later endpoints that
/// are bound to it join that group if they can.
#[derive(Default)]
pub(super) struct Affinity(OnceLock<Arc<ProgressGroup>>);

impl Affinity {
    pub fn group(&self) -> Option<&Arc<ProgressGroup>> {
        self.0.get()
    }

    pub fn set_if_unset(&self, group: &Arc<ProgressGroup>) {
        self.0.get_or_init(|| group.clone());
    }

    /// How many error entries the application has read from the group's CQs.
    pub fn errors_read(&self) -> u64 {
        (self.group()).map_or(0, |group| group.errors_read.load(Ordering::Relaxed))
    }

    pub fn count_error_read(&self) {
        if let Some(group) = self.group() {
            group.errors_read.fetch_add(1, Ordering::Relaxed);
        }
    }
}
