/* Binding, enabling, names, options, and objects that are in use. */
#include "transfer.h"

#include <rdma/fi_collective.h>

static char got[8];

TEST_BOTH(an_object_in_use_stays_open_and_working)
{
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .counters = true));
	node_mr(&b, got, sizeof got, 0);
	struct fid *used[] = { &b.fabric->fid, &b.domain->fid, &b.txcq->fid, &b.rxcq->fid, &b.txcntr->fid,
			       &b.rxcntr->fid, b.av ? &b.av->fid : &b.eq->fid };
	for (size_t i = 0; i < COUNT(used); i++) {
		CHECK_EQ(fi_close(used[i]), -FI_EBUSY);
		ping(&a, &b);
		ping(&b, &a);
	}
	CHECK(fi_cntr_read(b.txcntr) == COUNT(used) && fi_cntr_read(b.rxcntr) == COUNT(used));
	pair_close(&a, &b);
}

#define HOLDS(parent, open, child)                                                         \
	do {                                                                               \
		OK(open);                                                                  \
		CHECK_EQ(fi_close(&(parent)->fid), -FI_EBUSY);                             \
		CLOSE(child);                                                              \
	} while (0)

TEST(each_child_holds_its_parent)
{
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_stx *stx;
	struct node n;

	node_open(&n, OPTS(.type = FI_EP_MSG));
	struct node child = { 0 };
	OK(fi_fabric(n.info->fabric_attr, &fabric, NULL));
	HOLDS(fabric, fi_eq_open(fabric, &(struct fi_eq_attr){ 0 }, &child.eq, NULL), child.eq);
	HOLDS(fabric, fi_passive_ep(fabric, n.info, &child.pep, NULL), child.pep);
	OK(fi_domain(fabric, n.info, &domain, NULL));
	HOLDS(domain, fi_cq_open(domain, &(struct fi_cq_attr){ 0 }, &child.txcq, NULL), child.txcq);
	HOLDS(domain, fi_cntr_open(domain, &(struct fi_cntr_attr){ 0 }, &child.txcntr, NULL), child.txcntr);
	HOLDS(domain, fi_av_open(domain, &(struct fi_av_attr){ 0 }, &child.av, NULL), child.av);
	HOLDS(domain, fi_mr_reg(domain, got, 8, FI_SEND, 0, 0, 0, child.mr, NULL), child.mr[0]);
	HOLDS(domain, fi_endpoint(domain, n.info, &child.ep, NULL), child.ep);
	HOLDS(domain, fi_srx_context(domain, n.info->rx_attr, &child.ep, NULL), child.ep);
	HOLDS(domain, fi_stx_context(domain, n.info->tx_attr, &stx, NULL), stx);
	CLOSE(domain);
	CLOSE(fabric);
	node_listen(&n);
	CHECK_EQ(fi_close(&n.eq->fid), -FI_EBUSY);
	node_close(&n);
}

/* MPICH closes its AV or its domain too early, ignores the refusal, and goes on to the fabric. */
TEST(a_fabric_closes_over_a_domain_that_was_given_up)
{
	for (int is_av = 0; is_av < 2; is_av++) {
		struct fid_stx *stx = NULL;
		struct fid_ep *sep = NULL;
		struct node n;

		node_open(&n, OPTS());
		OK(is_av ? fi_scalable_ep(n.domain, n.info, &sep, NULL) : fi_stx_context(n.domain, n.info->tx_attr, &stx, NULL));
		if (sep)
			OK(fi_scalable_ep_bind(sep, &n.av->fid, 0));
		struct fid *early = is_av ? &n.av->fid : &n.domain->fid;
		CHECK_EQ(fi_close(early), -FI_EBUSY);
		CHECK_EQ(fi_close(&n.fabric->fid), -FI_EBUSY);
		CLOSE(n.ep);
		CHECK_EQ(fi_close(&n.fabric->fid), -FI_EBUSY);
		for (int tries = 0; tries < 2; tries++)
			CHECK_EQ(fi_close(early), -FI_EBUSY);
		OK(fi_eq_open(n.fabric, &(struct fi_eq_attr){ 0 }, &n.eq, NULL));
		CHECK_EQ(fi_close(&n.fabric->fid), -FI_EBUSY);
		CLOSE(n.eq);
		CLOSE(n.fabric);
		/* What is left still works, and closes without a leak. */
		node_endpoint(&n, n.info);
		CLOSE(stx);
		CLOSE(sep);
		node_close(&n);
	}
}

