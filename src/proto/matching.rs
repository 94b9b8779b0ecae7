//! Finds the oldest receive for a message, and the oldest message for a receive.
//!
//! Receives that ignore the same tag bits, and either all or none of which name a source, form a
//! class. Within a class matching is equality, so each has a hash table. Programs use few classes;
//! beyond [`MAX_CLASSES`] the search is linear. Tables are filled on demand, so traffic that
//! matches in order hashes nothing.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::list::{Arena, List, Threads};
use crate::addr::Addr;

const MAX_CLASSES: usize = 8;
/// This many of the oldest messages are tried before a table is worth building.
const SCAN: usize = 8;

/// What a message is matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    pub source: Option<Addr>,
    pub tag: u64,
}

/// What a receive accepts.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    /// Without a source it accepts any.
    pub label: Label,
    pub ignore: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Class {
    ignore: u64,
    directed: bool,
}

impl Class {
    fn project(self, label: Label) -> Label {
        Label {
            source: label.source.filter(|_| self.directed),
            tag: label.tag & !self.ignore,
        }
    }
}

impl Pattern {
    fn class(self) -> Class {
        Class {
            ignore: self.ignore,
            directed: self.label.source.is_some(),
        }
    }

    #[inline(always)]
    pub fn matches(self, label: Label) -> bool {
        (self.label.tag ^ label.tag) & !self.ignore == 0
            && (self.label.source.is_none() || self.label.source == label.source)
    }
}

struct Table {
    class: Class,
    buckets: HashMap<Label, List>,
}

impl Table {
    #[inline]
    fn first(&self, label: Label) -> Option<usize> {
        if self.buckets.is_empty() {
            return None;
        }
        self.buckets.get(&self.class.project(label))?.first()
    }

    #[inline]
    fn push(&mut self, threads: &mut Threads, label: Label, key: usize) {
        threads.push(
            self.buckets.entry(self.class.project(label)).or_default(),
            key,
        );
    }

    #[inline]
    fn unlink(&mut self, threads: &mut Threads, label: Label, key: usize) {
        if let Entry::Occupied(mut bucket) = self.buckets.entry(self.class.project(label)) {
            threads.unlink(bucket.get_mut(), key);
            if bucket.get().is_empty() {
                bucket.remove();
            }
        }
    }
}

/// The table of `class`: its own, an empty one or a new one.
fn table_for(tables: &mut Vec<Table>, class: Class) -> Option<usize> {
    let own = tables.iter().position(|table| table.class == class);
    let index = own.or_else(|| tables.iter().position(|table| table.buckets.is_empty()));
    if let Some(index) = index {
        tables[index].class = class;
        return Some(index);
    }
    (tables.len() < MAX_CLASSES).then(|| {
        let buckets = HashMap::default();
        tables.push(Table { class, buckets });
        tables.len() - 1
    })
}

#[derive(Clone, Copy)]
enum Home {
    Fresh,
    Table(usize),
    Unclassed,
}

struct PostedEntry<T> {
    pattern: Pattern,
    serial: u64,
    home: Home,
    value: T,
}

/// Receives that wait for a message.
pub struct Posted<T> {
    entries: Arena<PostedEntry<T>>,
    tables: Vec<Table>,
    unclassed: List,
    /// Those that no message has passed over. They are newer than all others.
    fresh: List,
    serial: u64,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self {
            entries: Arena::default(),
            tables: Vec::new(),
            unclassed: List::default(),
            fresh: List::default(),
            serial: 0,
        }
    }
}

