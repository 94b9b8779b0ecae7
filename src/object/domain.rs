//! The domain.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::eq::Eq;
use super::fabric::Fabric;
use super::placement::Placement;
use crate::error::{Errno, Result};
use crate::info::{self, AuthKey, Info};
use crate::queue::Triggers;
use crate::settings::Settings;
use crate::table::mr::MrTable;

/// Marks a shared transmit context or a scalable endpoint. MPICH closes those after their domain.
pub(super) type LateCloser = Arc<()>;

pub struct Domain {
    info: Info,
    triggers: Arc<Triggers>,
    auth_key: Option<AuthKey>,
    regions: Arc<MrTable>,
    next_mr_key: AtomicU64,
    placement: Placement,
    eq: OnceLock<Arc<Eq>>,
    late_closers: LateCloser,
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
            late_closers: LateCloser::default(),
            fabric,
        })
    }

    pub fn bind(&self, eq: Arc<Eq>) -> Result<()> {
        self.eq.set(eq).map_err(|_| Errno::INVAL)
    }

    /// The application has tried to close `object`, this domain or a child, while it was in use.
    pub fn note_refusal(&self, object: &Arc<impl Any + Send + Sync>) {
        if Arc::strong_count(&self.late_closers) > 1 {
            let (object, domain) = (Arc::downgrade(object), std::ptr::from_ref(self).addr());
            self.fabric.note_refusal(object, domain);
        }
    }

    pub(super) fn add_late_closer(&self) -> LateCloser {
        self.late_closers.clone()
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
