/* Passive endpoints and connection requests: in great numbers, and in unusual hands. */
#include "usage.h"

#include <sys/resource.h>

/* The kernel's share is left out, since its tables of ports are not the provider's. */
static int64_t user_ms(void)
{
	struct rusage usage;

	OK(getrusage(RUSAGE_SELF, &usage));
	return usage.ru_utime.tv_sec * 1000LL + usage.ru_utime.tv_usec / 1000;
}

/* Gives `wanted`, or as many as the hard limit on descriptors allows. */
static int allow_descriptors(int wanted)
{
	struct rlimit limit;

	OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = limit.rlim_max;
	OK(setrlimit(RLIMIT_NOFILE, &limit));
	return limit.rlim_max - 100 < (rlim_t)wanted ? (int)limit.rlim_max - 100 : wanted;
}

typedef void workload(struct node *node, int count);

/* The same work in many small rounds and in one large one; a quadratic cost is 32 times as high. */
static void check_proportion(workload *work, int count)
{
	enum { TIMES = 32 };
	struct node node;
	int64_t start, small;

	node_open(&node, OPTS(.type = FI_EP_MSG));
	node_listen(&node);
	start = user_ms();
	for (int i = 0; i < TIMES; i++)
		work(&node, count / TIMES);
	small = user_ms() - start;
	start = user_ms();
	work(&node, count);
	CHECK_AT_MOST(user_ms() - start, 4 * small + 100);
	node_close(&node);
}

static void open_listeners(struct node *node, int count)
{
	struct fid_pep **peps = zeroed(count * sizeof *peps);
	struct fi_info *info = fi_dupinfo(node->info);

	for (int i = 0; i < count; i++) {
		((struct sockaddr_in *)info->src_addr)->sin_port = htons(2000 + i);
		OK(fi_passive_ep(node->fabric, info, &peps[i], NULL));
		OK(fi_pep_bind(peps[i], &node->eq->fid, 0));
		OK(fi_listen(peps[i]));
	}
	for (int i = 0; i < count; i++)
		CLOSE(peps[i]);
	fi_freeinfo(info);
	free(peps);
}

TEST(passive_endpoints_cost_in_proportion)
{
	check_proportion(open_listeners, allow_descriptors(16000));
}

/* All are waiting before the first is answered. */
static void reject_requests(struct node *node, int count)
{
	struct fid_ep **eps = zeroed(count * sizeof *eps);
	struct fi_info **requests = zeroed(count * sizeof *requests);
	union address name = node_name(node);

	for (int i = 0; i < count; i++) {
		node_connect(node, &name);
		eps[i] = node->ep;
		node->ep = NULL;
		requests[i] = expect_event(node->eq, FI_CONNREQ).info;
	}
	for (int i = 0; i < count; i++) {
		OK(fi_reject(node->pep, requests[i]->handle, NULL, 0));
		CHECK(expect_event_err(node->eq, FI_ECONNREFUSED).fid == &eps[i]->fid);
		fi_freeinfo(requests[i]);
		CLOSE(eps[i]);
	}
	free(requests);
	free(eps);
}

TEST(requests_cost_in_proportion)
{
	check_proportion(reject_requests, allow_descriptors(4000) / 2);
}

TEST(a_request_is_accepted_through_another_fabric)
{
	struct node listener, client, server;
	struct fi_info *request;
	union address name;

	node_open(&listener, OPTS(.type = FI_EP_MSG));
	node_open(&client, OPTS(.type = FI_EP_MSG));
	node_open(&server, OPTS(.type = FI_EP_MSG));
	node_listen(&listener);
	name = node_name(&listener);
	node_connect(&client, &name);
	request = expect_event(listener.eq, FI_CONNREQ).info;
	node_endpoint(&server, request);
	fi_freeinfo(request);
	node_close(&listener);
	OK(fi_accept(server.ep, NULL, 0));
	expect_event(server.eq, FI_CONNECTED);
	expect_event(client.eq, FI_CONNECTED);
	ping(&client, &server);
	ping(&server, &client);
	pair_close(&client, &server);
}

TEST(the_last_eq_that_is_bound_gets_the_requests)
{
	struct node server, client;
	struct fid_eq *first;
	union address name;

	node_open(&server, OPTS(.type = FI_EP_MSG));
	node_open(&client, OPTS(.type = FI_EP_MSG));
	OK(fi_eq_open(server.fabric, &(struct fi_eq_attr){ 0 }, &first, NULL));
	OK(fi_passive_ep(server.fabric, server.info, &server.pep, NULL));
	OK(fi_pep_bind(server.pep, &first->fid, 0));
	OK(fi_pep_bind(server.pep, &server.eq->fid, 0));
	OK(fi_listen(server.pep));
	OK(fi_pep_bind(server.pep, &server.eq->fid, 0));
	CHECK_EQ(fi_pep_bind(server.pep, &first->fid, 0), -FI_EINVAL);
	CLOSE(first);
	name = node_name(&server);
	node_connect(&client, &name);
	node_accept(&server);
	expect_event(server.eq, FI_CONNECTED);
	expect_event(client.eq, FI_CONNECTED);
	pair_close(&client, &server);
}

/* fi_getinfo lists every address for each kind of endpoint. */
static int64_t cost_of_listing(int addresses, int calls)
{
	struct fi_info *list, *hints = hints_new(FI_EP_MSG, 0);
	int64_t start;

	shell("for i in $(seq 0 %d); do echo address replace 10.9.$((i / 250)).$((1 + i %% 250))/32 dev a; done | ip -batch -",
	      addresses - 1);
	start = user_ms();
	for (int i = 0; i < calls; i++) {
		int count = 0;

		OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list));
		check_provider(list);
		for (struct fi_info *info = list; info; info = info->next)
			count++;
		CHECK(count >= addresses);
		fi_freeinfo(list);
	}
	fi_freeinfo(hints);
	return user_ms() - start;
}

TEST(listing_addresses_costs_in_proportion)
{
	int64_t small;

	shell("ip link add name a up type veth peer name b && ip link set dev b up");
	UNTIL(!system("test $(ip -o link | grep -c 'state UP') = 2"));
	small = cost_of_listing(50, 64);
	CHECK_AT_MOST(cost_of_listing(50 * 32, 2), 4 * small + 100);
}
