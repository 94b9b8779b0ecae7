//! Completion queues.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::domain::Domain;
use super::group::Affinity;
use super::wait::{BlockingCall, CallKind, WaitAttr, Waitable};
use crate::error::{Errno, Result};
use crate::os::wait::Blocking;
use crate::queue::{Completion, CompletionQueue, Failure, Wakeups};
use crate::sys::{FI_CQ_FORMAT_CONTEXT, FI_CQ_FORMAT_TAGGED};

/// A read that finds entries makes no system call, except for one in this many.
const PROGRESS_EVERY: u32 = 32;

pub struct Cq {
    format: u32,
    waitable: Waitable,
    err_data: Mutex<Vec<u8>>,
    queue: Arc<CompletionQueue>,
    affinity: Affinity,
    /// Calls of `fi_cq_signal`.
    wakeups: Arc<Wakeups>,
    /// How many reads there have been since the last that made progress.
    reads: AtomicU32,
    domain: Arc<Domain>,
}

impl Cq {
    pub fn open(domain: Arc<Domain>, format: u32, wait: WaitAttr) -> Result<Self> {
        if format > FI_CQ_FORMAT_TAGGED {
            return Err(Errno::INVAL);
        }
        let object = wait.object(domain.settings())?;
        domain.placement().attach_to_pool(&object)?;
        let queue = Arc::new(CompletionQueue::new(object.signal().clone()));
        let wakeups = Arc::new(Wakeups::default());
        let (entries, signals) = (queue.clone(), wakeups.clone());
        Ok(Self {
            format: format.max(FI_CQ_FORMAT_CONTEXT),
            waitable: Waitable::new(wait, object, move || signals.take() || !entries.is_empty())?,
            err_data: Mutex::default(),
            queue,
            affinity: Affinity::default(),
            wakeups,
            reads: AtomicU32::new(0),
            domain,
        })
    }

    pub fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }

    /// An `FI_CQ_FORMAT_*` value.
    #[inline]
    pub fn format(&self) -> u32 {
        self.format
    }

    pub fn waitable(&self) -> &Waitable {
        &self.waitable
    }

    /// The buffer that the application borrows if it reads an error without one of its own.
    pub fn err_data(&self) -> &Mutex<Vec<u8>> {
        &self.err_data
    }

    pub(super) fn queue(&self) -> &Arc<CompletionQueue> {
        &self.queue
    }

    pub(super) fn affinity(&self) -> &Affinity {
        &self.affinity
    }

    /// Passes up to `count` entries to `take`, with their indexes. A `count` of 0 only makes progress.
    #[inline(always)]
    pub fn read(&self, count: usize, take: impl FnMut(usize, &Completion)) -> Result<usize> {
        // Threads may lose each other's updates, which does no harm.
        let reads = self.reads.load(Ordering::Relaxed) + 1;
        let due = reads >= PROGRESS_EVERY || count == 0 || self.queue.is_empty();
        self.reads
            .store(if due { 0 } else { reads }, Ordering::Relaxed);
        if due {
            self.waitable.object().progress()?;
        }
        self.queue.read(count, take)
    }

    /// Blocks until there is an entry, or until the timeout, a POSIX signal or [`Self::signal`].
    pub fn sread(
        &self,
        count: usize,
        timeout: Option<Duration>,
        mut take: impl FnMut(usize, &Completion),
    ) -> impl Blocking<Output = usize> {
        let mut waiting = None;
        let object = self.waitable.object();
        BlockingCall::new(object, CallKind::Read, timeout, move || {
            // Only the first attempt may need to make progress. The caller does so before the others.
            let result = match waiting.is_none() && !self.queue.is_empty() {
                true => self.read(count, &mut take),
                false => self.queue.read(count, &mut take),
            };
            let is_over = result != Err(Errno::AGAIN)
                || waiting
                    .get_or_insert_with(|| self.wakeups.enter(object.signal()))
                    .is_woken();
            is_over.then_some(result)
        })
    }

    pub fn read_error(&self) -> Result<(Completion, Failure)> {
        let entry = self.queue.read_error().ok_or(Errno::AGAIN)?;
        self.affinity.count_error_read();
        Ok(entry)
    }

    /// Ends all blocking reads. If there is none, it ends the next one.
    pub fn signal(&self) {
        self.wakeups.raise(self.waitable.object().signal());
    }
}
