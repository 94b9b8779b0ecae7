#include "scarcity.h"

#include <sys/mman.h>

long long proc_value(const char *path, const char *format)
{
	FILE *file = fopen(path, "re");
	long long value = -1;
	char line[256];

	CHECK(file);
	while (fgets(line, sizeof line, file))
		sscanf(line, format, &value);
	fclose(file);
	CHECK(value >= 0);
	return value;
}

void limit_address_space(rlim_t bytes)
{
	struct rlimit limit;

	OK(getrlimit(RLIMIT_AS, &limit));
	limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
	OK(setrlimit(RLIMIT_AS, &limit));
}

void limit_memory(size_t room)
{
	if (!SANITIZED)
		limit_address_space(STATUS_BYTES("VmSize") + room);
}

struct peer peer_start_limited(void (*body)(struct peer *), long arg)
{
	static const char refuse[] = "allocator_may_return_null=1:max_allocation_size_mb=3";
	char asan[1024], tsan[1024];

	snprintf(asan, sizeof asan, "ASAN_OPTIONS=%s:%s", getenv("ASAN_OPTIONS") ?: "", refuse);
	snprintf(tsan, sizeof tsan, "TSAN_OPTIONS=%s:%s", getenv("TSAN_OPTIONS") ?: "", refuse);
	/* A thread's arena of its own would have set aside 64 MiB before the limit. */
	return peer_start(body, .arg = arg, .env = { asan, tsan, "MALLOC_ARENA_MAX=1" });
}

void *mapped(size_t len)
{
	void *pages = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	CHECK(pages != MAP_FAILED);
	return pages;
}
