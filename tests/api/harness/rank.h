/* Processes on the hosts of a topology, which know each other as the ranks of a job do. */
#pragma once

#include "topology.h"
#include "transfer.h"

#define RANK_PORT 7000

/* Moves to `host`, and opens a node with atomics at `ip` and RANK_PORT. */
void rank_open(struct node *node, const char *host, const char *ip);
/* Inserts `ip` with RANK_PORT. */
fi_addr_t rank_insert(struct node *node, const char *ip);
/* Sends the number to node->peer, and waits for the completion. */
void send_number(struct node *node, uint64_t number);
/* A receive that is directed at node->peer must give this number, and name that source. */
void expect_number_at(const char *at, struct node *node, uint64_t number);
#define expect_number(node, number) expect_number_at(HERE, node, number)
/* How many lines for a person this case and its peers have printed. */
int count_alerts(const char *text);
/* Makes this case and its peers use TLS, with a key file. */
void encrypt_everything(void);
