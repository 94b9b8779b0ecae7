//! One registered region, and what peers may do to it.

use std::sync::{Arc, RwLock};

use crate::lock;
use crate::mem::Memory;
use crate::queue::Counter;

/// Identifies a region for as long as it lives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RegionId(usize);

pub struct Region {
    memory: Memory,
    /// `FI_REMOTE_READ` and `FI_REMOTE_WRITE`.
    rights: u64,
    persistent: bool,
    /// What a peer must have proved, if not every peer may access it.
    auth_key: Option<Box<[u8]>>,
    counters: RwLock<Vec<Arc<Counter>>>,
}

impl Region {
    pub fn new(memory: Memory, rights: u64, persistent: bool) -> Self {
        Self {
            memory,
            rights,
            persistent,
            auth_key: None,
            counters: RwLock::default(),
        }
    }

    pub fn with_auth_key(self, auth_key: Option<&[u8]>) -> Self {
        let auth_key = auth_key.map(Box::from);
        Self { auth_key, ..self }
    }

    pub(super) fn admits(&self, rights: u64, proved: Option<&[u8]>) -> bool {
        self.rights & rights == rights
            && self
                .auth_key
                .as_deref()
                .is_none_or(|key| Some(key) == proved)
    }

    pub fn start(&self) -> u64 {
        self.memory.start()
    }

    /// Makes `counter` count the remote writes to this region.
    pub fn bind(&self, counter: Arc<Counter>) {
        let mut counters = lock::write(&self.counters);
        if !counters.iter().any(|known| Arc::ptr_eq(known, &counter)) {
            counters.push(counter);
        }
    }

    pub fn id(&self) -> RegionId {
        RegionId(std::ptr::from_ref(self).addr())
    }

    pub(super) fn memory(&self) -> &Memory {
        &self.memory
    }

    pub(super) fn is_persistent(&self) -> bool {
        self.persistent
    }

    pub(super) fn count_write(&self, len: usize) {
        for counter in lock::read(&self.counters).iter() {
            counter.count(Ok(len));
        }
    }
}
