//! Counts objects of a kind for as long as they live.

use std::sync::Arc;

#[derive(Default)]
pub(super) struct Census(Arc<()>);

/// Counts until it is dropped.
pub(super) struct Counted {
    _census: Arc<()>,
}

impl Census {
    pub fn add(&self) -> Counted {
        Counted {
            _census: self.0.clone(),
        }
    }

    pub fn count(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}
