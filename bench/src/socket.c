/* The client's rounds on a bare TCP socket: no header, no matching, no completions. */
#include <arpa/inet.h>
#include <errno.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "options.h"
#include "pair.h"
#include "writer.h"

enum test { ROUNDS, HELD_ASLEEP, HELD_SPINNING };
enum { MIN_READ_SIZE = 128 * 1024 };

static enum test test;
static int buffer_size, fd;
static struct sockaddr_in *listening;
static enum side side;
static char *out, *in;
static size_t read_size;

static void send_messages(int count, size_t size)
{
	for (int i = 1; i <= count; i++) {
		if (i == count)
			pair_mark_last_message();
		writer_send(out, size, i == count);
	}
}

/* Goes through the whole buffer, as a provider does, so that the cache treats both alike. */
static void receive(size_t bytes)
{
	for (size_t done = 0; done < bytes;) {
		size_t offset = done % read_size;
		ssize_t got = recv(fd, in + offset, MIN(bytes - done, read_size - offset), MSG_DONTWAIT);
		if (got > 0)
			done += got;
		else if (!got || errno != EAGAIN)
			fail("recv: %m");
	}
}

static void burst(void *unused)
{
	(void)unused;
	if (side == LEADER)
		send_messages(shape.window, shape.size);
	else
		receive(shape.window * shape.size);
}

static void settle(void *unused)
{
	(void)unused;
	writer_flush();
}

static void round_trip(void *unused)
{
	burst(unused);
	if (side == FOLLOWER)
		send_messages(shape.replies, shape.reply_size);
	writer_flush();
	if (side == LEADER)
		receive(shape.replies * shape.reply_size);
}

static void connect_sides(void)
{
	struct sockaddr *address = (struct sockaddr *)listening;
	socklen_t length = sizeof(*listening);
	fd = socket(AF_INET, SOCK_STREAM, 0);
	if (buffer_size &&
	    (setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &buffer_size, sizeof(buffer_size)) ||
	     setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer_size, sizeof(buffer_size))))
		fail("cannot size the socket's buffers: %m");
	if (side == FOLLOWER) {
		listening->sin_family = AF_INET;
		listening->sin_addr.s_addr = inet_addr(pair_address(side));
		if (bind(fd, address, length) || listen(fd, 1) || getsockname(fd, address, &length))
			fail("cannot listen: %m");
	}
	pair_barrier(side, NULL, NULL);
	if (side == FOLLOWER ? (fd = accept(fd, NULL, NULL)) < 0 : connect(fd, address, length))
		fail("cannot connect: %m");
}

static void run_side(enum side this_side)
{
	side = this_side;
	size_t largest = shape.size > shape.reply_size ? shape.size : shape.reply_size;
	read_size = largest > MIN_READ_SIZE ? largest : MIN_READ_SIZE;
	out = filled_buffer(largest, 1);
	in = filled_buffer(read_size, 0);
	connect_sides();
	writer_open(fd);

	struct transport transport = {NULL, round_trip, burst, settle};
	if (test == ROUNDS) {
		double rate = pair_time_rounds(side, &transport);
		if (side == LEADER)
			report_rounds(rate);
	} else {
		/* An answered round first: it makes the receiver delay its acknowledgements. */
		round_trip(NULL);
		pair_time_held(side, &transport, test == HELD_SPINNING);
	}
	pair_barrier(side, NULL, NULL);
}

int main(int argc, char **argv)
{
	options_init(argc, argv);
	test = OPTION_CHOICE("test", "rounds", "held_asleep", "held_spinning");
	buffer_size = option_number("buffers", 0);
	pair_init();
	writer_init();
	options_finish();
	listening = shared_memory(sizeof(*listening));
	pair_run(run_side, false);
	return 0;
}
