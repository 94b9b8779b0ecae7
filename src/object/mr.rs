//! Memory registrations.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use super::{Cntr, Domain};
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::mem::Memory;
use crate::sys::*;
use crate::table::mr::Region;

pub struct Mr {
    pub key: u64,
    /// `None` if peers have no access to it.
    region: Option<Arc<Region>>,
    /// They are in use while it is open.
    counters: Mutex<Vec<Arc<Cntr>>>,
    pub domain: Arc<Domain>,
}

impl Mr {
    pub fn open(
        domain: Arc<Domain>,
        memory: Memory,
        access: u64,
        requested_key: u64,
        flags: u64,
        auth_key: Option<&[u8]>,
    ) -> Result<Self> {
        let rights = access & (FI_REMOTE_READ | FI_REMOTE_WRITE);
        let (mut key, mut region) = (FI_KEY_NOTAVAIL, None);
        if rights != 0 {
            key = match domain.info.domain.provider_keys() {
                true => domain.next_key.fetch_add(1, Ordering::Relaxed),
                false => requested_key,
            };
            let auth_key = auth_key.or(domain.info.domain.auth_key.as_deref());
            let new = Region::new(memory, rights, flags & FI_RMA_PMEM != 0);
            let new = region.insert(Arc::new(new.with_auth_key(auth_key)));
            domain.regions.insert(key, new.clone())?;
        }
        Ok(Self {
            key,
            region,
            counters: Mutex::default(),
            domain,
        })
    }

    /// The address by which peers name its first byte.
    pub fn start(&self) -> u64 {
        self.region.as_ref().map_or(0, |region| region.start())
    }

    pub fn bind(&self, cntr: &Arc<Cntr>, flags: u64) -> Result<()> {
        if !Arc::ptr_eq(&cntr.domain, &self.domain) {
            return Err(Errno::INVAL);
        }
        if flags != FI_REMOTE_WRITE {
            return Err(Errno::BADFLAGS);
        }
        self.domain.attach_everywhere(&cntr.wait.waiter)?;
        self.region
            .iter()
            .for_each(|region| region.bind(cntr.counter.clone()));
        lock(&self.counters).push(cntr.clone());
        Ok(())
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        if let Some(region) = self.region.take() {
            self.domain.regions.remove(self.key);
            // Every access that is under way holds a reference.
            if let Err(region) = Arc::try_unwrap(region) {
                self.domain.visit(|core| core.release_region(region.id()));
            }
        }
    }
}
