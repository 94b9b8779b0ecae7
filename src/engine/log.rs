//! What the log says when a connection ends.

use std::net::SocketAddr;

use crate::error::Errno;
use crate::proto::{Association, Fault};

/// `error` is what its operations fail with.
pub fn association_ended(association: &Association, is_open: bool, fault: Fault, error: Errno) {
    let (peer, (unsent, unanswered)) = (
        association.receiver().peer(),
        association.sender().queues().depths(),
    );
    match fault {
        Fault::Violation(_) | Fault::Denied | Fault::Unauthenticated(_) => {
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
        _ => tracing::warn!("closing the connection with {addr}: {fault}"),
    }
}
