//! A snapshot of an endpoint, for people who want to know why a job is stuck.

use std::collections::BTreeMap;

use super::core::Core;
use super::endpoint::{EndpointId, Role};
use crate::addr::Addr;
use crate::error::Errno;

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
    /// Operations that have not been sent.
    pub unsent: usize,
    /// Operations that wait for the peer's answer or receive.
    pub unanswered: usize,
    pub unexpected_messages: usize,
    pub unexpected_bytes: usize,
    /// How often its connection has been lost, if it is in the address vector.
    pub reconnects: u64,
    pub last_error: Option<Errno>,
}

#[derive(Clone, Debug, Default)]
pub struct EndpointReport {
    pub posted_receives: usize,
    pub unexpected_messages: usize,
    pub unexpected_bytes: usize,
    pub peers: BTreeMap<Addr, PeerReport>,
}

impl EndpointReport {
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

impl Core {
    pub fn report(&mut self, EndpointId(key): EndpointId) -> EndpointReport {
        let endpoint = &self.endpoints[key];
        let mut report = EndpointReport::default();
        if let Role::Rdm(rdm) = &endpoint.role {
            for (&addr, &(count, error)) in &rdm.losses {
                let peer = report.peers.entry(addr).or_default();
                (peer.reconnects, peer.last_error) = (count, Some(error));
            }
        }
        let conns = self.conns_of(EndpointId(key));
        for conn in conns.into_iter().filter_map(|id| self.conns.get(id)) {
            let peer = report.peers.entry(conn.link.peer()).or_default();
            let (unsent, unanswered) = conn.link.depths();
            peer.unsent += unsent;
            peer.unanswered += unanswered;
            let speaks = conn.attached || peer.state == PeerState::Disconnected;
            if conn.link.is_paused(&self.shared) || (speaks && peer.state != PeerState::Stalled) {
                peer.state = match &conn.dial {
                    Some(_) => PeerState::Connecting,
                    None if conn.link.is_paused(&self.shared) => PeerState::Stalled,
                    None if conn.is_ending() || conn.is_hung_up() => PeerState::Closing,
                    None => PeerState::Connected,
                };
                peer.extended = conn.link.is_extended();
                peer.authenticated = conn.is_open() && endpoint.options.key.is_some();
                let attempt = conn.dial.as_ref().and_then(|dial| dial.last_fault);
                peer.last_error = attempt.map(|fault| fault.errno()).or(peer.last_error);
            }
        }
        for rx in &self.shared.ports[endpoint.port].rx {
            let inbox = &self.shared.inboxes[rx.inbox];
            report.posted_receives += inbox.posted();
            for (link, source, bytes) in inbox.unexpected(endpoint.port) {
                report.unexpected_messages += 1;
                report.unexpected_bytes += bytes;
                if let Some(addr) = source.or_else(|| Some(self.conns.get_mut(link)?.link.peer())) {
                    let peer = report.peers.entry(addr).or_default();
                    peer.unexpected_messages += 1;
                    peer.unexpected_bytes += bytes;
                }
            }
        }
        report
    }
}
