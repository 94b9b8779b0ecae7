//! What an endpoint is bound to.

use std::sync::Arc;

use super::direction::Direction;
use crate::error::{Errno, Result};
use crate::object::av::Av;
use crate::object::cntr::Cntr;
use crate::object::cq::Cq;
use crate::object::domain::Domain;
use crate::object::eq::Eq;
use crate::object::group::{Affinity, ProgressGroup};
use crate::object::wait::{Tie, Waitable};
use crate::queue::{Counter, CqBinding, RxBinding, TxBinding};
use crate::sys::*;

/// The events that a counter can count, in the order of `Bindings::counters`.
const COUNTED: [u64; 6] = [
    FI_SEND,
    FI_READ,
    FI_WRITE,
    FI_RECV,
    FI_REMOTE_READ,
    FI_REMOTE_WRITE,
];

/// An object that every kind of endpoint can be bound to.
pub enum Resource {
    Av(Arc<Av>),
    Cq(Arc<Cq>),
    Cntr(Arc<Cntr>),
    Eq(Arc<Eq>),
}

impl Resource {
    /// An EQ has none, since it belongs to the fabric.
    pub(super) fn domain(&self) -> Option<&Arc<Domain>> {
        match self {
            Self::Av(av) => Some(av.domain()),
            Self::Cq(cq) => Some(cq.domain()),
            Self::Cntr(cntr) => Some(cntr.domain()),
            Self::Eq(_) => None,
        }
    }
}

/// Fills an empty slot. Binding to a full one is an error.
pub(super) fn fill<T>(slot: &mut Option<T>, value: T) -> Result<()> {
    match slot {
        Some(_) => Err(Errno::INVAL),
        None => {
            *slot = Some(value);
            Ok(())
        }
    }
}

/// Fills all the slots whose bits are in `flags`, or none of them.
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

/// Makes a CQ or a counter drive the engine of `group`.
fn attach((affinity, waitable): (&Affinity, &Waitable), group: &Arc<ProgressGroup>) -> Result<()> {
    affinity.set_if_unset(group);
    group.attach(waitable.object(), Tie::Own).map(drop)
}

/// The resources of one endpoint or context, which stay in use until it closes.
#[derive(Default)]
pub(super) struct Bindings {
    av: Option<Arc<Av>>,
    eq: Option<Arc<Eq>>,
    /// For each direction, the CQ and whether completion is selective.
    cqs: [Option<(Arc<Cq>, bool)>; 2],
    counters: [Option<Arc<Cntr>>; COUNTED.len()],
}

impl Bindings {
    /// Once the endpoint `is_enabled`, this takes only an EQ.
    pub fn bind(&mut self, resource: Resource, flags: u64, is_enabled: bool) -> Result<()> {
        match resource {
            Resource::Eq(eq) if self.has_eq(&eq) => Ok(()),
            Resource::Eq(eq) => fill(&mut self.eq, eq),
            _ if is_enabled => Err(Errno::OPBADSTATE),
            Resource::Av(av) => fill(&mut self.av, av),
            Resource::Cq(cq) => fill_each(
                &mut self.cqs,
                &[FI_TRANSMIT, FI_RECV],
                flags & !FI_SELECTIVE_COMPLETION,
                (cq, flags & FI_SELECTIVE_COMPLETION != 0),
            ),
            Resource::Cntr(cntr) => fill_each(&mut self.counters, &COUNTED, flags, cntr),
        }
    }

    /// Binds a counter to an endpoint that already runs in `group`.
    pub fn bind_late(
        &mut self,
        cntr: Arc<Cntr>,
        flags: u64,
        group: &Arc<ProgressGroup>,
    ) -> Result<()> {
        let mut counters = self.counters.clone();
        fill_each(&mut counters, &COUNTED, flags, cntr.clone())?;
        attach((cntr.affinity(), cntr.waitable()), group)?;
        self.counters = counters;
        Ok(())
    }

    pub fn av(&self) -> Option<&Arc<Av>> {
        self.av.as_ref()
    }

    pub fn eq(&self) -> Option<&Arc<Eq>> {
        self.eq.as_ref()
    }

    fn has_eq(&self, eq: &Arc<Eq>) -> bool {
        self.eq().is_some_and(|own| Arc::ptr_eq(own, eq))
    }

    fn queue(&self, direction: Direction) -> CqBinding {
        let cq = self.cqs[direction as usize].as_ref();
        cq.map_or_else(CqBinding::default, |(cq, selective)| CqBinding {
            cq: Some(cq.queue().clone()),
            selective: *selective,
        })
    }

    fn counters(&self) -> [Option<Arc<Counter>>; COUNTED.len()] {
        (self.counters.each_ref()).map(|cntr| Some(cntr.as_ref()?.counter().clone()))
    }

    /// Where the engine reports transmits.
    pub fn tx(&self) -> TxBinding {
        let [send, read, write, ..] = self.counters();
        TxBinding {
            queue: self.queue(Direction::Transmit),
            send,
            read,
            write,
        }
    }

    /// Where the engine reports receives and remote accesses.
    pub fn rx(&self) -> RxBinding {
        let [.., recv, remote_read, remote_write] = self.counters();
        RxBinding {
            queue: self.queue(Direction::Receive),
            recv,
            remote_read,
            remote_write,
        }
    }

    /// Whether that side's operations have a CQ or a counter to complete to.
    pub fn has_completions(&self, direction: Direction) -> bool {
        let [send, read, write, recv, ..] = self.counters.each_ref().map(Option::is_some);
        self.cqs[direction as usize].is_some()
            || match direction {
                Direction::Transmit => send || read || write,
                Direction::Receive => recv,
            }
    }

    /// The CQs and the counters. The receive CQ is first, so its affinity counts most.
    fn completion_objects(&self) -> impl Iterator<Item = (&Affinity, &Waitable)> {
        let cqs = self.cqs.iter().rev().flatten();
        let counters = self.counters.iter().flatten();
        cqs.map(|(cq, _)| (cq.affinity(), cq.waitable()))
            .chain(counters.map(|cntr| (cntr.affinity(), cntr.waitable())))
    }

    /// Chooses the group for an endpoint with these bindings. `related` are those of the endpoint
    /// or context that is being enabled together with it.
    pub fn choose_group(&self, related: &Self, domain: &Domain) -> Result<Arc<ProgressGroup>> {
        let objects = || {
            self.completion_objects()
                .chain(related.completion_objects())
        };
        let is_multiplexed = objects().any(|(_, waitable)| waitable.is_multiplexed());
        (domain.placement()).choose(objects().map(|(affinity, _)| affinity), is_multiplexed)
    }

    /// Makes the CQs and the counters drive the engine of `group`.
    pub fn attach_to(&self, group: &Arc<ProgressGroup>) -> Result<()> {
        self.completion_objects()
            .try_for_each(|object| attach(object, group))
    }
}
