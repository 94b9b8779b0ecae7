//! The table behind an address vector, private or shared between processes by name.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::{Buf, BufMut};

use crate::addr::{self, Addr};
use crate::error::{Errno, Result};
use crate::os::shm::{Locked, Shared};

#[derive(Clone, Copy, Debug, Default)]
pub struct InsertOptions {
    pub user_id: Option<u64>,
    pub firewalled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AvEntry {
    pub addr: SocketAddr,
    pub firewalled: bool,
}

#[derive(Debug, Default)]
pub struct AvTable {
    /// The table itself if it is private, and otherwise this process's copy.
    state: Mutex<State>,
    generation: AtomicU64,
    named: Option<Named>,
}

#[derive(Debug)]
struct Named {
    /// One record per index. Its counter is the generation.
    file: Shared,
    read_only: bool,
    indexes: Vec<u64>,
}

impl AvTable {
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens the table that this user's processes share under `name`. A read-only open of one that
    /// does not exist gives `FI_ENOENT`, and changing a read-only one `FI_EACCES`.
    pub fn named(name: &str, read_only: bool, count: usize) -> Result<Self> {
        let file = Shared::open(&format!("av.{name}"), !read_only)?;
        let mut state = State::default();
        state.catch_up(&file, &file.lock()?)?;
        let count = count.max(state.slots.len()).max(1024);
        let mut indexes = Vec::new();
        indexes.try_reserve_exact(count)?;
        indexes.extend(0..count as u64);
        Ok(Self {
            state: Mutex::new(state),
            generation: AtomicU64::new(0),
            named: Some(Named {
                file,
                read_only,
                indexes,
            }),
        })
    }

    /// For `fi_av_attr::map_addr`: programs read the `fi_addr_t` of the n-th address that another
    /// process inserted from an array there. Zero for a private table.
    pub fn map_addr(&self) -> usize {
        self.named
            .as_ref()
            .map_or(0, |named| named.indexes.as_ptr() as usize)
    }

    /// Changes with every change to the table, in any process. Read it before what it guards.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.counter().load(Ordering::Acquire)
    }

    /// Takes the lowest free index, or another reference to the index that `addr` already has.
    pub fn insert(&self, addr: SocketAddr, options: InsertOptions) -> Result<u64> {
        self.writable()?;
        self.change(|state| {
            let index = state.find(addr.into()).unwrap_or_else(|| state.vacant());
            let mut slot = state.get(index).unwrap_or(Slot {
                entry: AvEntry {
                    addr,
                    firewalled: false,
                },
                source: index,
                references: 0,
            });
            slot.references += 1;
            slot.entry.firewalled |= options.firewalled;
            slot.source = options.user_id.unwrap_or(slot.source);
            Ok((index, Some(slot), index))
        })
    }

    /// Drops one reference, and gives the address if it was the last.
    pub fn remove(&self, index: u64) -> Result<Option<SocketAddr>> {
        self.writable()?;
        self.change(|state| {
            let mut slot = state.get(index).ok_or(Errno::INVAL)?;
            slot.references -= 1;
            Ok(match slot.references {
                0 => (index, None, Some(slot.entry.addr)),
                _ => (index, Some(slot), None),
            })
        })
    }

    #[inline]
    pub fn get(&self, index: u64) -> Option<AvEntry> {
        Some(self.current().get(index)?.entry)
    }

    /// The index of `addr`.
    pub fn find(&self, addr: Addr) -> Option<u64> {
        self.current().find(addr)
    }

    /// What completions report as the source: the user's identifier, or else the index.
    pub fn source(&self, addr: Addr) -> Option<u64> {
        let state = self.current();
        Some(state.get(state.find(addr)?)?.source)
    }

    pub fn set_user_id(&self, index: u64, source: u64) -> Result<()> {
        self.writable()?;
        self.change(|state| {
            let slot = state.get(index).ok_or(Errno::INVAL)?;
            Ok((index, Some(Slot { source, ..slot }), ()))
        })
    }

