/* Who sent a message: directed receives, FI_SOURCE, FI_SOURCE_ERR and user ids. */
#include "transfer.h"

static char got[8];

static void directed(enum verb verb)
{
	enum verb receive = receive_for(verb);
	struct node target, senders[2];
	fi_addr_t from[2];

	node_open(&target, OPTS());
	for (int i = 0; i < 2; i++) {
		node_open(&senders[i], OPTS());
		pair_join(&senders[i], &target);
		from[i] = target.peer;
	}
	post_on(target.ep, from[1], receive, got + 1, 1);
	post_on(target.ep, from[0], receive, got, 1);
	post(&target, receive, got + 2, 1);
	for (int i = 0; i < 3; i++) {
		post(&senders[i == 1], verb, got, 0, .form = BY_INJECT);
		CHECK_EQ(expect(target.rxcq, got + i).source, from[i == 1]);
	}

	for (int i = 0; i < 2; i++) {
		post(&senders[i], verb, got, 0, .form = BY_INJECT);
		settle(&senders[i], &target);
	}
	for (int i = 1; i >= 0; i--) {
		post_on(target.ep, from[i], receive, got, 1);
		CHECK_EQ(expect(target.rxcq, got).source, from[i]);
		node_close(&senders[i]);
	}
	node_close(&target);
}

TEST(directed_tagged)
{
	directed(TSEND);
}

TEST(directed_untagged)
{
	directed(SEND);
}

TEST(the_source_is_ignored_without_directed_recv)
{
	struct fi_info *hints = hints_new(FI_EP_RDM, 0);
	union address other = address_of("127.0.0.1", 9);
	struct node a, b;

	hints->caps &= ~FI_DIRECTED_RECV;
	pair_open(&a, &b, OPTS(.hints = hints));
	post_on(b.ep, node_insert(&b, &other), TRECV, got, 1);
	post(&a, TSEND, got, 0, .form = BY_INJECT);
	expect(b.rxcq, got);
	pair_close(&a, &b);
	fi_freeinfo(hints);
}

/* Only a knows of b. */
static void open_strangers(struct node *a, struct node *b, const struct node_opts *opts)
{
	union address name;

	node_open(a, OPTS(.host = opts->host));
	node_open(b, opts);
	name = node_name(b);
	a->peer = node_insert(a, &name);
}

static fi_addr_t reported_source(struct node *a, struct node *b)
{
	post(b, RECV, got, 1);
	post(a, SEND, got, 0, .form = BY_INJECT);
	return expect(b->rxcq, got).source;
}

TEST(the_source_follows_the_av)
{
	struct node a, b;
	union address name;

	open_strangers(&a, &b, OPTS());
	CHECK_EQ(reported_source(&a, &b), FI_ADDR_NOTAVAIL);
	name = node_name(&b);
	node_insert(&b, &name);
	name = node_name(&a);
	b.peer = node_insert(&b, &name);
	CHECK_EQ(reported_source(&a, &b), 1);
	OK(fi_av_remove(b.av, &b.peer, 1, 0));
	CHECK_EQ(reported_source(&a, &b), FI_ADDR_NOTAVAIL);
	pair_close(&a, &b);
}

TEST(a_directed_receive_follows_the_av)
{
	struct node a, b;
	union address name;
	fi_addr_t index;

	open_strangers(&a, &b, OPTS());
	name = node_name(&b);
	index = node_insert(&b, &name);
	post_on(b.ep, index, RECV, got, 1, .context = CTX(1));
	OK(fi_cancel(&b.ep->fid, CTX(1)));
	expect_err(b.rxcq, CTX(1), FI_ECANCELED);
	OK(fi_av_remove(b.av, &index, 1, 0));
	CHECK_EQ(transfer(b.ep, index, TRANSFER(RECV, got, 1)), -FI_EINVAL);
	name = node_name(&a);
	CHECK_EQ(node_insert(&b, &name), index);
	post_on(b.ep, index, RECV, got, 1);
	post(&a, SEND, got, 0, .form = BY_INJECT);
	expect(b.rxcq, got);
	pair_close(&a, &b);
}

