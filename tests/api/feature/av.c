/* Address vectors, private and named. */
#include "transfer.h"

#include <dirent.h>

static struct fid_av *open_av(struct node *node, struct fi_av_attr attr)
{
	struct fid_av *av;

	OK(fi_av_open(node->domain, &attr, &av, NULL));
	return av;
}

static void check_entry(struct fid_av *av, fi_addr_t index, const char *host, int port)
{
	union address wanted = address_of(host, port), found;
	size_t len = sizeof found;

	OK(fi_av_lookup(av, index, &found, &len));
	CHECK_EQ(len, wanted.sa.sa_family == AF_INET ? sizeof wanted.in : sizeof wanted.in6);
	CHECK(!memcmp(&found, &wanted, len));
}

static bool has_entry(struct fid_av *av, fi_addr_t index)
{
	union address found;

	return !fi_av_lookup(av, index, &found, &(size_t){ sizeof found });
}

static fi_addr_t insert_port(struct fid_av *av, int port)
{
	union address address = address_of("127.0.0.1", port);
	fi_addr_t index;

	CHECK_EQ(fi_av_insert(av, &address, 1, &index, 0, NULL), 1);
	return index;
}

static void table(const char *host, size_t size)
{
	enum { N = 3000 };
	static char packed[N * sizeof(union address)];
	static fi_addr_t indexes[N];
	struct fid_av *av;
	struct node node;

	node_open(&node, OPTS(.host = host));
	av = open_av(&node, (struct fi_av_attr){ .type = FI_AV_TABLE, .count = 4 });
	for (int i = 0; i < N; i++) {
		union address address = address_of(host, 1000 + i);

		memcpy(packed + i * size, &address, size);
	}
	CHECK_EQ(fi_av_insert(av, packed, 0, NULL, 0, NULL), 0);
	CHECK_EQ(fi_av_insert(av, NULL, 0, NULL, FI_SYNC_ERR | FI_AV_USER_ID, NULL), 0);
	CHECK_EQ(fi_av_insert(av, packed, 10, NULL, FI_MORE, NULL), 10);
	CHECK_EQ(fi_av_insert(av, packed + 10 * size, N - 10, indexes + 10, 0, NULL), N - 10);
	for (int i = 0; i < N; i++) {
		CHECK(i < 10 || indexes[i] == (fi_addr_t)i);
		check_entry(av, i, host, 1000 + i);
	}
	CLOSE(av);
	node_close(&node);
}

TEST(a_table_numbers_its_addresses)
{
	table("127.0.0.1", sizeof(struct sockaddr_in));
	table("::1", sizeof(struct sockaddr_in6));
}

TEST(every_type_carries_traffic)
{
	for (enum fi_av_type type = FI_AV_UNSPEC; type <= FI_AV_TABLE; type++) {
		struct fi_av_attr attr = { .type = type };
		struct node a, b;

		node_open(&a, OPTS());
		node_open(&b, OPTS());
		CLOSE(a.ep);
		CLOSE(a.av);
		OK(fi_av_open(a.domain, &attr, &a.av, CTX(3)));
		CHECK(type ? attr.type == type : attr.type != FI_AV_UNSPEC);
		CHECK(a.av->fid.context == CTX(3) && a.av->fid.fclass == FI_CLASS_AV);
		node_endpoint(&a, a.info);
		pair_join(&a, &b);
		ping(&a, &b);
		pair_close(&a, &b);
	}
}

TEST(the_lowest_free_index_is_reused)
{
	struct node node;

	node_open(&node, OPTS());
	for (int i = 0; i < 6; i++)
		insert_port(node.av, 100 + i);
	OK(fi_av_remove(node.av, (fi_addr_t[]){ 3, 1, 4 }, 3, 0));
	CHECK(!has_entry(node.av, 3) && !has_entry(node.av, 6) && !has_entry(node.av, FI_ADDR_NOTAVAIL));
	CHECK(fi_av_remove(node.av, &(fi_addr_t){ 3 }, 1, 0) < 0);
	CHECK_EQ(insert_port(node.av, 104), 1);
	CHECK_EQ(insert_port(node.av, 200), 3);
	CHECK_EQ(insert_port(node.av, 101), 4);
	CHECK_EQ(insert_port(node.av, 201), 6);
	check_entry(node.av, 1, "127.0.0.1", 104);
	node_close(&node);
}

TEST(a_repeated_address_is_counted)
{
	union address name;
	struct node a, b;

	pair_open(&a, &b, OPTS());
	name = node_name(&b);
	CHECK_EQ(node_insert(&a, &name), a.peer);
	OK(fi_av_remove(a.av, &a.peer, 1, 0));
	ping(&a, &b);
	OK(fi_av_remove(a.av, &a.peer, 1, 0));
	a.peer = insert_port(a.av, 9);
	a.peer = node_insert(&a, &name);
	ping(&a, &b);
	pair_close(&a, &b);
}

