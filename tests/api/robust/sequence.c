/* Seeded random sequences of calls, with work outstanding. A buffer that the provider has given
 * back is poisoned, and must stay untouched. */
#include <sanitizer/asan_interface.h>

#include "plain.h"
#include "transfer.h"
#include "usage.h"

#define STEPS 600
#define KEYS 3
#define LONGEST (512 * KIB)
#define REGION (2 * LONGEST)
/* Every buffer in use holds only LIVE, so any other byte was read from one that was given back. */
#define LIVE 0x5a
#define RETIRED 0xd3

enum kind { FABRIC, DOMAIN, EQ, CQ, CNTR, AV, MR, SRX, PEP, EP, KINDS };

struct object {
	enum kind kind;
	void *fid; /* NULL once it is closed */
	struct object *parent, *av;
	struct fi_info *info;
};

struct buffer {
	uint8_t *bytes;
	size_t len;
	struct object *owner;
	bool retired, completed;
};

static struct world {
	struct object objects[8 * STEPS];
	struct buffer buffers[8 * STEPS];
	struct {
		struct fi_info *info;
		struct object *pep;
	} requests[8 * STEPS];
	union address names[STEPS];
	int strangers[STEPS];
	size_t object_count, buffer_count, request_count, name_count, stranger_count;
	/* How much of the regions with each key has been aimed at. */
	size_t used[KEYS];
} world;

static struct fi_info *infos[4];
static uint64_t state;
static struct {
	long connected, transferred, failed, busy;
} seen;

static size_t below(size_t limit)
{
	return next_random(&state) % limit;
}

static bool rarely(void)
{
	return !below(16);
}

static struct buffer *lend(struct object *owner, size_t len)
{
	struct buffer *buffer = &world.buffers[world.buffer_count++];

	*buffer = (struct buffer){ memset(zeroed(len), LIVE, len), len, owner, false, false };
	return buffer;
}

static bool holds_only(const struct buffer *buffer, uint8_t byte)
{
	return buffer->bytes[0] == byte && !memcmp(buffer->bytes, buffer->bytes + 1, buffer->len - 1);
}

static void retire(struct buffer *buffer)
{
	if (buffer->retired)
		return;
	CHECK(holds_only(buffer, LIVE));
	memset(buffer->bytes, RETIRED, buffer->len);
	ASAN_POISON_MEMORY_REGION(buffer->bytes, buffer->len);
	buffer->retired = true;
}

/* An open object of a kind; if `parent` is given, nearly always one of its children. */
static struct object *pick(enum kind kind, struct object *parent)
{
	struct object *choice = NULL;
	size_t candidates = 0;

	if (!below(64))
		parent = NULL;
	for (struct object *o = world.objects; o < world.objects + world.object_count; o++) {
		if (o->fid && o->kind == kind && (!parent || o->parent == parent) && !below(++candidates))
			choice = o;
	}
	return choice;
}

static struct object *add(enum kind kind, struct object *parent, struct fi_info *info)
{
	struct object *o = &world.objects[world.object_count++];

	CHECK(world.object_count <= COUNT(world.objects));
	*o = (struct object){ .kind = kind, .parent = parent, .info = info };
	return o;
}

static struct object *any(enum kind kind, struct object *parent);

static struct object *create(enum kind kind, struct object *parent)
{
	const enum fi_wait_obj wait = below(2) ? FI_WAIT_FD : FI_WAIT_NONE;
	bool in_fabric = kind == DOMAIN || kind == EQ || kind == PEP;
	struct object *o;

	if (!parent && kind != FABRIC)
		parent = any(in_fabric ? FABRIC : DOMAIN, NULL);
	o = add(kind, parent, kind == PEP ? infos[0] : kind <= DOMAIN ? infos[below(COUNT(infos))] : parent->info);
	void *p = parent ? parent->fid : NULL, *out = &o->fid;

	switch (kind) {
	case FABRIC: OK(fi_fabric(o->info->fabric_attr, out, o)); break;
	case DOMAIN: OK(fi_domain(p, o->info, out, o)); break;
	case EQ: OK(fi_eq_open(p, &(struct fi_eq_attr){ .wait_obj = wait }, out, o)); break;
	case CQ: OK(fi_cq_open(p, &(struct fi_cq_attr){ .size = 4, .wait_obj = wait }, out, o)); break;
	case CNTR: OK(fi_cntr_open(p, &(struct fi_cntr_attr){ .wait_obj = wait }, out, o)); break;
	case AV: OK(fi_av_open(p, &(struct fi_av_attr){ .type = FI_AV_TABLE }, out, o)); break;
	case SRX: OK(fi_srx_context(p, o->info->rx_attr, out, o)); break;
	case PEP: OK(fi_passive_ep(p, o->info, out, o)); break;
	case EP: OK(fi_endpoint(p, o->info, out, o)); break;
	default:
		if (fi_mr_reg(p, lend(o, REGION)->bytes, REGION, FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
			      below(KEYS), 0, out, o))
			retire(&world.buffers[world.buffer_count - 1]);
	}
	return o;
}

static struct object *any(enum kind kind, struct object *parent)
{
	return pick(kind, parent) ?: create(kind, parent);
}

