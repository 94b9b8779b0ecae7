//! The path of receives from an enabled endpoint into its engine.

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::config::Config;
use crate::error::{Errno, Result};
use crate::object::av::{Av, split_group};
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
    /// One for each peer group.
    queues: SmallVec<[RxQueueKey; 1]>,
    /// Whether untagged receives, and tagged ones, heed their source.
    is_directed: [bool; 2],
    /// Those that do must name one.
    is_exact: bool,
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
        queues: &[RxQueueKey],
        av: Option<&Arc<Av>>,
        cq: CqBinding,
    ) -> Self {
        let has = |caps: u64| config.info().all_caps() & caps != 0;
        let is_exact = has(FI_EXACT_DIRECTED_RECV);
        // By itself, that capability stands for `FI_DIRECTED_RECV` too.
        let all_directed = has(FI_DIRECTED_RECV) || (is_exact && !has(FI_TAGGED_DIRECTED_RECV));
        let receiver = Self {
            driver: driver.clone(),
            endpoint,
            queues: queues.into(),
            is_directed: [all_directed, all_directed || has(FI_TAGGED_DIRECTED_RECV)],
            is_exact,
            av: OnceLock::new(),
            cq,
            config: config.clone(),
        };
        receiver.offer_av(av);
        receiver
    }

    /// Keeps the first address vector that it is given, if any receives are directed.
    pub fn offer_av(&self, av: Option<&Arc<Av>>) {
        if let Some(av) = av.filter(|_| self.is_directed.contains(&true)) {
            self.av.get_or_init(|| av.clone());
        }
    }

    pub fn set_min_multi_recv(&self, minimum: usize) -> Result<()> {
        self.driver.enter(|engine| {
            (self.queues.iter()).for_each(|&queue| engine.set_min_multi_recv(queue, minimum))
        })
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
        let (source, queue) = match *self.queues {
            [only] => (source, only),
            _ => self.find_group(source, is_claim.then_some(receive.report.context))?,
        };
        let av =
            (self.av.get()).filter(|_| self.is_directed[usize::from(receive.tagged)] && !is_claim);
        let source = match av {
            Some(av) if source != FI_ADDR_UNSPEC => Some((&**av.table(), av.split(source).0)),
            Some(_) if self.is_exact => return Err(Errno::INVAL),
            _ => None,
        };
        match trigger {
            None => self.driver.with(|engine| {
                engine.direct(receive, self.endpoint, source)?;
                engine.receive(queue, self.endpoint, receive)
            }),
            Some(trigger) => {
                (self.driver).with(|engine| engine.direct(receive, self.endpoint, source))?;
                self.defer(receive.take(), queue, trigger)
            }
        }
    }

    /// The source without its peer group, and the queue of that group or of a `claim`.
    #[cold]
    fn find_group(&self, source: u64, claim: Option<usize>) -> Result<(u64, RxQueueKey)> {
        let (source, group) = split_group(source);
        let queue = match claim {
            Some(context) => (self.driver).enter(|engine| {
                self.queues
                    .iter()
                    .find(|&&queue| engine.has_claim(queue, context))
            })?,
            None => self.queues.get(group as usize),
        };
        Ok((source, *queue.ok_or(Errno::INVAL)?))
    }

    fn defer(&self, mut receive: Receive, queue: RxQueueKey, trigger: Trigger) -> Result<()> {
        receive.report.style = trigger.style();
        let (driver, endpoint) = (self.driver.clone(), self.endpoint);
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
        (self.driver).enter(|engine| {
            self.queues
                .iter()
                .any(|&queue| engine.cancel_receive(queue, context))
        })
    }
}
