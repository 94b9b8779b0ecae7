/* What an empty read costs, and that the short cuts which make it cheap lose no event. */
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/wait.h>

#include "imports.h"
#include "sandbox.h"
#include "transfer.h"
#include "usage.h"

static char out[8], in[8];
static struct node a, b;

static void spin_ms(struct fid_cq *cq, int ms)
{
	for (int64_t end = now_ms() + ms; now_ms() < end;)
		calls_of_spaced_reads(cq, 1000);
}

/* Whether it is one of the provider's, and does anything but sleep without a timeout. */
static bool has_duties(int thread)
{
	char path[64], name[16];
	long call, timeout;
	bool idle;
	FILE *file;

	snprintf(path, sizeof path, "/proc/self/task/%d/comm", thread);
	CHECK((file = fopen(path, "re")) && fscanf(file, "%15s", name) == 1);
	fclose(file);
	if (strcmp(name, "fi_tcp"))
		return false;
	snprintf(path, sizeof path, "/proc/self/task/%d/syscall", thread);
	CHECK((file = fopen(path, "re")));
	idle = fscanf(file, "%ld %*s %*s %li", &call, &timeout) == 2 && call == SYS_ppoll && !timeout;
	fclose(file);
	return !idle;
}

/* A thread looks whether sends have arrived half a second after them. A read that meets it at the
 * engine's lock yields, or wakes it, which is no cost of an idle read. */
static void await_idle_threads(void)
{
	/* Polling it would give it a ring too. */
	a.paused = true;
	UNTIL(!count_entries("/proc/self/task", has_duties));
	a.paused = false;
}

/* A message from `from` to b, which takes no turn but those of these reads. Returns what they cost. */
static struct counts deliver(struct node *from)
{
	struct fi_cq_tagged_entry entry;

	post(&b, TRECV, in, sizeof in);
	/* The poll ends the last burst, so that this message is not held. */
	fi_cq_read(from->txcq, NULL, 0);
	OK(fi_tinject(from->ep, out, sizeof out, from->peer, 0));
	counts_take();
	for (int reads = 0; fi_cq_read(b.rxcq, &entry, 1) != 1; reads++)
		CHECK(reads < 1000000);
	return counts_take();
}

TEST_BOTH(an_idle_queue_costs_no_system_call)
{
	const bool has_ring = has_io_uring();

	/* An eighth of this after the set-up's sends, a timer rings once. That is no idle time. */
	setenv("FI_TCP_KEEPALIVE_TIMEOUT", "2s", 1);
	open_counted(&a, &b, type);
	spin_ms(b.rxcq, 300);
	for (int round = 0; round < 3; round++) {
		struct counts counts;

		await_doorbell(b.rxcq);
		await_idle_threads();
		CHECK_AT_MOST(calls_of_spaced_reads(b.rxcq, 10000), has_ring ? 10 : 10000);
		counts = deliver(&a);
		CHECK_AT_MOST(counts.calls, 3);
		CHECK_EQ(counts.alarms, 0);
	}
	CHECK_EQ(count_fds_of("[io_uring]"), has_ring);
	pair_close(&a, &b);
}

static void check_without_ring(void)
{
	open_counted(&a, &b, FI_EP_RDM);
	for (int i = 0; i < 100; i++)
		deliver(&a);
	spin_ms(b.rxcq, 50);
	await_idle_threads();
	counts_take();
	CHECK_EQ(calls_of_spaced_reads(b.rxcq, 1000), 1000);
	CHECK_EQ(counts_take().reads, 0);
	CHECK_EQ(count_fds_of("[io_uring]"), 0);
	CHECK_AT_MOST(deliver(&a).calls, 2);
	CHECK_EQ(log_count(":tcp:"), 0);
	pair_close(&a, &b);
}

TEST(io_uring_is_not_tried_under_a_filter)
{
	kill_on(SYS_io_uring_setup);
	check_without_ring();
}

TEST(a_refused_io_uring_leaves_one_poll_a_read)
{
	setenv("FI_TCP_IO_URING", "1", 1);
	deny(SYS_io_uring_setup, ANY_ARGUMENT, 0, EPERM);
	check_without_ring();
}

TEST(a_ring_that_cannot_be_entered_is_given_up)
{
	setenv("FI_TCP_IO_URING", "1", 1);
	deny(SYS_io_uring_enter, ANY_ARGUMENT, 0, EPERM);
	check_without_ring();
}

TEST(io_uring_can_be_turned_off)
{
	setenv("FI_TCP_IO_URING", "0", 1);
	check_without_ring();
}

TEST(io_uring_can_be_forced_under_a_filter)
{
	const bool has_ring = has_io_uring();

	setenv("FI_TCP_IO_URING", "1", 1);
	deny(SYS_acct, ANY_ARGUMENT, 0, EPERM);
	open_counted(&a, &b, FI_EP_RDM);
	UNTIL(!has_ring || !calls_of_spaced_reads(b.rxcq, 100));
	deliver(&a);
	pair_close(&a, &b);
}

