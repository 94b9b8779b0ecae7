/* Runs the registered cases side by side, each in its own namespaces. See tests/api/run. */
#include "internal.h"

#include <fcntl.h>
#include <getopt.h>
#include <net/if.h>
#include <regex.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

static struct job {
	const struct test *test;
	char name[128];
	pid_t pid;
	int64_t start;
} jobs[2048];
static size_t job_count;

void test_register(const struct test *test)
{
	const char *file = basename(test->file);
	struct job *job = &jobs[job_count++];

	CHECK(job_count <= COUNT(jobs));
	job->test = test;
	snprintf(job->name, sizeof job->name, "%.*s.%s", (int)strlen(file) - 2, file, test->name);
}

static void write_file(const char *path, const char *fmt, int value)
{
	int fd = open(path, O_WRONLY);

	CHECK(fd >= 0 && dprintf(fd, fmt, value) > 0);
	close(fd);
}

static void enter_namespaces(void)
{
	int uid = geteuid(), gid = getegid(), fd;

	if (uid) {
		OK(unshare(CLONE_NEWUSER));
		write_file("/proc/self/setgroups", "deny", 0);
		write_file("/proc/self/uid_map", "0 %d 1", uid);
		write_file("/proc/self/gid_map", "0 %d 1", gid);
	}
	OK(unshare(CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID));
	OK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	OK(mount("tmpfs", "/dev/shm", "tmpfs", 0, NULL));
	OK(mount("sysfs", "/sys", "sysfs", 0, NULL));
	fd = socket(AF_INET, SOCK_DGRAM, 0);
	OK(ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){ .ifr_name = "lo", .ifr_flags = IFF_UP }));
	close(fd);
}

static void redirect(int fd, const char *path)
{
	int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, 0644);

	CHECK(file >= 0 && dup2(file, fd) == fd);
	close(file);
}

static void watchdog(int signal)
{
	static const char text[] = "the watchdog ended the case\n";

	_exit(write(STDERR_FILENO, text, sizeof text - 1) < 0 ? signal : 1);
}

/* Process 1 of the case's namespace: its exit ends whatever the case left running. */
static int supervise(const struct test *test)
{
	struct stat out;
	int status;
	pid_t pid;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	OK(mount("proc", "/proc", "proc", 0, NULL));
	/* The verbs provider of libfabric 1.17 reads all of this as it loads, which outlasts most cases. */
	if (!access("/proc/kallsyms", F_OK))
		OK(mount("/dev/null", "/proc/kallsyms", NULL, MS_BIND, NULL));
	CHECK((pid = fork()) >= 0);
	if (!pid) {
		struct baseline start = baseline_take();

		test->run();
		baseline_check(start);
		exit(0);
	}
	signal(SIGALRM, watchdog);
	alarm(test->timeout ?: 120);
	while (wait(&status) != pid)
		;
	if (WIFSIGNALED(status))
		FAIL("the case was ended by a signal: %s", strsignal(WTERMSIG(status)));
	OK(fstat(STDOUT_FILENO, &out));
	CHECK_EQ(out.st_size, 0);
	CHECK_EQ(log_count("panicked"), 0);
	/* Processes that were killed on purpose have no exit status to tell of these. */
	CHECK_EQ(log_count("Sanitizer:"), 0);
	return status || log_count("check failed");
}

static void start(struct job *job)
{
	int status;
	pid_t init;

	fflush(stdout);
	job->start = now_ms();
	CHECK((job->pid = fork()) >= 0);
	if (job->pid)
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	OK(mkdir(job->name, 0755));
	OK(chdir(job->name));
	redirect(STDOUT_FILENO, "stdout");
	redirect(STDERR_FILENO, LOG_FILE);
	enter_namespaces();
	CHECK((init = fork()) >= 0);
	if (!init)
		_exit(supervise(job->test));
	_exit(waitpid(init, &status, 0) != init || status);
}

/* Waits for any case and reports it. */
static bool finish_one(bool verbose)
{
	struct job *job = jobs;
	int status;
	pid_t pid = wait(&status);

	while (job->pid != pid)
		job++;
	job->pid = 0;
	printf("%s %s (%.1f s)\n", status ? "FAIL" : "ok  ", job->name,
	       (now_ms() - job->start) / 1000.0);
	fflush(stdout);
	if (status || verbose)
		shell("tail -q -n 60 %s/stdout %s/" LOG_FILE " | sed 's/^/     /'", job->name, job->name);
	return !status;
}

int main(int argc, char **argv)
{
	int width = 4, running = 0, passed = 0, started = 0;
	bool quick = true, full = false, verbose = false;
	regex_t pattern;

	if (argc == 5 && !strcmp(argv[1], "--peer"))
		return peer_main(argv + 2);
	for (int option; (option = getopt(argc, argv, "cfj:rsv")) != -1;) {
		CHECK(option != '?');
		full |= option == 'f' || option == 's';
		quick &= option != 's';
		verbose |= option == 'v';
		if (option == 'c')
			use_c_provider();
		if (option == 'r')
			use_release();
		if (option == 'j')
			CHECK((width = atoi(optarg)) > 0);
	}
	OK(regcomp(&pattern, optind < argc ? argv[optind] : "", REG_EXTENDED | REG_NOSUB));
	for (size_t i = 0; i < job_count; i++) {
		if (!(jobs[i].test->full ? full : quick) || regexec(&pattern, jobs[i].name, 0, NULL, 0))
			jobs[i].test = NULL;
	}
	regfree(&pattern);

	for (size_t i = 0; i < job_count; i++) {
		if (!jobs[i].test)
			continue;
		if (running == width) {
			passed += finish_one(verbose);
			running--;
		}
		start(&jobs[i]);
		running++;
		started++;
	}
	while (running--)
		passed += finish_one(verbose);
	printf("%d passed, %d failed\n", passed, started - passed);
	return !started || passed != started;
}
