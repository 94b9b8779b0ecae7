//! Memory registrations.

use std::sync::{Arc, Mutex};

use super::cntr::Cntr;
use super::domain::Domain;
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::mem::Memory;
use crate::sys::*;
use crate::table::mr::Region;

pub struct Mr {
    key: u64,
    /// `None` if peers have no access to it.
    region: Option<Arc<Region>>,
    /// Keeps the bound counters in use.
    counters: Mutex<Vec<Arc<Cntr>>>,
    domain: Arc<Domain>,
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
            key = domain.mr_key(requested_key);
            let auth_key = auth_key.or(domain.info().domain.auth_key.as_deref());
            let new = Region::new(memory, rights, flags & FI_RMA_PMEM != 0);
            let new = region.insert(Arc::new(new.with_auth_key(auth_key)));
            domain.regions().insert(key, new.clone())?;
        }
        Ok(Self {
            key,
            region,
            counters: Mutex::default(),
            domain,
        })
    }

    pub fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }

    pub fn key(&self) -> u64 {
        self.key
    }

    /// The address by which peers name its first byte.
    pub fn start(&self) -> u64 {
        self.region.as_ref().map_or(0, |region| region.start())
    }

    pub fn bind(&self, cntr: &Arc<Cntr>, flags: u64) -> Result<()> {
        if !Arc::ptr_eq(cntr.domain(), &self.domain) {
            return Err(Errno::INVAL);
        }
        if flags != FI_REMOTE_WRITE {
            return Err(Errno::BADFLAGS);
        }
        self.domain
            .placement()
            .attach_to_all(cntr.waitable().object())?;
        self.region
            .iter()
            .for_each(|region| region.bind(cntr.counter().clone()));
        lock(&self.counters).push(cntr.clone());
        Ok(())
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        if let Some(region) = self.region.take() {
            self.domain.regions().remove(self.key);
            // Any other reference belongs to a remote access that is under way, and must end.
            if let Err(region) = Arc::try_unwrap(region) {
                self.domain
                    .placement()
                    .for_each_engine(|engine| engine.release_region(region.id()));
            }
        }
    }
}
