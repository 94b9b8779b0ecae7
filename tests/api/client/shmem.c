/* The calls, hints and API version with which Sandia OpenSHMEM uses the provider. Nothing ever
 * polls a target, and every wait is a counter wait without a timeout. Context 0 is the default one. */
#include "transfer.h"

#define PES 3
#define ROUNDS 50
#define CONTEXTS 2

/* Options of its build, and SHMEM_OFI_DISABLE_SINGLE_EP. */
enum { FENCE_AND_VIRTUAL = 1, OWN_ENDPOINT = 2, OPTIONS = 4 };

/* Keys 0 and 1 name the data segment and the heap. */
static struct {
	uint64_t arrivals, sum, tickets, lock, guarded, flag, late[2];
	int masked;
	double real;
} data;
static char heap[MIB];

static struct pe {
	int rank;
	bool virtual, fence, single;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_ep *target;
	struct fid_cq *target_cq;
	struct fid_cntr *changes;
	struct fid_mr *mr[2];
	struct fid_stx *stx;
	struct card { struct sockaddr_in name; uintptr_t base[2]; } cards[PES];
	struct context {
		struct fid_ep *ep;
		struct fid_cq *cq;
		struct fid_cntr *put, *get;
		uint64_t puts, gets;
	} contexts[CONTEXTS];
} pe;

static void query(void)
{
	struct fi_info *hints = fi_allocinfo();

	hints->fabric_attr->prov_name = strdup("tcp");
	hints->caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT | (pe.fence ? FI_FENCE : 0);
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	hints->tx_attr->inject_size = sizeof(long double);
	*hints->domain_attr = (struct fi_domain_attr){ .data_progress = FI_PROGRESS_AUTO, .mr_key_size = !pe.virtual,
						       .resource_mgmt = FI_RM_ENABLED, .threading = FI_THREAD_DOMAIN };
	OK(fi_getinfo(FI_VERSION(1, 5), NULL, NULL, 0, hints, &pe.info));
	fi_freeinfo(hints);
	check_provider(pe.info);
	CHECK(!(pe.info->mode & FI_CONTEXT) && !pe.info->domain_attr->mr_mode);
	CHECK(pe.info->domain_attr->max_ep_stx_ctx > 0);
	pe.info->domain_attr->mr_key_size = 0;
}

static void check_required_atomics(struct fid_ep *ep)
{
	size_t count;

	for (enum fi_datatype type = FI_INT32; type <= FI_DOUBLE; type++) {
		OK(fi_atomicvalid(ep, type, FI_ATOMIC_WRITE, &count));
		OK(fi_fetch_atomicvalid(ep, type, FI_ATOMIC_READ, &count));
		OK(fi_atomicvalid(ep, type, FI_SUM, &count));
		OK(fi_fetch_atomicvalid(ep, type, FI_SUM, &count));
		OK(fi_compare_atomicvalid(ep, type, FI_CSWAP, &count));
	}
	OK(fi_compare_atomicvalid(ep, FI_INT32, FI_MSWAP, &count));
	CHECK(count > 0);
}

/* The info is edited for each endpoint, not always into something that fi_getinfo would give. */
static void open_target(void)
{
	struct fi_cntr_attr counter = { .events = FI_CNTR_EVENTS_COMP, .wait_obj = FI_WAIT_UNSPEC };
	void *bases[] = { &data, heap };
	size_t sizes[] = { sizeof data, sizeof heap };

	pe.info->ep_attr->tx_ctx_cnt = 0;
	pe.info->caps = FI_RMA | FI_ATOMIC | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_RMA_EVENT |
			(pe.single ? FI_WRITE | FI_READ | FI_RECV : 0);
	pe.info->tx_attr->caps = FI_RMA | FI_ATOMIC;
	pe.info->rx_attr->caps = pe.info->caps;
	pe.info->tx_attr->op_flags = 0;
	OK(fi_endpoint(pe.domain, pe.info, &pe.target, NULL));
	OK(fi_ep_bind(pe.target, &pe.av->fid, 0));
	OK(fi_cq_open(pe.domain, &(struct fi_cq_attr){ 0 }, &pe.target_cq, NULL));
	OK(fi_ep_bind(pe.target, &pe.target_cq->fid, FI_SELECTIVE_COMPLETION | FI_TRANSMIT | FI_RECV));
	OK(fi_enable(pe.target));
	OK(fi_cntr_open(pe.domain, &counter, &pe.changes, NULL));
	for (int key = 0; key < (pe.virtual ? 1 : 2); key++) {
		OK(fi_mr_reg(pe.domain, pe.virtual ? NULL : bases[key], pe.virtual ? UINT64_MAX : sizes[key],
			     FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0, &pe.mr[key], NULL));
		OK(fi_mr_bind(pe.mr[key], &pe.changes->fid, FI_REMOTE_WRITE));
	}
	pe.cards[pe.rank] = (struct card){ .base = { (uintptr_t)&data, (uintptr_t)heap } };
	OK(fi_getname(&pe.target->fid, &pe.cards[pe.rank].name, &(size_t){ sizeof(struct sockaddr_in) }));
}

