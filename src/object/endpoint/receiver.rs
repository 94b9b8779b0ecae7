//! The path of receives from an enabled endpoint into its engine.

use std::sync::{Arc, OnceLock};

use super::config::Config;
use crate::error::{Errno, Result};
use crate::object::av::Av;
use crate::object::trigger::Trigger;
use crate::progress::Driver;
use crate::proto::{EndpointKey, Receive, RxQueueKey, recv_flags};
use crate::queue::{Completion, CqBinding, Style};
use crate::sys::*;

/// A post needs no lock but the engine's.
pub(super) struct Receiver {
    driver: Arc<Driver>,
    /// The endpoint that the receives are posted through. A shared receive context has none.
    endpoint: Option<EndpointKey>,
    queue: RxQueueKey,
    /// Resolves the sources of directed receives.
    av: OnceLock<Arc<Av>>,
    cq: CqBinding,
    config: Arc<Config>,
}

impl Receiver {
    pub fn new(
        config: &Arc<Config>,
        driver: &Arc<Driver>,
        endpoint: Option<EndpointKey>,
        queue: RxQueueKey,
        av: Option<&Arc<Av>>,
        cq: CqBinding,
    ) -> Self {
        let receiver = Self {
            driver: driver.clone(),
            endpoint,
            queue,
            av: OnceLock::new(),
            cq,
            config: config.clone(),
        };
        receiver.offer_av(av);
        receiver
    }

    /// Keeps the first address vector that it is given, if it has `FI_DIRECTED_RECV`.
    pub fn offer_av(&self, av: Option<&Arc<Av>>) {
        if let Some(av) = av.filter(|_| self.config.info().all_caps() & FI_DIRECTED_RECV != 0) {
            self.av.get_or_init(|| av.clone());
        }
    }

    pub fn set_min_multi_recv(&self, minimum: usize) -> Result<()> {
        self.driver
            .enter(|engine| engine.set_min_multi_recv(self.queue, minimum))
    }

    /// Fails if the CQ could not take another entry.
    #[inline(always)]
    pub fn check_room(&self) -> Result<()> {
        self.cq.check_room()
    }

    #[inline]
    pub fn post(&self, receive: &mut Receive, source: u64, trigger: Option<Trigger>) -> Result<()> {
        self.check_room()?;
        // A claim takes the message that a peek has reserved, whatever its source.
        let is_claim = receive.report.flags & (FI_CLAIM | FI_PEEK) == FI_CLAIM;
        let av = (self.av.get()).filter(|_| source != FI_ADDR_UNSPEC && !is_claim);
        let source = av.map(|av| (&**av.table(), av.split(source).0));
        match trigger {
            None => self.driver.with(|engine| {
                engine.direct(receive, self.endpoint, source)?;
                engine.receive(self.queue, self.endpoint, receive)
            }),
            Some(trigger) => {
                (self.driver).with(|engine| engine.direct(receive, self.endpoint, source))?;
                self.defer(receive.take(), trigger)
            }
        }
    }

    fn defer(&self, mut receive: Receive, trigger: Trigger) -> Result<()> {
        receive.report.style = trigger.style();
        let (driver, queue, endpoint) = (self.driver.clone(), self.queue, self.endpoint);
        trigger.schedule(self.config.domain(), self.config.fid(), move |is_due| {
            if !is_due {
                receive.report.style = Style::Cancelled;
            }
            let completion = Completion::new(receive.report.context, recv_flags(receive.tagged));
            let mut post = || driver.with(|engine| engine.receive(queue, endpoint, &mut receive));
            if let Err(error) = if is_due { post() } else { Err(Errno::CANCELED) } {
                // After a panic of the engine, every queue reports that.
                let _ = driver
                    .enter(|engine| engine.fail_receive(queue, &receive.report, completion, error));
            }
        })
    }

    /// Cancels one receive with `context` that has not started. Returns whether there was one.
    pub fn cancel(&self, context: usize) -> Result<bool> {
        self.driver
            .enter(|engine| engine.cancel_receive(self.queue, context))
    }
}
