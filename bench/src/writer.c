#include "writer.h"

#include <errno.h>
#include <liburing.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "options.h"

enum mode {
	EACH,	  /* one send per message */
	MORE,	  /* MSG_MORE on all but the last */
	BATCH,	  /* one send for the window */
	ZEROCOPY, /* MSG_ZEROCOPY */
	/* The rest get no hint. They hold a burst and must flush it by themselves. */
	CORK,	  /* TCP_CORK, which the kernel lifts after 200 ms */
	NAGLE,	  /* held until the previous segment is acknowledged */
	TIMER,	  /* held in user memory; a thread woken by a timerfd writes it */
	URING,	  /* MSG_MORE; an io_uring timeout is linked to a setsockopt that pushes */
};

/* IORING_OP_URING_CMD's setsockopt command (Linux 6.7), which older headers lack. */
enum { URING_SETSOCKOPT = 3 };

static enum mode mode;
static long hold_ns;
static int fd, timer;
static struct io_uring ring;
static bool armed, unflushed;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char held[65536];
static size_t held_size;

void writer_init(void)
{
	mode = OPTION_CHOICE("write", "each", "more", "batch", "zerocopy", "cork", "nagle", "timer",
			     "uring");
	hold_ns = option_number("hold_us", 200) * 1000;
}

static void set_option(int level, int name, int value)
{
	if (setsockopt(fd, level, name, &value, sizeof(value)))
		fail("setsockopt %d: %m", name);
}

static void drain_zerocopy_notices(void)
{
	char control[128];
	while (recvmsg(fd, &(struct msghdr){.msg_control = control, .msg_controllen = sizeof(control)},
		       MSG_ERRQUEUE | MSG_DONTWAIT) >= 0)
		;
}

static void send_all(const char *data, size_t size, int flags)
{
	while (size) {
		ssize_t sent = send(fd, data, size, flags | MSG_DONTWAIT | MSG_NOSIGNAL);
		if (sent >= 0) {
			data += sent;
			size -= sent;
		} else if (errno == ENOBUFS) {
			drain_zerocopy_notices();
		} else if (errno != EAGAIN) {
			fail("send: %m");
		}
	}
}

static void write_held(void)
{
	send_all(held, held_size, 0);
	held_size = 0;
}

static void hold(const char *data, size_t size)
{
	if (held_size + size > sizeof(held))
		write_held();
	if (size > sizeof(held)) {
		send_all(data, size, 0);
		return;
	}
	memcpy(held + held_size, data, size);
	held_size += size;
}

static void *flush_on_timer(void *unused)
{
	uint64_t expirations;
	while (read(timer, &expirations, sizeof(expirations)) > 0) {
		pthread_mutex_lock(&lock);
		armed = false;
		write_held();
		pthread_mutex_unlock(&lock);
	}
	return unused;
}

static void hold_for_timer(const char *data, size_t size)
{
	pthread_mutex_lock(&lock);
	hold(data, size);
	if (!armed)
		timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = hold_ns}, NULL);
	armed = true;
	pthread_mutex_unlock(&lock);
}

static void arm_ring(void)
{
	static const int on = 1;
	struct io_uring_cqe *cqe;
	while (!io_uring_peek_cqe(&ring, &cqe)) {
		if (cqe->user_data) {
			if (cqe->res < 0)
				fail("setsockopt through io_uring: %s", strerror(-cqe->res));
			armed = false;
		}
		io_uring_cqe_seen(&ring, cqe);
	}
	if (armed)
		return;
	struct __kernel_timespec delay = {.tv_nsec = hold_ns};
	struct io_uring_sqe *sqe = io_uring_get_sqe(&ring);
	io_uring_prep_timeout(sqe, &delay, 0, 0);
	sqe->flags = IOSQE_IO_HARDLINK;
	sqe->user_data = 0;
	*io_uring_get_sqe(&ring) = (struct io_uring_sqe){
		.opcode = IORING_OP_URING_CMD,
		.fd = fd,
		.cmd_op = URING_SETSOCKOPT,
		.addr = IPPROTO_TCP | (uint64_t)TCP_NODELAY << 32, /* level and name */
		.file_index = sizeof(on),			   /* length */
		.addr3 = (uintptr_t)&on,			   /* value */
		.user_data = 1,
	};
	if (io_uring_submit(&ring) != 2)
		fail("io_uring_submit failed");
	armed = true;
}

void writer_open(int socket)
{
	pthread_t thread;
	fd = socket;
	set_option(IPPROTO_TCP, TCP_NODELAY, mode != NAGLE);
	if (mode == CORK)
		set_option(IPPROTO_TCP, TCP_CORK, 1);
	if (mode == ZEROCOPY)
		set_option(SOL_SOCKET, SO_ZEROCOPY, 1);
	if (mode == TIMER && ((timer = timerfd_create(CLOCK_MONOTONIC, 0)) < 0 ||
			      pthread_create(&thread, NULL, flush_on_timer, NULL)))
		fail("cannot start the timer thread");
	if (mode == URING && io_uring_queue_init(8, &ring, 0))
		fail("io_uring is not available");
}

void writer_send(const char *data, size_t size, bool last)
{
	/* Like a provider, the timer and io_uring let the first message since a flush leave at once. */
	bool first = !unflushed;
	unflushed = true;
	if (mode == BATCH) {
		hold(data, size);
		if (last)
			write_held();
	} else if (mode == TIMER && !first) {
		hold_for_timer(data, size);
	} else if (mode == URING && !first) {
		send_all(data, size, MSG_MORE);
		arm_ring();
	} else {
		send_all(data, size, mode == ZEROCOPY ? MSG_ZEROCOPY : mode == MORE && !last ? MSG_MORE : 0);
	}
}

void writer_flush(void)
{
	if (!unflushed)
		return;
	unflushed = false;
	if (mode == ZEROCOPY)
		drain_zerocopy_notices();
	/* Setting TCP_NODELAY pushes what is queued, even on a corked socket. */
	if (mode == CORK || mode == NAGLE || (mode == URING && armed))
		set_option(IPPROTO_TCP, TCP_NODELAY, 1);
	if (mode == NAGLE)
		set_option(IPPROTO_TCP, TCP_NODELAY, 0);
	if (mode == TIMER) {
		pthread_mutex_lock(&lock);
		write_held();
		pthread_mutex_unlock(&lock);
	}
}
