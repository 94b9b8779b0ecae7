//! Completion queues.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Domain;
use super::domain::Home;
use super::wait::{Patience, Wait, WaitAttr};
use crate::error::{Errno, Result};
use crate::os::wait::Blocking;
use crate::queue::{Completion, CompletionQueue, Failure, Wakeups};
use crate::sys::{FI_CQ_FORMAT_CONTEXT, FI_CQ_FORMAT_TAGGED};

/// A read that finds entries makes no system call, except for one in this many.
const PROGRESS_EVERY: u32 = 32;

pub struct Cq {
    pub format: u32,
    pub wait: Wait,
    /// The `err_data` that the application has borrowed.
    pub err_data: Mutex<Vec<u8>>,
    pub(super) queue: Arc<CompletionQueue>,
    pub(super) home: Home,
    wakeups: Arc<Wakeups>,
    reads: AtomicU32,
    pub domain: Arc<Domain>,
}

impl Cq {
    pub fn open(domain: Arc<Domain>, format: u32, wait: WaitAttr) -> Result<Self> {
        if format > FI_CQ_FORMAT_TAGGED {
            return Err(Errno::INVAL);
        }
        let wait = wait.open(&domain.fabric.settings)?;
        domain.adopt(&wait.0)?;
        let queue = Arc::new(CompletionQueue::new(wait.0.signal.clone()));
        let wakeups = Arc::new(Wakeups::default());
        let (entries, signals) = (queue.clone(), wakeups.clone());
        Ok(Self {
            format: format.max(FI_CQ_FORMAT_CONTEXT),
            wait: Wait::new(wait, move || signals.take() || !entries.is_empty())?,
            err_data: Mutex::default(),
            queue,
            home: Home::new(),
            wakeups,
            reads: AtomicU32::new(0),
            domain,
        })
    }

    /// Programs read with a `count` of 0 to make progress.
    #[inline]
    pub fn read(&self, count: usize, take: impl FnMut(usize, &Completion)) -> Result<usize> {
        // A count that threads lose now and then does no harm.
        let reads = self.reads.load(Ordering::Relaxed) + 1;
        let due = reads >= PROGRESS_EVERY || count == 0 || self.queue.is_empty();
        self.reads
            .store(if due { 0 } else { reads }, Ordering::Relaxed);
        if due {
            self.wait.progress()?;
        }
        self.queue.read(count, take)
    }

    /// Blocks until there is an entry, or until the timeout or a signal.
    pub fn sread(
        &self,
        count: usize,
        timeout: Option<Duration>,
        mut take: impl FnMut(usize, &Completion),
    ) -> impl Blocking<Output = usize> {
        let mut waiting = None;
        self.wait.until(timeout, Patience::Read, move || {
            // Once it waits, every look follows a turn.
            let result = match waiting.is_none() && !self.queue.is_empty() {
                true => self.read(count, &mut take),
                false => self.queue.read(count, &mut take),
            };
            let is_over = result != Err(Errno::AGAIN)
                || waiting
                    .get_or_insert_with(|| self.wakeups.enter(&self.wait.waiter.signal))
                    .is_woken();
            is_over.then_some(result)
        })
    }

    pub fn read_error(&self) -> Result<(Completion, Failure)> {
        let entry = self.queue.read_error().ok_or(Errno::AGAIN)?;
        if let Some(lane) = self.home.get() {
            lane.errors_read.fetch_add(1, Ordering::Relaxed);
        }
        Ok(entry)
    }

    /// Ends the current waits, or else the next.
    pub fn signal(&self) {
        self.wakeups.raise(&self.wait.waiter.signal);
    }
}
