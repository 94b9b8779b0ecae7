/* Which address a host publishes, and whether peers reach it there. */
#include "sandbox.h"
#include "topology.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/wait.h>

static const char *ip_text(const union address *address)
{
	static char text[INET6_ADDRSTRLEN];

	return inet_ntop(address->sa.sa_family,
			 address->sa.sa_family == AF_INET ? (void *)&address->in.sin_addr : &address->in6.sin6_addr,
			 text, sizeof text);
}

/* The provider's unlayered RDM entries for a program that names no address, or NULL. */
static struct fi_info *entries(uint32_t format)
{
	struct fi_info *list = NULL, *hints = hints_new(FI_EP_RDM, 0);
	int ret;

	hints->addr_format = format;
	ret = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list);
	fi_freeinfo(hints);
	CHECK(!ret || ret == -FI_ENODATA);
	for (struct fi_info **link = &list, *info; (info = *link);) {
		if (info == list || !strchr(info->fabric_attr->prov_name, ';')) {
			check_provider(info);
			link = &info->next;
		} else {
			*link = info->next;
			info->next = NULL;
			fi_freeinfo(info);
		}
	}
	return list;
}

/* The addresses of the entries, each followed by a space. With `is_all` false, only the first ones. */
static void expect_addresses_at(const char *at, const char *wanted, bool is_all)
{
	struct fi_info *list = entries(FI_FORMAT_UNSPEC);
	char text[2048] = "";

	for (struct fi_info *info = list; info && strlen(text) < 1900; info = info->next)
		sprintf(text + strlen(text), "%s ", info->src_addr ? ip_text(info->src_addr) : "any");
	fi_freeinfo(list);
	if (strncmp(text, wanted, is_all ? sizeof text : strlen(wanted)))
		fail_at(at, "the addresses are '%s', not '%s'", text, wanted);
}
#define expect_first(wanted) expect_addresses_at(HERE, wanted " ", false)
#define expect_selected(value, wanted) (setenv("FI_TCP_IFACE", value, 1), expect_addresses_at(HERE, wanted, true))

/* Opens a node on the address of the first entry, with the scope that it has there. */
static void node_open_first(struct node *node, enum fi_ep_type type)
{
	struct fi_info *list = entries(FI_FORMAT_UNSPEC);
	char host[NI_MAXHOST];

	CHECK(list);
	OK(getnameinfo(list->src_addr, list->src_addrlen, host, sizeof host, NULL, 0, NI_NUMERICHOST));
	fi_freeinfo(list);
	node_open(node, OPTS(.type = type, .host = host));
}

/* Both sides send at once, to receives that are directed at the other. */
static void exchange(struct peer *other, struct node *node)
{
	char got[6] = "";

	peer_join(other, node);
	POST(fi_recv(node->ep, got, sizeof got, NULL, node->peer, got));
	POST(fi_send(node->ep, "hello", sizeof got, NULL, node->peer, node));
	expect(node->txcq, node);
	struct completion received = expect(node->rxcq, got);
	CHECK(!strcmp(got, "hello") && (!node->av || received.source == node->peer));
	peer_barrier(other);
}

static void rank(struct peer *parent)
{
	struct node node;

	host_become(getenv("RANK_HOST"));
	node_open_first(&node, parent->arg);
	exchange(parent, &node);
	node_close(&node);
}

/* Runs a job with a rank on host a, which must publish `wanted`, and one on `other`. */
static void job_with(const char *other, enum fi_ep_type type, const char *wanted)
{
	struct node node;
	struct peer peer;

	host_settle("a");
	host_settle(other);
	setenv("RANK_HOST", other, 1);
	setenv("FI_TCP_CONNECT_TIMEOUT", "5000", 1);
	peer = peer_start(rank, .arg = type);
	host_become("a");
	node_open_first(&node, type);
	if (strcmp(ip_text(node.info->src_addr), wanted))
		FAIL("host a publishes %s, not %s", ip_text(node.info->src_addr), wanted);
	exchange(&peer, &node);
	node_close(&node);
	peer_finish(&peer);
	CHECK_EQ(log_count("libfabric tcp: "), 0);
}

static void job(const char *wanted)
{
	job_with("b", FI_EP_RDM, wanted);
}

/* ---- Parts of hosts ---- */

