//! Wait sets and poll sets.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::wait::{News, Wait, WaitAttr};
use super::{Cntr, Cq, Domain, Eq, Fabric};
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::sys::FI_WAIT_NONE;

type Members = Mutex<Vec<Weak<dyn Fn() -> bool + Send + Sync>>>;

pub struct WaitSet {
    pub wait: Wait,
    members: Arc<Members>,
    _fabric: Arc<Fabric>,
}

impl WaitSet {
    pub fn open(fabric: Arc<Fabric>, kind: u32) -> Result<Self> {
        if kind == FI_WAIT_NONE {
            return Err(Errno::INVAL);
        }
        let members = Arc::new(Members::default());
        let all = members.clone();
        let news = move || {
            lock(&all)
                .iter()
                .filter_map(Weak::upgrade)
                .filter(|news| news())
                .count()
                > 0
        };
        Ok(Self {
            wait: Wait::new(WaitAttr { kind, set: None }.open()?, news),
            members,
            _fabric: fabric,
        })
    }

    pub(super) fn join(&self, news: &News) {
        let mut members = lock(&self.members);
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(news));
    }

    pub fn wait(&self, timeout: Option<Duration>) -> Result<()> {
        self.wait
            .until(timeout, false, || self.wait.has_news().then_some(()))?
            .ok_or(Errno::TIMEDOUT)
    }
}

pub enum Member {
    Cq(Arc<Cq>),
    Eq(Arc<Eq>),
    /// With its values when it was last named.
    Cntr(Arc<Cntr>, (u64, u64)),
}

impl Member {
    fn poll(&mut self) -> Result<bool> {
        Ok(match self {
            Self::Cq(cq) => cq.wait.progress().map(|()| !cq.queue.is_empty())?,
            Self::Eq(eq) => eq.wait.progress().map(|()| eq.wait.has_news())?,
            Self::Cntr(cntr, named) => {
                cntr.wait.progress()?;
                let values = cntr.values();
                std::mem::replace(named, values) != values
            }
        })
    }
}

pub struct PollSet {
    /// By the addresses of their handles.
    members: Mutex<Vec<(usize, Member)>>,
    _domain: Arc<Domain>,
}

impl PollSet {
    pub fn open(domain: Arc<Domain>) -> Self {
        Self {
            members: Mutex::default(),
            _domain: domain,
        }
    }

    pub fn add(&self, fid: usize, member: Member) {
        let mut members = lock(&self.members);
        if members.iter().all(|(known, _)| *known != fid) {
            members.push((fid, member));
        }
    }

    pub fn remove(&self, fid: usize) -> Result<()> {
        let mut members = lock(&self.members);
        let index = members
            .iter()
            .position(|(known, _)| *known == fid)
            .ok_or(Errno::INVAL)?;
        members.remove(index);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.members).is_empty()
    }

    /// Names up to `count` members that have news.
    pub fn poll(&self, count: usize, mut name: impl FnMut(usize, usize)) -> Result<usize> {
        let mut members = lock(&self.members);
        let (mut found, mut polled) = (0, 0);
        while found < count && polled < members.len() {
            let (fid, member) = &mut members[polled];
            polled += 1;
            if member.poll()? {
                name(found, *fid);
                found += 1;
            }
        }
        // Those that were not reached come first next time.
        members.rotate_left(polled);
        Ok(found)
    }
}
