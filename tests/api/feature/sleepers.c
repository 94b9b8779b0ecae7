/* Many threads that block on one object, and many objects in one epoll set. Waits have no timeout, so
 * a lost wake-up runs into the watchdog. */
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "transfer.h"
#include "usage.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static struct node a, b;
static struct fid_wait *set;
static char got[8];

static struct sleeper {
	pthread_t thread;
	ssize_t (*call)(void);
	_Atomic pid_t id;
	_Atomic bool done;
	ssize_t result;
} sleepers[3];

static void *run(void *arg)
{
	struct sleeper *sleeper = arg;

	sleeper->id = gettid();
	sleeper->result = sleeper->call();
	sleeper->done = true;
	return NULL;
}

static bool is_asleep(const struct sleeper *sleeper)
{
	char path[64], state = 0;
	FILE *stat;

	snprintf(path, sizeof path, "/proc/self/task/%d/stat", sleeper->id);
	CHECK((stat = fopen(path, "re")) && fscanf(stat, "%*d %*s %c", &state) == 1);
	fclose(stat);
	return state == 'S';
}

/* One by one, so that none of them sleeps for a lock instead. */
static void put_to_sleep(ssize_t (*call)(void))
{
	for (struct sleeper *sleeper = sleepers; sleeper < sleepers + COUNT(sleepers); sleeper++) {
		*sleeper = (struct sleeper){ .call = call };
		OK(pthread_create(&sleeper->thread, NULL, run, sleeper));
		for (int seen = 0; seen < 3; sleep_ms(1))
			seen = sleeper->id && is_asleep(sleeper) ? seen + 1 : 0;
	}
}

static void all_return(ssize_t result)
{
	for (size_t i = 0; i < COUNT(sleepers); i++) {
		OK(pthread_join(sleepers[i].thread, NULL));
		CHECK_EQ(sleepers[i].result, result);
	}
}

static ssize_t cq_sread(void) { return fi_cq_sread(b.rxcq, &(struct fi_cq_tagged_entry){ 0 }, 1, NULL, -1); }
static ssize_t eq_sread(void) { return fi_eq_sread(b.eq, &(uint32_t){ 0 }, (char[8]){ 0 }, 8, -1, 0); }
static ssize_t cntr_wait(void) { return fi_cntr_wait(b.rxcntr, 1, -1); }
static ssize_t set_wait(void) { return fi_wait(set, -1); }

static void ignore(int signal)
{
	(void)signal;
}

TEST(each_hears_its_own_posix_signal, .timeout = 10)
{
	signal(SIGUSR1, ignore);
	node_open(&b, OPTS(.type = FI_EP_MSG, .wait = FI_WAIT_FD));
	for (int eq = 0; eq < 2; eq++) {
		put_to_sleep(eq ? eq_sread : cq_sread);
		for (int i = COUNT(sleepers); i--;) {
			CHECK(!sleepers[i].done);
			OK(pthread_kill(sleepers[i].thread, SIGUSR1));
			while (!sleepers[i].done)
				sleep_ms(1);
		}
		all_return(-FI_EAGAIN);
	}
	node_close(&b);
}

TEST(a_cq_signal_for_each_wakes_all, .timeout = 10)
{
	node_open(&b, OPTS(.wait = FI_WAIT_FD));
	put_to_sleep(cq_sread);
	for (size_t i = 0; i < COUNT(sleepers); i++)
		OK(fi_cq_signal(b.rxcq));
	all_return(-FI_EAGAIN);
	node_close(&b);
}

TEST(one_cq_signal_wakes_all_and_is_used_up, .timeout = 10)
{
	int64_t start;

	node_open(&b, OPTS(.wait = FI_WAIT_FD));
	put_to_sleep(cq_sread);
	OK(fi_cq_signal(b.rxcq));
	all_return(-FI_EAGAIN);
	start = now_ms();
	CHECK_EQ(fi_cq_sread(b.rxcq, &(struct fi_cq_tagged_entry){ 0 }, 1, NULL, 20), -FI_EAGAIN);
	CHECK(now_ms() - start >= 19);
	node_close(&b);
}

TEST(each_gets_an_entry_or_an_event, .timeout = 10)
{
	pair_open(&a, &b, OPTS(.type = FI_EP_MSG, .wait = FI_WAIT_FD));
	b.paused = true;
	put_to_sleep(cq_sread);
	for (size_t i = 0; i < COUNT(sleepers); i++) {
		post(&b, RECV, got, 1);
		post(&a, SEND, got, 0, .form = BY_INJECT);
	}
	all_return(1);
	put_to_sleep(eq_sread);
	for (size_t i = 0; i < COUNT(sleepers); i++)
		CHECK_EQ(fi_eq_write(b.eq, FI_NOTIFY, got, 8, 0), 8);
	all_return(8);
	pair_close(&a, &b);
}

