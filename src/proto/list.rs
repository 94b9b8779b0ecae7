//! Lists that are threaded through a slab, so that a queue costs its owner no memory of its own.

use std::ops::{Index, IndexMut};

use crate::error::Result;
use crate::slab::Slab;

const NIL: u32 = u32::MAX;

fn key_of(link: u32) -> Option<usize> {
    (link != NIL).then_some(link as usize)
}

#[derive(Clone, Copy, Debug)]
pub struct List {
    head: u32,
    tail: u32,
    len: u32,
}

impl Default for List {
    fn default() -> Self {
        Self {
            head: NIL,
            tail: NIL,
            len: 0,
        }
    }
}

impl List {
    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn first(&self) -> Option<usize> {
        key_of(self.head)
    }

    pub fn last(&self) -> Option<usize> {
        key_of(self.tail)
    }
}

/// The neighbours of each key. A key is on at most one list of the same `Threads`.
#[derive(Default)]
pub struct Threads(Vec<(u32, u32)>);

impl Threads {
    #[inline(always)]
    pub fn push(&mut self, list: &mut List, key: usize) {
        if key >= self.0.len() {
            self.0.resize(key + 1, (NIL, NIL));
        }
        self.0[key] = (list.tail, NIL);
        match list.last() {
            None => list.head = key as u32,
            Some(tail) => self.0[tail].1 = key as u32,
        }
        list.tail = key as u32;
        list.len += 1;
    }

    #[inline]
    pub fn unlink(&mut self, list: &mut List, key: usize) {
        let (before, after) = self.0[key];
        match key_of(before) {
            None => list.head = after,
            Some(before) => self.0[before].1 = after,
        }
        match key_of(after) {
            None => list.tail = before,
            Some(after) => self.0[after].0 = before,
        }
        list.len -= 1;
    }

    pub fn before(&self, key: usize) -> Option<usize> {
        key_of(self.0[key].0)
    }

    #[inline]
    pub fn after(&self, key: usize) -> Option<usize> {
        key_of(self.0[key].1)
    }
}

/// A walk along a list, during which the key that it has just given may be removed.
pub struct Cursor(Option<usize>);

impl Cursor {
    pub fn new(list: &List) -> Self {
        Self(list.first())
    }

    pub fn next<T>(&mut self, arena: &Arena<T>) -> Option<usize> {
        let key = self.0?;
        self.0 = arena.threads.after(key);
        Some(key)
    }
}

/// Values that are each on at most one list.
pub struct Arena<T> {
    pub items: Slab<T>,
    pub threads: Threads,
    /// How many values both have room for.
    room: usize,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self {
            items: Slab::default(),
            threads: Threads::default(),
            room: 0,
        }
    }
}

impl<T> Arena<T> {
    /// Makes sure that `count` more values go in without an allocation.
    #[inline(always)]
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        match self.items.len() + count <= self.room {
            true => Ok(()),
            false => self.grow(count),
        }
    }

    #[cold]
    fn grow(&mut self, count: usize) -> Result<()> {
        self.items.reserve(count)?;
        let (threads, room) = (&mut self.threads.0, self.items.capacity());
        threads.try_reserve_exact(room - threads.len())?;
        self.room = room;
        Ok(())
    }

    /// Frees the memory above the highest key in use.
    pub fn shrink(&mut self) {
        self.items.shrink();
        self.threads.0.truncate(self.items.capacity());
        self.threads.0.shrink_to_fit();
        self.room = 0;
    }

    #[inline(always)]
    pub fn push(&mut self, list: &mut List, value: T) -> usize {
        let key = self.items.insert(value);
        self.threads.push(list, key);
        key
    }

    #[inline]
    pub fn take(&mut self, list: &mut List, key: usize) -> T {
        self.threads.unlink(list, key);
        self.items.remove(key)
    }

    #[inline]
    pub fn pop(&mut self, list: &mut List) -> Option<T> {
        list.first().map(|key| self.take(list, key))
    }

    #[inline]
    pub fn transfer(&mut self, from: &mut List, to: &mut List, key: usize) {
        self.threads.unlink(from, key);
        self.threads.push(to, key);
    }

    #[inline]
    pub fn iter(&self, list: &List) -> impl Iterator<Item = (usize, &T)> + use<'_, T> {
        let keys = std::iter::successors(list.first(), |&key| self.threads.after(key));
        keys.map(|key| (key, &self.items[key]))
    }
}

impl<T> Index<usize> for Arena<T> {
    type Output = T;

    fn index(&self, key: usize) -> &T {
        &self.items[key]
    }
}

impl<T> IndexMut<usize> for Arena<T> {
    fn index_mut(&mut self, key: usize) -> &mut T {
        &mut self.items[key]
    }
}
