//! Putting an endpoint into an engine, and taking it out.

use std::sync::{Arc, OnceLock};

use super::bind::Bindings;
use super::{Endpoint, Kind, Setup};
use crate::engine::{EndpointBindings, Engine, Options, RxContext};
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::net::Tuning;
use crate::object::Av;
use crate::object::lane::Lane;
use crate::progress::Driver;
use crate::proto::{EndpointKey, RxQueueKey, RxQueueOptions};
use crate::queue::{RxBinding, TxBinding};
use crate::sys::*;

/// An endpoint's place in its engine.
pub(super) struct Live {
    pub lane: Arc<Lane>,
    /// A shared receive context has none.
    pub id: Option<EndpointKey>,
    inboxes: Vec<RxQueueKey>,
}

pub(super) struct TxPath {
    pub engine: Arc<Driver>,
    pub id: EndpointKey,
    pub index: u8,
    pub av: Option<Arc<Av>>,
    pub binding: TxBinding,
    /// Flags for every operation.
    pub flags: u64,
}

pub(super) struct RxPath {
    pub engine: Arc<Driver>,
    pub inbox: RxQueueKey,
    /// Resolves the sources of directed receives. A shared context gets it from an endpoint.
    pub av: OnceLock<Arc<Av>>,
    pub binding: RxBinding,
}

impl Live {
    /// Makes the queues and counters of `bindings` drive this engine.
    fn attach(lane: &Arc<Lane>, bindings: &Bindings) -> Result<()> {
        bindings.homes().try_for_each(|(home, wait)| {
            home.get_or_init(|| lane.clone());
            lane.attach(&wait.waiter)
        })
    }

    /// Takes up the queue of a shared receive context.
    pub fn adopt_shared(&self, bindings: &Bindings) -> Result<()> {
        Self::attach(&self.lane, bindings)?;
        self.lane
            .engine()
            .enter(|core| core.bind_rx_queue(self.inboxes[0], bindings.rx()))
    }
}

impl Endpoint {
    pub fn enable(&self) -> Result<()> {
        self.base().enable_near(&Bindings::default()).map(drop)
    }

    /// If it needs a lane, it prefers that of the `neighbour` that is being enabled too.
    fn enable_near(&self, neighbour: &Bindings) -> Result<&Live> {
        let setup = &mut *lock(&self.setup);
        if let Some(live) = self.live.get() {
            return Ok(live);
        }
        let live = match &self.kind {
            Kind::Tx(owner, index) | Kind::Rx(owner, index) => {
                self.enable_context(owner, *index, &setup.bindings)?
            }
            Kind::SharedRx => self.enable_shared(&setup.bindings, neighbour)?,
            _ => self.enable_endpoint(setup, neighbour)?,
        };
        Ok(self.live.get_or_init(|| live))
    }

    fn lane(&self, bindings: &Bindings, neighbour: &Bindings) -> Result<Arc<Lane>> {
        self.domain.lane_for(
            bindings
                .homes()
                .chain(neighbour.homes())
                .map(|(home, _)| home),
        )
    }

    fn new_inbox(&self, core: &mut Engine, binding: RxBinding) -> RxQueueKey {
        core.open_rx_queue(
            RxQueueOptions {
                min_multi_recv: self.min_multi_recv(),
                shared: matches!(self.kind, Kind::SharedRx),
                limit: matches!(self.kind, Kind::Msg).then_some(self.info.rx.size),
            },
            binding,
        )
    }

    fn open_tx(&self, live: &Live, index: u8, av: Option<&Arc<Av>>, binding: TxBinding) {
        if let Some(id) = live.id {
            self.tx.get_or_init(|| TxPath {
                engine: live.lane.engine().clone(),
                id,
                index,
                av: av.cloned(),
                binding,
                flags: if self.info.tx.comp_order & FI_ORDER_STRICT != 0 {
                    FI_FENCE
                } else {
                    0
                },
            });
        }
    }

