//! Messages that wait for a receive.

use super::label::{Class, Label, MAX_CLASSES, Pattern};
use crate::error::Result;
use crate::list::{Arena, List};
use crate::proto::index::Index;
use crate::proto::keys::MessageKey;
use crate::slab::Key;

/// This many of the oldest messages are tried before a table is worth building.
const SCAN: usize = 8;
/// A table that this many arrivals and searches have not used may make way for another.
const STALE: usize = 1024;

/// Holds every message that is not hidden.
struct Table {
    class: Class,
    index: Index<MessageKey>,
    /// The clock at its last search.
    used: usize,
}

struct Message<T> {
    /// `None` once it is hidden.
    label: Option<Label>,
    value: T,
}

pub struct Unexpected<T> {
    entries: Arena<MessageKey, Message<T>>,
    arrivals: List<MessageKey>,
    tables: Vec<Table>,
    /// Counts arrivals, and searches that need a table.
    clock: usize,
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self {
            entries: Arena::default(),
            arrivals: List::default(),
            tables: Vec::new(),
            clock: 0,
        }
    }
}

impl<T> Unexpected<T> {
    pub fn len(&self) -> usize {
        self.entries.slab().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let all = self.entries.slab().iter();
        all.map(|(_, entry)| &entry.value)
    }

    /// The lowest key in use above `after`.
    pub fn next_key(&self, after: Option<MessageKey>) -> Option<MessageKey> {
        self.entries.slab().next_key(after)
    }

    /// Makes room for one more.
    pub fn reserve(&mut self) -> Result<()> {
        self.entries.reserve(1)
    }

    /// Frees what a backlog has left.
    pub fn shrink(&mut self) {
        self.entries.shrink();
        self.tables = Vec::new();
    }

    pub fn push(&mut self, label: Label, value: T) -> MessageKey {
        let entry = Message {
            label: Some(label),
            value,
        };
        let key = self.entries.push(&mut self.arrivals, entry);
        self.clock += 1;
        self.tables.retain_mut(|table| {
            // Once its upkeep has cost as much as a rebuild, an unused table is dropped.
            let keep = key.index().max(self.clock - table.used) < table.index.capacity();
            if keep {
                table.index.push(table.class.project(label), key);
            }
            keep
        });
        key
    }

    /// The oldest message for a receive. All tables together get room for at most `index_limit` keys.
    #[inline]
    pub fn find(&mut self, pattern: Pattern, index_limit: usize) -> Option<MessageKey> {
        let oldest = self.scan(pattern, SCAN);
        if oldest.is_some() || self.arrivals.len() <= SCAN {
            return oldest;
        }
        let class = pattern.class();
        let Some(table) = self.table_for(class, index_limit) else {
            return self.scan(pattern, usize::MAX);
        };
        let index = &self.tables[table].index;
        let mut candidates = index.candidates(class.project(pattern.label));
        candidates.find(|&key| {
            self.entries[key]
                .label
                .is_some_and(|label| pattern.matches(label))
        })
    }

    fn labels(&self) -> impl Iterator<Item = (MessageKey, Label)> {
        let all = self.entries.iter(&self.arrivals);
        all.filter_map(|(key, entry)| Some((key, entry.label?)))
    }

    #[inline]
    fn scan(&self, pattern: Pattern, limit: usize) -> Option<MessageKey> {
        let mut oldest = self.labels().take(limit);
        oldest.find_map(|(key, label)| pattern.matches(label).then_some(key))
    }

    fn table_for(&mut self, class: Class, index_limit: usize) -> Option<usize> {
        self.clock += 1;
        if let Some(own) = self.tables.iter().position(|table| table.class == class) {
            self.tables[own].used = self.clock;
            return Some(own);
        }
        let capacity = self.entries.slab().capacity();
        let most = (index_limit / capacity).clamp(1, MAX_CLASSES);
        if self.tables.len() >= most {
            self.tables.retain(|table| self.clock - table.used < STALE);
        }
        if self.tables.len() >= most {
            return None;
        }
        let (mut index, used) = (Index::new(capacity).ok()?, self.clock);
        for (key, label) in self.labels() {
            index.push(class.project(label), key);
        }
        self.tables.push(Table { class, index, used });
        Some(self.tables.len() - 1)
    }

    pub fn get_mut(&mut self, key: MessageKey) -> &mut T {
        &mut self.entries[key].value
    }

    /// Lets `change` give messages new labels. Returns those that it has, oldest first.
    pub fn relabel(&mut self, mut change: impl FnMut(&mut T) -> Option<Label>) -> Vec<MessageKey> {
        let (mut changed, mut cursor) = (Vec::new(), self.arrivals.cursor());
        while let Some(key) = cursor.next(&self.entries) {
            let entry = &mut self.entries[key];
            if let label @ Some(_) = change(&mut entry.value) {
                entry.label = label;
                changed.push(key);
                self.tables.clear();
            }
        }
        changed
    }

    /// Keeps a message from matching again.
    pub fn hide(&mut self, key: MessageKey) {
        if let Some(label) = self.entries[key].label.take() {
            self.entries.unlink(&mut self.arrivals, key);
            for table in &mut self.tables {
                table.index.remove(table.class.project(label), key);
            }
        }
    }

    pub fn is_hidden(&self, key: MessageKey) -> bool {
        self.entries[key].label.is_none()
    }

    pub fn remove(&mut self, key: MessageKey) -> T {
        self.hide(key);
        self.entries.remove(key).value
    }
}
