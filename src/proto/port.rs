//! Where an endpoint's operations are reported.

use std::sync::Arc;

use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::queue::{Completion, CompletionQueue, Counter, Failure};
use crate::sys::{FI_ADDR_NOTAVAIL, FI_COMPLETION, FI_MULTI_RECV, FI_READ, FI_SEND};
use crate::table::av::AvTable;

/// How the application wants to hear of one operation.
#[derive(Clone)]
pub struct Report {
    pub context: usize,
    /// The operation's flags.
    pub flags: u64,
    pub style: Style,
}

#[derive(Clone)]
pub enum Style {
    Plain,
    /// An inject call: it is counted, and has an entry only if it fails.
    Inject,
    /// Deferred work, which bypasses the endpoint's bindings unless it has `FI_COMPLETION`.
    Deferred(Option<Arc<Counter>>),
    /// The application has cancelled it. As on the C provider, that gives an entry and no count.
    Cancelled,
    /// Its context has closed, so nothing is reported.
    Dropped,
}

/// A completion queue as an endpoint has bound it.
#[derive(Clone, Default)]
pub struct Queue {
    pub cq: Option<Arc<CompletionQueue>>,
    pub selective: bool,
}

impl Queue {
    #[inline(always)]
    pub fn check_room(&self) -> Result<()> {
        self.cq.as_ref().map_or(Ok(()), |cq| cq.check_room())
    }

    #[inline(always)]
    pub fn push(&self, completion: Completion, failure: Option<Failure>) {
        if let Some(cq) = &self.cq {
            cq.push(completion, failure);
        }
    }
}

impl Report {
    /// Whether its success gets an entry.
    #[inline(always)]
    pub(super) fn wants_entry(&self, queue: &Queue) -> bool {
        let asked = self.flags & FI_COMPLETION != 0;
        queue.cq.is_some()
            && match self.style {
                Style::Plain => asked || !queue.selective,
                Style::Deferred(_) => asked,
                Style::Inject | Style::Cancelled | Style::Dropped => false,
            }
    }

    /// Writes the entry and counts the operation, as `len` bytes or as an error. The entry comes
    /// first, so that whoever has seen a count also finds the entry.
    #[inline(always)]
    pub fn deliver(
        &self,
        queue: &Queue,
        mut counter: Option<&Arc<Counter>>,
        completion: Completion,
        failure: Option<Failure>,
        len: usize,
    ) {
        let mut own = None;
        match &self.style {
            Style::Plain | Style::Inject => {}
            Style::Deferred(deferred) => {
                counter = counter.filter(|_| self.flags & FI_COMPLETION != 0);
                own = deferred.as_ref();
            }
            Style::Cancelled => counter = None,
            Style::Dropped => return,
        }
        if self.wants_entry(queue) || failure.is_some() || completion.flags & FI_MULTI_RECV != 0 {
            queue.push(completion, failure);
        }
        for counter in counter.into_iter().chain(own) {
            counter.count(failure.map_or(Ok(len), |failure| Err(failure.error)));
        }
    }
}

#[derive(Clone, Default)]
pub struct TxBinding {
    pub queue: Queue,
    pub send: Option<Arc<Counter>>,
    pub read: Option<Arc<Counter>>,
    pub write: Option<Arc<Counter>>,
}

impl TxBinding {
    /// Reports a transmit of the given `kind`, with its length if it has succeeded.
    #[inline]
    pub fn complete(&self, report: &Report, kind: u64, outcome: Result<usize>) {
        let counter = match kind & (FI_SEND | FI_READ) {
            FI_SEND => &self.send,
            FI_READ => &self.read,
            _ => &self.write,
        };
        let (completion, failure) = (
            Completion::new(report.context, kind),
            outcome.err().map(Failure::from),
        );
        report.deliver(
            &self.queue,
            counter.as_ref(),
            completion,
            failure,
            outcome.unwrap_or(0),
        );
    }
}

#[derive(Clone, Default)]
pub struct RxBinding {
    pub queue: Queue,
    pub recv: Option<Arc<Counter>>,
    pub remote_read: Option<Arc<Counter>>,
    pub remote_write: Option<Arc<Counter>>,
}

impl RxBinding {
    /// Reports a receive that ends without a message.
    pub fn fail(&self, report: &Report, completion: Completion, error: Errno) {
        let failure = Some(error.into());
        report.deliver(&self.queue, self.recv.as_ref(), completion, failure, 0);
    }
}

pub struct RxContext {
    pub inbox: usize,
    pub binding: RxBinding,
}

/// Hears of an endpoint's unexpected messages, under its engine's lock.
pub trait Observer: Send + Sync {
    /// One was `received` or else matched, which leaves `count`.
    fn changed(&self, received: bool, count: usize);

    /// Whether it still listens.
    fn is_open(&self) -> bool;
}

/// An endpoint as its connections see it. Only a scalable one has several contexts.
#[derive(Default)]
pub struct Port {
    pub tx: Vec<TxBinding>,
    pub rx: Vec<RxContext>,
    /// Names senders in completions.
    pub av: Option<Arc<AvTable>>,
    /// `FI_SOURCE_ERR`.
    pub source_err: bool,
    pub observer: Option<Arc<dyn Observer>>,
    /// A receive has been posted through it, which it takes back from a shared inbox when it closes.
    pub has_lent: bool,
    unexpected: usize,
    /// The last look-up, and the table's generation then.
    known: Option<(Addr, u64, Option<u64>)>,
}

impl Port {
    /// Fills in the source of a completion. A stranger makes it an error if the endpoint has asked.
    #[inline]
    pub(super) fn name_source(
        &mut self,
        sender: Option<Addr>,
        completion: &mut Completion,
    ) -> Option<Failure> {
        let (av, sender) = self.av.as_ref().zip(sender)?;
        let generation = av.generation();
        let source = match self.known {
            Some((addr, then, source)) if addr == sender && then == generation => source,
            _ => self.known.insert((sender, generation, av.source(sender))).2,
        };
        completion.source = source.unwrap_or(FI_ADDR_NOTAVAIL);
        (source.is_none() && self.source_err).then(|| Failure {
            sender: Some(sender),
            ..Errno::ADDRNOTAVAIL.into()
        })
    }

    /// Whether all its queues can take more entries.
    pub(super) fn check_room(&self) -> Result<()> {
        let (tx, rx) = (self.tx.iter(), self.rx.iter());
        let mut queues = tx.map(|tx| &tx.queue).chain(rx.map(|rx| &rx.binding.queue));
        queues.try_for_each(Queue::check_room)
    }

    pub(super) fn has_unexpected(&self) -> bool {
        self.unexpected > 0
    }

    pub(super) fn count_unexpected(&mut self, received: bool) {
        self.unexpected = if received {
            self.unexpected + 1
        } else {
            self.unexpected - 1
        };
        if let Some(observer) = &self.observer {
            observer.changed(received, self.unexpected);
        }
    }
}
