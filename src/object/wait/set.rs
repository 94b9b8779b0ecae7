//! Wait sets.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::blocking::{BlockingCall, CallKind};
use super::object::WaitObject;
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::object::fabric::Fabric;
use crate::object::weak_list::WeakList;
use crate::os::wait::Blocking;
use crate::sys::*;

/// Returns whether a queue or a counter has a result that the application has not seen. For a
/// counter, asking counts as seeing.
pub(super) type ReadyCheck = dyn Fn() -> bool + Send + Sync;

/// A wait object that several queues and counters share.
pub struct WaitSet {
    object: Arc<WaitObject>,
    members: Mutex<WeakList<ReadyCheck>>,
    /// How many times a wait has found a member ready.
    wakeups: AtomicU64,
    _fabric: Arc<Fabric>,
}

impl WaitSet {
    pub fn open(fabric: Arc<Fabric>, kind: u32) -> Result<Self> {
        if kind == FI_WAIT_NONE {
            return Err(Errno::INVAL);
        }
        Ok(Self {
            object: WaitObject::new(kind, fabric.settings())?,
            members: Mutex::default(),
            wakeups: AtomicU64::new(0),
            _fabric: fabric,
        })
    }

    pub fn object(&self) -> &Arc<WaitObject> {
        &self.object
    }

    /// The member leaves the set by dropping `check`.
    pub(super) fn add(&self, check: &Arc<ReadyCheck>) -> Result<()> {
        lock(&self.members).add(check)
    }

    fn is_ready(&self) -> bool {
        let mut any = false;
        lock(&self.members).for_each(|is_ready| any |= is_ready());
        any
    }

    pub fn try_wait(&self) -> Result<()> {
        self.object.try_wait(|| self.is_ready())
    }

    pub fn wait(&self, timeout: Option<Duration>) -> impl Blocking<Output = ()> {
        let wakeups = self.wakeups.load(Ordering::SeqCst);
        BlockingCall::new(&self.object, CallKind::Wait, timeout, move || {
            let is_woken = self.wakeups.load(Ordering::SeqCst) != wakeups;
            let is_ready = self.is_ready();
            if is_ready && !is_woken {
                // Only one thread sees that a counter has changed, so it wakes the others.
                self.wakeups.fetch_add(1, Ordering::SeqCst);
                self.object.signal().notify();
            }
            (is_ready || is_woken).then_some(Ok(()))
        })
    }
}
