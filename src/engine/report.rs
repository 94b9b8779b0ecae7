//! A snapshot of an endpoint, for people who want to know why a job is stuck.

use std::collections::BTreeMap;

use super::connection::Connection;
use super::dialer::Dialer;
use super::peer::Peer;
use super::peers::Peers;
use super::resources::Resources;
use crate::addr::Addr;
use crate::error::Errno;
use crate::proto::{EndpointKey, Fault};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PeerState {
    #[default]
    Disconnected,
    Connecting,
    Connected,
    /// Nothing is read from it until a receive is posted or memory is free.
    Stalled,
    Closing,
}

#[derive(Clone, Debug, Default)]
pub struct PeerReport {
    pub state: PeerState,
    pub extended: bool,
    pub authenticated: bool,
    /// The connections that carry it, and the cards that they leave by.
    pub streams: usize,
    pub cards: usize,
    pub cipher: Option<&'static str>,
    /// Operations that have not been sent.
    pub unsent: usize,
    /// Operations that wait for the peer's answer or receive.
    pub unanswered: usize,
    /// Payloads that it has announced, and that have somewhere to go.
    pub arriving: usize,
    pub unexpected_messages: usize,
    pub unexpected_bytes: usize,
    /// How often its connection has been lost, if it is in the address vector.
    pub reconnects: u64,
    pub last_error: Option<Errno>,
}

impl PeerReport {
    /// Adds one of the associations with this address. The state is that of a stalled one, or else
    /// of the active one.
    fn add(&mut self, peer: &Peer, is_paused: bool, has_key: bool) {
        let (unsent, unanswered) = peer.association().sender().queues().depths();
        self.unsent += unsent;
        self.unanswered += unanswered;
        self.arriving += peer.association().arriving();
        let is_main = peer.is_active() || self.state == PeerState::Disconnected;
        if is_paused || (is_main && self.state != PeerState::Stalled) {
            self.state = match peer.dialer() {
                Some(_) => PeerState::Connecting,
                None if is_paused => PeerState::Stalled,
                None if peer.is_closing()
                    || peer.connection().is_some_and(Connection::is_hung_up) =>
                {
                    PeerState::Closing
                }
                None => PeerState::Connected,
            };
            self.extended = peer.association().receiver().is_extended();
            self.authenticated = peer.dialer().is_none() && has_key;
            let connection = peer.connection().filter(|_| peer.dialer().is_none());
            self.streams = connection.map_or(0, Connection::streams);
            self.cards = connection.map_or(0, Connection::cards);
            self.cipher = connection.and_then(|connection| connection.stream().cipher());
            let attempt = peer.dialer().and_then(Dialer::last_fault);
            self.last_error = attempt.map(Fault::errno).or(self.last_error);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct EndpointReport {
    pub posted_receives: usize,
    pub unexpected_messages: usize,
    pub unexpected_bytes: usize,
    pub peers: BTreeMap<Addr, PeerReport>,
}

impl EndpointReport {
    pub(super) fn new(key: EndpointKey, peers: &Peers, res: &mut Resources) -> Self {
        let mut report = Self::default();
        for (&addr, &(count, error)) in res.endpoints[key]
            .table()
            .iter()
            .flat_map(|table| table.losses())
        {
            let peer = report.peers.entry(addr).or_default();
            (peer.reconnects, peer.last_error) = (count, Some(error));
        }
        let endpoint = &res.endpoints[key];
        for peer in endpoint
            .peers()
            .into_iter()
            .filter_map(|key| peers.get(key))
        {
            let is_paused = peer.association().is_paused(&res.pools);
            let entry = report.peers.entry(peer.addr()).or_default();
            entry.add(peer, is_paused, endpoint.options().key.is_some());
        }
        for rx in &endpoint.bindings().rx {
            report.posted_receives += res.pools.rx.matcher.queue(rx.queue).posted_count();
        }
        for queue in endpoint.bindings().rx_queues() {
            for (association, source, bytes) in res.pools.rx.unexpected(queue, key) {
                report.unexpected_messages += 1;
                report.unexpected_bytes += bytes;
                if let Some(addr) = source.or_else(|| peers.get(association).map(Peer::addr)) {
                    let peer = report.peers.entry(addr).or_default();
                    peer.unexpected_messages += 1;
                    peer.unexpected_bytes += bytes;
                }
            }
        }
        report
    }

    /// Logs the totals, and then each peer.
    pub fn log(&self) {
        let Self {
            posted_receives,
            unexpected_messages,
            unexpected_bytes,
            peers,
        } = self;
        tracing::info!(
            "closing an endpoint with {} peers, {posted_receives} posted receives and \
             {unexpected_messages} unexpected messages of {unexpected_bytes} bytes",
            peers.len()
        );
        for (addr, peer) in peers {
            tracing::info!(
                "peer {addr}: {:?}, {} unsent, {} unanswered, {} unexpected messages of {} bytes, {} reconnects",
                peer.state,
                peer.unsent,
                peer.unanswered,
                peer.unexpected_messages,
                peer.unexpected_bytes,
                peer.reconnects
            );
        }
    }
}
