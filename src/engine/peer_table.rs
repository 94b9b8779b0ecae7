//! The peers of an RDM endpoint, by their addresses and by their indexes in the address vector.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::HashMap;

use super::keys::ListenerKey;
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::proto::AssociationKey;
use crate::table::av::AvTable;
use crate::wire::hello::RdmData;

pub struct PeerTable {
    listener: ListenerKey,
    name: SocketAddr,
    incarnation: u32,
    av: Arc<AvTable>,
    /// The associations that take new operations.
    active: HashMap<Addr, AssociationKey>,
    /// Those, and the ones that are closing or that carry the peer's operations only.
    all: BTreeSet<AssociationKey>,
    /// Associations by index in the address vector, each with the generation in which that was so.
    routes: HashMap<u64, (u64, AssociationKey)>,
    /// The last of those that was used: its index, its generation and its association.
    last_route: Option<(u64, u64, AssociationKey)>,
    /// How often each peer in the address vector has been lost, and how the last time.
    losses: HashMap<Addr, (u64, Errno)>,
}

impl PeerTable {
    /// For an endpoint that listens at `name`.
    pub fn new(
        listener: ListenerKey,
        name: SocketAddr,
        incarnation: u32,
        av: Arc<AvTable>,
    ) -> Self {
        Self {
            listener,
            name,
            incarnation,
            av,
            active: HashMap::default(),
            all: BTreeSet::new(),
            routes: HashMap::default(),
            last_route: None,
            losses: HashMap::default(),
        }
    }

    pub fn listener(&self) -> ListenerKey {
        self.listener
    }

    pub fn av(&self) -> &Arc<AvTable> {
        &self.av
    }

    /// What the endpoint says about itself in a request.
    pub fn request_data(&self, firewalled: bool) -> RdmData {
        RdmData {
            version: RdmData::VERSION,
            firewalled,
            port: self.name.port(),
            incarnation: self.incarnation,
        }
    }

    /// The address to dial from, since the peer knows us by it.
    pub fn source(&self) -> Option<SocketAddr> {
        let mut from = self.name;
        from.set_port(0);
        (!from.ip().is_unspecified()).then_some(from)
    }

    pub fn all(&self) -> impl Iterator<Item = AssociationKey> {
        self.all.iter().copied()
    }

    pub fn active(&self, peer: Addr) -> Option<AssociationKey> {
        self.active.get(&peer).copied()
    }

    pub fn losses(&self) -> impl Iterator<Item = (&Addr, &(u64, Errno))> {
        self.losses.iter()
    }

    /// Adds an association, with the room to make it active.
    pub fn add(&mut self, key: AssociationKey) -> Result<()> {
        self.active.try_reserve(1)?;
        self.all.insert(key);
        Ok(())
    }

    pub fn remove(&mut self, key: AssociationKey) {
        self.all.remove(&key);
    }

    pub fn activate(&mut self, peer: Addr, key: AssociationKey) {
        self.active.insert(peer, key);
    }

    /// Makes the next transmit to the peer dial afresh. `loss` is the error that has caused that.
    pub fn deactivate(&mut self, peer: Addr, is_firewalled: bool, loss: Option<Errno>) {
        self.active.remove(&peer);
        if is_firewalled {
            // It may have been inserted since it connected.
            self.av.mark_firewalled(peer);
        }
        if let Some(error) = loss.filter(|_| self.av.find(peer).is_some())
            && self.losses.try_reserve(1).is_ok()
        {
            let record = self.losses.entry(peer).or_insert((0, error));
            *record = (record.0 + 1, error);
        }
    }

    /// The peer has left the address vector.
    pub fn forget_losses(&mut self, peer: Addr) {
        self.losses.remove(&peer);
    }

    /// The association that `dest` last led to, unless the address vector has changed since.
    #[inline(always)]
    pub fn route(&mut self, dest: u64) -> Option<AssociationKey> {
        if self.last_route.is_none_or(|(index, ..)| index != dest) {
            self.last_route = self.routes.get(&dest).map(|&(then, key)| (dest, then, key));
        }
        let (_, then, key) = self.last_route?;
        (then == self.av.generation()).then_some(key)
    }

    /// Remembers where `dest` led in this `generation` of the address vector.
    pub fn add_route(&mut self, dest: u64, generation: u64, key: AssociationKey) {
        self.last_route = Some((dest, generation, key));
        if self.routes.try_reserve(1).is_ok() {
            self.routes.insert(dest, (generation, key));
        }
    }
}
