/* Ten times the work may cost ten times as much. Where nothing can be counted, the limit on processor
 * time lies far from both that and the hundred times of a quadratic cost. */
#include <sys/param.h>
#include <time.h>

#include <rdma/fi_trigger.h>

#include "imports.h"
#include "transfer.h"
#include "usage.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define FEW 2000
#define MANY (10 * FEW)

static struct node node;
static struct fid_cq *cqs[MANY];
static struct fid_cntr *cntrs[MANY];

static int64_t cost(void (*work)(int count), int count)
{
	struct timespec start, end;

	OK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start));
	work(count);
	OK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end));
	return (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec;
}

struct costs {
	int64_t few, many;
};

/* Load addresses vary, so the work is named by its distance from this function. */
static void measure(struct peer *parent)
{
	void (*work)(int) = (void (*)(int))((uintptr_t)measure + parent->arg);
	struct costs costs = { 0 };

	node_open(&node, OPTS(.caps = FI_TRIGGER));
	for (int i = 0; i < 10; i++)
		costs.few += cost(work, FEW);
	costs.many = cost(work, MANY);
	node_close(&node);
	peer_put(parent, &costs, sizeof costs);
}

/* A virtual machine's host only ever adds to a time, so each cost is the least of three. They are
 * taken in fresh processes: on a heap that the long run has scattered, it takes up to four times as long. */
static void check_linear(void (*work)(int count))
{
	struct costs least = { INT64_MAX, INT64_MAX }, costs;

	for (int i = 0; i < 3; i++) {
		struct peer peer = peer_start(measure, .arg = (uintptr_t)work - (uintptr_t)measure);

		peer_get(&peer, &costs, sizeof costs);
		peer_finish(&peer);
		least = (struct costs){ MIN(least.few, costs.few), MIN(least.many, costs.many) };
	}
	CHECK_AT_MOST(10 * least.many / least.few, 40);
}

static void open_cqs(struct fid_domain *domain, int count, struct fi_cq_attr attr)
{
	for (int i = 0; i < count; i++)
		OK(fi_cq_open(domain, &attr, &cqs[i], NULL));
}

static void close_cqs(int count)
{
	for (int i = 0; i < count; i++)
		CLOSE(cqs[i]);
}

static void open_and_close_queues(int count)
{
	open_cqs(node.domain, count, (struct fi_cq_attr){ 0 });
	close_cqs(count);
}

TEST(queues_of_a_domain)
{
	check_linear(open_and_close_queues);
}

static void fill_a_wait_set(int count)
{
	struct fid_wait *set;

	OK(fi_wait_open(node.fabric, &(struct fi_wait_attr){ .wait_obj = FI_WAIT_FD }, &set));
	open_cqs(node.domain, count, (struct fi_cq_attr){ .wait_obj = FI_WAIT_SET, .wait_set = set });
	OK(fi_cq_signal(cqs[count - 1]));
	OK(fi_wait(set, 0));
	close_cqs(count);
	CLOSE(set);
}

TEST(members_of_a_wait_set)
{
	check_linear(fill_a_wait_set);
}

static void open_cntrs(int count)
{
	for (int i = 0; i < count; i++)
		OK(fi_cntr_open(node.domain, &(struct fi_cntr_attr){ 0 }, &cntrs[i], CTX(i)));
}

static void drain_a_poll_set(int count)
{
	struct fid_poll *set;
	void *context;

	open_cntrs(count);
	OK(fi_poll_open(node.domain, &(struct fi_poll_attr){ 0 }, &set));
	for (int i = 0; i < count; i++) {
		OK(fi_poll_add(set, &cntrs[i]->fid, 0));
		OK(fi_cntr_add(cntrs[i], 1));
	}
	for (int i = 0; i < count; i++)
		CHECK(fi_poll(set, &context, 1) == 1 && context == CTX(i));
	for (int i = 0; i < count; i++) {
		OK(fi_poll_del(set, &cntrs[i]->fid, 0));
		CLOSE(cntrs[i]);
	}
	CLOSE(set);
}

TEST(members_of_a_poll_set)
{
	check_linear(drain_a_poll_set);
}