TEST(failures_are_reported_one_by_one)
{
	struct sockaddr_in addresses[3];
	int status[3] = { -1, -1, -1 };
	fi_addr_t indexes[3];
	struct node node;

	node_open(&node, OPTS());
	for (int i = 0; i < 3; i++)
		addresses[i] = address_of("127.0.0.1", 100 + i).in;
	addresses[1].sin_family = AF_UNSPEC;
	CHECK_EQ(fi_av_insert(node.av, addresses, 3, indexes, FI_SYNC_ERR, status), 2);
	CHECK(status[0] == 0 && status[1] > 0 && status[2] == 0);
	CHECK(indexes[0] == 0 && indexes[1] == FI_ADDR_NOTAVAIL && indexes[2] == 1);
	CHECK(fi_av_insert(node.av, addresses, 1, indexes, FI_RECV, NULL) < 0);
	node_close(&node);
}

TEST(insertion_by_name)
{
	fi_addr_t indexes[6];
	struct node node;

	node_open(&node, OPTS());
	CHECK_EQ(fi_av_insertsvc(node.av, "127.0.0.9", "77", indexes, 0, NULL), 1);
	check_entry(node.av, indexes[0], "127.0.0.9", 77);
	CHECK_EQ(fi_av_insertsvc(node.av, "localhost", "78", indexes, 0, NULL), 1);
	check_entry(node.av, indexes[0], "127.0.0.1", 78);
	CHECK_EQ(fi_av_insertsym(node.av, "127.0.0.255", 2, "5000", 3, indexes, 0, NULL), 6);
	for (int i = 0; i < 6; i++)
		check_entry(node.av, indexes[i], i < 3 ? "127.0.0.255" : "127.0.1.0", 5000 + i % 3);
	CHECK(fi_av_insertsvc(node.av, "127.0.0.1", "no such service", indexes, 0, NULL) <= 0);
	node_close(&node);
}

TEST(insertion_of_an_address_string)
{
	struct node node;

	node_open(&node, OPTS());
	CHECK_EQ(fi_av_insertsvc(node.av, "fi_sockaddr_in://127.0.0.3:79", NULL, &node.peer, 0, NULL), 1);
	check_entry(node.av, node.peer, "127.0.0.3", 79);
	node_close(&node);
}

TEST(insertion_of_numbered_hosts)
{
	fi_addr_t indexes[2];
	struct node node;

	shell("printf '127.0.0.4 node9\\n127.0.0.2 node10\\n' >hosts && mount --bind hosts /etc/hosts");
	node_open(&node, OPTS());
	CHECK_EQ(fi_av_insertsym(node.av, "node9", 2, "80", 1, indexes, 0, NULL), 2);
	check_entry(node.av, indexes[0], "127.0.0.4", 80);
	check_entry(node.av, indexes[1], "127.0.0.2", 80);
	node_close(&node);
}

static void prints_as(const char *host, const char *wanted)
{
	union address address = address_of(host, 4711);
	struct node node;
	char text[80];
	size_t len = sizeof text;

	node_open(&node, OPTS(.host = host));
	CHECK(fi_av_straddr(node.av, &address, text, &len) == text);
	CHECK(!strcmp(text, wanted) && len == strlen(wanted) + 1);
	len = 6;
	fi_av_straddr(node.av, &address, text, &len);
	CHECK(!strcmp(text, "fi_so") && text[6] == wanted[6] && len == strlen(wanted) + 1);
	node_close(&node);
}

TEST(addresses_print)
{
	prints_as("127.0.0.1", "fi_sockaddr_in://127.0.0.1:4711");
	prints_as("::1", "fi_sockaddr_in6://[::1]:4711");
}

TEST(a_lookup_is_cut_to_the_buffer)
{
	union address address = address_of("127.0.0.1", 4711);
	char found[] = "########";
	struct node node;
	size_t len = 4;

	node_open(&node, OPTS());
	OK(fi_av_lookup(node.av, node_insert(&node, &address), found, &len));
	CHECK(len == sizeof address.in && !memcmp(found, &address, 4) && !strcmp(found + 4, "####"));
	node_close(&node);
}

/* ---- Named ---- */

static int shared_files(void)
{
	DIR *dir = opendir("/dev/shm");
	int count = 0;

	for (struct dirent *entry; (entry = readdir(dir));)
		count += entry->d_type != DT_DIR;
	closedir(dir);
	return count;
}

static bool exists(struct node *node, const char *name)
{
	struct fid_av *av = NULL;
	int ret = fi_av_open(node->domain, &(struct fi_av_attr){ .name = name, .flags = FI_READ }, &av, NULL);

	CLOSE(av);
	return !ret;
}

static void use_named(struct node *node, uint64_t flags)
{
	node_open(node, OPTS(.caps = FI_SHARED_AV));
	CLOSE(node->ep);
	CLOSE(node->av);
	node->av = open_av(node, (struct fi_av_attr){ .name = "job/7", .flags = flags, .count = 8 });
	node_endpoint(node, node->info);
}

