//! Wait objects: which engines a queue drives, and how a thread sleeps for it.

mod feed;
mod keyed;
mod members;

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, RwLock};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use self::feed::Export;
pub(super) use self::feed::Feed;
pub(super) use self::keyed::Keyed;
pub(super) use self::members::Members;
use super::set::WaitSet;
use crate::engine::Engine;
use crate::error::{Errno, Result};
use crate::lock;
use crate::os::wait::{self, Blocking, EventFd, Sleep, Union};
use crate::progress::Sleeper;
use crate::queue::{Epoch, Signal};
use crate::settings::Settings;
use crate::sys::*;

/// Going to sleep and waking costs more than most answers take, so a wait polls for this long first.
const SPIN: Duration = Duration::from_micros(100);
/// After this many waits in a row that were longer, only one in `SPIN_RETRY` tries that.
const SPIN_MISSES: u32 = 4;
const SPIN_RETRY: u32 = 32;
/// The longest sleep without a bell, when descriptors have run out.
const DEAF_SLEEP: Duration = Duration::from_millis(10);

/// One element for each engine, and room for a bell.
type Few<T> = SmallVec<[T; 5]>;

fn few<T>(count: usize) -> Result<Few<T>> {
    let mut list = Few::new();
    list.try_reserve_exact(count).map_err(|_| Errno::NOMEM)?;
    Ok(list)
}

/// What `FI_GETWAIT` has handed out.
struct Descriptor {
    union: Union,
    exports: Keyed<Export>,
}

/// One wait object. The members of a wait set share theirs.
pub(super) struct Waiter {
    kind: u32,
    pub signal: Arc<Signal>,
    feeds: RwLock<Keyed<Arc<Feed>>>,
    /// Its lock also orders changes to `feeds`.
    descriptor: Mutex<Option<Descriptor>>,
    misses: AtomicU32,
    may_spawn: bool,
}

impl Waiter {
    fn new(kind: u32, settings: &Settings) -> Result<Self> {
        let signal = Arc::new(Signal::default());
        match kind {
            FI_WAIT_NONE | FI_WAIT_YIELD => {}
            // The first sleeper's bell is made now, when a failure can be reported.
            FI_WAIT_UNSPEC | FI_WAIT_FD | FI_WAIT_POLLFD => {
                drop(signal.listen(signal.epoch(), || Ok::<_, Errno>(EventFd::new()?))?)
            }
            _ => return Err(Errno::INVAL),
        }
        Ok(Self {
            kind: if kind == FI_WAIT_UNSPEC {
                FI_WAIT_FD
            } else {
                kind
            },
            signal,
            feeds: RwLock::default(),
            descriptor: Mutex::default(),
            misses: AtomicU32::new(0),
            may_spawn: !settings.disable_auto_progress,
        })
    }

    /// A copy, since engines come and go while a thread sleeps.
    fn feeds(&self) -> Result<Few<Arc<Feed>>> {
        let feeds = lock::read(&self.feeds);
        let mut copy = few(feeds.entries().len())?;
        copy.extend(feeds.entries().iter().map(|(_, feed)| feed.clone()));
        Ok(copy)
    }

    /// Tells whether the engine is new to it.
    pub fn attach(&self, feed: &Arc<Feed>) -> Result<bool> {
        let mut descriptor = lock::lock(&self.descriptor);
        if lock::read(&self.feeds).contains(feed.id()) {
            return Ok(false);
        }
        let attached = descriptor
            .iter_mut()
            .try_for_each(|descriptor| self.export(feed, descriptor))
            .and_then(|()| lock::write(&self.feeds).insert(feed.id(), feed.clone()));
        if attached.is_err() {
            Self::withdraw(feed, &mut descriptor);
        }
        // Sleepers must include it.
        self.signal.notify();
        attached.map(|()| true)
    }

    pub fn detach(&self, feed: &Feed) {
        let mut descriptor = lock::lock(&self.descriptor);
        Self::withdraw(feed, &mut descriptor);
        lock::write(&self.feeds).remove(feed.id());
        self.signal.notify();
    }

    fn export(&self, feed: &Arc<Feed>, descriptor: &mut Descriptor) -> Result<()> {
        let export = feed.export(&descriptor.union, &self.signal, self.may_spawn)?;
        descriptor.exports.insert(feed.id(), export)
    }

