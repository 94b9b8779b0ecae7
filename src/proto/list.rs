//! Lists that are threaded through a slab, so that a queue costs its owner no memory of its own.

use std::ops::{Index, IndexMut};

use slab::Slab;

const NIL: usize = usize::MAX;

#[derive(Clone, Copy, Debug)]
pub struct List {
    head: usize,
    tail: usize,
    len: usize,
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
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn first(&self) -> Option<usize> {
        (self.head != NIL).then_some(self.head)
    }
}

/// The neighbours of each key. A key is on at most one list of the same `Threads`.
#[derive(Default)]
pub struct Threads(Vec<(usize, usize)>);

impl Threads {
    #[inline]
    pub fn push(&mut self, list: &mut List, key: usize) {
        if key >= self.0.len() {
            self.0.resize(key + 1, (NIL, NIL));
        }
        self.0[key] = (list.tail, NIL);
        match list.tail {
            NIL => list.head = key,
            tail => self.0[tail].1 = key,
        }
        list.tail = key;
        list.len += 1;
    }

    #[inline]
    pub fn unlink(&mut self, list: &mut List, key: usize) {
        let (before, after) = self.0[key];
        match before {
            NIL => list.head = after,
            _ => self.0[before].1 = after,
        }
        match after {
            NIL => list.tail = before,
            _ => self.0[after].0 = before,
        }
        list.len -= 1;
    }

    #[inline]
    pub fn keys(&self, list: &List) -> impl Iterator<Item = usize> + use<'_> {
        std::iter::successors(list.first(), |&key| {
            Some(self.0[key].1).filter(|&next| next != NIL)
        })
    }
}

/// Values that are each on at most one list.
pub struct Arena<T> {
    pub items: Slab<T>,
    pub threads: Threads,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self {
            items: Slab::new(),
            threads: Threads::default(),
        }
    }
}

impl<T> Arena<T> {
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
        self.threads.keys(list).map(|key| (key, &self.items[key]))
    }

    /// The keys of a list, for loops that change it.
    pub fn keys(&self, list: &List) -> Vec<usize> {
        self.threads.keys(list).collect()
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
