//! What the handle of a `fid_ep` owns. It passes each call on to the right kind of object.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::active::ActiveEp;
use super::bindings::{Bindings, Resource};
use super::collector::Collector;
use super::config::Config;
use super::context::Context;
use super::direction::Direction;
use super::msg::MsgEp;
use super::rdm::RdmEp;
use super::receiver::Receiver;
use super::scalable::ScalableEp;
use super::shared_rx::SharedRx;
use super::transmitter::Transmitter;
use crate::engine::{EndpointReport, Observer};
use crate::error::{Errno, Result};
use crate::info::{self, Info, MAX_CONTEXTS};
use crate::object::census::Counted;
use crate::object::domain::Domain;
use crate::object::stx::Stx;
use crate::object::trigger::Trigger;
use crate::proto::{Receive, Transmit};
use crate::queue::Which;
use crate::sys::*;

enum Kind {
    Msg(MsgEp),
    Rdm(RdmEp),
    Scalable(Arc<ScalableEp>),
    Context(Context),
    SharedRx(Arc<SharedRx>),
    /// Another handle, with its own default flags, for an endpoint that is not an alias.
    Alias(Arc<Endpoint>),
}

pub struct Endpoint {
    kind: Kind,
    /// The default operation flags of each direction.
    op_flags: [AtomicU64; 2],
    _counted: Counted,
    config: Arc<Config>,
}

/// Opening.
impl Endpoint {
    fn new(kind: Kind, config: Arc<Config>) -> Self {
        let op_flags = [config.info().tx.op_flags, config.info().rx.op_flags].map(AtomicU64::new);
        let counted = match kind {
            Kind::Scalable(_) => config.domain().add_context_holder(),
            _ => config.domain().add_endpoint(),
        };
        Self {
            kind,
            op_flags,
            _counted: counted,
            config,
        }
    }

    fn with_op_flags(self, direction: Direction, flags: Option<u64>) -> Self {
        if let Some(flags) = flags {
            self.op_flags[direction as usize]
                .store(flags & direction.attr_op_flags(), Ordering::Relaxed);
        }
        self
    }

    pub fn open(domain: Arc<Domain>, info: &Info, is_scalable: bool) -> Result<Self> {
        let mut info = info.clone();
        if info.ep.r#type == FI_EP_UNSPEC {
            info.ep.r#type = domain.info().ep.r#type;
        }
        let info = info::check(&info, domain.settings())?;
        let config = Config::new(domain, info);
        let attr = &config.info().ep;
        let kind = match (attr.r#type, is_scalable) {
            (FI_EP_MSG, false) => Kind::Msg(MsgEp::open(&config)?),
            (FI_EP_RDM, false) => Kind::Rdm(RdmEp::open(&config, false)?),
            (FI_EP_RDM, true) if config.max_group() > 0 => return Err(Errno::INVAL),
            (FI_EP_RDM, true) if attr.tx_ctx_cnt.max(attr.rx_ctx_cnt) <= MAX_CONTEXTS => {
                Kind::Scalable(Arc::new(ScalableEp::open(&config)?))
            }
            _ => return Err(Errno::INVAL),
        };
        Ok(Self::new(kind, config))
    }

    pub fn open_shared_rx(domain: &Arc<Domain>, op_flags: Option<u64>) -> Self {
        let config = Config::new(domain.clone(), domain.info().clone());
        let kind = Kind::SharedRx(Arc::new(SharedRx::new(config.clone())));
        Self::new(kind, config).with_op_flags(Direction::Receive, op_flags)
    }

    /// Opens a context of a scalable endpoint.
    pub fn open_context(
        &self,
        direction: Direction,
        index: i32,
        op_flags: Option<u64>,
    ) -> Result<Self> {
        let Kind::Scalable(scalable) = &self.kind else {
            return Err(Errno::NOSYS);
        };
        let config = Config::new(self.domain().clone(), self.info().clone());
        config.set_min_multi_recv(self.min_multi_recv());
        let context = Context::new(&config, scalable.reserve(direction, index)?);
        Ok(Self::new(Kind::Context(context), config).with_op_flags(direction, op_flags))
    }

    /// The same endpoint with other default flags.
    pub fn alias(self: &Arc<Self>, flags: u64) -> Result<Self> {
        let base = match &self.kind {
            Kind::Alias(base) => base,
            _ => self,
        };
        let alias = Self {
            kind: Kind::Alias(base.clone()),
            op_flags: [Direction::Transmit, Direction::Receive]
                .map(|direction| self.op_flags(direction).into()),
            _counted: self.domain().add_endpoint(),
            config: self.config.clone(),
        };
        alias.set_op_flags(flags)?;
        Ok(alias)
    }

    /// Records the address of its handle. An alias keeps that of the endpoint that it stands for.
    pub fn set_fid(&self, fid: usize) {
        self.config.set_fid(fid);
    }

    /// Whether it has open contexts, or endpoints that are bound to it.
    pub fn has_dependents(&self) -> bool {
        match &self.kind {
            Kind::Scalable(scalable) => Arc::strong_count(scalable) > 1,
            Kind::SharedRx(srx) => Arc::strong_count(srx) > 1,
            _ => false,
        }
    }
}

