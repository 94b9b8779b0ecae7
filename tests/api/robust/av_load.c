/* Address vectors that are large, short of memory, or shared with a process that is in the way. */
#include "scarcity.h"
#include "transfer.h"
#include "usage.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>

#define NAME "job"
#define BATCH 500

/* Nothing is ever sent to these. */
static struct sockaddr_in nth_address(size_t n)
{
	return (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(1 + n % 1000),
				     .sin_addr.s_addr = htonl(0x7f010000 + n / 1000) };
}

static int insert_batch(struct fid_av *av, size_t first, fi_addr_t *indexes, int *errors)
{
	struct sockaddr_in addresses[BATCH];

	for (size_t i = 0; i < BATCH; i++)
		addresses[i] = nth_address(first + i);
	return fi_av_insert(av, addresses, BATCH, indexes, FI_SYNC_ERR, errors);
}

/* Address n gets index n. */
static void insert_range(struct fid_av *av, size_t first, size_t end)
{
	fi_addr_t indexes[BATCH];
	int errors[BATCH];

	for (size_t n = first; n < end; n += BATCH) {
		CHECK_EQ(insert_batch(av, n, indexes, errors), BATCH);
		CHECK(indexes[0] == n && indexes[BATCH - 1] == n + BATCH - 1);
	}
}

static void check_holds(struct fid_av *av, fi_addr_t index, size_t n)
{
	struct sockaddr_in found, wanted = nth_address(n);

	OK(fi_av_lookup(av, index, &found, &(size_t){ sizeof found }));
	CHECK(!memcmp(&found, &wanted, sizeof found));
}

static void check_map(const fi_addr_t *map, size_t count)
{
	for (size_t i = 0; i < count; i++)
		CHECK_EQ(map[i], i);
}

/* Gives map_addr. */
static const fi_addr_t *replace_av(struct node *node, const char *name)
{
	struct fi_av_attr attr = { .type = FI_AV_TABLE, .name = name, .count = 8 };

	CLOSE(node->ep);
	CLOSE(node->av);
	OK(fi_av_open(node->domain, &attr, &node->av, NULL));
	node_endpoint(node, node->info);
	return attr.map_addr;
}

static const fi_addr_t *open_named(struct node *node)
{
	node_open(node, OPTS(.caps = FI_SHARED_AV));
	return replace_av(node, NAME);
}

/* From files; sockets do not count. */
#define BYTES_READ() proc_value("/proc/self/io", "rchar: %lld")

/* ---- Another process, which changes the named AV on request ---- */

enum verb_of_helper { RANGE, INSERT, REMOVE, HOLDS, QUIT };
struct order {
	enum verb_of_helper verb;
	size_t first, end; /* for HOLDS, an index and the number of its address */
	union address address;
};

static void helper(struct peer *parent)
{
	struct order order;
	struct node node;

	open_named(&node);
	do {
		fi_addr_t index = 0;

		peer_get(parent, &order, sizeof order);
		if (order.verb == RANGE)
			insert_range(node.av, order.first, order.end);
		else if (order.verb == INSERT)
			index = node_insert(&node, &order.address);
		else if (order.verb == REMOVE)
			OK(fi_av_remove(node.av, &(fi_addr_t){ order.first }, 1, 0));
		else if (order.verb == HOLDS)
			check_holds(node.av, order.first, order.end);
		peer_put(parent, &index, sizeof index);
	} while (order.verb != QUIT);
	node_close(&node);
}

/* Makes no call to libfabric while it waits. */
static fi_addr_t order_with(struct peer *peer, struct order order)
{
	fi_addr_t index;

	peer_put(peer, &order, sizeof order);
	CHECK_EQ(read(peer->fd, &index, sizeof index), sizeof index);
	if (order.verb == QUIT)
		peer_finish(peer);
	return index;
}
#define ORDER(peer, ...) order_with(peer, (struct order){ .verb = __VA_ARGS__ })

/* ---- map_addr ---- */

TEST(map_addr_covers_every_insert)
{
	struct node node;
	const fi_addr_t *map = open_named(&node);
	struct peer peer = peer_start(helper);

	insert_range(node.av, 0, 5000);
	check_map(map, 5000);
	ORDER(&peer, RANGE, .first = 5000, .end = 40000);
	check_map(map, 40000);
	ORDER(&peer, QUIT);
	check_map(map, 40000);
	check_holds(node.av, map[39999], 39999);
	node_close(&node);
}

