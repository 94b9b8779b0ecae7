//! The array 0, 1, 2, … at an address that never changes, which any process can lengthen for all.
//!
//! Its front is private memory. The rest maps a shared file far beyond the file's end, which costs
//! only address space, so what one process appends is there for the others without a call.

use std::ffi::c_void;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use super::Shared;
use crate::error::{Errno, Result};

const ITEM: u64 = size_of::<u64>() as u64;
/// Every process has this many items in its front, so the file need not.
const LEAST_FRONT: u64 = 1024;
/// The file grows by this many items at a time.
const CHUNK: usize = 512;
/// The most bytes that are mapped beyond the items that are known.
const AHEAD: u64 = 128 << 20;
/// Arrays start this many bytes apart, which is room for 2³¹ items.
const SPACING: u64 = 16 << 30;

#[derive(Debug)]
pub struct IndexArray {
    address: u64,
    /// In bytes.
    mapped: u64,
    /// When this many bytes are in use, it maps ahead again.
    review_at: u64,
    /// The file has at least this many items.
    stored: u64,
    /// Something else is mapped behind it.
    hemmed_in: bool,
}

impl IndexArray {
    /// The array leaves this many bytes of the file to its owner.
    pub const START: u64 = Self::OFFSET - super::HEADER as u64;
    /// Where item 0 would be in the file. It is a multiple of every page size.
    const OFFSET: u64 = 1 << 20;

    /// At least `count` items are there from the start, whatever the file has.
    pub fn map(file: &Shared, count: u64) -> Result<Self> {
        let front = count.max(LEAST_FRONT).checked_mul(ITEM);
        let front = front.and_then(|bytes| bytes.checked_next_multiple_of(page_size()));
        let front = front.ok_or(Errno::NOMEM)?;
        let mut array = Self {
            address: map_apart(file.header as u64, front)?,
            mapped: front,
            review_at: 0,
            stored: LEAST_FRONT,
            hemmed_in: false,
        };
        for index in 0..front / ITEM {
            // SAFETY: it is within the new mapping, which is writable and which nobody else knows.
            unsafe { (array.address as *mut u64).add(index as usize).write(index) };
        }
        array.cover(file, front)?;
        Ok(array)
    }

    pub fn address(&self) -> usize {
        self.address as usize
    }

    /// Makes it at least `len` items long. Processes need not take turns, since all write the same.
    pub fn extend(&mut self, file: &Shared, len: u64) -> Result<()> {
        self.cover(file, len * ITEM)?;
        if len > self.stored {
            let size = file.file.metadata()?.len();
            self.stored = self.stored.max(size.saturating_sub(Self::OFFSET) / ITEM);
        }
        while len > self.stored {
            let items: [_; CHUNK] = std::array::from_fn(|i| (self.stored + i as u64).to_ne_bytes());
            let offset = Self::OFFSET + self.stored * ITEM;
            file.file.write_all_at(items.as_flattened(), offset)?;
            self.stored += CHUNK as u64;
        }
        Ok(())
    }

    /// Maps `needed` bytes, and more if there is address space to spare.
    fn cover(&mut self, file: &Shared, needed: u64) -> Result<()> {
        if self.hemmed_in {
            return Ok(());
        }
        if needed >= self.review_at {
            let spare = spare_space();
            let _ = self.grow(file, needed + spare);
            self.review_at = needed + spare / 2;
        }
        match self.grow(file, needed) {
            Err(Errno(libc::EEXIST)) => {
                let len = self.mapped / ITEM;
                tracing::warn!("the array at map_addr cannot grow beyond {len} addresses");
                self.hemmed_in = true;
                Ok(())
            }
            result => result,
        }
    }

    fn grow(&mut self, file: &Shared, size: u64) -> Result<()> {
        let Some(more) = size.checked_sub(self.mapped).filter(|&more| more > 0) else {
            return Ok(());
        };
        let more = more.next_multiple_of(page_size());
        let end = self.address + self.mapped;
        let backing = (file.file.as_raw_fd(), Self::OFFSET + self.mapped);
        let found = map(end, more, Some(backing))?;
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

/// Private memory with free addresses behind it. The kernel fills the address space from where
/// `neighbour` is, so half way down it stays empty.
fn map_apart(neighbour: u64, size: u64) -> Result<u64> {
    for place in (1..neighbour / 2 / SPACING).rev().take(1024) {
        match map(place * SPACING, size, None)? {
            found if found == place * SPACING => return Ok(found),
            found => unmap(found, size),
        }
    }
    map(0, size, None)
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

/// At `hint` if that is free: part of a file for reading, or else private memory.
fn map(hint: u64, size: u64, file: Option<(i32, u64)>) -> Result<u64> {
    let (access, flags) = match file {
        Some(_) => (libc::PROT_READ, libc::MAP_SHARED),
        None => (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        ),
    };
    let (hint, (fd, offset)) = (hint as *mut c_void, file.unwrap_or((-1, 0)));
    // SAFETY: without MAP_FIXED, a new mapping replaces nothing.
    match unsafe { libc::mmap(hint, size as usize, access, flags, fd, offset as i64) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error().into()),
        address => Ok(address as u64),
    }
}

fn unmap(address: u64, size: u64) {
    // SAFETY: this module passes only what it has mapped, and no reference points there.
    unsafe { libc::munmap(address as *mut c_void, size as usize) };
}

fn page_size() -> u64 {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}
