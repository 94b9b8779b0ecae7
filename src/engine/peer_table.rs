//! The peers of an RDM endpoint, by their addresses and by their indexes in the address vector.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::HashMap;

use super::history::{Ending, History};
use super::keys::ListenerKey;
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::proto::{AssociationKey, Identity};
use crate::table::av::AvTable;
use crate::wire::hello::RdmData;
use crate::wire::session::{Introduction, Token};

pub struct PeerTable {
    /// One for each card.
    listeners: Vec<ListenerKey>,
    name: SocketAddr,
    incarnation: u32,
    /// Without one, it has no sessions.
    identity: Option<Identity>,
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
    history: History,
    /// The associations that drain because their addresses have been removed.
    draining: HashMap<Addr, AssociationKey>,
    /// Associations by the handles of their sessions, and those behind NAT also by their peers' ids.
    tokens: HashMap<Token, AssociationKey>,
    /// The other name of each peer that is not in the address vector, and the generation of that in
    /// which none could take it.
    unsettled: (BTreeMap<AssociationKey, Addr>, u64),
}

impl PeerTable {
    /// For an endpoint that listens at `name`.
    pub fn new(
        listeners: Vec<ListenerKey>,
        name: SocketAddr,
        (incarnation, identity): (u32, Option<Identity>),
        av: Arc<AvTable>,
    ) -> Self {
        Self {
            listeners,
            name,
            incarnation,
            identity,
            av,
            active: HashMap::default(),
            all: BTreeSet::new(),
            routes: HashMap::default(),
            last_route: None,
            losses: HashMap::default(),
            history: History::default(),
            draining: HashMap::default(),
            tokens: HashMap::default(),
            unsettled: Default::default(),
        }
    }

    pub fn listeners(&self) -> &[ListenerKey] {
        &self.listeners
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

    /// What it answers to a request with `theirs`.
    pub fn response_data(&self, theirs: RdmData) -> RdmData {
        theirs.response(self.incarnation)
    }

    pub fn name(&self) -> SocketAddr {
        self.name
    }

    pub fn identity(&self) -> Option<Identity> {
        self.identity
    }

    /// What it says about itself to `peer`, still without a secret and a serial.
    pub fn introduction(&self, peer: Addr) -> Option<Introduction> {
        self.identity.map(|identity| Introduction {
            id: identity.id(),
            name: self.name,
            ticket: identity.ticket(peer),
            secret: Token::default(),
            serial: 0,
            previous: self.history.previous(peer),
        })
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
        self.tokens.try_reserve(2)?;
        self.all.insert(key);
        Ok(())
    }

    pub fn remove(&mut self, key: AssociationKey) {
        self.all.remove(&key);
        self.unsettled.0.remove(&key);
    }

    pub fn find_token(&self, token: &Token) -> Option<AssociationKey> {
        self.tokens.get(token).copied()
    }

    /// The first association with a token keeps it.
    pub fn add_token(&mut self, token: Token, key: AssociationKey) {
        self.tokens.entry(token).or_insert(key);
    }

    pub fn remove_token(&mut self, token: &Token, key: AssociationKey) {
        if self.find_token(token) == Some(key) {
            self.tokens.remove(token);
        }
    }

    pub fn draining(&self, peer: Addr) -> Option<AssociationKey> {
        self.draining.get(&peer).copied()
    }

    pub fn set_draining(&mut self, peer: Addr, key: AssociationKey, is_draining: bool) {
        if is_draining {
            self.draining.insert(peer, key);
        } else if self.draining(peer) == Some(key) {
            self.draining.remove(&peer);
        }
    }

    /// The application may yet insert a peer under this `other` name, or its holder may give it up.
    pub fn add_unsettled(&mut self, key: AssociationKey, other: Addr) {
        self.unsettled.0.insert(key, other);
        // It may have done so since the caller looked.
        self.unsettled.1 = u64::MAX;
    }

    pub fn has_unsettled(&self) -> bool {
        !self.unsettled.0.is_empty()
    }

    /// Returns the peers that the address vector has come to know, and only by their other names.
    pub fn settle(
        &mut self,
        name_of: impl Fn(AssociationKey) -> Option<Addr>,
    ) -> Vec<(AssociationKey, Addr)> {
        let (generation, mut renamed) = (self.av.generation(), Vec::new());
        if std::mem::replace(&mut self.unsettled.1, generation) != generation {
            self.unsettled.0.retain(|&key, &mut other| {
                let is_known = name_of(key).is_none_or(|name| self.av.find(name).is_some());
                let is_free = !self.active.contains_key(&other);
                let is_renamed = !is_known && is_free && self.av.find(other).is_some();
                renamed.extend(is_renamed.then_some((key, other)));
                !is_known && !is_renamed
            });
        }
        renamed
    }

    pub fn history(&mut self) -> &mut History {
        &mut self.history
    }

    pub fn add_ending(&mut self, peer: Addr, ending: Ending) {
        self.history.add(peer, ending, &self.av);
    }

    pub fn activate(&mut self, peer: Addr, key: AssociationKey) {
        self.active.insert(peer, key);
    }

    /// Makes the next transmit to the peer dial afresh. `loss` is the error that has caused that.
    pub fn deactivate(&mut self, peer: Addr, is_firewalled: bool, loss: Option<Errno>) {
        self.active.remove(&peer);
        self.unsettled.1 = u64::MAX;
        if is_firewalled {
            // It may have been inserted since it connected.
            self.av.mark_firewalled(peer);
        }
        if let Some(error) = loss {
            self.count_loss(peer, error);
        }
    }

    pub fn has_lost(&self, peer: Addr) -> bool {
        self.losses.contains_key(&peer)
    }

    pub fn count_loss(&mut self, peer: Addr, error: Errno) {
        if self.av.find(peer).is_some() && self.losses.try_reserve(1).is_ok() {
            let record = self.losses.entry(peer).or_insert((0, error));
            *record = (record.0 + 1, error);
        }
    }

    /// The peer has left the address vector.
    pub fn forget_losses(&mut self, peer: Addr) {
        self.losses.remove(&peer);
        self.history.forgive(peer);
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
