/* A mesh of workers exchanges checked traffic while some are killed and restarted.
 *
 * A worker's life number changes whenever it is about to be killed. A stream is what one life
 * sends to another. It opens with a greeting, which may fail while the old connection is found
 * dead. From then on nothing in it may fail, or arrive damaged, twice or out of order, for as long
 * as both lives last, whatever resets, NAT and a failing card do.
 * At each checkpoint all that was sent must have arrived. */
#include <fcntl.h>
#include <sys/mman.h>

#include "network.h"
#include "rank.h"
#include "usage.h"

#include "../../../include/rdma/fi_ext_tcp.h"

#define MAX_WORKERS 16
#define WINDOW 16
#define RECEIVES 16
#define LARGEST (256 * KIB)
/* A dead worker's completed write still arrives, so its next lives write elsewhere. */
#define PLACES (4 * MAX_WORKERS)
#define GREETING UINT64_MAX

struct stream {
	_Atomic uint64_t from_life, to_life, count;
};

/* Shared by all processes. */
static struct ledger {
	int workers, hosts, pause_ms;
	uint64_t seed;
	_Atomic int checkpoint; /* odd: stop sending */
	_Atomic bool over, was_layered;
	_Atomic unsigned stuck; /* a bit for each worker that should describe itself */
	_Atomic uint64_t messages, failures, gaps, kills;
	struct {
		_Atomic uint64_t life;
		_Atomic int quiet_at;
		_Atomic int64_t heap;
		struct stream sent[MAX_WORKERS], received[MAX_WORKERS];
	} worker[MAX_WORKERS];
} *ledger;

struct message {
	uint64_t from, from_life, to_life, number, len;
	char payload[];
};

struct operation {
	enum { IDLE, GREETS, SENDS, WRITES, READS } doing;
	int to;
	uint64_t to_life, seed;
	size_t len;
	struct message *buf;
};

/* One worker's own state. */
static struct {
	struct node node;
	int index;
	uint64_t life, random;
	struct operation operations[WINDOW];
	struct {
		fi_addr_t address;
		uint64_t greeted_life;
		bool greeting, accessing;
	} others[MAX_WORKERS];
} self;

static void map_ledger(void)
{
	int fd = open("/dev/shm/ledger", O_RDWR | O_CREAT, 0600);

	CHECK(fd >= 0 && !ftruncate(fd, sizeof *ledger));
	ledger = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	CHECK(ledger != MAP_FAILED);
	close(fd);
}

static int host_of(int worker)
{
	return 1 + worker % ledger->hosts;
}

static const char *address_text(int worker)
{
	return ledger->hosts ? host_address(host_of(worker)) : "127.0.0.1";
}

static uint64_t seed_of(const struct message *message)
{
	return message->from << 56 ^ message->from_life << 40 ^ message->number;
}

static uint64_t *count_in(struct stream *stream, uint64_t from_life, uint64_t to_life)
{
	if (stream->from_life != from_life || stream->to_life != to_life) {
		stream->count = 0;
		stream->from_life = from_life;
		stream->to_life = to_life;
	}
	return (uint64_t *)&stream->count;
}

static ssize_t start(struct operation *op, enum verb verb, size_t len, uint64_t flags)
{
	ssize_t ret = transfer(self.node.ep, self.others[op->to].address,
			       TRANSFER(verb, op->buf, len, .context = op, .flags = flags, .key = 1,
					.offset = (self.life * MAX_WORKERS + self.index) % PLACES * LARGEST));

	CHECK(!ret || ret == -FI_EAGAIN);
	return ret;
}

static void start_something(struct operation *op)
{
	const uint64_t levels[] = { 0, 0, FI_MORE, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };
	uint64_t roll = next_random(&self.random), *sent;
	int to = roll % ledger->workers;
	uint64_t life = ledger->worker[to].life;
	size_t len = 1 + next_random(&self.random) % ((LARGEST - sizeof *op->buf) >> (roll >> 8) % 16);

	if (self.others[to].greeting)
		return;
	*op = (struct operation){ .to = to, .to_life = life, .buf = op->buf, .len = len, .seed = roll };
	*op->buf = (struct message){ self.index, self.life, life, GREETING, 0 };
	if (self.others[to].greeted_life != life) {
		if (!start(op, TSEND, sizeof *op->buf, FI_DELIVERY_COMPLETE))
			op->doing = GREETS;
		self.others[to].greeting = op->doing;
	} else if ((roll >> 16) % 8 == 0 && !self.others[to].accessing) {
		fill(op->buf, len, op->seed);
		if (!start(op, WRITE, len, 0))
			op->doing = WRITES;
		self.others[to].accessing = op->doing;
	} else {
		sent = count_in(&ledger->worker[self.index].sent[to], self.life, life);
		op->buf->number = *sent;
		op->buf->len = len;
		fill(op->buf->payload, len, seed_of(op->buf));
		if (!start(op, TSEND, sizeof *op->buf + len, levels[(roll >> 24) % COUNT(levels)])) {
			op->doing = SENDS;
			++*sent;
		}
	}
}

