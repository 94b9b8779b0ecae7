//! The peers of an engine.

use std::time::Duration;

use smallvec::SmallVec;

use super::dialer::{Dialer, Purpose};
use super::peer::Peer;
use super::resources::Resources;
use super::route::Route;
use crate::addr::Addr;
use crate::error::Result;
use crate::mem::heap;
use crate::proto::{
    Association, AssociationKey, AssociationSlot, EndpointKey, Receiver, Receivers,
};
use crate::slab::Slab;
use crate::wire::hello::{Features, Hello, Kind};

#[derive(Default)]
pub struct Peers {
    all: Slab<AssociationSlot, Peer>,
    generation: u32,
    /// Those to which the current receive has given something to send.
    with_output: SmallVec<[AssociationKey; 2]>,
}

impl Peers {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Makes room for one more.
    pub fn reserve(&mut self) -> Result<()> {
        heap::check()?;
        self.all.reserve(1)
    }

    /// Adds a peer that has no connection yet.
    pub fn add(
        &mut self,
        endpoint: EndpointKey,
        addr: Addr,
        res: &mut Resources,
    ) -> Result<AssociationKey> {
        self.reserve()?;
        self.generation = self.generation.wrapping_add(1);
        let key = AssociationKey {
            slot: self.all.vacant_key(),
            generation: self.generation,
        };
        let owner = &mut res.endpoints[endpoint];
        owner.add_peer(key)?;
        let contexts = owner.bindings().tx.len();
        let association = Association::new(
            key,
            (endpoint, contexts),
            addr,
            owner.is_rdm(),
            &mut res.pools,
        );
        self.all.insert(Peer::new(key, endpoint, association));
        Ok(key)
    }

    /// Adds an active peer that will dial with `data` in its request, without starting an attempt.
    pub fn add_dialling(
        &mut self,
        endpoint: EndpointKey,
        (route, data): (Route, &[u8]),
        (purpose, patience): (Purpose, Duration),
        res: &mut Resources,
    ) -> Result<AssociationKey> {
        let key = self.add(endpoint, route.to.into(), res)?;
        if let Some(peer) = self.get_mut(key) {
            let request = Hello::new(
                Kind::Request,
                peer.association().offer(Features::all()),
                data,
            );
            let now = res.reactor.now();
            let dialer = Dialer::new(route, request, purpose, (now, now + patience));
            peer.link_mut().prepare_dial(dialer);
            peer.activate(res);
        }
        Ok(key)
    }

    #[inline(always)]
    pub fn get(&self, key: AssociationKey) -> Option<&Peer> {
        self.all.get(key.slot).filter(|peer| peer.key() == key)
    }

    /// For work that cannot close the peer. All other work goes through [`Self::with`].
    #[inline(always)]
    pub fn get_mut(&mut self, key: AssociationKey) -> Option<&mut Peer> {
        self.all.get_mut(key.slot).filter(|peer| peer.key() == key)
    }

    /// The peer that has this slot now.
    pub fn key_of(&self, slot: AssociationSlot) -> Option<AssociationKey> {
        self.all.get(slot).map(Peer::key)
    }

    /// Lends a peer to `work`, if it still exists, and removes it if that has closed it.
    #[inline(always)]
    pub fn with<T>(&mut self, key: AssociationKey, work: impl FnOnce(&mut Peer) -> T) -> Option<T> {
        let peer = self.get_mut(key)?;
        let result = work(peer);
        if peer.is_closed() {
            self.remove(key);
        }
        Some(result)
    }

    #[cold]
    fn remove(&mut self, key: AssociationKey) {
        self.all.remove(key.slot);
    }

    /// Lends each peer to `work` in turn, as [`Self::with`] does.
    pub fn for_each(&mut self, mut work: impl FnMut(&mut Peer)) {
        let mut last = None;
        while let Some(key) = self.all.next_key(last).and_then(|slot| self.key_of(slot)) {
            self.with(key, &mut work);
            last = Some(key.slot);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Peer> {
        self.all.iter().map(|(_, peer)| peer)
    }

    #[inline(always)]
    pub fn pop_with_output(&mut self) -> Option<AssociationKey> {
        self.with_output.pop()
    }
}

impl Receivers for Peers {
    fn get(&mut self, key: AssociationKey) -> Option<&mut Receiver> {
        self.get_mut(key)
            .map(|peer| peer.association_mut().receiver_mut())
    }

    fn on_output(&mut self, key: AssociationKey) {
        self.with_output.push(key);
    }
}