static bool is_rdm(const struct object *o)
{
	return o->info->ep_attr->type == FI_EP_RDM;
}

static void publish(struct object *o)
{
	size_t len = sizeof world.names[0];

	if (!fi_getname(o->fid, &world.names[world.name_count], &len))
		world.name_count++;
}

/* Recent names are more likely to be alive. */
static union address *some_name(void)
{
	return &world.names[world.name_count - 1 - below(world.name_count < 4 ? world.name_count : 4)];
}

/* Any of the steps may be left out, refused, or repeated later. */
static void set_up(struct object *ep)
{
	struct object *domain = ep->parent, *av;

	if (is_rdm(ep) && !rarely() && !fi_ep_bind(ep->fid, (av = any(AV, domain))->fid, 0))
		ep->av = av;
	if (!is_rdm(ep) && !rarely())
		fi_ep_bind(ep->fid, any(EQ, domain->parent)->fid, 0);
	if (!rarely())
		fi_ep_bind(ep->fid, any(CQ, domain)->fid, FI_TRANSMIT);
	if (!rarely())
		fi_ep_bind(ep->fid, any(CQ, domain)->fid, FI_RECV);
	if (!below(4))
		fi_ep_bind(ep->fid, any(CNTR, domain)->fid, FI_SEND | FI_RECV | FI_REMOTE_WRITE);
	if (rarely())
		fi_ep_bind(ep->fid, any(SRX, domain)->fid, 0);
	if (rarely() || fi_enable(ep->fid))
		return;
	if (is_rdm(ep))
		publish(ep);
}

static void open_something(void)
{
	create(below(KINDS), NULL);
}

static void open_region(void)
{
	create(MR, NULL);
}

static void open_endpoint(void)
{
	struct object *ep = below(4) ? create(EP, NULL) : any(EP, NULL);

	set_up(ep);
	if (!is_rdm(ep) && world.name_count && !rarely())
		fi_connect(ep->fid, some_name(), "data", below(5));
}

static void start_listening(void)
{
	struct object *pep = any(PEP, NULL);

	if (!rarely())
		fi_pep_bind(pep->fid, any(EQ, pep->parent)->fid, 0);
	fi_listen(pep->fid);
	publish(pep);
}

static void answer(size_t i)
{
	struct object *pep = world.requests[i].pep, *domain = pick(DOMAIN, pep->parent), *ep;
	struct fi_info *info = world.requests[i].info;

	if (!below(4) || !domain || is_rdm(domain)) {
		if (pep->fid)
			fi_reject(pep->fid, info->handle, "no", 2);
		return;
	}
	ep = add(EP, domain, infos[0]);
	if (fi_endpoint(domain->fid, info, (struct fid_ep **)&ep->fid, ep))
		return;
	set_up(ep);
	if (!rarely())
		fi_accept(ep->fid, "yes", 3);
}

static void answer_again(void)
{
	if (world.request_count)
		answer(below(world.request_count));
}

static void read_events(void)
{
	struct object *eq = pick(EQ, NULL);
	struct event event;

	while (eq && !rarely() && eq_poll(eq->fid, &event)) {
		/* An event must not outlive the object that it points to. */
		struct object *about = event.fid->context;

		CHECK(about->fid == event.fid);
		seen.connected += event.type == FI_CONNECTED;
		if (event.type != FI_CONNREQ)
			continue;
		world.requests[world.request_count].info = event.info;
		world.requests[world.request_count++].pep = about;
		if (!rarely())
			answer(world.request_count - 1);
	}
}

static void read_completions(void)
{
	struct object *cq = pick(CQ, NULL);
	struct completion done;

	while (cq && !rarely() && cq_poll(cq->fid, &done)) {
		struct buffer *buffer = done.context;

		++*(done.err ? &seen.failed : &seen.transferred);
		if (!buffer)
			continue;
		CHECK(!buffer->completed);
		buffer->completed = true;
		retire(buffer);
	}
}

static void post_something(void)
{
	const uint64_t levels[] = { 0, 0, FI_MORE, FI_FENCE, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };
	struct object *ep = pick(rarely() ? SRX : EP, NULL);
	enum verb verb = below(TRECV + 1);
	fi_addr_t peer = FI_ADDR_UNSPEC;
	size_t len, key, offset = 0;
	struct buffer *buffer;

	if (!ep)
		return;
	if (verb < RECV && ep->av && ep->av->fid && world.name_count)
		fi_av_insert(ep->av->fid, some_name(), 1, &peer, 0, NULL);
	/* Adding would change the region's bytes. */
	verb = verb == ADD ? WRITE : verb;
	len = verb == FETCH ? 8 : LONGEST >> below(20);
	key = below(KEYS);
	/* Accesses through two engines are not ordered, so each gets bytes of its own. */
	if (verb == WRITE || verb == READ || verb == FETCH) {
		offset = world.used[key];
		while (len > 8 && offset + 2 * len > REGION)
			len /= 2;
		world.used[key] += (len + 7) / 8 * 8;
	}
	buffer = lend(ep, len);
	if (transfer(ep->fid, peer, TRANSFER(verb, buffer->bytes, buffer->len, .context = buffer,
					     .key = key, .offset = offset, .tag = below(2),
					     .flags = verb < RECV ? levels[below(COUNT(levels))] : 0))) {
		buffer->completed = true;
		retire(buffer);
	}
}

