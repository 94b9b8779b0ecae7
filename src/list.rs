//! Doubly linked lists of the values in a slab, so that a queue costs its owner no allocation.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use crate::error::Result;
use crate::slab::{Key, Slab};

const NIL: u32 = u32::MAX;

#[inline(always)]
fn key_of<K: Key>(link: u32) -> Option<K> {
    (link != NIL).then(|| K::from_index(link as usize))
}

/// The two ends of a list. Its links are in an [`Arena`].
#[derive(Clone, Copy, Debug)]
pub struct List<K> {
    head: u32,
    tail: u32,
    len: u32,
    key: PhantomData<K>,
}

impl<K> Default for List<K> {
    fn default() -> Self {
        Self {
            head: NIL,
            tail: NIL,
            len: 0,
            key: PhantomData,
        }
    }
}

impl<K: Key> List<K> {
    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn first(&self) -> Option<K> {
        key_of(self.head)
    }

    pub fn last(&self) -> Option<K> {
        key_of(self.tail)
    }

    pub fn cursor(&self) -> Cursor<K> {
        Cursor(self.first())
    }
}

/// A walk along a list, during which the key that it has just given may be removed.
pub struct Cursor<K>(Option<K>);

impl<K: Key> Cursor<K> {
    pub fn next<T>(&mut self, arena: &Arena<K, T>) -> Option<K> {
        let key = self.0?;
        self.0 = arena.after(key);
        Some(key)
    }
}

/// A slab whose values are each on at most one list.
pub struct Arena<K, T> {
    slab: Slab<K, T>,
    /// The indexes before and after each key.
    links: Vec<(u32, u32)>,
    /// How many values both have room for.
    room: usize,
}

impl<K, T> Default for Arena<K, T> {
    fn default() -> Self {
        Self {
            slab: Slab::default(),
            links: Vec::new(),
            room: 0,
        }
    }
}

impl<K: Key, T> Arena<K, T> {
    /// All values, whatever lists they are on.
    pub fn slab(&self) -> &Slab<K, T> {
        &self.slab
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slab.values_mut()
    }

    /// Makes sure that `count` more values go in without an allocation.
    #[inline(always)]
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        match self.slab.len() + count <= self.room {
            true => Ok(()),
            false => self.grow(count),
        }
    }

    #[cold]
    fn grow(&mut self, count: usize) -> Result<()> {
        self.slab.reserve(count)?;
        let room = self.slab.capacity();
        self.links.try_reserve_exact(room - self.links.len())?;
        self.room = room;
        Ok(())
    }

    /// Frees the memory above the highest key in use.
    pub fn shrink(&mut self) {
        self.slab.shrink();
        self.links.truncate(self.slab.capacity());
        self.links.shrink_to_fit();
        self.room = 0;
    }

    /// Adds a value that is on no list.
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> K {
        self.slab.insert(value)
    }

    #[inline(always)]
    pub fn insert_with(&mut self, make: impl FnOnce() -> T) -> K {
        self.slab.insert_with(make)
    }

    /// Removes a value that is on no list.
    #[inline(always)]
    pub fn remove(&mut self, key: K) -> T {
        self.slab.remove(key)
    }

    /// Like [`Self::remove`], but drops a large value where it is.
    #[inline(always)]
    pub fn discard(&mut self, key: K) {
        self.slab.discard(key);
    }

    /// Puts a value that is on no list at the end of `list`.
    #[inline(always)]
    pub fn link(&mut self, list: &mut List<K>, key: K) {
        let index = key.index();
        if index >= self.links.len() {
            self.links.resize(index + 1, (NIL, NIL));
        }
        self.links[index] = (list.tail, NIL);
        match list.tail {
            NIL => list.head = index as u32,
            tail => self.links[tail as usize].1 = index as u32,
        }
        list.tail = index as u32;
        list.len += 1;
    }

    /// Puts the last value of `list` at its start.
    pub fn rotate(&mut self, list: &mut List<K>) {
        if let Some(key) = list.last().filter(|_| list.len > 1) {
            self.unlink(list, key);
            self.links[key.index()] = (NIL, list.head);
            self.links[list.head as usize].0 = key.index() as u32;
            (list.head, list.len) = (key.index() as u32, list.len + 1);
        }
    }

    #[inline(always)]
    pub fn unlink(&mut self, list: &mut List<K>, key: K) {
        let (before, after) = self.links[key.index()];
        match before {
            NIL => list.head = after,
            _ => self.links[before as usize].1 = after,
        }
        match after {
            NIL => list.tail = before,
            _ => self.links[after as usize].0 = before,
        }
        list.len -= 1;
    }

    #[inline(always)]
    pub fn push(&mut self, list: &mut List<K>, value: T) -> K {
        let key = self.insert(value);
        self.link(list, key);
        key
    }

    #[inline]
    pub fn take(&mut self, list: &mut List<K>, key: K) -> T {
        self.unlink(list, key);
        self.remove(key)
    }

    #[inline]
    pub fn pop(&mut self, list: &mut List<K>) -> Option<T> {
        list.first().map(|key| self.take(list, key))
    }

    pub fn before(&self, key: K) -> Option<K> {
        key_of(self.links[key.index()].0)
    }

    #[inline]
    fn after(&self, key: K) -> Option<K> {
        key_of(self.links[key.index()].1)
    }

    #[inline]
    pub fn iter(&self, list: &List<K>) -> impl Iterator<Item = (K, &T)> + use<'_, K, T> {
        let keys = std::iter::successors(list.first(), |&key| self.after(key));
        keys.map(|key| (key, &self.slab[key]))
    }
}

impl<K: Key, T> Index<K> for Arena<K, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, key: K) -> &T {
        &self.slab[key]
    }
}

impl<K: Key, T> IndexMut<K> for Arena<K, T> {
    #[inline(always)]
    fn index_mut(&mut self, key: K) -> &mut T {
        &mut self.slab[key]
    }
}
