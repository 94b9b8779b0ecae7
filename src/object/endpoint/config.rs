//! The attributes of an endpoint, and what follows from them.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use super::direction::Direction;
use crate::info::Info;
use crate::net::Tuning;
use crate::object::domain::Domain;
use crate::sys::*;

/// The initial value of `FI_OPT_MIN_MULTI_RECV`.
pub(super) const DEFAULT_MIN_MULTI_RECV: usize = 16 << 10;

/// The source address in `info`, or else the wildcard of the right family.
pub fn requested_addr(info: &Info) -> SocketAddr {
    let is_ipv6 = (info.dest_addr).map_or(info.addr_format == FI_SOCKADDR_IN6, |to| to.is_ipv6());
    info.src_addr.unwrap_or(match is_ipv6 {
        true => (Ipv6Addr::UNSPECIFIED, 0).into(),
        false => (Ipv4Addr::UNSPECIFIED, 0).into(),
    })
}

/// What every kind of endpoint has. Its parts share one of these.
pub(super) struct Config {
    info: Info,
    fid: OnceLock<usize>,
    min_multi_recv: AtomicUsize,
    domain: Arc<Domain>,
}

impl Config {
    pub fn new(domain: Arc<Domain>, info: Info) -> Arc<Self> {
        Arc::new(Self {
            info,
            fid: OnceLock::new(),
            min_multi_recv: AtomicUsize::new(DEFAULT_MIN_MULTI_RECV),
            domain,
        })
    }

    #[inline]
    pub fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }

    #[inline]
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// The address of the endpoint's handle, or 0 until it has one.
    pub fn fid(&self) -> usize {
        self.fid.get().copied().unwrap_or(0)
    }

    pub fn set_fid(&self, fid: usize) {
        self.fid.get_or_init(|| fid);
    }

    pub fn min_multi_recv(&self) -> usize {
        self.min_multi_recv.load(Ordering::Relaxed)
    }

    pub fn set_min_multi_recv(&self, minimum: usize) {
        self.min_multi_recv.store(minimum, Ordering::Relaxed);
    }

    pub fn has_collectives(&self) -> bool {
        self.info.all_caps() & FI_COLLECTIVE != 0
    }

    /// The highest peer group. Addresses, and so groups, mean nothing to a MSG endpoint.
    pub fn max_group(&self) -> u32 {
        match self.info.ep.r#type {
            FI_EP_RDM => self.info.domain.max_group_id,
            _ => 0,
        }
    }

    /// Whether that side has operations that complete, and so needs a CQ or a counter.
    pub fn needs_completions(&self, direction: Direction) -> bool {
        let has = |caps: u64| self.info.caps & caps != 0;
        match direction {
            Direction::Transmit => {
                (has(FI_MSG | FI_TAGGED) && has(FI_SEND))
                    || (has(FI_RMA | FI_ATOMIC) && has(FI_READ | FI_WRITE))
            }
            Direction::Receive => has(FI_MSG | FI_TAGGED) && has(FI_RECV),
        }
    }

    /// The options of the endpoint's sockets.
    pub fn tuning(&self) -> Tuning {
        let settings = self.domain.settings();
        let classes = [
            self.info.tx.tclass,
            self.info.domain.tclass,
            self.domain.info().domain.tclass,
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
}
