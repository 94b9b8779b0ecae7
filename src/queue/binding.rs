//! The queues and counters that are bound to a context, and which of them hear of an operation.

use std::sync::Arc;

use super::counter::Counter;
use super::cq::{Completion, CompletionQueue, Failure};
use crate::error::Result;
use crate::mem::Workspace;
use crate::sys::{FI_COMPLETION, FI_MULTI_RECV, FI_READ, FI_SEND};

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
    /// A message of the collective group that the context names. Only the group hears of it.
    Part(Part),
}

/// Keeps the memory that a message of a collective operation uses, if it uses any.
#[derive(Clone, Default)]
pub struct Part(Option<Arc<Workspace>>);

impl Part {
    pub fn of(workspace: &Arc<Workspace>) -> Self {
        Self(Some(workspace.clone()))
    }

    pub fn has_workspace(&self) -> bool {
        self.0.is_some()
    }
}

/// A completion queue as an endpoint has bound it.
#[derive(Clone, Default)]
pub struct CqBinding {
    pub cq: Option<Arc<CompletionQueue>>,
    pub selective: bool,
}

impl CqBinding {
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

    /// The entries that the application has not read.
    pub fn backlog(&self) -> usize {
        self.cq.as_ref().map_or(0, |cq| cq.len())
    }

    /// Whether the success of an operation gets an entry.
    #[inline(always)]
    pub fn has_entry(&self, report: &Report) -> bool {
        let asked = report.flags & FI_COMPLETION != 0;
        self.cq.is_some()
            && match report.style {
                Style::Plain => asked || !self.selective,
                Style::Deferred(_) => asked,
                Style::Part(_) => true,
                Style::Inject | Style::Cancelled | Style::Dropped => false,
            }
    }

    /// Writes the entry and counts the operation, as `len` bytes or as an error. The entry comes
    /// first, so that whoever has seen a count also finds the entry.
    #[inline(always)]
    fn complete(
        &self,
        report: &Report,
        mut counter: Option<&Arc<Counter>>,
        completion: Completion,
        failure: Option<Failure>,
        len: usize,
    ) {
        let mut own = None;
        match &report.style {
            Style::Plain | Style::Inject => {}
            Style::Deferred(deferred) => {
                counter = counter.filter(|_| report.flags & FI_COMPLETION != 0);
                own = deferred.as_ref();
            }
            Style::Cancelled => counter = None,
            Style::Dropped | Style::Part(_) => return,
        }
        if self.has_entry(report) || failure.is_some() || completion.flags & FI_MULTI_RECV != 0 {
            self.push(completion, failure);
        }
        for counter in counter.into_iter().chain(own) {
            counter.count(failure.map_or(Ok(len), |failure| Err(failure.error)));
        }
    }
}

#[derive(Clone, Default)]
pub struct TxBinding {
    pub queue: CqBinding,
    pub send: Option<Arc<Counter>>,
    pub read: Option<Arc<Counter>>,
    pub write: Option<Arc<Counter>>,
}

impl TxBinding {
    /// Reports a transmit of the given `kind`, with its length if it has succeeded.
    #[inline(always)]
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
        self.queue.complete(
            report,
            counter.as_ref(),
            completion,
            failure,
            outcome.unwrap_or(0),
        );
    }
}

#[derive(Clone, Default)]
pub struct RxBinding {
    pub queue: CqBinding,
    pub recv: Option<Arc<Counter>>,
    pub remote_read: Option<Arc<Counter>>,
    pub remote_write: Option<Arc<Counter>>,
}

impl RxBinding {
    #[inline(always)]
    pub fn complete(&self, report: &Report, completion: Completion, failure: Option<Failure>) {
        let (counter, len) = (self.recv.as_ref(), completion.len);
        self.queue
            .complete(report, counter, completion, failure, len);
    }
}
