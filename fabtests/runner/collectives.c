/*
 * Part of the witness. fi_multinode_coll leaves out each test whose fi_query_collective fails,
 * and still prints "passed". So for that program this records what the provider accepted:
 *
 *   collective NAME 0 FILE   for each join and each operation; FILE holds its function
 *
 * The calls are inline in libfabric's headers, so the only way in is through the objects'
 * tables. The program has one fabric, one domain and one endpoint.
 */
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_collective.h>

#include "witness.h"

static struct {
	struct fi_ops_fabric fabric;
	struct fi_ops_domain domain;
	struct fi_ops_cm cm;
	struct fi_ops_collective collective;
} real, watched;

static ssize_t note(const char *name, void *function, ssize_t result)
{
	if (!result)
		record("collective", name, 0, file_of(function));
	return result;
}

#define FORWARD(table, name, ...) note(#name, real.table.name, real.table.name(__VA_ARGS__))

static int join(struct fid_ep *ep, const void *addr, uint64_t flags, struct fid_mc **mc, void *context)
{
	return FORWARD(cm, join, ep, addr, flags, mc, context);
}

static ssize_t barrier(struct fid_ep *ep, fi_addr_t group, void *context)
{
	return FORWARD(collective, barrier, ep, group, context);
}

static ssize_t broadcast(struct fid_ep *ep, void *buf, size_t count, void *desc, fi_addr_t group, fi_addr_t root,
			 enum fi_datatype type, uint64_t flags, void *context)
{
	return FORWARD(collective, broadcast, ep, buf, count, desc, group, root, type, flags, context);
}

static ssize_t allreduce(struct fid_ep *ep, const void *buf, size_t count, void *desc, void *result, void *result_desc,
			 fi_addr_t group, enum fi_datatype type, enum fi_op op, uint64_t flags, void *context)
{
	return FORWARD(collective, allreduce, ep, buf, count, desc, result, result_desc, group, type, op, flags, context);
}

static ssize_t allgather(struct fid_ep *ep, const void *buf, size_t count, void *desc, void *result, void *result_desc,
			 fi_addr_t group, enum fi_datatype type, uint64_t flags, void *context)
{
	return FORWARD(collective, allgather, ep, buf, count, desc, result, result_desc, group, type, flags, context);
}

static ssize_t scatter(struct fid_ep *ep, const void *buf, size_t count, void *desc, void *result, void *result_desc,
		       fi_addr_t group, fi_addr_t root, enum fi_datatype type, uint64_t flags, void *context)
{
	return FORWARD(collective, scatter, ep, buf, count, desc, result, result_desc, group, root, type, flags, context);
}

/* A table from other headers may be shorter than ours, or longer. */
#define WATCH(pointer, table)                                                                          \
	do {                                                                                           \
		size_t size = (pointer)->size < sizeof real.table ? (pointer)->size : sizeof real.table; \
		memcpy(&real.table, pointer, size);                                                    \
		watched.table = real.table;                                                            \
		watched.table.size = size;                                                             \
		(pointer) = &watched.table;                                                            \
	} while (0)

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, void *context)
{
	int ret = real.domain.endpoint(domain, info, ep, context);

	if (ret || !(*ep)->collective)
		return ret;
	WATCH((*ep)->cm, cm);
	WATCH((*ep)->collective, collective);
	watched.cm.join = join;
	watched.collective.barrier = barrier;
	watched.collective.broadcast = broadcast;
	watched.collective.allreduce = allreduce;
	watched.collective.allgather = allgather;
	watched.collective.scatter = scatter;
	return 0;
}

/* For fabtests/selftest, which has to see a run fail that the program itself passes. */
static int refuse_scatter(struct fid_domain *domain, enum fi_collective_op op, struct fi_collective_attr *attr,
			  uint64_t flags)
{
	return op == FI_SCATTER ? -FI_ENOSYS : real.domain.query_collective(domain, op, attr, flags);
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context)
{
	int ret = real.fabric.domain(fabric, info, domain, context);

	if (ret)
		return ret;
	WATCH((*domain)->ops, domain);
	watched.domain.endpoint = open_endpoint;
	if (!strcmp(getenv("TCP_FI_PLANT") ?: "", "refused-query"))
		watched.domain.query_collective = refuse_scatter;
	return 0;
}

void watch_collectives(struct fid_fabric *fabric)
{
	WATCH(fabric->ops, fabric);
	watched.fabric.domain = open_domain;
}