/* A cable from `host` to a namespace of its own, such as a container's. */
static void cable(const char *host, const char *device)
{
	char far[48];

	snprintf(far, sizeof far, "%s-%s", host, device);
	shell("ip netns add %s", far);
	wire(host, device, far, "eth0");
}

/* A device that is neither a veth nor a bridge, as hardware is. */
static void card(const char *host, const char *device)
{
	char lower[16];

	snprintf(lower, sizeof lower, "_%s", device);
	cable(host, lower);
	on_host(host, "ip link add %s link %s up type macvlan", device, lower);
}

static void guest_bridge(const char *host, const char *name, const char *address)
{
	char port[16];

	snprintf(port, sizeof port, "p-%s", name);
	cable(host, port);
	on_host(host, "ip link add %s up type bridge; ip link set %s master %s; ip address add %s dev %s; "
		      "until ip link show %s | grep -q \"state UP\"; do sleep 0.05; done",
		name, port, name, address, name, name);
}

static void docker(const char *host)
{
	guest_bridge(host, "docker0", "172.17.0.1/16");
	firewall(host, "table ip nat { chain out { type nat hook postrouting priority 100; "
		       "ip saddr 172.17.0.0/16 oifname != docker0 masquerade; }; }");
}

/* Makes a tun or tap device on this process's host. It lasts as long as the descriptor. */
static int tun_open(const char *name, int kind)
{
	struct ifreq request = { .ifr_flags = kind | IFF_NO_PI };
	int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);

	strcpy(request.ifr_name, name);
	CHECK(fd >= 0 && !ioctl(fd, TUNSETIFF, &request));
	return fd;
}

/* Hides sysfs from this process. */
static void hide_sysfs(void)
{
	OK(mount("tmpfs", "/sys", "tmpfs", 0, NULL));
}

/* After hide_sysfs. A virtio card says -1. */
static void set_speed(const char *device, int speed)
{
	shell("mkdir -p /sys/class/net/%s && echo %d >/sys/class/net/%s/speed", device, speed, device);
}

/* Host a with only loopback, on which the case then runs. */
static void host_open(void)
{
	hosts_open("a");
	host_become("a");
	on_host("a", "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad");
}

/* The same with `device` as its uplink, at 10.0.0.1/24. */
static void host_open_with(void (*make)(const char *, const char *), const char *device)
{
	host_open();
	make("a", device);
	on_host("a", "ip address add 10.0.0.1/24 dev %s; ip route add default via 10.0.0.254", device);
}

static void add_network(void (*make)(const char *, const char *), const char *device, const char *address)
{
	make("a", device);
	on_host("a", "ip address add %s dev %s", address, device);
}

/* Waits until every device that is up, of any kind, has been seen to run. */
static void settle(void)
{
	host_settle("a");
	on_host("a", "while ip -o link show up | grep -Eq \"state (DOWN|LOWER)\"; do sleep 0.05; done");
}

/* ---- Jobs between two hosts ---- */

TEST(docker_on_two_hosts)
{
	lan_open();
	docker("a");
	docker("b");
	job("10.0.0.1");
}

TEST(ipv6_only)
{
	routed_open();
	on_host("r", "ip address add fd00:1::1/64 dev to-a; ip address add fd00:2::1/64 dev to-b; "
		     "echo 1 >/proc/sys/net/ipv6/conf/all/forwarding");
	on_host("a", "ip -4 address flush eth0; ip address add fd00:1::2/64 dev eth0; ip route add default via fd00:1::1");
	on_host("b", "ip -4 address flush eth0; ip address add fd00:2::2/64 dev eth0; ip route add default via fd00:2::1");
	host_settle("r");
	job("fd00:1::2");
}

/* A cable whose ends have these device numbers, and these as their only addresses. */
static void link_local_wire(const char *device, int number, const char *ip, const char *other, int other_number,
			    const char *other_ip)
{
	shell("ip -n a link add %s index %d type veth peer name eth0 index %d netns %s", device, number, other_number,
	      other);
	on_host("a", "ip link set %s addrgenmode none; ip link set %s up; ip address add %s/64 dev %s nodad", device,
		device, ip, device);
	on_host(other, "ip link set eth0 addrgenmode none; ip link set eth0 up; ip address add %s/64 dev eth0 nodad",
		other_ip);
}

TEST_BOTH(link_local_only)
{
	hosts_open("a b");
	link_local_wire("eth0", 7, "fe80::a", "b", 9, "fe80::b");
	job_with("b", type, "fe80::a");
}

