/* Every data transfer call behind one description, so that tests can loop over them. */
#pragma once

#include "harness.h"

/* ADD sums and FETCH reads 64-bit words atomically. */
enum verb { SEND, TSEND, WRITE, READ, ADD, FETCH, RECV, TRECV };
/* Which call of the verb's family: fi_sendmsg, fi_send, fi_sendv, fi_senddata and so on. */
enum form { BY_MSG, BY_PLAIN, BY_VECTOR, BY_DATA, BY_INJECT, BY_INJECT_DATA };

struct transfer {
	enum verb verb;
	enum form form;
	void *buf;
	size_t len;
	void *context; /* buf, if left NULL */
	uint64_t flags, tag, ignore, data, offset, key;
};
#define TRANSFER(verb_, buf_, len_, ...)                                                   \
	(&(struct transfer){ .verb = verb_, .buf = buf_, .len = len_, __VA_ARGS__ })

/* Makes the call once and returns its result. */
ssize_t transfer(struct fid_ep *ep, fi_addr_t peer, const struct transfer *what);
/* post(&a, TSEND, buf, len, .tag = 5): transmits to a.peer, or receives from anyone. */
#define post(node, verb, ...) post_on((node)->ep, (verb) >= RECV ? FI_ADDR_UNSPEC : (node)->peer, verb, __VA_ARGS__)
#define post_on(ep, peer, ...) POST(transfer(ep, peer, TRANSFER(__VA_ARGS__)))

/* The flags of a completion that name its operation, and their value for a verb. */
#define KIND_FLAGS                                                                         \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE |        \
	 FI_REMOTE_READ | FI_REMOTE_WRITE)
uint64_t kind_of(enum verb verb);
/* The receive that takes a SEND or a TSEND. */
enum verb receive_for(enum verb send);

/* Returns once `to` has taken in all that `from` posted before. Both need FI_TAGGED, and
 * no receive that matches every tag may be waiting. Completions must have been read. */
void settle(struct node *from, struct node *to);
