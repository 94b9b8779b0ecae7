//! Values under small integer keys. Unlike the `slab` crate's, this one can fail to grow.

use std::ops::{Index, IndexMut};

use crate::error::{Errno, Result};

/// Lists and indexes keep keys in 32 bits.
const MAX_CAPACITY: usize = 1 << 31;

enum Entry<T> {
    /// With the next vacant key.
    Vacant(usize),
    Occupied(T),
}

pub struct Slab<T> {
    entries: Vec<Entry<T>>,
    vacant: usize,
    len: usize,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            vacant: 0,
            len: 0,
        }
    }
}

impl<T> Slab<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// All keys are below this.
    pub fn capacity(&self) -> usize {
        self.entries.capacity()
    }

    /// Makes sure that `count` more values go in without an allocation.
    #[inline(always)]
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        match self.len + count <= self.capacity() {
            true => Ok(()),
            false => self.grow(self.len + count),
        }
    }

    #[cold]
    fn grow(&mut self, capacity: usize) -> Result<()> {
        if capacity > MAX_CAPACITY {
            return Err(Errno::NOMEM);
        }
        Ok(self.entries.try_reserve(capacity - self.entries.len())?)
    }

    /// Frees the memory above the highest key in use, and makes the lowest keys the next ones.
    pub fn shrink(&mut self) {
        while let Some(Entry::Vacant(_)) = self.entries.last() {
            self.entries.pop();
        }
        self.entries.shrink_to_fit();
        self.vacant = self.entries.len();
        for (key, entry) in self.entries.iter_mut().enumerate().rev() {
            if let Entry::Vacant(next) = entry {
                *next = std::mem::replace(&mut self.vacant, key);
            }
        }
    }

    /// The key that the next value will get.
    pub fn vacant_key(&self) -> usize {
        self.vacant
    }

    /// Call [`Self::reserve`] first, unless the number of values is small.
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> usize {
        let key = self.vacant;
        self.len += 1;
        match self.entries.get_mut(key) {
            Some(entry @ &mut Entry::Vacant(next)) => {
                self.vacant = next;
                // Nothing has to be dropped, which the compiler cannot see.
                std::mem::forget(std::mem::replace(entry, Entry::Occupied(value)));
            }
            _ => {
                self.entries.push(Entry::Occupied(value));
                self.vacant = key + 1;
            }
        }
        key
    }

    #[inline(always)]
    pub fn try_remove(&mut self, key: usize) -> Option<T> {
        let entry = self.entries.get_mut(key)?;
        if let Entry::Vacant(_) = entry {
            return None;
        }
        let next = std::mem::replace(&mut self.vacant, key);
        self.len -= 1;
        match std::mem::replace(entry, Entry::Vacant(next)) {
            Entry::Occupied(value) => Some(value),
            Entry::Vacant(_) => None,
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, key: usize) -> T {
        self.try_remove(key).expect("a key in use")
    }

    #[inline(always)]
    pub fn get(&self, key: usize) -> Option<&T> {
        match self.entries.get(key)? {
            Entry::Occupied(value) => Some(value),
            Entry::Vacant(_) => None,
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: usize) -> Option<&mut T> {
        match self.entries.get_mut(key)? {
            Entry::Occupied(value) => Some(value),
            Entry::Vacant(_) => None,
        }
    }

    /// The lowest key in use from `first` on, for loops that change the slab.
    pub fn next_key(&self, first: usize) -> Option<usize> {
        let end = if self.is_empty() {
            0
        } else {
            self.entries.len()
        };
        (first..end).find(|&key| self.get(key).is_some())
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        let all = (0..self.entries.len()).filter_map(|key| Some((key, self.get(key)?)));
        all.take(self.len)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let all = self.entries.iter_mut().filter_map(|entry| match entry {
            Entry::Occupied(value) => Some(value),
            Entry::Vacant(_) => None,
        });
        all.take(self.len)
    }
}

impl<T> Index<usize> for Slab<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, key: usize) -> &T {
        self.get(key).expect("a key in use")
    }
}

impl<T> IndexMut<usize> for Slab<T> {
    #[inline(always)]
    fn index_mut(&mut self, key: usize) -> &mut T {
        self.get_mut(key).expect("a key in use")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    proptest::proptest! {
        #[test]
        fn it_acts_like_a_map(steps in proptest::collection::vec(0..64usize, 0..200)) {
            let (mut slab, mut model) = (Slab::default(), BTreeMap::new());
            for (value, step) in steps.into_iter().enumerate() {
                match step {
                    0..32 => assert_eq!(slab.try_remove(step), model.remove(&step)),
                    32..36 => {
                        slab.shrink();
                        assert_eq!(slab.capacity(), model.keys().last().map_or(0, |key| key + 1));
                    }
                    _ => {
                        slab.reserve(1).unwrap();
                        let (capacity, key) = (slab.capacity(), slab.vacant_key());
                        assert_eq!((slab.insert(value), slab.capacity()), (key, capacity));
                        assert_eq!(model.insert(key, value), None);
                    }
                }
                assert!(slab.iter().eq(model.iter().map(|(&key, value)| (key, value))));
                assert_eq!(slab.next_key(step), model.range(step..).next().map(|(&key, _)| key));
            }
        }
    }
}
