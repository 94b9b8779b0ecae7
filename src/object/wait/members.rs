//! Lists of objects that are owned elsewhere.

use std::sync::{Arc, Weak};

use crate::error::Result;

/// Members leave by being dropped.
pub struct Members<T: ?Sized>(Vec<Weak<T>>);

impl<T: ?Sized> Default for Members<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: ?Sized> Members<T> {
    pub fn add(&mut self, member: &Arc<T>) -> Result<()> {
        // Sweeping only a full list, and leaving it half empty, costs each addition a constant time.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|member| member.strong_count() > 0);
            self.0.try_reserve_exact(self.0.len().max(1))?;
        }
        self.0.push(Arc::downgrade(member));
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = Arc<T>> {
        self.0.iter().filter_map(Weak::upgrade)
    }

    /// Visits each member, and forgets those that have left.
    pub fn for_each(&mut self, mut visit: impl FnMut(&T)) {
        self.0
            .retain(|member| member.upgrade().map(|member| visit(&member)).is_some());
    }
}
