//! Transfers, now or once a counter allows.

use std::sync::Arc;

use super::enable::{RxPath, TxPath};
use super::{Endpoint, Kind};
use crate::error::{Errno, Result};
use crate::mem::heap;
use crate::object::{Cntr, Domain};
use crate::proto::{Body, EndpointKey, Operation, Receive, Transmit, recv_flags};
use crate::queue::{Completion, CqBinding, Style, Which, Work};
use crate::sys::*;

/// What an operation waits for. Its counters stay in use until it starts.
pub struct Gate {
    pub cntr: Arc<Cntr>,
    pub threshold: u64,
    /// What the application cancels it by.
    pub context: usize,
    /// For deferred work, as opposed to a triggered operation: its completion counter, if any.
    pub deferred: Option<Option<Arc<Cntr>>>,
}

impl Gate {
    fn style(&self) -> Style {
        match &self.deferred {
            Some(cntr) => Style::Deferred(cntr.as_ref().map(|cntr| cntr.counter.clone())),
            None => Style::Plain,
        }
    }

    pub(in crate::object) fn add(
        self,
        domain: &Arc<Domain>,
        owner: usize,
        action: impl FnOnce(bool) + Send + 'static,
    ) -> Result<()> {
        heap::check()?;
        let completion = self.deferred.as_ref().and_then(Option::as_ref);
        if [&self.cntr]
            .into_iter()
            .chain(completion)
            .any(|cntr| !Arc::ptr_eq(&cntr.domain, domain))
        {
            return Err(Errno::INVAL);
        }
        if let Some(cntr) = completion {
            domain.attach_everywhere(&cntr.wait.waiter)?;
        }
        domain.triggers.add(Work {
            counter: self.cntr.counter.clone(),
            threshold: self.threshold,
            deferred: self.deferred.is_some(),
            owner,
            context: self.context,
            action: Box::new(move |go| {
                action(go);
                drop(self);
            }),
        });
        Ok(())
    }
}

impl Endpoint {
    /// Contexts need no `fi_enable` of their own, nor does a MSG endpoint for its first receives.
    #[cold]
    fn open_path(&self, receives: bool) -> Result<Errno> {
        match self.kind {
            Kind::Tx(..) if !receives => self.enable()?,
            Kind::Rx(..) | Kind::SharedRx | Kind::Msg if receives => self.enable()?,
            Kind::Msg | Kind::Rdm if self.live.get().is_none() => return Err(Errno::OPBADSTATE),
            Kind::Msg | Kind::Rdm => {}
            _ => return Err(Errno::OPNOTSUPP),
        }
        Ok(Errno::NOCQ)
    }

    #[inline]
    fn tx_path(&self) -> Result<&TxPath> {
        self.tx.get().map_or_else(
            || {
                self.open_path(false)
                    .and_then(|error| self.tx.get().ok_or(error))
            },
            Ok,
        )
    }

    #[inline]
    fn rx_path(&self) -> Result<&RxPath> {
        self.rx.get().map_or_else(
            || {
                self.open_path(true)
                    .and_then(|error| self.rx.get().ok_or(error))
            },
            Ok,
        )
    }

    #[inline]
    pub fn transmit(&self, transmit: &mut Transmit, dest: u64, gate: Option<Gate>) -> Result<()> {
        let this = self.base();
        let path = this.tx_path()?;
        path.binding.queue.check_room()?;
        let injected = transmit.report.flags & FI_INJECT != 0;
        if injected
            && transmit.body.len()
                > this
                    .info
                    .tx
                    .inject_size
                    .max(this.domain.fabric.settings.max_inject)
        {
            return Err(Errno::MSGSIZE);
        }
        let (dest, rx_context) = path.av.as_ref().map_or((dest, 0), |av| av.split(dest));
        transmit.rx_context = rx_context.try_into().map_err(|_| Errno::INVAL)?;
        transmit.tx_context = path.index;
        transmit.report.flags |= path.flags;
        match gate {
            None => path
                .engine
                .with(|core| core.transmit(path.id, dest, transmit, true)),
            Some(gate) => this.defer_transmit(path, transmit.take(), dest, gate),
        }
    }