TEST(link_local_only_on_one_host)
{
	hosts_open("a b");
	link_local_wire("eth0", 7, "fe80::a", "b", 9, "fe80::b");
	job_with("a", FI_EP_RDM, "fe80::a");
}

TEST(link_local_beside_docker)
{
	hosts_open("a b");
	link_local_wire("eth0", 7, "fe80::a", "b", 9, "fe80::b");
	docker("a");
	docker("b");
	job("fe80::a");
}

/* Carries packets between the tun0 of hosts a and b, as a VPN's daemon does. */
static void relay(struct peer *parent)
{
	struct pollfd ends[2];
	static char packet[65536];

	for (int i = 0; i < 2; i++) {
		host_become(i ? "b" : "a");
		ends[i] = (struct pollfd){ .fd = tun_open("tun0", IFF_TUN), .events = POLLIN };
	}
	peer_signal(parent);
	while (poll(ends, 2, -1) > 0) {
		int from = !ends[0].revents;
		ssize_t len = read(ends[from].fd, packet, sizeof packet);

		/* The other end drops packets until it is up. */
		CHECK(len > 0 && (write(ends[!from].fd, packet, len) == len || errno == EIO));
	}
}

TEST(tunnel_only)
{
	hosts_open("a b");
	struct peer daemon = peer_start(relay);

	peer_await(&daemon);
	on_host("a", "ip address add 10.8.0.1 peer 10.8.0.2 dev tun0; ip link set tun0 up");
	on_host("b", "ip address add 10.8.0.2 peer 10.8.0.1 dev tun0; ip link set tun0 up");
	docker("a");
	job("10.8.0.1");
	peer_kill(&daemon);
}

static void unnumbered_open(void)
{
	hosts_open("a b");
	wire("a", "eth0", "b", "eth0");
	on_host("a", "ip address add 10.9.0.1/32 dev lo; ip route add 10.9.0.2 dev eth0");
	on_host("b", "ip address add 10.9.0.2/32 dev lo; ip route add 10.9.0.1 dev eth0");
}

TEST(address_on_lo)
{
	unnumbered_open();
	setenv("FI_TCP_IFACE", "lo", 1);
	job("10.9.0.1");
}

TEST(address_on_lo_with_nothing_set)
{
	unnumbered_open();
	job("10.9.0.1");
}

/* The route alone tells these bridges apart. */
static void uplink_bridge(const char *route)
{
	hosts_open("a b");
	wire("a", "eth0", "b", "eth0");
	on_host("a", "ip link add outer up type bridge; ip link set eth0 master outer; "
		     "ip address add 10.0.0.1/24 dev outer; ip route add %s via 10.0.0.254", route);
	on_host("b", "ip address add 10.0.0.2/24 dev eth0");
	guest_bridge("a", "inner", "192.168.122.1/24");
	job("10.0.0.1");
}

TEST(a_bridge_with_the_default_route)
{
	uplink_bridge("default");
}

TEST(a_bridge_with_the_only_gateway)
{
	uplink_bridge("10.64.0.0/16");
}

/* ---- Kinds of host ---- */

TEST(container_and_vm_bridges_come_after_a_card_without_routes)
{
	host_open();
	add_network(cable, "eth0", "10.0.0.1/24");
	guest_bridge("a", "virbr0", "192.168.122.1/24");
	guest_bridge("a", "podman0", "10.88.0.1/16");
	guest_bridge("a", "unheard-of", "10.89.0.1/16");
	settle();
	expect_first("10.0.0.1");
}

/* Dummy, ipip and WireGuard devices need modules, so ifb and tun stand in for them. */
TEST(a_kubernetes_node)
{
	host_open_with(cable, "eth0");
	int tunnel = tun_open("tunl0", IFF_TUN);

	guest_bridge("a", "cni0", "10.244.0.1/24");
	cable("a", "cali12ab");
	add_network(cable, "azv12ab", "10.244.2.1/32");
	on_host("a", "ip link add flannel.1 up type vxlan id 1 dev eth0 dstport 8472; "
		     "ip address add 10.244.0.0/32 dev flannel.1; "
		     "ip route add 10.244.1.0/24 via 10.244.1.0 dev flannel.1 onlink; "
		     "ip link set tunl0 up; ip address add 10.244.3.1/32 dev tunl0; "
		     "ip link add cilium_host up type veth peer name cilium_net; ip link set cilium_net up; "
		     "ip address add 10.244.4.1/32 dev cilium_host; "
		     "ip link add kube-ipvs0 up type ifb; ip address add 10.96.0.1/32 dev kube-ipvs0; "
		     "ip link add nodelocaldns up type ifb; ip address add 169.254.20.10/32 dev nodelocaldns; "
		     "ip address add 10.96.0.10/32 dev nodelocaldns; ip address add 10.0.0.100/32 dev eth0");
	settle();
	expect_first("10.0.0.1");
	close(tunnel);
}

