/* Each system call that a constructor makes fails in turn. */
#include "sandbox.h"
#include "transfer.h"
#include "usage.h"

/* Wait sets are deprecated, but still have to work. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static int failures;

/* Either the call does without what failed, or it reports that error and leaves no trace, so that
 * the same call then succeeds. */
#define STEP(call)                                                                         \
	do {                                                                               \
		int ret_ = (call);                                                         \
		if (ret_) {                                                                \
			fprintf(stderr, "system call %ld failed in %s\n", fault_fired(), #call); \
			check_eq_at(HERE, #call, ret_, fault_fired() ? -FAULT : 0);        \
			failures++;                                                        \
			if (give_up)                                                       \
				return false;                                              \
			OK(call);                                                          \
		}                                                                          \
	} while (0)

static bool build(struct node *n, struct fid_wait **wait, bool give_up)
{
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD };
	struct fi_av_attr av = { .type = FI_AV_TABLE, .name = n->opts.auto_progress ? "shared" : NULL };
	bool rdm = n->info->ep_attr->type == FI_EP_RDM;
	int fd;

	STEP(fi_fabric(n->info->fabric_attr, &n->fabric, NULL));
	STEP(fi_wait_open(n->fabric, &(struct fi_wait_attr){ .wait_obj = FI_WAIT_FD }, wait));
	STEP(fi_eq_open(n->fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_FD }, &n->eq, NULL));
	STEP(fi_control(&n->eq->fid, FI_GETWAIT, &fd));
	STEP(fi_domain(n->fabric, n->info, &n->domain, NULL));
	STEP(fi_cq_open(n->domain, &cq, &n->rxcq, NULL));
	STEP(fi_control(&n->rxcq->fid, FI_GETWAIT, &fd));
	cq.wait_obj = FI_WAIT_SET;
	cq.wait_set = *wait;
	STEP(fi_cq_open(n->domain, &cq, &n->txcq, NULL));
	STEP(fi_cntr_open(n->domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_FD }, &n->txcntr, NULL));
	if (rdm) {
		STEP(fi_av_open(n->domain, &av, &n->av, NULL));
	} else {
		STEP(fi_passive_ep(n->fabric, n->info, &n->pep, NULL));
		STEP(fi_pep_bind(n->pep, &n->eq->fid, 0));
		STEP(fi_listen(n->pep));
	}
	STEP(fi_endpoint(n->domain, n->info, &n->ep, NULL));
	STEP(fi_ep_bind(n->ep, rdm ? &n->av->fid : &n->eq->fid, 0));
	STEP(fi_ep_bind(n->ep, &n->txcq->fid, FI_TRANSMIT));
	STEP(fi_ep_bind(n->ep, &n->rxcq->fid, FI_RECV));
	STEP(fi_ep_bind(n->ep, &n->txcntr->fid, FI_SEND));
	STEP(fi_enable(n->ep));
	return true;
}

/* No close may find its object still in use. */
static void dismantle(struct node *n, struct fid_wait *wait)
{
	CLOSE(n->ep);
	CLOSE(n->pep);
	CLOSE(n->av);
	CLOSE(n->txcntr);
	CLOSE(n->txcq);
	CLOSE(n->rxcq);
	CLOSE(n->domain);
	CLOSE(n->eq);
	CLOSE(wait);
	CLOSE(n->fabric);
}

/* Blocking calls show that the wait objects were wired up too. */
static void check_whole(struct node *built, const struct node_opts *opts)
{
	struct fi_cq_tagged_entry entry;
	struct fid_ep *first = built->ep;
	union address name = node_name(built);
	struct event event;
	struct node other;
	char byte = 0;

	node_open(&other, OPTS(.type = opts->type, .auto_progress = true));
	if (built->pep) {
		node_connect(&other, &name);
		CHECK(fi_eq_sread(built->eq, &event.type, event.data, sizeof event.data, -1, FI_PEEK) > 0);
		built->rxcntr = built->txcntr;
		node_accept(built);
		expect_event(built->eq, FI_CONNECTED);
		expect_event(other.eq, FI_CONNECTED);
		built->rxcntr = NULL;
		CLOSE(first);
	} else {
		other.peer = node_insert(&other, &name);
	}
	post(built, RECV, &byte, 1);
	POST(fi_inject(other.ep, "x", 1, other.peer));
	CHECK_EQ(fi_cq_sread(built->rxcq, &entry, 1, NULL, -1), 1);
	CHECK_EQ(byte, 'x');
	CLOSE(other.ep);
	CLOSE(built->ep);
	node_close(&other);
}

static void fail_each_step(const struct node_opts *opts)
{
	int fds = count_fds(), threads = count_threads();
	struct fi_info *info;
	struct node model;
	bool fired = true;

	node_open(&model, opts);
	info = fi_dupinfo(model.info);
	node_close(&model);
	fault_install();
	for (int round = 0; fired; round++) {
		struct node built = { .opts = *opts, .info = info };
		struct fid_wait *wait = NULL;
		bool whole;

		fault_arm(1 + round / 2);
		whole = build(&built, &wait, round % 2);
		fired = fault_fired();
		fault_arm(0);
		if (whole)
			check_whole(&built, opts);
		dismantle(&built, wait);
		CHECK_EQ(count_fds(), fds);
		UNTIL(count_threads() == threads);
	}
	shell("test -z \"$(ls /dev/shm)\"");
	CHECK(failures >= 10);
	fi_freeinfo(info);
}

