//! Shared transmit contexts.

use std::sync::Arc;

use super::domain::Domain;

/// Transmit queues belong to connections, so there is nothing to share: binding one has no effect.
pub struct Stx {
    pub domain: Arc<Domain>,
}
