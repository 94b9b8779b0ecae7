/* A child can be forked at any moment of another thread's call, and inherits whatever lock that call
 * holds. Here one is forked at each of the call's allocations. */
#include <sys/wait.h>

#include "hook.h"
#include "sandbox.h"

static struct node first;
static int forks;

static void open_and_close(struct fid_fabric *fabric)
{
	struct node own = { 0 };

	OK(fi_domain(fabric, first.info, &own.domain, NULL));
	OK(fi_cq_open(own.domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_FD }, &own.txcq, NULL));
	own.rxcq = own.txcq;
	OK(fi_av_open(own.domain, &(struct fi_av_attr){ 0 }, &own.av, NULL));
	node_endpoint(&own, first.info);
	CLOSE(own.ep);
	CLOSE(own.av);
	CLOSE(own.txcq);
	CLOSE(own.domain);
}

static bool is_running(int thread)
{
	char path[64], state = 0;
	bool running = false;
	FILE *stat;

	snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
	if ((stat = fopen(path, "re"))) {
		running = fscanf(stat, "%*d %*s %c", &state) == 1 && state != 'S';
		fclose(stat);
	}
	return running;
}

static void fork_a_user(void)
{
	struct fid_fabric *fabric;
	int status;
	pid_t child;

	/* The sanitizers have locks too, which a thread takes as it starts. */
	while (count_entries("/proc/self/task", is_running) > 1)
		usleep(100);
	CHECK((child = fork()) >= 0);
	if (!child) {
		before_each_allocation(NULL);
		OK(fi_fabric(first.info->fabric_attr, &fabric, NULL));
		open_and_close(fabric);
		_exit(0);
	}
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
	forks++;
}

static void fork_throughout(void)
{
	before_each_allocation(fork_a_user);
	open_and_close(first.fabric);
	before_each_allocation(NULL);
	CHECK(forks > 10);
	node_close(&first);
}

TEST(while_a_domain_with_a_thread_opens_and_closes, .timeout = 20)
{
	node_open(&first, OPTS(.auto_progress = true));
	CLOSE(first.ep);
	CLOSE(first.txcq);
	CLOSE(first.rxcq);
	CLOSE(first.av);
	CLOSE(first.domain);
	fork_throughout();
}

TEST(while_a_warning_is_given, .timeout = 20)
{
	node_open(&first, OPTS());
	deny(SYS_setsockopt, 2, SO_REUSEADDR, EPERM);
	fork_throughout();
	CHECK(log_count("SO_REUSEADDR") > 0);
}
