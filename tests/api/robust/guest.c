/* The provider leaves its host process alone: signals, children, exit and sandboxes. */
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "plain.h"
#include "sandbox.h"
#include "transfer.h"
#include "usage.h"

/* A pair that has used every kind of descriptor and thread. */
static void busy_pair(struct node *a, struct node *b, enum fi_ep_type type, bool auto_progress)
{
	int fd;

	pair_open(a, b, OPTS(.type = type, .auto_progress = auto_progress, .wait = FI_WAIT_FD,
			     .counters = true, .caps = FI_TAGGED));
	OK(fi_control(&a->rxcq->fid, FI_GETWAIT, &fd));
	for (int i = 0; i < 50; i++)
		POST(fi_tinject(a->ep, &i, sizeof i, a->peer, 1));
	ping(a, b);
}

static bool is_inheritable(int fd)
{
	return !(fcntl(fd, F_GETFD) & FD_CLOEXEC);
}

TEST_BOTH(a_spawned_program_inherits_no_descriptor)
{
	int before = count_entries("/proc/self/fd", is_inheritable);
	struct node a, b;

	busy_pair(&a, &b, type, true);
	CHECK_EQ(count_entries("/proc/self/fd", is_inheritable) - before, 0);
	shell("true");
	ping(&a, &b);
	pair_close(&a, &b);
}

static pid_t fork_sleeper(void)
{
	pid_t pid = fork();

	CHECK(pid >= 0);
	while (!pid)
		pause();
	return pid;
}

/* The child holds a copy of every socket, which close alone would leave open. */
TEST_BOTH(closing_takes_effect_while_a_forked_child_lives)
{
	struct fi_cq_tagged_entry entry;
	struct node a, b;
	int64_t used;
	pid_t child;

	node_open(&a, OPTS(.type = type, .wait = FI_WAIT_FD));
	node_open(&b, OPTS(.type = type, .port = 7000));
	pair_join(&a, &b);
	ping(&a, &b);
	child = fork_sleeper();
	ping(&b, &a);
	node_close(&b);
	UNTIL(count_connected_sockets() == 0);
	if (a.eq) {
		expect_event(a.eq, FI_SHUTDOWN);
		CLOSE(a.ep);
	}
	used = cpu_ms();
	CHECK_EQ(fi_cq_sread(a.rxcq, &entry, 1, NULL, 300), -FI_EAGAIN);
	CHECK_AT_MOST(cpu_ms() - used, 20);

	node_open(&b, OPTS(.type = type, .port = 7000));
	pair_join(&a, &b);
	ping(&a, &b);
	pair_close(&a, &b);
	OK(kill(child, SIGKILL));
}

/* LeakSanitizer does not work in the child of a threaded process. */
static bool forked;

int __lsan_is_turned_off(void)
{
	return forked;
}

static void finish(pid_t child)
{
	int status;

	UNTIL(waitpid(child, &status, WNOHANG) == child);
	CHECK_EQ(status, 0);
}

TEST_BOTH(a_forked_child_that_exits_disturbs_nothing)
{
	struct node a, b;

	busy_pair(&a, &b, type, true);
	for (int i = 0; i < 10; i++) {
		pid_t child = fork();

		if ((forked = !child))
			exit(0);
		ping(&a, &b);
		finish(child);
		ping(&b, &a);
	}
	pair_close(&a, &b);
}

/* A handler registered with atexit runs in every child that calls exit. */
static void child_closes(enum fi_ep_type type, bool auto_progress)
{
	struct node a, b, late;
	pid_t child;

	busy_pair(&a, &b, type, auto_progress);
	drive_ms(50);
	child = fork();
	if ((forked = !child)) {
		pair_close(&a, &b);
		exit(0);
	}
	finish(child);
	ping(&a, &b);
	ping(&b, &a);
	CLOSE(a.ep);
	if (b.eq) {
		expect_event(b.eq, FI_SHUTDOWN);
		CLOSE(b.ep);
	}
	node_open(&late, OPTS(.type = type));
	pair_join(&late, &b);
	ping(&late, &b);
	node_close(&late);
	pair_close(&a, &b);
}

