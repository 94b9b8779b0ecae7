//! Shared transmit contexts.

use std::sync::Arc;

use super::census::Counted;
use super::domain::Domain;

/// Transmit queues belong to connections, so there is nothing to share: binding one has no effect.
pub struct Stx {
    _counted: Counted,
    domain: Arc<Domain>,
}

impl Stx {
    pub fn open(domain: Arc<Domain>) -> Self {
        Self {
            _counted: domain.add_context_holder(),
            domain,
        }
    }

    pub(super) fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }
}