TEST(a_poll_takes_one_turn_for_all_members)
{
	struct fid_poll *set;
	struct node a, b;
	void *context;

	open_counted(&a, &b, FI_EP_RDM);
	open_cqs(b.domain, FEW, (struct fi_cq_attr){ 0 });
	OK(fi_poll_open(b.domain, &(struct fi_poll_attr){ 0 }, &set));
	for (int i = 0; i < FEW; i++)
		OK(fi_poll_add(set, &cqs[i]->fid, 0));
	counts_take();
	CHECK_EQ(fi_poll(set, &context, 1), 0);
	CHECK_AT_MOST(counts_take().calls, 10);
	for (int i = 0; i < FEW; i++)
		OK(fi_poll_del(set, &cqs[i]->fid, 0));
	CLOSE(set);
	close_cqs(FEW);
	pair_close(&a, &b);
}

static void close_with_events_unread(int count)
{
	const union address name = address_of("127.0.0.1", 7000);
	static struct fid_av *avs[MANY];
	struct fi_eq_entry entry;
	struct fid_eq *eq;
	uint32_t type;

	OK(fi_eq_open(node.fabric, &(struct fi_eq_attr){ 0 }, &eq, NULL));
	for (int i = 0; i < count; i++) {
		OK(fi_av_open(node.domain, &(struct fi_av_attr){ .flags = FI_EVENT }, &avs[i], NULL));
		OK(fi_av_bind(avs[i], &eq->fid, 0));
		OK(fi_av_insert(avs[i], &name, 1, NULL, 0, CTX(i)));
	}
	for (int i = 1; i < count; i++)
		CLOSE(avs[i - 1]);
	CHECK_EQ(fi_eq_read(eq, &type, &entry, sizeof entry, 0), sizeof entry);
	CHECK(entry.context == CTX(count - 1));
	CLOSE(avs[count - 1]);
	CLOSE(eq);
}

TEST(handles_that_close_with_events_unread)
{
	check_linear(close_with_events_unread);
}

static struct fi_deferred_work works[MANY];

/* Once `gate` is 1, work number `i` adds 1 to the first counter. */
static void defer(int i, struct fid_cntr *gate)
{
	static struct fi_op_cntr add = { .value = 1 };

	add.cntr = cntrs[0];
	works[i] = (struct fi_deferred_work){ .threshold = 1, .triggering_cntr = gate,
					      .op_type = FI_OP_CNTR_ADD, .op.cntr = &add };
	OK(fi_control(&node.domain->fid, FI_QUEUE_WORK, &works[i]));
}

static void cancel_work(int count)
{
	open_cntrs(1);
	for (int i = 0; i < count; i++)
		defer(i, cntrs[0]);
	for (int i = count; i--;)
		OK(fi_control(&node.domain->fid, FI_CANCEL_WORK, &works[i]));
	CLOSE(cntrs[0]);
}

TEST(deferred_work_that_is_cancelled)
{
	check_linear(cancel_work);
}

static void flush_each_counter(int count)
{
	open_cntrs(count);
	for (int i = 0; i < count; i++)
		defer(i, cntrs[i]);
	for (int i = count; i--;) {
		OK(fi_control(&node.domain->fid, FI_FLUSH_WORK, &works[i]));
		CLOSE(cntrs[i]);
	}
}

TEST(counters_whose_work_is_flushed)
{
	check_linear(flush_each_counter);
}

static void open_each_gate(int count)
{
	open_cntrs(count);
	for (int i = 1; i < count; i++)
		defer(i, cntrs[i]);
	for (int i = 1; i < count; i++) {
		OK(fi_cntr_add(cntrs[i], 1));
		CLOSE(cntrs[i]);
	}
	CHECK_EQ(fi_cntr_read(cntrs[0]), count - 1);
	CLOSE(cntrs[0]);
}

TEST(counters_whose_work_starts)
{
	check_linear(open_each_gate);
}

static struct fi_triggered_context contexts[MANY];

static void post_triggered_receives(int count)
{
	open_cntrs(1);
	for (int i = 0; i < count; i++) {
		contexts[i] = (struct fi_triggered_context){ FI_TRIGGER_THRESHOLD, .trigger.threshold = { cntrs[0], 1 } };
		post(&node, RECV, NULL, 0, .flags = FI_TRIGGER, .context = &contexts[i]);
	}
}

static void cancel_triggered(int count)
{
	post_triggered_receives(count);
	for (int i = count; i--;) {
		OK(fi_cancel(&node.ep->fid, &contexts[i]));
		expect_err(node.rxcq, &contexts[i], FI_ECANCELED);
	}
	CLOSE(cntrs[0]);
}

TEST(triggered_operations_that_are_cancelled)
{
	check_linear(cancel_triggered);
}