TEST(a_pod_with_a_lone_address_and_a_sidecar)
{
	host_open();
	add_network(cable, "eth0", "10.244.1.5/32");
	on_host("a", "ip route add 169.254.1.1 dev eth0; ip route add default via 169.254.1.1");
	guest_bridge("a", "sidecar", "172.18.0.1/16");
	settle();
	expect_first("10.244.1.5");
}

TEST(a_cloud_vm_whose_card_has_no_speed)
{
	host_open_with(card, "ens5");
	docker("a");
	add_network(cable, "ve-guest", "192.168.7.1/28");
	settle();
	hide_sysfs();
	set_speed("ens5", -1);
	set_speed("docker0", 10000);
	set_speed("ve-guest", 10000);
	expect_first("10.0.0.1");
}

TEST(a_laptop_prefers_its_lan_to_a_vpn_with_the_default_route)
{
	host_open();
	add_network(card, "wlan0", "192.168.1.20/24");
	add_network(card, "vboxnet0", "192.168.56.1/24");
	int tun = tun_open("wg0", IFF_TUN), tap = tun_open("tap0", IFF_TAP);

	on_host("a", "ip link set wg0 up; ip address add 10.8.0.2/24 dev wg0; ip route add default dev wg0; "
		     "ip link set tap0 up; ip address add 10.7.0.2/24 dev tap0");
	settle();
	expect_first("192.168.1.20 10.8.0.2 10.7.0.2");
	close(tun);
	close(tap);
}

TEST(a_fast_network_without_routes_beats_management)
{
	host_open();
	add_network(cable, "ib0", "10.10.0.1/16");
	add_network(cable, "eno1", "10.0.0.1/24");
	add_network(cable, "ib1", "169.254.3.1/16");
	on_host("a", "ip route add default via 10.0.0.254");
	settle();
	hide_sysfs();
	set_speed("ib0", 100000);
	set_speed("eno1", 1000);
	set_speed("ib1", 200000);
	expect_first("10.10.0.1 10.0.0.1");
}

/* Vagrant's first card has the default route, and the same address in every guest. */
TEST(equal_cards_keep_the_order_of_the_c_provider)
{
	host_open_with(card, "eth0");
	add_network(card, "eth1", "192.168.56.10/24");
	settle();
	expect_first("192.168.56.10 10.0.0.1");
}

TEST(a_bridge_has_the_reach_and_speed_of_its_card)
{
	host_open_with(card, "eno1");
	card("a", "bond0.7");
	guest_bridge("a", "br-cluster", "10.10.0.1/16");
	on_host("a", "ip link set bond0.7 master br-cluster");
	settle();
	hide_sysfs();
	set_speed("eno1", 2500);
	set_speed("br-cluster", 10000);
	set_speed("bond0.7", 25000);
	expect_first("10.10.0.1 10.0.0.1");
	set_speed("bond0.7", 1000);
	expect_first("10.0.0.1 10.10.0.1");
}

TEST(the_link_to_a_management_controller_comes_late)
{
	host_open_with(card, "eno1");
	add_network(card, "idrac", "169.254.1.2/24");
	settle();
	expect_first("10.0.0.1");
}

TEST(a_service_address_on_lo_comes_after_a_card)
{
	host_open_with(cable, "eth0");
	on_host("a", "ip address add 192.0.2.80/32 dev lo");
	settle();
	expect_first("10.0.0.1 192.0.2.80");
}

TEST(the_source_of_the_default_route_beats_other_addresses_on_lo)
{
	host_open();
	cable("a", "eth0");
	on_host("a", "for n in 1 2 3; do ip address add 10.9.0.$n/32 dev lo; done; "
		     "ip route add default dev eth0 src 10.9.0.2");
	settle();
	expect_first("10.9.0.2");
}

