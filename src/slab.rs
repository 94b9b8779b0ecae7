//! Values under small integer keys. Unlike the `slab` crate's, this one can fail to grow, and each
//! slab has a key type of its own.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use crate::error::{Errno, Result};

/// Keys have 32 bits, and lists use the highest value for "none".
const MAX_CAPACITY: usize = 1 << 31;

/// The key type of one slab. [`keys!`] defines such types.
pub trait Key: Copy + Eq {
    fn from_index(index: usize) -> Self;
    fn index(self) -> usize;
}

/// Defines key types.
macro_rules! keys {
    ($($(#[$doc:meta])* $visibility:vis $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(u32);

        impl $crate::slab::Key for $name {
            #[inline(always)]
            fn from_index(index: usize) -> Self {
                Self(index as u32)
            }

            #[inline(always)]
            fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}
pub(crate) use keys;

enum Entry<T> {
    /// With the index of the next vacant entry.
    Vacant(usize),
    Occupied(T),
}

pub struct Slab<K, T> {
    entries: Vec<Entry<T>>,
    vacant: usize,
    len: usize,
    key: PhantomData<K>,
}

impl<K, T> Default for Slab<K, T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            vacant: 0,
            len: 0,
            key: PhantomData,
        }
    }
}

impl<K: Key, T> Slab<K, T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The indexes of all keys are below this.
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
        for (index, entry) in self.entries.iter_mut().enumerate().rev() {
            if let Entry::Vacant(next) = entry {
                *next = std::mem::replace(&mut self.vacant, index);
            }
        }
    }

    /// The key that the next value will get.
    pub fn vacant_key(&self) -> K {
        K::from_index(self.vacant)
    }

    /// Call [`Self::reserve`] first, unless the number of values is small.
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> K {
        self.insert_with(|| value)
    }

    /// Like [`Self::insert`], but lets the compiler build a large value in place.
    #[inline(always)]
    pub fn insert_with(&mut self, make: impl FnOnce() -> T) -> K {
        let index = self.vacant;
        if index == self.entries.len() {
            self.entries.push(Entry::Vacant(index + 1));
        }
        self.len += 1;
        let entry = &mut self.entries[index];
        if let Entry::Vacant(next) = *entry {
            self.vacant = next;
        }
        // A vacant entry has nothing to drop, which the compiler cannot see.
        std::mem::forget(std::mem::replace(entry, Entry::Occupied(make())));
        K::from_index(index)
    }

    #[inline(always)]
    pub fn try_remove(&mut self, key: K) -> Option<T> {
        let entry = self.entries.get_mut(key.index())?;
        if let Entry::Vacant(_) = entry {
            return None;
        }
        let next = std::mem::replace(&mut self.vacant, key.index());
        self.len -= 1;
        match std::mem::replace(entry, Entry::Vacant(next)) {
            Entry::Occupied(value) => Some(value),
            Entry::Vacant(_) => None,
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, key: K) -> T {
        self.try_remove(key).expect("a key in use")
    }

    /// Like [`Self::remove`], but drops a large value where it is.
    #[inline(always)]
    pub fn discard(&mut self, key: K) {
        let entry = &mut self.entries[key.index()];
        assert!(matches!(entry, Entry::Occupied(_)), "a key in use");
        *entry = Entry::Vacant(std::mem::replace(&mut self.vacant, key.index()));
        self.len -= 1;
    }

    #[inline(always)]
    pub fn get(&self, key: K) -> Option<&T> {
        match self.entries.get(key.index())? {
            Entry::Occupied(value) => Some(value),
            Entry::Vacant(_) => None,
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: K) -> Option<&mut T> {
        match self.entries.get_mut(key.index())? {
            Entry::Occupied(value) => Some(value),
            Entry::Vacant(_) => None,
        }
    }

    /// The lowest key in use above `after`, for loops that change the slab.
    pub fn next_key(&self, after: Option<K>) -> Option<K> {
        let first = after.map_or(0, |key| key.index() + 1);
        let end = if self.is_empty() {
            0
        } else {
            self.entries.len()
        };
        let mut keys = (first..end).map(K::from_index);
        keys.find(|&key| self.get(key).is_some())
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &T)> {
        let keys = (0..self.entries.len()).map(K::from_index);
        let all = keys.filter_map(|key| Some((key, self.get(key)?)));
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

impl<K: Key, T> Index<K> for Slab<K, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, key: K) -> &T {
        self.get(key).expect("a key in use")
    }
}

impl<K: Key, T> IndexMut<K> for Slab<K, T> {
    #[inline(always)]
    fn index_mut(&mut self, key: K) -> &mut T {
        self.get_mut(key).expect("a key in use")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    keys! { TestKey; }

    proptest::proptest! {
        #[test]
        fn it_acts_like_a_map(steps in proptest::collection::vec(0..64usize, 0..200)) {
            let (mut slab, mut model) = (Slab::default(), BTreeMap::<TestKey, _>::new());
            for (value, step) in steps.into_iter().enumerate() {
                let named = TestKey::from_index(step);
                match step {
                    0..32 if value % 2 == 0 && model.remove(&named).is_some() => slab.discard(named),
                    0..32 => assert_eq!(slab.try_remove(named), model.remove(&named)),
                    32..36 => {
                        slab.shrink();
                        assert_eq!(slab.capacity(), model.keys().last().map_or(0, |key| key.index() + 1));
                    }
                    _ => {
                        slab.reserve(1).unwrap();
                        let (capacity, key) = (slab.capacity(), slab.vacant_key());
                        assert_eq!((slab.insert(value), slab.capacity()), (key, capacity));
                        assert_eq!(model.insert(key, value), None);
                    }
                }
                assert!(slab.iter().eq(model.iter().map(|(&key, value)| (key, value))));
                assert_eq!(slab.next_key(Some(named)), model.keys().copied().find(|&key| key > named));
                assert_eq!(slab.next_key(None), model.keys().copied().next());
            }
        }
    }
}
