//! A domain's memory regions. There is one table however many engines serve the domain.

use std::sync::{Arc, Mutex, MutexGuard, RwLock};

use arrayvec::ArrayVec;

use crate::error::{Errno, Result};
use crate::lock;
use crate::mem::{IOV_LIMIT, Memory, Sink, Source};
use crate::os::process::ProcessLocal;
use crate::queue::Counter;
use crate::wire::frame::Segment;

pub struct Region {
    memory: Memory,
    /// `FI_REMOTE_READ` and `FI_REMOTE_WRITE`.
    rights: u64,
    persistent: bool,
    /// What a peer must have proved, if not every peer may access it.
    auth_key: Option<Box<[u8]>>,
    counters: RwLock<Vec<Arc<Counter>>>,
}

impl Region {
    pub fn new(memory: Memory, rights: u64, persistent: bool) -> Self {
        Self {
            memory,
            rights,
            persistent,
            auth_key: None,
            counters: RwLock::default(),
        }
    }

    pub fn with_auth_key(self, auth_key: Option<&[u8]>) -> Self {
        let auth_key = auth_key.map(Box::from);
        Self { auth_key, ..self }
    }

    fn admits(&self, rights: u64, proved: Option<&[u8]>) -> bool {
        self.rights & rights == rights
            && self
                .auth_key
                .as_deref()
                .is_none_or(|key| Some(key) == proved)
    }

    pub fn start(&self) -> u64 {
        self.memory.start()
    }

    /// Makes `counter` count the remote writes to this region.
    pub fn bind(&self, counter: Arc<Counter>) {
        let mut counters = lock::write(&self.counters);
        if !counters.iter().any(|known| Arc::ptr_eq(known, &counter)) {
            counters.push(counter);
        }
    }
}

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

    /// Checks the keys and `rights` of all segments, for a peer that has `proved` this `auth_key`.
    pub fn access(
        &self,
        segments: &[Segment],
        rights: u64,
        proved: Option<&[u8]>,
    ) -> Result<Access> {
        let regions = lock::read(&self.regions);
        let part = |segment: &Segment| {
            let region = regions
                .get(&segment.key)
                .filter(|region| region.admits(rights, proved));
            Ok((
                region.ok_or(Errno::ACCES)?.clone(),
                segment.addr,
                segment.len,
            ))
        };
        segments.iter().map(part).collect::<Result<_>>().map(Access)
    }
}

/// Makes an atomic operation atomic against all others in the process. Several open instances of a
/// domain may have regions on the same memory.
pub fn exclude_atomics() -> MutexGuard<'static, ()> {
    static ATOMICS: ProcessLocal<Mutex<()>> = ProcessLocal::new();
    lock::lock(ATOMICS.get())
}

/// One remote operation's hold on its regions. Buffers made from it must go when it does.
#[derive(Default)]
pub struct Access(ArrayVec<(Arc<Region>, u64, u64), IOV_LIMIT>);

impl Access {
    pub fn source(&self) -> Result<Source> {
        let mut source = Source::default();
        for (region, addr, len) in &self.0 {
            region.memory.extend_source(&mut source, *addr, *len)?;
        }
        Ok(source)
    }

    pub fn sink(&self) -> Result<Sink> {
        let mut sink = Sink::default();
        for (region, addr, len) in &self.0 {
            region.memory.extend_sink(&mut sink, *addr, *len)?;
        }
        Ok(sink)
    }

    /// Each segment by itself.
    pub fn parts(&self) -> impl Iterator<Item = Self> {
        self.0
            .iter()
            .map(|part| Self([part.clone()].into_iter().collect()))
    }

    pub fn uses(&self, region: &Arc<Region>) -> bool {
        self.0.iter().any(|(used, ..)| Arc::ptr_eq(used, region))
    }

    pub fn persist(&self) -> Result<()> {
        let mut parts = self
            .0
            .iter()
            .filter(|(region, _, len)| region.persistent && *len > 0);
        parts.try_for_each(|(region, addr, len)| region.memory.persist(*addr, *len))
    }

    /// Counts a write once for each region that it has reached.
    pub fn count_write(&self) {
        for (index, (region, ..)) in self.0.iter().enumerate() {
            let same = |part: &&(Arc<Region>, u64, u64)| Arc::ptr_eq(&part.0, region);
            if !self.0[..index].iter().any(|part| same(&part)) {
                for counter in lock::read(&region.counters).iter() {
                    counter.count(Ok(self
                        .0
                        .iter()
                        .filter(same)
                        .map(|part| part.2 as usize)
                        .sum()));
                }
            }
        }
    }
}
