//! The provider's own C interface. cbindgen turns this file into `include/rdma/fi_ext_tcp.h`.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int};

use crate::sys::fid;

/// There is no connection. The next transmit dials.
pub const FI_TCP_PEER_IDLE: u32 = 0;
/// Dialling, waiting to dial again, or in the handshake.
pub const FI_TCP_PEER_CONNECTING: u32 = 1;
/// Messages flow.
pub const FI_TCP_PEER_CONNECTED: u32 = 2;
/// Nothing is read from the peer until a receive is posted or memory is free.
pub const FI_TCP_PEER_STALLED: u32 = 3;
/// The connection is being shut down.
pub const FI_TCP_PEER_CLOSING: u32 = 4;

/// The peer speaks this provider's extensions of the protocol.
pub const FI_TCP_PEER_EXTENDED: u32 = 1;
/// The peer has proved that it has the key.
pub const FI_TCP_PEER_AUTHENTICATED: u32 = 2;

/// The queues of an endpoint.
#[repr(C)]
pub struct fi_tcp_ep_stats {
    /// Receives that no message has matched.
    pub posted_receives: u64,
    /// Messages that no receive has matched.
    pub unexpected_messages: u64,
    /// The memory that those hold.
    pub unexpected_bytes: u64,
}

/// One peer of an endpoint.
#[repr(C)]
pub struct fi_tcp_peer_stats {
    /// As a C string, such as `10.0.0.1:7471`.
    pub address: [c_char; 64],
    /// From FI_TCP_PEER_IDLE to FI_TCP_PEER_CLOSING.
    pub state: u32,
    /// Any of FI_TCP_PEER_EXTENDED and FI_TCP_PEER_AUTHENTICATED.
    pub flags: u32,
    /// Operations that have not left yet.
    pub queued: u64,
    /// Operations that have left, and wait for the peer's answer or its receive.
    pub awaiting: u64,
    /// This peer's part of the endpoint's figure.
    pub unexpected_messages: u64,
    /// Likewise.
    pub unexpected_bytes: u64,
    /// How often the connection has been lost, counted while the peer is in the AV.
    pub reconnects: u64,
    /// Why the last connection or attempt ended, as a positive error code; or 0.
    pub last_error: c_int,
}

/// What `fi_open_ops` gives for an endpoint and the name FI_TCP_STATS_OPS.
/// The calls are safe from any thread, and make no progress.
#[repr(C)]
pub struct fi_tcp_stats_ops {
    pub size: usize,
    /// Returns 0 or a negative error code.
    pub endpoint: unsafe extern "C" fn(ep: *mut fid, stats: *mut fi_tcp_ep_stats) -> c_int,
    /// Fills in at most `count` entries. Returns the number of peers, which may be larger, or a
    /// negative error code.
    pub peers:
        unsafe extern "C" fn(ep: *mut fid, stats: *mut fi_tcp_peer_stats, count: usize) -> isize,
}

/// One peer of an endpoint, with how it is connected.
#[repr(C)]
pub struct fi_tcp_peer_stats_v2 {
    pub v1: fi_tcp_peer_stats,
    /// The TCP connections that carry its traffic now, or 0.
    pub streams: u32,
    /// How many of this host's cards those use.
    pub cards: u32,
    /// As a C string, such as `TLS13_AES_128_GCM_SHA256`. It is empty without encryption.
    pub cipher: [c_char; 48],
}

/// What `fi_open_ops` gives for the name FI_TCP_STATS_OPS_V2. The calls work as those above.
#[repr(C)]
pub struct fi_tcp_stats_ops_v2 {
    pub size: usize,
    pub endpoint: unsafe extern "C" fn(ep: *mut fid, stats: *mut fi_tcp_ep_stats) -> c_int,
    pub peers:
        unsafe extern "C" fn(ep: *mut fid, stats: *mut fi_tcp_peer_stats_v2, count: usize) -> isize,
}
