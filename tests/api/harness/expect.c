/* Driving progress, and waiting for completions and events. */
#include "internal.h"

#include <sched.h>

#define WAIT_LIMIT_MS 30000

union cm_entry {
	struct fi_eq_cm_entry cm;
	uint8_t bytes[sizeof(struct fi_eq_cm_entry) + 256];
};

void drive(void)
{
	for (struct node *node = open_nodes; node; node = node->next) {
		union cm_entry entry;
		uint32_t type;

		if (node->paused)
			continue;
		if (node->eq)
			fi_eq_read(node->eq, &type, &entry, sizeof entry, FI_PEEK);
		if (node->txcq)
			fi_cq_read(node->txcq, NULL, 0);
	}
}

void drive_ms(int ms)
{
	/* Counting turns as well keeps the wait meaningful on a loaded machine. */
	int64_t end = now_ms() + ms;

	for (int turns = 0; turns < 10 || now_ms() < end; turns++) {
		drive();
		usleep(500);
	}
}

void wait_turn(struct waiter *waiter, const char *at, const char *what)
{
	if (!waiter->turns++)
		waiter->start = now_ms();
	else if (now_ms() - waiter->start > WAIT_LIMIT_MS)
		fail_at(at, "timed out waiting for %s", what);
	if (waiter->turns > 20)
		usleep(waiter->turns > 500 ? 1000 : 50);
	drive();
}

bool cq_poll(struct fid_cq *cq, struct completion *out)
{
	/* Every other format is a prefix of the tagged one. */
	struct fi_cq_tagged_entry entry = { 0 };
	struct fi_cq_err_entry error = { 0 };
	fi_addr_t source = FI_ADDR_NOTAVAIL;
	ssize_t ret = fi_cq_readfrom(cq, &entry, 1, &source);

	if (ret == -FI_EAGAIN)
		return false;
	if (ret == -FI_EAVAIL) {
		CHECK_EQ(fi_cq_readerr(cq, &error, 0), 1);
		CHECK(error.err > 0);
		memcpy(&entry, &error, sizeof entry);
	} else {
		CHECK_EQ(ret, 1);
	}
	*out = (struct completion){ .context = entry.op_context, .flags = entry.flags,
				    .data = entry.data, .tag = entry.tag, .len = entry.len,
				    .olen = error.olen, .buf = entry.buf, .source = source,
				    .err = error.err };
	return true;
}

struct completion cq_next_at(const char *at, struct fid_cq *cq)
{
	struct completion done;

	UNTIL_AT(at, cq_poll(cq, &done));
	return done;
}

struct completion expect_at(const char *at, struct fid_cq *cq, void *context, int err)
{
	struct completion done = cq_next_at(at, cq);

	if (done.context != context || done.err != err)
		fail_at(at, "completion of %p with error %d (%s), not of %p with error %d",
			done.context, done.err, fi_strerror(done.err), context, err);
	return done;
}

void expect_none_at(const char *at, struct fid_cq *cq)
{
	struct completion done;

	drive_ms(30);
	if (cq_poll(cq, &done))
		fail_at(at, "unexpected completion of %p with error %d", done.context, done.err);
}

bool eq_poll(struct fid_eq *eq, struct event *out)
{
	union cm_entry entry = { 0 };
	ssize_t ret;

	*out = (struct event){ 0 };
	ret = fi_eq_read(eq, &out->type, &entry, sizeof entry, 0);
	if (ret == -FI_EAGAIN)
		return false;
	if (ret == -FI_EAVAIL) {
		struct fi_eq_err_entry error = { .err_data = out->data,
						 .err_data_size = sizeof out->data };

		CHECK(fi_eq_readerr(eq, &error, 0) > 0);
		CHECK(error.err > 0);
		out->type = 0;
		out->err = error.err;
		out->fid = error.fid;
		out->len = error.err_data_size;
		return true;
	}
	CHECK(ret >= (ssize_t)sizeof entry.cm);
	out->fid = entry.cm.fid;
	out->info = entry.cm.info;
	out->len = ret - sizeof entry.cm;
	memcpy(out->data, entry.bytes + sizeof entry.cm, out->len);
	return true;
}

struct event expect_event_at(const char *at, struct fid_eq *eq, uint32_t type, int err)
{
	struct event event;

	UNTIL_AT(at, eq_poll(eq, &event));
	if (event.type != type || event.err != err)
		fail_at(at, "event %u with error %d (%s), not event %u with error %d", event.type,
			event.err, fi_strerror(event.err), type, err);
	return event;
}

void ping_at(const char *at, struct node *from, struct node *to)
{
	static uint64_t seed;
	char sent[200], got[sizeof sent];

	fill(sent, sizeof sent, ++seed);
	POST(fi_recv(to->ep, got, sizeof got, NULL, FI_ADDR_UNSPEC, got));
	POST(fi_send(from->ep, sent, sizeof sent, NULL, from->peer, sent));
	expect_at(at, from->txcq, sent, 0);
	if (expect_at(at, to->rxcq, got, 0).len != sizeof got || !filled(got, sizeof got, seed))
		fail_at(at, "the message arrived damaged");
}
