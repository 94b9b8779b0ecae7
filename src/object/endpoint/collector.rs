//! The path of collectives from an enabled RDM endpoint into its engine.

use std::sync::Arc;

use super::entry::EngineEntry;
use super::rdm::RdmEp;
use crate::addr::Addr;
use crate::engine::GroupId;
use crate::error::{Errno, Result};
use crate::mem::Operands;
use crate::object::av_set::AvSet;
use crate::object::mc::{Join, Mc};
use crate::proto::{Call, Place};

pub struct Collector<'a> {
    endpoint: &'a RdmEp,
    entry: &'a EngineEntry,
}

impl<'a> Collector<'a> {
    pub(super) fn new(endpoint: &'a RdmEp) -> Result<Self> {
        let active = endpoint.active();
        if !active.config().has_collectives() {
            return Err(Errno::NOSYS);
        }
        let entry = active.entry().ok_or(Errno::OPBADSTATE)?;
        Ok(Self { endpoint, entry })
    }

    /// Checks a join of the members of `set`. `parent` is the address of a group that holds them all.
    pub fn prepare_join(&self, set: &AvSet, parent: u64) -> Result<(Mc, Join)> {
        let active = self.endpoint.active();
        let (domain, group) = (active.config().domain(), self.entry.group());
        let eq = active.eq().or(domain.eq().cloned()).ok_or(Errno::NOEQ)?;
        if !active.av().is_some_and(|av| Arc::ptr_eq(&av, set.av())) {
            return Err(Errno::INVAL);
        }
        let (members, name) = (set.members()?, Addr::from(self.endpoint.name()));
        let rank = members.iter().position(|member| member.addr() == name);
        // Under `ofi_rxm`, all of the parent group have to call, so programs do.
        let is_bystander = parent != set.address() && set.av().table().find(name).is_some();
        if rank.is_none() && !is_bystander {
            tracing::warn!("cannot join: the AV set lacks {name}, the name of this endpoint");
            return Err(Errno::INVAL);
        }
        (domain.placement()).attach_eq(group, eq.waitable().object())?;
        let join = Join {
            endpoint: self.entry.key(),
            members,
            rank,
            key: set.key().to_vec(),
        };
        Ok((Mc::new(group.driver(), eq), join))
    }

    /// Where the endpoint stands in the group at `address`.
    pub fn place(&self, address: u64, root: Option<u64>) -> Result<Place> {
        (self.entry).enter(|engine, key| engine.place_in_group((key, address as GroupId), root))?
    }

    pub fn post(
        &self,
        address: u64,
        call: &Call,
        operands: Operands,
        context: usize,
    ) -> Result<()> {
        let transmitter = self.endpoint.active().transmitter().ok_or(Errno::NOCQ)?;
        transmitter.check_collective(call.is_injected.then_some(call.lengths()?.0))?;
        let operation = (call, operands, context);
        (self.entry).enter(|engine, _| engine.post_collective(address as GroupId, operation))?
    }
}
