//! A plan that is being written.

use std::ops::Range;

use super::call::Place;
use super::plan::{Plan, Step};
use crate::error::{Errno, Result};
use crate::mem::atomic::Atomic;
use crate::mem::{Buffer, Span};

pub struct Schedule {
    place: Place,
    /// The size of an element, which no block may split.
    unit: usize,
    atomic: Atomic,
    plan: Plan,
    lacks_memory: bool,
}

impl Schedule {
    pub fn new(place: Place, atomic: Atomic) -> Self {
        Self {
            place,
            unit: atomic.size(),
            atomic,
            plan: Plan::default(),
            lacks_memory: false,
        }
    }

    pub fn finish(self) -> Result<Plan> {
        (!self.lacks_memory)
            .then_some(self.plan)
            .ok_or(Errno::NOMEM)
    }

    pub fn place(&self) -> Place {
        self.place
    }

    /// The rank that comes `distance` after this member's, around the group.
    pub fn after(&self, distance: usize) -> usize {
        (self.place.rank + distance) % self.place.size
    }

    pub fn before(&self, distance: usize) -> usize {
        self.after(self.place.size - distance % self.place.size)
    }

    /// The share of `whole` that belongs to `rank`. The first shares have one element more.
    pub fn block(&self, whole: Span, rank: usize) -> Span {
        let (elements, size) = (whole.len() / self.unit, self.place.size);
        let start = |rank: usize| (elements / size * rank + rank.min(elements % size)) * self.unit;
        whole.part(start(rank)..start(rank + 1))
    }

    pub fn scratch(&mut self, len: usize) -> Span {
        let start = self.plan.scratch;
        match start.checked_add(len) {
            Some(end) => self.plan.scratch = end,
            None => self.lacks_memory = true,
        }
        let start = start.min(usize::MAX - len);
        Span::new(Buffer::Scratch, start..start + len)
    }

    /// Makes later steps combine with `atomic`.
    pub fn set_atomic(&mut self, atomic: Atomic) {
        self.atomic = atomic;
    }

    /// Makes the steps so far run at once.
    pub fn end_immediate(&mut self) {
        self.plan.immediate = self.plan.steps.len();
    }

    fn push(&mut self, step: Step) {
        // Room for the short plans at once, which are those whose time counts.
        match self.plan.steps.try_reserve(16) {
            Ok(()) => self.plan.steps.push(step),
            Err(_) => self.lacks_memory = true,
        }
    }

    pub fn send(&mut self, to: usize, span: Span) {
        self.push(Step::Send(to as u32, span));
    }

    pub fn receive(&mut self, from: usize, span: Span) {
        self.push(Step::Receive(from as u32, span));
    }

    pub fn wait(&mut self) {
        self.push(Step::Wait);
    }

    /// Sends and receives at the same time, and waits for both.
    pub fn swap(&mut self, (to, sent): (usize, Span), (from, received): (usize, Span)) {
        self.send(to, sent);
        self.receive(from, received);
        self.wait();
    }

    pub fn copy(&mut self, from: Span, to: Span) {
        if from != to && to.len() > 0 {
            self.push(Step::Copy { from, to });
        }
    }

    /// Copies `from` so that its byte at `first` becomes the first of `to`, and the earlier ones the last.
    pub fn rotate(&mut self, from: Span, first: usize, to: Span) {
        let (len, rest) = (from.len(), from.len() - first);
        self.copy(from.part(first..len), to.part(0..rest));
        self.copy(from.part(0..first), to.part(rest..len));
    }

    pub fn zero(&mut self, span: Span) {
        self.push(Step::Zero(span));
    }

    pub fn combine(&mut self, (left, right): (Span, Span), to: Span) {
        if to.len() > 0 {
            let atomic = self.atomic;
            self.push(Step::Combine {
                atomic,
                left,
                right,
                to,
            });
        }
    }
}

/// Some of the blocks of `len` bytes that `whole` consists of.
pub fn blocks(whole: Span, len: usize, indexes: Range<usize>) -> Span {
    whole.part(indexes.start * len..indexes.end * len)
}

/// 1, 2, 4 and so on, below `limit`.
pub fn powers_below(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|shift| 1 << shift)
}
