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

int count_connected_sockets(void)
{
	FILE *table = fopen("/proc/thread-self/net/tcp", "re");
	char line[256];
	int count = 0;

	CHECK(table);
	for (unsigned state; fgets(line, sizeof line, table);)
		count += sscanf(line, "%*s %*s %*s %x", &state) == 1 && state == 1;
	fclose(table);
	return count;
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