    /// Notes that a peer cannot be dialled. Does nothing if it is not in the table.
    pub fn mark_firewalled(&self, addr: Addr) {
        let _ = self.change(|state| {
            let index = state.find(addr).ok_or(Errno::NOENT)?;
            let mut slot = state.get(index).ok_or(Errno::NOENT)?;
            slot.entry.firewalled = true;
            Ok((index, Some(slot), ()))
        });
    }

    fn counter(&self) -> &AtomicU64 {
        self.named
            .as_ref()
            .map_or(&self.generation, |named| named.file.counter())
    }

    fn writable(&self) -> Result<()> {
        match &self.named {
            Some(named) if named.read_only => Err(Errno::ACCES),
            _ => Ok(()),
        }
    }

    fn current(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(Named { file, .. }) = &self.named
            && state.generation != self.generation()
            && let Err(error) = file.lock().and_then(|locked| state.catch_up(file, &locked))
        {
            tracing::warn!("cannot read a shared address vector: {error}");
        }
        state
    }

    /// Stores the slot that `decide` gives for an index, and passes its third value on.
    fn change<T>(
        &self,
        decide: impl FnOnce(&State) -> Result<(u64, Option<Slot>, T)>,
    ) -> Result<T> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let mut locked = None;
        if let Some(Named { file, .. }) = &self.named {
            state.catch_up(file, locked.insert(file.lock()?))?;
        }
        let (index, slot, result) = decide(&state)?;
        if let Some(locked) = &locked {
            locked.write(index as usize * RECORD, &Slot::encode(slot))?;
        }
        state.put(index, slot);
        state.generation = self.counter().fetch_add(1, Ordering::Release) + 1;
        Ok(result)
    }
}

#[derive(Debug, Default)]
struct State {
    slots: Vec<Option<Slot>>,
    by_addr: foldhash::HashMap<Addr, u64>,
    free: BTreeSet<u64>,
    generation: u64,
}

impl State {
    fn get(&self, index: u64) -> Option<Slot> {
        *self.slots.get(index as usize)?
    }

    fn find(&self, addr: Addr) -> Option<u64> {
        self.by_addr.get(&addr).copied()
    }

    fn vacant(&self) -> u64 {
        self.free
            .first()
            .copied()
            .unwrap_or(self.slots.len() as u64)
    }

    /// `index` is at most one past the end.
    fn put(&mut self, index: u64, slot: Option<Slot>) {
        if index == self.slots.len() as u64 {
            self.slots.push(None);
        }
        if let Some(old) = std::mem::replace(&mut self.slots[index as usize], slot) {
            self.by_addr.remove(&old.entry.addr.into());
        }
        if let Some(new) = slot {
            self.by_addr.insert(new.entry.addr.into(), index);
            self.free.remove(&index);
        } else {
            self.free.insert(index);
        }
    }

    /// Reads the file again if another process has changed it.
    fn catch_up(&mut self, file: &Shared, locked: &Locked) -> Result<()> {
        let generation = file.counter().load(Ordering::Acquire);
        if generation != self.generation {
            let records = locked.read_all()?;
            *self = Self {
                generation,
                ..Self::default()
            };
            for (index, record) in (0..).zip(records.chunks_exact(RECORD)) {
                self.put(index, Slot::decode(record));
            }
        }
        Ok(())
    }
}

/// Bytes per index in a shared table. A free index is all zeros.
const RECORD: usize = 48;

#[derive(Clone, Copy, Debug)]
struct Slot {
    entry: AvEntry,
    source: u64,
    references: u64,
}

impl Slot {
    fn encode(slot: Option<Self>) -> [u8; RECORD] {
        let mut record = [0; RECORD];
        if let Some(slot) = slot {
            let mut rest = &mut record[..];
            rest.put_u64_ne(slot.references);
            rest.put_u64_ne(slot.source);
            rest.put_u8(slot.entry.firewalled.into());
            rest.put_slice(&addr::to_sockaddr(slot.entry.addr));
        }
        record
    }

    fn decode(mut record: &[u8]) -> Option<Self> {
        let (references, source) = (record.get_u64_ne(), record.get_u64_ne());
        let firewalled = record.get_u8() != 0;
        let entry = AvEntry {
            addr: addr::from_sockaddr(record).ok()?,
            firewalled,
        };
        (references > 0).then_some(Self {
            entry,
            source,
            references,
        })
    }
}
