#include "scale.h"

#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "traffic.h"

/* Matched tags are (index + 1) << TAG_SHIFT. The bits below are what a masked receive ignores. */
enum { TAG_SHIFT = 8, MARKER_TAG = 3, SEND_WINDOW = 64 };

static long count;
static uint64_t ignore;
static bool any_source;

static struct {
	sem_t start, connected;
	struct name names[];
} *crowd;

/* In bytes; `field` is "Rss:" or "Anonymous:". This avoids malloc, which it is measuring. */
static double resident(const char *field)
{
	char text[4096] = "";
	int fd = open("/proc/self/smaps_rollup", O_RDONLY);
	if (read(fd, text, sizeof(text) - 1) <= 0 || !strstr(text, field))
		fail("cannot read %s from /proc/self/smaps_rollup", field);
	close(fd);
	return atof(strstr(text, field) + strlen(field)) * 1024;
}

void scale_footprint(struct link *link)
{
	struct traffic traffic;
	double all = resident("Rss:"), private = resident("Anonymous:");
	link_connect(link);
	traffic_start(&traffic, link);
	if (link->side == LEADER) {
		printf("resident %g\n", (resident("Rss:") - all) / 1024);
		printf("private %g\n", (resident("Anonymous:") - private) / 1024);
	}
	traffic_verify(&traffic);
}

static _Noreturn void play_crowd(void)
{
	struct link link;
	struct fid_ep **endpoints = calloc(count, sizeof(*endpoints));
	sem_wait(&crowd->start);
	link_open_fabric(&link, FOLLOWER);
	link_open_domain(&link);
	for (long i = 0; i < count; i++) {
		endpoints[i] = link_open_endpoint(&link);
		link_name(&endpoints[i]->fid, &crowd->names[i]);
	}
	fi_addr_t leader = link_insert(&link, link_published_name(LEADER));
	sem_post(&crowd->connected);
	for (long i = 0; i < count; i++)
		link_greet(&link, endpoints[i], leader, false);
	sem_post(&crowd->connected);
	for (;;)
		pause();
}

void scale_init(bool peers)
{
	count = option_number("count", 1000);
	ignore = option_number("masked", 0) ? (1 << TAG_SHIFT) - 1 : 0;
	any_source = option_number("any_source", 0);
	if (!peers)
		return;
	crowd = shared_memory(sizeof(*crowd) + count * sizeof(struct name));
	sem_init(&crowd->start, true, 0);
	sem_init(&crowd->connected, true, 0);
	if (!fork_child())
		play_crowd();
}

static void connect_crowd(struct link *link)
{
	sem_post(&crowd->start);
	sem_wait(&crowd->connected);
	double memory = resident("Anonymous:"), start = now();
	for (long i = 0; i < count; i++)
		link_greet(link, link->ep, link_insert(link, &crowd->names[i]), true);
	printf("peer_time %g\n", (now() - start) / count * 1e6);
	printf("peer_memory %g\n", (resident("Anonymous:") - memory) / count);
	sem_wait(&crowd->connected);
}

/* Leaves the follower's core to the crowd. */
static void doze(void *link)
{
	link_poll(link);
	usleep(1000);
}

void scale_peers(struct link *link)
{
	struct traffic traffic;
	link_connect(link);
	traffic_start(&traffic, link);
	double alone = traffic_time(&traffic);
	if (link->side == LEADER)
		connect_crowd(link);
	pair_barrier(link->side, doze, link);
	double crowded = traffic_time(&traffic);
	if (link->side == LEADER) {
		report_rounds(crowded);
		printf("slowdown %g\n", alone / crowded);
	}
	traffic_verify(&traffic);
}

static uint64_t tag_of(long index)
{
	return (uint64_t)(index + 1) << TAG_SHIFT;
}

static void send_in_reverse(struct link *link, uint64_t *values)
{
	for (long i = count - 1; i >= 0; i--) {
		values[i] = i;
		POST(link, fi_tsend(link->ep, &values[i], sizeof(*values), NULL, link->peer,
				    tag_of(i) | (i & ignore), &values[i]));
		if (i % SEND_WINDOW == 0)
			link_poll(link);
	}
}

static void post_in_order(struct link *link, uint64_t *values)
{
	fi_addr_t source = any_source ? FI_ADDR_UNSPEC : link->peer;
	for (long i = 0; i < count; i++)
		POST(link, fi_trecv(link->ep, &values[i], sizeof(*values), NULL, source, tag_of(i),
				    ignore, &values[i]));
}

/* The leader receives. The time covers posting, sending and matching. */
void scale_match(struct link *link, bool unexpected)
{
	uint64_t marker = 0, *values = (uint64_t *)filled_buffer(count * sizeof(*values), 0xff);
	link_connect(link);
	link_greet(link, link->ep, link->peer, link->side == LEADER);
	link_barrier(link);
	if (link->side == FOLLOWER) {
		link_barrier(link);
		send_in_reverse(link, values);
		POST(link, fi_tsend(link->ep, &marker, sizeof(marker), NULL, link->peer, MARKER_TAG,
				    &marker));
		link_await(link, count + 1, 0);
		return;
	}

	double memory = resident("Anonymous:"), peak = 0, start = now();
	if (!unexpected)
		post_in_order(link, values);
	POST(link, fi_trecv(link->ep, &marker, sizeof(marker), NULL, link->peer, MARKER_TAG, 0,
			    &marker));
	link_barrier(link);
	if (unexpected) {
		link_await(link, 0, 1);
		/* The memory of a backlog goes back once it has drained. Looking is not timed. */
		start -= now();
		peak = resident("Anonymous:");
		start += now();
		post_in_order(link, values);
	}
	link_await(link, 0, count + !unexpected);
	printf("rate %g\n", count / (now() - start) / 1e6);
	printf("entry_memory %g\n", ((peak ?: resident("Anonymous:")) - memory) / count);
	for (long i = 0; i < count; i++)
		if (values[i] != (uint64_t)i)
			fail("receive %ld matched the wrong message", i);
}