impl<T> Posted<T> {
    pub fn len(&self) -> usize {
        self.entries.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn push(&mut self, pattern: Pattern, value: T) {
        self.serial += 1;
        let entry = PostedEntry {
            pattern,
            serial: self.serial,
            home: Home::Fresh,
            value,
        };
        self.entries.push(&mut self.fresh, entry);
    }

    #[inline(always)]
    pub fn find(&mut self, label: Label) -> Option<usize> {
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

    fn file(&mut self, key: usize) {
        let (entry, threads) = (&mut self.entries.items[key], &mut self.entries.threads);
        threads.unlink(&mut self.fresh, key);
        let table = table_for(&mut self.tables, entry.pattern.class());
        entry.home = table.map_or(Home::Unclassed, Home::Table);
        match table {
            Some(table) => self.tables[table].push(threads, entry.pattern.label, key),
            None => threads.push(&mut self.unclassed, key),
        }
    }

    fn find_filed(&self, label: Label) -> Option<usize> {
        let unclassed = self
            .entries
            .iter(&self.unclassed)
            .find(|(_, entry)| entry.pattern.matches(label));
        let classed = self.tables.iter().filter_map(|table| table.first(label));
        classed
            .chain(unclassed.map(|(key, _)| key))
            .min_by_key(|&key| self.entries[key].serial)
    }

    /// The receives that `wanted` picks, oldest first.
    pub fn select(&self, wanted: impl Fn(&T) -> bool) -> Vec<usize> {
        let picked = self
            .entries
            .items
            .iter()
            .filter(|(_, entry)| wanted(&entry.value));
        let mut keys: Vec<usize> = picked.map(|(key, _)| key).collect();
        keys.sort_by_key(|&key| self.entries[key].serial);
        keys
    }

    pub fn get_mut(&mut self, key: usize) -> &mut T {
        &mut self.entries[key].value
    }

    pub fn remove(&mut self, key: usize) -> T {
        self.unlink(key);
        self.entries.items.remove(key).value
    }

    /// Cheaper than [`Self::remove`], since the value does not move.
    #[inline(always)]
    pub fn discard(&mut self, key: usize) {
        self.unlink(key);
        self.entries.items.try_remove(key);
    }

    #[inline(always)]
    fn unlink(&mut self, key: usize) {
        let (entry, threads) = (&self.entries.items[key], &mut self.entries.threads);
        match entry.home {
            Home::Fresh => threads.unlink(&mut self.fresh, key),
            Home::Table(table) => self.tables[table].unlink(threads, entry.pattern.label, key),
            Home::Unclassed => threads.unlink(&mut self.unclassed, key),
        }
    }
}

struct UnexpectedEntry<T> {
    /// `None` once it is hidden.
    label: Option<Label>,
    value: T,
}

/// Messages that wait for a receive. A table that is not empty holds all that are not hidden.
pub struct Unexpected<T> {
    entries: Arena<UnexpectedEntry<T>>,
    arrivals: List,
    tables: Vec<Table>,
    threads: [Threads; MAX_CLASSES],
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self {
            entries: Arena::default(),
            arrivals: List::default(),
            tables: Vec::new(),
            threads: Default::default(),
        }
    }
}

impl<T> Unexpected<T> {
    pub fn len(&self) -> usize {
        self.entries.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.entries
            .items
            .iter()
            .map(|(key, entry)| (key, &entry.value))
    }

    fn tables_in_use(&mut self) -> impl Iterator<Item = (&mut Table, &mut Threads)> {
        let all = self.tables.iter_mut().zip(&mut self.threads);
        all.filter(|(table, _)| !table.buckets.is_empty())
    }

    pub fn push(&mut self, label: Label, value: T) -> usize {
        let entry = UnexpectedEntry {
            label: Some(label),
            value,
        };
        let key = self.entries.push(&mut self.arrivals, entry);
        self.tables_in_use()
            .for_each(|(table, threads)| table.push(threads, label, key));
        key
    }

    #[inline]
    pub fn find(&mut self, pattern: Pattern) -> Option<usize> {
        let entries = &self.entries;
        let arrivals = || {
            entries
                .iter(&self.arrivals)
                .filter_map(|(key, entry)| Some((key, entry.label?)))
        };
        let scan = |limit| {
            arrivals()
                .take(limit)
                .find(|&(_, label)| pattern.matches(label))
                .map(|(key, _)| key)
        };
        let oldest = scan(SCAN);
        if oldest.is_some() || self.arrivals.len() <= SCAN {
            return oldest;
        }
        let Some(index) = table_for(&mut self.tables, pattern.class()) else {
            return scan(usize::MAX);
        };
        let table = &mut self.tables[index];
        if table.buckets.is_empty() {
            arrivals().for_each(|(key, label)| table.push(&mut self.threads[index], label, key));
        }
        table.first(pattern.label)
    }

    pub fn get_mut(&mut self, key: usize) -> &mut T {
        &mut self.entries[key].value
    }

    /// Keeps a message from matching again.
    pub fn hide(&mut self, key: usize) {
        if let Some(label) = self.entries[key].label.take() {
            self.entries.threads.unlink(&mut self.arrivals, key);
            self.tables_in_use()
                .for_each(|(table, threads)| table.unlink(threads, label, key));
        }
    }

    pub fn is_hidden(&self, key: usize) -> bool {
        self.entries[key].label.is_none()
    }

    pub fn remove(&mut self, key: usize) -> T {
        self.hide(key);
        self.entries.items.remove(key).value
    }
}