TEST(ipv6_addresses_that_will_last_come_first)
{
	host_open();
	cable("a", "eth0");
	settle();
	on_host("a", "cd /proc/sys/net/ipv6/conf/eth0; echo 2 >use_tempaddr; "
		     "ip address add fd00::1/64 dev eth0 preferred_lft 0; "
		     "ip address add fd00::2/64 dev eth0 mngtmpaddr; "
		     "ip address add fd00::3/64 dev eth0 preferred_lft 0");
	settle();
	on_host("a", "ip address show temporary | grep -q fd00; cd /proc/sys/net/ipv6/conf/eth0; "
		     "echo 1 >accept_dad; echo 1000 >dad_transmits; ip address add fd01::4/64 dev eth0");
	expect_first("fd00::2");
	expect_selected("fd01::/64", "");
	CHECK_EQ(log_count("]: FI_TCP_IFACE"), 1);
}

/* If both ends have the same number, the kernel updates their states only once a second. */
TEST(a_link_that_has_just_come_up)
{
	char wanted[16];

	host_open();
	shell("ip netns add b");
	for (int n = 20; n < 24; n++) {
		shell("n=%d; ip link add eth$n index $n type veth peer name eth$n index $n netns b && "
		      "ip address add 10.0.$n.1/24 dev eth$n && ip -n b link set eth$n up && ip link set eth$n up", n);
		snprintf(wanted, sizeof wanted, "10.0.%d.1 ", n);
		expect_addresses_at(HERE, wanted, false);
	}
}

TEST(a_sandbox_without_sysfs)
{
	host_open_with(cable, "eth0");
	guest_bridge("a", "inner", "172.17.0.1/16");
	settle();
	hide_sysfs();
	expect_first("10.0.0.1");
}

TEST(a_sandbox_without_netlink)
{
	host_open_with(cable, "eth0");
	docker("a");
	on_host("a", "ip address add 10.5.0.1/32 dev eth0 label eth0:1");
	settle();
	deny(SYS_socket, 0, AF_NETLINK, EAFNOSUPPORT);
	expect_first("10.0.0.1 10.5.0.1 172.17.0.1 127.0.0.1");
	expect_selected("eth0:1", "10.5.0.1 ");
}

TEST(thousands_of_routes_and_addresses)
{
	host_open_with(cable, "eth0");
	on_host("a", "ip link add kube-ipvs0 up type ifb; for a in $(seq 20); do for b in $(seq 100); do "
		     "echo route add 10.$((100 + a)).$b.0/24 via 10.0.0.254; "
		     "echo address add 10.96.$a.$b/32 dev kube-ipvs0; done; done | ip -batch -");
	settle();
	expect_first("10.0.0.1");
	on_host("a", "ip route del default");
	expect_first("10.0.0.1");
	expect_selected("absent", "");
	/* With two of loopback, two link-local ones and that of eth0, less the twelve that it lists. */
	CHECK(log_count(" and 1993 more\n"));
}

/* ---- FI_TCP_IFACE ---- */

static void selection_open(void)
{
	host_open();
	on_host("a", "echo 1 >/proc/sys/net/ipv6/conf/default/addr_gen_mode");
	add_network(cable, "eth0", "10.0.0.1/24");
	add_network(cable, "ib0", "10.10.0.1/24");
	add_network(cable, "ib1", "10.11.0.1/24");
	docker("a");
	on_host("a", "ip address add fd00::1/64 dev ib0; ip address add 10.5.0.1/24 dev eth0 label eth0:1; "
		     "ip link add idle type veth; ip address add 10.6.0.1/24 dev idle");
	settle();
}

TEST(iface_takes_lists_patterns_subnets_and_exclusions)
{
	selection_open();
	expect_selected("eth0,ib1", "10.0.0.1 10.11.0.1 ");
	expect_selected(" absent , ib1,idle,, eth0 ", "10.11.0.1 10.0.0.1 ");
	expect_selected("docker0 eth0", "172.17.0.1 10.0.0.1 ");
	expect_selected("=eth0", "10.0.0.1 ");
	expect_selected("ib*", "10.11.0.1 10.10.0.1 fd00::1 ");
	expect_selected("eth0,ib?,^ib0", "10.0.0.1 10.11.0.1 ");
	expect_selected("ib0,*0", "10.10.0.1 fd00::1 10.0.0.1 172.17.0.1 ");
	expect_selected("10.10.0.0/24", "10.10.0.1 ");
	expect_selected("fd00::/8, 10.0.0.77 / 16, 10.11.0.1", "fd00::1 10.0.0.1 10.11.0.1 ");
	expect_selected("^docker0,lo", "10.11.0.1 10.10.0.1 10.5.0.1 10.0.0.1 fd00::1 ");
	expect_selected("^ ib*, ^eth0, 127.0.0.0/8", "172.17.0.1 ::1 ");
	CHECK_EQ(log_count("FI_TCP_IFACE"), 0);
}