/// Attributes.
impl Endpoint {
    /// Its kind, or for an alias that of the endpoint that it stands for.
    #[inline(always)]
    fn kind(&self) -> &Kind {
        match &self.kind {
            Kind::Alias(base) => &base.kind,
            kind => kind,
        }
    }

    /// The endpoint that has the connections. A shared receive context has none.
    fn active(&self) -> Option<&ActiveEp> {
        match self.kind() {
            Kind::Msg(msg) => Some(msg.active()),
            Kind::Rdm(rdm) => Some(rdm.active()),
            Kind::Scalable(scalable) => Some(scalable.rdm().active()),
            Kind::Context(context) => Some(context.endpoint().active()),
            Kind::SharedRx(_) | Kind::Alias(_) => None,
        }
    }

    /// For the calls that only a MSG endpoint has.
    pub fn msg(&self) -> Result<&MsgEp> {
        match self.kind() {
            Kind::Msg(msg) => Ok(msg),
            _ => Err(Errno::NOSYS),
        }
    }

    /// For collectives, which only an RDM endpoint has.
    pub fn collector(&self) -> Result<Collector<'_>> {
        match self.kind() {
            Kind::Rdm(rdm) => Collector::new(rdm),
            _ => Err(Errno::NOSYS),
        }
    }

    pub fn domain(&self) -> &Arc<Domain> {
        self.config.domain()
    }

    pub fn info(&self) -> &Info {
        self.config.info()
    }

    /// An `FI_CLASS_*` value.
    pub fn class(&self) -> usize {
        match self.kind() {
            Kind::Scalable(_) => FI_CLASS_SEP,
            Kind::Context(context) if context.direction() == Direction::Transmit => FI_CLASS_TX_CTX,
            Kind::Context(_) => FI_CLASS_RX_CTX,
            Kind::SharedRx(_) => FI_CLASS_SRX_CTX,
            _ => FI_CLASS_EP,
        }
    }

    #[inline]
    pub fn op_flags(&self, direction: Direction) -> u64 {
        self.op_flags[direction as usize].load(Ordering::Relaxed)
    }

    /// `flags` also names the direction.
    pub fn set_op_flags(&self, flags: u64) -> Result<()> {
        let direction = Direction::from_flags(flags)?;
        let flags = flags & !(FI_TRANSMIT | FI_RECV);
        if flags & !direction.settable_op_flags() != 0 {
            return Err(Errno::BADFLAGS);
        }
        self.op_flags[direction as usize].store(flags, Ordering::Relaxed);
        Ok(())
    }

    pub fn min_multi_recv(&self) -> usize {
        self.config.min_multi_recv()
    }

    pub fn set_min_multi_recv(&self, minimum: usize) -> Result<()> {
        match self.kind() {
            Kind::Context(context) => context.set_min_multi_recv(minimum),
            Kind::SharedRx(srx) => srx.set_min_multi_recv(minimum),
            _ => self
                .active()
                .ok_or(Errno::INVAL)?
                .set_min_multi_recv(minimum),
        }
    }

    pub fn name(&self) -> Result<SocketAddr> {
        match self.kind() {
            Kind::Msg(msg) => msg.name(),
            Kind::Rdm(rdm) => Ok(rdm.name()),
            Kind::Scalable(scalable) => Ok(scalable.rdm().name()),
            Kind::Context(context) => Ok(context.endpoint().name()),
            Kind::SharedRx(_) | Kind::Alias(_) => Err(Errno::ADDRNOTAVAIL),
        }
    }

    pub fn set_name(&self, name: SocketAddr) -> Result<()> {
        match self.kind() {
            Kind::Msg(msg) => msg.set_name(name),
            Kind::Rdm(rdm) => rdm.set_name(name),
            Kind::Scalable(scalable) => scalable.rdm().set_name(name),
            _ => Err(Errno::NOSYS),
        }
    }

    /// Empty until the endpoint is enabled, and for a shared receive context.
    pub fn report(&self) -> Result<EndpointReport> {
        let entry = self.active().and_then(ActiveEp::entry);
        entry.map_or_else(|| Ok(EndpointReport::default()), |entry| entry.report())
    }

    /// Sets who hears of the endpoint's unexpected messages. There is one observer at a time.
    pub fn observe(&self, observer: Arc<dyn Observer>) -> Result<()> {
        match self.kind() {
            Kind::SharedRx(srx) => srx.observe(observer),
            _ => self.active().ok_or(Errno::INVAL)?.observe(observer),
        }
    }
}

/// Binding and enabling.
impl Endpoint {
    fn check_domain(&self, other: &Arc<Domain>) -> Result<()> {
        Arc::ptr_eq(other, self.domain())
            .then_some(())
            .ok_or(Errno::INVAL)
    }

    pub fn bind(&self, resource: Resource, flags: u64) -> Result<()> {
        resource
            .domain()
            .map_or(Ok(()), |domain| self.check_domain(domain))?;
        match self.kind() {
            Kind::Msg(msg) => msg.bind(resource, flags),
            Kind::Context(context) => context.bind(resource, flags),
            Kind::SharedRx(srx) => srx.bind(resource, flags),
            _ => self.active().ok_or(Errno::INVAL)?.bind(resource, flags),
        }
    }