static void disturb(void)
{
	struct object *ep = pick(EP, NULL);
	fi_addr_t index = below(4);

	if (!ep)
		return;
	if (below(2) && world.buffer_count)
		fi_cancel(ep->fid, &world.buffers[world.buffer_count - 1 - below(world.buffer_count) % 8]);
	else if (ep->av && ep->av->fid)
		fi_av_remove(ep->av->fid, &index, 1, 0);
	else
		fi_shutdown(ep->fid, 0);
}

static void begin_a_handshake(void)
{
	struct hello hello = hello_new(HELLO_REQUEST, 7000);
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	world.strangers[world.stranger_count++] = fd;
	if (world.name_count && !connect(fd, &some_name()->sa, sizeof(struct sockaddr_in)))
		send(fd, &hello, sizeof hello - below(2), MSG_NOSIGNAL);
}

static bool try_to_close(struct object *o)
{
	int ret = fi_close(o->fid);

	seen.busy += ret == -FI_EBUSY;
	if (ret == -FI_EBUSY)
		return false;
	OK(ret);
	o->fid = NULL;
	for (size_t i = 0; i < world.object_count; i++)
		CHECK(!world.objects[i].fid || (world.objects[i].parent != o && world.objects[i].av != o));
	for (size_t i = 0; i < world.buffer_count; i++) {
		if (world.buffers[i].owner == o)
			retire(&world.buffers[i]);
	}
	return true;
}

static void close_something(void)
{
	struct object *o = pick(below(3) ? below(KINDS) : EP, NULL);

	if (o)
		try_to_close(o);
}

static void close_everything(void)
{
	for (bool left = true; left;) {
		size_t first = below(world.object_count);
		bool closed = left = false;

		for (size_t i = 0; i < world.object_count; i++) {
			struct object *o = &world.objects[(first + i) % world.object_count];

			if (o->fid)
				*(try_to_close(o) ? &closed : &left) = true;
		}
		CHECK(closed || !left);
	}
	for (struct buffer *buffer = world.buffers; world.buffer_count--; buffer++) {
		ASAN_UNPOISON_MEMORY_REGION(buffer->bytes, buffer->len);
		CHECK(holds_only(buffer, RETIRED));
		free(buffer->bytes);
	}
	while (world.request_count--)
		fi_freeinfo(world.requests[world.request_count].info);
	while (world.stranger_count--)
		close(world.strangers[world.stranger_count]);
	memset(&world, 0, sizeof world);
}

static void run_sequences(int count, bool auto_progress)
{
	static const struct {
		void (*act)(void);
		size_t weight;
	} actions[] = {
		{ open_something, 2 }, { open_region, 2 }, { open_endpoint, 6 }, { start_listening, 2 },
		{ answer_again, 1 }, { read_events, 20 }, { read_completions, 24 }, { post_something, 32 },
		{ disturb, 3 }, { begin_a_handshake, 1 }, { close_something, 7 },
	};
	int fds = count_fds();

	setenv("FI_TCP_LINGER", "5", 1);
	setenv("FI_TCP_CONNECT_TIMEOUT", "5", 1);
	setenv("FI_TCP_UNEXPECTED_BYTES", "1048576", 1);
	for (size_t i = 0; i < COUNT(infos); i++) {
		struct node node;

		node_open(&node, OPTS(.type = i < 2 ? FI_EP_MSG : FI_EP_RDM, .caps = FI_TAGGED | FI_ATOMIC,
				      .threading = i % 2 ? FI_THREAD_COMPLETION : FI_THREAD_SAFE,
				      .auto_progress = auto_progress));
		infos[i] = fi_dupinfo(node.info);
		node_close(&node);
	}
	for (long seed = option_value("TEST_SEED", 1); count--; seed++) {
		fprintf(stderr, "seed %ld\n", state = seed);
		for (int step = 0; step < STEPS; step++) {
			size_t i = 0;

			for (size_t roll = below(100); roll >= actions[i].weight; i++)
				roll -= actions[i].weight;
			actions[i].act();
		}
		close_everything();
		CHECK_EQ(count_fds(), fds);
	}
	fprintf(stderr, "%ld connected, %ld transferred, %ld failed, %ld busy\n", seen.connected,
		seen.transferred, seen.failed, seen.busy);
	CHECK(seen.connected > 10 && seen.transferred > 100 && seen.failed > 10 && seen.busy > 10);
	for (size_t i = 0; i < COUNT(infos); i++)
		fi_freeinfo(infos[i]);
}

TEST(with_manual_progress)
{
	run_sequences(40, false);
}

TEST(with_automatic_progress)
{
	run_sequences(40, true);
}

TEST(many_with_manual_progress, .full = true, .timeout = 900)
{
	run_sequences(1000, false);
}

TEST(many_with_automatic_progress, .full = true, .timeout = 900)
{
	run_sequences(1000, true);
}
