#include "parallel.h"

#include <unistd.h>

enum { TAG = 1 };

struct stream {
	struct link *sender, receiver;
	char *out, *in;
	long rounds;
};

static int streams;
static double rates[2];

void parallel_init(void)
{
	streams = option_number("streams", 2);
	if (streams != 1 && streams != 2)
		fail("streams must be 1 or 2");
}

static void poll_both(struct stream *s)
{
	link_poll(s->sender);
	link_poll(&s->receiver);
}

static void run_window(void *context)
{
	struct stream *s = context;
	struct link *sender = s->sender, *receiver = &s->receiver;
	for (int i = 0; i < shape.window; i++)
		POST(receiver, fi_trecv(receiver->ep, s->in, shape.size, NULL, receiver->peer, TAG, 0, s));
	for (int i = 0; i < shape.window; i++)
		POST_WITH(poll_both(s), fi_tsend(sender->ep, s->out, shape.size, NULL, sender->peer, TAG, s));
	long total = ++s->rounds * shape.window;
	while (sender->transmits < total || receiver->receives < total)
		poll_both(s);
}

static void introduce(struct link *link, struct link *other)
{
	struct name name;
	link_name(&other->ep->fid, &name);
	link->peer = link_insert(link, &name);
}

static void open_stream(struct stream *s)
{
	/* A leader's domain is always a new one. */
	link_open_fabric(&s->receiver, LEADER);
	link_open_domain(&s->receiver);
	s->receiver.ep = link_open_endpoint(&s->receiver);
	introduce(s->sender, &s->receiver);
	introduce(&s->receiver, s->sender);
	s->out = filled_buffer(shape.size, PATTERN);
	s->in = filled_buffer(shape.size, 0);
	run_window(s);
}

static void doze(void *unused)
{
	(void)unused;
	usleep(1000);
}

void parallel_time(struct link *sender)
{
	if (!link_uses_threads())
		fail("this test needs the option threads");
	struct stream s = {.sender = sender};
	bool active = (int)sender->side < streams;
	link_connect(sender);
	if (active)
		open_stream(&s);
	pair_barrier(sender->side, NULL, NULL);
	if (active) {
		rates[sender->side] = pair_time_alone(&(struct transport){.context = &s, .round = run_window});
		if (s.receiver.received_bytes != s.rounds * shape.window * shape.size)
			fail("received %zu bytes in %ld rounds", s.receiver.received_bytes, s.rounds);
		verify_pattern(s.in, shape.size);
	}
	pair_barrier(sender->side, doze, NULL);
	if (sender->side == LEADER)
		report_rounds(rates[LEADER] + rates[FOLLOWER]);
}
