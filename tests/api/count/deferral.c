/* A long write completes in the next turn, when it has mostly been acknowledged and needs no copy.
 * Nothing that does not take a turn may have to wait for that. */
#include <poll.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include <rdma/fi_trigger.h>

#include "imports.h"
#include "network.h"
#include "sandbox.h"
#include "transfer.h"
#include "usage.h"

#define LEN (64 * KIB)

static char sent[LEN], got[LEN];

/* A host then acknowledges next to nothing until its application reads. */
static void shrink_windows(void)
{
	shell("echo 4096 4096 4096 >/proc/sys/net/ipv4/tcp_rmem");
}

/* The provider's thread does nothing for as long as a case lasts, and no poll becomes due. */
static void join_without_help(struct node *a, struct node *b)
{
	count_from_now();
	pair_join(a, b);
	ping(a, b);
	timers_stretch();
	sleep_ms(20);
	drive();
	clock_freeze();
	a->paused = true;
}

static void open_without_help(struct node *a, struct node *b, const struct node_opts *opts)
{
	node_open(a, opts);
	node_open(b, opts);
	join_without_help(a, b);
}

/* Returns the address of a new node, to which `from` is connected. */
static fi_addr_t add_target(struct node *from, struct node *target)
{
	union address name;
	fi_addr_t addr;

	node_open(target, OPTS());
	name = node_name(target);
	addr = node_insert(from, &name);
	post(target, RECV, got, 1);
	post_on(from->ep, addr, SEND, sent, 1, .flags = FI_COMPLETION);
	expect(from->txcq, sent);
	expect(target->rxcq, got);
	return addr;
}

TEST(a_burst_to_many_peers_is_not_copied)
{
	static struct node a, targets[16];
	fi_addr_t addresses[COUNT(targets)];
	int64_t before;

	shrink_windows();
	node_open(&a, OPTS());
	count_from_now();
	timers_stretch();
	clock_freeze();
	for (size_t i = 0; i < COUNT(targets); i++) {
		addresses[i] = add_target(&a, &targets[i]);
		post(&targets[i], RECV, got, LEN / 2);
	}
	a.paused = true;
	before = heap_bytes();
	for (size_t i = 0; i < COUNT(targets); i++)
		OK(transfer(a.ep, addresses[i], TRANSFER(SEND, sent, LEN / 2)));
	clock_thaw();
	for (size_t i = 0; i < COUNT(targets); i++)
		expect(targets[i].rxcq, got);
	await_acks();
	a.paused = false;
	for (size_t i = 0; i < COUNT(targets); i++)
		expect(a.txcq, sent);
	CHECK_AT_MOST(heap_bytes() - before, COUNT(targets) * LEN / 4);
	node_close(&a);
	for (size_t i = 0; i < COUNT(targets); i++)
		node_close(&targets[i]);
}

TEST(a_sleeper_hears_of_a_long_send_at_once)
{
	struct pollfd wait = { .events = POLLIN };
	struct node a, b;

	open_without_help(&a, &b, OPTS(.wait = FI_WAIT_FD));
	OK(fi_control(&a.txcq->fid, FI_GETWAIT, &wait.fd));
	OK(fi_trywait(a.fabric, (fid_t[]){ &a.txcq->fid }, 1));
	CHECK_EQ(poll(&wait, 1, 0), 0);
	post(&a, SEND, sent, LEN);
	CHECK_EQ(poll(&wait, 1, 0), 1);
	clock_thaw();
	pair_close(&a, &b);
}

/* `a` makes no further call, so its two sends must have left already. */
static void expect_both(struct node *a, struct node *b)
{
	for (int i = 0; i < 2; i++) {
		post(b, RECV, got, LEN);
		UNTIL(cq_poll(b->rxcq, &(struct completion){ 0 }));
	}
	clock_thaw();
	pair_close(a, b);
}

TEST(a_fence_does_not_wait_for_a_turn)
{
	struct node a, b;

	open_without_help(&a, &b, OPTS(.caps = FI_FENCE));
	post(&a, SEND, sent, LEN);
	counts_take();
	post(&a, SEND, sent, 1, .flags = FI_FENCE);
	CHECK_EQ(counts_take().writes, 1);
	expect_both(&a, &b);
}

static void trigger_on_a_long_send(bool is_trigger_first)
{
	struct fi_triggered_context context;
	struct node a, b;

	open_without_help(&a, &b, OPTS(.caps = FI_TRIGGER, .counters = true));
	context = (struct fi_triggered_context){
		FI_TRIGGER_THRESHOLD, .trigger.threshold = { a.txcntr, fi_cntr_read(a.txcntr) + 1 } };
	counts_take();
	for (int step = 0; step < 2; step++) {
		if (step == is_trigger_first)
			post(&a, SEND, sent, LEN);
		else
			post(&a, SEND, sent, 1, .flags = FI_TRIGGER, .context = &context);
	}
	CHECK_EQ(counts_take().writes, 2);
	expect_both(&a, &b);
}

TEST(a_trigger_posted_before_a_long_send_does_not_wait_for_a_turn)
{
	trigger_on_a_long_send(true);
}

TEST(a_trigger_posted_after_a_long_send_does_not_wait_for_a_turn)
{
	trigger_on_a_long_send(false);
}

