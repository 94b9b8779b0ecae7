#include "usage.h"

#include <malloc.h>
#include <sys/resource.h>
#include <time.h>

__attribute__((weak)) size_t __sanitizer_get_current_allocated_bytes(void);

int64_t heap_bytes(void)
{
	struct mallinfo2 heap;

	if (__sanitizer_get_current_allocated_bytes)
		return __sanitizer_get_current_allocated_bytes();
	heap = mallinfo2();
	return heap.uordblks + heap.hblkhd;
}

int64_t cpu_ms(void)
{
	struct timespec used;

	OK(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used));
	return used.tv_sec * 1000LL + used.tv_nsec / 1000000;
}

long sleeps(void)
{
	struct rusage usage;

	OK(getrusage(RUSAGE_SELF, &usage));
	return usage.ru_nvcsw;
}

static long tcp_statistic(const char *format)
{
	FILE *table = fopen("/proc/thread-self/net/snmp", "re");
	char line[1024];
	long value = -1;

	CHECK(table);
	while (fgets(line, sizeof line, table))
		sscanf(line, format, &value);
	fclose(table);
	CHECK(value >= 0);
	return value;
}

long count_dials(void)
{
	return tcp_statistic("Tcp: %*d %*d %*d %*d %ld");
}

long count_connected_sockets(void)
{
	return tcp_statistic("Tcp: %*d %*d %*d %*d %*d %*d %*d %*d %ld");
}

long count_resets(void)
{
	return tcp_statistic("Tcp: %*d %*d %*d %*d %*d %*d %*d %*d %*d %*d %*d %*d %*d %ld");
}

void check_at_most_at(const char *at, const char *text, long long seen, long long limit)
{
	if (seen > limit)
		fail_at(at, "%s is %lld, more than %lld", text, seen, limit);
	fprintf(stderr, "%s: %s is %lld, of at most %lld\n", at, text, seen, limit);
}

void *zeroed(size_t len)
{
	void *buf = calloc(1, len ?: 1);

	CHECK(buf);
	return buf;
}

void *patterned(size_t len, uint64_t seed)
{
	void *buf = zeroed(len);

	fill(buf, len, seed);
	return buf;
}

long option_value(const char *name, long otherwise)
{
	const char *text = getenv(name);

	return text ? atol(text) : otherwise;
}

void shrink_send_buffers(void)
{
	shell("echo 4096 16384 65536 >/proc/sys/net/ipv4/tcp_wmem");
}
