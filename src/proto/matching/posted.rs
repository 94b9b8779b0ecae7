//! Receives that wait for a message.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::label::{Class, Label, MAX_CLASSES, Pattern};
use crate::error::Result;
use crate::proto::index::{self, ByContext, Cancellable};
use crate::proto::list::{Arena, List, Threads};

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
    fn unlink(&mut self, threads: &mut Threads, label: Label, key: usize) {
        if let Entry::Occupied(mut bucket) = self.buckets.entry(self.class.project(label)) {
            threads.unlink(bucket.get_mut(), key);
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
    entries: Arena<Receive<T>>,
    tables: Vec<Table>,
    unclassed: List,
    /// Those that no message has passed over. They are newer than all others.
    fresh: List,
    by_context: ByContext,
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
        self.entries.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Makes room for one more.
    #[inline(always)]
    pub fn reserve(&mut self) -> Result<()> {
        self.entries.reserve(1)
    }

    #[inline(always)]
    pub fn push(&mut self, pattern: Pattern, context: usize, value: T) {
        self.serial += 1;
        let entry = Receive {
            pattern,
            serial: self.serial,
            context,
            filed: Filed::Fresh,
            value,
        };
        let key = self.entries.push(&mut self.fresh, entry);
        self.by_context.inserted(context, key);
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
        let class = entry.pattern.class();
        let table = table_for(&mut self.tables, class);
        entry.filed = table.map_or(Filed::Unclassed, |index| Filed::Table(index as u8));
        let label = class.project(entry.pattern.label);
        let list = match table {
            Some(table) => self.tables[table].buckets.entry(label).or_default(),
            None => &mut self.unclassed,
        };
        threads.push(list, key);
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

    /// The oldest receive with `context`.
    pub fn find_context(&mut self, context: usize) -> Option<usize> {
        self.by_context.find(&self.entries.items, context, |_| true)
    }

    /// Hands every receive to `take`: oldest first, if there is the memory to sort them.
    pub fn drain(mut self, mut take: impl FnMut(T)) {
        let receives = &mut self.entries.items;
        let sorted = index::by_age(receives).unwrap_or_default();
        for key in sorted.into_iter().chain(0..receives.capacity()) {
            if let Some(receive) = receives.try_remove(key) {
                take(receive.value);
            }
        }
    }

    /// Removes the receives that `keep` does not want.
    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        let mut first = 0;
        while let Some(key) = self.entries.items.next_key(first) {
            if !keep(&self.entries[key].value) {
                self.remove(key);
            }
            first = key + 1;
        }
    }

    pub fn get_mut(&mut self, key: usize) -> &mut T {
        &mut self.entries[key].value
    }

    #[inline(always)]
    pub fn remove(&mut self, key: usize) -> T {
        let (entry, threads) = (&self.entries.items[key], &mut self.entries.threads);
        match entry.filed {
            Filed::Fresh => threads.unlink(&mut self.fresh, key),
            Filed::Table(table) => {
                self.tables[usize::from(table)].unlink(threads, entry.pattern.label, key);
            }
            Filed::Unclassed => threads.unlink(&mut self.unclassed, key),
        }
        self.by_context.removed(entry.context, key);
        self.entries.items.remove(key).value
    }
}
