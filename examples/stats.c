/* Prints the statistics of an endpoint that has sent itself a message which nobody receives.
 *
 *   cc stats.c -o stats $(pkg-config --cflags --libs libfabric-tcp)
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_tcp.h>

#define TRY(call) checked(call, #call)

static long checked(long status, const char *call)
{
	if (status < 0) {
		fprintf(stderr, "%s: %s\n", call, fi_strerror(-status));
		exit(1);
	}
	return status;
}

/* Copy this into a program that hangs, and call it from a timer thread or a debugger. */
static void print_stats(struct fid_ep *ep)
{
	static const char *const states[] = { "idle", "connecting", "connected", "stalled", "closing" };
	struct fi_tcp_peer_stats_v2 peers[64];
	struct fi_tcp_ep_stats queues;
	struct fi_tcp_stats_ops_v2 *ops;

	/* -FI_ENOSYS means that another provider, or an earlier release, is in charge. */
	TRY(fi_open_ops(&ep->fid, FI_TCP_STATS_OPS_V2, 0, (void **)&ops, NULL));
	TRY(ops->endpoint(&ep->fid, &queues));
	printf("%" PRIu64 " receives posted, %" PRIu64 " messages unexpected\n",
	       queues.posted_receives, queues.unexpected_messages);

	long count = TRY(ops->peers(&ep->fid, peers, 64));
	for (long i = 0; i < count && i < 64; i++) {
		const struct fi_tcp_peer_stats *peer = &peers[i].v1;

		printf("%s %s: %" PRIu64 " queued, %" PRIu64 " awaiting, %" PRIu64 " reconnects",
		       peer->address, states[peer->state], peer->queued, peer->awaiting, peer->reconnects);
		printf("; streams: %" PRIu32 ", cards: %" PRIu32 ", cipher: %s\n", peers[i].streams,
		       peers[i].cards, *peers[i].cipher ? peers[i].cipher : "none");
	}
}

int main(void)
{
	struct fi_info *info, *hints = fi_allocinfo();
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fi_cq_entry entry;
	char name[64];
	size_t len = sizeof name;
	fi_addr_t self;

	hints->caps = FI_MSG;
	hints->ep_attr->type = FI_EP_RDM;
	hints->ep_attr->protocol = FI_PROTO_XNET;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	TRY(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
	TRY(fi_fabric(info->fabric_attr, &fabric, NULL));
	TRY(fi_domain(fabric, info, &domain, NULL));
	TRY(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
	TRY(fi_cq_open(domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &cq, NULL));
	TRY(fi_endpoint(domain, info, &ep, NULL));
	TRY(fi_ep_bind(ep, &av->fid, 0));
	TRY(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_enable(ep));
	TRY(fi_getname(&ep->fid, name, &len));
	TRY(fi_av_insert(av, name, 1, &self, 0, NULL));

	TRY(fi_send(ep, "hello", 5, NULL, self, NULL));
	TRY(fi_cq_sread(cq, &entry, 1, NULL, 10000));
	print_stats(ep);

	TRY(fi_close(&ep->fid));
	TRY(fi_close(&cq->fid));
	TRY(fi_close(&av->fid));
	TRY(fi_close(&domain->fid));
	TRY(fi_close(&fabric->fid));
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return 0;
}