    fn defer_transmit(
        &self,
        path: &TxPath,
        mut transmit: Transmit,
        dest: u64,
        gate: Gate,
    ) -> Result<()> {
        path.av.as_ref().map(|av| av.lookup(dest)).transpose()?;
        if let Body::Lent(source) = &transmit.body
            && transmit.report.flags & FI_INJECT != 0
        {
            let mut bytes = Vec::new();
            // An atomic's values to compare with are as long again.
            bytes.try_reserve_exact(2 * source.len())?;
            source.append_to(&mut bytes);
            if let Operation::Atomic { compare, .. } = &mut transmit.operation {
                std::mem::take(compare).append_to(&mut bytes);
            }
            transmit.body = bytes.into();
        }
        transmit.report.style = gate.style();
        let (engine, id, binding) = (path.engine.clone(), path.id, path.binding.clone());
        gate.add(&self.domain, self.fid(), move |go| {
            if !go {
                transmit.report.style = Style::Cancelled;
            }
            let (report, kind) = (transmit.report.clone(), transmit.operation.kind());
            let mut post = || engine.with(|core| core.transmit(id, dest, &mut transmit, false));
            if let Err(error) = if go { post() } else { Err(Errno::CANCELED) } {
                binding.complete(&report, kind, Err(error));
            }
        })
    }

    #[inline]
    pub fn receive(&self, receive: &mut Receive, source: u64, gate: Option<Gate>) -> Result<()> {
        let this = self.base();
        let path = this.rx_path()?;
        path.binding.queue.check_room()?;
        // A claim has its message already.
        let is_claim = receive.report.flags & (FI_CLAIM | FI_PEEK) == FI_CLAIM;
        if let Some(av) = path
            .av
            .get()
            .filter(|_| source != FI_ADDR_UNSPEC && !is_claim)
        {
            receive.pattern.label.source = Some(av.lookup(source)?.into());
        }
        let through = this.live.get().and_then(|live| live.id);
        match gate {
            None => path
                .engine
                .with(|core| core.receive(path.inbox, through, receive)),
            Some(gate) => this.defer_receive(path, through, receive.take(), gate),
        }
    }

    fn defer_receive(
        &self,
        path: &RxPath,
        through: Option<EndpointKey>,
        mut receive: Receive,
        gate: Gate,
    ) -> Result<()> {
        receive.report.style = gate.style();
        let (engine, inbox, binding) = (path.engine.clone(), path.inbox, path.binding.clone());
        gate.add(&self.domain, self.fid(), move |go| {
            if !go {
                receive.report.style = Style::Cancelled;
            }
            let completion = Completion::new(receive.report.context, recv_flags(receive.tagged));
            let mut post = || engine.with(|core| core.receive(inbox, through, &mut receive));
            if let Err(error) = if go { post() } else { Err(Errno::CANCELED) } {
                binding.fail(&receive.report, completion, error);
            }
        })
    }

    /// Cancels one operation with `context` that has not started, if there is any.
    pub fn cancel(&self, context: usize) -> Result<()> {
        let this = self.base();
        let rx_queue = this.rx.get().map(|rx| &rx.binding.queue);
        let tx_queue = this.tx.get().map(|tx| &tx.binding.queue);
        rx_queue
            .into_iter()
            .chain(tx_queue)
            .try_for_each(CqBinding::check_room)?;
        if let Some(rx) = this.rx.get()
            && rx
                .engine
                .enter(|core| core.cancel_receive(rx.inbox, context))?
        {
            return Ok(());
        }
        let owner = this.fid();
        if let Some(work) = (this.domain.triggers).take(Which::Triggered { owner, context }) {
            (work.action)(false);
        } else if let Some(tx) = this.tx.get() {
            tx.engine
                .enter(|core| core.cancel_transmit(tx.id, tx.index, context))?;
        }
        Ok(())
    }
}
