#include "imports.h"
#include "hook.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <sys/mman.h>

static atomic_long allocations;
static __thread struct counts own;
static __thread void (*allocation_hook)(void);

static void count_allocation(void)
{
	allocations++;
	if (allocation_hook)
		allocation_hook();
}

#define ALLOCATION count_allocation()
#define CALL own.calls++
#define READ own.calls++, own.reads++
#define WRITE own.calls++, own.writes++, own.last_written = a
#define IMPORTS(X)                                                                                 \
	X(malloc, ALLOCATION) X(calloc, ALLOCATION) X(realloc, ALLOCATION)                         \
	X(posix_memalign, ALLOCATION) X(mmap, ALLOCATION) X(mmap64, ALLOCATION)                    \
	X(send, WRITE) X(sendto, WRITE) X(sendmsg, WRITE) X(writev, WRITE)                         \
	X(recv, READ) X(recvfrom, READ) X(recvmsg, READ) X(readv, READ)                            \
	X(read, CALL) X(write, CALL) X(eventfd_read, CALL) X(eventfd_write, CALL)                  \
	X(epoll_wait, CALL) X(epoll_pwait, CALL) X(epoll_ctl, CALL) X(poll, CALL) X(ppoll, CALL)   \
	X(getsockopt, CALL) X(setsockopt, CALL) X(ioctl, CALL) X(fcntl, CALL) X(getpid, CALL)      \
	X(timerfd_settime, CALL) X(sched_yield, CALL) X(nanosleep, CALL) X(clock_nanosleep, CALL)  \
	X(syscall, CALL)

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

static void redirect_provider(void)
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
		redirect_provider();
	allocation_hook = hook;
}

void open_counted(struct node *a, struct node *b, enum fi_ep_type type)
{
	const struct node_opts opts = { .type = type, .caps = FI_TAGGED | FI_ATOMIC };

	node_open(a, &opts);
	redirect_provider();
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
