//! Everything that is a `fid_ep`: endpoints, their contexts and aliases, and shared receive contexts.
//!
//! Until it is enabled, an endpoint only collects bindings. Enabling puts it into an engine and
//! fixes the paths that transfers take.

mod bind;
mod cm;
mod enable;
mod transfer;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use self::bind::Bindings;
pub use self::bind::Resource;
use self::cm::Connection;
use self::enable::{Live, RxPath, TxPath};
pub use self::transfer::Gate;
use super::Domain;
use super::eq::Events;
use crate::engine::{EndpointReport, Observer};
use crate::error::{Errno, Result};
use crate::info::{self, AuthKey, Info, MAX_CONTEXTS, RX_OP_FLAGS, TX_OP_FLAGS};
use crate::lock::lock;
use crate::queue::Which;
use crate::sys::*;

const DEFAULT_MIN_MULTI_RECV: usize = 16 << 10;

enum Kind {
    Msg,
    Rdm,
    Scalable,
    /// A context of a scalable endpoint, with its index.
    Tx(Arc<Endpoint>, u8),
    Rx(Arc<Endpoint>, u8),
    SharedRx,
    Alias(Arc<Endpoint>),
}

/// What changes until the endpoint is enabled or connected.
#[derive(Default)]
struct Setup {
    bindings: Bindings,
    connection: Connection,
    observer: Option<Arc<dyn Observer>>,
    /// The open contexts of a scalable endpoint: whether it receives, and its index.
    contexts: Vec<(bool, u8)>,
}

pub struct Endpoint {
    kind: Kind,
    pub info: Info,
    key: Option<AuthKey>,
    /// The default flags for transmits and for receives.
    op_flags: [AtomicU64; 2],
    min_multi_recv: AtomicUsize,
    tx: OnceLock<TxPath>,
    rx: OnceLock<RxPath>,
    live: OnceLock<Live>,
    /// The address of its handle, and where its connection's events go.
    fid: OnceLock<usize>,
    events: Arc<OnceLock<Arc<Events>>>,
    setup: Mutex<Setup>,
    pub domain: Arc<Domain>,
}

/// The address that `info` asks for, or else the wildcard.
pub(super) fn own_address(info: &Info) -> SocketAddr {
    info.src_addr.unwrap_or_else(|| {
        match info
            .dest_addr
            .map_or(info.addr_format == FI_SOCKADDR_IN6, |dest| dest.is_ipv6())
        {
            true => (Ipv6Addr::UNSPECIFIED, 0).into(),
            false => (Ipv4Addr::UNSPECIFIED, 0).into(),
        }
    })
}

impl Endpoint {
    fn new(domain: Arc<Domain>, kind: Kind, info: Info) -> Self {
        Self {
            kind,
            key: None,
            op_flags: [info.tx.op_flags, info.rx.op_flags].map(AtomicU64::new),
            min_multi_recv: AtomicUsize::new(DEFAULT_MIN_MULTI_RECV),
            info,
            tx: OnceLock::new(),
            rx: OnceLock::new(),
            live: OnceLock::new(),
            fid: OnceLock::new(),
            events: Arc::default(),
            setup: Mutex::default(),
            domain,
        }
    }