TEST_BOTH(a_forked_child_that_closes_its_copies_disturbs_nothing)
{
	child_closes(type, false);
}

TEST(a_forked_child_closes_a_domain_whose_thread_it_lacks)
{
	child_closes(FI_EP_RDM, true);
}

TEST(a_forked_child_opens_its_own_endpoints)
{
	struct node a, b, c, d;
	pid_t child;

	busy_pair(&a, &b, FI_EP_RDM, true);
	drive_ms(50);
	child = fork();
	if ((forked = !child)) {
		a.paused = b.paused = true;
		pair_open(&c, &d, OPTS());
		ping(&c, &d);
		pair_close(&c, &d);
		exit(0);
	}
	finish(child);
	ping(&a, &b);
	pair_close(&a, &b);
}

static void exit_in_mid_transfer(struct peer *parent)
{
	static char sent[16 * MIB], region[sizeof sent];
	static struct node a, b;

	busy_pair(&a, &b, parent->arg, true);
	node_mr(&b, region, sizeof region, 1);
	for (int i = 0; i < 20; i++)
		post(&a, WRITE, sent, sizeof sent, .key = 1);
	exit(0);
}

TEST_BOTH(exit_with_objects_open_and_threads_running)
{
	for (int i = 0; i < 3; i++) {
		struct peer peer = peer_start(exit_in_mid_transfer, .arg = type);

		peer_finish(&peer);
	}
}

static bool takes_signals(int thread)
{
	unsigned long long blocked = 0;
	char path[64], line[256];
	FILE *status;

	if (thread == getpid())
		return false;
	snprintf(path, sizeof path, "/proc/self/task/%d/status", thread);
	CHECK((status = fopen(path, "re")));
	while (fgets(line, sizeof line, status))
		sscanf(line, "SigBlk: %llx", &blocked);
	fclose(status);
	for (const int *signal = (int[]){ SIGINT, SIGTERM, SIGALRM, SIGCHLD, SIGUSR1, SIGRTMIN, 0 }; *signal; signal++) {
		if (!(blocked >> (*signal - 1) & 1))
			return true;
	}
	return false;
}

TEST(no_signal_is_handled_blocked_or_taken_by_a_provider_thread)
{
	struct sigaction before[32] = { 0 }, after;
	struct node a, b;
	sigset_t mask;

	/* Other providers of the host may install handlers as they load. */
	fi_freeinfo(hints_new(FI_EP_RDM, 0));
	for (int signal = 1; signal < 32; signal++)
		sigaction(signal, NULL, &before[signal]);
	busy_pair(&a, &b, FI_EP_RDM, true);
	for (int signal = 1; signal < 32; signal++) {
		OK(sigaction(signal, NULL, &after));
		CHECK(after.sa_handler == before[signal].sa_handler);
	}
	OK(pthread_sigmask(SIG_BLOCK, NULL, &mask));
	CHECK(!sigismember(&mask, SIGINT));
	CHECK(count_threads() > 1);
	CHECK_EQ(count_entries("/proc/self/task", takes_signals), 0);
	pair_close(&a, &b);
}

TEST(writing_to_a_closed_connection_raises_no_sigpipe)
{
	union address name = address_of("127.0.0.1", 7000);
	char *buf = zeroed(MIB);
	struct node node;
	int fd;

	signal(SIGPIPE, SIG_DFL);
	setenv("FI_TCP_CONNECT_TIMEOUT", "100", 1);
	node_open(&node, OPTS());
	node.peer = node_insert(&node, &name);
	for (size_t len = 8; len <= MIB; len *= 32) {
		fd = plain_join(&node, 7000);
		close(fd);
		/* The first write provokes the reset, and the later ones meet it. */
		for (int i = 0; i < 3; i++, sleep_ms(2))
			OK(transfer(node.ep, node.peer, TRANSFER(SEND, buf, len, .flags = FI_DELIVERY_COMPLETE)));
		for (int i = 0; i < 3; i++)
			CHECK(cq_next(node.txcq).err);
	}
	node_close(&node);
	free(buf);
}

