//! What the log says about connections. Errors need a person, and also go to stderr once.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::addr::Addr;
use crate::error::Errno;
use crate::proto::{Association, Fault};

/// A peer that is out of reach for this long needs a person.
pub const UNREACHABLE: Duration = Duration::from_secs(10);

/// `fault` is how the last attempt has ended, if one has.
pub fn unreachable(peer: Addr, fault: Option<Fault>) {
    let cause = fault.unwrap_or(Errno::TIMEDOUT.into());
    let (kind, advice) = match cause.errno() {
        Errno::CONNREFUSED | Errno::CONNRESET => ("refused", "check that it runs"),
        _ => ("unreachable", "check the route to it"),
    };
    tracing::error!(
        cause = kind,
        "cannot reach {peer} for {UNREACHABLE:?}: {cause}; {advice}, and the firewall; \
         FI_TCP_IFACE sets the interface whose address a process publishes"
    );
}

pub fn gap(peer: Addr, cause: impl Display) {
    tracing::error!(
        "data sent to {peer} may be lost, although it had completed: {cause}; \
         FI_TCP_KEEPALIVE_TIMEOUT sets how long to wait for a peer that can resume"
    );
}

pub fn rail_down(from: IpAddr, to: SocketAddr, fault: Fault) {
    tracing::error!(
        "cannot reach {to} from {from}: {fault}; going on over the other cards of FI_TCP_IFACE"
    );
}

fn distrust(peer: impl Display, fault: Fault) {
    let cause = match fault {
        Fault::Unencrypted(cause) => cause,
        _ => "key",
    };
    tracing::error!(cause, "closing the connection with {peer}: {fault}");
}

/// `error` is what its operations fail with.
pub fn association_ended(association: &Association, is_open: bool, fault: Fault, error: Errno) {
    let (peer, (unsent, unanswered)) = (
        association.receiver().peer(),
        association.sender().queues().depths(),
    );
    match fault {
        _ if fault.is_distrust() => distrust(peer, fault),
        Fault::Corrupt | Fault::CorruptAtPeer => {
            tracing::error!(
                "closing the connection with {peer}: {fault}; check the network between"
            );
        }
        Fault::Violation(_) | Fault::Denied => {
            tracing::warn!("closing the connection with {peer}: {fault}");
        }
        _ if error == Errno::CANCELED => {}
        _ if !is_open && unsent > 0 => {
            tracing::warn!(
                "cannot connect to {peer}: {fault}; FI_TCP_CONNECT_TIMEOUT sets how long to try"
            );
        }
        _ if error == Errno::HOSTUNREACH => {
            tracing::warn!(
                "the host of {peer} does not answer; FI_TCP_KEEPALIVE_TIMEOUT sets how long to wait"
            );
        }
        _ if unsent + unanswered > 0 => {
            tracing::warn!(
                "lost {peer} with {} operations under way: {fault}",
                unsent + unanswered
            );
        }
        _ => tracing::info!("the connection with {peer} has ended: {fault}"),
    }
}

/// For a connection that a listener has accepted.
pub fn handshake_failed(addr: SocketAddr, fault: Fault) {
    match fault {
        Fault::Closed | Fault::Failed(_) => {
            tracing::debug!("{addr} has left its handshake: {fault}")
        }
        _ if fault.is_distrust() => distrust(addr, fault),
        _ => tracing::warn!("closing the connection with {addr}: {fault}"),
    }
}
