//! The fabric.

use std::sync::Arc;

use super::request::Requests;
use crate::settings::Settings;

pub struct Fabric {
    pub settings: Arc<Settings>,
    /// The version that the application was written for, which fixes the sizes of its structures.
    pub api_version: u32,
    pub(super) requests: Arc<Requests>,
}

impl Fabric {
    /// `request_ops` is the address of the operation table for connection handles.
    pub fn open(settings: Arc<Settings>, api_version: u32, request_ops: usize) -> Self {
        Self {
            settings,
            api_version,
            requests: Arc::new(Requests::new(request_ops)),
        }
    }
}
