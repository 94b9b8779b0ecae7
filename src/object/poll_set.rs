//! Poll sets.

use std::sync::{Arc, Mutex};

use arrayvec::ArrayVec;

use super::cntr::Cntr;
use super::cq::Cq;
use super::dense_map::DenseMap;
use super::domain::Domain;
use super::eq::Eq;
use super::placement::MAX_POOL;
use super::wait::Waitable;
use crate::error::{Errno, Result};
use crate::lock::lock;

pub enum PollMember {
    Cq(Arc<Cq>),
    Eq(Arc<Eq>),
    /// With its [`Cntr::values`] when it was added, or last returned by a poll.
    Cntr(Arc<Cntr>, (u64, u64)),
}

impl PollMember {
    fn waitable(&self) -> &Waitable {
        match self {
            Self::Cq(cq) => cq.waitable(),
            Self::Eq(eq) => eq.waitable(),
            Self::Cntr(cntr, _) => cntr.waitable(),
        }
    }

    fn is_ready(&mut self) -> bool {
        match self {
            Self::Cq(cq) => !cq.queue().is_empty(),
            Self::Eq(eq) => !eq.events().is_empty(),
            Self::Cntr(cntr, seen) => {
                let values = cntr.values();
                std::mem::replace(seen, values) != values
            }
        }
    }
}

#[derive(Default)]
struct Ring {
    /// By the addresses of their handles.
    members: DenseMap<PollMember>,
    /// The position at which the next poll starts, so that every member gets its turn.
    next: usize,
}

pub struct PollSet {
    ring: Mutex<Ring>,
    _domain: Arc<Domain>,
}

impl PollSet {
    pub fn open(domain: Arc<Domain>) -> Self {
        Self {
            ring: Mutex::default(),
            _domain: domain,
        }
    }

    pub fn add(&self, fid: usize, member: PollMember) -> Result<()> {
        lock(&self.ring).members.insert(fid, member)
    }

    pub fn remove(&self, fid: usize) -> Result<()> {
        let member = lock(&self.ring).members.remove(fid);
        member.map(drop).ok_or(Errno::INVAL)
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.ring).members.entries().is_empty()
    }

    /// Passes the handles of up to `count` ready members to `store`, each after its index.
    pub fn poll(&self, count: usize, mut store: impl FnMut(usize, usize)) -> Result<usize> {
        let Ring { members, next } = &mut *lock(&self.ring);
        let (len, mut found) = (members.entries().len(), 0);
        let mut driven = ArrayVec::<usize, MAX_POOL>::new();
        for position in (*next..*next + len).map(|position| position % len) {
            if found == count {
                break;
            }
            *next = position + 1;
            let (fid, member) = members.at(position);
            // Members usually share a few engines, which need to make progress only once.
            let is_another = |engine| {
                let is_new = !driven.contains(&engine);
                if is_new && driven.try_push(engine).is_err() {
                    driven[0] = engine;
                }
                is_new
            };
            member.waitable().object().progress_if(is_another)?;
            if member.is_ready() {
                store(found, fid);
                found += 1;
            }
        }
        Ok(found)
    }
}
