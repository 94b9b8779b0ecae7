//! The statistics that `fi_open_ops` offers.

use std::ffi::CStr;

use super::convert::{put, put_text};
use super::ext::*;
use super::handle::downcast;
use super::operations::operations;
use crate::addr::Addr;
use crate::engine::{PeerReport, PeerState};
use crate::object::Endpoint;
use crate::sys::fid;

/// `FI_TCP_STATS_OPS` in the header.
pub const NAME: &CStr = c"fi_tcp_stats_ops_v1";

operations!(OPS: fi_tcp_stats_ops {
    fn endpoint(ep: *mut fid, stats: *mut fi_tcp_ep_stats) -> std::ffi::c_int {
        let report = downcast::<Endpoint>(ep)?.report()?;
        put(stats, fi_tcp_ep_stats {
            posted_receives: report.posted_receives as u64,
            unexpected_messages: report.unexpected_messages as u64,
            unexpected_bytes: report.unexpected_bytes as u64,
        })
    }

    fn peers(ep: *mut fid, stats: *mut fi_tcp_peer_stats, count: usize) -> isize {
        let peers = downcast::<Endpoint>(ep)?.report()?.peers;
        for (index, (&addr, peer)) in peers.iter().take(count).enumerate() {
            put(stats.wrapping_add(index), describe(addr, peer))?;
        }
        Ok(peers.len())
    }
});

fn describe(addr: Addr, peer: &PeerReport) -> fi_tcp_peer_stats {
    let mut address = [0; 64];
    // SAFETY: that is the array's length.
    unsafe {
        put_text(
            address.as_mut_ptr(),
            address.len(),
            addr.to_string().as_bytes(),
        )
    };
    let flag = |set, flag| if set { flag } else { 0 };
    fi_tcp_peer_stats {
        address,
        state: match peer.state {
            PeerState::Disconnected => FI_TCP_PEER_IDLE,
            PeerState::Connecting => FI_TCP_PEER_CONNECTING,
            PeerState::Connected => FI_TCP_PEER_CONNECTED,
            PeerState::Stalled => FI_TCP_PEER_STALLED,
            PeerState::Closing => FI_TCP_PEER_CLOSING,
        },
        flags: flag(peer.extended, FI_TCP_PEER_EXTENDED)
            | flag(peer.authenticated, FI_TCP_PEER_AUTHENTICATED),
        queued: peer.unsent as u64,
        awaiting: peer.unanswered as u64,
        unexpected_messages: peer.unexpected_messages as u64,
        unexpected_bytes: peer.unexpected_bytes as u64,
        reconnects: peer.reconnects,
        last_error: peer.last_error.map_or(0, |errno| errno.0),
    }
}