TEST(iface_keeps_its_old_values)
{
	selection_open();
	expect_selected("eth0", "10.0.0.1 ");
	expect_selected("eth0:1", "10.5.0.1 ");
	expect_selected("loopback", "127.0.0.1 ::1 ");
	setenv("FI_TCP_IFACE", "all", 1);
	struct fi_info *list = entries(FI_FORMAT_UNSPEC);
	int count = 0;

	for (struct fi_info *info = list; info; info = info->next)
		count++;
	CHECK_EQ(count, 8);
	fi_freeinfo(list);
}

TEST(iface_without_a_match_offers_nothing_and_says_why)
{
	struct fi_info *list, *hints = hints_new(FI_EP_RDM, 0);

	unsetenv("FI_LOG_LEVEL");
	selection_open();
	expect_selected("eth0", "10.0.0.1 ");
	CHECK(!entries(FI_SOCKADDR_IN6));
	expect_selected("eth,idle", "");
	CHECK_EQ(fi_getinfo(API_VERSION, NULL, "7", FI_SOURCE, hints, &list), -FI_ENODATA);
	expect_selected("^*", "");
	expect_selected("^10.0.0.0/33", "");
	CHECK_EQ(log_count("]: FI_TCP_IFACE=eth,idle matches no"), 1);
	CHECK(log_count("eth0 10.0.0.1/24") && log_count("idle 10.6.0.1/24 (down)"));
	CHECK_EQ(log_count(""), 1);
	fi_freeinfo(hints);
}

/* ---- The same link-local address on two links ---- */

/* Host a has links 7 and 8, on which b and c are both fe80::2. Each has the other link's number. */
static void twins_open(void)
{
	hosts_open("a b c");
	link_local_wire("to-b", 7, "fe80::1", "b", 8, "fe80::2");
	link_local_wire("to-c", 8, "fe80::1", "c", 7, "fe80::2");
	host_settle("a");
	host_settle("b");
	host_settle("c");
	setenv("FI_TCP_CONNECT_TIMEOUT", "5000", 1);
}

/* Sends its host's name to the address that it is given, and expects that back. */
static void twin(struct peer *parent)
{
	char host[2] = { parent->arg }, got = 0;
	union address name;
	struct node node;

	host_become(host);
	node_open(&node, OPTS(.host = "fe80::2%eth0", .port = 7000));
	name = node_name(&node);
	peer_put(parent, &name, sizeof name);
	peer_get(parent, &name, sizeof name);
	node.peer = node_insert(&node, &name);
	POST(fi_recv(node.ep, &got, 1, NULL, node.peer, &got));
	POST(fi_send(node.ep, host, 1, NULL, node.peer, host));
	expect(node.txcq, host);
	peer_signal(parent);
	expect(node.rxcq, &got);
	CHECK_EQ(got, host[0]);
	peer_await(parent);
	node_close(&node);
}

/* `nodes` are those that talk to b and to c, and may be the same one. */
static void talk_to_twins(struct peer twins[2], struct node *nodes[2])
{
	fi_addr_t index[2];
	char got[2];

	for (int i = 0; i < 2; i++) {
		union address name, own = address_of("fe80::1", 0);

		peer_get(&twins[i], &name, sizeof name);
		/* Without a link of its own, an endpoint has to be told. */
		if (nodes[0] == nodes[1])
			name.in6.sin6_scope_id = 7 + i;
		index[i] = node_insert(nodes[i], &name);
		name = node_name(nodes[i]);
		own.in6.sin6_port = name.in6.sin6_port;
		peer_put(&twins[i], &own, sizeof own);
		peer_await(&twins[i]);
	}
	/* Against the order of arrival. */
	for (int i = 1; i >= 0; i--) {
		POST(fi_recv(nodes[i]->ep, &got[i], 1, NULL, index[i], got));
		CHECK_EQ(expect(nodes[i]->rxcq, got).source, index[i]);
		CHECK_EQ(got[i], 'b' + i);
		POST(fi_send(nodes[i]->ep, &got[i], 1, NULL, index[i], got));
		expect(nodes[i]->txcq, got);
	}
	for (int i = 0; i < 2; i++) {
		peer_signal(&twins[i]);
		peer_finish(&twins[i]);
	}
}

