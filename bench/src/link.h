/* One side's libfabric objects, connected to the other side's. */
#pragma once
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "options.h"
#include "pair.h"

enum { MAX_QUEUES = 64 };

struct name {
	char bytes[128];
};

struct link {
	enum side side;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_av *av;
	/* The newest queue, which new endpoints are bound to, and all that are read in turn. */
	struct fid_cq *cq, *queues[MAX_QUEUES];
	int queue_count, next_queue;
	struct fid_ep *ep;
	int wait_fd;
	fi_addr_t peer;
	/* Completions read from the queue and not yet taken by link_await. */
	long transmits, receives;
	size_t received_bytes;
};

#define CHECK(call)                                                     \
	do {                                                            \
		long result_ = (call);                                  \
		if (result_ < 0)                                        \
			fail("%s: %s", #call, fi_strerror(-result_));   \
	} while (0)

/* Posts an operation, making progress for as long as the provider asks to try again. */
#define POST(link, call) POST_WITH(link_poll(link), call)
#define POST_WITH(progress, call)                                       \
	do {                                                            \
		long posted_;                                           \
		while ((posted_ = (call)) == -FI_EAGAIN)                \
			progress;                                       \
		if (posted_)                                            \
			fail("%s: %s", #call, fi_strerror(-posted_));   \
	} while (0)

/* Reads the options that choose the endpoint; `caps` is what the workload needs. */
void link_init(uint64_t caps);
bool link_uses_threads(void);
/* Opens the fabric and prints which provider answered. */
void link_open_fabric(struct link *link, enum side side);
/* Opens the domain, with its queue and its address vector. */
void link_open_domain(struct link *link);
/* Closes those three, once their endpoints are closed. */
void link_close_domain(struct link *link);
/* Opens one more queue. Only a link that spins can have several. */
void link_open_queue(struct link *link);
/* From now on, reads only the queue of a new endpoint in the same domain. */
void link_abandon_queues(struct link *link);
/* An enabled RDM endpoint on the link's queue and address vector. */
struct fid_ep *link_open_endpoint(struct link *link);
/* Opens the rest after link_open_fabric, and learns of the other side. */
void link_connect(struct link *link);
fi_addr_t link_insert(struct link *link, const struct name *name);
void link_name(struct fid *endpoint, struct name *name);
const struct name *link_published_name(enum side side);

/* Reads the completion queue once, without blocking. */
void link_poll(void *link);
/* Waits, in the chosen way, for that many completions and takes them. */
void link_await(struct link *link, long transmits, long receives);
/* One message each way, so that both ends have a working connection. */
void link_greet(struct link *link, struct fid_ep *ep, fi_addr_t peer, bool first);
void link_barrier(struct link *link);