TEST(small_named_avs_take_little_memory)
{
	enum { N = 64 };
	struct fid_av *avs[N];
	struct node node;
	long long before;

	open_named(&node);
	before = STATUS_BYTES("VmRSS");
	for (int i = 0; i < N; i++) {
		struct fi_av_attr attr = { .name = (char[]){ 'a', '0' + i, 0 } };

		OK(fi_av_open(node.domain, &attr, &avs[i], NULL));
		CHECK_EQ(fi_av_insertsvc(avs[i], "127.0.0.1", "9", NULL, 0, NULL), 1);
		check_map(attr.map_addr, 1024);
	}
	CHECK_AT_MOST((STATUS_BYTES("VmRSS") - before) / N, 32 * sysconf(_SC_PAGESIZE));
	before = STATUS_BYTES("VmSize");
	for (int i = 0; i < N; i++)
		CLOSE(avs[i]);
	CHECK(STATUS_BYTES("VmSize") < before);
	node_close(&node);
}

/* Sanitizers map memory of their own as they go, so with them the limit is far away. */
TEST(map_addr_grows_within_an_address_space_limit)
{
	enum { N = 60000 };
	const fi_addr_t *map;
	struct node node;
	long long before;

	node_open(&node, OPTS(.caps = FI_SHARED_AV));
	before = STATUS_BYTES("VmSize");
	limit_address_space(before + (SANITIZED ? 4096 : 16) * MIB);
	map = replace_av(&node, NAME);
	CHECK_AT_MOST(STATUS_BYTES("VmSize") - before, before / 500 + MIB);
	insert_range(node.av, 0, N);
	check_map(map, N);
	limit_address_space(RLIM_INFINITY);
	node_close(&node);
}

/* ---- A stopped process ---- */

static void churner(struct peer *parent)
{
	union address address = address_of("127.0.0.1", 9);
	struct node node;

	open_named(&node);
	for (long round = 0; round % 1000 || !peer_ready(parent); round++) {
		OK(fi_av_remove(node.av, &(fi_addr_t){ node_insert(&node, &address) }, 1, 0));
		if (!round)
			peer_signal(parent);
	}
	node_close(&node);
}

/* Writers lock byte 1 of the table's file. */
static bool table_is_locked(void)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = 1, .l_len = 1 };
	char path[64];
	int fd;

	snprintf(path, sizeof path, "/dev/shm/fi_tcp.%d.av." NAME, geteuid());
	CHECK((fd = open(path, O_RDWR | O_CLOEXEC)) >= 0);
	OK(fcntl(fd, F_OFD_GETLK, &lock));
	close(fd);
	return lock.l_type != F_UNLCK;
}

static void stop_within_a_change(struct peer *peer)
{
	peer_await(peer);
	for (peer_stop(peer); !table_is_locked(); peer_stop(peer)) {
		peer_resume(peer);
		sleep_ms(1);
	}
}

static void *insert_one(void *node)
{
	union address address = address_of("127.0.0.1", 10);

	node_insert(node, &address);
	return NULL;
}

static void check_traffic(struct node *a, struct node *b)
{
	char got;

	ping(a, b);
	POST(fi_recv(a->ep, &got, 1, NULL, a->peer, &got));
	post(b, SEND, "x", 1, .form = BY_INJECT);
	CHECK_EQ(expect(a->rxcq, &got).source, a->peer);
}

TEST(a_stopped_writer_holds_up_no_transfer, .timeout = 30)
{
	struct node a, b, other;
	struct peer peer;
	pthread_t thread;

	open_named(&a);
	open_named(&other);
	node_open(&b, OPTS());
	pair_join(&a, &b);
	peer = peer_start(churner);
	stop_within_a_change(&peer);
	check_traffic(&a, &b);
	node_close(&other);

	/* Nor does a thread of this process that waits for it. */
	OK(pthread_create(&thread, NULL, insert_one, &a));
	for (int i = 0; i < 20; i++) {
		sleep_ms(2);
		check_traffic(&a, &b);
		OK(fi_av_lookup(a.av, a.peer, &(union address){ 0 }, &(size_t){ sizeof(union address) }));
	}
	CHECK_EQ(pthread_tryjoin_np(thread, NULL), EBUSY);
	peer_signal(&peer);
	peer_resume(&peer);
	OK(pthread_join(thread, NULL));
	peer_finish(&peer);
	pair_close(&a, &b);
}

static void firewalled_sender(struct peer *parent)
{
	struct node node;

	node_open(&node, OPTS());
	peer_join(parent, &node);
	peer_await(parent);
	post(&node, SEND, "x", 1, .form = BY_INJECT);
	peer_await(parent);
	node_close(&node);
}

