/* Checks, and facts about the running process. */
#include "internal.h"

#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <time.h>

void fail_at(const char *at, const char *fmt, ...)
{
	char text[1024];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof text, fmt, args);
	va_end(args);
	fprintf(stderr, "%s: check failed in process %d: %s\n", at, getpid(), text);
	_exit(1); /* not exit: a leak report about the open objects would bury the cause */
}

void check_eq_at(const char *at, const char *text, long long seen, long long wanted)
{
	if (seen == wanted)
		return;
	if (seen < 0 && seen > -4096)
		fail_at(at, "%s is %lld (%s), not %lld", text, seen, fi_strerror(-seen), wanted);
	fail_at(at, "%s is %lld, not %lld", text, seen, wanted);
}

int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

void sleep_ms(int ms)
{
	struct timespec left = { ms / 1000, ms % 1000 * 1000000L };

	while (nanosleep(&left, &left))
		;
}

int count_entries(const char *path, bool (*counts)(int number))
{
	DIR *dir = opendir(path);
	int count = 0;

	CHECK(dir);
	for (struct dirent *entry; (entry = readdir(dir));)
		count += entry->d_name[0] != '.' && (!counts || counts(atoi(entry->d_name)));
	closedir(dir);
	return count;
}

int count_fds(void)
{
	return count_entries("/proc/self/fd", NULL) - 1;
}

int count_fds_of(const char *kind)
{
	DIR *dir = opendir("/proc/self/fd");
	int count = 0;

	CHECK(dir);
	for (struct dirent *entry; (entry = readdir(dir));) {
		char target[64] = "";

		count += readlinkat(dirfd(dir), entry->d_name, target, sizeof target - 1) > 0 && strstr(target, kind);
	}
	closedir(dir);
	return count;
}

int count_threads(void)
{
	return count_entries("/proc/self/task", NULL);
}

#ifdef __SANITIZE_THREAD__
static void *own_id(void *unused)
{
	(void)unused;
	return (void *)(long)gettid();
}

/* ThreadSanitizer starts a thread of its own along with the program's first, and keeps it. */
static void start_sanitizer_thread(void)
{
	pthread_t thread;
	void *id;

	OK(pthread_create(&thread, NULL, own_id, NULL));
	OK(pthread_join(thread, &id));
	UNTIL(tgkill(getpid(), (long)id, 0));
}
#endif

struct baseline baseline_take(void)
{
#ifdef __SANITIZE_THREAD__
	start_sanitizer_thread();
#endif
	return (struct baseline){ count_fds(), count_threads() };
}

void baseline_check(struct baseline start)
{
	CHECK(!open_nodes);
	CHECK_EQ(count_fds(), start.fds);
	/* The kernel lists a joined thread for a moment longer. */
	UNTIL(count_threads() == start.threads);
}

int log_count(const char *text)
{
	FILE *log = fopen(LOG_FILE, "re");
	char line[2048];
	int count = 0;

	CHECK(log);
	while (fgets(line, sizeof line, log))
		count += strstr(line, text) != NULL;
	fclose(log);
	return count;
}

/* SplitMix64. */
uint64_t next_random(uint64_t *state)
{
	uint64_t z = *state += 0x9e3779b97f4a7c15;

	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return z ^ z >> 31;
}

void fill(void *buf, size_t len, uint64_t seed)
{
	for (size_t at = 0; at < len; at += 8) {
		uint64_t word = next_random(&seed);

		if (len - at >= 8)
			memcpy((char *)buf + at, &word, 8);
		else
			memcpy((char *)buf + at, &word, len - at);
	}
}

bool filled(const void *buf, size_t len, uint64_t seed)
{
	for (size_t at = 0; at < len; at += 8) {
		uint64_t word = next_random(&seed), seen = word;

		if (len - at >= 8)
			memcpy(&seen, (const char *)buf + at, 8);
		else
			memcpy(&seen, (const char *)buf + at, len - at);
		if (seen != word)
			return false;
	}
	return true;
}

void shell(const char *fmt, ...)
{
	char command[2048];
	va_list args;

	va_start(args, fmt);
	CHECK(vsnprintf(command, sizeof command, fmt, args) < (int)sizeof command);
	va_end(args);
	if (system(command))
		FAIL("%s", command);
}