static void finish(struct operation *op, int err)
{
	int did = op->doing;
	bool alive = ledger->worker[op->to].life == op->to_life;

	CHECK(did != IDLE);
	op->doing = IDLE;
	ledger->failures += err != 0;
	if (err && alive && did != GREETS)
		FAIL("worker %d to %d: %s", self.index, op->to, fi_strerror(err));
	if (did == GREETS) {
		self.others[op->to].greeting = false;
		if (!err)
			self.others[op->to].greeted_life = op->to_life;
	} else if (did == WRITES && !err) {
		memset(op->buf, 0, op->len);
		OK(start(op, READ, op->len, 0));
		op->doing = READS;
	} else if (did != SENDS) {
		CHECK(!alive || filled(op->buf, op->len, op->seed));
		self.others[op->to].accessing = false;
	}
}

static void check_message(const struct message *message, const struct completion *done)
{
	uint64_t *received;

	CHECK_EQ(done->len, sizeof *message + message->len);
	CHECK_EQ(done->source, self.others[message->from].address);
	CHECK(filled(message->payload, message->len, seed_of(message)));
	if (message->number == GREETING || message->to_life != self.life ||
	    message->from_life < ledger->worker[self.index].received[message->from].from_life)
		return;
	received = count_in(&ledger->worker[self.index].received[message->from], message->from_life, self.life);
	/* A sender's death may take a message that was waiting for its receive, and spare the next. */
	if (message->from_life == ledger->worker[message->from].life)
		CHECK_EQ(message->number, *received);
	CHECK(message->number >= *received);
	*received = message->number + 1;
	ledger->messages++;
}

static bool take_completions(void)
{
	struct completion done;
	bool any = false;

	for (; cq_poll(self.node.txcq, &done); any = true) {
		if (done.context)
			finish(done.context, done.err);
		else /* Each worker may have completed something that a killed one never got. */
			CHECK(done.err && ++ledger->gaps <= ledger->kills * ledger->workers);
	}
	for (int i = 0; i < RECEIVES && cq_poll(self.node.rxcq, &done); i++, any = true) {
		/* A receive fails with its sender; a message lost that way shows at a checkpoint. */
		if (!done.err)
			check_message(done.context, &done);
		post(&self.node, TRECV, done.context, LARGEST);
	}
	return any;
}

static void describe_operations(void)
{
	for (struct operation *op = self.operations; op < self.operations + WINDOW; op++) {
		if (op->doing != IDLE)
			fprintf(stderr, "worker %d has kind %d of %zu bytes under way to worker %d%s\n",
				self.index, op->doing, op->len, op->to,
				op->to_life == ledger->worker[op->to].life ? "" : ", who was killed");
	}
}

/* Notes a peer that is reached over several encrypted streams on both cards. */
static void look_for_layers(void)
{
	struct fi_tcp_peer_stats_v2 peers[MAX_WORKERS];
	struct fi_tcp_stats_ops_v2 *ops;
	ssize_t count;

	OK(fi_open_ops(&self.node.ep->fid, FI_TCP_STATS_OPS_V2, 0, (void **)&ops, NULL));
	count = ops->peers(&self.node.ep->fid, peers, COUNT(peers));
	for (ssize_t i = 0; i < count && i < MAX_WORKERS; i++) {
		if (peers[i].streams >= 3 && peers[i].cards == 2 && *peers[i].cipher)
			ledger->was_layered = true;
	}
}

