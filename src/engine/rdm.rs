//! Which peer of an RDM endpoint an address leads to: a new one, a successor, or one with another name.

use std::net::SocketAddr;
use std::time::Duration;

use super::dialer::{Purpose, REFUSAL_LIMIT};
use super::loss;
use super::peer::{Close, Peer};
use super::peer_table::PeerTable;
use super::peers::Peers;
use super::resources::Resources;
use super::route::{Reach, Route};
use super::session::Session;
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::proto::{
    AssociationKey, EndpointKey, Fault, RxQueueKey, SessionKey, Side, rename_source,
};

/// Borrows the parts of an engine that it needs.
pub struct Rdm<'a> {
    peers: &'a mut Peers,
    res: &'a mut Resources,
}

/// Dialling.
impl<'a> Rdm<'a> {
    pub fn new(peers: &'a mut Peers, res: &'a mut Resources) -> Self {
        Self { peers, res }
    }

    fn table(&mut self, endpoint: EndpointKey) -> Result<&mut PeerTable> {
        self.res.endpoints[endpoint].table().ok_or(Errno::NOTCONN)
    }

    /// Finds or adds the peer for a transmit to `dest`. A new one has not started to dial.
    pub fn resolve(&mut self, endpoint: EndpointKey, dest: u64) -> Result<AssociationKey> {
        let generation = self.table(endpoint)?.av().generation();
        self.settle_names();
        let purpose = (Purpose::Transmit, self.res.settings.connect_timeout);
        let table = self.table(endpoint)?;
        let entry = table.av().get(dest).ok_or(Errno::INVAL)?;
        let key = match table.active(entry.addr.into()) {
            Some(key) => key,
            None if entry.firewalled => return Err(Errno::FIREWALLADDR),
            None => self.add_dialling(endpoint, entry.addr, purpose)?,
        };
        self.table(endpoint)?.add_route(dest, generation, key);
        Ok(key)
    }

    fn add_dialling(
        &mut self,
        endpoint: EndpointKey,
        to: SocketAddr,
        purpose: (Purpose, Duration),
    ) -> Result<AssociationKey> {
        let (firewalled, serial) = (self.res.settings.firewall_addr, self.res.next_serial());
        let options = self.res.endpoints[endpoint].options().clone();
        let table = self.table(endpoint)?;
        let route = Route::new(table.source(), to, options, Reach::Sure);
        let own = table.identity().zip(table.introduction(to.into()));
        let session = own.map(|(identity, own)| {
            let key = SessionKey::new(identity.new_secret(serial), Side::Opener);
            Session::new(key, own, route.clone(), Addr::from(to).ip())
        });
        let data = table.request_data(firewalled).encode();
        let key = (self.peers).add_dialling(endpoint, (route, &data), purpose, self.res)?;
        (self.peers).with(key, |peer| peer.set_session(session, self.res));
        Ok(key)
    }

    /// A receive waits for `source` and should fail without it, so its absence must show.
    /// Returns the peer by which it will.
    #[cold]
    pub fn watch(
        &mut self,
        (queue, through): (RxQueueKey, Option<EndpointKey>),
        source: Addr,
    ) -> Option<AssociationKey> {
        let endpoints = &self.res.endpoints;
        let feeds = |&key: &EndpointKey| {
            let mut contexts = endpoints[key].bindings().rx.iter();
            endpoints[key].is_rdm() && contexts.any(|rx| rx.queue == queue)
        };
        let endpoint = through.or_else(|| endpoints.keys().into_iter().find(feeds))?;
        let timeout = self.res.settings.connect_timeout;
        let table = self.table(endpoint).ok()?;
        if let Some(key) = table.active(source) {
            return Some(key);
        }
        let entry = table.av().get(table.av().find(source)?)?;
        let patience = match (entry.firewalled, table.has_lost(source)) {
            (true, true) => {
                loss::fail_receives((endpoint, source), Errno::CONNRESET, self.res);
                return None;
            }
            (true, false) => return None,
            (false, true) => REFUSAL_LIMIT.min(timeout),
            (false, false) => timeout,
        };
        let key = self
            .add_dialling(endpoint, entry.addr, (Purpose::Watch, patience))
            .ok()?;
        self.peers.with(key, |peer| peer.dial(None, self.res));
        Some(key)
    }

