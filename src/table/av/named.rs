//! A named address table in shared memory, and how a process keeps its copy in step.
//!
//! | File | Content after the counter |
//! |---|---|
//! | `av.NAME` | One record per index. The counter is the generation |
//! | `aj.NAME` | The journal, which names the index of each recent change; then the index array |
//!
//! A writer locks the first file, writes a record and its journal entry, and advances the
//! generation. Readers take no lock. One may see a record that is being written, but then the
//! generation advances and it reads that record again.
//!
//! Release 75d9e51 shares `av.NAME` and does not know `aj.NAME`. It advances the generation
//! by one, so its changes can be told from those in the journal.

use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard};

use bytes::{Buf, BufMut};

use super::slots::{AvEntry, Slot, Slots};
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::os::shm::{FileLock, IndexArray, SharedFile};
use crate::os::sockaddr;

/// Bytes per index. A free index is all zeros.
const RECORD: usize = 48;
/// What a change that is in the journal adds to the generation.
const STEP: u64 = 1 << 16;
/// The journal is a ring of this many entries: the generation after a change, and its index.
const JOURNAL_ENTRIES: u64 = 60_000;
const ENTRY: usize = 16;
const _: () = assert!(JOURNAL_ENTRIES * ENTRY as u64 <= IndexArray::START);
/// Reading this many records in a row costs about as much as following one journal entry.
const RECORDS_PER_CHANGE: u64 = 32;

#[derive(Debug)]
pub struct Named {
    indexes: Mutex<IndexArray>,
    /// Closed before `records`, so that it never outlives the table that it describes.
    journal: SharedFile,
    records: SharedFile,
    /// Excludes other threads of this process, which the file lock does not.
    writer: Mutex<()>,
    read_only: bool,
}

/// Excludes all other writers, in any process, until it is dropped.
pub struct WriteGuard<'a> {
    named: &'a Named,
    _file: FileLock<'a>,
    _thread: MutexGuard<'a, ()>,
}

impl Named {
    pub fn open(name: &str, read_only: bool, count: usize) -> Result<Self> {
        let records = SharedFile::open(&format!("av.{name}"), !read_only)?;
        let journal = SharedFile::open(&format!("aj.{name}"), true)?;
        Ok(Self {
            indexes: Mutex::new(IndexArray::map(&journal, count as u64)?),
            journal,
            records,
            writer: Mutex::default(),
            read_only,
        })
    }

    pub fn map_addr(&self) -> usize {
        lock(&self.indexes).address()
    }

    #[inline]
    pub fn generation(&self) -> u64 {
        self.records.counter().load(Ordering::Acquire)
    }

