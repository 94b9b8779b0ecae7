//! The domain.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::census::{Census, Counted};
use super::eq::Eq;
use super::fabric::Fabric;
use super::placement::Placement;
use crate::error::{Errno, Result};
use crate::info::{self, AuthKey, Info};
use crate::queue::Triggers;
use crate::settings::Settings;
use crate::sys::FI_COLLECTIVE;
use crate::table::mr::MrTable;

pub struct Domain {
    info: Info,
    triggers: Arc<Triggers>,
    auth_key: Option<AuthKey>,
    regions: Arc<MrTable>,
    next_mr_key: AtomicU64,
    placement: Placement,
    eq: OnceLock<Arc<Eq>>,
    context_holders: Census,
    endpoints: Census,
    abandoned: OnceLock<Counted>,
    fabric: Arc<Fabric>,
}

impl Domain {
    pub fn open(fabric: Arc<Fabric>, info: &Info) -> Result<Self> {
        let settings = fabric.settings();
        let info = info::check(info, settings)?;
        let auth_key = match &info.domain.auth_key {
            Some(key) => Some(key.clone()),
            None => AuthKey::choose(&info, None, settings)?,
        };
        let (regions, triggers) = (Arc::<MrTable>::default(), Arc::<Triggers>::default());
        Ok(Self {
            placement: Placement::new(&info, settings.clone(), regions.clone(), triggers.clone())?,
            info,
            triggers,
            auth_key,
            regions,
            next_mr_key: AtomicU64::new(1),
            eq: OnceLock::new(),
            context_holders: Census::default(),
            endpoints: Census::default(),
            abandoned: OnceLock::new(),
            fabric,
        })
    }

    pub fn bind(&self, eq: Arc<Eq>) -> Result<()> {
        self.eq.set(eq).map_err(|_| Errno::INVAL)
    }

    /// The application has tried to close this domain or its address vector while that was in use.
    /// If no endpoint is left that could transfer anything, it is MPICH or behaves like it: that
    /// forgets the shared context or the scalable endpoint that it has opened for windows.
    pub fn note_refusal(&self) {
        if self.context_holders.count() > 0 && self.endpoints.count() == 0 {
            (self.abandoned).get_or_init(|| self.fabric.add_abandoned_domain());
        }
    }

    /// Counts a shared transmit context or a scalable endpoint.
    pub(super) fn add_context_holder(&self) -> Counted {
        self.context_holders.add()
    }

    /// Counts any other kind of endpoint.
    pub(super) fn add_endpoint(&self) -> Counted {
        self.endpoints.add()
    }

    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    pub fn settings(&self) -> &Settings {
        self.fabric.settings()
    }

    pub fn info(&self) -> &Info {
        &self.info
    }

    /// Fails unless the application has asked for collectives. One that has not may be probing.
    pub fn check_collectives(&self) -> Result<()> {
        let has_them = self.info.all_caps() & FI_COLLECTIVE != 0;
        has_them.then_some(()).ok_or(Errno::NOSYS)
    }

    pub fn triggers(&self) -> &Arc<Triggers> {
        &self.triggers
    }

    /// The key of endpoints that have none of their own.
    pub(super) fn auth_key(&self) -> Option<&AuthKey> {
        self.auth_key.as_ref()
    }

    /// The EQ of endpoints that have none of their own.
    pub(super) fn eq(&self) -> Option<&Arc<Eq>> {
        self.eq.get()
    }

    pub(super) fn placement(&self) -> &Placement {
        &self.placement
    }

    pub(super) fn regions(&self) -> &MrTable {
        &self.regions
    }

    /// The key of a new region: the requested one, unless the provider chooses keys.
    pub(super) fn mr_key(&self, requested: u64) -> u64 {
        match self.info.domain.provider_keys() {
            true => self.next_mr_key.fetch_add(1, Ordering::Relaxed),
            false => requested,
        }
    }
}
