#include "traffic.h"

#include <string.h>

enum op { TAGGED, MSG, INJECT, WRITE, READ, ADD, FETCH_ADD, COMPARE_SWAP };
enum { REGION_KEY = 7 };

static enum op op;
static bool more, delivery;

uint64_t traffic_init(void)
{
	op = OPTION_CHOICE("op", "tagged", "msg", "inject", "write", "read", "add", "fetch_add",
			   "compare_swap");
	more = option_number("more", 0);
	delivery = option_number("delivery", 0);
	if (op >= ADD)
		return FI_ATOMIC | FI_RMA;
	if (op >= WRITE)
		return FI_RMA;
	return op == MSG ? FI_MSG : FI_TAGGED | FI_DIRECTED_RECV;
}

static void post_receives(struct traffic *t)
{
	struct link *link = t->link;
	for (int i = 0; i < t->in_count; i++) {
		if (op == MSG)
			POST(link, fi_recv(link->ep, t->in, t->in_size, NULL, link->peer, t));
		else
			POST(link, fi_trecv(link->ep, t->in, t->in_size, NULL, link->peer,
					    link->side, 0, t));
	}
}

static ssize_t post_message(struct traffic *t, uint64_t flags)
{
	struct link *link = t->link;
	uint64_t tag = !link->side;
	struct iovec iov = {t->out, t->out_size};
	if (op == INJECT)
		return fi_tinject(link->ep, t->out, t->out_size, link->peer, tag);
	if (op == MSG) {
		struct fi_msg msg = {.msg_iov = &iov, .iov_count = 1, .addr = link->peer, .context = t};
		return flags ? fi_sendmsg(link->ep, &msg, flags)
			     : fi_send(link->ep, t->out, t->out_size, NULL, link->peer, t);
	}
	struct fi_msg_tagged msg = {
		.msg_iov = &iov, .iov_count = 1, .addr = link->peer, .tag = tag, .context = t};
	return flags ? fi_tsendmsg(link->ep, &msg, flags)
		     : fi_tsend(link->ep, t->out, t->out_size, NULL, link->peer, tag, t);
}

static ssize_t post_one_sided(struct traffic *t, uint64_t flags)
{
	static const uint64_t one = 1;
	struct fid_ep *ep = t->link->ep;
	fi_addr_t peer = t->link->peer;
	struct iovec iov = {op == WRITE ? t->out : t->in, shape.size};
	struct fi_rma_iov target = {.len = shape.size, .key = REGION_KEY};
	struct fi_msg_rma msg = {.msg_iov = &iov, .iov_count = 1, .addr = peer,
				 .rma_iov = &target, .rma_iov_count = 1, .context = t};
	switch (op) {
	case WRITE:
		return fi_writemsg(ep, &msg, flags);
	case READ:
		return fi_readmsg(ep, &msg, flags & FI_MORE);
	case ADD: {
		struct fi_ioc operand = {(void *)&one, 1};
		struct fi_rma_ioc sum = {.count = 1, .key = REGION_KEY};
		struct fi_msg_atomic add = {.msg_iov = &operand, .iov_count = 1, .addr = peer,
					    .rma_iov = &sum, .rma_iov_count = 1,
					    .datatype = FI_UINT64, .op = FI_SUM, .context = t};
		return fi_atomicmsg(ep, &add, flags);
	}
	case FETCH_ADD:
		return fi_fetch_atomic(ep, &one, 1, NULL, t->in, NULL, peer, 0, REGION_KEY,
				       FI_UINT64, FI_SUM, t);
	default: {
		static const uint64_t zero = 0;
		return fi_compare_atomic(ep, t->out, 1, NULL, &zero, NULL, t->in, NULL, peer, 0,
					 REGION_KEY, FI_UINT64, FI_CSWAP, t);
	}
	}
}

static void post_window(struct traffic *t)
{
	for (int i = 1; i <= t->out_count; i++) {
		bool last = i == t->out_count;
		uint64_t flags = more && !last ? FI_MORE : 0;
		/* Nothing else tells a one-sided round that its data has arrived. */
		if (delivery || (last && op >= WRITE))
			flags |= FI_DELIVERY_COMPLETE;
		if (last)
			pair_mark_last_message();
		POST(t->link, op >= WRITE ? post_one_sided(t, flags) : post_message(t, flags));
	}
}

static int transmit_completions(const struct traffic *t)
{
	return op == INJECT ? 0 : t->out_count;
}

/* Two rounds of receives stay posted, and they are replaced while the messages travel. */
static void message_round(void *context)
{
	struct traffic *t = context;
	if (t->link->side == FOLLOWER)
		link_await(t->link, 0, t->in_count);
	post_window(t);
	post_receives(t);
	link_await(t->link, transmit_completions(t), t->link->side == LEADER ? t->in_count : 0);
	t->rounds++;
}

static void one_sided_round(void *context)
{
	struct traffic *t = context;
	if (t->link->side == FOLLOWER) {
		link_poll(t->link);
		return;
	}
	post_window(t);
	link_await(t->link, t->out_count, 0);
}

static void burst(void *context)
{
	struct traffic *t = context;
	if (t->link->side == LEADER) {
		post_window(t);
		return;
	}
	post_receives(t);
	link_await(t->link, 0, t->in_count);
	t->rounds++;
}

static void settle(void *context)
{
	link_poll(((struct traffic *)context)->link);
}

void traffic_start(struct traffic *t, struct link *link)
{
	bool leads = link->side == LEADER;
	*t = (struct traffic){
		.link = link,
		.out_size = leads ? shape.size : shape.reply_size,
		.in_size = leads && op < WRITE ? shape.reply_size : shape.size,
		.out_count = leads ? shape.window : shape.replies,
		.in_count = leads ? shape.replies : shape.window,
	};
	t->out = filled_buffer(t->out_size, PATTERN);
	t->in = filled_buffer(t->in_size, !leads && op == READ ? PATTERN : 0);
	if (op < WRITE) {
		post_receives(t);
		link_barrier(link);
		message_round(t);
	} else if (!leads) {
		struct fid_mr *region;
		CHECK(fi_mr_reg(link->domain, t->in, t->in_size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
				REGION_KEY, 0, &region, NULL));
	}
	link_barrier(link);
}

double traffic_time(struct traffic *t)
{
	struct transport transport = {t, op < WRITE ? message_round : one_sided_round, burst, settle};
	return (op < WRITE ? pair_time_rounds : pair_time_one_sided)(t->link->side, &transport);
}

void traffic_time_held(struct traffic *t, bool spin)
{
	pair_time_held(t->link->side, &(struct transport){t, NULL, burst, settle}, spin);
}

void traffic_verify(struct traffic *t)
{
	bool leads = t->link->side == LEADER;
	if (op < WRITE && t->link->received_bytes != t->rounds * t->in_count * t->in_size)
		fail("received %zu bytes in %ld rounds", t->link->received_bytes, t->rounds);
	if (op == ADD || op == FETCH_ADD) {
		uint64_t sum;
		memcpy(&sum, t->in, sizeof(sum));
		if (!leads && (!sum || sum % shape.window))
			fail("the target's sum is wrong");
	} else if (op < WRITE || leads == (op == READ)) {
		verify_pattern(t->in, t->in_size);
	}
}