    /// Fails unless this endpoint can be bound to a shared context of `domain`.
    fn shared_context_user(&self, domain: &Arc<Domain>) -> Result<&ActiveEp> {
        self.check_domain(domain)?;
        match self.kind() {
            Kind::Msg(msg) => Ok(msg.active()),
            Kind::Rdm(rdm) => Ok(rdm.active()),
            _ if self.active().is_some_and(ActiveEp::is_enabled) => Err(Errno::OPBADSTATE),
            _ => Err(Errno::INVAL),
        }
    }

    pub fn bind_srx(&self, other: &Self) -> Result<()> {
        match &other.kind {
            Kind::SharedRx(srx) => self.shared_context_user(other.domain())?.bind_srx(srx),
            _ => Err(Errno::INVAL),
        }
    }

    pub fn bind_stx(&self, stx: &Arc<Stx>) -> Result<()> {
        self.shared_context_user(stx.domain())?.bind_stx(stx)
    }

    pub fn enable(&self) -> Result<()> {
        let no_related = &Bindings::default();
        match self.kind() {
            Kind::Msg(msg) => msg.enable().map(drop),
            Kind::Rdm(rdm) => rdm.enable(no_related).map(drop),
            Kind::Scalable(scalable) => scalable.rdm().enable(no_related).map(drop),
            Kind::Context(context) => context.enable(),
            Kind::SharedRx(srx) => srx.enable(no_related).map(drop),
            Kind::Alias(_) => Err(Errno::INVAL),
        }
    }
}

/// Transfers.
impl Endpoint {
    #[inline(always)]
    fn transmitter(&self) -> Option<&Transmitter> {
        match self.kind() {
            Kind::Rdm(rdm) => rdm.active().transmitter(),
            Kind::Msg(msg) => msg.active().transmitter(),
            Kind::Context(context) => context.transmitter(),
            _ => None,
        }
    }

    #[inline(always)]
    fn receiver(&self) -> Option<&Receiver> {
        match self.kind() {
            Kind::Rdm(rdm) => rdm.active().receiver(),
            Kind::Msg(msg) => msg.active().receiver(),
            Kind::Context(context) => context.receiver(),
            Kind::SharedRx(srx) => srx.receiver(),
            _ => None,
        }
    }

    /// Enables the endpoint for a post, and returns its transmitter or receiver from `get`. Contexts
    /// need no `fi_enable` of their own, nor does a MSG endpoint for its first receives.
    #[cold]
    fn enable_for<T>(&self, direction: Direction, get: fn(&Self) -> Option<&T>) -> Result<&T> {
        match self.kind() {
            Kind::Context(context) if context.direction() == direction => self.enable()?,
            Kind::SharedRx(_) | Kind::Msg(_) if direction == Direction::Receive => self.enable()?,
            Kind::Msg(_) | Kind::Rdm(_) if self.active().is_some_and(ActiveEp::is_enabled) => {}
            Kind::Msg(_) | Kind::Rdm(_) => return Err(Errno::OPBADSTATE),
            _ => return Err(Errno::OPNOTSUPP),
        }
        get(self).ok_or(Errno::NOCQ)
    }

    #[inline]
    pub fn transmit(
        &self,
        transmit: &mut Transmit,
        dest: u64,
        trigger: Option<Trigger>,
    ) -> Result<()> {
        let transmitter = match self.transmitter() {
            Some(transmitter) => transmitter,
            None => self.enable_for(Direction::Transmit, Self::transmitter)?,
        };
        transmitter.post(transmit, dest, trigger)
    }

    #[inline]
    pub fn receive(
        &self,
        receive: &mut Receive,
        source: u64,
        trigger: Option<Trigger>,
    ) -> Result<()> {
        let receiver = match self.receiver() {
            Some(receiver) => receiver,
            None => self.enable_for(Direction::Receive, Self::receiver)?,
        };
        receiver.post(receive, source, trigger)
    }

    /// Cancels one operation with `context` that has not started, if there is any.
    pub fn cancel(&self, context: usize) -> Result<()> {
        let (receiver, transmitter) = (self.receiver(), self.transmitter());
        receiver.map_or(Ok(()), Receiver::check_room)?;
        transmitter.map_or(Ok(()), Transmitter::check_room)?;
        if receiver.map_or(Ok(false), |receiver| receiver.cancel(context))? {
            return Ok(());
        }
        let owner = self.config.fid();
        if let Some(work) = self
            .domain()
            .triggers()
            .take(Which::Triggered { owner, context })
        {
            (work.action)(false);
        } else if let Some(transmitter) = transmitter {
            transmitter.cancel(context)?;
        }
        Ok(())
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // An endpoint that never got a handle has the fid 0, which would match all work without an owner.
        let fid = self.config.fid();
        if fid != 0 && !matches!(self.kind, Kind::Alias(_)) {
            self.domain().triggers().discard(Which::OwnedBy(fid));
        }
    }
}