    fn withdraw(feed: &Feed, descriptor: &mut Option<Descriptor>) {
        if let Some(Descriptor { union, exports }) = descriptor {
            union.remove(feed.engine.as_raw_fd());
            exports.remove(feed.id());
        }
    }

    /// Makes the next result or event show on the descriptor, unless a result came since `seen`.
    fn arm(&self, seen: Epoch, descriptor: Option<&Descriptor>) -> Result<bool> {
        let armed = self.signal.arm(seen);
        for (_, export) in descriptor.iter().flat_map(|it| it.exports.entries()) {
            export.arm()?;
        }
        Ok(armed)
    }
}

/// Takes a turn in each engine. `None` if any has work left.
fn settle(feeds: &[Arc<Feed>]) -> Result<Option<Few<Sleeper<'_>>>> {
    let mut sleepers = few(feeds.len())?;
    for feed in feeds {
        match feed.engine.prepare_to_sleep()? {
            Some(sleeper) => sleepers.push(sleeper),
            None => return Ok(None),
        }
    }
    Ok(Some(sleepers))
}

/// How a queue is to be waited for.
pub struct WaitAttr {
    pub kind: u32,
    pub set: Option<Arc<WaitSet>>,
}

impl WaitAttr {
    pub(super) fn open(self, settings: &Settings) -> Result<(Arc<Waiter>, Option<Arc<WaitSet>>)> {
        match (self.kind, self.set) {
            (FI_WAIT_SET, Some(set)) => Ok((set.wait.waiter.clone(), Some(set))),
            (kind, _) => Ok((Arc::new(Waiter::new(kind, settings)?), None)),
        }
    }
}

/// Tells whether there is something that the application has not seen.
pub(super) type News = dyn Fn() -> bool + Send + Sync;

/// The waiting side of a queue, a counter or a wait set.
pub struct Wait {
    pub(super) waiter: Arc<Waiter>,
    news: Arc<News>,
    _set: Option<Arc<WaitSet>>,
}

impl Wait {
    pub(super) fn new(
        (waiter, set): (Arc<Waiter>, Option<Arc<WaitSet>>),
        news: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let news: Arc<News> = Arc::new(news);
        if let Some(set) = &set {
            set.join(&news)?;
        }
        Ok(Self {
            waiter,
            news,
            _set: set,
        })
    }

    pub fn kind(&self) -> u32 {
        self.waiter.kind
    }

    /// Drives the engines, but not one that another thread is in.
    #[inline]
    pub fn progress(&self) -> Result<()> {
        self.progress_if(|_| true)
    }

    /// The same for those that `wanted` picks by their addresses.
    #[inline]
    pub(super) fn progress_if(&self, mut wanted: impl FnMut(usize) -> bool) -> Result<()> {
        lock::read(&self.waiter.feeds)
            .entries()
            .iter()
            .filter(|(id, _)| wanted(*id))
            .try_for_each(|(_, feed)| feed.engine.progress())
    }

    /// Drives the engines, and so also waits for what other threads are in the middle of reporting.
    pub(super) fn catch_up(&self) -> Result<()> {
        lock::read(&self.waiter.feeds)
            .entries()
            .iter()
            .try_for_each(|(_, feed)| feed.engine.enter(Engine::turn))
    }

    /// Blocks until `ready` gives something.
    pub(super) fn until<T>(
        &self,
        timeout: Option<Duration>,
        patience: Patience,
        ready: impl FnMut() -> Option<Result<T>>,
    ) -> impl Blocking<Output = T> {
        Until {
            wait: self,
            timeout,
            patience,
            ready,
            start: None,
            next: None,
        }
    }

    pub(super) fn has_news(&self) -> bool {
        (self.news)()
    }

    /// Succeeds if the descriptor will become readable for whatever happens next.
    pub fn try_wait(&self) -> Result<()> {
        let waiter = &self.waiter;
        let seen = waiter.signal.epoch();
        let idle = settle(&waiter.feeds()?)?.is_some() && !self.has_news();
        (idle && waiter.arm(seen, lock::lock(&waiter.descriptor).as_ref())?)
            .then_some(())
            .ok_or(Errno::AGAIN)
    }

