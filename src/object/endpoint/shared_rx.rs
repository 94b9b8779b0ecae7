//! Shared receive contexts.

use std::sync::{Arc, Mutex, OnceLock};

use super::bindings::{Bindings, Resource};
use super::config::Config;
use super::observer::ObserverSlot;
use super::receiver::Receiver;
use crate::engine::Observer;
use crate::error::Result;
use crate::lock::lock;
use crate::object::av::Av;
use crate::object::group::ProgressGroup;
use crate::proto::{RxQueueKey, RxQueueOptions};
use crate::queue::RxBinding;
use crate::sys::*;

/// One queue of receives for several endpoints, which therefore all run in its engine.
///
/// It is enabled by its first receive, or together with the first of its endpoints.
pub(super) struct SharedRx {
    receiver: OnceLock<Receiver>,
    /// Set when it is enabled.
    group_and_queue: OnceLock<(Arc<ProgressGroup>, RxQueueKey)>,
    bindings: Mutex<Bindings>,
    /// It accepts a profile, which hears nothing: unexpected messages are counted for the endpoints.
    observer: Mutex<ObserverSlot>,
    config: Arc<Config>,
}

impl SharedRx {
    pub fn new(config: Arc<Config>) -> Self {
        Self {
            receiver: OnceLock::new(),
            group_and_queue: OnceLock::new(),
            bindings: Mutex::default(),
            observer: Mutex::default(),
            config,
        }
    }

    #[inline]
    pub fn receiver(&self) -> Option<&Receiver> {
        self.receiver.get()
    }

    fn is_enabled(&self) -> bool {
        self.group_and_queue.get().is_some()
    }

    pub fn bind(&self, resource: Resource, flags: u64) -> Result<()> {
        let bindings = &mut *lock(&self.bindings);
        if !matches!(resource, Resource::Cq(_)) {
            return bindings.bind(resource, flags, self.is_enabled());
        }
        // The application cannot know when this context is enabled, so a CQ may come at any time.
        bindings.bind(resource, FI_RECV | flags & FI_SELECTIVE_COMPLETION, false)?;
        let Some((group, queue)) = self.group_and_queue.get() else {
            return Ok(());
        };
        bindings.attach_to(group)?;
        (group.driver()).enter(|engine| engine.bind_rx_queue(*queue, bindings.rx()))
    }

    /// Returns its group and its queue. `related` are the bindings of the endpoint that needs them.
    pub fn enable(&self, related: &Bindings) -> Result<&(Arc<ProgressGroup>, RxQueueKey)> {
        let bindings = lock(&self.bindings);
        if let Some(enabled) = self.group_and_queue.get() {
            return Ok(enabled);
        }
        let group = bindings.choose_group(related, self.config.domain())?;
        bindings.attach_to(&group)?;
        let driver = group.driver();
        let queue = driver.with(|engine| {
            engine.reserve_endpoint(1)?;
            let options = RxQueueOptions {
                min_multi_recv: self.config.min_multi_recv(),
                limit: None,
                shared: true,
            };
            Ok(engine.open_rx_queue(options, bindings.rx()))
        })?;
        let (av, binding) = (bindings.av(), bindings.rx().queue);
        self.receiver
            .get_or_init(|| Receiver::new(&self.config, driver, None, &[queue], av, binding));
        Ok(self.group_and_queue.get_or_init(|| (group, queue)))
    }

    /// Completes an endpoint's binding with this context's CQ and counter, where it has none.
    pub fn fill_in(&self, binding: &mut RxBinding) {
        let shared = lock(&self.bindings).rx();
        binding.recv = binding.recv.take().or(shared.recv);
        if binding.queue.cq.is_none() {
            binding.queue = shared.queue;
        }
    }

    /// Without an address vector of its own, it resolves directed receives with an endpoint's.
    pub fn offer_av(&self, av: Option<&Arc<Av>>) {
        if let Some(receiver) = self.receiver() {
            receiver.offer_av(av);
        }
    }

    pub fn set_min_multi_recv(&self, minimum: usize) -> Result<()> {
        let _not_while_enabling = lock(&self.bindings);
        self.config.set_min_multi_recv(minimum);
        (self.receiver()).map_or(Ok(()), |receiver| receiver.set_min_multi_recv(minimum))
    }

    pub fn observe(&self, observer: Arc<dyn Observer>) -> Result<()> {
        lock(&self.observer).set(observer)
    }
}

impl Drop for SharedRx {
    fn drop(&mut self) {
        if let Some((group, queue)) = self.group_and_queue.get() {
            // This fails only if the engine has panicked, and then it touches nothing any more.
            let _ = group.driver().enter(|engine| engine.close_rx_queue(*queue));
        }
    }
}
