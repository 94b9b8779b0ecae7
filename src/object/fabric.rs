//! The fabric.

use std::sync::Arc;

use super::census::{Census, Counted};
use super::request::Requests;
use crate::settings::Settings;

pub struct Fabric {
    settings: Arc<Settings>,
    api_version: u32,
    requests: Arc<Requests>,
    abandoned_domains: Census,
}

impl Fabric {
    /// `request_ops` is the address of the operation table for the handles of connection requests.
    pub fn open(settings: Arc<Settings>, api_version: u32, request_ops: usize) -> Self {
        Self {
            settings,
            api_version,
            requests: Arc::new(Requests::new(request_ops)),
            abandoned_domains: Census::default(),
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

    /// How many of its domains the application has failed to close, and is not expected to.
    pub fn abandoned_domains(&self) -> usize {
        self.abandoned_domains.count()
    }

    pub(super) fn add_abandoned_domain(&self) -> Counted {
        self.abandoned_domains.add()
    }
}