/* The kernel would do that to a thread that had used the ring. */
TEST(closing_the_ring_interrupts_no_call_of_the_application)
{
	int epoll = epoll_create1(0);

	open_counted(&a, &b, FI_EP_RDM);
	await_doorbell(b.rxcq);
	pair_close(&a, &b);
	CHECK_EQ(epoll_wait(epoll, &(struct epoll_event){ 0 }, 1, 300), 0);
	close(epoll);
}

TEST(idle_reads_in_quick_succession_share_a_poll)
{
	setenv("FI_TCP_IO_URING", "0", 1);
	/* A timer that rings ends the idle spell, and a wait for the thread's lock is a system call. */
	timers_stretch();
	open_counted(&a, &b, FI_EP_RDM);
	calls_of_spaced_reads(b.rxcq, 200);
	clock_freeze();
	counts_take();
	for (int i = 0; i < 1000; i++) {
		clock_advance_us(i % 10 ? 0 : 4);
		CHECK_EQ(fi_cq_read(b.rxcq, NULL, 0), -FI_EAGAIN);
	}
	CHECK_EQ(counts_take().calls, 100);
	/* A clock that stands still, as a coarse one does, hides no message. */
	deliver(&a);
	clock_thaw();
	pair_close(&a, &b);
}

TEST(peers_that_take_turns_are_read_without_a_poll)
{
	struct node senders[8];
	long calls = 0;

	open_counted(&a, &b, FI_EP_RDM);
	for (size_t i = 0; i < COUNT(senders); i++) {
		node_open(&senders[i], OPTS());
		pair_join(&senders[i], &b);
		ping(&senders[i], &b);
	}
	clock_freeze();
	for (int i = 0; i < 200; i++) {
		struct counts counts = deliver(&senders[i % COUNT(senders)]);

		calls += i >= 100 ? counts.calls : 0;
	}
	CHECK_AT_MOST(calls, 105);
	clock_thaw();
	for (size_t i = 0; i < COUNT(senders); i++)
		node_close(&senders[i]);
	pair_close(&a, &b);
}

TEST(peers_in_random_order_are_not_guessed_at)
{
	struct node other;
	uint64_t state = 1;
	long reads = 0;

	open_counted(&a, &b, FI_EP_RDM);
	node_open(&other, OPTS());
	pair_join(&other, &b);
	ping(&other, &b);
	clock_freeze();
	for (int i = 0; i < 500; i++)
		reads += deliver(next_random(&state) % 4 ? &a : &other).reads;
	CHECK_AT_MOST(reads, 600);
	clock_thaw();
	node_close(&other);
	pair_close(&a, &b);
}

/* How many descriptors all epoll sets watch. */
static int count_watched(void)
{
	int count = 0;

	for (int fd = 0; fd < 200; fd++) {
		char text[256];
		FILE *file;

		snprintf(text, sizeof text, "/proc/self/fdinfo/%d", fd);
		for (file = fopen(text, "re"); file && fgets(text, sizeof text, file);)
			count += !strncmp(text, "tfd:", 4);
		if (file)
			fclose(file);
	}
	return count;
}

/* Makes a the only sender, until b has taken its socket out of the poller. */
static void detach(enum fi_ep_type type)
{
	int before;

	node_open(&a, OPTS(.type = type, .caps = FI_TAGGED));
	count_from_now();
	node_open(&b, OPTS(.type = type, .caps = FI_TAGGED, .wait = FI_WAIT_UNSPEC));
	pair_join(&a, &b);
	ping(&a, &b);
	before = count_watched();
	clock_freeze();
	for (int i = 0; i < 50; i++)
		deliver(&a);
	clock_thaw();
	CHECK_EQ(count_watched(), before - 1);
	post(&b, TRECV, in, sizeof in);
}

static void *send_later(void *unused)
{
	sleep_ms(50);
	OK(fi_tinject(a.ep, out, sizeof out, a.peer, 0));
	return unused;
}

TEST_BOTH(a_detached_peer_wakes_a_blocking_read)
{
	struct fi_cq_tagged_entry entry;
	pthread_t thread;

	detach(type);
	OK(pthread_create(&thread, NULL, send_later, NULL));
	CHECK_EQ(fi_cq_sread(b.rxcq, &entry, 1, NULL, -1), 1);
	OK(pthread_join(thread, NULL));
	pair_close(&a, &b);
}

TEST_BOTH(a_detached_peer_wakes_a_new_descriptor)
{
	struct pollfd entry = { .events = POLLIN };

	/* Timers that were set while connecting would wake it in the end. */
	setenv("FI_TCP_HANDSHAKE_TIMEOUT", "600000", 1);
	setenv("FI_TCP_KEEPALIVE_TIMEOUT", "0", 1);
	detach(type);
	OK(fi_control(&b.rxcq->fid, FI_GETWAIT, &entry.fd));
	/* Once there is a descriptor, no peer is detached again. */
	for (int i = 0; i < 100; i++) {
		OK(fi_tinject(a.ep, out, sizeof out, a.peer, 0));
		CHECK_EQ(poll(&entry, 1, 10000), 1);
		expect(b.rxcq, in);
		post(&b, TRECV, in, sizeof in);
	}
	pair_close(&a, &b);
}