TEST(a_shared_context_bound_after_enabling_may_close_first)
{
	struct fid_stx *stx;
	struct node a, b;

	pair_open(&a, &b, OPTS());
	OK(fi_stx_context(a.domain, a.info->tx_attr, &stx, NULL));
	OK(fi_ep_bind(a.ep, &stx->fid, 0));
	ping(&a, &b);
	CLOSE(stx);
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST(enabling_needs_an_av_and_queues)
{
	struct node a, b;

	node_open(&a, OPTS());
	node_open(&b, OPTS());
	CLOSE(a.ep);
	OK(fi_endpoint(a.domain, a.info, &a.ep, CTX(4)));
	CHECK(a.ep->fid.context == CTX(4) && a.ep->fid.fclass == FI_CLASS_EP);
	CHECK_EQ(fi_enable(a.ep), -FI_EOPBADSTATE);
	OK(fi_ep_bind(a.ep, &a.av->fid, 0));
	CHECK_EQ(fi_enable(a.ep), -FI_ENOCQ);
	OK(fi_ep_bind(a.ep, &a.txcq->fid, FI_TRANSMIT));
	CHECK_EQ(fi_enable(a.ep), -FI_ENOCQ);
	OK(fi_ep_bind(a.ep, &a.rxcq->fid, FI_RECV));
	CHECK_EQ(fi_recv(a.ep, got, 1, NULL, FI_ADDR_UNSPEC, NULL), -FI_EOPBADSTATE);
	CHECK_EQ(fi_send(a.ep, got, 1, NULL, 0, NULL), -FI_EOPBADSTATE);
	OK(fi_enable(a.ep));
	pair_join(&a, &b);
	OK(fi_enable(a.ep));
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST(connecting_needs_an_eq)
{
	struct node a, b;
	union address name;

	node_open(&a, OPTS(.type = FI_EP_MSG));
	node_open(&b, OPTS(.type = FI_EP_MSG));
	node_listen(&b);
	name = node_name(&b);
	OK(fi_endpoint(a.domain, a.info, &a.ep, NULL));
	OK(fi_ep_bind(a.ep, &a.txcq->fid, FI_TRANSMIT | FI_RECV));
	CHECK_EQ(fi_connect(a.ep, &name, NULL, 0), -FI_ENOEQ);
	OK(fi_ep_bind(a.ep, &a.eq->fid, 0));
	pair_join(&a, &b);
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST_BOTH(a_one_way_endpoint_needs_one_queue)
{
	struct fi_info *hints = hints_new(type, 0);
	struct node a, b;

	hints->caps = FI_MSG | FI_SEND;
	node_open(&a, OPTS(.hints = hints));
	node_open(&b, OPTS(.type = type));
	CLOSE(a.ep);
	OK(fi_endpoint(a.domain, a.info, &a.ep, NULL));
	OK(fi_ep_bind(a.ep, a.av ? &a.av->fid : &a.eq->fid, 0));
	OK(fi_ep_bind(a.ep, &a.txcq->fid, FI_TRANSMIT));
	OK(fi_enable(a.ep));
	pair_join(&a, &b);
	ping(&a, &b);
	/* Its completion would have nowhere to go. */
	CHECK(fi_recv(a.ep, got, 1, NULL, FI_ADDR_UNSPEC, got) < 0);
	pair_close(&a, &b);
	fi_freeinfo(hints);
}

TEST(a_refused_binding_changes_nothing)
{
	struct fid_cntr *cntr;
	struct fid_cq *cq;
	struct fid_av *av;
	struct node a, b;

	node_open(&a, OPTS(.counters = true, .no_enable = true));
	node_open(&b, OPTS());
	OK(fi_cq_open(a.domain, &(struct fi_cq_attr){ 0 }, &cq, NULL));
	OK(fi_cntr_open(a.domain, &(struct fi_cntr_attr){ 0 }, &cntr, NULL));
	OK(fi_av_open(a.domain, &(struct fi_av_attr){ 0 }, &av, NULL));
	CHECK(fi_ep_bind(a.ep, &cq->fid, FI_TRANSMIT) < 0);
	CHECK(fi_ep_bind(a.ep, &cntr->fid, FI_REMOTE_WRITE | FI_WRITE) < 0);
	CHECK(fi_ep_bind(a.ep, &cntr->fid, FI_PEEK) < 0);
	CHECK(fi_ep_bind(a.ep, &av->fid, 0) < 0);
	CHECK(fi_ep_bind(a.ep, &a.domain->fid, 0) < 0);
	OK(fi_enable(a.ep));
	CHECK(fi_ep_bind(a.ep, &cntr->fid, FI_REMOTE_READ | FI_WRITE) < 0);
	CHECK_EQ(fi_ep_bind(a.ep, &cq->fid, FI_TRANSMIT), -FI_EOPBADSTATE);
	CLOSE(cq);
	CLOSE(cntr);
	CLOSE(av);
	pair_join(&a, &b);
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST_BOTH(a_name_is_cut_to_the_buffer)
{
	char part[] = "########";
	union address name;
	struct node a, b;
	size_t len = 0;

	pair_open(&a, &b, OPTS(.type = type, .host = "::1"));
	name = node_name(&a);
	CHECK_EQ(fi_getname(&a.ep->fid, NULL, &len), -FI_ETOOSMALL);
	CHECK_EQ(len, sizeof name.in6);
	len = 4;
	CHECK_EQ(fi_getname(&a.ep->fid, part, &len), -FI_ETOOSMALL);
	CHECK(len == sizeof name.in6 && !memcmp(part, &name, 4) && !strcmp(part + 4, "####"));
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST_BOTH(an_endpoint_takes_a_name)
{
	union address wanted = address_of("127.0.0.2", 4711), name;
	struct node a, b;

	node_open(&a, OPTS(.type = type, .no_enable = true));
	node_open(&b, OPTS(.type = type));
	if (!a.ep)
		node_endpoint(&a, a.info);
	CHECK_EQ(fi_setname(&a.ep->fid, &wanted, 3), -FI_EINVAL);
	OK(fi_setname(&a.ep->fid, &wanted, sizeof wanted.in));
	name = node_name(&a);
	CHECK(!memcmp(&name, &wanted, sizeof name.in));
	OK(fi_enable(a.ep));
	pair_join(&a, &b);
	ping(&a, &b);
	ping(&b, &a);
	name = node_name(&a);
	CHECK(!memcmp(&name, &wanted, sizeof name.in));
	wanted.in.sin_port++;
	CHECK(fi_setname(&a.ep->fid, &wanted, sizeof wanted.in) < 0);
	pair_close(&a, &b);
}

TEST(a_port_in_use_is_refused)
{
	struct fid_ep *first;
	struct node node;
	int ret;

	node_open(&node, OPTS(.port = 4711));
	first = node.ep;
	node.ep = NULL;
	if (!(ret = fi_endpoint(node.domain, node.info, &node.ep, NULL))) {
		OK(fi_ep_bind(node.ep, &node.av->fid, 0));
		OK(fi_ep_bind(node.ep, &node.txcq->fid, FI_TRANSMIT | FI_RECV));
		ret = fi_enable(node.ep);
	}
	CHECK_EQ(ret, -FI_EADDRINUSE);
	CLOSE(first);
	node_close(&node);
}

static size_t option(struct fid *fid, int name)
{
	size_t value[2] = { 0 }, len = sizeof value;

	OK(fi_getopt(fid, FI_OPT_ENDPOINT, name, value, &len));
	CHECK_EQ(len, sizeof(size_t));
	return value[0];
}

TEST_BOTH(options)
{
	size_t value = 99, len = 1;
	struct node a, b;

	pair_open(&a, &b, OPTS(.type = type, .caps = FI_MULTI_RECV | FI_TAGGED | FI_ATOMIC));
	struct fid *ep = &a.ep->fid;
	CHECK_EQ(option(ep, FI_OPT_MIN_MULTI_RECV), 16384);
	OK(fi_setopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, sizeof value));
	CHECK(fi_setopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &len, 1) < 0);
	CHECK_EQ(option(ep, FI_OPT_MIN_MULTI_RECV), 99);
	CHECK_EQ(fi_getopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &len), -FI_ETOOSMALL);
	CHECK_EQ(len, sizeof value);
	CHECK_EQ(fi_getopt(ep, FI_OPT_ENDPOINT, 999, &value, &len), -FI_ENOPROTOOPT);
	CHECK_EQ(fi_getopt(ep, 999, FI_OPT_MIN_MULTI_RECV, &value, &len), -FI_ENOPROTOOPT);
	CHECK_EQ(fi_setopt(ep, FI_OPT_ENDPOINT, 999, &value, len), -FI_ENOPROTOOPT);
	CHECK_EQ(fi_setopt(ep, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &value, len), -FI_ENOPROTOOPT);
	if (b.pep)
		CHECK(option(ep, FI_OPT_CM_DATA_SIZE) == 256 && option(&b.pep->fid, FI_OPT_CM_DATA_SIZE) == 256);
#if FI_MAJOR_VERSION >= 2
	for (int name = FI_OPT_MAX_MSG_SIZE; name <= FI_OPT_MAX_RMA_SIZE; name++)
		CHECK_EQ(option(ep, name), a.info->ep_attr->max_msg_size);
	CHECK_EQ(option(ep, FI_OPT_MAX_ATOMIC_SIZE), 4096);
	for (int name = FI_OPT_INJECT_MSG_SIZE; name <= FI_OPT_INJECT_ATOMIC_SIZE; name++)
		CHECK_EQ(option(ep, name), a.info->tx_attr->inject_size);
#endif
	pair_close(&a, &b);
}

TEST_BOTH(what_is_not_offered_says_so)
{
	struct fid_av_set *set;
	struct fid_mc *mc;
	struct node a, b;
	void *ops;

	pair_open(&a, &b, OPTS(.type = type));
	CHECK_EQ(fi_join(a.ep, got, 0, &mc, NULL), -FI_ENOSYS);
	CHECK_EQ(fi_barrier(a.ep, 0, NULL), -FI_ENOSYS);
	CHECK_EQ(fi_query_collective(a.domain, FI_BARRIER, &(struct fi_collective_attr){ 0 }, 0), -FI_ENOSYS);
	CHECK(!a.av || fi_av_set(a.av, &(struct fi_av_set_attr){ 0 }, &set, NULL) == -FI_ENOSYS);
	CHECK(!a.av || fi_shutdown(a.ep, 0) == -FI_ENOSYS);
	struct fid *objects[] = { &a.fabric->fid, &a.domain->fid, &a.ep->fid, &a.txcq->fid,
				  a.av ? &a.av->fid : &a.eq->fid, &node_mr(&a, got, 1, 0)->fid };
	for (size_t i = 0; i < COUNT(objects); i++) {
		/* ofi_rxm tries these two, and takes any other error as fatal. */
		CHECK_EQ(fi_open_ops(objects[i], "ofix_flow_ctrl_v1", 0, &ops, NULL), -FI_ENOSYS);
		CHECK_EQ(fi_set_ops(objects[i], "ofix_dynamic_rbuf_v2", 0, &ops, NULL), -FI_ENOSYS);
		CHECK_EQ(fi_control(objects[i], 999, &ops), -FI_ENOSYS);
	}
	pair_close(&a, &b);
}
