/* Handles that are not the provider's own, or no longer valid, are refused. */
#include <sys/mman.h>

#include "transfer.h"
#include "usage.h"

/* An address that faults when it is used. */
static void *trap(void)
{
	void *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(page != MAP_FAILED);
	return page;
}

static void refuse_binds(struct node *node, struct fid_av *av, struct fid_cq *cq, struct fid_cntr *cntr)
{
	struct fid_ep *ep;

	OK(fi_endpoint(node->domain, node->info, &ep, NULL));
	if (node->av)
		CHECK_EQ(fi_ep_bind(ep, &av->fid, 0), -FI_EINVAL);
	CHECK_EQ(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV), -FI_EINVAL);
	CHECK_EQ(fi_ep_bind(ep, &cntr->fid, FI_SEND), -FI_EINVAL);
	CHECK_EQ(fi_mr_bind(node_mr(node, &ep, 1, 1), &cntr->fid, FI_REMOTE_WRITE), -FI_EINVAL);
	CLOSE(ep);
}

TEST_BOTH(objects_of_another_domain)
{
	struct fid_ep *shared, *ep;
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .counters = true, .caps = FI_RMA_EVENT));
	refuse_binds(&a, b.av, b.rxcq, b.rxcntr);
	OK(fi_srx_context(b.domain, b.info->rx_attr, &shared, NULL));
	OK(fi_endpoint(a.domain, a.info, &ep, NULL));
	CHECK_EQ(fi_ep_bind(ep, &shared->fid, 0), -FI_EINVAL);
	CHECK_EQ(fi_ep_bind(ep, &a.fabric->fid, 0), -FI_EINVAL);
	CLOSE(shared);
	CLOSE(ep);
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST(objects_of_another_provider)
{
	struct fi_info *info, *hints = fi_allocinfo();
	struct node udp = { 0 }, rdm, msg;

	setenv("FI_PROVIDER", "^ofi_rxm,ofi_rxd,ofi_mrail", 1);
	hints->fabric_attr->prov_name = strdup("udp");
	hints->ep_attr->type = FI_EP_DGRAM;
	OK(fi_getinfo(API_VERSION, "127.0.0.1", NULL, FI_SOURCE, hints, &info));
	OK(fi_fabric(info->fabric_attr, &udp.fabric, NULL));
	OK(fi_domain(udp.fabric, info, &udp.domain, NULL));
	OK(fi_eq_open(udp.fabric, &(struct fi_eq_attr){ 0 }, &udp.eq, NULL));
	OK(fi_av_open(udp.domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &udp.av, NULL));
	OK(fi_cq_open(udp.domain, &(struct fi_cq_attr){ 0 }, &udp.rxcq, NULL));

	/* The udp provider has no counters. This one is only as long as the public structure. */
	udp.rxcntr = zeroed(sizeof *udp.rxcntr);
	udp.rxcntr->fid = (struct fid){ .fclass = FI_CLASS_CNTR, .ops = udp.rxcq->fid.ops };

	node_open(&rdm, OPTS(.caps = FI_RMA_EVENT));
	refuse_binds(&rdm, udp.av, udp.rxcq, udp.rxcntr);
	CHECK_EQ(fi_trywait(rdm.fabric, &(struct fid *){ &udp.rxcq->fid }, 1), -FI_EINVAL);
	node_open(&msg, OPTS(.type = FI_EP_MSG));
	OK(fi_passive_ep(msg.fabric, msg.info, &msg.pep, NULL));
	OK(fi_endpoint(msg.domain, msg.info, &msg.ep, NULL));
	CHECK_EQ(fi_pep_bind(msg.pep, &udp.eq->fid, 0), -FI_EINVAL);
	CHECK_EQ(fi_ep_bind(msg.ep, &udp.eq->fid, 0), -FI_EINVAL);
	CHECK_EQ(fi_domain_bind(msg.domain, &udp.eq->fid, 0), -FI_EINVAL);
	pair_close(&rdm, &msg);

	free(udp.rxcntr);
	CLOSE(udp.rxcq);
	CLOSE(udp.av);
	CLOSE(udp.eq);
	CLOSE(udp.domain);
	CLOSE(udp.fabric);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

static void refuse_request(struct node *node, fid_t handle)
{
	struct fi_info *info = fi_dupinfo(node->info);
	struct fid_ep *ep;

	info->handle = handle;
	CHECK_EQ(fi_endpoint(node->domain, info, &ep, NULL), -FI_EINVAL);
	CHECK_EQ(fi_reject(node->pep, handle, NULL, 0), -FI_EINVAL);
	info->handle = NULL;
	fi_freeinfo(info);
}

static struct fi_info *request_from(struct node *from, struct node *to)
{
	union address name = node_name(to);

	CLOSE(from->ep);
	node_connect(from, &name);
	return expect_event(to->eq, FI_CONNREQ).info;
}

TEST(made_up_connection_handles)
{
	struct fid lookalike = { .fclass = FI_CLASS_CONNREQ };
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = FI_EP_MSG));
	refuse_request(&b, trap());
	refuse_request(&b, CTX(1));
	refuse_request(&b, &lookalike);
	refuse_request(&b, &b.rxcq->fid);
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST(stale_connection_handles)
{
	struct fi_info *rejected, *accepted;
	struct node a, b;

	node_open(&a, OPTS(.type = FI_EP_MSG));
	node_open(&b, OPTS(.type = FI_EP_MSG));
	node_listen(&b);
	rejected = request_from(&a, &b);
	OK(fi_reject(b.pep, rejected->handle, NULL, 0));
	expect_event_err(a.eq, FI_ECONNREFUSED);
	refuse_request(&b, rejected->handle);

	/* The next request must not come to life under the old handle. */
	accepted = request_from(&a, &b);
	refuse_request(&b, rejected->handle);
	node_endpoint(&b, accepted);
	OK(fi_accept(b.ep, NULL, 0));
	expect_event(a.eq, FI_CONNECTED);
	refuse_request(&b, accepted->handle);
	ping(&a, &b);
	fi_freeinfo(rejected);
	fi_freeinfo(accepted);
	pair_close(&a, &b);
}