#define INTERRUPTED 200

static volatile sig_atomic_t interruptions;

static void interrupt(int signal)
{
	interruptions += signal == SIGALRM;
}

static void block_on(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;
	ssize_t ret;

	while ((ret = fi_cq_sread(cq, &entry, 1, NULL, -1)) != 1)
		CHECK(ret == -FI_EAGAIN || ret == -FI_EINTR);
}

static void stream_under_signals(struct peer *other, enum fi_ep_type type)
{
	const struct timeval period = { .tv_usec = 200 };
	char *sent = zeroed(MIB), *got = zeroed(MIB);
	uint64_t state = 1;
	struct node node;

	node_open(&node, OPTS(.type = type, .wait = FI_WAIT_FD));
	peer_join(other, &node);
	OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = interrupt }, NULL));
	OK(setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL));
	for (int i = 0; i < INTERRUPTED; i++) {
		size_t len = MIB >> next_random(&state) % 16;

		fill(sent, len, i);
		post(&node, RECV, got, len);
		post(&node, SEND, sent, len);
		block_on(node.txcq);
		block_on(node.rxcq);
		CHECK(filled(got, len, i));
	}
	peer_barrier(other);
	node_close(&node);
	OK(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
	CHECK(interruptions > 10);
	free(sent);
	free(got);
}

static void interrupted_peer(struct peer *parent)
{
	stream_under_signals(parent, parent->arg);
}

TEST_BOTH(signals_lose_no_data)
{
	struct peer peer = peer_start(interrupted_peer, .arg = type);

	stream_under_signals(&peer, type);
	peer_finish(&peer);
}

/* Several connections of each type, so that a warning per socket would show. */
static void works_with_warnings(int least, int most)
{
	struct fi_info *info, *hints = hints_new(FI_EP_RDM, 0);
	struct node a, b;

	for (int i = 0; i < 4; i++) {
		OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
		check_provider(info);
		CHECK(info->src_addr);
		fi_freeinfo(info);
		busy_pair(&a, &b, i % 2 ? FI_EP_MSG : FI_EP_RDM, false);
		ping(&b, &a);
		pair_close(&a, &b);
	}
	fi_freeinfo(hints);
	CHECK(log_count(":tcp:") >= least);
	CHECK_AT_MOST(log_count(":tcp:"), most);
}

TEST(a_sandbox_without_interface_listing)
{
	deny(SYS_socket, 0, AF_NETLINK, EPERM);
	works_with_warnings(1, 1);
}

TEST(a_sandbox_without_ipv6)
{
	struct fi_info *list, *hints = hints_new(FI_EP_RDM, 0);

	deny(SYS_socket, 0, AF_INET6, EAFNOSUPPORT);
	OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list));
	for (struct fi_info *info = list; info; info = info->next)
		CHECK(info->addr_format != FI_SOCKADDR_IN6);
	fi_freeinfo(list);
	fi_freeinfo(hints);
	works_with_warnings(1, 1);
}

TEST(a_sandbox_without_one_socket_option)
{
	deny(SYS_setsockopt, 2, SO_KEEPALIVE, EPERM);
	works_with_warnings(1, 1);
}

/* At most one warning for each option. */
TEST(a_sandbox_without_any_socket_option)
{
	deny(SYS_setsockopt, ANY_ARGUMENT, 0, EPERM);
	works_with_warnings(1, 8);
}

TEST(a_sandbox_without_io_uring)
{
	setenv("FI_TCP_IO_URING", "1", 1);
	deny(SYS_io_uring_setup, ANY_ARGUMENT, 0, EPERM);
	works_with_warnings(0, 1);
}

TEST(a_sandbox_without_threads)
{
	deny(SYS_clone3, ANY_ARGUMENT, 0, EAGAIN);
	works_with_warnings(1, 1);
}