    fn open_rx(&self, live: &Live, index: u8, av: Option<&Arc<Av>>, binding: RxBinding) {
        let path = self.rx.get_or_init(|| RxPath {
            engine: live.lane.engine().clone(),
            inbox: live.inboxes[usize::from(index)],
            av: OnceLock::new(),
            binding,
        });
        if let Some(av) = av.filter(|_| self.info.all_caps() & FI_DIRECTED_RECV != 0) {
            path.av.get_or_init(|| av.clone());
        }
    }

    fn enable_shared(&self, bindings: &Bindings, neighbour: &Bindings) -> Result<Live> {
        let lane = self.lane(bindings, neighbour)?;
        Live::attach(&lane, bindings)?;
        let inboxes = lane.engine().with(|core| {
            core.reserve_endpoint(1)?;
            Ok(vec![self.new_inbox(core, bindings.rx())])
        })?;
        let live = Live {
            lane,
            id: None,
            inboxes,
        };
        self.open_rx(&live, 0, bindings.av.as_ref(), bindings.rx());
        Ok(live)
    }

    fn enable_context(&self, owner: &Self, index: u8, bindings: &Bindings) -> Result<Live> {
        let receives = matches!(self.kind, Kind::Rx(..));
        if !bindings.reports(receives) && self.needs_queue(receives) {
            return Err(Errno::NOCQ);
        }
        let Live { lane, id, inboxes } = owner.enable_near(bindings)?;
        let live = Live {
            lane: lane.clone(),
            id: *id,
            inboxes: inboxes.clone(),
        };
        Live::attach(lane, bindings)?;
        let (id, slot) = (id.ok_or(Errno::INVAL)?, usize::from(index));
        let av = lock(&owner.setup).bindings.av.clone();
        if receives {
            lane.engine().with(|core| {
                core.bind_rx_queue(inboxes[slot], bindings.rx());
                core.set_min_multi_recv(inboxes[slot], self.min_multi_recv());
                core.bindings(id).rx[slot].binding = bindings.rx();
                Ok(())
            })?;
            self.open_rx(&live, index, av.as_ref(), bindings.rx());
        } else {
            lane.engine()
                .enter(|core| core.bindings(id).tx[slot] = bindings.tx())?;
            self.open_tx(&live, index, av.as_ref(), bindings.tx());
        }
        Ok(live)
    }

    fn needs_queue(&self, receives: bool) -> bool {
        let has = |caps: u64| self.info.caps & caps != 0;
        let messages = has(FI_MSG | FI_TAGGED) && has(if receives { FI_RECV } else { FI_SEND });
        messages || (!receives && has(FI_RMA | FI_ATOMIC) && has(FI_READ | FI_WRITE))
    }

    /// The receive side's binding. What the endpoint lacks comes from its shared context.
    fn rx_binding(bindings: &Bindings) -> RxBinding {
        let mut binding = bindings.rx();
        if let Some(shared) = bindings
            .srx
            .as_ref()
            .map(|srx| lock(&srx.setup).bindings.rx())
        {
            binding.recv = binding.recv.or(shared.recv);
            if binding.queue.cq.is_none() {
                binding.queue = shared.queue;
            }
        }
        binding
    }

    pub(super) fn tuning(&self) -> Tuning {
        let settings = &self.domain.fabric.settings;
        let classes = [
            self.info.tx.tclass,
            self.info.domain.tclass,
            self.domain.info.domain.tclass,
        ];
        let class = classes.into_iter().find(|&class| class != FI_TC_UNSPEC);
        Tuning {
            nodelay: settings.nodelay,
            keepalive: settings.keepalive_timeout,
            dscp: class
                .filter(|class| class & FI_TC_DSCP != 0)
                .map(|class| class as u8 & 0x3f),
        }
    }