/* Its arrival makes the provider itself change the table. */
TEST(a_stopped_writer_holds_up_no_firewalled_peer, .timeout = 30)
{
	struct peer writer, sender = peer_start(firewalled_sender, .env = { "FI_TCP_FIREWALL_ADDR=1" });
	enum { EFIREWALLADDR = 271 };
	struct node node;
	char got;

	open_named(&node);
	peer_join(&sender, &node);
	writer = peer_start(churner);
	stop_within_a_change(&writer);
	post(&node, RECV, &got, 1);
	peer_signal(&sender);
	CHECK_EQ(expect(node.rxcq, &got).source, node.peer);
	peer_signal(&sender);
	peer_finish(&sender);
	UNTIL(count_connected_sockets() == 0);
	CHECK_EQ(fi_inject(node.ep, "x", 1, node.peer), -EFIREWALLADDR);
	peer_kill(&writer);
	node_close(&node);
}

/* ---- Cost ---- */

static void check_change_is_cheap(size_t size)
{
	struct peer peer;
	struct node a, b;
	long long before;

	open_named(&a);
	node_open(&b, OPTS());
	peer = peer_start(helper);
	ORDER(&peer, RANGE, .end = size);
	pair_join(&a, &b);
	check_traffic(&a, &b);

	before = BYTES_READ();
	/* The peer moves to the front, and a change of our own follows each of theirs. */
	ORDER(&peer, REMOVE, .first = a.peer);
	ORDER(&peer, REMOVE, .first = 7);
	a.peer = ORDER(&peer, INSERT, .address = node_name(&b));
	CHECK_EQ(a.peer, 7);
	check_traffic(&a, &b);
	for (fi_addr_t index = 100; index < 110; index++) {
		union address address = { .in = nth_address(index) };

		ORDER(&peer, REMOVE, .first = index);
		check_traffic(&a, &b);
		CHECK_EQ(node_insert(&a, &address), index);
	}
	CHECK_AT_MOST(BYTES_READ() - before, 16 * KIB);
	ORDER(&peer, QUIT);
	pair_close(&a, &b);
}

TEST(a_change_costs_no_more_in_a_large_named_av)
{
	check_change_is_cheap(50000);
}

TEST(a_change_costs_no_more_with_a_million_addresses, .full = true)
{
	check_change_is_cheap(1000000);
}

/* More changes than the journal holds. */
TEST(a_process_catches_up_with_any_number_of_changes)
{
	enum { N = 70000 };
	struct node node;
	struct peer peer;

	open_named(&node);
	peer = peer_start(helper);
	ORDER(&peer, RANGE, .end = N);
	for (size_t i = 0; i < N; i++)
		check_holds(node.av, i, i);
	insert_range(node.av, N, N + BATCH);
	ORDER(&peer, QUIT);
	node_close(&node);
}

/* Fills it, looks everything up, frees every other index from the end, and fills those again. */
static int64_t cost_of_table(struct node *node, size_t size)
{
	int64_t start = cpu_ms();

	replace_av(node, NULL);
	insert_range(node->av, 0, size);
	for (size_t i = 0; i < size; i++)
		check_holds(node->av, i, i);
	for (fi_addr_t i = size; i; i -= 2)
		OK(fi_av_remove(node->av, &(fi_addr_t){ i - 2 }, 1, 0));
	for (size_t i = 0; i < size; i += 2)
		CHECK_EQ(node_insert(node, &(union address){ .in = nth_address(size + i) }), i);
	return cpu_ms() - start;
}

/* The same work in many small tables and in one large one; a quadratic cost is 64 times as high. */
TEST(a_private_av_costs_in_proportion)
{
	enum { SMALL = 4000, TIMES = 64 };
	int64_t small = 0;
	struct node node;

	node_open(&node, OPTS());
	for (int i = 0; i < TIMES; i++)
		small += cost_of_table(&node, SMALL);
	CHECK_AT_MOST(cost_of_table(&node, SMALL * TIMES), 12 * small + 50);
	node_close(&node);
}

/* ---- The last release ---- */

