//! What the senders of an engine share, so that an idle one holds next to nothing.

use std::sync::Arc;

use super::log::IdleLogs;
use super::table::RequestTable;
use crate::mem::Pool;
use crate::settings::Settings;

pub struct TxPool {
    pub settings: Arc<Settings>,
    pub requests: RequestTable,
    pub logs: IdleLogs,
    /// For copies of payloads.
    pub buffers: Pool,
    /// The bytes of all requests that are `copied`.
    pub copied: usize,
    /// The progress thread works, so the application may free its buffers and exit at any moment.
    pub is_unattended: bool,
}
