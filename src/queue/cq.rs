//! The entries of a completion queue.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::signal::Signal;
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::mem::heap;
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

type Entry = (Completion, Option<Box<Failure>>);

/// The most entries in one allocation, which is small enough for the allocator's reserve.
const SEGMENT: usize = 2048;
/// Without memory, no operation may add to a queue that has this many.
const FEW: usize = 256;

/// The entries in order. `front` is empty only if there are none.
#[derive(Default)]
struct Entries {
    front: VecDeque<Entry>,
    /// Segments that are freed as they are read, so that a backlog leaves nothing behind.
    rest: VecDeque<VecDeque<Entry>>,
    len: usize,
    /// An entry has been lost for lack of memory.
    overrun: bool,
}

impl Entries {
    #[inline(always)]
    fn push(&mut self, completion: Completion, failure: Option<Failure>) {
        if self.front.len() < self.front.capacity() && self.rest.is_empty() && failure.is_none() {
            self.front.push_back((completion, None));
        } else if self.grow_and_push(completion, failure).is_err() {
            return self.overrun = true;
        }
        self.len += 1;
    }

    fn grow_and_push(&mut self, completion: Completion, failure: Option<Failure>) -> Result<()> {
        if self.len > 0 {
            heap::check_to_finish()?;
        }
        let entry = (completion, failure.map(Box::new));
        let last = self.rest.back_mut().unwrap_or(&mut self.front);
        if last.len() < SEGMENT {
            last.try_reserve(1)?;
            last.push_back(entry);
        } else {
            let mut segment = VecDeque::new();
            segment.try_reserve_exact(SEGMENT)?;
            segment.push_back(entry);
            self.rest.try_reserve(1)?;
            self.rest.push_back(segment);
        }
        Ok(())
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<Entry> {
        let entry = self.front.pop_front()?;
        self.len -= 1;
        if self.front.is_empty() && self.len > 0 {
            self.front = self.rest.pop_front().unwrap_or_default();
        }
        if self.overrun && self.len == 0 {
            self.overrun = false;
            self.push(Completion::new(0, 0), Some(Errno::OVERRUN.into()));
        }
        Some(entry)
    }
}

/// It grows as long as there is memory, and errors keep their place among the completions.
pub struct CompletionQueue {
    entries: Mutex<Entries>,
    len: AtomicUsize,
    drains: AtomicUsize,
    signal: Arc<Signal>,
}

impl CompletionQueue {
    pub fn new(signal: Arc<Signal>) -> Self {
        Self {
            entries: Mutex::default(),
            len: AtomicUsize::new(0),
            drains: AtomicUsize::new(0),
            signal,
        }
    }

    pub fn len(&self) -> usize {
        self.len.load(Ordering::Acquire)
    }

    /// How often a read has taken the last entry.
    pub fn drains(&self) -> usize {
        self.drains.load(Ordering::Relaxed)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns `FI_ENOMEM` if it has to be read before it can take the entries of more operations.
    #[inline(always)]
    pub fn check_room(&self) -> Result<()> {
        match self.len() < FEW {
            true => Ok(()),
            false => heap::check(),
        }
    }

    #[inline(always)]
    pub fn push(&self, completion: Completion, failure: Option<Failure>) {
        let mut entries = lock(&self.entries);
        entries.push(completion, failure);
        let len = entries.len;
        self.len.store(len, Ordering::Release);
        drop(entries);
        // Nobody goes to sleep on a queue that has entries.
        if len == 1 {
            self.signal.notify();
        }
    }

    /// Hands up to `count` completions to `take`, stopping at an error entry.
    #[inline(always)]
    pub fn read(&self, count: usize, mut take: impl FnMut(usize, &Completion)) -> Result<usize> {
        if self.is_empty() {
            return Err(Errno::AGAIN);
        }
        let mut entries = lock(&self.entries);
        match entries.front.front() {
            None => return Err(Errno::AGAIN),
            Some((_, Some(_))) => return Err(Errno::AVAIL),
            Some(_) => {}
        }
        let mut taken = 0;
        while taken < count
            && let Some((completion, None)) = entries.front.front()
        {
            take(taken, completion);
            entries.pop();
            taken += 1;
        }
        self.len.store(entries.len, Ordering::Release);
        if entries.len == 0 {
            self.drains.store(self.drains() + 1, Ordering::Relaxed);
        }
        Ok(taken)
    }

    pub fn read_error(&self) -> Option<(Completion, Failure)> {
        let mut entries = lock(&self.entries);
        let failure = entries.front.front_mut()?.1.take()?;
        let (completion, _) = entries.pop()?;
        self.len.store(entries.len, Ordering::Release);
        Some((completion, *failure))
    }
}
