//! What MSG, RDM and scalable endpoints have in common: they enter an engine and own connections.

use std::sync::{Arc, Mutex, OnceLock};

use super::bindings::{Bindings, Resource, fill};
use super::cm::CmEvents;
use super::config::{Config, DEFAULT_MIN_MULTI_RECV};
use super::direction::Direction;
use super::entry::EngineEntry;
use super::listen_socket::ListenSocket;
use super::observer::ObserverSlot;
use super::receiver::Receiver;
use super::shared_rx::SharedRx;
use super::transmitter::Transmitter;
use crate::engine::{EndpointBindings, Engine, Observer, Options, RxContext};
use crate::error::{Errno, Result};
use crate::info::AuthKey;
use crate::lock::lock;
use crate::net::Listener;
use crate::object::av::Av;
use crate::object::eq::Eq;
use crate::object::stx::Stx;
use crate::proto::{RxQueueKey, RxQueueOptions};
use crate::queue::RxBinding;
use crate::sys::*;

/// What the engine needs to manage an endpoint's connections.
pub(super) enum Connectivity<'a> {
    /// It reports on one connection.
    Msg(&'a CmEvents),
    /// It accepts connections on a socket, and dials those in the address vector.
    Rdm(&'a mut ListenSocket),
}

/// What the application gives an endpoint between opening and enabling it.
#[derive(Default)]
struct Setup {
    bindings: Bindings,
    srx: Option<Arc<SharedRx>>,
    stx: Option<Arc<Stx>>,
    observer: ObserverSlot,
}

impl Setup {
    /// Where the engine reports receives and remote accesses.
    fn rx(&self) -> RxBinding {
        let mut rx = self.bindings.rx();
        if let Some(srx) = &self.srx {
            srx.fill_in(&mut rx);
        }
        rx
    }
}

pub(super) struct ActiveEp {
    /// A scalable endpoint has neither a transmitter nor a receiver: its contexts do.
    is_scalable: bool,
    key: Option<AuthKey>,
    /// Declared before the bindings, which must stay in use until the engine has let go of them.
    entry: OnceLock<EngineEntry>,
    transmitter: OnceLock<Transmitter>,
    receiver: OnceLock<Receiver>,
    /// Stays locked while the endpoint is being enabled.
    setup: Mutex<Setup>,
    config: Arc<Config>,
}

impl ActiveEp {
    pub fn new(config: &Arc<Config>, is_scalable: bool) -> Result<Self> {
        let domain = config.domain();
        let key = AuthKey::choose(config.info(), domain.auth_key(), domain.settings())?;
        // A request has proved the key of its passive endpoint.
        if config.info().handle == 0 {
            AuthKey::require(key.as_ref(), domain.settings())?;
        }
        Ok(Self {
            is_scalable,
            key,
            transmitter: OnceLock::new(),
            receiver: OnceLock::new(),
            entry: OnceLock::new(),
            setup: Mutex::default(),
            config: config.clone(),
        })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// `None` until it is enabled, and also if transmits have nowhere to complete.
    #[inline]
    pub fn transmitter(&self) -> Option<&Transmitter> {
        self.transmitter.get()
    }

    /// `None` until it is enabled, and also if receives have nowhere to complete.
    #[inline]
    pub fn receiver(&self) -> Option<&Receiver> {
        self.receiver.get()
    }

    /// `None` until it is enabled.
    pub fn entry(&self) -> Option<&EngineEntry> {
        self.entry.get()
    }

    pub fn is_enabled(&self) -> bool {
        self.entry().is_some()
    }

    pub fn av(&self) -> Option<Arc<Av>> {
        lock(&self.setup).bindings.av().cloned()
    }

    pub fn eq(&self) -> Option<Arc<Eq>> {
        lock(&self.setup).bindings.eq().cloned()
    }

    pub fn context_count(&self, direction: Direction) -> usize {
        let attr = &self.config.info().ep;
        match direction {
            Direction::Transmit if !self.is_scalable => 1,
            Direction::Receive if !self.is_scalable => 1 + self.config.max_group() as usize,
            Direction::Transmit => attr.tx_ctx_cnt.max(1),
            Direction::Receive => attr.rx_ctx_cnt.max(1),
        }
    }

    pub fn bind(&self, resource: Resource, flags: u64) -> Result<()> {
        let mut setup = lock(&self.setup);
        match (resource, self.entry().filter(|_| !self.is_scalable)) {
            // Sandia OpenSHMEM binds its counters after `fi_enable`, which the C provider allows too.
            (Resource::Cntr(cntr), Some(entry)) => {
                setup.bindings.bind_late(cntr, flags, entry.group())?;
                self.rebind(&setup, entry)
            }
            (resource, _) => setup.bindings.bind(resource, flags, self.is_enabled()),
        }
    }

    /// Tells the engine of counters that have been bound since the endpoint has entered it.
    fn rebind(&self, setup: &Setup, entry: &EngineEntry) -> Result<()> {
        let (tx, rx) = (setup.bindings.tx(), setup.rx());
        if let Some(transmitter) = self.transmitter() {
            transmitter.rebind(&tx);
        }
        entry.enter(|engine, key| engine.rebind(key, tx, rx))
    }

    pub fn bind_srx(&self, srx: &Arc<SharedRx>) -> Result<()> {
        let mut setup = lock(&self.setup);
        if self.is_enabled() {
            return Err(Errno::OPBADSTATE);
        }
        if self.config.max_group() > 0 {
            return Err(Errno::INVAL);
        }
        fill(&mut setup.srx, srx.clone())?;
        match self.config.min_multi_recv() {
            DEFAULT_MIN_MULTI_RECV => Ok(()),
            minimum => srx.set_min_multi_recv(minimum),
        }
    }

    pub fn bind_stx(&self, stx: &Arc<Stx>) -> Result<()> {
        let mut setup = lock(&self.setup);
        // It goes on with its own context. Sandia OpenSHMEM closes the shared one first.
        if self.is_enabled() && self.config.info().ep.tx_ctx_cnt != FI_SHARED_CONTEXT {
            return Ok(());
        }
        fill(&mut setup.stx, stx.clone())
    }

    pub fn set_min_multi_recv(&self, minimum: usize) -> Result<()> {
        let setup = lock(&self.setup);
        self.config.set_min_multi_recv(minimum);
        match (&setup.srx, self.receiver()) {
            (Some(srx), _) => srx.set_min_multi_recv(minimum),
            (None, Some(receiver)) => receiver.set_min_multi_recv(minimum),
            (None, None) => Ok(()),
        }
    }

    pub fn observe(&self, observer: Arc<dyn Observer>) -> Result<()> {
        let mut setup = lock(&self.setup);
        setup.observer.set(observer)?;
        self.entry().map_or(Ok(()), |entry| {
            entry.enter(|engine, key| engine.bindings(key).observer = setup.observer.get())
        })
    }

    /// Puts the endpoint into an engine, unless it is in one. `related` are the bindings of the
    /// context that needs it to be.
    pub fn enable(
        &self,
        mut connectivity: Connectivity<'_>,
        related: &Bindings,
    ) -> Result<&EngineEntry> {
        let setup = lock(&self.setup);
        if let Some(entry) = self.entry() {
            return Ok(entry);
        }
        let (config, bindings) = (&self.config, &setup.bindings);
        let av = match connectivity {
            Connectivity::Msg(_) => None,
            Connectivity::Rdm(_) => Some(bindings.av().ok_or(Errno::OPBADSTATE)?),
        };
        let rx = setup.rx();
        let has_tx = bindings.has_completions(Direction::Transmit);
        let has_rx = rx.queue.cq.is_some() || rx.recv.is_some();
        let lacks_cq = (!has_tx && config.needs_completions(Direction::Transmit))
            || (!has_rx && config.needs_completions(Direction::Receive));
        if lacks_cq && !self.is_scalable {
            return Err(Errno::NOCQ);
        }

        let (group, shared) = match &setup.srx {
            Some(srx) => srx
                .enable(bindings)
                .map(|(group, queue)| (group.clone(), Some(*queue)))?,
            None => (bindings.choose_group(related, config.domain())?, None),
        };
        bindings.attach_to(&group)?;
        let driver = group.driver();
        let mut engine_bindings = self.engine_bindings(&setup, av);
        if let (Connectivity::Rdm(socket), Some(av)) = (&connectivity, av) {
            av.add_source(socket.name());
        }
        let mut options = self.options();
        let socket = match &mut connectivity {
            Connectivity::Rdm(socket) => {
                let named: Box<dyn Listener> = Box::new(socket.take(options.tuning)?);
                let (cards, further) =
                    socket.open_cards(config.domain().settings(), options.tuning);
                options.cards = (cards.len() > 1).then(|| cards.into());
                Some((named, further))
            }
            Connectivity::Msg(_) => None,
        };
        let (key, queues) = driver.with(|engine| {
            let queues = self.open_rx_queues(engine, shared, &rx)?;
            engine_bindings
                .rx
                .extend(queues.iter().map(|&queue| RxContext {
                    queue,
                    binding: rx.clone(),
                }));
            let collective_queue = (self.config.has_collectives() && !self.is_scalable)
                .then(|| engine.open_rx_queue(RxQueueOptions::default(), RxBinding::default()));
            engine_bindings.collective_queue = collective_queue;
            let mut cm = engine.cm();
            let opened = match (connectivity, av.zip(socket)) {
                (Connectivity::Msg(events), _) => {
                    Ok(cm.open_msg(engine_bindings, options, events.notifier(config.fid())))
                }
                (_, Some((av, socket))) => {
                    cm.open_rdm(engine_bindings, options, av.table().clone(), socket)
                }
                (_, None) => Err(Errno::OPBADSTATE),
            };
            if opened.is_err() {
                let own = queues.iter().filter(|_| shared.is_none());
                (own.chain(&collective_queue)).for_each(|&queue| engine.close_rx_queue(queue));
            }
            Ok((opened?, queues))
        })?;

        if has_tx && !self.is_scalable {
            self.transmitter.get_or_init(|| {
                Transmitter::new(config, driver, key, 0, av.cloned(), &bindings.tx())
            });
        }
        if has_rx && !self.is_scalable {
            self.receiver
                .get_or_init(|| Receiver::new(config, driver, Some(key), &queues, av, rx.queue));
        }
        if let Some(srx) = &setup.srx {
            srx.offer_av(av);
        }
        let entry = self.entry.get_or_init(|| EngineEntry::new(group, key));
        if config.has_collectives() {
            entry.group().driver().summon()?;
        }
        Ok(entry)
    }

    /// Takes the endpoint out of its engine now, and not only when it is dropped.
    pub fn close(&mut self) {
        self.entry.take();
    }

    fn options(&self) -> Options {
        let settings = self.config.domain().settings();
        Options {
            tuning: self.config.tuning(),
            key: self.key().map(Arc::from),
            tx_size: self.config.info().tx.size,
            encrypts: settings.encrypt,
            streams: settings.streams,
            cards: None,
        }
    }

    /// Where the engine reports, still without the receive contexts.
    fn engine_bindings(&self, setup: &Setup, av: Option<&Arc<Av>>) -> EndpointBindings {
        let caps = self.config.info().all_caps();
        EndpointBindings {
            tx: vec![setup.bindings.tx(); self.context_count(Direction::Transmit)],
            rx: Vec::new(),
            collective_queue: None,
            av: av
                .filter(|_| caps & FI_SOURCE != 0)
                .map(|av| av.table().clone()),
            source_err: caps & FI_SOURCE_ERR != 0,
            observer: setup.observer.get(),
        }
    }

    /// One queue for each receive context or peer group, unless the endpoint uses a `shared` one.
    fn open_rx_queues(
        &self,
        engine: &mut Engine,
        shared: Option<RxQueueKey>,
        rx: &RxBinding,
    ) -> Result<Vec<RxQueueKey>> {
        let (info, count) = (self.config.info(), self.context_count(Direction::Receive));
        engine.reserve_endpoint(count + usize::from(self.config.has_collectives()))?;
        let options = RxQueueOptions {
            min_multi_recv: self.config.min_multi_recv(),
            limit: (info.ep.r#type == FI_EP_MSG).then_some(info.rx.size),
            shared: false,
        };
        let queue = |_| shared.unwrap_or_else(|| engine.open_rx_queue(options, rx.clone()));
        Ok((0..count).map(queue).collect())
    }
}
