#include "bursts.h"

#include <stdio.h>
#include <stdlib.h>

#include "lanes.h"

enum counts { FIXED, RANDOM, MIXED };
enum { TAG = 1, ANSWER_SIZE = 8, CYCLE = 64, MIXED_ONE_IN = 8, MOVE_ONE_IN = 20 };

struct burst {
	int count;
	/* Seconds of computation after each message, and after the whole burst. */
	double gap, compute;
};

/* Bursts of one message size. They are timed in whole cycles, so that a faster provider does not
 * get further into a random sequence and meet other bursts. */
struct series {
	struct link *link;
	size_t size, expected_bytes;
	struct burst cycle[CYCLE];
	int length, next_lane;
	unsigned lane_seed;
	char *out, *in;
	long unfinished_answers;
};

static enum counts counts;
static bool leader_computes, sticky;
static const char *cells;

void bursts_init(void)
{
	counts = OPTION_CHOICE("counts", "fixed", "random", "mixed");
	leader_computes = option_number("leader_computes", 1);
	sticky = option_number("sticky", 0);
	cells = option_text("cells", "");
}

static struct lane *lane_at(const struct series *s, int offset)
{
	return &lanes[(s->next_lane + offset) % lane_count];
}

static void post_send(struct series *s, struct lane *lane, size_t size)
{
	POST(s->link, fi_tsend(lane->ep, s->out, size, NULL, lane->peer, TAG, s));
}

static void post_receive(struct series *s, struct lane *lane, size_t size)
{
	POST(s->link, fi_trecv(lane->ep, s->in, size, NULL, lane->peer, TAG, 0, s));
	s->expected_bytes += size;
}

static void lead(struct series *s, const struct burst *burst)
{
	post_receive(s, lane_at(s, burst->count - 1), ANSWER_SIZE);
	for (int i = 0; i < burst->count; i++) {
		post_send(s, lane_at(s, i), s->size);
		compute(burst->gap);
	}
	compute(leader_computes ? burst->compute : 0);
	link_await(s->link, burst->count, 1);
}

/* The queue is not read between an answer and the next receives, so no message is unexpected. */
static void follow(struct series *s, const struct burst *burst)
{
	for (int i = 0; i < burst->count; i++)
		post_receive(s, lane_at(s, i), s->size);
	for (int i = 0; i < burst->count; i++) {
		link_await(s->link, 0, 1);
		compute(burst->gap);
	}
	compute(burst->compute);
	post_send(s, lane_at(s, burst->count - 1), ANSWER_SIZE);
	s->unfinished_answers++;
}

static void run_burst(struct series *s, const struct burst *burst)
{
	(s->link->side == LEADER ? lead : follow)(s, burst);
	/* A sticky series moves on at random, about when a guess at the next peer has begun to pay. */
	if (!sticky || rand_r(&s->lane_seed) % MOVE_ONE_IN == 0)
		s->next_lane = (s->next_lane + burst->count) % lane_count;
}

static void run_cycle(void *context)
{
	struct series *s = context;
	for (int i = 0; i < s->length; i++)
		run_burst(s, &s->cycle[i]);
}

static void run_halo(void *context)
{
	struct series *s = context;
	for (int i = 0; i < shape.window; i++)
		post_receive(s, lane_at(s, i), s->size);
	for (int i = 0; i < shape.window; i++)
		post_send(s, lane_at(s, i), s->size);
	link_await(s->link, shape.window, shape.window);
}

static void settle(void *context)
{
	link_poll(((struct series *)context)->link);
}

/* Returns the leader's cycles per second, and fails unless the data arrived. */
static double time_series(struct series *s, void (*cycle)(void *))
{
	struct link *link = s->link;
	if (s->size < ANSWER_SIZE)
		fail("the size must be at least %d", ANSWER_SIZE);
	s->out = filled_buffer(s->size, PATTERN);
	s->in = filled_buffer(s->size, 0);
	link->received_bytes = 0;
	/* A short warm-up would not reach every lane. */
	if (lane_count > 1)
		run_burst(s, &(struct burst){.count = lane_count});
	double rate = pair_time_rounds(link->side, &(struct transport){s, cycle, NULL, settle});
	link_await(link, s->unfinished_answers, 0);
	if (link->received_bytes != s->expected_bytes)
		fail("received %zu bytes of %zu", link->received_bytes, s->expected_bytes);
	verify_pattern(s->in, link->side == LEADER && cycle == run_cycle ? ANSWER_SIZE : s->size);
	link_barrier(link);
	free(s->out);
	free(s->in);
	return rate;
}

/* Both sides draw the same sequence. */
static void draw_cycle(struct series *s)
{
	unsigned seed = 1;
	s->length = CYCLE;
	for (int i = 0; i < CYCLE; i++) {
		struct burst burst = {1 + rand_r(&seed) % shape.window, 0, shape.compute};
		if (counts == MIXED && i % MIXED_ONE_IN)
			burst = (struct burst){.count = shape.window};
		/* Shuffles as it goes. */
		int place = rand_r(&seed) % (i + 1);
		s->cycle[i] = s->cycle[place];
		s->cycle[place] = burst;
	}
}

void bursts_time(struct link *link)
{
	struct series s = {
		.link = link, .size = shape.size, .cycle = {{shape.window, 0, shape.compute}}, .length = 1};
	if (counts != FIXED)
		draw_cycle(&s);
	lanes_connect(link);
	double rate = time_series(&s, run_cycle) * s.length;
	if (link->side == FOLLOWER)
		return;
	report_rounds(rate);
	printf("overhead %g\n", (1 / rate - shape.compute) * 1e6);
}

void bursts_time_halo(struct link *link)
{
	lanes_connect(link);
	double rate = time_series(&(struct series){.link = link, .size = shape.size}, run_halo);
	if (link->side == LEADER)
		report_rounds(rate);
}

void bursts_sweep(struct link *link)
{
	lanes_connect(link);
	for (int index = 0; *cells; index++) {
		struct series s = {.link = link, .length = 1};
		int count, gap, after, used;
		if (sscanf(cells, "%d:%zu:%d:%d%n", &count, &s.size, &gap, &after, &used) != 4 || count < 1)
			fail("%s: expected COUNT:SIZE:GAP:COMPUTE", cells);
		cells += used + (cells[used] == ',');
		s.cycle[0] = (struct burst){count, gap * 1e-6, after * 1e-6};
		double rate = time_series(&s, run_cycle);
		if (link->side == LEADER)
			printf("cell%d %g\n", index, 1e6 / rate);
	}
}
