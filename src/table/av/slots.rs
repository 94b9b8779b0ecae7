//! An address table in this process's memory, by index and by address.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;
use std::net::SocketAddr;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::addr::Addr;
use crate::error::{Errno, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AvEntry {
    pub addr: SocketAddr,
    /// The peer cannot be dialled.
    pub firewalled: bool,
}

/// The content of an index that is in use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot {
    pub entry: AvEntry,
    /// What completions report as the source address.
    pub source: u64,
    /// How many more inserts than removals the address has had.
    pub references: u64,
}

impl Slot {
    pub fn addr(&self) -> Addr {
        self.entry.addr.into()
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Cell {
    slot: Option<Slot>,
    /// Whether `free` has this index.
    listed: bool,
    /// This process knows that the peer is firewalled, but could not record it in the shared table.
    marked: bool,
}

impl Cell {
    fn addr(&self) -> Option<Addr> {
        self.slot.as_ref().map(Slot::addr)
    }
}

#[derive(Debug, Default)]
pub struct Slots {
    cells: Vec<Cell>,
    /// Every index in use, hashed by its address. A copy of a table that is changing meanwhile can
    /// have one address twice, so this is not a map.
    by_addr: HashTable<usize>,
    hasher: RandomState,
    /// Every free index, and some that are in use again. It has room for all indexes, so that
    /// removing an address never allocates.
    free: BinaryHeap<Reverse<usize>>,
    generation: u64,
}

impl Slots {
    /// The generation of the table up to which this copy has every change.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn set_generation(&mut self, generation: u64) {
        self.generation = generation;
    }

    /// One more than the highest index that was ever used.
    pub fn len(&self) -> u64 {
        self.cells.len() as u64
    }

    #[inline]
    pub fn get(&self, index: u64) -> Option<Slot> {
        let cell = self.cells.get(index as usize)?;
        let mut slot = cell.slot?;
        slot.entry.firewalled |= cell.marked;
        Some(slot)
    }

    pub fn find(&self, addr: Addr) -> Option<u64> {
        let holds = |&index: &usize| self.cells[index].addr() == Some(addr);
        let index = self.by_addr.find(self.hasher.hash_one(Some(addr)), holds)?;
        Some(*index as u64)
    }

    pub fn search(&self, addr: Addr) -> Option<(u64, Slot)> {
        let index = self.find(addr)?;
        Some((index, self.get(index)?))
    }

    /// The lowest index that is not in use.
    pub fn vacant(&mut self) -> u64 {
        while let Some(&Reverse(index)) = self.free.peek() {
            if self.cells[index].slot.is_none() {
                return index as u64;
            }
            self.cells[index].listed = false;
            self.free.pop();
        }
        self.len()
    }

    /// Treats `addr` as firewalled in this process, for as long as it stays at `index`.
    pub fn mark_locally(&mut self, index: u64, addr: Addr) {
        if let Some(cell) = self.cells.get_mut(index as usize) {
            cell.marked |= cell.addr() == Some(addr);
        }
    }

    pub fn is_marked(&self, index: u64, addr: Addr) -> bool {
        let cell = self.cells.get(index as usize);
        cell.is_some_and(|cell| cell.marked && cell.addr() == Some(addr))
    }

    /// Allocates whatever [`Self::put`] needs for the same arguments.
    pub fn reserve(&mut self, index: u64, slot: Option<Slot>) -> Result<()> {
        let Self { cells, hasher, .. } = self;
        if let Some(beyond) = (index as usize).checked_sub(cells.len()) {
            let more = beyond.saturating_add(1);
            cells.try_reserve(more)?;
            self.free
                .try_reserve(cells.len() + more - self.free.len())?;
        }
        let old = cells.get(index as usize).and_then(Cell::addr);
        if slot.is_some_and(|slot| Some(slot.addr()) != old) {
            let hash = |&index: &usize| hasher.hash_one(cells[index].addr());
            self.by_addr.try_reserve(1, hash).or(Err(Errno::NOMEM))?;
        }
        Ok(())
    }

    pub fn put(&mut self, index: u64, slot: Option<Slot>) {
        let index = index as usize;
        while self.cells.len() <= index {
            self.cells.push(Cell::default());
            if self.cells.len() <= index {
                self.list_as_free(self.cells.len() - 1);
            }
        }
        let Self { cells, hasher, .. } = self;
        let old = cells[index].addr();
        cells[index].slot = slot;
        if cells[index].addr() != old {
            cells[index].marked = false;
            if old.is_some()
                && let Ok(entry) = self
                    .by_addr
                    .find_entry(hasher.hash_one(old), |&i| i == index)
            {
                entry.remove();
            }
            if slot.is_some() {
                let hash = |&index: &usize| hasher.hash_one(cells[index].addr());
                self.by_addr.insert_unique(hash(&index), index, hash);
            }
        }
        if slot.is_none() {
            self.list_as_free(index);
        }
    }

    fn list_as_free(&mut self, index: usize) {
        if !std::mem::replace(&mut self.cells[index].listed, true) {
            self.free.push(Reverse(index));
        }
    }
}