static void work(void)
{
	while (!ledger->over) {
		int checkpoint = ledger->checkpoint, outstanding = 0;
		bool busy = take_completions();

		for (struct operation *op = self.operations; op < self.operations + COUNT(self.operations); op++) {
			if (op->doing == IDLE && checkpoint % 2 == 0)
				start_something(op);
			outstanding += op->doing != IDLE;
		}
		if (!outstanding && checkpoint % 2) {
			ledger->worker[self.index].heap = heap_bytes();
			ledger->worker[self.index].quiet_at = checkpoint;
		}
		if (!ledger->was_layered && getenv("FI_TCP_ENCRYPT"))
			look_for_layers();
		if (ledger->stuck >> self.index & 1) {
			describe_operations();
			pause();
		}
		sleep_ms(busy ? ledger->pause_ms : 1);
	}
}

static void worker(struct peer *parent)
{
	char *memory = zeroed((PLACES + RECEIVES + COUNT(self.operations)) * LARGEST), *next = memory;

	map_ledger();
	self.index = parent->arg;
	self.life = ledger->worker[self.index].life;
	self.random = ledger->seed << 32 ^ self.life << 8 ^ self.index;
	if (ledger->hosts)
		host_enter(host_of(self.index));
	/* Some workers have too little budget for their traffic, and some a progress thread. */
	if (self.index % 2)
		setenv("FI_TCP_UNEXPECTED_BYTES", "262144", 1);
	/* The pool keeps up to a quarter of the budget, and filling that must not look like a leak. */
	if (self.index == 0)
		setenv("FI_TCP_UNEXPECTED_BYTES", "8388608", 1);
	node_open(&self.node, OPTS(.host = address_text(self.index), .port = 7000 + self.index,
				   .auto_progress = self.index % 3 == 0, .no_enable = true));
	node_mr(&self.node, next, PLACES * LARGEST, 1);
	next += PLACES * LARGEST;
	for (int i = 0; i < ledger->workers; i++) {
		union address address = address_of(address_text(i), 7000 + i);

		self.others[i].address = node_insert(&self.node, &address);
	}
	OK(fi_enable(self.node.ep));
	for (int i = 0; i < RECEIVES; i++, next += LARGEST)
		post(&self.node, TRECV, next, LARGEST);
	for (size_t i = 0; i < COUNT(self.operations); i++, next += LARGEST)
		self.operations[i].buf = (struct message *)next;
	peer_signal(parent);
	work();
	node_close(&self.node);
	free(memory);
}

/* ---- The case itself ---- */

static struct peer workers[MAX_WORKERS];

static void launch(int index)
{
	workers[index] = peer_start(worker, .arg = index);
	peer_await(&workers[index]);
}

static void mesh_open(int count, int hosts, int pause_ms)
{
	map_ledger();
	*ledger = (struct ledger){ count, hosts, pause_ms, .seed = option_value("TEST_SEED", 1) };
	if (hosts)
		network_open(hosts);
	if (getenv("FI_TCP_IFACE"))
		network_add_cards(hosts);
	for (int i = 0; i < count; i++)
		ledger->worker[i].life = 1;
	for (int i = 0; i < count; i++)
		launch(i);
}

static void restart(int index, int down_ms)
{
	/* It must not acknowledge a greeting that is meant for its next life. */
	peer_stop(&workers[index]);
	ledger->worker[index].life++;
	ledger->kills++;
	peer_kill(&workers[index]);
	sleep_ms(down_ms);
	launch(index);
}

static uint64_t current(const struct stream *stream, int from, int to)
{
	bool lives = stream->from_life == ledger->worker[from].life && stream->to_life == ledger->worker[to].life;

	return lives ? stream->count : 0;
}

static void give_up(const char *what, int from, int to)
{
	ledger->stuck = 1 << from | 1 << to;
	sleep_ms(1000);
	if (ledger->hosts)
		shell("ip -all netns exec ss -tnoH '( sport %d or dport %d or sport %d or dport %d )' >&2",
		      7000 + from, 7000 + from, 7000 + to, 7000 + to);
	FAIL("from worker %d to %d, timed out waiting for %s", from, to, what);
}

