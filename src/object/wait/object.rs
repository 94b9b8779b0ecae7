//! The wait object of a queue, a counter or a wait set.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, RwLock};

use smallvec::SmallVec;

use super::sibling::Sibling;
use super::source::{Subscription, WaitSource};
use crate::error::{Errno, Result};
use crate::lock;
use crate::net::Time;
use crate::object::dense_map::DenseMap;
use crate::os::wait::{EventFd, Union};
use crate::progress::{Driver, Sleeper};
use crate::queue::{Epoch, Signal};
use crate::settings::Settings;
use crate::sys::*;

/// After this many long waits in a row, only one wait in `SPIN_RETRY` polls before it sleeps.
const MAX_LONG_WAITS: u32 = 4;
const SPIN_RETRY: u32 = 32;

/// A list with an element for each engine and one to spare, which rarely needs the heap.
pub(super) type PerEngine<T> = SmallVec<[T; 5]>;

pub(super) fn per_engine<T>(capacity: usize) -> Result<PerEngine<T>> {
    let mut list = PerEngine::new();
    list.try_reserve_exact(capacity).map_err(|_| Errno::NOMEM)?;
    Ok(list)
}

/// Makes progress in each engine and counts this thread as asleep on it. Gives `None` if an engine
/// has work left, so that the thread must not sleep. Only if it is `thorough` are siblings polled.
pub(super) fn prepare_to_sleep(
    sources: &[(Arc<WaitSource>, Tie)],
    thorough: bool,
) -> Result<Option<PerEngine<Sleeper<'_>>>> {
    let mut sleepers = per_engine(sources.len())?;
    for (source, tie) in sources {
        match source
            .driver()
            .prepare_to_sleep(thorough || *tie == Tie::Own)?
        {
            Some(sleeper) => sleepers.push(sleeper),
            None => return Ok(None),
        }
    }
    Ok(Some(sleepers))
}

/// How a wait object is related to an engine. A sleep watches both kinds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::object) enum Tie {
    /// Every read drives it.
    Own,
    /// Reads drive it if nobody else does.
    Sibling,
}

struct Attached {
    source: Arc<WaitSource>,
    /// `None` for an engine of its own.
    sibling: Option<Sibling>,
}

impl Attached {
    fn tie(&self) -> Tie {
        self.sibling.as_ref().map_or(Tie::Own, |_| Tie::Sibling)
    }
}

/// The descriptor that `FI_GETWAIT` has handed out.
struct Descriptor {
    union: Union,
    /// By the ids of their sources.
    subscriptions: DenseMap<Subscription>,
}

/// The engines that a read or a wait drives, and the means to sleep until one has work or a result
/// is ready. The members of a wait set all use the set's.
pub struct WaitObject {
    /// An `FI_WAIT_*` value.
    kind: u32,
    signal: Arc<Signal>,
    sources: RwLock<DenseMap<Attached>>,
    /// When the next sibling may need help, in nanoseconds.
    help_due: AtomicU64,
    /// Its lock also orders changes to `sources`.
    descriptor: Mutex<Option<Descriptor>>,
    /// How many waits in a row have outlasted their polling.
    long_waits: AtomicU32,
    /// Whether a relay thread may be started.
    may_spawn: bool,
}

impl WaitObject {
    pub(super) fn new(kind: u32, settings: &Settings) -> Result<Arc<Self>> {
        let signal = Arc::new(Signal::default());
        match kind {
            FI_WAIT_NONE | FI_WAIT_YIELD => {}
            // The first sleeper's eventfd is made now, while a failure can still be reported.
            FI_WAIT_UNSPEC | FI_WAIT_FD | FI_WAIT_POLLFD => {
                drop(signal.listen(signal.epoch(), || Ok::<_, Errno>(EventFd::new()?))?)
            }
            _ => return Err(Errno::INVAL),
        }
        Ok(Arc::new(Self {
            kind: if kind == FI_WAIT_UNSPEC {
                FI_WAIT_FD
            } else {
                kind
            },
            signal,
            sources: RwLock::default(),
            help_due: AtomicU64::new(0),
            descriptor: Mutex::default(),
            long_waits: AtomicU32::new(0),
            may_spawn: !settings.disable_auto_progress,
        }))
    }

    pub fn kind(&self) -> u32 {
        self.kind
    }

    /// Notified whenever a result becomes ready.
    pub(in crate::object) fn signal(&self) -> &Arc<Signal> {
        &self.signal
    }

    /// A copy of the list, since engines come and go while a thread sleeps.
    pub(super) fn sources(&self) -> Result<PerEngine<(Arc<WaitSource>, Tie)>> {
        let sources = lock::read(&self.sources);
        let mut copy = per_engine(sources.entries().len())?;
        copy.extend(
            sources
                .entries()
                .iter()
                .map(|(_, it)| (it.source.clone(), it.tie())),
        );
        Ok(copy)
    }

    /// Adds an engine to those that it drives. Returns `false` if the engine was there already.
    pub(in crate::object) fn attach(&self, source: &Arc<WaitSource>, tie: Tie) -> Result<bool> {
        let mut descriptor = lock::lock(&self.descriptor);
        let known = lock::read(&self.sources)
            .get(source.id())
            .map(Attached::tie);
        if (known, tie) == (Some(Tie::Sibling), Tie::Own)
            && let Some(entry) = lock::write(&self.sources).get_mut(source.id())
        {
            entry.sibling = None;
        }
        if known.is_some() {
            return Ok(false);
        }
        let entry = Attached {
            source: source.clone(),
            sibling: (tie == Tie::Sibling).then(Sibling::default),
        };
        let attached = descriptor
            .iter_mut()
            .try_for_each(|descriptor| self.subscribe(source, descriptor))
            .and_then(|()| lock::write(&self.sources).insert(source.id(), entry));
        if attached.is_err() {
            Self::unsubscribe(source, &mut descriptor);
        }
        // Sleeping threads must wake up to watch the new engine too.
        self.signal.notify();
        attached.map(|()| true)
    }

