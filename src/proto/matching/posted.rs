//! Receives that wait for a message.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::label::{Class, Label, MAX_CLASSES, Pattern};
use crate::addr::Addr;
use crate::error::Result;
use crate::list::{Arena, List};
use crate::proto::index::{self, ByContext, Cancellable};
use crate::proto::keys::PostedKey;

struct Table {
    class: Class,
    buckets: HashMap<Label, List<PostedKey>>,
}

impl Table {
    #[inline]
    fn first(&self, label: Label) -> Option<PostedKey> {
        if self.buckets.is_empty() {
            return None;
        }
        self.buckets.get(&self.class.project(label))?.first()
    }

    #[inline]
    fn unlink<T>(&mut self, entries: &mut Arena<PostedKey, T>, label: Label, key: PostedKey) {
        if let Entry::Occupied(mut bucket) = self.buckets.entry(self.class.project(label)) {
            entries.unlink(bucket.get_mut(), key);
            if bucket.get().is_empty() {
                bucket.remove();
            }
        }
    }
}

/// The table of `class`, with room for one more label: its own, an empty one or a new one.
fn table_for(tables: &mut Vec<Table>, class: Class) -> Option<usize> {
    let own = tables.iter().position(|table| table.class == class);
    let free = || tables.iter().position(|table| table.buckets.is_empty());
    let index = own.or_else(free).unwrap_or(tables.len());
    if index == tables.len() && index < MAX_CLASSES {
        let buckets = HashMap::default();
        tables.push(Table { class, buckets });
    }
    let table = tables.get_mut(index)?;
    table.class = class;
    table.buckets.try_reserve(1).ok().map(|()| index)
}

/// The list that a receive is on.
#[derive(Clone, Copy)]
enum Filed {
    Fresh,
    Table(u8),
    Unclassed,
}

struct Receive<T> {
    pattern: Pattern,
    serial: u64,
    context: usize,
    filed: Filed,
    value: T,
}

impl<T> Cancellable for Receive<T> {
    fn context(&self) -> usize {
        self.context
    }

    fn serial(&self) -> u64 {
        self.serial
    }
}

pub struct Posted<T> {
    entries: Arena<PostedKey, Receive<T>>,
    tables: Vec<Table>,
    unclassed: List<PostedKey>,
    /// The receives that no message has passed over. They are newer than all others, and in no table.
    fresh: List<PostedKey>,
    by_context: ByContext<PostedKey>,
    serial: u64,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self {
            entries: Arena::default(),
            tables: Vec::new(),
            unclassed: List::default(),
            fresh: List::default(),
            by_context: ByContext::default(),
            serial: 0,
        }
    }
}

impl<T> Posted<T> {
    pub fn len(&self) -> usize {
        self.entries.slab().len()
    }

    /// Makes room for one more.
    #[inline(always)]
    pub fn reserve(&mut self) -> Result<()> {
        self.entries.reserve(1)
    }

    /// `make` lets the compiler build the value in place.
    #[inline(always)]
    pub fn push(&mut self, pattern: Pattern, context: usize, make: impl FnOnce() -> T) {
        self.serial += 1;
        let key = self.entries.insert_with(
            #[inline(always)]
            || Receive {
                pattern,
                serial: self.serial,
                context,
                filed: Filed::Fresh,
                value: make(),
            },
        );
        self.entries.link(&mut self.fresh, key);
        self.by_context.inserted(context, key);
    }

    #[inline(always)]
    pub fn find(&mut self, label: Label) -> Option<PostedKey> {
        if self.fresh.len() < self.len()
            && let Some(key) = self.find_filed(label)
        {
            return Some(key);
        }
        loop {
            let key = self.fresh.first()?;
            if self.entries[key].pattern.matches(label) {
                return Some(key);
            }
            self.file(key);
        }
    }

    /// Moves a fresh receive into the table of its class.
    fn file(&mut self, key: PostedKey) {
        self.entries.unlink(&mut self.fresh, key);
        let entry = &mut self.entries[key];
        let class = entry.pattern.class();
        let table = table_for(&mut self.tables, class);
        entry.filed = table.map_or(Filed::Unclassed, |index| Filed::Table(index as u8));
        let label = class.project(entry.pattern.label);
        let list = match table {
            Some(table) => self.tables[table].buckets.entry(label).or_default(),
            None => &mut self.unclassed,
        };
        self.entries.link(list, key);
    }

    fn find_filed(&self, label: Label) -> Option<PostedKey> {
        let unclassed = self
            .entries
            .iter(&self.unclassed)
            .find(|(_, entry)| entry.pattern.matches(label));
        let classed = self.tables.iter().filter_map(|table| table.first(label));
        classed
            .chain(unclassed.map(|(key, _)| key))
            .min_by_key(|&key| self.entries[key].serial)
    }

    /// The oldest receive with `context`.
    pub fn find_context(&mut self, context: usize) -> Option<PostedKey> {
        self.by_context.find(self.entries.slab(), context, |_| true)
    }

    /// Hands every receive to `take`: oldest first, if there is the memory to sort them.
    pub fn drain(mut self, mut take: impl FnMut(T)) {
        for key in index::by_age(self.entries.slab()).unwrap_or_default() {
            take(self.entries.remove(key).value);
        }
        let mut last = None;
        while let Some(key) = self.entries.slab().next_key(last) {
            take(self.entries.remove(key).value);
            last = Some(key);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.entries.slab().iter().map(|(_, entry)| &entry.value)
    }

    /// The receives that take only messages from `source`, oldest first.
    pub fn directed_at(&self, source: Addr) -> Vec<PostedKey> {
        let all = self.entries.slab().iter();
        let directed = all.filter(|(_, entry)| entry.pattern.label.source == Some(source));
        let mut keys: Vec<_> = directed.map(|(key, _)| key).collect();
        keys.sort_unstable_by_key(|&key| self.entries[key].serial);
        keys
    }

    /// Removes the receives that `keep` does not want.
    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        let mut last = None;
        while let Some(key) = self.entries.slab().next_key(last) {
            if !keep(&self.entries[key].value) {
                self.discard(key);
            }
            last = Some(key);
        }
    }

    pub fn get_mut(&mut self, key: PostedKey) -> &mut T {
        &mut self.entries[key].value
    }

    #[inline(always)]
    pub fn remove(&mut self, key: PostedKey) -> T {
        self.unfile(key);
        self.entries.remove(key).value
    }

    #[inline(always)]
    pub fn discard(&mut self, key: PostedKey) {
        self.unfile(key);
        self.entries.discard(key);
    }

    #[inline(always)]
    fn unfile(&mut self, key: PostedKey) {
        let entry = &self.entries[key];
        self.by_context.removed(entry.context, key);
        match entry.filed {
            Filed::Fresh => self.entries.unlink(&mut self.fresh, key),
            Filed::Table(table) => {
                let label = entry.pattern.label;
                self.tables[usize::from(table)].unlink(&mut self.entries, label, key);
            }
            Filed::Unclassed => self.entries.unlink(&mut self.unclassed, key),
        }
    }
}