    fn options(&self) -> Options {
        Options {
            tuning: self.tuning(),
            key: self.key.as_deref().map(Arc::from),
            tx_size: self.info.tx.size,
        }
    }

    fn enable_endpoint(&self, setup: &mut Setup, neighbour: &Bindings) -> Result<Live> {
        let Setup {
            bindings,
            connection,
            observer,
            ..
        } = setup;
        let av = match self.kind {
            Kind::Msg => None,
            _ => Some(bindings.av.as_ref().ok_or(Errno::OPBADSTATE)?),
        };
        let is_plain = !matches!(self.kind, Kind::Scalable);
        let (tx, rx) = (bindings.tx(), Self::rx_binding(bindings));
        let reports = [
            bindings.reports(false),
            rx.queue.cq.is_some() || rx.recv.is_some(),
        ];
        if is_plain
            && [false, true]
                .into_iter()
                .any(|receives| self.needs_queue(receives) && !reports[usize::from(receives)])
        {
            return Err(Errno::NOCQ);
        }
        let shared = bindings
            .srx
            .as_ref()
            .map(|srx| srx.enable_near(bindings))
            .transpose()?;
        let lane = shared.map_or_else(
            || self.lane(bindings, neighbour),
            |shared| Ok(shared.lane.clone()),
        )?;
        Live::attach(&lane, bindings)?;
        let listener = av
            .map(|av| Ok::<_, Errno>((av.table.clone(), connection.take_listener(self.tuning())?)))
            .transpose()?;

        let caps = self.info.all_caps();
        let mut port = EndpointBindings::default();
        port.tx = vec![tx.clone(); self.context_count(false)];
        port.av = av
            .filter(|_| caps & FI_SOURCE != 0)
            .map(|av| av.table.clone());
        port.source_err = caps & FI_SOURCE_ERR != 0;
        port.observer.clone_from(observer);
        let (id, inboxes) = lane.engine().with(|core| {
            core.reserve_endpoint(self.context_count(true))?;
            let inboxes: Vec<RxQueueKey> = match shared {
                Some(shared) => shared.inboxes.clone(),
                None => (0..self.context_count(true))
                    .map(|_| self.new_inbox(core, rx.clone()))
                    .collect(),
            };
            port.rx = inboxes
                .iter()
                .map(|&inbox| RxContext {
                    queue: inbox,
                    binding: rx.clone(),
                })
                .collect();
            let opened = match listener {
                Some((table, socket)) => {
                    core.cm()
                        .open_rdm(port, self.options(), table, Box::new(socket))
                }
                None => Ok(core.cm().open_msg(port, self.options(), self.notifier())),
            };
            if opened.is_err() && shared.is_none() {
                inboxes.iter().for_each(|&inbox| core.close_rx_queue(inbox));
            }
            Ok((opened?, inboxes))
        })?;
        let live = Live {
            lane,
            id: Some(id),
            inboxes,
        };
        if is_plain && reports[0] {
            self.open_tx(&live, 0, av, tx);
        }
        if is_plain && reports[1] {
            self.open_rx(&live, 0, av, rx.clone());
        }
        if let Some(srx) = &bindings.srx {
            srx.open_rx(&live, 0, av, rx);
        }
        Ok(live)
    }

    pub(super) fn disable(&self) -> Result<()> {
        let Some(Live { lane, id, inboxes }) = self.live.get() else {
            return Ok(());
        };
        lane.engine().with(|core| {
            match (&self.kind, *id) {
                (Kind::Tx(_, index), Some(id)) => core.close_tx(id, *index),
                (Kind::Rx(_, index), Some(id)) => core.close_rx(id, *index),
                (_, Some(id)) => {
                    if tracing::event_enabled!(tracing::Level::INFO) {
                        core.report(id).log();
                    }
                    core.close_endpoint(id);
                }
                (_, None) => core.close_rx_queue(inboxes[0]),
            }
            Ok(())
        })
    }
}