static void report_to_each_counter(int count)
{
	struct fi_op_msg receive = { .ep = node.ep, .msg.addr = FI_ADDR_UNSPEC };

	open_cntrs(count);
	for (int i = 0; i < count; i++) {
		works[i] = (struct fi_deferred_work){ .threshold = 1, .triggering_cntr = cntrs[0],
						      .completion_cntr = cntrs[i], .op_type = FI_OP_RECV,
						      .op.msg = &receive };
		OK(fi_control(&node.domain->fid, FI_QUEUE_WORK, &works[i]));
	}
	OK(fi_control(&node.domain->fid, FI_FLUSH_WORK, NULL));
	for (int i = 0; i < count; i++)
		CLOSE(cntrs[i]);
}

TEST(completion_counters_of_deferred_work)
{
	check_linear(report_to_each_counter);
}

static void cancel_receives(int count)
{
	for (int i = 1; i <= count; i++)
		post(&node, TRECV, NULL, 0, .tag = i, .context = CTX(i));
	for (int i = count; i; i--) {
		OK(fi_cancel(&node.ep->fid, CTX(i)));
		expect_err(node.rxcq, CTX(i), FI_ECANCELED);
	}
}

TEST(cancelled_receives)
{
	check_linear(cancel_receives);
}

/* Nobody listens there, so none of them starts. */
static void cancel_transmits(int count)
{
	union address nobody = address_of("127.0.0.1", 7000);

	node.peer = node_insert(&node, &nobody);
	for (int i = 1; i <= count; i++)
		post(&node, WRITE, NULL, 0, .context = CTX(i));
	for (int i = count; i; i--) {
		OK(fi_cancel(&node.ep->fid, CTX(i)));
		expect_err(node.txcq, CTX(i), FI_ECANCELED);
	}
}

TEST(cancelled_transmits)
{
	setenv("FI_TCP_TX_SIZE", "20000", 1);
	check_linear(cancel_transmits);
}

#define MASKS 24
/* Each of the receives ignores another bit, above those that tell the messages apart. */
#define IGNORED(i) (1ULL << (32 + (i) % MASKS))

static void send_to_self(int tag)
{
	post(&node, TSEND, NULL, 0, .tag = tag, .form = BY_INJECT);
}

static void join_self(void)
{
	union address name = node_name(&node);

	node.peer = node_insert(&node, &name);
}

static void match_unexpected_in_reverse(int count)
{
	join_self();
	for (int i = 1; i <= count; i++)
		send_to_self(i);
	settle(&node, &node);
	for (int i = count; i; i--) {
		post(&node, TRECV, NULL, 0, .tag = i, .ignore = IGNORED(i), .context = CTX(i));
		expect(node.rxcq, CTX(i));
	}
}

TEST(unexpected_messages_under_many_masks)
{
	check_linear(match_unexpected_in_reverse);
}

static void match_posted_in_reverse(int count)
{
	join_self();
	for (int i = 1; i <= count; i++)
		post(&node, TRECV, NULL, 0, .tag = i, .ignore = IGNORED(i), .context = CTX(i));
	for (int i = count; i; i--)
		send_to_self(i);
	for (int i = count; i; i--)
		expect(node.rxcq, CTX(i));
}

TEST(posted_receives_under_many_masks)
{
	check_linear(match_posted_in_reverse);
}

static void change_the_av_and_send(int count)
{
	union address other = address_of("10.200.0.1", 1);

	for (int i = 0; i < count; i++) {
		fi_addr_t index = node_insert(&node, &other);

		OK(fi_av_remove(node.av, &index, 1, 0));
		post(&node, TRECV, NULL, 0, .context = CTX(1));
		send_to_self(0);
		expect(node.rxcq, CTX(1));
	}
}

/* Nothing is sent to the addresses that only fill the table. */
TEST(a_send_after_a_change_of_a_large_av)
{
	int64_t costs[2];

	for (int large = 0; large < 2; large++) {
		node_open(&node, OPTS());
		for (uint32_t i = 0; i < (large ? 1000000 : 10); i++) {
			union address address = { .in = { AF_INET, 1, { htonl(10 << 24 | i) } } };

			node_insert(&node, &address);
		}
		join_self();
		settle(&node, &node);
		costs[large] = cost(change_the_av_and_send, FEW);
		node_close(&node);
	}
	CHECK_AT_MOST(costs[1], 5 * costs[0]);
}