    /// For `FI_GETWAIT`. It stays the same as engines come and go.
    pub fn descriptor(&self) -> Result<RawFd> {
        let waiter = &self.waiter;
        if matches!(waiter.kind, FI_WAIT_NONE | FI_WAIT_YIELD) {
            return Err(Errno::NODATA);
        }
        let mut slot = lock::lock(&waiter.descriptor);
        if let Some(descriptor) = &*slot {
            return Ok(descriptor.union.as_raw_fd());
        }
        let (union, exports) = (Union::new()?, Keyed::default());
        union.add(waiter.signal.application.get(EventFd::new)?.as_raw_fd())?;
        let mut descriptor = Descriptor { union, exports };
        for feed in waiter.feeds()? {
            waiter.export(&feed, &mut descriptor)?;
        }
        waiter.arm(waiter.signal.epoch(), Some(&descriptor))?;
        Ok(slot.insert(descriptor).union.as_raw_fd())
    }
}

/// What ends a wait without a result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Patience {
    /// The timeout or a POSIX signal, with `FI_EAGAIN`.
    Read,
    /// Only the timeout, with `FI_ETIMEDOUT`.
    Wait,
}

struct Until<'a, F> {
    wait: &'a Wait,
    timeout: Option<Duration>,
    patience: Patience,
    ready: F,
    start: Option<Instant>,
    next: Option<Pause>,
}

/// The sleep that follows a look which has found nothing.
struct Pause {
    feeds: Few<Arc<Feed>>,
    seen: Epoch,
    left: Option<Duration>,
}

impl<T, F: FnMut() -> Option<Result<T>>> Blocking for Until<'_, F> {
    type Output = T;

    #[inline]
    fn advance(&mut self) -> Result<Option<T>> {
        if self.start.is_none()
            && let Some(result) = (self.ready)()
        {
            return result.map(Some);
        }
        let waiter = &self.wait.waiter;
        let start = *self.start.get_or_insert_with(Instant::now);
        let misses = waiter.misses.load(Ordering::Relaxed);
        let spin = misses < SPIN_MISSES || misses.is_multiple_of(SPIN_RETRY);
        let result = loop {
            let seen = waiter.signal.epoch();
            self.wait.progress()?;
            if let Some(result) = (self.ready)() {
                break result;
            }
            let elapsed = start.elapsed();
            let left = self.timeout.map(|timeout| timeout.saturating_sub(elapsed));
            if left == Some(Duration::ZERO) {
                break Err(match self.patience {
                    Patience::Read => Errno::AGAIN,
                    Patience::Wait => Errno::TIMEDOUT,
                });
            } else if waiter.kind == FI_WAIT_YIELD {
                std::thread::yield_now();
                return Ok(None);
            } else if !spin || elapsed >= SPIN {
                let feeds = waiter.feeds()?;
                self.next = Some(Pause { feeds, seen, left });
                return Ok(None);
            }
        };
        let misses = if start.elapsed() < SPIN {
            0
        } else {
            misses.wrapping_add(1)
        };
        waiter.misses.store(misses, Ordering::Relaxed);
        result.map(Some)
    }

    fn prepare(&self) -> Result<Option<Sleep<impl Sized>>> {
        let Some(Pause { feeds, seen, left }) = &self.next else {
            return Ok(None);
        };
        let Some(sleepers) = settle(feeds)? else {
            return Ok(None);
        };
        let mut fds = few(feeds.len() + 1)?;
        let engines = feeds.iter().map(|feed| feed.engine.as_raw_fd());
        fds.extend(engines.map(wait::readable));
        let make = || Ok::<_, Errno>(EventFd::new()?);
        let (listener, timeout) = match self.wait.waiter.signal.listen(*seen, make) {
            Ok(None) => return Ok(None),
            Ok(listener) => (listener, *left),
            Err(_) => (None, Some(left.unwrap_or(DEAF_SLEEP).min(DEAF_SLEEP))),
        };
        let bell = listener.as_ref().and_then(|listener| listener.bell());
        fds.extend(bell.map(|bell| wait::readable(bell.as_raw_fd())));
        Ok(Some(Sleep {
            fds,
            timeout,
            _held: (sleepers, listener),
        }))
    }

    fn interrupted(&self) -> Result<()> {
        match self.patience {
            Patience::Read => Err(Errno::AGAIN),
            Patience::Wait => Ok(()),
        }
    }
}