TEST_BOTH(each_step_fails_in_turn)
{
	fail_each_step(OPTS(.type = type));
}

TEST_BOTH(each_step_fails_in_turn_with_automatic_progress)
{
	fail_each_step(OPTS(.type = type, .auto_progress = true));
}

TEST(each_step_fails_in_turn_in_a_multiplexed_domain)
{
	fail_each_step(OPTS(.type = FI_EP_RDM, .threading = FI_THREAD_COMPLETION));
}

TEST(each_step_of_a_first_contact_fails_in_turn_unnoticed)
{
	bool fired = true;
	struct node a, b;
	int nth = 0;

	fault_install();
	while (fired) {
		pair_open(&a, &b, OPTS());
		fault_arm(++nth);
		ping(&a, &b);
		ping(&b, &a);
		fprintf(stderr, "system call %ld failed\n", fault_fired());
		fired = fault_fired();
		fault_arm(0);
		pair_close(&a, &b);
	}
	CHECK(nth > 4);
}

/* Returns whether the connection came up. Otherwise a call or an event has reported a failure. */
static bool try_to_connect(struct node *a, struct node *b, const union address *name)
{
	struct event event;

	if (fi_connect(a->ep, name, NULL, 0))
		return false;
	for (struct waiter waiter = { 0 }; !eq_poll(a->eq, &event); wait_turn(&waiter, HERE, "an event")) {
		if (!eq_poll(b->eq, &event) || event.type != FI_CONNREQ)
			continue;
		CLOSE(b->ep);
		if (fi_endpoint(b->domain, event.info, &b->ep, NULL))
			OK(fi_endpoint(b->domain, event.info, &b->ep, NULL));
		fi_freeinfo(event.info);
		if (fi_ep_bind(b->ep, &b->eq->fid, 0) || fi_ep_bind(b->ep, &b->txcq->fid, FI_TRANSMIT) ||
		    fi_ep_bind(b->ep, &b->rxcq->fid, FI_RECV) || fi_enable(b->ep) || fi_accept(b->ep, NULL, 0))
			return false;
	}
	return !event.err;
}

TEST(each_step_of_a_connection_fails_in_turn)
{
	bool fired = true;
	struct node a, b;
	int nth = 0;

	fault_install();
	while (fired) {
		node_open(&a, OPTS(.type = FI_EP_MSG));
		node_open(&b, OPTS(.type = FI_EP_MSG));
		node_listen(&b);
		node_endpoint(&a, a.info);
		union address name = node_name(&b);

		fault_arm(++nth);
		if (try_to_connect(&a, &b, &name))
			ping(&a, &b);
		else
			CHECK(fault_fired());
		fprintf(stderr, "system call %ld failed\n", fault_fired());
		fired = fault_fired();
		fault_arm(0);
		pair_close(&a, &b);
	}
	CHECK(nth > 4);
}

/* A failed allocation would abort, so sizes must be refused or treated as hints. */
TEST(absurd_sizes_do_not_abort)
{
	struct node node;

	node_open(&node, OPTS());
	for (size_t size = SIZE_MAX; size >= 1ULL << 40; size >>= 4) {
		struct fi_info *info = fi_dupinfo(node.info);
		struct node made = { 0 };
		struct fid_ep *shared = NULL;

		info->tx_attr->size = info->rx_attr->size = info->tx_attr->inject_size = size;
		const int results[] = {
			fi_cq_open(node.domain, &(struct fi_cq_attr){ .size = size }, &made.rxcq, NULL),
			fi_eq_open(node.fabric, &(struct fi_eq_attr){ .size = size }, &made.eq, NULL),
			fi_av_open(node.domain, &(struct fi_av_attr){ .count = size }, &made.av, NULL),
			fi_endpoint(node.domain, info, &made.ep, NULL),
			fi_srx_context(node.domain, info->rx_attr, &shared, NULL),
		};

		for (size_t i = 0; i < COUNT(results); i++) {
			if (results[i] && results[i] != -FI_EINVAL && results[i] != -FI_ENOMEM && results[i] != -FI_ENODATA)
				FAIL("call %zu returned %d", i, results[i]);
		}
		CLOSE(shared);
		dismantle(&made, NULL);
		fi_freeinfo(info);
	}
	node_close(&node);
}

TEST(an_address_in_use_is_reported)
{
	struct node first, second;
	union address name;
	int ret;

	node_open(&first, OPTS(.port = 7000));
	second = first;
	if (!(ret = fi_endpoint(first.domain, first.info, &second.ep, NULL))) {
		OK(fi_ep_bind(second.ep, &first.av->fid, 0));
		OK(fi_ep_bind(second.ep, &first.rxcq->fid, FI_TRANSMIT | FI_RECV));
		ret = fi_enable(second.ep);
		CLOSE(second.ep);
	}
	CHECK_EQ(ret, -FI_EADDRINUSE);
	name = node_name(&first);
	first.peer = node_insert(&first, &name);
	ping(&first, &first);
	node_close(&first);
}
