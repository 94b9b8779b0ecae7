//! Shared transmit contexts.

use std::sync::Arc;

use super::domain::{Domain, LateCloser};

/// Transmit queues belong to connections, so there is nothing to share: binding one has no effect.
pub struct Stx {
    _late_closer: LateCloser,
    domain: Arc<Domain>,
}

impl Stx {
    pub fn open(domain: Arc<Domain>) -> Self {
        Self {
            _late_closer: domain.add_late_closer(),
            domain,
        }
    }

    pub(super) fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }
}