static void reader(struct peer *parent)
{
	union address name;
	struct node node;

	use_named(&node, FI_READ);
	name = node_name(&node);
	CHECK(fi_av_insert(node.av, &name, 1, NULL, 0, NULL) <= 0);
	CHECK(fi_av_remove(node.av, &node.peer, 1, 0) < 0);
	peer_put(parent, &name, sizeof name);
	/* The parent was entry 0 before this process opened the table, and moves after it has. */
	for (node.peer = 0; node.peer <= 2; node.peer += 2) {
		char got;

		post(&node, RECV, &got, 1);
		CHECK_EQ(expect(node.rxcq, &got).source, node.peer);
		post(&node, SEND, &got, 1, .form = BY_INJECT);
	}
	check_entry(node.av, 0, "127.0.0.1", 9);
	peer_barrier(parent);
	peer_await(parent);
	node_close(&node);
}

TEST(a_named_av_is_shared_between_processes)
{
	union address own, name;
	struct node node;
	struct peer peer;

	use_named(&node, 0);
	own = node_name(&node);
	CHECK_EQ(node_insert(&node, &own), 0);
	peer = peer_start(reader);
	peer_get(&peer, &name, sizeof name);
	node.peer = node_insert(&node, &name);
	for (int round = 0; round < 2; round++) {
		char got;

		if (round) {
			OK(fi_av_remove(node.av, &(fi_addr_t){ 0 }, 1, 0));
			CHECK(insert_port(node.av, 9) == 0 && node_insert(&node, &own) == 2);
		}
		post(&node, RECV, &got, 1);
		post(&node, SEND, "x", 1, .form = BY_INJECT);
		CHECK_EQ(expect(node.rxcq, &got).source, node.peer);
	}
	peer_barrier(&peer);

	/* It lasts as long as any process has it open, not only its creator. */
	CLOSE(node.ep);
	CLOSE(node.av);
	CHECK(exists(&node, "job/7"));
	peer_signal(&peer);
	peer_finish(&peer);
	CHECK(!exists(&node, "job/7") && shared_files() == 0);
	node_close(&node);
}

TEST(a_read_only_av_must_exist)
{
	struct fid_av *first, *second, *other;
	struct node node;

	node_open(&node, OPTS());
	CHECK(!exists(&node, "a") && !exists(&node, NULL) && shared_files() == 0);
	first = open_av(&node, (struct fi_av_attr){ .name = "a" });
	second = open_av(&node, (struct fi_av_attr){ .name = "a" });
	other = open_av(&node, (struct fi_av_attr){ .name = "b" });
	CHECK(insert_port(first, 1) == 0 && insert_port(second, 2) == 1 && insert_port(other, 3) == 0);
	check_entry(first, 1, "127.0.0.1", 2);
	CLOSE(first);
	CLOSE(second);
	CHECK(!exists(&node, "a") && exists(&node, "b"));
	CLOSE(other);
	CHECK_EQ(shared_files(), 0);
	node_close(&node);
}

static void creator(struct peer *parent)
{
	struct node node;

	use_named(&node, 0);
	insert_port(node.av, 9);
	peer_barrier(parent);
}

TEST(a_killed_job_leaves_no_addresses)
{
	struct peer peer = peer_start(creator);
	struct node node;

	peer_await(&peer);
	peer_kill(&peer);
	use_named(&node, 0);
	CHECK(!has_entry(node.av, 0));
	node_close(&node);
	CHECK_EQ(shared_files(), 0);
}

/* Only headers after 2.6 have fi_av_lookup2, whose slot is the twelfth word of the table. */
TEST(the_second_lookup_reports_a_short_buffer)
{
	int (*lookup2)(struct fid_av *, fi_addr_t, void *, size_t *, uint64_t, void *);
	union address wanted = address_of("127.0.0.1", 9), found;
	struct node node;
	size_t len = 4;

	node_open(&node, OPTS());
	fi_addr_t addr = node_insert(&node, &wanted);
	CHECK(node.av->ops->size >= 12 * sizeof lookup2);
	memcpy(&lookup2, (char *)node.av->ops + 11 * sizeof lookup2, sizeof lookup2);
	CHECK_EQ(lookup2(node.av, addr, &found, &len, 0, NULL), -FI_ETOOSMALL);
	CHECK_EQ(len, sizeof found.in);
	OK(lookup2(node.av, addr, &found, &len, 0, NULL));
	CHECK(!memcmp(&found, &wanted, len));
	CHECK_EQ(lookup2(node.av, addr + 1, &found, &len, 0, NULL), -FI_EINVAL);
	CHECK_EQ(lookup2(node.av, addr, &found, &len, 0, &node), -FI_EINVAL);
	node_close(&node);
}