    pub fn open(domain: Arc<Domain>, info: &Info, scalable: bool) -> Result<Self> {
        let mut info = info.clone();
        if info.ep.r#type == FI_EP_UNSPEC {
            info.ep.r#type = domain.info.ep.r#type;
        }
        let info = info::check(&info, &domain.fabric.settings)?;
        let kind = match (info.ep.r#type, scalable) {
            (FI_EP_MSG, false) => Kind::Msg,
            (FI_EP_RDM, false) => Kind::Rdm,
            (FI_EP_RDM, true) if info.ep.tx_ctx_cnt.max(info.ep.rx_ctx_cnt) <= MAX_CONTEXTS => {
                Kind::Scalable
            }
            _ => return Err(Errno::INVAL),
        };
        let key = AuthKey::choose(&info, domain.key.as_ref(), &domain.fabric.settings)?;
        let mut endpoint = Self::new(domain, kind, info);
        endpoint.key = key;
        endpoint.open_socket()?;
        Ok(endpoint)
    }

    pub fn open_shared_rx(domain: Arc<Domain>, op_flags: Option<u64>) -> Self {
        let mut info = domain.info.clone();
        info.rx.op_flags = op_flags.map_or(info.rx.op_flags, |flags| flags & RX_OP_FLAGS);
        Self::new(domain, Kind::SharedRx, info)
    }

    /// Opens a context of a scalable endpoint.
    pub fn open_context(
        self: &Arc<Self>,
        receives: bool,
        index: i32,
        op_flags: Option<u64>,
    ) -> Result<Self> {
        if !matches!(self.kind, Kind::Scalable) {
            return Err(Errno::NOSYS);
        }
        let index = u8::try_from(index)
            .ok()
            .filter(|&index| usize::from(index) < self.context_count(receives));
        let (index, contexts) = (index.ok_or(Errno::INVAL)?, &mut lock(&self.setup).contexts);
        if contexts.contains(&(receives, index)) {
            return Err(Errno::BUSY);
        }
        contexts.push((receives, index));
        let kind = if receives {
            Kind::Rx(self.clone(), index)
        } else {
            Kind::Tx(self.clone(), index)
        };
        let context = Self::new(self.domain.clone(), kind, self.info.clone());
        context
            .min_multi_recv
            .store(self.min_multi_recv(), Ordering::Relaxed);
        if let Some(flags) = op_flags {
            let allowed = if receives { RX_OP_FLAGS } else { TX_OP_FLAGS };
            context.op_flags[usize::from(receives)].store(flags & allowed, Ordering::Relaxed);
        }
        Ok(context)
    }

    fn context_count(&self, receives: bool) -> usize {
        match self.kind {
            Kind::Scalable if receives => self.info.ep.rx_ctx_cnt.max(1),
            Kind::Scalable => self.info.ep.tx_ctx_cnt.max(1),
            _ => 1,
        }
    }

    /// The same endpoint with other default flags.
    pub fn alias(self: &Arc<Self>, flags: u64) -> Result<Self> {
        let base = if let Kind::Alias(base) = &self.kind {
            base
        } else {
            self
        };
        let mut alias = Self::new(
            self.domain.clone(),
            Kind::Alias(base.clone()),
            self.info.clone(),
        );
        alias.op_flags = [false, true].map(|receives| self.op_flags(receives).into());
        alias.set_op_flags(flags)?;
        Ok(alias)
    }

    /// What an alias stands for.
    #[inline]
    fn base(&self) -> &Self {
        if let Kind::Alias(base) = &self.kind {
            base
        } else {
            self
        }
    }

    /// The endpoint that has the address and the connections.
    fn owner(&self) -> &Self {
        match &self.base().kind {
            Kind::Tx(owner, _) | Kind::Rx(owner, _) => owner,
            _ => self.base(),
        }
    }

    pub fn class(&self) -> usize {
        match self.base().kind {
            Kind::Scalable => FI_CLASS_SEP,
            Kind::Tx(..) => FI_CLASS_TX_CTX,
            Kind::Rx(..) => FI_CLASS_RX_CTX,
            Kind::SharedRx => FI_CLASS_SRX_CTX,
            _ => FI_CLASS_EP,
        }
    }

    pub fn fid(&self) -> usize {
        self.fid.get().copied().unwrap_or(0)
    }

    /// Tells it the address of its handle.
    pub fn set_fid(&self, fid: usize) {
        self.fid.get_or_init(|| fid);
    }

    #[inline]
    pub fn op_flags(&self, receives: bool) -> u64 {
        self.op_flags[usize::from(receives)].load(Ordering::Relaxed)
    }

    /// Whether `flags` names the receive side. It must name exactly one.
    pub fn side(flags: u64) -> Result<bool> {
        match flags & (FI_TRANSMIT | FI_RECV) {
            FI_TRANSMIT => Ok(false),
            FI_RECV => Ok(true),
            _ => Err(Errno::INVAL),
        }
    }

    pub fn set_op_flags(&self, flags: u64) -> Result<()> {
        let receives = Self::side(flags)?;
        let flags = flags & !(FI_TRANSMIT | FI_RECV);
        if flags
            & !(FI_TRIGGER
                | if receives {
                    RX_OP_FLAGS
                } else {
                    TX_OP_FLAGS | FI_FENCE
                })
            != 0
        {
            return Err(Errno::BADFLAGS);
        }
        self.op_flags[usize::from(receives)].store(flags, Ordering::Relaxed);
        Ok(())
    }

    pub fn min_multi_recv(&self) -> usize {
        self.base().min_multi_recv.load(Ordering::Relaxed)
    }

    pub fn set_min_multi_recv(&self, minimum: usize) -> Result<()> {
        let this = self.base();
        let setup = lock(&this.setup);
        this.min_multi_recv.store(minimum, Ordering::Relaxed);
        if let Some(srx) = &setup.bindings.srx {
            return srx.set_min_multi_recv(minimum);
        }
        this.rx.get().map_or(Ok(()), |rx| {
            rx.engine
                .enter(|core| core.set_min_multi_recv(rx.inbox, minimum))
        })
    }

    /// Empty until the endpoint is enabled.
    pub fn report(&self) -> Result<EndpointReport> {
        match self.owner().live.get() {
            Some(live) => live
                .lane
                .engine()
                .enter(|core| live.id.map(|id| core.report(id)).unwrap_or_default()),
            None => Ok(EndpointReport::default()),
        }
    }

    /// Sets who hears of the endpoint's unexpected messages. There is one at a time.
    pub fn observe(&self, observer: Arc<dyn Observer>) -> Result<()> {
        let owner = self.owner();
        let mut setup = lock(&owner.setup);
        if setup.observer.as_ref().is_some_and(|old| old.is_open()) {
            return Err(Errno::BUSY);
        }
        let observer = Some(observer);
        setup.observer.clone_from(&observer);
        match owner.live.get() {
            Some(Live {
                lane, id: Some(id), ..
            }) => lane
                .engine()
                .enter(|core| core.bindings(*id).observer = observer),
            _ => Ok(()),
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if let Some(&fid) = self.fid.get() {
            self.domain.triggers.discard(Which::OwnedBy(fid));
            // An engine that has panicked touches nothing any more.
            let _ = self.disable();
            if let Some(events) = self.events.get() {
                events.purge(fid);
            }
        }
        if let Kind::Tx(owner, index) | Kind::Rx(owner, index) = &self.kind {
            let own = (matches!(self.kind, Kind::Rx(..)), *index);
            lock(&owner.setup)
                .contexts
                .retain(|&context| context != own);
        }
    }
}
