#include "imports.h"
#include "hook.h"

#include <dlfcn.h>
#include <link.h>
#include <linux/io_uring.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

static atomic_long allocations;
static __thread struct counts own;
static __thread void (*allocation_hook)(void);

static void count_allocation(void)
{
	allocations++;
	if (allocation_hook)
		allocation_hook();
}

static void (*_Atomic long_allocation_hook)(void);

static void count_malloc(long size)
{
	void (*hook)(void) = long_allocation_hook;

	count_allocation();
	if (hook && size >= (long)(16 * KIB))
		hook();
}

void before_each_long_allocation(void (*hook)(void))
{
	long_allocation_hook = hook;
}

/* In nanoseconds, or 0 while the clock is the real one. */
static _Atomic int64_t frozen_at;
static atomic_bool stretched;

static struct timespec timespec_of(int64_t ns)
{
	return (struct timespec){ ns / 1000000000, ns % 1000000000 };
}

static int64_t ns_of(const struct timespec *time)
{
	return time->tv_sec * 1000000000LL + time->tv_nsec;
}

/* The provider must not take the time of its own system calls for the application's. */
static void take_time(void)
{
	if (stretched && frozen_at)
		frozen_at += 5000;
}

static __thread void (*poll_hook)(void);

static void run_poll_hook(void)
{
	void (*hook)(void) = poll_hook;
	const struct counts before = own;

	poll_hook = NULL;
	if (hook)
		hook();
	poll_hook = hook, own = before;
}

void before_each_poll(void (*hook)(void))
{
	poll_hook = hook;
}

#define CLOCK                                                                                      \
	for (int64_t frozen = frozen_at; frozen;)                                                  \
	return *(struct timespec *)b = timespec_of(frozen), 0
#define ALARM                                                                                      \
	own.calls++, own.alarms++, take_time();                                                                 \
	if (stretched)                                                                             \
	((struct itimerspec *)c)->it_value = timespec_of(10000 * ns_of(&((struct itimerspec *)c)->it_value))
#define ALLOCATION count_allocation()
#define CALL own.calls++
#define POLL own.calls++, run_poll_hook()
#define READ own.calls++, own.reads++
#define WRITE own.calls++, own.writes++, own.last_written = a, take_time()
#define IMPORTS(X)                                                                                 \
	X(malloc, count_malloc(a)) X(calloc, ALLOCATION) X(realloc, ALLOCATION)                    \
	X(posix_memalign, ALLOCATION) X(mmap, ALLOCATION) X(mmap64, ALLOCATION)                    \
	X(send, WRITE) X(sendto, WRITE) X(sendmsg, WRITE) X(writev, WRITE)                         \
	X(recv, READ) X(recvfrom, READ) X(recvmsg, READ) X(readv, READ)                            \
	X(read, CALL) X(write, CALL) X(eventfd_read, CALL) X(eventfd_write, CALL)                  \
	X(epoll_wait, POLL) X(epoll_pwait, CALL) X(epoll_ctl, CALL) X(poll, CALL) X(ppoll, CALL)   \
	X(getsockopt, CALL) X(setsockopt, CALL) X(ioctl, CALL) X(fcntl, CALL) X(getpid, CALL)      \
	X(timerfd_settime, ALARM) X(sched_yield, CALL) X(nanosleep, CALL) X(clock_nanosleep, CALL) \
	X(syscall, CALL) X(clock_gettime, CLOCK)

/* Each import takes at most seven integers or pointers, so one signature can forward them all. */
typedef long forward(long, long, long, long, long, long, long);
#define DEFINE(name, effect)                                                                       \
	static forward *real_##name;                                                               \
	__attribute__((no_sanitize_address)) static long counted_##name(long a, long b, long c,    \
									long d, long e, long f,    \
									long g)                    \
	{                                                                                          \
		effect;                                                                            \
		return real_##name(a, b, c, d, e, f, g);                                           \
	}
IMPORTS(DEFINE)

#define ENTRY(name, effect) { #name, &real_##name, counted_##name },
static const struct {
	const char *name;
	forward **real, *counted;
} imports[] = { IMPORTS(ENTRY) };

