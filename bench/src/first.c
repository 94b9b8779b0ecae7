#include "first.h"

#include <string.h>

#include "samples.h"

enum { TAG = 1 };
/* For the last connection and its timers to end, so that this is not part of the next sample. */
static const double PAUSE = 1e-3;

static bool new_domain;
static struct name *server;

void first_init(void)
{
	new_domain = option_number("new_domain", 0);
	server = shared_memory(sizeof(*server));
}

static void open_domain(struct link *link)
{
	link_open_domain(link);
	link->peer = link_insert(link, server);
}

/* The request is the new endpoint's name, and the answer repeats it. */
static void ask(void *context)
{
	struct link *link = context;
	struct name name = {0}, answer = {0};
	if (link->ep)
		CHECK(fi_close(&link->ep->fid));
	if (new_domain)
		link_close_domain(link);
	compute(PAUSE);

	double start = now();
	if (new_domain)
		open_domain(link);
	link->ep = link_open_endpoint(link);
	link_name(&link->ep->fid, &name);
	POST(link, fi_trecv(link->ep, &answer, sizeof(answer), NULL, link->peer, TAG, 0, &answer));
	POST(link, fi_tsend(link->ep, &name, sizeof(name), NULL, link->peer, TAG, &name));
	link_await(link, 1, 1);
	samples_add(now() - start);
	if (memcmp(&name, &answer, sizeof(name)))
		fail("the answer is wrong");
}

static void answer(void *context)
{
	struct link *link = context;
	struct name name;
	POST(link, fi_trecv(link->ep, &name, sizeof(name), NULL, FI_ADDR_UNSPEC, TAG, 0, &name));
	link_await(link, 0, 1);
	fi_addr_t peer = link_insert(link, &name);
	POST(link, fi_tsend(link->ep, &name, sizeof(name), NULL, peer, TAG, &name));
	link_await(link, 1, 0);
}

void first_time(struct link *link)
{
	bool leads = link->side == LEADER;
	if (!leads) {
		link_open_domain(link);
		link->ep = link_open_endpoint(link);
		link_name(&link->ep->fid, server);
	}
	pair_barrier(link->side, NULL, NULL);
	if (leads)
		open_domain(link);
	pair_time_rounds(link->side, &(struct transport){link, leads ? ask : answer, NULL, link_poll});
	if (leads)
		samples_report("first");
}
