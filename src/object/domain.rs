//! The domain, and how its endpoints are spread over engines.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use foldhash::HashMap;

use super::lane::Lane;
use super::wait::{Members, Waiter};
use super::{Eq, Fabric};
use crate::engine::Engine;
use crate::error::{Errno, Result};
use crate::info::{self, AuthKey, Info};
use crate::lock::lock;
use crate::progress::DriverHandle;
use crate::queue::Triggers;
use crate::sys::FI_THREAD_COMPLETION;
use crate::table::mr::MrTable;

/// Where a queue, a counter or a shared context remembers the lane of its endpoints.
pub(super) type Home = OnceLock<Arc<Lane>>;

#[derive(Default)]
struct Lanes {
    all: Members<Lane>,
    /// Of counters that count for regions, which any lane may serve.
    roaming: HashMap<usize, Weak<Waiter>>,
}

pub struct Domain {
    pub info: Info,
    pub triggers: Arc<Triggers>,
    /// For endpoints that name none.
    pub(super) key: Option<AuthKey>,
    pub(super) regions: Arc<MrTable>,
    pub(super) next_key: AtomicU64,
    /// The one lane, unless `FI_THREAD_COMPLETION` gives each group of endpoints its own.
    only: Option<Arc<Lane>>,
    lanes: Mutex<Lanes>,
    /// For endpoints that bind none.
    pub(super) eq: OnceLock<Arc<Eq>>,
    pub fabric: Arc<Fabric>,
}

impl Domain {
    pub fn open(fabric: Arc<Fabric>, info: &Info) -> Result<Self> {
        let info = info::check(info, &fabric.settings)?;
        let mut domain = Self {
            key: match &info.domain.auth_key {
                Some(key) => Some(key.clone()),
                None => AuthKey::choose(&info, None, &fabric.settings)?,
            },
            info,
            triggers: Arc::default(),
            regions: Arc::default(),
            next_key: AtomicU64::new(1),
            only: None,
            lanes: Mutex::default(),
            eq: OnceLock::new(),
            fabric,
        };
        if domain.info.domain.threading != FI_THREAD_COMPLETION {
            domain.only = Some(domain.new_lane()?);
        }
        Ok(domain)
    }

    pub fn bind(&self, eq: Arc<Eq>) -> Result<()> {
        self.eq.set(eq).map_err(|_| Errno::INVAL)
    }

    fn new_lane(&self) -> Result<Arc<Lane>> {
        let (settings, auto) = (
            self.fabric.settings.clone(),
            self.info.domain.auto_progress(),
        );
        let lane = Lane::new(DriverHandle::start(
            settings,
            self.regions.clone(),
            self.triggers.clone(),
            auto,
        )?);
        let mut lanes = lock(&self.lanes);
        lanes
            .roaming
            .values()
            .filter_map(Weak::upgrade)
            .try_for_each(|waiter| lane.attach(&waiter))?;
        lanes.all.add(&lane)?;
        Ok(lane)
    }

    /// The first lane that any of `homes` has, or a new one.
    pub(super) fn lane_for<'a>(
        &self,
        mut homes: impl Iterator<Item = &'a Home>,
    ) -> Result<Arc<Lane>> {
        match self.only.as_ref().or_else(|| homes.find_map(Home::get)) {
            Some(lane) => Ok(lane.clone()),
            None => self.new_lane(),
        }
    }

    /// In a domain with one lane, every queue drives it from the start.
    pub(super) fn adopt(&self, waiter: &Arc<Waiter>) -> Result<()> {
        self.only.iter().try_for_each(|lane| lane.attach(waiter))
    }

    pub(super) fn attach_everywhere(&self, waiter: &Arc<Waiter>) -> Result<()> {
        let mut lanes = lock(&self.lanes);
        let roaming = &mut lanes.roaming;
        // Sweeping only a full table, and leaving it half empty, costs each call a constant time.
        if roaming.len() == roaming.capacity() {
            roaming.retain(|_, known| known.strong_count() > 0);
            roaming.try_reserve(roaming.len().max(1))?;
        }
        roaming.insert(Arc::as_ptr(waiter).addr(), Arc::downgrade(waiter));
        let all: Vec<_> = lanes.all.iter().collect();
        drop(lanes);
        all.iter().try_for_each(|lane| lane.attach(waiter))
    }

    /// One engine after the other. One that has panicked no longer touches anything.
    pub(super) fn visit(&self, mut visit: impl FnMut(&mut Engine)) {
        let all: Vec<_> = lock(&self.lanes).all.iter().collect();
        for lane in all {
            let _ = lane.engine().enter(|core| visit(core));
        }
    }
}

/// A shared transmit context. Transmit queues belong to connections, so there is nothing to share.
pub struct Stx {
    pub domain: Arc<Domain>,
}
