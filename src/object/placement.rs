//! Which engine each endpoint of a domain runs in.

use std::sync::{Arc, Mutex, Weak};

use arrayvec::ArrayVec;
use foldhash::HashMap;

use super::group::{Affinity, ProgressGroup};
use super::wait::{Tie, WaitObject};
use super::weak_list::WeakList;
use crate::engine::Engine;
use crate::error::Result;
use crate::info::Info;
use crate::lock::lock;
use crate::progress::{Shared, finish};
use crate::queue::Triggers;
use crate::settings::Settings;
use crate::sys::*;
use crate::table::mr::MrTable;

/// The most engines in a pool. Each costs descriptors, perhaps a thread, and some time in each sleep.
pub(super) const MAX_POOL: usize = 16;

#[derive(Default)]
struct Groups {
    all: WeakList<ProgressGroup>,
    /// Those that last as long as the domain. It is empty only under `FI_THREAD_COMPLETION`.
    pool: Vec<Arc<ProgressGroup>>,
    /// The wait objects that drive every group, present or future, by their addresses.
    attached_to_all: HashMap<usize, Weak<WaitObject>>,
    /// Those that have the groups of the pool as siblings.
    attached_to_pool: WeakList<WaitObject>,
}

/// A domain's progress groups. Endpoints that share a CQ, a counter or a receive context share a
/// group. Others get one each, so that threads can use them in parallel: without limit under
/// `FI_THREAD_COMPLETION`, and otherwise from a pool, all of which every CQ and counter drives.
pub(super) struct Placement {
    shared: Shared,
    /// The most groups in the pool.
    pool_size: usize,
    groups: Mutex<Groups>,
}

impl Placement {
    pub fn new(
        info: &Info,
        settings: Arc<Settings>,
        regions: Arc<MrTable>,
        triggers: Arc<Triggers>,
    ) -> Result<Self> {
        let pool_size = match info.domain.threading {
            FI_THREAD_COMPLETION => 0,
            FI_THREAD_DOMAIN => 1,
            _ => MAX_POOL,
        };
        let placement = Self {
            shared: Shared {
                settings,
                regions,
                triggers,
                ledger: (pool_size > 1).then(Arc::default),
                is_auto: info.domain.auto_progress(),
            },
            pool_size,
            groups: Mutex::default(),
        };
        if pool_size > 0 {
            placement.add_group(&mut lock(&placement.groups))?;
        }
        Ok(placement)
    }

    fn add_group(&self, groups: &mut Groups) -> Result<Arc<ProgressGroup>> {
        let errors_read = groups.pool.first().map(|first| first.errors_read().clone());
        let group = ProgressGroup::start(self.shared.clone(), errors_read.unwrap_or_default())?;
        for object in groups.attached_to_all.values().filter_map(Weak::upgrade) {
            group.attach(&object, Tie::Own)?;
        }
        for object in groups.attached_to_pool.iter() {
            group.attach(&object, Tie::Sibling)?;
        }
        groups.all.add(&group)?;
        if self.pool_size > 0 {
            groups.pool.push(group.clone());
        }
        Ok(group)
    }

    /// The group for an endpoint: the first among `affinities`, or else the least used one.
    ///
    /// An endpoint whose queues are `multiplexed` stays in the pool's first. Their `fi_trywait` has to
    /// poll every engine, so with an engine each, a loop over all of them would take quadratic time.
    pub fn choose<'a>(
        &self,
        mut affinities: impl Iterator<Item = &'a Affinity>,
        is_multiplexed: bool,
    ) -> Result<Arc<ProgressGroup>> {
        if let Some(group) = affinities.find_map(Affinity::group) {
            return Ok(group.clone());
        }
        let groups = &mut *lock(&self.groups);
        let candidates = groups
            .pool
            .iter()
            .take(if is_multiplexed { 1 } else { MAX_POOL });
        let Some(least_used) = candidates.min_by_key(|group| Arc::strong_count(group)) else {
            return self.add_group(groups);
        };
        let (is_free, least_used) = (Arc::strong_count(least_used) == 1, least_used.clone());
        match is_free || is_multiplexed || groups.pool.len() == self.pool_size {
            true => Ok(least_used),
            // Without descriptors or memory for another, sharing will do.
            false => Ok(self.add_group(groups).unwrap_or(least_used)),
        }
    }

    /// Makes a CQ or a counter drive the pool, even before it is bound.
    pub fn attach_to_pool(&self, object: &Arc<WaitObject>) -> Result<()> {
        let Groups {
            pool,
            attached_to_pool,
            ..
        } = &mut *lock(&self.groups);
        let mut is_new = false;
        for group in pool {
            is_new |= group.attach(object, Tie::Sibling)?;
        }
        match is_new {
            true => attached_to_pool.add(object),
            false => Ok(()),
        }
    }

    /// Makes an EQ drive the group of one of its endpoints, and the pool. Further groups of that count
    /// as siblings, so that an empty read does not cost a system call for each.
    pub fn attach_eq(&self, group: &Arc<ProgressGroup>, object: &Arc<WaitObject>) -> Result<()> {
        self.attach_to_pool(object)?;
        let first = lock(&self.groups).pool.first().map(Arc::as_ptr);
        match first.is_none_or(|first| first == Arc::as_ptr(group)) {
            true => group.attach(object, Tie::Own).map(drop),
            false => Ok(()),
        }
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
        all.iter()
            .try_for_each(|group| group.attach(object, Tie::Own).map(drop))
    }

    /// Locks one engine at a time. It skips those that have panicked, which do nothing any more.
    pub fn for_each_engine(&self, mut visit: impl FnMut(&mut Engine)) {
        let all: Vec<_> = lock(&self.groups).all.iter().collect();
        for group in all {
            let _ = group.driver().enter(|engine| visit(engine));
        }
    }
}

impl Drop for Placement {
    /// One engine's wait must not use up the linger time of the others.
    fn drop(&mut self) {
        let pool = &lock(&self.groups).pool;
        let drivers: ArrayVec<_, MAX_POOL> = pool.iter().map(|group| &**group.driver()).collect();
        finish(&drivers);
    }
}
