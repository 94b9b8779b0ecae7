//! The regions by their keys, and the remote operations on them.

use std::sync::{Arc, Mutex, RwLock};

use super::buffer::{Extent, Extents, RegionSink, RegionSource, sink_of, source_of};
use super::region::Region;
use crate::error::{Errno, Result};
use crate::lock;
use crate::mem::atomic::Atomic;
use crate::os::process::ProcessLocal;
use crate::sys::{FI_REMOTE_READ, FI_REMOTE_WRITE};
use crate::wire::frame::Segment;

/// Makes an atomic operation atomic against all others in the process. Several open instances of a
/// domain may have regions on the same memory.
static ATOMICS: ProcessLocal<Mutex<()>> = ProcessLocal::new();

/// Its accesses take the `auth_key` that the peer has `proved`, if any.
#[derive(Default)]
pub struct MrTable {
    regions: RwLock<foldhash::HashMap<u64, Arc<Region>>>,
}

impl MrTable {
    pub fn insert(&self, key: u64, region: Arc<Region>) -> Result<()> {
        let mut regions = lock::write(&self.regions);
        if regions.contains_key(&key) {
            return Err(Errno::NOKEY);
        }
        regions.try_reserve(1)?;
        regions.insert(key, region);
        Ok(())
    }

    /// Stops new accesses. Those under way still hold the region.
    pub fn remove(&self, key: u64) {
        lock::write(&self.regions).remove(&key);
    }

    /// Checks the keys and `rights` of all segments.
    fn find(&self, segments: &[Segment], rights: u64, proved: Option<&[u8]>) -> Result<Extents> {
        let regions = lock::read(&self.regions);
        let extent = |&Segment { addr, len, key }: &Segment| {
            let region = regions
                .get(&key)
                .filter(|region| region.admits(rights, proved));
            let region = region.ok_or(Errno::ACCES)?.clone();
            Ok(Extent { region, addr, len })
        };
        segments.iter().map(extent).collect()
    }

    pub fn source(&self, segments: &[Segment], proved: Option<&[u8]>) -> Result<RegionSource> {
        RegionSource::new(self.find(segments, FI_REMOTE_READ, proved)?)
    }

    pub fn sink(&self, segments: &[Segment], proved: Option<&[u8]>) -> Result<RegionSink> {
        RegionSink::new(self.find(segments, FI_REMOTE_WRITE, proved)?)
    }

    /// Carries out an atomic. `bytes` holds its operands and then its values to compare with, and
    /// has room for twice the segments. The old values are appended to it.
    pub fn apply(
        &self,
        (atomic, fetches): (Atomic, bool),
        segments: &[Segment],
        proved: Option<&[u8]>,
        bytes: &mut Vec<u8>,
    ) -> Result<RegionSink> {
        let read = if fetches { FI_REMOTE_READ } else { 0 };
        let write = if atomic.has_operand() {
            FI_REMOTE_WRITE
        } else {
            0
        };
        // This checks every range before any is changed.
        let all = RegionSink::new(self.find(segments, read | write, proved)?)?;
        let len: usize = segments.iter().map(|segment| segment.len as usize).sum();
        let (payload, mut start) = (bytes.len(), 0);
        let _exclusion = lock::lock(ATOMICS.get());
        // Segments may overlap, so each is read after the one before it has been written.
        for extent in all.extents().chunks(1) {
            source_of(extent)?.append_to(bytes);
            let end = bytes.len() - payload;
            bytes.extend_from_within(payload + start..);
            let (operands, values) = bytes.split_at_mut(payload);
            let (operands, compares) = operands.split_at(len.min(payload));
            let (old, new) = values[start..].split_at_mut(end - start);
            let (operand, compare) = (operands.get(start..end), compares.get(start..end));
            atomic.apply(
                new,
                operand.unwrap_or_default(),
                compare.unwrap_or_default(),
            );
            sink_of(extent)?.write_changes(old, new, atomic.size());
            bytes.truncate(payload + end);
            start = end;
        }
        Ok(all)
    }

    /// Writes what a peer has stored in persistent regions through to their storage.
    pub fn commit(written: &RegionSink) -> Result<()> {
        let extents = written.extents().iter();
        let mut persistent =
            extents.filter(|extent| extent.region.is_persistent() && extent.len > 0);
        persistent.try_for_each(|extent| extent.region.memory().persist(extent.addr, extent.len))
    }

    /// Counts a write once for each region that it has reached.
    pub fn count_write(written: &RegionSink) {
        let extents = written.extents();
        for (index, Extent { region, .. }) in extents.iter().enumerate() {
            let is_same = |extent: &&Extent| extent.region.id() == region.id();
            if !extents[..index].iter().any(|extent| is_same(&extent)) {
                let own = extents.iter().filter(is_same);
                region.count_write(own.map(|extent| extent.len as usize).sum());
            }
        }
    }
}