static void redirect(const char *name, forward **slot)
{
	uintptr_t page = sysconf(_SC_PAGESIZE);

	for (size_t i = 0; i < COUNT(imports); i++) {
		if (strcmp(name, imports[i].name))
			continue;
		*imports[i].real = dlsym(RTLD_DEFAULT, name);
		OK(mprotect((void *)((uintptr_t)slot & -page), page, PROT_READ | PROT_WRITE));
		*slot = imports[i].counted;
	}
}

static uintptr_t dynamic(const struct link_map *library, long tag)
{
	for (const ElfW(Dyn) *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	return 0;
}

static void redirect_table(const struct link_map *library, long table, long size)
{
	const ElfW(Sym) *symbols = (void *)dynamic(library, DT_SYMTAB);
	const char *names = (void *)dynamic(library, DT_STRTAB);
	const ElfW(Rela) *entry = (void *)dynamic(library, table);

	for (size_t left = dynamic(library, size) / sizeof *entry; left--; entry++)
		redirect(names + symbols[ELF64_R_SYM(entry->r_info)].st_name,
			 (void *)(library->l_addr + entry->r_offset));
}

void count_from_now(void)
{
	const struct link_map *library;

	OK(dlinfo(dlopen(NULL, RTLD_LAZY), RTLD_DI_LINKMAP, &library));
	while (library && !strstr(library->l_name, "/libtcp_fi.so"))
		library = library->l_next;
	if (!library)
		FAIL("the provider is not loaded");
	redirect_table(library, DT_RELA, DT_RELASZ);
	redirect_table(library, DT_JMPREL, DT_PLTRELSZ);
}

void before_each_allocation(void (*hook)(void))
{
	if (hook)
		count_from_now();
	allocation_hook = hook;
}

void open_counted(struct node *a, struct node *b, enum fi_ep_type type)
{
	const struct node_opts opts = { .type = type, .caps = FI_TAGGED | FI_ATOMIC };

	node_open(a, &opts);
	count_from_now();
	node_open(b, &opts);
	pair_join(a, b);
	ping(a, b);
	ping(b, a);
}

struct counts counts_take(void)
{
	struct counts counts = own;

	counts.allocations = atomic_exchange(&allocations, 0);
	own = (struct counts){ 0 };
	return counts;
}

void clock_freeze(void)
{
	struct timespec now;

	OK(clock_gettime(CLOCK_MONOTONIC, &now));
	frozen_at = ns_of(&now);
}

void clock_advance_us(long microseconds)
{
	frozen_at += 1000 * microseconds;
}

void clock_thaw(void)
{
	frozen_at = 0;
}

void timers_stretch(void)
{
	stretched = true;
}

bool has_io_uring(void)
{
	/* IORING_SETUP_SINGLE_ISSUER and IORING_SETUP_DEFER_TASKRUN, which older headers lack. */
	struct io_uring_params params = { .flags = 1 << 12 | 1 << 13 };
	bool has = false;
	pid_t pid;
	int status;

	/* In a child, since closing a ring interrupts its maker. */
	if (prctl(PR_GET_SECCOMP) <= 0) {
		CHECK((pid = fork()) >= 0);
		if (!pid)
			_exit(syscall(SYS_io_uring_setup, 1, &params) < 0);
		has = waitpid(pid, &status, 0) == pid && !status;
	}
	return has;
}

long calls_of_spaced_reads(struct fid_cq *cq, int count)
{
	long before = own.calls;

	while (count--) {
		struct timespec start, now;

		CHECK_EQ(fi_cq_read(cq, NULL, 0), -FI_EAGAIN);
		OK(clock_gettime(CLOCK_MONOTONIC, &start));
		do
			OK(clock_gettime(CLOCK_MONOTONIC, &now));
		while (ns_of(&now) < ns_of(&start) + 5000);
	}
	return own.calls - before;
}

void await_doorbell(struct fid_cq *cq)
{
	if (has_io_uring())
		UNTIL(!calls_of_spaced_reads(cq, 100));
}
