//! What an endpoint is bound to.

use std::sync::Arc;

use super::{DEFAULT_MIN_MULTI_RECV, Endpoint, Kind};
use crate::error::{Errno, Result};
use crate::lock::lock;
use crate::object::domain::Home;
use crate::object::wait::Wait;
use crate::object::{Av, Cntr, Cq, Domain, Eq, Stx};
use crate::queue::{CqBinding, RxBinding, TxBinding};
use crate::sys::*;

/// What a counter can count, in the order of `Bindings::counters`.
const COUNTED: [u64; 6] = [
    FI_SEND,
    FI_READ,
    FI_WRITE,
    FI_RECV,
    FI_REMOTE_READ,
    FI_REMOTE_WRITE,
];

pub enum Resource {
    Av(Arc<Av>),
    Cq(Arc<Cq>),
    Cntr(Arc<Cntr>),
    Eq(Arc<Eq>),
    Srx(Arc<Endpoint>),
    Stx(Arc<Stx>),
}

impl Resource {
    fn domain(&self) -> Option<&Arc<Domain>> {
        Some(match self {
            Self::Av(av) => &av.domain,
            Self::Cq(cq) => &cq.domain,
            Self::Cntr(cntr) => &cntr.domain,
            Self::Srx(srx) => &srx.domain,
            Self::Stx(stx) => &stx.domain,
            Self::Eq(_) => return None,
        })
    }
}

#[derive(Default)]
pub(super) struct Bindings {
    pub av: Option<Arc<Av>>,
    pub eq: Option<Arc<Eq>>,
    pub srx: Option<Arc<Endpoint>>,
    stx: Option<Arc<Stx>>,
    /// For transmits and for receives, and whether completion is selective.
    cqs: [Option<(Arc<Cq>, bool)>; 2],
    counters: [Option<Arc<Cntr>>; 6],
}

fn fill<T>(slot: &mut Option<T>, value: T) -> Result<()> {
    match slot {
        Some(_) => Err(Errno::INVAL),
        None => {
            *slot = Some(value);
            Ok(())
        }
    }
}

/// Fills the slots whose bits are in `flags`: all of them or none.
fn fill_each<T: Clone>(slots: &mut [Option<T>], bits: &[u64], flags: u64, value: T) -> Result<()> {
    if flags & !bits.iter().sum::<u64>() != 0 {
        return Err(Errno::BADFLAGS);
    }
    let chosen = slots
        .iter_mut()
        .zip(bits)
        .filter(|(_, bit)| flags & **bit != 0);
    let chosen: Vec<_> = chosen.map(|(slot, _)| slot).collect();
    if chosen.iter().any(|slot| slot.is_some()) {
        return Err(Errno::INVAL);
    }
    chosen
        .into_iter()
        .try_for_each(|slot| fill(slot, value.clone()))
}

impl Bindings {
    fn queue(&self, receives: bool) -> CqBinding {
        let cq = self.cqs[usize::from(receives)].as_ref();
        cq.map_or_else(CqBinding::default, |(cq, selective)| CqBinding {
            cq: Some(cq.queue.clone()),
            selective: *selective,
        })
    }

    pub fn tx(&self) -> TxBinding {
        let [send, read, write, ..] = self
            .counters
            .each_ref()
            .map(|cntr| Some(cntr.as_ref()?.counter.clone()));
        TxBinding {
            queue: self.queue(false),
            send,
            read,
            write,
        }
    }

    pub fn rx(&self) -> RxBinding {
        let [.., recv, remote_read, remote_write] = self
            .counters
            .each_ref()
            .map(|cntr| Some(cntr.as_ref()?.counter.clone()));
        RxBinding {
            queue: self.queue(true),
            recv,
            remote_read,
            remote_write,
        }
    }

    /// Whether transmits, or receives, have somewhere to complete.
    pub fn reports(&self, receives: bool) -> bool {
        let counters = if receives {
            &self.counters[3..4]
        } else {
            &self.counters[..3]
        };
        self.cqs[usize::from(receives)].is_some() || counters.iter().any(Option::is_some)
    }

    /// The queues and counters, the receive queue first.
    pub fn homes(&self) -> impl Iterator<Item = (&Home, &Wait)> {
        let cqs = self
            .cqs
            .iter()
            .rev()
            .flatten()
            .map(|(cq, _)| (&cq.home, &cq.wait));
        cqs.chain(
            self.counters
                .iter()
                .flatten()
                .map(|cntr| (&cntr.home, &cntr.wait)),
        )
    }
}

impl Endpoint {
    pub fn bind(&self, resource: Resource, flags: u64) -> Result<()> {
        let this = self.base();
        if resource
            .domain()
            .is_some_and(|domain| !Arc::ptr_eq(domain, &this.domain))
        {
            return Err(Errno::INVAL);
        }
        let bindings = &mut lock(&this.setup).bindings;
        let is_plain = matches!(this.kind, Kind::Msg | Kind::Rdm);
        let is_shared = matches!(this.kind, Kind::SharedRx);
        match resource {
            Resource::Eq(eq)
                if bindings
                    .eq
                    .as_ref()
                    .is_some_and(|own| Arc::ptr_eq(own, &eq)) =>
            {
                Ok(())
            }
            Resource::Eq(eq) if this.events.get().is_none() => fill(&mut bindings.eq, eq),
            // A shared context is never enabled by name, so the application cannot know when.
            Resource::Cq(cq) if is_shared => {
                fill(
                    &mut bindings.cqs[1],
                    (cq, flags & FI_SELECTIVE_COMPLETION != 0),
                )?;
                this.live
                    .get()
                    .map_or(Ok(()), |live| live.adopt_shared(bindings))
            }
            _ if this.live.get().is_some() => Err(Errno::OPBADSTATE),
            Resource::Av(av) => fill(&mut bindings.av, av),
            Resource::Cq(cq) => {
                let selective = flags & FI_SELECTIVE_COMPLETION != 0;
                fill_each(
                    &mut bindings.cqs,
                    &[FI_TRANSMIT, FI_RECV],
                    flags & !FI_SELECTIVE_COMPLETION,
                    (cq, selective),
                )
            }
            Resource::Cntr(cntr) => fill_each(&mut bindings.counters, &COUNTED, flags, cntr),
            Resource::Srx(srx) if is_plain && matches!(srx.kind, Kind::SharedRx) => {
                fill(&mut bindings.srx, srx.clone())?;
                match this.min_multi_recv() {
                    DEFAULT_MIN_MULTI_RECV => Ok(()),
                    minimum => srx.set_min_multi_recv(minimum),
                }
            }
            Resource::Stx(stx) if is_plain => fill(&mut bindings.stx, stx),
            _ => Err(Errno::INVAL),
        }
    }
}
