/* The options of the provider's sockets. */
#include <netinet/tcp.h>
#include <sys/prctl.h>
#include <linux/capability.h>

#include "harness.h"

enum { GET_FD = 20 }; /* FI_GET_FD, from libfabric 2.2 */
enum { DSCP = 46 };

static int option(int fd, int level, int name)
{
	int value;

	OK(getsockopt(fd, level, name, &value, &(socklen_t){ sizeof value }));
	return value;
}

/* Of the connected sockets in this process, how many carry the code point. */
static int count_marked(bool ipv6)
{
	int count = 0;

	for (int fd = 0; fd < 256; fd++) {
		union address peer;

		if (!getpeername(fd, &peer.sa, &(socklen_t){ sizeof peer }) && peer.sa.sa_family != AF_UNIX)
			count += (ipv6 ? option(fd, IPPROTO_IPV6, IPV6_TCLASS) : option(fd, IPPROTO_IP, IP_TOS)) == DSCP << 2;
	}
	return count;
}

TEST_BOTH(a_dscp_is_set_on_both_ends)
{
	for (int pick = 0; pick < 6; pick++) {
		struct fi_info *hints = hints_new(type, 0);
		const bool ipv6 = pick % 2;
		struct node a, b;

		hints->tx_attr->tclass = pick / 2 == 0 ? fi_tc_dscp_set(DSCP) : FI_TC_UNSPEC;
		hints->domain_attr->tclass = pick / 2 == 1 ? fi_tc_dscp_set(DSCP) : FI_TC_UNSPEC;
		pair_open(&a, &b, OPTS(.hints = hints, .host = ipv6 ? "::1" : "127.0.0.1"));
		fi_freeinfo(hints);
		ping(&a, &b);
		CHECK_EQ(count_marked(ipv6), pick / 2 < 2 ? 2 : 0);
		pair_close(&a, &b);
	}
}

static int set_own_options(struct node *node)
{
	int fd;

	OK(fi_control(&node->ep->fid, GET_FD, &fd));
	OK(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 0 }, sizeof(int)));
	OK(setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ 777 }, sizeof(int)));
	return fd;
}

TEST(the_applications_options_survive_connecting)
{
	struct event request;
	union address name;
	struct node a, b;
	int fds[2];

	node_open(&a, OPTS(.type = FI_EP_MSG));
	node_open(&b, OPTS(.type = FI_EP_MSG));
	node_listen(&b);
	name = node_name(&b);
	node_endpoint(&a, a.info);
	fds[0] = set_own_options(&a);
	node_connect(&a, &name);
	request = expect_event(b.eq, FI_CONNREQ);
	node_endpoint(&b, request.info);
	fi_freeinfo(request.info);
	fds[1] = set_own_options(&b);
	OK(fi_accept(b.ep, NULL, 0));
	expect_event(a.eq, FI_CONNECTED);
	expect_event(b.eq, FI_CONNECTED);
	ping(&a, &b);
	for (int i = 0; i < 2; i++) {
		CHECK_EQ(option(fds[i], IPPROTO_TCP, TCP_NODELAY), 0);
		CHECK_EQ(option(fds[i], IPPROTO_TCP, TCP_KEEPIDLE), 777);
		CHECK_EQ(option(fds[i], SOL_SOCKET, SO_KEEPALIVE), 1);
	}
	pair_close(&a, &b);
}

static void open_above_the_privileged_ports(struct peer *parent __attribute__((unused)))
{
	union address name = address_of("127.0.0.1", 1000);
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	struct node node;

	CHECK(bind(fd, &name.sa, sizeof name.in) && errno == EACCES);
	close(fd);
	for (int i = 0; i < 3; i++) {
		node_open(&node, OPTS());
		name = node_name(&node);
		CHECK_EQ(address_port(&name), 1024);
		node_close(&node);
	}
}

TEST(a_port_range_may_reach_below_1024)
{
	struct peer peer;

	shell("echo 1024 > /proc/sys/net/ipv4/ip_unprivileged_port_start");
	OK(prctl(PR_CAPBSET_DROP, CAP_NET_BIND_SERVICE));
	peer = peer_start(open_above_the_privileged_ports,
			  .env = { "FI_TCP_PORT_LOW_RANGE=1", "FI_TCP_PORT_HIGH_RANGE=1024" });
	peer_finish(&peer);
}