    /// Waits for every other writer.
    pub fn write_lock(&self) -> Result<WriteGuard<'_>> {
        if self.read_only {
            return Err(Errno::ACCES);
        }
        Ok(WriteGuard {
            named: self,
            _thread: lock(&self.writer),
            _file: self.records.lock()?,
        })
    }

    /// Never waits, and works on a read-only table too, where the provider still marks firewalled
    /// peers.
    pub fn try_write_lock(&self) -> Option<WriteGuard<'_>> {
        let thread = self.writer.try_lock().ok()?;
        Some(WriteGuard {
            named: self,
            _file: self.records.try_lock()?,
            _thread: thread,
        })
    }

    #[inline(never)]
    pub fn get(&self, copy: &mut Slots, index: u64) -> Option<Slot> {
        match self.try_catch_up(copy) {
            Ok(true) => copy.get(index),
            _ => self.get_from_file(copy, index),
        }
    }

    pub fn search(&self, copy: &mut Slots, addr: Addr) -> Option<(u64, Slot)> {
        if self.try_catch_up(copy) == Ok(true) {
            return copy.search(addr);
        }
        // The copy is stale, but the address is probably still at the same index.
        if let Some(index) = copy.find(addr)
            && let Some(slot) = self.get_from_file(copy, index)
            && slot.addr() == addr
        {
            return Some((index, slot));
        }
        if self.reread(copy).is_ok() {
            return copy.search(addr);
        }
        // There is no memory for a copy.
        let mut found = None;
        let scanned = self.scan(|index, slot| {
            found = found.or(slot.filter(|slot| slot.addr() == addr).map(|s| (index, s)));
            Ok(())
        });
        scanned.inspect_err(report).ok().and(found)
    }

    /// Reads a record from the file, for when `copy` is stale.
    fn get_from_file(&self, copy: &Slots, index: u64) -> Option<Slot> {
        let mut slot = self.read(index).inspect_err(report).ok()??;
        slot.entry.firewalled |= copy.is_marked(index, slot.addr());
        Some(slot)
    }

    /// Brings `copy` up to date, unless that would take far more reads than there were changes.
    /// Returns whether it is up to date.
    fn try_catch_up(&self, copy: &mut Slots) -> Result<bool> {
        let generation = self.generation();
        let distance = generation.wrapping_sub(copy.generation());
        if distance == 0 {
            return Ok(true);
        }
        let len = self.records.size()? / RECORD as u64;
        self.extend_indexes(len)?;
        let (journalled, others) = (distance / STEP, distance % STEP);
        if len <= (journalled + others) * RECORDS_PER_CHANGE {
            return self.reread(copy).map(|()| true);
        }
        if others > 0 {
            return Ok(false);
        }
        while copy.generation() != generation {
            let next = copy.generation().wrapping_add(STEP);
            let Some(index) = self.changed_index(next)? else {
                return Ok(false);
            };
            update(copy, index, self.read(index)?)?;
            copy.set_generation(next);
        }
        Ok(true)
    }

    /// Brings `copy` up to date by reading every record.
    pub fn reread(&self, copy: &mut Slots) -> Result<()> {
        let generation = self.generation();
        self.scan(|index, slot| update(copy, index, slot))?;
        self.extend_indexes(copy.len())?;
        copy.set_generation(generation);
        Ok(())
    }

    /// Makes the array at `map_addr` at least `len` items long.
    fn extend_indexes(&self, len: u64) -> Result<()> {
        lock(&self.indexes).extend(&self.journal, len)
    }

    /// The index whose change led to `generation`, if the journal has it.
    fn changed_index(&self, generation: u64) -> Result<Option<u64>> {
        let mut entry = [0; ENTRY];
        let len = self.journal.read(entry_offset(generation), &mut entry)?;
        let (named, index) = ((&entry[..]).get_u64_ne(), (&entry[8..]).get_u64_ne());
        // A writer that has come round the ring may have been halfway through this entry.
        let safe = self.generation().wrapping_sub(generation) / STEP < JOURNAL_ENTRIES - 2;
        Ok((len == ENTRY && named == generation && safe).then_some(index))
    }

    fn read(&self, index: u64) -> Result<Option<Slot>> {
        // No table is this large, and an offset beyond it could overflow.
        if index >= 1 << 48 {
            return Ok(None);
        }
        let mut record = [0; RECORD];
        let len = self.records.read(index * RECORD as u64, &mut record)?;
        Ok(decode(&record).filter(|_| len == RECORD))
    }

    fn scan(&self, mut visit: impl FnMut(u64, Option<Slot>) -> Result<()>) -> Result<()> {
        let (mut chunk, mut index) = ([0; 128 * RECORD], 0);
        loop {
            let len = self.records.read(index * RECORD as u64, &mut chunk)?;
            for record in chunk[..len].chunks_exact(RECORD) {
                visit(index, decode(record))?;
                index += 1;
            }
            if len < chunk.len() {
                return Ok(());
            }
        }
    }
}

impl WriteGuard<'_> {
    /// Brings `copy` up to date, whatever that costs.
    pub fn catch_up(&self, copy: &mut Slots) -> Result<()> {
        match self.named.try_catch_up(copy)? {
            true => Ok(()),
            false => self.named.reread(copy),
        }
    }

    /// Writes the record at `index` and its journal entry, and returns the new generation.
    pub fn write(&self, index: u64, slot: Option<Slot>) -> Result<u64> {
        let Named {
            records, journal, ..
        } = self.named;
        self.named.extend_indexes(index + 1)?;
        records.write(index * RECORD as u64, &encode(slot))?;
        let generation = self.named.generation().wrapping_add(STEP);
        let entry = [generation, index].map(u64::to_ne_bytes);
        // If this fails, readers fall back on reading the records themselves.
        let _ = journal.write(entry_offset(generation), entry.as_flattened());
        records.counter().store(generation, Ordering::Release);
        Ok(generation)
    }
}

fn entry_offset(generation: u64) -> u64 {
    generation / STEP % JOURNAL_ENTRIES * ENTRY as u64
}

fn update(copy: &mut Slots, index: u64, slot: Option<Slot>) -> Result<()> {
    copy.reserve(index, slot)?;
    copy.put(index, slot);
    Ok(())
}

fn report(error: &Errno) {
    tracing::warn!("cannot read a shared address vector: {error}");
}

fn encode(slot: Option<Slot>) -> [u8; RECORD] {
    let mut record = [0; RECORD];
    if let Some(slot) = slot {
        let mut rest = &mut record[..];
        rest.put_u64_ne(slot.references);
        rest.put_u64_ne(slot.source);
        rest.put_u8(slot.entry.firewalled.into());
        rest.put_slice(&sockaddr::to_bytes(slot.entry.addr));
    }
    record
}

fn decode(mut record: &[u8]) -> Option<Slot> {
    let (references, source) = (record.get_u64_ne(), record.get_u64_ne());
    let firewalled = record.get_u8() != 0;
    let entry = AvEntry {
        addr: sockaddr::from_bytes(record).ok()?,
        firewalled,
    };
    (references > 0).then_some(Slot {
        entry,
        source,
        references,
    })
}
