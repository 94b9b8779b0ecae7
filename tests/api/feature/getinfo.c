/* fi_getinfo: hints, addresses, interfaces, variables, and the C provider's answers. */
#include "harness.h"

#include <arpa/inet.h>

#define TEXT_SIZE (16 * KIB)

struct query {
	const char *node, *service;
	uint64_t flags, caps;
	enum fi_ep_type type;
	uint32_t format;
	size_t rx_contexts;
	bool no_hints;
};
#define QUERY(...) (&(struct query){ __VA_ARGS__ })

/* The provider's own entries; the caller frees them. NULL stands for -FI_ENODATA. */
static struct fi_info *ask_with(const struct query *query, const struct fi_info *hints)
{
	struct fi_info *list = NULL, **link = &list;
	int ret = fi_getinfo(API_VERSION, query->node, query->service, query->flags, hints, &list);

	if (ret == -FI_ENODATA)
		return NULL;
	OK(ret);
	while (*link) {
		struct fi_info *info = *link;

		if (strcmp(info->fabric_attr->prov_name, "tcp")) {
			*link = info->next;
			info->next = NULL;
			fi_freeinfo(info);
		} else {
			check_provider(info);
			link = &info->next;
		}
	}
	return list;
}

static struct fi_info *ask(const struct query *query)
{
	struct fi_info *list, *hints = hints_new(query->type, 0);

	hints->caps = query->caps;
	hints->addr_format = query->format;
	hints->ep_attr->rx_ctx_cnt = query->rx_contexts;
	list = ask_with(query, query->no_hints ? NULL : hints);
	fi_freeinfo(hints);
	return list;
}

static void print_address(FILE *out, const union address *address, size_t len)
{
	char text[INET6_ADDRSTRLEN];

	if (!address) {
		fputs(" -", out);
	} else if (address->sa.sa_family == AF_INET) {
		CHECK_EQ(len, sizeof address->in);
		fprintf(out, " %s:%d", inet_ntop(AF_INET, &address->in.sin_addr, text, sizeof text),
			address_port(address));
	} else {
		CHECK_EQ(len, sizeof address->in6);
		fprintf(out, " [%s%s]:%d", inet_ntop(AF_INET6, &address->in6.sin6_addr, text, sizeof text),
			address->in6.sin6_scope_id ? "%" : "", address_port(address));
	}
}

static void print_place(FILE *out, const struct fi_info *info)
{
	fprintf(out, "%s %s", info->domain_attr->name, info->fabric_attr->name);
	print_address(out, info->src_addr, info->src_addrlen);
	print_address(out, info->dest_addr, info->dest_addrlen);
}

static void print_kind(FILE *out, const struct fi_info *info)
{
	print_place(out, info);
	fprintf(out, " format %u type %d protocol %u.%u contexts %zd sizes %zu %zu %zu", info->addr_format,
		info->ep_attr->type, info->ep_attr->protocol, info->ep_attr->protocol_version,
		info->ep_attr->rx_ctx_cnt, info->tx_attr->size, info->rx_attr->size,
		info->tx_attr->inject_size);
}

static void print_capabilities(FILE *out, const struct fi_info *info)
{
	print_kind(out, info);
	fprintf(out, " caps %lx tx %lx rx %lx mode %lx mr %x order %lx %zx tags %lx contexts %zu %zu %zu",
		info->caps, info->tx_attr->caps, info->rx_attr->caps & info->caps, info->mode,
		info->domain_attr->mr_mode, info->tx_attr->msg_order, info->ep_attr->max_order_war_size,
		info->ep_attr->mem_tag_format, info->domain_attr->max_ep_tx_ctx,
		info->domain_attr->max_ep_stx_ctx, info->domain_attr->max_ep_srx_ctx);
}

typedef void printer(FILE *, const struct fi_info *);

/* One line for each entry of `list`, which it frees. */
static const char *describe(struct fi_info *list, printer *print)
{
	static char text[TEXT_SIZE];
	FILE *out = fmemopen(memset(text, 0, sizeof text), sizeof text - 1, "w");

	for (struct fi_info *info = list; info; info = info->next) {
		print(out, info);
		fputc('\n', out);
	}
	OK(fclose(out));
	fi_freeinfo(list);
	return text;
}

