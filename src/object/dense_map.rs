//! A map that is as quick to iterate over as a slice.

use foldhash::HashMap;

use crate::error::Result;

/// Maps addresses to values, which it keeps side by side. A removal changes their order.
pub struct DenseMap<T> {
    entries: Vec<(usize, T)>,
    positions: HashMap<usize, usize>,
}

impl<T> Default for DenseMap<T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            positions: HashMap::default(),
        }
    }
}

impl<T> DenseMap<T> {
    #[inline]
    pub fn entries(&self) -> &[(usize, T)] {
        &self.entries
    }

    pub fn at(&mut self, position: usize) -> (usize, &mut T) {
        let (key, value) = &mut self.entries[position];
        (*key, value)
    }

    pub fn get(&self, key: usize) -> Option<&T> {
        Some(&self.entries[*self.positions.get(&key)?].1)
    }

    pub fn get_mut(&mut self, key: usize) -> Option<&mut T> {
        Some(&mut self.entries[*self.positions.get(&key)?].1)
    }

    fn contains(&self, key: usize) -> bool {
        self.positions.contains_key(&key)
    }

    /// Does nothing if the key is already present.
    pub fn insert(&mut self, key: usize, value: T) -> Result<()> {
        if !self.contains(key) {
            self.entries.try_reserve(1)?;
            self.positions.try_reserve(1)?;
            self.positions.insert(key, self.entries.len());
            self.entries.push((key, value));
        }
        Ok(())
    }

    pub fn remove(&mut self, key: usize) -> Option<T> {
        let position = self.positions.remove(&key)?;
        let (_, value) = self.entries.swap_remove(position);
        if let Some((moved, _)) = self.entries.get(position) {
            *self.positions.get_mut(moved)? = position;
        }
        Some(value)
    }
}
