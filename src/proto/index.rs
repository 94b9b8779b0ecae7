//! Hash indexes over the keys of a slab, which are built when a search first needs them.

use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;

use foldhash::fast::RandomState;

use crate::error::Result;
use crate::slab::{Key, Slab};

const NIL: u32 = u32::MAX;

/// A hash table of 12 to 16 bytes for each key. It never grows: its owner drops it instead.
pub struct Index<K> {
    hasher: RandomState,
    /// The oldest key of each chain.
    heads: Vec<u32>,
    /// The keys before and after each key. A chain is a ring.
    rings: Vec<(u32, u32)>,
    key: PhantomData<K>,
}

fn filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    let mut all = Vec::new();
    all.try_reserve_exact(len)?;
    all.resize(len, value);
    Ok(all)
}

impl<K: Key> Index<K> {
    /// For keys below `capacity`.
    pub fn new(capacity: usize) -> Result<Self> {
        Ok(Self {
            hasher: RandomState::default(),
            heads: filled(NIL, capacity.next_power_of_two())?,
            rings: filled((NIL, NIL), capacity)?,
            key: PhantomData,
        })
    }

    pub fn capacity(&self) -> usize {
        self.rings.len()
    }

    fn chain(&self, name: impl Hash) -> usize {
        self.hasher.hash_one(name) as usize & (self.heads.len() - 1)
    }

    pub fn push(&mut self, name: impl Hash, key: K) {
        let key = key.index();
        let (chain, new) = (self.chain(name), key as u32);
        match self.heads[chain] {
            NIL => (self.heads[chain], self.rings[key]) = (new, (new, new)),
            head => {
                let tail = std::mem::replace(&mut self.rings[head as usize].0, new);
                self.rings[tail as usize].1 = new;
                self.rings[key] = (tail, head);
            }
        }
    }

    pub fn remove(&mut self, name: impl Hash, key: K) {
        let key = key.index();
        let (chain, (before, after)) = (self.chain(name), self.rings[key]);
        self.rings[before as usize].1 = after;
        self.rings[after as usize].0 = before;
        if self.heads[chain] == key as u32 {
            self.heads[chain] = if after == key as u32 { NIL } else { after };
        }
    }

    /// All keys that were pushed under `name`, oldest first, and a few others.
    pub fn candidates(&self, name: impl Hash) -> impl Iterator<Item = K> {
        let head = self.heads[self.chain(name)];
        let next = move |&key: &u32| Some(self.rings[key as usize].1).filter(|&key| key != head);
        let keys = std::iter::successors(Some(head).filter(|&head| head != NIL), next);
        keys.map(|key| K::from_index(key as usize))
    }
}

/// An operation that `fi_cancel` can name.
pub trait Cancellable {
    fn context(&self) -> usize;
    /// Counts up with each post.
    fn serial(&self) -> u64;
}

/// The keys of `slab`, oldest first.
pub fn by_age<K: Key, T: Cancellable>(slab: &Slab<K, T>) -> Result<Vec<K>> {
    let mut keys = Vec::new();
    keys.try_reserve_exact(slab.len())?;
    keys.extend(slab.iter().map(|(key, _)| key));
    keys.sort_unstable_by_key(|&key| slab[key].serial());
    Ok(keys)
}

/// Finds the operations of one slab by their contexts. It costs nothing until the first search.
pub struct ByContext<K> {
    /// With the number of operations since the last search.
    index: Option<Box<(Index<K>, usize)>>,
}

impl<K> Default for ByContext<K> {
    fn default() -> Self {
        Self { index: None }
    }
}

impl<K: Key> ByContext<K> {
    #[inline(always)]
    pub fn inserted(&mut self, context: usize, key: K) {
        if let Some((index, idle)) = self.index.as_deref_mut() {
            *idle += 1;
            // Once its upkeep has cost as much as a rebuild, an unused index is dropped.
            if key.index().max(*idle) < index.capacity() {
                index.push(context, key);
            } else {
                self.index = None;
            }
        }
    }

    #[inline(always)]
    pub fn removed(&mut self, context: usize, key: K) {
        if let Some((index, _)) = self.index.as_deref_mut() {
            index.remove(context, key);
        }
    }

    /// The oldest operation with `context` that is `wanted`.
    pub fn find<T: Cancellable>(
        &mut self,
        slab: &Slab<K, T>,
        context: usize,
        wanted: impl Fn(&T) -> bool,
    ) -> Option<K> {
        let is_it = |&key: &K| slab[key].context() == context && wanted(&slab[key]);
        if self.index.is_none() && !slab.is_empty() {
            self.index = Self::build(slab).ok().map(|index| Box::new((index, 0)));
        }
        let Some((index, idle)) = self.index.as_deref_mut() else {
            // A program that is out of memory must still be able to cancel.
            let found = slab.iter().map(|(key, _)| key).filter(is_it);
            return found.min_by_key(|&key| slab[key].serial());
        };
        *idle = 0;
        index.candidates(context).find(is_it)
    }

    fn build<T: Cancellable>(slab: &Slab<K, T>) -> Result<Index<K>> {
        let mut index = Index::new(slab.capacity())?;
        for key in by_age(slab)? {
            index.push(slab[key].context(), key);
        }
        Ok(index)
    }
}