static void source_err(const char *host, size_t size)
{
	union address name, reported;
	struct node a, b;

	open_strangers(&a, &b, OPTS(.caps = FI_SOURCE_ERR, .host = host));
	name = node_name(&a);
	for (int own_buffer = 0; own_buffer < 2; own_buffer++) {
		struct fi_cq_err_entry error = { .err_data = &reported,
						 .err_data_size = own_buffer * sizeof reported };
		struct fi_cq_tagged_entry entry;
		fi_addr_t source;

		memset(got, 0, sizeof got);
		post(&b, TRECV, got, sizeof got, .tag = 3);
		post(&a, TSEND, "hello", 6, .tag = 3, .data = 9, .form = BY_INJECT_DATA);
		UNTIL(fi_cq_readfrom(b.rxcq, &entry, 1, &source) == -FI_EAVAIL);
		CHECK_EQ(fi_cq_readerr(b.rxcq, &error, 0), 1);
		CHECK_EQ(error.err, FI_EADDRNOTAVAIL);
		CHECK(error.op_context == got && error.len == 6 && error.tag == 3 && error.data == 9);
		CHECK(!strcmp(got, "hello"));
		CHECK_EQ(error.err_data == &reported, own_buffer);
		CHECK_EQ(error.err_data_size, size);
		CHECK(!memcmp(error.err_data, &name, size));
	}
	b.peer = node_insert(&b, &reported);
	CHECK_EQ(reported_source(&a, &b), b.peer);
	ping(&b, &a);
	pair_close(&a, &b);
}

TEST(source_err_gives_the_address)
{
	source_err("127.0.0.1", sizeof(struct sockaddr_in));
	source_err("::1", sizeof(struct sockaddr_in6));
}

/* An IPv6 listener without an address of its own is reached over IPv4 too. */
TEST(source_err_names_an_ipv4_peer_in_the_domains_format)
{
	struct fi_info *hints = hints_new(FI_EP_RDM, FI_SOURCE_ERR);
	struct fi_cq_err_entry error = { 0 };
	union address name;
	struct node a, b;

	hints->addr_format = FI_SOCKADDR_IN6;
	node_open(&a, OPTS());
	node_open(&b, OPTS(.hints = hints, .host = "::", .port = 7000));
	name = address_of("127.0.0.1", 7000);
	a.peer = node_insert(&a, &name);
	post(&b, RECV, got, 1);
	post(&a, SEND, got, 0, .form = BY_INJECT);
	UNTIL(fi_cq_read(b.rxcq, NULL, 0) == -FI_EAVAIL);
	CHECK_EQ(fi_cq_readerr(b.rxcq, &error, 0), 1);
	name = node_name(&a);
	name = address_of("::ffff:127.0.0.1", address_port(&name));
	CHECK_EQ(error.err_data_size, sizeof name.in6);
	CHECK(!memcmp(error.err_data, &name, sizeof name.in6));
	b.peer = node_insert(&b, error.err_data);
	CHECK_EQ(reported_source(&a, &b), b.peer);
	ping(&b, &a);
	pair_close(&a, &b);
	fi_freeinfo(hints);
}

TEST(source_err_gives_the_scope_of_a_link_local_peer)
{
	shell("ip address add fe80::1/64 dev lo nodad");
	source_err("fe80::1%lo", sizeof(struct sockaddr_in6));
}

TEST(user_id_given_at_insertion)
{
	fi_addr_t id = 0xabcdef0123;
	struct node a, b;
	union address name;

	open_strangers(&a, &b, OPTS());
	name = node_name(&a);
	b.peer = id;
	CHECK_EQ(fi_av_insert(b.av, &name, 1, &b.peer, FI_AV_USER_ID, NULL), 1);
	CHECK_EQ(b.peer, 0);
	CHECK_EQ(reported_source(&a, &b), id);
	ping(&b, &a);
	/* The id goes with the entry, not with its index. */
	OK(fi_av_remove(b.av, &b.peer, 1, 0));
	b.peer = node_insert(&b, &name);
	CHECK_EQ(reported_source(&a, &b), b.peer);
	pair_close(&a, &b);
}

#if FI_MAJOR_VERSION >= 2
TEST(user_id_set_later)
{
	struct node a, b;

	node_open(&a, OPTS());
	node_open(&b, OPTS(.caps = FI_AV_USER_ID));
	CLOSE(b.ep);
	CLOSE(b.av);
	OK(fi_av_open(b.domain, &(struct fi_av_attr){ .flags = FI_AV_USER_ID }, &b.av, NULL));
	node_endpoint(&b, b.info);
	pair_join(&a, &b);
	CHECK_EQ(reported_source(&a, &b), FI_ADDR_NOTAVAIL);
	for (fi_addr_t id = 70; id < 72; id++) {
		OK(fi_av_set_user_id(b.av, b.peer, id, 0));
		CHECK_EQ(reported_source(&a, &b), id);
	}
	CHECK_EQ(fi_av_set_user_id(b.av, b.peer + 1, 1, 0), -FI_EINVAL);
	pair_close(&a, &b);
}
#endif