static void open_context(struct context *c)
{
	struct fi_cntr_attr counter = { .events = FI_CNTR_EVENTS_COMP, .wait_obj = FI_WAIT_UNSPEC };
	bool shares_target = pe.single && c == pe.contexts;

	pe.info->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
	pe.info->caps = FI_RMA | FI_ATOMIC | FI_WRITE | FI_READ | FI_RECV;
	pe.info->tx_attr->caps = pe.info->caps;
	pe.info->rx_attr->caps = FI_RECV;
	pe.info->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	OK(fi_cntr_open(pe.domain, &counter, &c->put, NULL));
	OK(fi_cntr_open(pe.domain, &counter, &c->get, NULL));
	if (shares_target) {
		/* It is enabled already, and was opened without FI_SHARED_CONTEXT or FI_DELIVERY_COMPLETE. */
		c->cq = pe.target_cq;
		c->ep = pe.target;
	} else {
		OK(fi_cq_open(pe.domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_CONTEXT }, &c->cq, NULL));
		OK(fi_endpoint(pe.domain, pe.info, &c->ep, NULL));
	}
	OK(fi_ep_bind(c->ep, &pe.stx->fid, 0));
	OK(fi_ep_bind(c->ep, &c->put->fid, FI_WRITE));
	OK(fi_ep_bind(c->ep, &c->get->fid, FI_READ));
	if (!shares_target) {
		OK(fi_ep_bind(c->ep, &c->cq->fid, FI_SELECTIVE_COMPLETION | FI_TRANSMIT | FI_RECV));
		OK(fi_ep_bind(c->ep, &pe.av->fid, 0));
		OK(fi_enable(c->ep));
	}
	check_required_atomics(c->ep);
}

/* A symmetric object at another PE, as the three arguments that name it. */
static bool on_heap(const volatile void *object)
{
	return (uintptr_t)object - (uintptr_t)heap < sizeof heap;
}

static uint64_t key_of(const volatile void *object)
{
	return !pe.virtual && on_heap(object);
}

static uint64_t address_at(int rank, const volatile void *object)
{
	uintptr_t offset = (uintptr_t)object - pe.cards[pe.rank].base[on_heap(object)];

	return offset + (pe.virtual ? pe.cards[rank].base[on_heap(object)] : 0);
}

#define AT(rank, object) (rank), address_at(rank, object), key_of(object)

#define ISSUE(c, pending, call)                                                            \
	do {                                                                               \
		ssize_t ret;                                                               \
		while ((ret = (call)) == -FI_EAGAIN)                                       \
			fi_cq_read((c)->cq, NULL, 0);                                      \
		OK(ret);                                                                   \
		(c)->pending++;                                                            \
	} while (0)

static void quiet(struct context *c)
{
	OK(fi_cntr_wait(c->put, c->puts, -1));
	OK(fi_cntr_wait(c->get, c->gets, -1));
	CHECK(fi_cntr_read(c->put) == c->puts && fi_cntr_read(c->get) == c->gets);
}

static void wait_until(volatile uint64_t *word, uint64_t least)
{
	for (uint64_t seen; seen = fi_cntr_read(pe.changes), *word < least;)
		OK(fi_cntr_wait(pe.changes, seen + 1, -1));
}

static void add(struct context *c, int rank, uint64_t *object, uint64_t value)
{
	ISSUE(c, puts, fi_inject_atomic(c->ep, &value, 1, AT(rank, object), FI_UINT64, FI_SUM));
}

static uint64_t compare_swap(struct context *c, uint64_t *object, uint64_t expected, uint64_t value)
{
	uint64_t old;
	struct fi_msg_atomic msg = {
		.msg_iov = &(struct fi_ioc){ &value, 1 }, .iov_count = 1, .addr = 0, .datatype = FI_UINT64, .op = FI_CSWAP,
		.rma_iov = &(struct fi_rma_ioc){ address_at(0, object), 1, key_of(object) }, .rma_iov_count = 1,
	};

	ISSUE(c, gets, fi_compare_atomicmsg(c->ep, &msg, &(struct fi_ioc){ &expected, 1 }, NULL, 1,
					    &(struct fi_ioc){ &old, 1 }, NULL, 1, FI_INJECT));
	quiet(c);
	return old;
}

