//! Calls that block: they poll for a short while, and then sleep.

use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::object::{PerEngine, Tie, WaitObject, per_engine, prepare_to_sleep};
use super::source::WaitSource;
use crate::error::{Errno, Result};
use crate::os::wait::{self, Blocking, EventFd, Sleep};
use crate::queue::Epoch;
use crate::sys::*;

/// Sleeping and waking up take longer than most replies, so a call polls for this long first.
const SPIN: Duration = Duration::from_micros(100);
/// The longest sleep of a thread that nobody can wake, because descriptors have run out.
const MAX_SLEEP_WITHOUT_EVENTFD: Duration = Duration::from_millis(10);

/// Decides how a call ends when it has no result.
#[derive(Clone, Copy)]
pub enum CallKind {
    /// `fi_cq_sread` or `fi_eq_sread`: the timeout or a POSIX signal gives `FI_EAGAIN`.
    Read,
    /// `fi_cntr_wait` or `fi_wait`: the timeout gives `FI_ETIMEDOUT`, and signals are ignored.
    Wait,
}

/// Drives the engines of a wait object until `poll` gives a result.
pub struct BlockingCall<'a, F> {
    object: &'a WaitObject,
    kind: CallKind,
    timeout: Option<Duration>,
    poll: F,
    start: Option<Instant>,
    next_sleep: Option<PlannedSleep>,
}

struct PlannedSleep {
    sources: PerEngine<(Arc<WaitSource>, Tie)>,
    /// An earlier sleep has ended without a result, perhaps for the event of a sibling.
    is_repeated: bool,
    /// The signal's epoch before the last poll.
    seen: Epoch,
    timeout: Option<Duration>,
}

impl<'a, T, F: FnMut() -> Option<Result<T>>> BlockingCall<'a, F> {
    pub fn new(object: &'a WaitObject, kind: CallKind, timeout: Option<Duration>, poll: F) -> Self {
        Self {
            object,
            kind,
            timeout,
            poll,
            start: None,
            next_sleep: None,
        }
    }
}

impl<T, F: FnMut() -> Option<Result<T>>> Blocking for BlockingCall<'_, F> {
    type Output = T;

    #[inline]
    fn advance(&mut self) -> Result<Option<T>> {
        if self.start.is_none()
            && let Some(result) = (self.poll)()
        {
            return result.map(Some);
        }
        let object = self.object;
        let start = *self.start.get_or_insert_with(Instant::now);
        let spin = object.should_spin();
        let result = loop {
            let seen = object.signal().epoch();
            object.progress()?;
            if let Some(result) = (self.poll)() {
                break result;
            }
            let elapsed = start.elapsed();
            let timeout = self.timeout.map(|timeout| timeout.saturating_sub(elapsed));
            if timeout == Some(Duration::ZERO) {
                break Err(match self.kind {
                    CallKind::Read => Errno::AGAIN,
                    CallKind::Wait => Errno::TIMEDOUT,
                });
            } else if object.kind() == FI_WAIT_YIELD {
                std::thread::yield_now();
                return Ok(None);
            } else if !spin || elapsed >= SPIN {
                self.next_sleep = Some(PlannedSleep {
                    sources: object.sources()?,
                    is_repeated: self.next_sleep.is_some(),
                    seen,
                    timeout,
                });
                return Ok(None);
            }
        };
        object.record_wait(start.elapsed() >= SPIN);
        result.map(Some)
    }

    fn prepare(&self) -> Result<Option<Sleep<impl Sized>>> {
        let Some(plan) = &self.next_sleep else {
            return Ok(None);
        };
        let Some(sleepers) = prepare_to_sleep(&plan.sources, plan.is_repeated)? else {
            return Ok(None);
        };
        let mut fds = per_engine(plan.sources.len() + 1)?;
        let engines = plan
            .sources
            .iter()
            .map(|(source, _)| source.driver().as_raw_fd());
        fds.extend(engines.map(wait::readable));
        let make = || Ok::<_, Errno>(EventFd::new()?);
        let (listener, timeout) = match self.object.signal().listen(plan.seen, make) {
            Ok(None) => return Ok(None),
            Ok(listener) => (listener, plan.timeout),
            Err(_) => {
                let timeout = plan.timeout.unwrap_or(Duration::MAX);
                (None, Some(timeout.min(MAX_SLEEP_WITHOUT_EVENTFD)))
            }
        };
        let eventfd = listener.as_ref().and_then(|listener| listener.waker());
        fds.extend(eventfd.map(|eventfd| wait::readable(eventfd.as_raw_fd())));
        Ok(Some(Sleep {
            fds,
            timeout,
            _held: (sleepers, listener),
        }))
    }

    fn interrupted(&self) -> Result<()> {
        match self.kind {
            CallKind::Read => Err(Errno::AGAIN),
            CallKind::Wait => Ok(()),
        }
    }
}