#define expect_places(list, wanted) expect_places_at(HERE, list, wanted)
static void expect_places_at(const char *at, struct fi_info *list, const char *wanted)
{
	const char *text = describe(list, print_place);

	if (strcmp(text, wanted))
		fail_at(at, "expected\n%sbut got\n%s", wanted, text);
}

/* Two links that are up, of which `b` has IPv6 too, and two that are down. */
static void add_interfaces(void)
{
	shell("ip link add name a type veth peer name b && ip link add name c type veth peer name d && "
	      "ip link set dev a addrgenmode none && ip link set dev b addrgenmode none && "
	      "ip addr add 10.1.0.5/24 dev a && ip addr add 10.2.3.4/16 dev b && "
	      "ip addr add fe80::7/64 dev b nodad && ip addr add 10.3.0.1/24 dev c && "
	      "ip link set dev a up && ip link set dev b up");
	/* The kernel marks a link as running a moment later. */
	UNTIL(!system("test $(ip -o link | grep -c 'state UP') = 2"));
}

#define A "a 10.1.0.0/24 10.1.0.5:0 -\n"
#define B "b 10.2.0.0/16 10.2.3.4:0 -\n"
#define B6 "b fe80::/64 [fe80::7%]:0 -\n"
#define LO "lo 127.0.0.1/32 127.0.0.1:0 -\n"
#define LO6 "lo ::1/128 [::1]:0 -\n"
#define RDM(...) ask(QUERY(.type = FI_EP_RDM, __VA_ARGS__))

TEST(interfaces_are_listed_with_loopback_last)
{
	add_interfaces();
	expect_places(RDM(), A B B6 LO LO6);
	expect_places(RDM(.format = FI_SOCKADDR_IN), A B LO);
	expect_places(RDM(.format = FI_SOCKADDR_IN6), B6 LO6);
	expect_places(RDM(.caps = FI_MSG | FI_REMOTE_COMM), A B B6 LO LO6);
	expect_places(RDM(.format = FI_SOCKADDR_IB), "");
}

TEST(loopback_claims_remote_peers_only_when_asked)
{
	for (uint64_t remote = 0; remote <= FI_REMOTE_COMM; remote += FI_REMOTE_COMM) {
		struct fi_info *list = RDM(.caps = FI_TAGGED | FI_LOCAL_COMM | remote);

		CHECK_EQ(list->caps & (FI_LOCAL_COMM | FI_REMOTE_COMM), FI_LOCAL_COMM | remote);
		expect_places(list, LO LO6);
	}
}

TEST(iface_is_read_at_each_call)
{
	add_interfaces();
	setenv("FI_TCP_IFACE", "b", 1);
	expect_places(RDM(), B B6);
	setenv("FI_TCP_IFACE", "loopback \r", 1);
	expect_places(RDM(), LO LO6);
	setenv("FI_TCP_IFACE", "absent", 1);
	expect_places(RDM(), "");
	CHECK_EQ(log_count("]: FI_TCP_IFACE=absent"), 1);
}

TEST(ipv6_loopback_is_listed_only_if_it_exists)
{
	shell("ip addr del ::1/128 dev lo");
	expect_places(RDM(), LO);
}

TEST(names_select_an_interface)
{
	struct fi_info *hints = hints_new(FI_EP_RDM, 0);

	add_interfaces();
	hints->domain_attr->name = strdup("b");
	expect_places(ask_with(QUERY(), hints), B B6);
	hints->fabric_attr->name = strdup("10.2.0.0/16");
	expect_places(ask_with(QUERY(), hints), B);
	hints->domain_attr->name[0] = 'a';
	expect_places(ask_with(QUERY(), hints), "");
	fi_freeinfo(hints);
}

