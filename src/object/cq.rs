//! Completion queues.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Domain;
use super::domain::Home;
use super::wait::{Wait, WaitAttr};
use crate::error::{Errno, Result};
use crate::queue::{Completion, CompletionQueue, Failure};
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
    signalled: Arc<AtomicBool>,
    reads: AtomicU32,
    pub domain: Arc<Domain>,
}

impl Cq {
    pub fn open(domain: Arc<Domain>, format: u32, wait: WaitAttr) -> Result<Self> {
        if format > FI_CQ_FORMAT_TAGGED {
            return Err(Errno::INVAL);
        }
        let wait = wait.open()?;
        domain.adopt(&wait.0)?;
        let queue = Arc::new(CompletionQueue::new(wait.0.signal.clone()));
        let signalled = Arc::new(AtomicBool::new(false));
        let (entries, signal) = (queue.clone(), signalled.clone());
        Ok(Self {
            format: format.max(FI_CQ_FORMAT_CONTEXT),
            wait: Wait::new(wait, move || {
                signal.swap(false, Ordering::SeqCst) || !entries.is_empty()
            }),
            err_data: Mutex::default(),
            queue,
            home: Home::new(),
            signalled,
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
    ) -> Result<usize> {
        if !self.queue.is_empty() {
            match self.read(count, &mut take) {
                Err(Errno::AGAIN) => {}
                result => return result,
            }
        }
        let ready = || match self.queue.read(count, &mut take) {
            Err(Errno::AGAIN) if !self.signalled.swap(false, Ordering::SeqCst) => None,
            result => Some(result),
        };
        self.wait
            .until(timeout, true, ready)?
            .unwrap_or(Err(Errno::AGAIN))
    }

    pub fn read_error(&self) -> Result<(Completion, Failure)> {
        self.queue.read_error().ok_or(Errno::AGAIN)
    }

    /// Ends the current or the next wait.
    pub fn signal(&self) {
        self.signalled.store(true, Ordering::SeqCst);
        self.wait.waiter.signal.notify();
    }
}