TEST(twins_are_two_peers_of_a_wildcard_endpoint)
{
	twins_open();
	struct peer twins[2] = { peer_start(twin, .arg = 'b'), peer_start(twin, .arg = 'c') };
	struct node node;

	host_become("a");
	node_open(&node, OPTS(.host = "::"));
	talk_to_twins(twins, (struct node *[]){ &node, &node });
	node_close(&node);
}

TEST(twins_are_peers_of_two_domains)
{
	twins_open();
	struct peer twins[2] = { peer_start(twin, .arg = 'b'), peer_start(twin, .arg = 'c') };
	struct node nodes[2];

	host_become("a");
	node_open(&nodes[0], OPTS(.host = "fe80::1%to-b"));
	node_open(&nodes[1], OPTS(.host = "fe80::1%to-c"));
	CHECK(!strcmp(nodes[0].info->domain_attr->name, "to-b") && !strcmp(nodes[1].info->domain_attr->name, "to-c"));
	talk_to_twins(twins, (struct node *[]){ &nodes[0], &nodes[1] });
	pair_close(&nodes[0], &nodes[1]);
}

static uint32_t stored_scope(struct node *node, fi_addr_t index)
{
	union address name;

	OK(fi_av_lookup(node->av, index, &name, &(size_t){ sizeof name }));
	return name.in6.sin6_scope_id;
}

/* The scope that fi_getinfo gives a destination, or 0 if it finds nothing. */
static uint32_t resolved_scope(const char *node)
{
	struct fi_info *info, *hints = hints_new(FI_EP_RDM, 0);
	uint32_t scope = 0;

	if (!fi_getinfo(API_VERSION, node, "7000", 0, hints, &info)) {
		check_provider(info);
		scope = ((union address *)info->dest_addr)->in6.sin6_scope_id;
		CHECK(info->src_addr && ((union address *)info->src_addr)->in6.sin6_scope_id == scope);
		fi_freeinfo(info);
	}
	fi_freeinfo(hints);
	return scope;
}

TEST(a_missing_or_foreign_scope_becomes_the_only_link)
{
	union address name = address_of("fe80::b", 7000);
	struct node node, named;
	fi_addr_t index;

	hosts_open("a b");
	link_local_wire("eth0", 7, "fe80::a", "b", 9, "fe80::b");
	docker("a");
	host_settle("a");
	host_become("a");
	CHECK(resolved_scope("fe80::b") == 7 && resolved_scope("fe80::b%99") == 7);
	node_open(&node, OPTS(.host = "::"));
	name.in6.sin6_scope_id = 99;
	CHECK_EQ(stored_scope(&node, node_insert(&node, &name)), 7);
	CHECK_EQ(fi_av_insertsvc(node.av, "fe80::c", "7000", &index, 0, NULL), 1);
	CHECK_EQ(stored_scope(&node, index), 7);
	node_open(&named, OPTS(.host = "fe80::a"));
	CHECK_EQ(node_name(&named).in6.sin6_scope_id, 7);
	pair_close(&node, &named);
}

TEST(between_two_links_nothing_is_guessed)
{
	union address name = address_of("fe80::2", 7000), own = address_of("fe80::1", 0);
	struct node node, moved;
	fi_addr_t index;

	twins_open();
	host_become("a");
	node_open(&node, OPTS(.host = "::"));
	CHECK_EQ(fi_av_insert(node.av, &name, 1, &index, 0, NULL), 0);
	CHECK_EQ(log_count("]: cannot tell on which link the peer fe80::2 is"), 1);
	CHECK(resolved_scope("fe80::2") == 0 && resolved_scope("fe80::2%to-c") == 8);

	node_open(&moved, OPTS(.host = "::", .no_enable = true));
	own.in6.sin6_scope_id = 8;
	OK(fi_setname(&moved.ep->fid, &own, sizeof own.in6));
	OK(fi_enable(moved.ep));
	CHECK_EQ(stored_scope(&moved, node_insert(&moved, &name)), 8);

	setenv("FI_TCP_IFACE", "to-b", 1);
	CHECK_EQ(resolved_scope("fe80::2"), 7);
	pair_close(&node, &moved);
}