    /// Fails the receives from `addr`, unless another association may yet bring their messages.
    pub fn mourn(&mut self, endpoint: EndpointKey, addr: Addr, error: Errno) {
        let others = self.res.endpoints[endpoint].peers();
        if !(others.iter()).any(|&key| self.peers.get(key).is_some_and(|peer| peer.addr() == addr))
        {
            loss::fail_receives((endpoint, addr), error, self.res);
        }
    }

    /// Ends a peer whose other end is no more. The transmits that may have been posted after that had
    /// come back go to a new peer, as they would if the end had been noticed at once.
    pub fn succeed(&mut self, key: AssociationKey) -> Option<()> {
        let peer = self.peers.get_mut(key)?;
        let (endpoint, addr) = (peer.endpoint().filter(|_| peer.is_active()), peer.addr());
        let serial = peer.link().last_stale_post();
        let mut heir = None;
        if let Some(endpoint) = endpoint.filter(|_| peer.link().is_resuming()) {
            peer.deactivate(Some(Errno::CONNRESET), self.res);
            let sender = peer.association().sender();
            if !sender.pending_after(serial, &self.res.pools.tx).is_empty() {
                let purpose = (Purpose::Transmit, self.res.settings.connect_timeout);
                heir = self.add_dialling(endpoint, addr.into(), purpose).ok();
            }
        }
        let requests = self.peers.with(key, |peer| {
            let sender = peer.association_mut().sender_mut();
            let requests = heir.map(|_| sender.bequeath(serial, &mut self.res.pools.tx));
            peer.close(Close::PeerGone(Fault::Forgotten), self.res);
            requests
        });
        loss::fail_receives((endpoint?, addr), Errno::CONNRESET, self.res);
        let (heir, requests) = heir.zip(requests?)?;
        self.peers.with(heir, |peer| {
            let sender = peer.association_mut().sender_mut();
            sender.inherit(requests, &mut self.res.pools.tx);
            peer.link_mut().dial_soon(self.res);
            peer.update_urgency(self.res);
        })
    }
}

/// Peers behind NAT, which the application may know by another name than the one that they have.
impl Rdm<'_> {
    /// Renames those that have been inserted under their other names.
    #[cold]
    pub fn settle_names(&mut self) {
        for index in (0..self.res.unsettled.len()).rev() {
            let endpoint = self.res.unsettled[index];
            let Some(table) = self.res.endpoints[endpoint].table() else {
                continue;
            };
            let renamed = table.settle(|key| self.peers.get(key).map(Peer::addr));
            if !table.has_unsettled() {
                self.res.unsettled.swap_remove(index);
            }
            for (key, name) in renamed {
                if (self.table(endpoint)).is_ok_and(|table| table.active(name).is_none()) {
                    self.rename(key, name);
                }
            }
        }
    }

    /// We have dialled `key` under a name that is not its own. If the same endpoint has dialled us
    /// from there, under a name that the application does not know, it gets this one.
    pub fn recognise(&mut self, key: AssociationKey) -> Option<()> {
        let peer = self.peers.get(key)?;
        let (name, session) = (peer.addr(), peer.link().session()?);
        let (id, table) = (
            session.peer()?.id,
            self.res.endpoints[peer.endpoint()?].table()?,
        );
        let other = table.find_token(&id).and_then(|key| self.peers.get(key));
        let Some(other) = other else {
            table.add_token(id, key);
            return None;
        };
        let is_same = other.link().session()?.host() == session.host();
        (is_same && table.av().find(other.addr()).is_none())
            .then_some(other.key())
            .map(|other| self.rename(other, name))
    }

    fn rename(&mut self, key: AssociationKey, name: Addr) {
        let Some(peer) = self.peers.get_mut(key).filter(|peer| !peer.is_closing()) else {
            return;
        };
        let Some(endpoint) = peer.endpoint() else {
            return;
        };
        tracing::info!("{} is known as {name}", peer.addr());
        peer.rename(name, self.res);
        let res = &mut *self.res;
        for queue in res.endpoints[endpoint].bindings().rx_queues() {
            let (rx, events) = (&mut res.pools.rx, &mut res.endpoints);
            rename_source((queue, key), name, rx, self.peers, events);
        }
        while let Some(key) = self.peers.pop_with_output() {
            self.peers.with(key, |peer| peer.flush(res));
        }
    }
}