/* Programs take the entry of a later send to another peer for that of an earlier one without any. */
TEST(a_buffer_is_free_after_a_later_entry_for_another_peer)
{
	struct fi_cq_tagged_entry entry;
	struct node a, first, second;
	fi_addr_t addresses[2];

	shrink_windows();
	node_open(&a, OPTS(.cq_flags = FI_SELECTIVE_COMPLETION));
	count_from_now();
	timers_stretch();
	addresses[0] = add_target(&a, &first);
	addresses[1] = add_target(&a, &second);
	fill(sent, LEN, 1);
	sleep_ms(20);
	drive();
	clock_freeze();
	post_on(a.ep, addresses[0], SEND, sent, LEN);
	post_on(a.ep, addresses[1], SEND, got, 1, .flags = FI_COMPLETION);
	CHECK_EQ(fi_cq_read(a.txcq, &entry, 1), 1);
	memset(sent, 0, LEN);
	clock_thaw();
	shell("ss -K -t state established >/dev/null");
	post(&first, RECV, got, LEN, .flags = FI_COMPLETION);
	expect(first.rxcq, got);
	CHECK(filled(got, LEN, 1));
	node_close(&a), node_close(&first), node_close(&second);
}

TEST(a_long_send_survives_a_reset_without_another_call)
{
	struct node a, b;

	shrink_windows();
	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	fill(sent, LEN, 1);
	sleep_ms(20);
	drive();
	a.paused = true;
	post(&a, SEND, sent, LEN);
	shell("ss -K -t state established >/dev/null");
	post(&b, RECV, got, LEN);
	expect(b.rxcq, got);
	CHECK(filled(got, LEN, 1));
	pair_close(&a, &b);
}

TEST(a_long_send_survives_a_reset_that_the_next_turn_finds)
{
	struct node a, b;

	shrink_windows();
	open_without_help(&a, &b, OPTS());
	fill(sent, LEN, 1);
	post(&a, SEND, sent, LEN);
	shell("ss -K -t state established >/dev/null");
	a.paused = false;
	expect(a.txcq, sent);
	memset(sent, 0, LEN);
	clock_thaw();
	post(&b, RECV, got, LEN);
	expect(b.rxcq, got);
	CHECK(filled(got, LEN, 1));
	pair_close(&a, &b);
}

/* Some programs free a request when its answer comes. */
TEST(a_long_send_completes_before_its_answer_arrives)
{
	struct node a, b;

	node_open(&a, OPTS());
	node_open(&b, OPTS());
	CLOSE(a.ep);
	CLOSE(a.rxcq);
	a.rxcq = a.txcq;
	node_endpoint(&a, a.info);
	join_without_help(&a, &b);
	post(&a, RECV, got, 1, .context = CTX(1));
	post(&b, RECV, got, LEN);
	post(&a, SEND, sent, LEN);
	expect(b.rxcq, got);
	post(&b, SEND, sent, 1);
	a.paused = false;
	expect(a.txcq, sent);
	expect(a.txcq, CTX(1));
	clock_thaw();
	a.rxcq = NULL;
	pair_close(&a, &b);
}

static void open_with_a_paused_receiver(struct node *a, struct node *b)
{
	shrink_windows();
	pair_open(a, b, OPTS());
	ping(a, b);
	b->paused = true;
	drive();
}

enum next { THREAD, POST_AGAIN, CLOSE_IT };

/* Nothing is acknowledged when the buffer goes. */
static void unmap_after_a_write(enum next next)
{
	char *buf = mmap(NULL, MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct node a, b;

	setenv("FI_TCP_LINGER", "0", 1);
	open_with_a_paused_receiver(&a, &b);
	post(&a, SEND, buf, 128 * KIB, .flags = FI_MORE);
	OK(munmap(buf, MIB));
	if (next != CLOSE_IT) {
		sleep_ms(next == THREAD ? 700 : 1);
		if (next == POST_AGAIN)
			post(&a, SEND, sent, 1);
		expect(a.txcq, buf);
	}
	pair_close(&a, &b);
}

TEST(a_written_buffer_is_unmapped_before_the_thread_looks)
{
	unmap_after_a_write(THREAD);
}

TEST(a_written_buffer_is_unmapped_before_the_next_post)
{
	unmap_after_a_write(POST_AGAIN);
}

TEST(a_written_buffer_is_unmapped_before_the_close)
{
	unmap_after_a_write(CLOSE_IT);
}

static char *_Atomic doomed;

static void unmap_doomed(void)
{
	char *buf = gettid() == getpid() ? NULL : atomic_exchange(&doomed, NULL);

	if (buf)
		OK(munmap(buf, MIB));
}

/* The thread allocates for its copy after any look at the buffer. */
TEST(a_written_buffer_is_unmapped_while_the_thread_copies_it)
{
	char *buf = mmap(NULL, MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct node a, b;

	setenv("FI_TCP_LINGER", "0", 1);
	open_with_a_paused_receiver(&a, &b);
	count_from_now();
	doomed = buf;
	before_each_long_allocation(unmap_doomed);
	post(&a, SEND, buf, 32 * KIB);
	sleep_ms(700);
	CHECK(!doomed);
	expect(a.txcq, buf);
	pair_close(&a, &b);
}

static void repeat_what_the_thread_has_copied(void)
{
	struct node a, b;

	fill(sent, 32 * KIB, 1);
	open_with_a_paused_receiver(&a, &b);
	post(&a, SEND, sent, 32 * KIB);
	sleep_ms(700);
	expect(a.txcq, sent);
	memset(sent, 0, sizeof sent);
	shell("ss -K -t state established >/dev/null");
	b.paused = false;
	post(&b, RECV, got, 32 * KIB);
	expect(b.rxcq, got);
	CHECK(filled(got, 32 * KIB, 1));
	pair_close(&a, &b);
}

TEST(what_the_thread_has_copied_is_repeated)
{
	repeat_what_the_thread_has_copied();
}

TEST(the_thread_copies_in_a_sandbox_too)
{
	deny(SYS_process_vm_readv, ANY_ARGUMENT, 0, EPERM);
	repeat_what_the_thread_has_copied();
}
