//! The transmit and receive contexts of a scalable endpoint.

use std::sync::{Arc, Mutex, OnceLock};

use super::bindings::{Bindings, Resource};
use super::config::Config;
use super::direction::Direction;
use super::rdm::RdmEp;
use super::receiver::Receiver;
use super::scalable::ContextSlot;
use super::transmitter::Transmitter;
use crate::error::{Errno, Result};
use crate::lock::lock;

/// Once it is enabled, it has a transmitter or a receiver, according to its direction.
pub(super) struct Context {
    transmitter: OnceLock<Transmitter>,
    receiver: OnceLock<Receiver>,
    /// Stays locked while the context is being enabled.
    bindings: Mutex<Bindings>,
    slot: ContextSlot,
    config: Arc<Config>,
}

impl Context {
    pub fn new(config: &Arc<Config>, slot: ContextSlot) -> Self {
        Self {
            transmitter: OnceLock::new(),
            receiver: OnceLock::new(),
            bindings: Mutex::default(),
            slot,
            config: config.clone(),
        }
    }

    pub fn endpoint(&self) -> &RdmEp {
        self.slot.endpoint()
    }

    pub fn direction(&self) -> Direction {
        self.slot.direction()
    }

    #[inline]
    pub fn transmitter(&self) -> Option<&Transmitter> {
        self.transmitter.get()
    }

    #[inline]
    pub fn receiver(&self) -> Option<&Receiver> {
        self.receiver.get()
    }

    pub fn is_enabled(&self) -> bool {
        self.transmitter().is_some() || self.receiver().is_some()
    }

    pub fn bind(&self, resource: Resource, flags: u64) -> Result<()> {
        let mut bindings = lock(&self.bindings);
        bindings.bind(resource, flags, self.is_enabled())
    }

    pub fn set_min_multi_recv(&self, minimum: usize) -> Result<()> {
        let _not_while_enabling = lock(&self.bindings);
        self.config.set_min_multi_recv(minimum);
        (self.receiver()).map_or(Ok(()), |receiver| receiver.set_min_multi_recv(minimum))
    }

    /// Enables the endpoint too, if this is its first context.
    pub fn enable(&self) -> Result<()> {
        let (bindings, config, index) = (lock(&self.bindings), &self.config, self.slot.index());
        if self.is_enabled() {
            return Ok(());
        }
        if !bindings.has_completions(self.direction()) && config.needs_completions(self.direction())
        {
            return Err(Errno::NOCQ);
        }
        let entry = self.endpoint().enable(&bindings)?;
        bindings.attach_to(entry.group())?;
        let (driver, av, at) = (
            entry.group().driver(),
            self.endpoint().active().av(),
            usize::from(index),
        );
        match self.direction() {
            Direction::Transmit => {
                entry.enter(|engine, key| engine.bindings(key).tx[at] = bindings.tx())?;
                self.transmitter.get_or_init(|| {
                    Transmitter::new(config, driver, entry.key(), index, av, &bindings.tx())
                });
            }
            Direction::Receive => {
                let queue = entry.enter(|engine, key| {
                    let context = &mut engine.bindings(key).rx[at];
                    context.binding = bindings.rx();
                    let queue = context.queue;
                    engine.bind_rx_queue(queue, bindings.rx());
                    engine.set_min_multi_recv(queue, config.min_multi_recv());
                    queue
                })?;
                self.receiver.get_or_init(|| {
                    Receiver::new(
                        config,
                        driver,
                        Some(entry.key()),
                        &[queue],
                        av.as_ref(),
                        bindings.rx().queue,
                    )
                });
            }
        }
        Ok(())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(entry) = self
            .endpoint()
            .active()
            .entry()
            .filter(|_| self.is_enabled())
        {
            // This fails only if the engine has panicked, and then it touches nothing any more.
            let _ = entry.enter(|engine, key| match self.direction() {
                Direction::Transmit => engine.close_tx(key, self.slot.index()),
                Direction::Receive => engine.close_rx(key, self.slot.index()),
            });
        }
    }
}