    pub(in crate::object) fn detach(&self, source: &WaitSource) {
        let mut descriptor = lock::lock(&self.descriptor);
        Self::unsubscribe(source, &mut descriptor);
        lock::write(&self.sources).remove(source.id());
        self.signal.notify();
    }

    fn subscribe(&self, source: &Arc<WaitSource>, descriptor: &mut Descriptor) -> Result<()> {
        let subscription = source.subscribe(&descriptor.union, &self.signal, self.may_spawn)?;
        descriptor.subscriptions.insert(source.id(), subscription)
    }

    fn unsubscribe(source: &WaitSource, descriptor: &mut Option<Descriptor>) {
        if let Some(descriptor) = descriptor {
            descriptor.union.remove(source.driver().as_raw_fd());
            descriptor.subscriptions.remove(source.id());
        }
    }

    /// Makes progress in each engine that no other thread has locked.
    #[inline(always)]
    pub(in crate::object) fn progress(&self) -> Result<()> {
        self.progress_if(|_| true)
    }

    /// Like [`Self::progress`], for the engines whose ids `wanted` accepts.
    #[inline(always)]
    pub(in crate::object) fn progress_if(
        &self,
        mut wanted: impl FnMut(usize) -> bool,
    ) -> Result<()> {
        self.drive(|id, driver| match wanted(id) {
            true => driver.progress(),
            false => Ok(None),
        })
    }

    /// Like [`Self::progress`], but waits for the lock of each engine of its own, and so for any
    /// result that another thread is in the middle of reporting.
    pub(in crate::object) fn progress_all(&self) -> Result<()> {
        self.drive(|_, driver| driver.await_progress())
    }

    #[inline(always)]
    fn drive(
        &self,
        mut turn: impl FnMut(usize, &Arc<Driver>) -> Result<Option<Time>>,
    ) -> Result<()> {
        let (sources, mut any_sibling, mut now) = (lock::read(&self.sources), None, None);
        let engines = sources.entries();
        for (id, Attached { source, sibling }) in engines {
            match sibling.is_some() && engines.len() > 1 {
                true => any_sibling = Some(source),
                false => now = turn(*id, source.driver())?,
            }
        }
        if let Some(source) = any_sibling {
            let now = now.unwrap_or_else(|| source.driver().now());
            if now >= Time::from_nanos(self.help_due.load(Ordering::Relaxed)) {
                self.help_siblings(engines, now)?;
            }
        }
        Ok(())
    }

    fn help_siblings(&self, engines: &[(usize, Attached)], now: Time) -> Result<()> {
        let mut due = Time::MAX;
        for (_, Attached { source, sibling }) in engines {
            if let Some(sibling) = sibling {
                due = due.min(sibling.help(source.driver(), engines.len() as u32, now)?);
            }
        }
        self.help_due.store(due.as_nanos(), Ordering::Relaxed);
        Ok(())
    }

    /// Whether recent waits suggest that polling will find the result before it is time to sleep.
    #[inline]
    pub(super) fn should_spin(&self) -> bool {
        let long_waits = self.long_waits.load(Ordering::Relaxed);
        long_waits < MAX_LONG_WAITS || long_waits.is_multiple_of(SPIN_RETRY)
    }

    #[inline]
    pub(super) fn record_wait(&self, was_long: bool) {
        // Threads may lose each other's updates, which does no harm.
        let count = match was_long {
            true => self.long_waits.load(Ordering::Relaxed).wrapping_add(1),
            false => 0,
        };
        self.long_waits.store(count, Ordering::Relaxed);
    }

    /// Makes the next result or socket event show on the descriptor. Returns `false` if a result
    /// has come since `seen`.
    fn arm(&self, seen: Epoch, descriptor: Option<&Descriptor>) -> Result<bool> {
        let armed = self.signal.arm(seen);
        for (_, subscription) in descriptor.iter().flat_map(|it| it.subscriptions.entries()) {
            subscription.arm()?;
        }
        Ok(armed)
    }

    /// `fi_trywait`: succeeds if the application may sleep on the descriptor without missing anything.
    pub(super) fn try_wait(&self, is_ready: impl FnOnce() -> bool) -> Result<()> {
        let seen = self.signal.epoch();
        let idle = prepare_to_sleep(&self.sources()?, true)?.is_some() && !is_ready();
        (idle && self.arm(seen, lock::lock(&self.descriptor).as_ref())?)
            .then_some(())
            .ok_or(Errno::AGAIN)
    }

    /// The descriptor for `FI_GETWAIT`. It stays the same as engines come and go.
    pub fn descriptor(&self) -> Result<RawFd> {
        if matches!(self.kind, FI_WAIT_NONE | FI_WAIT_YIELD) {
            return Err(Errno::NODATA);
        }
        let mut slot = lock::lock(&self.descriptor);
        if let Some(descriptor) = &*slot {
            return Ok(descriptor.union.as_raw_fd());
        }
        let union = Union::new()?;
        union.add(self.signal.application_waker(EventFd::new)?.as_raw_fd())?;
        let mut descriptor = Descriptor {
            union,
            subscriptions: DenseMap::default(),
        };
        for (source, _) in self.sources()? {
            self.subscribe(&source, &mut descriptor)?;
        }
        self.arm(self.signal.epoch(), Some(&descriptor))?;
        Ok(slot.insert(descriptor).union.as_raw_fd())
    }
}
