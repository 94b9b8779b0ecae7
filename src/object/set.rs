//! Wait sets and poll sets.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::wait::{Keyed, Members, News, Patience, Wait, WaitAttr};
use super::{Cntr, Cq, Domain, Eq, Fabric};
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::os::wait::Blocking;
use crate::sys::FI_WAIT_NONE;

pub struct WaitSet {
    pub wait: Wait,
    members: Arc<Mutex<Members<News>>>,
    /// How many waits have ended with news.
    found: AtomicU64,
    _fabric: Arc<Fabric>,
}

impl WaitSet {
    pub fn open(fabric: Arc<Fabric>, kind: u32) -> Result<Self> {
        if kind == FI_WAIT_NONE {
            return Err(Errno::INVAL);
        }
        let members = Arc::new(Mutex::new(Members::<News>::default()));
        let all = members.clone();
        let news = move || {
            let mut any = false;
            lock(&all).for_each(|news| any |= news());
            any
        };
        Ok(Self {
            wait: Wait::new(WaitAttr { kind, set: None }.open(&fabric.settings)?, news)?,
            members,
            found: AtomicU64::new(0),
            _fabric: fabric,
        })
    }

    pub(super) fn join(&self, news: &Arc<News>) -> Result<()> {
        lock(&self.members).add(news)
    }

    pub fn wait(&self, timeout: Option<Duration>) -> impl Blocking<Output = ()> {
        let found = self.found.load(Ordering::SeqCst);
        self.wait.until(timeout, Patience::Wait, move || {
            let is_passed_on = self.found.load(Ordering::SeqCst) != found;
            let has_news = self.wait.has_news();
            if has_news && !is_passed_on {
                // Only one thread can see that a counter has changed, so it tells the others.
                self.found.fetch_add(1, Ordering::SeqCst);
                self.wait.waiter.signal.notify();
            }
            (has_news || is_passed_on).then_some(Ok(()))
        })
    }
}

pub enum Member {
    Cq(Arc<Cq>),
    Eq(Arc<Eq>),
    /// With its values when it was last named.
    Cntr(Arc<Cntr>, (u64, u64)),
}

impl Member {
    fn wait(&self) -> &Wait {
        match self {
            Self::Cq(cq) => &cq.wait,
            Self::Eq(eq) => &eq.wait,
            Self::Cntr(cntr, _) => &cntr.wait,
        }
    }

    fn has_news(&mut self) -> bool {
        match self {
            Self::Cq(cq) => !cq.queue.is_empty(),
            Self::Eq(eq) => eq.wait.has_news(),
            Self::Cntr(cntr, named) => {
                let values = cntr.values();
                std::mem::replace(named, values) != values
            }
        }
    }
}

#[derive(Default)]
struct Ring {
    /// By the addresses of their handles.
    members: Keyed<Member>,
    /// The first that the last poll has not reached.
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

    pub fn add(&self, fid: usize, member: Member) -> Result<()> {
        lock(&self.ring).members.insert(fid, member)
    }

    pub fn remove(&self, fid: usize) -> Result<()> {
        let member = lock(&self.ring).members.remove(fid);
        member.map(drop).ok_or(Errno::INVAL)
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.ring).members.entries().is_empty()
    }

    /// Names up to `count` members that have news.
    pub fn poll(&self, count: usize, mut name: impl FnMut(usize, usize)) -> Result<usize> {
        let Ring { members, next } = &mut *lock(&self.ring);
        let (len, mut found, mut driven) = (members.entries().len(), 0, 0);
        for position in (*next..*next + len).map(|position| position % len) {
            if found == count {
                break;
            }
            *next = position + 1;
            let (fid, member) = members.at(position);
            // Most sets have one engine for all their members, and one turn serves them all.
            let is_another = |engine| std::mem::replace(&mut driven, engine) != engine;
            member.wait().progress_if(is_another)?;
            if member.has_news() {
                name(found, fid);
                found += 1;
            }
        }
        Ok(found)
    }
}