#define AWAIT(cond, from, to)                                                              \
	for (int64_t start_ = now_ms(); !(cond); usleep(500))                              \
		if (now_ms() - start_ > 30000)                                             \
	give_up(#cond, from, to)

static void await_traffic(int from, int to)
{
	AWAIT(current(&ledger->worker[to].received[from], from, to), from, to);
}

static void checkpoint(void)
{
	int number;

	for (int i = 0; i < ledger->workers * ledger->workers; i++)
		await_traffic(i / ledger->workers, i % ledger->workers);
	number = ++ledger->checkpoint;
	for (int from = 0; from < ledger->workers; from++) {
		AWAIT(ledger->worker[from].quiet_at == number, from, from);
		for (int to = 0; to < ledger->workers; to++)
			AWAIT(current(&ledger->worker[to].received[from], from, to) ==
			      current(&ledger->worker[from].sent[to], from, to), from, to);
	}
}

static void mesh_close(void)
{
	checkpoint();
	ledger->over = true;
	for (int i = 0; i < ledger->workers; i++)
		peer_finish(&workers[i]);
	fprintf(stderr, "%lu messages checked; %lu operations failed with their peer\n",
		ledger->messages, ledger->failures);
}

TEST(a_peer_is_killed_and_restarted_a_hundred_times, .timeout = 300)
{
	uint64_t state = option_value("TEST_SEED", 1);

	mesh_open(3, 0, 1);
	for (int i = 0; i < 100; i++) {
		if (next_random(&state) % 2) {
			await_traffic(0, 1);
			await_traffic(1, 2);
		}
		usleep(next_random(&state) % 5000);
		restart(1, next_random(&state) % 3);
	}
	mesh_close();
}

/* From now on, the connections that a host opens come from another address. */
static void masquerade(int host)
{
	shell("ip netns exec host%d sh -ec 'ip address add 10.77.0.200/24 dev wire; nft \"table ip nat { chain out { "
	      "type nat hook postrouting priority 100; oifname wire snat to 10.77.0.200; }; }\"; "
	      "ss -K -t state established >/dev/null'", host);
}

/* Pulls a cable for long enough that sessions move to the other. */
static void flap(int host, const char *port)
{
	shell("ip -n host0 link set %1$s%2$d down && sleep 4 && ip -n host0 link set %1$s%2$d up", port, host);
}

/* Workers 0 and 1 are never killed, so that a leak in them would add up. */
static void soak(int count, int hosts, long seconds, bool is_layered)
{
	uint64_t state = option_value("TEST_SEED", 1);
	int64_t start = now_ms(), warm[2] = { 0 };
	int kills = 0, resets = 0;

	if (is_layered) {
		encrypt_everything();
		setenv("FI_TCP_IFACE", "wire,spare", 1);
		setenv("FI_TCP_MIN_STREAMS", "3", 1);
	}
	mesh_open(count, hosts, 2);
	for (int host = 1; host <= hosts; host++)
		host_drop(host, "iifname { wire, spare } ip protocol tcp numgen random mod 100 < 1");
	masquerade(2);
	do {
		for (int i = 0; i < 3; i++, kills++) {
			for (int j = 0; j < 4; j++, resets++) {
				sleep_ms(next_random(&state) % 250);
				shell("ip netns exec host%d ss -K -t state established >/dev/null",
				      1 + (int)(next_random(&state) % hosts));
			}
			restart(2 + next_random(&state) % (count - 2), next_random(&state) % 200);
		}
		if (is_layered)
			flap(1 + next_random(&state) % hosts, kills / 3 % 2 ? "port" : "spare");
		checkpoint();
		for (int i = 0; i < 2; i++) {
			if (!warm[i] || now_ms() - start < seconds * 250)
				warm[i] = ledger->worker[i].heap;
		}
		ledger->checkpoint++;
	} while (now_ms() - start < seconds * 1000);
	mesh_close();
	fprintf(stderr, "%d kills, and %d resets of all of a host's connections\n", kills, resets);
	CHECK_EQ(ledger->was_layered, is_layered);
	for (int i = 0; i < 2; i++)
		CHECK_AT_MOST(ledger->worker[i].heap - warm[i], 4 * MIB);
}

TEST(a_short_soak)
{
	soak(4, 2, 1, false);
}

TEST(a_short_soak_with_streams_a_flapping_card_and_encryption)
{
	soak(4, 2, 1, true);
}

TEST(soak, .full = true, .timeout = 7200)
{
	soak(16, 4, option_value("TEST_SECONDS", 600), false);
}

TEST(soak_with_streams_a_flapping_card_and_encryption, .full = true, .timeout = 7200)
{
	soak(16, 4, option_value("TEST_SECONDS", 600), true);
}