/* The puts are quieted on one context and the arrivals leave by the other, so only the counters order them. */
static void barrier(void)
{
	static uint64_t barriers;

	quiet(&pe.contexts[0]);
	for (int rank = 0; rank < PES; rank++)
		add(&pe.contexts[1], rank, &data.arrivals, 1);
	quiet(&pe.contexts[1]);
	wait_until(&data.arrivals, ++barriers * PES);
}

static void puts_and_gets(struct context *c)
{
	static char local[sizeof heap];
	int next = (pe.rank + 1) % PES, previous = (pe.rank + PES - 1) % PES;

	fill(local, sizeof local, pe.rank);
	ISSUE(c, puts, fi_write(c->ep, local, sizeof local - 16000, NULL, AT(next, heap), NULL));
	for (size_t at = sizeof local - 16000; at < sizeof local; at += 16)
		ISSUE(c, puts, fi_inject_write(c->ep, local + at, 16, AT(next, heap + at)));
	barrier();
	CHECK(filled(heap, sizeof heap, previous));
	ISSUE(c, gets, fi_read(c->ep, local, sizeof local, NULL, AT(previous, heap), NULL));
	barrier();
	CHECK(filled(local, sizeof local, next));

	/* A put with a signal; the put goes through a bounce buffer, which a CQ entry frees. */
	uint64_t one = 1;
	fill(local, 2000, PES + pe.rank);
	ISSUE(c, puts, transfer(c->ep, next, TRANSFER(WRITE, local, 2000, .offset = address_at(next, heap), .key = key_of(heap),
						      .flags = FI_COMPLETION | FI_DELIVERY_COMPLETE)));
	if (!pe.fence)
		quiet(c);
	ISSUE(c, puts, transfer(c->ep, next, TRANSFER(ADD, &one, 8, .offset = address_at(next, &data.flag),
						      .flags = FI_INJECT | FI_DELIVERY_COMPLETE | (pe.fence ? FI_FENCE : 0))));
	wait_until(&data.flag, 1);
	CHECK(filled(heap, 2000, PES + previous));
	quiet(c);
	/* The target's CQ has no format, and is read into the smallest entry. */
	struct fi_cq_entry entries[2] = { 0 };
	UNTIL(fi_cq_read(c->cq, entries, 1) == 1);
	CHECK(entries[0].op_context == local && !entries[1].op_context);
}

/* shmem_quiet waits for the put counter alone, so that must stand still for as long as PE 1 is stopped. */
static void puts_to_a_stopped_pe(struct context *c, struct peer *launcher)
{
	static char local[4 * KIB];
	uint64_t counted = c->puts, one = 1;

	peer_barrier(launcher);
	if (!pe.rank) {
		fill(local, sizeof local, 2 * PES);
		ISSUE(c, puts, fi_inject_write(c->ep, local, 16, AT(1, heap)));
		ISSUE(c, puts, fi_write(c->ep, local + 16, sizeof local - 16, NULL, AT(1, heap + 16), NULL));
		add(c, 1, &data.late[0], 1);
		ISSUE(c, puts, fi_atomic(c->ep, &one, 1, NULL, AT(1, &data.late[1]), FI_UINT64, FI_SUM, NULL));
		CHECK_EQ(fi_cntr_wait(c->put, counted + 1, 100), -FI_ETIMEDOUT);
		peer_signal(launcher);
	}
	barrier();
	CHECK(pe.rank != 1 || (filled(heap, sizeof local, 2 * PES) && data.late[0] == 1 && data.late[1] == 1));
}

static void atomics(struct context *c)
{
	int value = ~0, mask = 0xff << 8 * pe.rank, old;
	uint64_t one = 1, ticket, guarded;
	double real = 2.5, read;

	for (int i = 0; i < ROUNDS; i++) {
		ISSUE(c, gets, fi_fetch_atomic(c->ep, &one, 1, NULL, &ticket, NULL, AT(0, &data.tickets), FI_UINT64, FI_SUM, NULL));
		quiet(c);
		add(c, 0, &data.sum, ticket);
		/* A plain read and write that only the lock makes safe. */
		while (compare_swap(c, &data.lock, 0, 1))
			usleep(100);
		ISSUE(c, gets, fi_read(c->ep, &guarded, 8, NULL, AT(0, &data.guarded), NULL));
		quiet(c);
		guarded++;
		ISSUE(c, puts, fi_inject_write(c->ep, &guarded, 8, AT(0, &data.guarded)));
		quiet(c);
		CHECK_EQ(compare_swap(&pe.contexts[1], &data.lock, 1, 0), 1);
	}
	ISSUE(c, gets, fi_compare_atomic(c->ep, &value, 1, NULL, &mask, NULL, &old, NULL, AT(0, &data.masked), FI_INT32,
					 FI_MSWAP, NULL));
	ISSUE(c, puts, fi_inject_atomic(c->ep, &real, 1, AT(0, &data.real), FI_DOUBLE, FI_ATOMIC_WRITE));
	barrier();
	ISSUE(c, gets, fi_fetch_atomic(c->ep, NULL, 1, NULL, &read, NULL, AT(0, &data.real), FI_DOUBLE, FI_ATOMIC_READ, NULL));
	quiet(c);
	CHECK(read == real && !(old & mask));
	if (!pe.rank) {
		CHECK_EQ(data.sum, PES * ROUNDS * (PES * ROUNDS - 1) / 2);
		CHECK(data.guarded == PES * ROUNDS && data.masked == 0xffffff);
	}
}

