//! Lists of objects that are owned elsewhere.

use std::sync::{Arc, Weak};

use crate::error::Result;

/// A member leaves the list by being dropped.
pub struct WeakList<T: ?Sized>(Vec<Weak<T>>);

impl<T: ?Sized> Default for WeakList<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: ?Sized> WeakList<T> {
    pub fn add(&mut self, member: &Arc<T>) -> Result<()> {
        // Sweeping only a full list, and leaving it half empty, takes amortised constant time.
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

    /// Visits each member, and forgets those that have been dropped.
    pub fn for_each(&mut self, mut visit: impl FnMut(&T)) {
        self.0
            .retain(|member| member.upgrade().map(|member| visit(&member)).is_some());
    }
}
