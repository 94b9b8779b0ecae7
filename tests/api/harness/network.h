/* Hosts on a bridge, each a network namespace inside the case's own. */
#pragma once

#include "harness.h"

/* Makes hosts 1 to `count`. The case itself is host 0, which holds the bridge. */
void network_open(int count);
/* Gives each a second card, spare, on a bridge of its own. Its cable ends at spareN on host 0. */
void network_add_cards(int count);
/* A string that lasts as long as the process. */
const char *host_address(int host);
/* Sockets and threads that this thread makes from now on belong to `host`. */
void host_enter(int host);
/* Pulls the host's cable, or plugs it in again. */
void host_link(int host, bool up);
/* Returns once all that the sockets of this thread's host have sent is acknowledged. */
void await_acks(void);
/* Drops the packets arriving at `host` that match an nftables expression; NULL drops none. */
void host_drop(int host, const char *match);
