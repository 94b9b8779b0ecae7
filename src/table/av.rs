//! The table behind an address vector, private or shared between processes by name.
//!
//! Only the application's own changes to a named table wait for another process. Look-ups never
//! take the file lock, and nobody waits for that lock while holding one that look-ups need.

mod named;
mod slots;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::lock::lock;
use named::{Named, WriteGuard};
pub use slots::AvEntry;
use slots::{Slot, Slots};

#[derive(Clone, Copy, Debug, Default)]
pub struct InsertOptions {
    pub user_id: Option<u64>,
    pub firewalled: bool,
}

#[derive(Debug, Default)]
pub struct AvTable {
    /// The table itself if it is private, and otherwise this process's copy.
    slots: Mutex<Slots>,
    generation: AtomicU64,
    named: Option<Named>,
}

/// A change to the table: an index, its new content, and a result for the caller.
type Change<T> = Result<(u64, Option<Slot>, T)>;

impl AvTable {
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens the table that this user's processes share under `name`. A read-only open of one that
    /// does not exist gives `FI_ENOENT`, and changing a read-only one `FI_EACCES`.
    pub fn named(name: &str, read_only: bool, count: usize) -> Result<Self> {
        let named = Named::open(name, read_only, count)?;
        let mut slots = Slots::default();
        named.reread(&mut slots)?;
        Ok(Self {
            slots: Mutex::new(slots),
            generation: AtomicU64::new(0),
            named: Some(named),
        })
    }

    /// For `fi_av_attr::map_addr`: programs read the `fi_addr_t` of the n-th address that another
    /// process inserted from an array there. Zero for a private table.
    pub fn map_addr(&self) -> usize {
        self.named.as_ref().map_or(0, Named::map_addr)
    }

    /// A number that changes whenever any process changes the table. To cache a look-up, read this
    /// first.
    #[inline]
    pub fn generation(&self) -> u64 {
        match &self.named {
            Some(named) => named.generation(),
            None => self.generation.load(Ordering::Acquire),
        }
    }

    /// Stores `addr` at the lowest free index, or adds a reference to the index that it has.
    pub fn insert(&self, addr: SocketAddr, options: InsertOptions) -> Result<u64> {
        self.change(|slots| {
            let index = slots.find(addr.into()).unwrap_or_else(|| slots.vacant());
            let mut slot = slots.get(index).unwrap_or(Slot {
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

    /// Drops one reference, and returns the address if it was the last.
    pub fn remove(&self, index: u64) -> Result<Option<SocketAddr>> {
        self.change(|slots| {
            let mut slot = slots.get(index).ok_or(Errno::INVAL)?;
            slot.references -= 1;
            Ok(match slot.references {
                0 => (index, None, Some(slot.entry.addr)),
                _ => (index, Some(slot), None),
            })
        })
    }

    #[inline(always)]
    pub fn get(&self, index: u64) -> Option<AvEntry> {
        let mut slots = lock(&self.slots);
        match &self.named {
            Some(named) => Some(named.get(&mut slots, index)?.entry),
            None => Some(slots.get(index)?.entry),
        }
    }

    /// A number above every index that is in use.
    pub fn extent(&self) -> Result<u64> {
        let mut slots = lock(&self.slots);
        if let Some(named) = &self.named {
            named.reread(&mut slots)?;
        }
        Ok(slots.len())
    }

    /// The index of `addr`.
    pub fn find(&self, addr: Addr) -> Option<u64> {
        Some(self.search(&mut lock(&self.slots), addr)?.0)
    }

    /// What completions report as the source: the user's identifier, or else the index.
    pub fn source(&self, addr: Addr) -> Option<u64> {
        Some(self.search(&mut lock(&self.slots), addr)?.1.source)
    }

    pub fn set_user_id(&self, index: u64, source: u64) -> Result<()> {
        self.change(|slots| {
            let slot = slots.get(index).ok_or(Errno::INVAL)?;
            Ok((index, Some(Slot { source, ..slot }), ()))
        })
    }

    /// Notes that a peer cannot be dialled. Does nothing if it is not in the table. Other processes
    /// learn of it unless the table is being changed just then.
    pub fn mark_firewalled(&self, addr: Addr) {
        let found = self.search(&mut lock(&self.slots), addr);
        let Some((index, _)) = found.filter(|(_, slot)| !slot.entry.firewalled) else {
            return;
        };
        let mark = |slots: &mut Slots| {
            let (index, mut slot) = slots.search(addr).ok_or(Errno::NOENT)?;
            slot.entry.firewalled = true;
            Ok((index, Some(slot), ()))
        };
        let Some(named) = &self.named else {
            let _ = self.store(None, mark);
            return;
        };
        let stored = (named.try_write_lock()).map(|guard| self.store(Some(&guard), mark));
        if stored != Some(Ok(())) {
            lock(&self.slots).mark_locally(index, addr);
        }
    }

    fn search(&self, slots: &mut Slots, addr: Addr) -> Option<(u64, Slot)> {
        match &self.named {
            Some(named) => named.search(slots, addr),
            None => slots.search(addr),
        }
    }

    /// Makes a change for the application, after waiting for other writers of a named table.
    fn change<T>(&self, decide: impl FnOnce(&mut Slots) -> Change<T>) -> Result<T> {
        let guard = self.named.as_ref().map(Named::write_lock).transpose()?;
        self.store(guard.as_ref(), decide)
    }

    /// Makes the change that `decide` returns, or none on failure. A named table needs `guard`.
    fn store<T>(
        &self,
        guard: Option<&WriteGuard<'_>>,
        decide: impl FnOnce(&mut Slots) -> Change<T>,
    ) -> Result<T> {
        let mut slots = lock(&self.slots);
        if let Some(guard) = guard {
            guard.catch_up(&mut slots)?;
        }
        let (index, slot, result) = decide(&mut slots)?;
        slots.reserve(index, slot)?;
        let generation = match guard {
            Some(guard) => guard.write(index, slot)?,
            None => self.generation.fetch_add(1, Ordering::Release) + 1,
        };
        slots.put(index, slot);
        slots.set_generation(generation);
        Ok(result)
    }
}