static void finalize(void)
{
	for (struct context *c = pe.contexts; c < pe.contexts + CONTEXTS; c++) {
		CHECK_EQ(fi_cq_read(c->cq, &(struct fi_cq_entry){ 0 }, 1), -FI_EAGAIN);
		if (c->ep == pe.target)
			continue;
		CLOSE(c->ep);
		CLOSE(c->put);
		CLOSE(c->get);
		CLOSE(c->cq);
	}
	/* The target may still be bound to it, and any error here aborts the program. */
	CLOSE(pe.stx);
	CLOSE(pe.mr[0]);
	CLOSE(pe.mr[1]);
	CLOSE(pe.target);
	CLOSE(pe.contexts[0].put);
	CLOSE(pe.contexts[0].get);
	CLOSE(pe.target_cq);
	CLOSE(pe.changes);
	CLOSE(pe.av);
	CLOSE(pe.domain);
	CLOSE(pe.fabric);
	fi_freeinfo(pe.info);
}

static void run(struct peer *launcher)
{
	pe.rank = launcher->arg / OPTIONS;
	pe.virtual = pe.fence = launcher->arg & FENCE_AND_VIRTUAL;
	pe.single = !(launcher->arg & OWN_ENDPOINT);
	query();
	OK(fi_fabric(pe.info->fabric_attr, &pe.fabric, NULL));
	OK(fi_domain(pe.fabric, pe.info, &pe.domain, NULL));
	OK(fi_av_open(pe.domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &pe.av, NULL));
	open_target();
	/* Only targets are published, so no other endpoint is ever in anyone's AV. */
	peer_put(launcher, &pe.cards[pe.rank], sizeof *pe.cards);
	peer_get(launcher, pe.cards, sizeof pe.cards);
	OK(fi_stx_context(pe.domain, NULL, &pe.stx, NULL));
	open_context(&pe.contexts[0]);
	for (int rank = 0; rank < PES; rank++)
		CHECK_EQ(fi_av_insert(pe.av, &pe.cards[rank].name, 1, NULL, 0, NULL), 1);
	open_context(&pe.contexts[1]);

	puts_and_gets(&pe.contexts[0]);
	atomics(&pe.contexts[0]);
	barrier();
	puts_to_a_stopped_pe(&pe.contexts[0], launcher);
	peer_barrier(launcher);
	finalize();
}

static void meet(struct peer *pes, struct peer *to_stop)
{
	for (int rank = 0; rank < PES; rank++)
		peer_await(&pes[rank]);
	if (to_stop)
		peer_stop(to_stop);
	for (int rank = 0; rank < PES; rank++)
		peer_signal(&pes[rank]);
}

static void launch(int options)
{
	struct peer pes[PES];

	for (int rank = 0; rank < PES; rank++)
		pes[rank] = peer_start(run, .arg = OPTIONS * rank + options);
	for (int rank = 0; rank < PES; rank++)
		peer_get(&pes[rank], &pe.cards[rank], sizeof *pe.cards);
	for (int rank = 0; rank < PES; rank++)
		peer_put(&pes[rank], pe.cards, sizeof pe.cards);
	meet(pes, &pes[1]);
	peer_await(&pes[0]);
	peer_resume(&pes[1]);
	meet(pes, NULL);
	for (int rank = 0; rank < PES; rank++)
		peer_finish(&pes[rank]);
}

TEST(the_default_build, .timeout = 60)
{
	launch(0);
}

TEST(with_an_endpoint_for_the_default_context, .timeout = 60)
{
	launch(OWN_ENDPOINT);
}

TEST(with_fences_and_virtual_addressing, .timeout = 60)
{
	launch(FENCE_AND_VIRTUAL);
}