TEST(nodes_and_services_become_addresses)
{
	add_interfaces();
	expect_places(RDM(.node = "10.1.0.5", .flags = FI_SOURCE), A);
	expect_places(RDM(.service = "7", .flags = FI_SOURCE), "tcp tcp 0.0.0.0:7 -\n");
	expect_places(RDM(.service = "7", .flags = FI_SOURCE, .format = FI_SOCKADDR_IN6),
		      "tcp tcp [::]:7 -\n");
	expect_places(RDM(.node = "10.2.9.9", .service = "7"), "b 10.2.0.0/16 10.2.3.4:0 10.2.9.9:7\n");
	expect_places(RDM(.node = "localhost", .service = "7", .format = FI_SOCKADDR_IN),
		      "lo 127.0.0.1/32 127.0.0.1:0 127.0.0.1:7\n");
	expect_places(RDM(.node = "fi_sockaddr_in6://[::1]:7"), "lo ::1/128 [::1]:0 [::1]:7\n");
	expect_places(RDM(.node = "10.3.9.9", .service = "7"), "tcp tcp - 10.3.9.9:7\n");

	expect_places(RDM(.node = "localhost", .flags = FI_NUMERICHOST), "");
	expect_places(RDM(.node = "::1", .format = FI_SOCKADDR_IN), "");
	expect_places(RDM(.node = "127.0.0.1", .service = "65543"), "");
	expect_places(RDM(.flags = FI_SOURCE), "");
}

TEST(addresses_in_hints_are_kept_and_checked)
{
	struct fi_info *hints = hints_new(FI_EP_RDM, 0);
	union address source = address_of("127.0.0.1", 5);

	hints->src_addr = memcpy(malloc(sizeof source.in), &source, sizeof source.in);
	hints->src_addrlen = sizeof source.in;
	expect_places(ask_with(QUERY(.node = "localhost", .service = "6"), hints),
		      "lo 127.0.0.1/32 127.0.0.1:5 127.0.0.1:6\n");
	hints->addr_format = FI_SOCKADDR_IN6;
	expect_places(ask_with(QUERY(), hints), "");
	hints->addr_format = FI_SOCKADDR_IN;
	hints->src_addrlen = 4;
	expect_places(ask_with(QUERY(), hints), "");
	fi_freeinfo(hints);
}

/* What a program might leave there: zeros, another family, and a length that is too short. */
static void *leftover(int kind, size_t *len)
{
	struct sockaddr_in *address = calloc(1, sizeof *address);

	address->sin_family = (int[]){ AF_UNSPEC, AF_UNIX, AF_INET }[kind];
	*len = kind == 2 ? 4 : sizeof *address;
	return address;
}

TEST_BOTH(an_address_that_the_node_replaces_is_ignored)
{
	for (int kind = 0; kind < 3; kind++) {
		struct fi_info *source = hints_new(type, 0), *dest = hints_new(type, 0);

		source->src_addr = leftover(kind, &source->src_addrlen);
		dest->dest_addr = leftover(kind, &dest->dest_addrlen);
		expect_places(ask_with(QUERY(.node = "127.0.0.1", .service = "6", .flags = FI_SOURCE), source),
			      "lo 127.0.0.1/32 127.0.0.1:6 -\n");
		expect_places(ask_with(QUERY(.service = "6", .flags = FI_SOURCE), source), "tcp tcp 0.0.0.0:6 -\n");
		expect_places(ask_with(QUERY(.node = "127.0.0.1", .service = "6"), dest),
			      "lo 127.0.0.1/32 127.0.0.1:0 127.0.0.1:6\n");
		/* Where it counts, only zeros are no address. */
		expect_places(ask_with(QUERY(.node = "127.0.0.1", .service = "6"), source),
			      kind ? "" : "lo 127.0.0.1/32 127.0.0.1:0 127.0.0.1:6\n");
		expect_places(ask_with(QUERY(.node = "127.0.0.1", .flags = FI_SOURCE), dest),
			      kind ? "" : "lo 127.0.0.1/32 127.0.0.1:0 -\n");
		fi_freeinfo(source);
		fi_freeinfo(dest);
	}
}

