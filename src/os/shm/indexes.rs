//! The array 0, 1, 2, … at an address that never changes, which any process can lengthen for all.
//!
//! Its prefix is in private memory. The rest maps a shared file far beyond the file's end,
//! which costs only address space, so what one process appends appears in the others at once.

use std::ffi::c_void;
use std::os::unix::fs::FileExt;

use super::file::{HEADER, SharedFile};
use super::mapping::{READ_WRITE, map, page_size, unmap};
use crate::error::{Errno, Result};

const ITEM: u64 = size_of::<u64>() as u64;
/// The prefix has at least this many items, so the file does not store them.
const MIN_PREFIX: u64 = 1024;
/// The file grows by this many items at a time.
const CHUNK: usize = 512;
/// The most bytes that are mapped beyond the items that are known.
const AHEAD: u64 = 128 << 20;
/// Arrays start this many bytes apart, which is room for 2³¹ items.
const SPACING: u64 = 16 << 30;

#[derive(Debug)]
pub struct IndexArray {
    address: u64,
    /// How many bytes are mapped.
    mapped: u64,
    /// When this many bytes are in use, more are mapped in advance.
    map_ahead_at: u64,
    /// The file has at least this many items.
    stored: u64,
    /// It cannot grow, because something else is mapped right behind it.
    blocked: bool,
}

impl IndexArray {
    /// The array leaves this many bytes of the file to its owner.
    pub const START: u64 = Self::OFFSET - HEADER as u64;
    /// Where item 0 would be in the file. It is a multiple of every page size.
    const OFFSET: u64 = 1 << 20;

    /// Maps an array that has at least `count` items, whatever the file has.
    pub fn map(file: &SharedFile, count: u64) -> Result<Self> {
        let prefix = count.max(MIN_PREFIX).checked_mul(ITEM);
        let prefix = prefix.and_then(|bytes| bytes.checked_next_multiple_of(page_size()));
        let prefix = prefix.ok_or(Errno::NOMEM)?;
        let mut array = Self {
            address: map_apart(file.counter().as_ptr() as u64, prefix)?,
            mapped: prefix,
            map_ahead_at: 0,
            stored: MIN_PREFIX,
            blocked: false,
        };
        for index in 0..prefix / ITEM {
            // SAFETY: it is within the new mapping, which is writable and which nobody else knows.
            unsafe { (array.address as *mut u64).add(index as usize).write(index) };
        }
        array.cover(file, prefix)?;
        Ok(array)
    }

    pub fn address(&self) -> usize {
        self.address as usize
    }

    /// Makes it at least `len` items long. It needs no lock, since all processes write the same.
    pub fn extend(&mut self, file: &SharedFile, len: u64) -> Result<()> {
        self.cover(file, len * ITEM)?;
        if len > self.stored {
            let size = file.file().metadata()?.len();
            self.stored = self.stored.max(size.saturating_sub(Self::OFFSET) / ITEM);
        }
        while len > self.stored {
            let items: [_; CHUNK] = std::array::from_fn(|i| (self.stored + i as u64).to_ne_bytes());
            let offset = Self::OFFSET + self.stored * ITEM;
            file.file().write_all_at(items.as_flattened(), offset)?;
            self.stored += CHUNK as u64;
        }
        Ok(())
    }

    /// Maps `needed` bytes, and more if there is address space to spare.
    fn cover(&mut self, file: &SharedFile, needed: u64) -> Result<()> {
        if self.blocked {
            return Ok(());
        }
        if needed >= self.map_ahead_at {
            let spare = spare_space();
            let _ = self.grow(file, needed + spare);
            self.map_ahead_at = needed + spare / 2;
        }
        match self.grow(file, needed) {
            Err(Errno(libc::EEXIST)) => {
                let len = self.mapped / ITEM;
                tracing::warn!("the array at map_addr cannot grow beyond {len} addresses");
                self.blocked = true;
                Ok(())
            }
            result => result,
        }
    }

    /// Maps the file up to `size` bytes of the array. Gives `EEXIST` if the addresses are taken.
    fn grow(&mut self, file: &SharedFile, size: u64) -> Result<()> {
        let Some(more) = size.checked_sub(self.mapped).filter(|&more| more > 0) else {
            return Ok(());
        };
        let more = more.next_multiple_of(page_size());
        let end = self.address + self.mapped;
        let backing = (file.file(), Self::OFFSET + self.mapped);
        let found = map(end, more, libc::PROT_READ, Some(backing))?;
        if found != end {
            unmap(found, more);
            return Err(Errno(libc::EEXIST));
        }
        // SAFETY: this only keeps the mapping out of core dumps.
        unsafe { libc::madvise(end as *mut c_void, more as usize, libc::MADV_DONTDUMP) };
        self.mapped += more;
        Ok(())
    }
}

impl Drop for IndexArray {
    fn drop(&mut self) {
        unmap(self.address, self.mapped);
    }
}

/// Maps private memory with free addresses behind it. The kernel places mappings near `neighbour`,
/// an existing one, so the addresses below half of that tend to stay free.
fn map_apart(neighbour: u64, size: u64) -> Result<u64> {
    for place in (1..neighbour / 2 / SPACING).rev().take(1024) {
        match map(place * SPACING, size, READ_WRITE, None)? {
            found if found == place * SPACING => return Ok(found),
            found => unmap(found, size),
        }
    }
    map(0, size, READ_WRITE, None)
}

/// How much address space an array may take before it has a use for it.
fn spare_space() -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: it writes one `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &raw mut limit) };
    (limit.rlim_cur / 1024).min(AHEAD)
}
