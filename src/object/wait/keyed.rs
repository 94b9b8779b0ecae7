//! A list that is also a map.

use foldhash::HashMap;

use crate::error::Result;

/// Values in no lasting order, each of which can be found by an address.
pub struct Keyed<T> {
    entries: Vec<(usize, T)>,
    positions: HashMap<usize, usize>,
}

impl<T> Default for Keyed<T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            positions: HashMap::default(),
        }
    }
}

impl<T> Keyed<T> {
    #[inline]
    pub fn entries(&self) -> &[(usize, T)] {
        &self.entries
    }

    pub fn at(&mut self, position: usize) -> (usize, &mut T) {
        let (key, value) = &mut self.entries[position];
        (*key, value)
    }

    pub fn contains(&self, key: usize) -> bool {
        self.positions.contains_key(&key)
    }

    /// A key that is there already keeps its value.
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
