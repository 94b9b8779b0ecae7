/*
 * Preloaded into each test program. The tests spin on their queues, so with more processes
 * than processors each message waits for a time slice. After a run of polls that find
 * nothing, this makes the next ones wait a moment for the descriptor instead.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <poll.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/socket.h>

enum { SPINS = 32, WAIT_NS = 100 * 1000 };

static __typeof__(epoll_wait) *next;
static __typeof__(recv) *next_recv;
static __thread unsigned idle;

__attribute__((constructor)) static void find_next(void)
{
	next = dlsym(RTLD_NEXT, "epoll_wait");
	next_recv = dlsym(RTLD_NEXT, "recv");
}

/* The provider reads its likeliest socket without a poll, so empty polls alone do not mean idleness. */
ssize_t recv(int fd, void *buf, size_t len, int flags)
{
	ssize_t got = next_recv(fd, buf, len, flags);

	if (got > 0)
		idle = 0;
	return got;
}

int epoll_wait(int fd, struct epoll_event *events, int count, int timeout)
{
	int ready;

	if (!timeout && idle > SPINS)
		ppoll(&(struct pollfd){ fd, POLLIN, 0 }, 1, &(struct timespec){ 0, WAIT_NS }, NULL);
	ready = next(fd, events, count, timeout);
	idle = ready ? 0 : idle + 1;
	return ready;
}
