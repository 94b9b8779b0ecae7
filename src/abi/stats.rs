//! The statistics that `fi_open_ops` offers.

use std::ffi::{CStr, c_char, c_int};

use super::convert::{put, put_text};
use super::ext::*;
use super::handle::downcast;
use super::operations::operations;
use crate::addr::Addr;
use crate::engine::{PeerReport, PeerState};
use crate::error::Result;
use crate::object::Endpoint;
use crate::sys::fid;

/// `FI_TCP_STATS_OPS` and `FI_TCP_STATS_OPS_V2` in the header.
pub const NAME: &CStr = c"fi_tcp_stats_ops_v1";
pub const NAME_V2: &CStr = c"fi_tcp_stats_ops_v2";

operations!(OPS: fi_tcp_stats_ops {
    fn endpoint(ep: *mut fid, stats: *mut fi_tcp_ep_stats) -> c_int {
        let report = downcast::<Endpoint>(ep)?.report()?;
        put(stats, fi_tcp_ep_stats {
            posted_receives: report.posted_receives as u64,
            unexpected_messages: report.unexpected_messages as u64,
            unexpected_bytes: report.unexpected_bytes as u64,
        })
    }

    fn peers(ep: *mut fid, stats: *mut fi_tcp_peer_stats, count: usize) -> isize {
        list(ep, (stats, count), describe)
    }
});

operations!(OPS_V2: fi_tcp_stats_ops_v2 {
    fn peers(ep: *mut fid, stats: *mut fi_tcp_peer_stats_v2, count: usize) -> isize {
        list(ep, (stats, count), |addr, peer| fi_tcp_peer_stats_v2 {
            v1: describe(addr, peer),
            streams: peer.streams as u32,
            cards: peer.cards as u32,
            cipher: text(peer.cipher.unwrap_or_default()),
        })
    }

    let endpoint = OPS.endpoint;
});

/// # Safety
/// `ep` is an open handle, and `stats` has room for `count` entries.
unsafe fn list<T>(
    ep: *mut fid,
    (stats, count): (*mut T, usize),
    describe: impl Fn(Addr, &PeerReport) -> T,
) -> Result<usize> {
    // SAFETY: the caller's promise.
    unsafe {
        let peers = downcast::<Endpoint>(ep)?.report()?.peers;
        for (index, (&addr, peer)) in peers.iter().take(count).enumerate() {
            put(stats.wrapping_add(index), describe(addr, peer))?;
        }
        Ok(peers.len())
    }
}

fn text<const N: usize>(text: &str) -> [c_char; N] {
    let mut array = [0; N];
    // SAFETY: that is the array's length.
    unsafe { put_text(array.as_mut_ptr(), N, text.as_bytes()) };
    array
}

fn describe(addr: Addr, peer: &PeerReport) -> fi_tcp_peer_stats {
    let flag = |set, flag| if set { flag } else { 0 };
    fi_tcp_peer_stats {
        address: text(&addr.to_string()),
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
