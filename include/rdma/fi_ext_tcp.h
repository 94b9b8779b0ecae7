/* SPDX-License-Identifier: BSD-2-Clause
 *
 * Statistics of libfabric's Rust tcp provider. See fi_tcp_rust(7). */

#ifndef FI_EXT_TCP_H
#define FI_EXT_TCP_H

/* Generated from src/abi/ext.rs by `make header`. Do not edit. */

#include <stddef.h>
#include <stdint.h>
#include <rdma/fabric.h>

#define FI_TCP_STATS_OPS "fi_tcp_stats_ops_v1"
#define FI_TCP_STATS_OPS_V2 "fi_tcp_stats_ops_v2"

// There is no connection. The next transmit dials.
#define FI_TCP_PEER_IDLE 0

// Dialling, waiting to dial again, or in the handshake.
#define FI_TCP_PEER_CONNECTING 1

// Messages flow.
#define FI_TCP_PEER_CONNECTED 2

// Nothing is read from the peer until a receive is posted or memory is free.
#define FI_TCP_PEER_STALLED 3

// The connection is being shut down.
#define FI_TCP_PEER_CLOSING 4

// The peer speaks this provider's extensions of the protocol.
#define FI_TCP_PEER_EXTENDED 1

// The peer has proved that it has the key.
#define FI_TCP_PEER_AUTHENTICATED 2

// The queues of an endpoint.
struct fi_tcp_ep_stats {
  // Receives that no message has matched.
  uint64_t posted_receives;
  // Messages that no receive has matched.
  uint64_t unexpected_messages;
  // The memory that those hold.
  uint64_t unexpected_bytes;
};

// One peer of an endpoint.
struct fi_tcp_peer_stats {
  // As a C string, such as `10.0.0.1:7471`.
  char address[64];
  // From FI_TCP_PEER_IDLE to FI_TCP_PEER_CLOSING.
  uint32_t state;
  // Any of FI_TCP_PEER_EXTENDED and FI_TCP_PEER_AUTHENTICATED.
  uint32_t flags;
  // Operations that have not left yet.
  uint64_t queued;
  // Operations that have left, and wait for the peer's answer or its receive.
  uint64_t awaiting;
  // This peer's part of the endpoint's figure.
  uint64_t unexpected_messages;
  // Likewise.
  uint64_t unexpected_bytes;
  // How often the connection has been lost, counted while the peer is in the AV.
  uint64_t reconnects;
  // Why the last connection or attempt ended, as a positive error code; or 0.
  int last_error;
};

// What `fi_open_ops` gives for an endpoint and the name FI_TCP_STATS_OPS.
// The calls are safe from any thread, and make no progress.
struct fi_tcp_stats_ops {
  size_t size;
  // Returns 0 or a negative error code.
  int (*endpoint)(struct fid *ep, struct fi_tcp_ep_stats *stats);
  // Fills in at most `count` entries. Returns the number of peers, which may be larger, or a
  // negative error code.
  ptrdiff_t (*peers)(struct fid *ep, struct fi_tcp_peer_stats *stats, size_t count);
};

// One peer of an endpoint, with how it is connected.
struct fi_tcp_peer_stats_v2 {
  struct fi_tcp_peer_stats v1;
  // The TCP connections that carry its traffic now, or 0.
  uint32_t streams;
  // How many of this host's cards those use.
  uint32_t cards;
  // As a C string, such as `TLS13_AES_128_GCM_SHA256`. It is empty without encryption.
  char cipher[48];
};

// What `fi_open_ops` gives for the name FI_TCP_STATS_OPS_V2. The calls work as those above.
struct fi_tcp_stats_ops_v2 {
  size_t size;
  int (*endpoint)(struct fid *ep, struct fi_tcp_ep_stats *stats);
  ptrdiff_t (*peers)(struct fid *ep, struct fi_tcp_peer_stats_v2 *stats, size_t count);
};

#endif /* FI_EXT_TCP_H */