/* Old and new take turns at random to replace an address, and both must see each result. */
static void share_with_release(bool release_outlives)
{
	enum { N = 3000 };
	struct peer peers[2];
	const fi_addr_t *map;
	uint64_t seed = 1;
	struct node a, b;

	/* Whoever outlives the others also creates the table. */
	if (release_outlives) {
		peers[0] = peer_start(helper, .provider = PROVIDER_RELEASE);
		ORDER(&peers[0], RANGE);
	}
	map = open_named(&a);
	if (!release_outlives)
		peers[0] = peer_start(helper, .provider = PROVIDER_RELEASE);
	peers[1] = peer_start(helper);
	ORDER(&peers[0], RANGE, .end = N);
	/* The release does not lengthen the array, so it takes a call here. */
	check_holds(a.av, 0, 0);
	check_map(map, N);
	node_open(&b, OPTS());
	pair_join(&a, &b);
	for (size_t n = N; n < N + 150; n++) {
		union address address = { .in = nth_address(n) };
		uint64_t choice = next_random(&seed) >> 8;
		fi_addr_t index = choice / 16 % N;

		ORDER(&peers[choice & 1], REMOVE, .first = index);
		if (choice & 2) {
			/* The sender moves there and back, so its messages name another source. */
			OK(fi_av_remove(a.av, &a.peer, 1, 0));
			a.peer = ORDER(&peers[choice >> 2 & 1], INSERT, .address = node_name(&b));
			CHECK_EQ(a.peer, index);
			check_traffic(&a, &b);
			ORDER(&peers[choice >> 3 & 1], REMOVE, .first = index);
			CHECK_EQ(node_insert(&a, &address), index);
			a.peer = ORDER(&peers[choice & 1], INSERT, .address = node_name(&b));
		} else {
			CHECK_EQ(ORDER(&peers[choice >> 2 & 1], INSERT, .address = address), index);
		}
		check_holds(a.av, index, n);
		ORDER(&peers[0], HOLDS, .first = index, .end = n);
		ORDER(&peers[1], HOLDS, .first = index, .end = n);
		check_traffic(&a, &b);
	}
	ORDER(&peers[1], QUIT);
	if (!release_outlives)
		ORDER(&peers[0], QUIT);
	pair_close(&a, &b);
	if (release_outlives)
		ORDER(&peers[0], QUIT);
	shell("test -z \"$(ls /dev/shm)\"");
}

TEST(a_named_av_of_the_last_release_is_shared)
{
	share_with_release(true);
}

TEST(a_named_av_is_shared_with_the_last_release)
{
	share_with_release(false);
}

/* It keeps no journal. */
TEST(a_change_by_the_last_release_costs_transfers_little)
{
	struct peer peer = peer_start(helper, .provider = PROVIDER_RELEASE);
	struct node a, b;
	long long before;

	open_named(&a);
	node_open(&b, OPTS());
	ORDER(&peer, RANGE, .end = 20000);
	pair_join(&a, &b);
	check_traffic(&a, &b);
	before = BYTES_READ();
	ORDER(&peer, REMOVE, .first = 7);
	check_traffic(&a, &b);
	CHECK_AT_MOST(BYTES_READ() - before, 4 * KIB);
	ORDER(&peer, QUIT);
	pair_close(&a, &b);
}

TEST(a_stopped_writer_of_the_last_release_holds_up_no_transfer, .timeout = 30)
{
	struct node a, b;
	struct peer peer;

	open_named(&a);
	node_open(&b, OPTS());
	pair_join(&a, &b);
	peer = peer_start(churner, .provider = PROVIDER_RELEASE);
	stop_within_a_change(&peer);
	check_traffic(&a, &b);
	peer_kill(&peer);
	pair_close(&a, &b);
}

/* ---- Memory ---- */

static void exhauster(struct peer *parent)
{
	const char *name = parent->arg ? NAME : NULL;
	fi_addr_t indexes[BATCH];
	int errors[BATCH], ret;
	struct node a, b;
	size_t count = 0;

	node_open(&a, OPTS(.caps = FI_SHARED_AV));
	replace_av(&a, name);
	limit_memory(4 * MIB);
	while ((ret = insert_batch(a.av, count, indexes, errors)) == BATCH)
		CHECK((count += BATCH) < 2000000);
	ret = ret == -FI_ENOMEM ? 0 : ret;
	CHECK(count > 0 && ret >= 0);
	for (int i = 0; i < BATCH; i++) {
		CHECK_EQ(errors[i], i < ret ? 0 : FI_ENOMEM);
		CHECK_EQ(indexes[i], i < ret ? count + i : FI_ADDR_NOTAVAIL);
	}
	count += ret;
	CHECK_EQ(insert_batch(a.av, count, indexes, errors), -FI_ENOMEM);

	/* Nothing is lost, removing needs no memory, and its place can be used again. */
	for (size_t i = 0; i < count; i++)
		check_holds(a.av, i, i);
	CHECK(fi_av_lookup(a.av, count, &(union address){ 0 }, &(size_t){ sizeof(union address) }) < 0);
	for (fi_addr_t i = 0; i < count; i++)
		OK(fi_av_remove(a.av, &i, 1, 0));
	insert_range(a.av, 0, 2 * BATCH);
	limit_address_space(RLIM_INFINITY);
	node_open(&b, OPTS());
	pair_join(&a, &b);
	check_traffic(&a, &b);
	pair_close(&a, &b);
}

static void exhaust(bool named)
{
	struct peer peer = peer_start_limited(exhauster, named);

	peer_finish(&peer);
}

TEST(a_private_av_runs_out_of_memory)
{
	exhaust(false);
}

TEST(a_named_av_runs_out_of_memory)
{
	exhaust(true);
}
