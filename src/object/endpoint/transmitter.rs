//! The path of sends, RMA and atomics from an enabled endpoint into its engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::config::Config;
use crate::error::{Errno, Result};
use crate::object::av::{Av, split_group};
use crate::object::trigger::Trigger;
use crate::progress::Driver;
use crate::proto::{Body, ContextId, EndpointKey, Operation, Transmit};
use crate::queue::{CqBinding, Style, TxBinding};
use crate::sys::*;

const COMPLETION_LEVELS: u64 = FI_INJECT_COMPLETE
    | FI_TRANSMIT_COMPLETE
    | FI_DELIVERY_COMPLETE
    | FI_MATCH_COMPLETE
    | FI_COMMIT_COMPLETE;

/// A post needs no lock but the engine's.
pub(super) struct Transmitter {
    driver: Arc<Driver>,
    endpoint: EndpointKey,
    /// Which transmit context of the endpoint this is.
    index: u8,
    /// A MSG endpoint has none.
    av: Option<Arc<Av>>,
    cq: CqBinding,
    /// The completion level of writes and atomics that name none.
    write_level: AtomicU64,
    /// Added to the flags of every operation.
    flags: u64,
    max_inject: usize,
    max_group: u32,
    config: Arc<Config>,
}

impl Transmitter {
    pub fn new(
        config: &Arc<Config>,
        driver: &Arc<Driver>,
        endpoint: EndpointKey,
        index: u8,
        av: Option<Arc<Av>>,
        binding: &TxBinding,
    ) -> Self {
        let attr = &config.info().tx;
        let is_strict = attr.comp_order & FI_ORDER_STRICT != 0;
        let transmitter = Self {
            driver: driver.clone(),
            endpoint,
            index,
            av,
            cq: binding.queue.clone(),
            write_level: AtomicU64::new(0),
            flags: if is_strict { FI_FENCE } else { 0 },
            max_group: config.max_group(),
            max_inject: attr.inject_size.max(config.domain().settings().max_inject),
            config: config.clone(),
        };
        transmitter.rebind(binding);
        transmitter
    }

    /// Takes note of the counters. Sandia OpenSHMEM asks for a completion level, opens its domain with
    /// that, clears the endpoint's flags, and still takes its count of writes to mean that level.
    pub fn rebind(&self, binding: &TxBinding) {
        let [own, domain] = [self.config.info(), self.config.domain().info()]
            .map(|info| info.tx.op_flags & COMPLETION_LEVELS);
        if binding.write.is_some() && own == 0 {
            self.write_level.store(domain, Ordering::Relaxed);
        }
    }

    /// Fails if the CQ could not take another entry.
    #[inline(always)]
    pub fn check_room(&self) -> Result<()> {
        self.cq.check_room()
    }

    /// Fails unless a collective operation could complete, and its input be `injected` if it is.
    pub fn check_collective(&self, injected: Option<usize>) -> Result<()> {
        if self.cq.cq.is_none() {
            Err(Errno::NOCQ)
        } else if injected > Some(self.max_inject) {
            Err(Errno::MSGSIZE)
        } else {
            self.check_room()
        }
    }

    #[inline]
    pub fn post(&self, transmit: &mut Transmit, dest: u64, trigger: Option<Trigger>) -> Result<()> {
        self.check_room()?;
        if transmit.report.flags & FI_INJECT != 0 && transmit.body.len() > self.max_inject {
            return Err(Errno::MSGSIZE);
        }
        let (mut dest, mut rx_context) = self.av.as_ref().map_or((dest, 0), |av| av.split(dest));
        if self.max_group > 0 && rx_context == 0 {
            let (index, group) = split_group(dest);
            if group > self.max_group.into() {
                return Err(Errno::INVAL);
            }
            // Groups keep only messages apart.
            let is_send = matches!(transmit.operation, Operation::Send { .. });
            (dest, rx_context) = (index, if is_send { group } else { 0 });
        }
        transmit.rx_context = rx_context.try_into().map_err(|_| Errno::INVAL)?;
        transmit.tx_context = self.index;
        transmit.report.flags |= self.flags;
        if transmit.operation.kind() & FI_WRITE != 0
            && transmit.report.flags & COMPLETION_LEVELS == 0
        {
            transmit.report.flags |= self.write_level.load(Ordering::Relaxed);
        }
        match trigger {
            None => self
                .driver
                .with(|engine| engine.transmit(self.endpoint, dest, transmit, true)),
            Some(trigger) => self.defer(transmit.take(), dest, trigger),
        }
    }

    fn defer(&self, mut transmit: Transmit, dest: u64, trigger: Trigger) -> Result<()> {
        self.av.as_ref().map(|av| av.lookup(dest)).transpose()?;
        // The application may reuse an injected buffer as soon as this call returns.
        if let Body::Lent(source) = &transmit.body
            && transmit.report.flags & FI_INJECT != 0
        {
            let mut bytes = Vec::new();
            // An atomic's compare values are as long as its operands.
            bytes.try_reserve_exact(2 * source.len())?;
            source.append_to(&mut bytes);
            if let Operation::Atomic { compare, .. } = &mut transmit.operation {
                std::mem::take(compare).append_to(&mut bytes);
            }
            transmit.body = bytes.into();
        }
        transmit.report.style = trigger.style();
        let (driver, endpoint, index) = (self.driver.clone(), self.endpoint, self.index);
        trigger.schedule(self.config.domain(), self.config.fid(), move |is_due| {
            if !is_due {
                transmit.report.style = Style::Cancelled;
            }
            let (report, kind) = (transmit.report.clone(), transmit.operation.kind());
            let mut post =
                || driver.with(|engine| engine.transmit(endpoint, dest, &mut transmit, false));
            if let Err(error) = if is_due { post() } else { Err(Errno::CANCELED) } {
                let tx = ContextId { endpoint, index };
                // After a panic of the engine, every queue reports that.
                let _ = driver.enter(|engine| engine.fail_transmit(tx, &report, kind, error));
            }
        })
    }

    /// Cancels one operation with `context` that has not started. Returns whether there was one.
    pub fn cancel(&self, context: usize) -> Result<bool> {
        self.driver
            .enter(|engine| engine.cancel_transmit(self.endpoint, self.index, context))
    }
}
