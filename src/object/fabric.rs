//! The fabric.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Weak};

use super::request::Requests;
use crate::lock::lock;
use crate::settings::Settings;

/// An object that was in use when the application tried to close it.
struct Refusal {
    object: Weak<dyn Any + Send + Sync>,
    /// The address of its domain, which may be the object itself.
    domain: usize,
}

pub struct Fabric {
    settings: Arc<Settings>,
    api_version: u32,
    requests: Arc<Requests>,
    refusals: Mutex<Vec<Refusal>>,
}

impl Fabric {
    /// `request_ops` is the address of the operation table for the handles of connection requests.
    pub fn open(settings: Arc<Settings>, api_version: u32, request_ops: usize) -> Self {
        Self {
            settings,
            api_version,
            requests: Arc::new(Requests::new(request_ops)),
            refusals: Mutex::default(),
        }
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    /// The version that the application was written for, which fixes the sizes of its structures.
    pub fn api_version(&self) -> u32 {
        self.api_version
    }

    pub(super) fn requests(&self) -> &Arc<Requests> {
        &self.requests
    }

    /// Notes that a close of `object`, in the domain at this address, has been refused.
    pub(super) fn note_refusal(&self, object: Weak<dyn Any + Send + Sync>, domain: usize) {
        let mut refusals = lock(&self.refusals);
        refusals.retain(|known| known.object.strong_count() > 0 && !known.object.ptr_eq(&object));
        if refusals.try_reserve(1).is_ok() {
            refusals.push(Refusal { object, domain });
        }
    }

    /// How many domains the application has given up: it has failed to close one or its address
    /// vector, and has not tried again since that became possible.
    pub fn abandoned_domains(&self) -> usize {
        let refusals = lock(&self.refusals);
        let unused = refusals.iter().filter(|it| it.object.strong_count() == 1);
        BTreeSet::from_iter(unused.map(|it| it.domain)).len()
    }
}