TEST_BOTH(a_detached_peer_takes_more_than_its_socket_holds)
{
	const size_t len = 32 * MIB;
	char *sent = patterned(len, 1), *got = zeroed(len);

	detach(type);
	post(&a, RECV, got, len);
	post(&b, SEND, sent, len);
	expect(a.rxcq, got);
	expect(b.txcq, sent);
	CHECK(filled(got, len, 1));
	pair_close(&a, &b);
	free(sent), free(got);
}

TEST(the_end_of_a_detached_peer_is_noticed)
{
	detach(FI_EP_MSG);
	node_close(&a);
	expect_event(b.eq, FI_SHUTDOWN);
	node_close(&b);
}

TEST(a_newcomer_is_heard_beside_a_detached_peer)
{
	struct fi_cq_tagged_entry entry = { 0 };
	union address name;
	struct node other;

	detach(FI_EP_RDM);
	name = node_name(&b);
	node_open(&other, OPTS());
	other.peer = node_insert(&other, &name);
	post(&b, RECV, in, sizeof in, .context = CTX(1));
	post(&other, SEND, out, sizeof out, .form = BY_INJECT);
	/* Every read finds a message of the busy peer. */
	for (int64_t end = now_ms() + 30000; entry.op_context != CTX(1); CHECK(now_ms() < end)) {
		post(&a, TSEND, out, sizeof out, .form = BY_INJECT);
		while (fi_cq_read(b.rxcq, &entry, 1) != 1)
			;
		post(&b, TRECV, in, sizeof in);
	}
	node_close(&other);
	pair_close(&a, &b);
}

TEST(a_forked_child_does_not_read_the_ring)
{
	int status;
	pid_t pid;

	open_counted(&a, &b, FI_EP_RDM);
	await_doorbell(b.rxcq);
	CHECK((pid = fork()) >= 0);
	if (!pid)
		_exit(fi_cq_read(b.rxcq, NULL, 0) != -FI_EAGAIN);
	CHECK_EQ(waitpid(pid, &status, 0), pid);
	CHECK_EQ(status, 0);
	pair_close(&a, &b);
}

TEST(a_process_has_few_rings)
{
	static struct node nodes[20];
	const int threads = count_threads(), most = has_io_uring() ? 8 : 0;

	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < COUNT(nodes); i++) {
			node_open(&nodes[i], OPTS());
			spin_ms(nodes[i].rxcq, 10);
		}
		UNTIL(count_fds_of("[io_uring]") >= most);
		CHECK_EQ(count_fds_of("[io_uring]"), most);
		CHECK_EQ(count_threads() - threads, most);
		for (size_t i = 0; i < COUNT(nodes); i++)
			node_close(&nodes[i]);
		UNTIL(count_threads() == threads);
	}
}

static struct fid_cq *queues[64];
static struct fid_ep *endpoints[COUNT(queues)];

/* Gives the domain of b as many engines as it can have. */
static void open_queues(void)
{
	setenv("FI_TCP_IO_URING", "0", 1);
	open_counted(&a, &b, FI_EP_RDM);
	for (size_t i = 0; i < COUNT(queues); i++) {
		OK(fi_cq_open(b.domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &queues[i], NULL));
		OK(fi_endpoint(b.domain, b.info, &endpoints[i], NULL));
		OK(fi_ep_bind(endpoints[i], &b.av->fid, 0));
		OK(fi_ep_bind(endpoints[i], &queues[i]->fid, FI_TRANSMIT | FI_RECV));
		OK(fi_enable(endpoints[i]));
	}
}

static void close_queues(void)
{
	for (size_t i = 0; i < COUNT(queues); i++) {
		CLOSE(endpoints[i]);
		CLOSE(queues[i]);
	}
	pair_close(&a, &b);
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

TEST(a_poll_set_polls_each_engine_once)
{
	struct fid_poll *set;

	open_queues();
	OK(fi_poll_open(b.domain, &(struct fi_poll_attr){ 0 }, &set));
	for (size_t i = 0; i < COUNT(queues); i++)
		OK(fi_poll_add(set, &queues[i]->fid, 0));
	clock_freeze();
	for (int round = 0; round < 2; round++) {
		counts_take();
		CHECK_EQ(fi_poll(set, &(void *){ NULL }, 1), 0);
	}
	CHECK_AT_MOST(counts_take().calls, 16);
	clock_thaw();
	for (size_t i = 0; i < COUNT(queues); i++)
		OK(fi_poll_del(set, &queues[i]->fid, 0));
	CLOSE(set);
	close_queues();
}
