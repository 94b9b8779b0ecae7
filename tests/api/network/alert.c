/* The lines on stderr for conditions that need a person. */
#include "harness.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define ALERT "libfabric tcp: "

static void run_a_job(void)
{
	struct node a, b;

	pair_open(&a, &b, OPTS());
	ping(&a, &b);
	pair_close(&a, &b);
}

/* Loads the provider with a key file that is missing, which it notices at each fi_domain. */
static struct node keyless_open(void)
{
	struct fi_info *hints = hints_new(FI_EP_RDM, 0);
	struct node node = { 0 };

	setenv("FI_TCP_AUTH_KEY_FILE", "absent", 1);
	OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &node.info));
	check_provider(node.info);
	OK(fi_fabric(node.info->fabric_attr, &node.fabric, NULL));
	fi_freeinfo(hints);
	return node;
}

static bool miss_the_key(struct node *node)
{
	return fi_domain(node->fabric, node->info, &node->domain, NULL) == -FI_EACCES;
}

static void keyless_close(struct node *node)
{
	CLOSE(node->fabric);
	fi_freeinfo(node->info);
}

/* Raises the alert while `fd` has the number of stderr. */
static void miss_the_key_on(int fd, int flags)
{
	struct node node = keyless_open();
	int saved = dup(STDERR_FILENO);
	bool missed;

	CHECK_EQ(dup3(fd, STDERR_FILENO, flags), STDERR_FILENO);
	missed = miss_the_key(&node);
	CHECK_EQ(dup2(saved, STDERR_FILENO), STDERR_FILENO);
	CHECK(missed);
	close(saved);
	close(fd);
	keyless_close(&node);
}

TEST(a_healthy_job_prints_nothing)
{
	unsetenv("FI_LOG_LEVEL");
	run_a_job();
	CHECK_EQ(log_count(""), 0);
}

TEST(each_bad_setting_gets_a_line_without_a_log_level)
{
	unsetenv("FI_LOG_LEVEL");
	setenv("FI_TCP_TX_SIZE", "two\nlines", 1);
	setenv("FI_TCP_LINGER", "long", 1);
	run_a_job();
	CHECK_EQ(log_count("]: FI_TCP_TX_SIZE=two lines is not"), 1);
	CHECK_EQ(log_count("]: FI_TCP_LINGER=long is not"), 1);
	CHECK_EQ(log_count(""), 2);
}

TEST(a_line_is_one_write_that_names_host_and_process)
{
	char host[256], start[512], line[1024] = "";
	int ends[2];

	unsetenv("FI_LOG_LEVEL");
	OK(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, ends));
	miss_the_key_on(ends[1], 0);
	OK(gethostname(host, sizeof host));
	snprintf(start, sizeof start, ALERT "%s[%d]: FI_TCP_AUTH_KEY_FILE=absent: ", host, getpid());
	ssize_t len = read(ends[0], line, sizeof line - 1);
	CHECK(len > 0 && !strncmp(line, start, strlen(start)) && strchr(line, '\n') == line + len - 1);
	CHECK_EQ(read(ends[0], line, sizeof line), -1);
	close(ends[0]);
}

TEST(stderr_gets_a_cause_once_and_the_log_every_time)
{
	struct node node = keyless_open();

	for (int i = 0; i < 3; i++)
		CHECK(miss_the_key(&node));
	CHECK_EQ(log_count(ALERT), 1);
	CHECK_EQ(log_count(":tcp:"), 3);
	keyless_close(&node);
}

TEST(quiet_leaves_only_the_log)
{
	setenv("FI_TCP_QUIET", "1", 1);
	setenv("FI_TCP_TX_SIZE", "lots", 1);
	struct node node = keyless_open();

	CHECK(miss_the_key(&node));
	CHECK_EQ(log_count(ALERT), 0);
	CHECK_EQ(log_count(":tcp:"), 2);
	CHECK_EQ(log_count("cause"), 0);
	keyless_close(&node);
}

TEST(a_forked_child_speaks_for_itself)
{
	struct node node = keyless_open();
	char mark[32];
	int status;
	pid_t child;

	CHECK(miss_the_key(&node));
	CHECK((child = fork()) >= 0);
	if (!child) {
		node = keyless_open();
		_exit(!miss_the_key(&node) || !miss_the_key(&node));
	}
	CHECK(waitpid(child, &status, 0) == child && !status);
	snprintf(mark, sizeof mark, "[%d]: FI_TCP_AUTH", child);
	CHECK_EQ(log_count(mark), 1);
	keyless_close(&node);
}

static void miss_the_key_on_a_closed_pipe(void)
{
	int ends[2];

	unsetenv("FI_LOG_LEVEL");
	OK(pipe(ends));
	close(ends[0]);
	miss_the_key_on(ends[1], 0);
}

TEST(a_closed_pipe_raises_no_signal)
{
	sigset_t mask;

	signal(SIGPIPE, SIG_DFL);
	miss_the_key_on_a_closed_pipe();
	OK(pthread_sigmask(SIG_BLOCK, NULL, &mask));
	CHECK(!sigismember(&mask, SIGPIPE));
}

TEST(a_pending_sigpipe_stays_pending)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGPIPE);
	OK(pthread_sigmask(SIG_BLOCK, &set, NULL));
	OK(raise(SIGPIPE));
	miss_the_key_on_a_closed_pipe();
	CHECK_EQ(sigtimedwait(&set, NULL, &(struct timespec){ 0 }), SIGPIPE);
}

TEST(a_pipe_that_nobody_reads_hangs_nothing, .timeout = 20)
{
	static char page[4096];
	int ends[2];

	unsetenv("FI_LOG_LEVEL");
	OK(pipe2(ends, O_NONBLOCK));
	while (write(ends[1], page, sizeof page) > 0)
		;
	OK(fcntl(ends[1], F_SETFL, 0));
	miss_the_key_on(ends[1], 0);
	close(ends[0]);
}

TEST(a_socket_that_took_the_number_of_stderr_gets_nothing)
{
	int ends[2];
	char byte;

	unsetenv("FI_LOG_LEVEL");
	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	miss_the_key_on(ends[1], O_CLOEXEC);
	CHECK_EQ(read(ends[0], &byte, 1), 0);
	close(ends[0]);
}

static bool finished;

static void *miss_the_key_while_cancelled(void *node)
{
	OK(pthread_cancel(pthread_self()));
	finished = miss_the_key(node);
	pthread_testcancel();
	return NULL;
}

TEST(a_cancelled_thread_finishes_its_line)
{
	struct node node = keyless_open();
	pthread_t thread;
	void *result;

	OK(pthread_create(&thread, NULL, miss_the_key_while_cancelled, &node));
	OK(pthread_join(thread, &result));
	CHECK(finished && result == PTHREAD_CANCELED);
	CHECK_EQ(log_count(ALERT), 1);
	keyless_close(&node);
}
