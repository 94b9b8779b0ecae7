//! Ordered sets of addresses, from which collective groups are made.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use indexmap::IndexSet;

use super::av::Av;
use crate::engine::Member;
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::sys::*;

type Indexes = IndexSet<u64, foldhash::fast::RandomState>;

/// An address for a set or a group. No other has had it, and no address vector has such an index.
pub(super) fn new_address() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 62);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The first members of a set.
pub enum Selection {
    Universe,
    Range { start: u64, end: u64, stride: u64 },
}

pub struct AvSet {
    indexes: Mutex<Indexes>,
    address: u64,
    /// The application's `comm_key`, which may be empty.
    key: Vec<u8>,
    av: Arc<Av>,
}

fn append(indexes: &mut Indexes, index: u64) -> Result<bool> {
    indexes.try_reserve(1).map_err(|_| Errno::NOMEM)?;
    Ok(indexes.insert(index))
}

impl AvSet {
    pub fn open(av: Arc<Av>, selection: Selection, key: &[u8]) -> Result<Self> {
        av.domain().check_collectives()?;
        let (start, end, stride) = match selection {
            Selection::Universe => (0, u64::MAX, 1),
            Selection::Range {
                start: FI_ADDR_NOTAVAIL,
                end: FI_ADDR_NOTAVAIL,
                ..
            } => (1, 0, 1),
            Selection::Range { start, end, stride }
                if start <= end && end != FI_ADDR_NOTAVAIL && stride > 0 =>
            {
                (start, end, stride)
            }
            Selection::Range { .. } => return Err(Errno::INVAL),
        };
        let (table, mut indexes) = (av.table(), Indexes::default());
        let candidates = start..table.extent()?.min(end.saturating_add(1));
        for index in candidates.step_by(stride as usize) {
            if table.get(index).is_some() {
                append(&mut indexes, index)?;
            }
        }
        let mut copy = Vec::new();
        copy.try_reserve_exact(key.len())?;
        copy.extend_from_slice(key);
        Ok(Self {
            indexes: Mutex::new(indexes),
            address: new_address(),
            key: copy,
            av,
        })
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub(super) fn av(&self) -> &Arc<Av> {
        &self.av
    }

    pub(super) fn key(&self) -> &[u8] {
        &self.key
    }

    /// Fails if one has been removed from the address vector.
    pub(super) fn members(&self) -> Result<Vec<Member>> {
        let (indexes, mut members) = (lock(&self.indexes), Vec::new());
        members.try_reserve_exact(indexes.len())?;
        for &index in indexes.iter() {
            members.push(Member::new(index, self.av.lookup(index)?.into()));
        }
        Ok(members)
    }

    pub fn insert(&self, index: u64) -> Result<()> {
        self.av.table().get(index).ok_or(Errno::INVAL)?;
        let is_new = append(&mut lock(&self.indexes), index)?;
        is_new.then_some(()).ok_or(Errno::INVAL)
    }

    pub fn remove(&self, index: u64) -> Result<()> {
        let was_member = lock(&self.indexes).shift_remove(&index);
        was_member.then_some(()).ok_or(Errno::INVAL)
    }

    /// A copy of the members of `other`, which may be this set, or may be reading this one.
    fn operand(&self, other: &Self) -> Result<Indexes> {
        if !Arc::ptr_eq(&self.av, &other.av) {
            return Err(Errno::INVAL);
        }
        let (theirs, mut copy) = (lock(&other.indexes), Indexes::default());
        copy.try_reserve(theirs.len()).map_err(|_| Errno::NOMEM)?;
        copy.extend(theirs.iter());
        Ok(copy)
    }

    pub fn unite(&self, other: &Self) -> Result<()> {
        let (theirs, mut own) = (self.operand(other)?, lock(&self.indexes));
        own.try_reserve(theirs.len()).map_err(|_| Errno::NOMEM)?;
        own.extend(theirs);
        Ok(())
    }

    /// Keeps the members that are `in_other`, or else those that are not.
    pub fn retain(&self, other: &Self, in_other: bool) -> Result<()> {
        let theirs = self.operand(other)?;
        lock(&self.indexes).retain(|index| theirs.contains(index) == in_other);
        Ok(())
    }
}