TEST_BOTH(objects_open_whatever_dest_addr_holds)
{
	for (int kind = 0; kind < 3; kind++) {
		struct fid_domain *domain;
		struct node a, b;

		node_open(&a, OPTS(.type = type));
		node_open(&b, OPTS(.type = type));
		b.info->dest_addr = leftover(kind, &b.info->dest_addrlen);
		OK(fi_domain(b.fabric, b.info, &domain, NULL));
		CLOSE(domain);
		if (b.ep) {
			CLOSE(b.ep);
			node_endpoint(&b, b.info);
		}
		pair_join(&a, &b);
		ping(&a, &b);
		/* A source that cannot be read must not turn into a wildcard. */
		free(b.info->src_addr);
		b.info->src_addr = leftover(1, &b.info->src_addrlen);
		CHECK_EQ(fi_endpoint(b.domain, b.info, &(struct fid_ep *){ 0 }, NULL), -FI_EINVAL);
		pair_close(&a, &b);
	}
}

TEST(keys_are_ignored_before_version_1_5)
{
	struct fi_info *info, *hints = hints_new(FI_EP_MSG, 0);

	hints->ep_attr->auth_key_size = hints->domain_attr->auth_key_size = 9999;
	CHECK(!ask_with(QUERY(), hints));
	OK(fi_getinfo(FI_VERSION(1, 4), NULL, NULL, 0, hints, &info));
	check_provider(info);
	CHECK(!info->ep_attr->auth_key_size && !info->domain_attr->auth_key_size);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

/* Sets one hint. The result must have it too, or there must be none. */
#define ONE_HINT(field, value, verdict)                                                    \
	do {                                                                               \
		struct fi_info *info, *hints = hints_new(type, 0);                         \
		hints->field = value;                                                      \
		info = ask_with(QUERY(), hints);                                           \
		CHECK(verdict);                                                            \
		fi_freeinfo(info);                                                         \
		fi_freeinfo(hints);                                                        \
	} while (0)
#define ECHOED(field, value) ONE_HINT(field, value, info && info->field == (value))
#define REFUSED(field, value) ONE_HINT(field, value, !info)

TEST_BOTH(hints_are_echoed_or_refused)
{
	ECHOED(domain_attr->threading, FI_THREAD_FID);
	ECHOED(domain_attr->threading, FI_THREAD_DOMAIN);
	ECHOED(domain_attr->threading, FI_THREAD_COMPLETION);
	ECHOED(domain_attr->data_progress, FI_PROGRESS_AUTO);
	ECHOED(domain_attr->av_type, FI_AV_MAP);
	ECHOED(domain_attr->mr_mode, 1 /* basic */);
	ECHOED(domain_attr->auth_key_size, 256);
	ECHOED(tx_attr->op_flags, FI_DELIVERY_COMPLETE);
	ECHOED(tx_attr->comp_order, 0x1ff /* strict */);
	ECHOED(tx_attr->size, 4096);
	ECHOED(tx_attr->inject_size, 16);
	ECHOED(rx_attr->size, 4096);
	ECHOED(ep_attr->tx_ctx_cnt, FI_SHARED_CONTEXT);
	ECHOED(ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT);
	ECHOED(ep_attr->max_order_war_size, 4096);
	ECHOED(handle, CTX(8));
	ONE_HINT(mode, ~0ULL, info->mode == 0);
	ONE_HINT(domain_attr->mr_mode, ~3, info->domain_attr->mr_mode == 0);
	ONE_HINT(caps, FI_MSG, info->domain_attr->data_progress == FI_PROGRESS_MANUAL);
	ONE_HINT(caps, FI_TAGGED | FI_SEND, !(info->caps & (FI_MSG | FI_RMA | FI_RECV | FI_SOURCE)));

	REFUSED(caps, FI_MSG | FI_HMEM);
	ONE_HINT(caps, FI_COLLECTIVE, !info == (type == FI_EP_MSG));
	REFUSED(tx_attr->caps, FI_MULTICAST);
	REFUSED(tx_attr->inject_size, 129);
	REFUSED(tx_attr->iov_limit, 5);
	REFUSED(tx_attr->rma_iov_limit, 5);
	REFUSED(tx_attr->op_flags, FI_PEEK);
	REFUSED(rx_attr->iov_limit, 5);
	REFUSED(ep_attr->type, FI_EP_DGRAM);
	REFUSED(ep_attr->protocol, FI_PROTO_UDP);
	REFUSED(ep_attr->max_order_war_size, 4097);
	REFUSED(ep_attr->rx_ctx_cnt, 257);
	REFUSED(ep_attr->auth_key_size, 257);
	REFUSED(domain_attr->cq_data_size, 9);
	REFUSED(domain_attr->mr_iov_limit, 2);
	REFUSED(domain_attr->threading, 99);
}

TEST_BOTH(capabilities_of_the_other_side_are_ignored)
{
	ONE_HINT(tx_attr->caps, FI_MSG | FI_SOURCE | FI_SOURCE_ERR | FI_DIRECTED_RECV,
		 info && !(info->tx_attr->caps & FI_SOURCE) && !(info->caps & FI_SOURCE_ERR));
	ONE_HINT(rx_attr->caps, FI_MSG | FI_MULTICAST | FI_NAMED_RX_CTX,
		 info && !((info->caps | info->rx_attr->caps) & (FI_MULTICAST | FI_NAMED_RX_CTX)));
	REFUSED(tx_attr->caps, FI_MSG | FI_MULTICAST);
}

TEST(keys_are_copied_into_the_result)
{
	struct fi_info *info, *hints = hints_new(FI_EP_RDM, 0);

	hints->ep_attr->auth_key = (uint8_t *)strdup("secret");
	hints->ep_attr->auth_key_size = 6;
	info = ask_with(QUERY(), hints);
	fi_freeinfo(hints);
	CHECK_EQ(info->ep_attr->auth_key_size, 6);
	OK(memcmp(info->ep_attr->auth_key, "secret", 6));
	CHECK(!info->domain_attr->auth_key);
	fi_freeinfo(info);
}

TEST(hints_may_lack_every_attribute)
{
	struct fi_info *list = ask_with(QUERY(), &(struct fi_info){ .caps = FI_ATOMIC });

	CHECK_EQ(list->ep_attr->type, FI_EP_RDM);
	fi_freeinfo(list);
}

TEST(every_api_version_is_answered)
{
	const uint32_t versions[] = { 0, FI_VERSION(1, 4), FI_VERSION(1, 5), fi_version() };

	for (size_t i = 0; i < COUNT(versions); i++) {
		struct fi_info *list, *info;

		OK(fi_getinfo(versions[i], NULL, NULL, 0, NULL, &list));
		for (info = list; strchr(info->fabric_attr->prov_name, ';'); info = info->next)
			CHECK(info->next);
		check_provider(info);
		CHECK_EQ(info->fabric_attr->api_version, versions[i]);
		CHECK_EQ(info->domain_attr->mr_mode, i < 2 ? 1 /* basic */ : 0);
		fi_freeinfo(list);
	}
}

TEST(variables_take_effect_and_bad_ones_are_named)
{
	struct fi_info *info;

	setenv("FI_TCP_TX_SIZE", "77", 1);
	setenv("FI_TCP_MAX_INJECT", "0x200", 1);
	setenv("FI_TCP_RX_SIZE", "100%s", 1);
	info = RDM();
	CHECK_EQ(info->tx_attr->size, 77);
	CHECK_EQ(info->tx_attr->inject_size, 512);
	CHECK_EQ(info->rx_attr->size, 256);
	CHECK_EQ(log_count("FI_TCP_RX_SIZE=100%s is not"), 2);
	fi_freeinfo(info);
}

TEST(the_provider_can_be_renamed)
{
	struct fi_info *info, *hints = fi_allocinfo();

	setenv("FI_TCP_PROV_NAME", "other", 1);
	setenv("FI_PROVIDER", "other", 1);
	hints->ep_attr->type = FI_EP_MSG;
	OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	OK(strcmp(info->fabric_attr->prov_name, "other"));
	CHECK_EQ(FI_MAJOR(info->fabric_attr->prov_version), 1000);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

TEST(loading_twice_changes_nothing)
{
	const char *dir = getenv("FI_PROVIDER_PATH");
	char *twice;

	CHECK(asprintf(&twice, "%s:%s", dir, dir + 1) > 0);
	setenv("FI_PROVIDER_PATH", twice, 1);
	free(twice);
	expect_places(RDM(), LO LO6);
}

static const struct query compared[] = {
	{ .no_hints = true },
	{ .no_hints = true, .node = "10.1.0.9", .service = "7" },
	{ .no_hints = true, .service = "7", .flags = FI_SOURCE },
	{ .caps = FI_MSG },
	{ .caps = FI_TAGGED },
	{ .caps = FI_MSG | FI_MULTI_RECV, .format = FI_SOCKADDR_IN },
	{ .caps = FI_RMA | FI_WRITE | FI_REMOTE_WRITE, .type = FI_EP_MSG },
	{ .caps = FI_MSG | FI_RMA, .type = FI_EP_MSG, .rx_contexts = FI_SHARED_CONTEXT },
	{ .caps = FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE, .node = "10.2.3.4", .flags = FI_SOURCE },
	{ .type = FI_EP_RDM, .format = FI_SOCKADDR_IN6 },
};

static void answer(struct peer *parent)
{
	for (size_t i = 0; i < COUNT(compared); i++)
		peer_put(parent, describe(ask(&compared[i]), parent->arg ? print_kind : print_capabilities),
			 TEXT_SIZE);
}

/* With extensions, each entry may offer more, and RDM ones follow if a context is shared. */
static void compare_with_c(bool extensions)
{
	static char theirs[TEXT_SIZE];
	struct peer peer;

	add_interfaces();
	/* Hosts differ in where they put RDM entries among layered ones. */
	setenv("FI_PROVIDER", "^ofi_rxm,ofi_rxd", 1);
	setenv("FI_TCP_EXTENSIONS", extensions ? "1" : "0", 1);
	peer = peer_start(answer, .provider = PROVIDER_C, .arg = extensions);
	for (size_t i = 0; i < COUNT(compared); i++) {
		const char *ours = describe(ask(&compared[i]), extensions ? print_kind : print_capabilities);

		peer_get(&peer, theirs, sizeof theirs);
		CHECK(*theirs);
		if (strncmp(ours, theirs, extensions ? strlen(theirs) : TEXT_SIZE))
			FAIL("query %zu: the C provider gives\n%sbut ours\n%s", i, theirs, ours);
	}
	peer_finish(&peer);
}

TEST(the_entries_of_the_c_provider_come_first)
{
	compare_with_c(true);
}

TEST(without_extensions_the_answers_are_those_of_the_c_provider)
{
	compare_with_c(false);
}

/* MPICH prefers whichever entry has them all, even to a faster fabric. */
TEST(only_a_query_for_atomics_gets_all_their_orders)
{
	const uint64_t all = FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
	struct fi_info *list, *hints = hints_new(FI_EP_RDM, 0);
	int with_atomics = 0;

	OK(fi_getinfo(0, NULL, NULL, 0, NULL, &list));
	for (struct fi_info *info = list; info; info = info->next) {
		if (strncmp(info->fabric_attr->prov_name, "tcp", 3))
			continue;
		CHECK((info->tx_attr->msg_order & all) != all);
		with_atomics += !strcmp(info->fabric_attr->prov_name, "tcp") && (info->caps & FI_ATOMIC);
	}
	CHECK(with_atomics);
	fi_freeinfo(list);
	for (int by_order = 0; by_order < 2; by_order++) {
		hints->caps = by_order ? FI_RMA : FI_ATOMIC;
		hints->tx_attr->msg_order = by_order ? all : 0;
		list = ask_with(QUERY(), hints);
		CHECK_EQ(list->tx_attr->msg_order & list->rx_attr->msg_order & all, all);
		fi_freeinfo(list);
	}
	fi_freeinfo(hints);
}