TEST(a_counter_wakes_all, .timeout = 10)
{
	node_open(&b, OPTS(.wait = FI_WAIT_FD, .counters = true));
	put_to_sleep(cntr_wait);
	OK(fi_cntr_adderr(b.rxcntr, 1));
	all_return(-FI_EAVAIL);
	put_to_sleep(cntr_wait);
	OK(fi_cntr_add(b.rxcntr, 1));
	all_return(0);
	node_close(&b);
}

TEST(a_wait_set_wakes_all, .timeout = 10)
{
	struct fid_cntr *cntr;
	struct fid_cq *cq;

	node_open(&b, OPTS());
	OK(fi_wait_open(b.fabric, &(struct fi_wait_attr){ .wait_obj = FI_WAIT_FD }, &set));
	OK(fi_cq_open(b.domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_SET, .wait_set = set }, &cq, NULL));
	OK(fi_cntr_open(b.domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_SET, .wait_set = set }, &cntr, NULL));
	put_to_sleep(set_wait);
	OK(fi_cntr_add(cntr, 1));
	all_return(0);
	put_to_sleep(set_wait);
	OK(fi_cq_signal(cq));
	all_return(0);
	CHECK_EQ(fi_wait(set, 5), -FI_ETIMEDOUT);
	CLOSE(cntr);
	CLOSE(cq);
	CLOSE(set);
	node_close(&b);
}

/* ---- epoll ---- */

static void add_to(int epoll, struct fid_cq *cq)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = cq };
	int fd, ret = fi_control(&cq->fid, FI_GETWAIT, &fd);

	if (ret || epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event))
		FAIL("queue %td: %s", (char *)cq->fid.context - (char *)CTX(0), fi_strerror(ret ? -ret : errno));
}

static void *send_later(void *unused)
{
	sleep_ms(10);
	OK(fi_inject(a.ep, "x", 1, a.peer));
	return unused;
}

/* Sleeps on nothing but `epoll`, which has only b's receive queue. */
static void receive_through(int epoll)
{
	struct fid *fid = &b.rxcq->fid;
	struct epoll_event event;
	struct completion done;
	pthread_t thread;

	post(&b, RECV, got, 1);
	for (int turns = 0; fi_trywait(b.fabric, &fid, 1) || epoll_wait(epoll, &event, 1, 0); turns++)
		CHECK(turns < 20);
	OK(pthread_create(&thread, NULL, send_later, NULL));
	while (!cq_poll(b.rxcq, &done))
		CHECK(fi_trywait(b.fabric, &fid, 1) == -FI_EAGAIN || epoll_wait(epoll, &event, 1, -1) == 1);
	CHECK(done.context == got && !done.err);
	OK(pthread_join(thread, NULL));
}

TEST_BOTH(a_thousand_queues_go_into_two_epoll_sets, .timeout = 30)
{
	int sets[] = { epoll_create1(0), epoll_create1(0) }, last = epoll_create1(0), threads;
	static struct fid_cq *cqs[1000];
	struct rlimit limit;
	int64_t used;

	OK(getrlimit(RLIMIT_NOFILE, &limit));
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max }));
	node_open(&a, OPTS(.type = type));
	node_open(&b, OPTS(.type = type, .wait = FI_WAIT_FD));
	threads = count_threads();
	for (size_t i = 0; i < COUNT(cqs); i++) {
		OK(fi_cq_open(b.domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_FD }, &cqs[i], CTX(i + 1)));
		add_to(sets[0], cqs[i]);
		add_to(sets[1], cqs[i]);
	}
	CHECK_AT_MOST(count_threads() - threads, 1);
	add_to(last, b.rxcq);
	/* New sockets have the same paths to go. */
	pair_join(&a, &b);
	ping(&a, &b);
	for (int i = 0; i < 5; i++)
		receive_through(last);

	/* Data that the application leaves unread costs nothing. */
	OK(fi_inject(a.ep, "x", 1, a.peer));
	used = cpu_ms();
	sleep_ms(200);
	CHECK_AT_MOST(cpu_ms() - used, 50);
	post(&b, RECV, got, 1);
	expect(b.rxcq, got);

	for (size_t i = 0; i < COUNT(cqs); i++)
		CLOSE(cqs[i]);
	receive_through(last);
	pair_close(&a, &b);
	close(sets[0]), close(sets[1]), close(last);
}

TEST(many_queues_start_no_thread_if_that_is_forbidden)
{
	int epoll = epoll_create1(0), threads;
	struct fid_cq *cqs[100];

	setenv("FI_TCP_DISABLE_AUTO_PROGRESS", "1", 1);
	node_open(&b, OPTS());
	threads = count_threads();
	for (size_t i = 0; i < COUNT(cqs); i++) {
		OK(fi_cq_open(b.domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_FD }, &cqs[i], CTX(i + 1)));
		add_to(epoll, cqs[i]);
	}
	CHECK_EQ(count_threads(), threads);
	for (size_t i = 0; i < COUNT(cqs); i++)
		CLOSE(cqs[i]);
	node_close(&b);
	close(epoll);
}
