//! Which engine each endpoint of a domain runs in.

use std::sync::{Arc, Mutex, Weak};

use foldhash::HashMap;

use super::group::{Affinity, ProgressGroup};
use super::wait::WaitObject;
use super::weak_list::WeakList;
use crate::engine::Engine;
use crate::error::Result;
use crate::info::Info;
use crate::lock::lock;
use crate::progress::DriverHandle;
use crate::queue::Triggers;
use crate::settings::Settings;
use crate::sys::*;
use crate::table::mr::MrTable;

#[derive(Default)]
struct Groups {
    all: WeakList<ProgressGroup>,
    /// The wait objects that drive every group, present or future, by their addresses.
    attached_to_all: HashMap<usize, Weak<WaitObject>>,
}

/// A domain's progress groups. With `FI_THREAD_COMPLETION`, endpoints share a group only if they
/// share a CQ, a counter or a receive context. Otherwise the domain has a single group.
pub(super) struct Placement {
    settings: Arc<Settings>,
    regions: Arc<MrTable>,
    triggers: Arc<Triggers>,
    auto_progress: bool,
    single: Option<Arc<ProgressGroup>>,
    groups: Mutex<Groups>,
}

impl Placement {
    pub fn new(
        info: &Info,
        settings: Arc<Settings>,
        regions: Arc<MrTable>,
        triggers: Arc<Triggers>,
    ) -> Result<Self> {
        let mut placement = Self {
            settings,
            regions,
            triggers,
            auto_progress: info.domain.auto_progress(),
            single: None,
            groups: Mutex::default(),
        };
        if info.domain.threading != FI_THREAD_COMPLETION {
            placement.single = Some(placement.new_group()?);
        }
        Ok(placement)
    }

    fn new_group(&self) -> Result<Arc<ProgressGroup>> {
        let group = ProgressGroup::new(DriverHandle::start(
            self.settings.clone(),
            self.regions.clone(),
            self.triggers.clone(),
            self.auto_progress,
        )?);
        let mut groups = lock(&self.groups);
        groups
            .attached_to_all
            .values()
            .filter_map(Weak::upgrade)
            .try_for_each(|object| group.attach(&object))?;
        groups.all.add(&group)?;
        Ok(group)
    }

    /// The group for an endpoint: the single one, or the first among `affinities`, or a new one.
    pub fn choose<'a>(
        &self,
        mut affinities: impl Iterator<Item = &'a Affinity>,
    ) -> Result<Arc<ProgressGroup>> {
        match (self.single.as_ref()).or_else(|| affinities.find_map(Affinity::group)) {
            Some(group) => Ok(group.clone()),
            None => self.new_group(),
        }
    }

    /// If the domain has a single group, every CQ and counter drives it even before it is bound.
    pub fn attach_to_single(&self, object: &Arc<WaitObject>) -> Result<()> {
        self.single
            .iter()
            .try_for_each(|group| group.attach(object))
    }

    /// For a counter that any engine may change: one of a region, or of deferred work.
    pub fn attach_to_all(&self, object: &Arc<WaitObject>) -> Result<()> {
        let mut groups = lock(&self.groups);
        let attached = &mut groups.attached_to_all;
        // Sweeping only a full table, and leaving it half empty, takes amortised constant time.
        if attached.len() == attached.capacity() {
            attached.retain(|_, known| known.strong_count() > 0);
            attached.try_reserve(attached.len().max(1))?;
        }
        attached.insert(Arc::as_ptr(object).addr(), Arc::downgrade(object));
        let all: Vec<_> = groups.all.iter().collect();
        drop(groups);
        all.iter().try_for_each(|group| group.attach(object))
    }

    /// Locks one engine at a time. It skips those that have panicked, which do nothing any more.
    pub fn for_each_engine(&self, mut visit: impl FnMut(&mut Engine)) {
        let all: Vec<_> = lock(&self.groups).all.iter().collect();
        for group in all {
            let _ = group.driver().enter(|engine| visit(engine));
        }
    }
}
