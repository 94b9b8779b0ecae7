//! The entries of a completion queue.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::Signal;
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::sys::FI_ADDR_NOTAVAIL;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub context: usize,
    pub flags: u64,
    pub len: usize,
    pub buf: usize,
    pub data: u64,
    pub tag: u64,
    pub source: u64,
}

impl Completion {
    pub fn new(context: usize, flags: u64) -> Self {
        Self {
            context,
            flags,
            len: 0,
            buf: 0,
            data: 0,
            tag: 0,
            source: FI_ADDR_NOTAVAIL,
        }
    }
}

/// What an error entry has beyond a completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub error: Errno,
    /// Bytes that did not fit.
    pub olen: usize,
    /// Who sent the message, for `FI_SOURCE_ERR`.
    pub sender: Option<Addr>,
}

impl From<Errno> for Failure {
    fn from(error: Errno) -> Self {
        Self {
            error,
            olen: 0,
            sender: None,
        }
    }
}

/// It grows rather than overruns, and errors keep their place among the completions.
pub struct CompletionQueue {
    entries: Mutex<VecDeque<(Completion, Option<Box<Failure>>)>>,
    len: AtomicUsize,
    signal: Arc<Signal>,
}

impl CompletionQueue {
    pub fn new(signal: Arc<Signal>) -> Self {
        Self {
            entries: Mutex::default(),
            len: AtomicUsize::new(0),
            signal,
        }
    }

    pub fn len(&self) -> usize {
        self.len.load(Ordering::Acquire)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn push(&self, completion: Completion, failure: Option<Failure>) {
        let mut entries = lock(&self.entries);
        entries.push_back((completion, failure.map(Box::new)));
        let len = entries.len();
        self.len.store(len, Ordering::Release);
        drop(entries);
        // Nobody goes to sleep on a queue that has entries.
        if len == 1 {
            self.signal.notify();
        }
    }

    /// Hands up to `count` completions to `take`, stopping at an error entry.
    #[inline]
    pub fn read(&self, count: usize, mut take: impl FnMut(usize, &Completion)) -> Result<usize> {
        if self.is_empty() {
            return Err(Errno::AGAIN);
        }
        let mut entries = lock(&self.entries);
        match entries.front() {
            None => return Err(Errno::AGAIN),
            Some((_, Some(_))) => return Err(Errno::AVAIL),
            Some(_) => {}
        }
        let mut taken = 0;
        while taken < count
            && let Some((completion, None)) = entries.front()
        {
            take(taken, completion);
            entries.pop_front();
            taken += 1;
        }
        self.len.store(entries.len(), Ordering::Release);
        Ok(taken)
    }

    pub fn read_error(&self) -> Option<(Completion, Failure)> {
        let mut entries = lock(&self.entries);
        let failure = entries.front_mut()?.1.take()?;
        let (completion, _) = entries.pop_front()?;
        self.len.store(entries.len(), Ordering::Release);
        Some((completion, *failure))
    }
}
