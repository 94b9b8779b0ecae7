//! The conditions of triggered operations and deferred work.

use std::sync::Arc;

use super::cntr::Cntr;
use super::domain::Domain;
use crate::error::{Errno, Result};
use crate::mem::heap;
use crate::queue::{Counter, Style, Work};

enum TriggerKind {
    /// An operation that was posted with `FI_TRIGGER`.
    Operation,
    /// `FI_QUEUE_WORK`, with its completion counter.
    DeferredWork(Option<Arc<Cntr>>),
}

/// Holds an operation back until a counter reaches a threshold, and keeps its counters in use.
pub struct Trigger {
    cntr: Arc<Cntr>,
    threshold: u64,
    /// The address by which the application cancels the operation.
    context: usize,
    kind: TriggerKind,
}

impl Trigger {
    pub fn for_operation(cntr: Arc<Cntr>, threshold: u64, context: usize) -> Self {
        Self {
            cntr,
            threshold,
            context,
            kind: TriggerKind::Operation,
        }
    }

    pub fn for_deferred_work(
        cntr: Arc<Cntr>,
        threshold: u64,
        context: usize,
        completion: Option<Arc<Cntr>>,
    ) -> Self {
        Self {
            cntr,
            threshold,
            context,
            kind: TriggerKind::DeferredWork(completion),
        }
    }

    fn completion_cntr(&self) -> Option<&Arc<Cntr>> {
        match &self.kind {
            TriggerKind::Operation => None,
            TriggerKind::DeferredWork(cntr) => cntr.as_ref(),
        }
    }

    /// How the operation reports its completion.
    pub(super) fn style(&self) -> Style {
        match &self.kind {
            TriggerKind::Operation => Style::Plain,
            TriggerKind::DeferredWork(cntr) => {
                Style::Deferred(cntr.as_ref().map(|cntr| cntr.counter().clone()))
            }
        }
    }

    /// Calls `action` with `true` at the threshold, or with `false` if `fi_cancel` comes first.
    /// Closing the handle at the address `owner` drops it.
    pub(super) fn schedule(
        self,
        domain: &Arc<Domain>,
        owner: usize,
        action: impl FnOnce(bool) + Send + 'static,
    ) -> Result<()> {
        heap::check()?;
        let completion = self.completion_cntr();
        if [&self.cntr]
            .into_iter()
            .chain(completion)
            .any(|cntr| !Arc::ptr_eq(cntr.domain(), domain))
        {
            return Err(Errno::INVAL);
        }
        if let Some(cntr) = completion {
            domain.placement().attach_to_all(cntr.waitable().object())?;
        }
        let first = (!domain.triggers().is_used()).then(|| self.cntr.clone());
        domain.triggers().add(Work {
            counter: self.cntr.counter().clone(),
            threshold: self.threshold,
            deferred: matches!(self.kind, TriggerKind::DeferredWork(_)),
            owner,
            context: self.context,
            action: Box::new(move |is_due| {
                action(is_due);
                drop(self);
            }),
        });
        // Until now, engines could leave completions to their next turn.
        if let Some(cntr) = first {
            let _ = cntr.waitable().object().progress_all();
        }
        Ok(())
    }

    /// Applies `change` to `target` at the threshold.
    pub fn schedule_change(
        self,
        target: &Arc<Cntr>,
        change: impl FnOnce(&Counter) + Send + 'static,
    ) -> Result<()> {
        let cntr = target.clone();
        self.schedule(target.domain(), 0, move |is_due| {
            if is_due {
                change(cntr.counter());
            }
        })
    }
}