TEST(addresses_that_were_removed_or_never_inserted)
{
	struct node a, b;
	uint64_t word;

	pair_open(&a, &b, OPTS(.caps = FI_ATOMIC));
	ping(&a, &b);
	const fi_addr_t never[] = { a.peer + 1, a.peer + (1ULL << 32), a.peer + (1ULL << 63), FI_ADDR_NOTAVAIL };

	for (size_t i = 0; i < COUNT(never); i++)
		CHECK_EQ(fi_send(a.ep, &word, 8, NULL, never[i], NULL), -FI_EINVAL);
	OK(fi_av_remove(a.av, &a.peer, 1, 0));
	for (enum verb verb = SEND; verb <= TRECV; verb++)
		CHECK_EQ(transfer(a.ep, a.peer, TRANSFER(verb, &word, 8)), -FI_EINVAL);
	CHECK_EQ(fi_av_remove(a.av, &a.peer, 1, 0), -FI_EINVAL);
	CHECK_EQ(fi_av_lookup(a.av, a.peer, &word, &(size_t){ 8 }), -FI_EINVAL);
	expect_none(a.txcq);
	pair_close(&a, &b);
}

TEST_BOTH(a_descriptor_is_never_followed)
{
	char sent[64], got[64], region[64];
	void *desc = trap();
	struct node a, b;

	fill(sent, sizeof sent, 1);
	pair_open(&a, &b, OPTS(.type = type));
	node_mr(&b, region, sizeof region, 1);
	POST(fi_recvv(b.ep, &(struct iovec){ got, 64 }, &desc, 1, FI_ADDR_UNSPEC, got));
	POST(fi_send(a.ep, sent, 64, desc, a.peer, sent));
	expect(a.txcq, sent);
	expect(b.rxcq, got);
	POST(fi_writev(a.ep, &(struct iovec){ got, 64 }, &desc, 1, a.peer, 0, 1, got));
	expect(a.txcq, got);
	memset(got, 0, sizeof got);
	POST(fi_read(a.ep, got, 64, desc, a.peer, 0, 1, got));
	expect(a.txcq, got);
	CHECK(filled(got, sizeof got, 1));
	pair_close(&a, &b);
}
