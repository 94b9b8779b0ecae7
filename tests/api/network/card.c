/* Endpoints that use several cards, and what fi_info says about a card. */
#include <sys/mount.h>

#include "duet.h"
#include "scarcity.h"
#include "usage.h"

#define A "10.0.0.1"
#define B "10.0.0.2"
#define LONG (256 * KIB)
#define cards(duet) peer_stats(&(duet)->node).cards

/* Card N of host H has 10.0.N.H and fd00:N::H. The first is twice as fast. */
static void cards_open(const char *iface)
{
	hosts_open("a b");
	for (int card = 0; card < 2; card++) {
		char device[] = { 'e', 't', 'h', '0' + card, 0 };

		wire("a", device, "b", device);
		for (int number = 1; number <= 2; number++) {
			const char *host = number == 1 ? "a" : "b";

			on_host(host, "ip address add 10.0.%1$d.%2$d/24 dev eth%1$d; ip address add fd00:%1$d::%2$d/64 dev eth%1$d nodad",
				card, number);
			cap_rate(host, device, card ? 100 : 200);
		}
	}
	host_settle("a"), host_settle("b");
	if (iface)
		setenv("FI_TCP_IFACE", iface, 1);
}

static long long sent_by(int card)
{
	char path[64];

	snprintf(path, sizeof path, "/sys/class/net/eth%d/statistics/tx_bytes", card);
	return proc_value(path, "%lld");
}

static void expect_both_to_carry(struct duet *duet)
{
	long long before[2] = { sent_by(0), sent_by(1) };

	DUET_UNTIL(duet, TRAFFIC(EVERYTHING, EVERYTHING, LONG),
		   cards(duet) == 2 && sent_by(0) - before[0] > 2 * (long long)MIB && sent_by(1) - before[1] > 2 * (long long)MIB);
}

static void use_both(const char *ours, const char *theirs, long dialler)
{
	struct duet duet;

	duet_open(&duet, ours, theirs, .arg = dialler);
	expect_both_to_carry(&duet);
	CHECK_EQ(peer_stats(&duet.node).v1.reconnects, 0);
	CHECK_EQ(count_alerts(""), 0);
	duet_close(&duet);
}

TEST(a_list_of_names_uses_both)
{
	cards_open("eth0,eth1");
	use_both(A, B, 0);
}

TEST(a_list_as_people_type_it_uses_both_over_ipv6)
{
	cards_open(" eth0, eth1 ,lo\r");
	use_both("fd00::1", "fd00::2", PEER_DIALS);
}

TEST(a_listener_on_the_wildcard_uses_both)
{
	cards_open("eth0,eth1");
	use_both(A, B, PEER_ON_WILDCARD);
}

TEST(a_dialler_on_the_wildcard_uses_both)
{
	cards_open("eth0,eth1");
	use_both(A, B, PEER_ON_WILDCARD | PEER_DIALS);
}

/* As when MPI has spread its ranks over the cards. */
TEST(endpoints_on_different_cards_get_through_a_strict_reverse_path_filter)
{
	cards_open("eth0,eth1");
	on_host("a", "echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter");
	on_host("b", "echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter");
	use_both(A, "10.0.1.2", 0);
}

static void use_one(const char *iface)
{
	struct duet duet;
	long long before;

	cards_open(iface);
	duet_open(&duet, A, B);
	before = sent_by(1);
	DUET_UNTIL(&duet, TRAFFIC(MESSAGES, 0, LONG), duet.rounds == 4);
	CHECK_AT_MOST(sent_by(1) - before, 4 * KIB);
	shell("test $(ss -tlnH | wc -l) = 1");
	duet_close(&duet);
}

TEST(the_default_uses_one)
{
	use_one(NULL);
}

TEST(a_pattern_uses_one)
{
	use_one("eth0,eth*");
}

TEST(subnets_use_one)
{
	use_one("10.0.0.0/24,10.0.1.0/24");
}

TEST(a_list_with_an_exclusion_uses_one)
{
	use_one("eth0,eth1,^docker0");
}

/* The card of this host goes down while `ours` and `theirs` are under way, and later comes back. */
static void fail_over(const char *host, int card, struct traffic traffic, long dialler)
{
	struct duet duet;
	int64_t start = 0;

	cards_open("eth0,eth1");
	duet_open(&duet, A, B, .arg = dialler);
	expect_both_to_carry(&duet);
	DUET_UNTIL(&duet, traffic, peer_stats(&duet.node).v1.reconnects > 0 && duet.rounds > 2) {
		if (duet.rounds == 1) {
			shell("(sleep 0.02; ip -n %s link set eth%d down) &", host, card);
			start = now_ms();
		}
	}
	/* Without a failover it would take the two minutes of the keepalive. */
	CHECK_AT_MOST(now_ms() - start, 20000);
	CHECK_EQ(cards(&duet), 1);
	on_host(host, "ip link set eth%d up", card);
	expect_both_to_carry(&duet);
	CHECK_EQ(count_alerts("may be lost"), 0);
	duet_close(&duet);
}

TEST(the_first_card_of_the_sender_fails)
{
	fail_over("a", 0, TRAFFIC(MESSAGES | WRITES, 0, LONG), 0);
}

TEST(the_first_card_of_the_receiver_fails_and_that_has_dialled)
{
	fail_over("b", 0, TRAFFIC(MESSAGES | WRITES, 0, LONG), PEER_DIALS);
}

TEST(the_second_card_fails_during_reads)
{
	fail_over("b", 1, TRAFFIC(READS, 0, LONG), 0);
}

TEST(a_card_fails_under_encrypted_traffic_both_ways)
{
	encrypt_everything();
	fail_over("a", 0, TRAFFIC(EVERYTHING, EVERYTHING, LONG), PEER_DIALS);
}

TEST(short_messages_fail_over_too)
{
	struct duet duet;

	cards_open("eth0,eth1");
	duet_open(&duet, A, B);
	on_host("b", "ip link set eth0 down");
	DUET_UNTIL(&duet, TRAFFIC(EVERYTHING, EVERYTHING, 64), duet.rounds == 10);
	CHECK_EQ(peer_stats(&duet.node).v1.reconnects, 1);
	duet_close(&duet);
}

TEST(a_card_that_is_down_at_the_start_is_used_once_it_is_up)
{
	struct duet duet;

	cards_open("eth0,eth1");
	on_host("a", "ip link set eth1 down");
	duet_open(&duet, A, B);
	DUET_UNTIL(&duet, TRAFFIC(MESSAGES, 0, LONG), duet.rounds == 2);
	on_host("a", "ip link set eth1 up");
	expect_both_to_carry(&duet);
	duet_close(&duet);
}

TEST(a_pair_that_cannot_reach_each_other_costs_a_warning)
{
	static const char warning[] = "from 10.0.1.1: Connection timed out";
	struct duet duet;

	cards_open("eth0,eth1");
	firewall("b", "table inet t { chain i { type filter hook input priority 0; iifname eth1 drop; }; }");
	duet_open(&duet, A, B);
	DUET_UNTIL(&duet, TRAFFIC(MESSAGES, MESSAGES, LONG), count_alerts(warning));
	DUET_FOR_MS(&duet, TRAFFIC(MESSAGES, MESSAGES, LONG), 3000);
	CHECK_EQ(count_alerts(""), 1);
	CHECK_EQ(cards(&duet), 1);
	CHECK_EQ(peer_stats(&duet.node).v1.reconnects, 0);
	duet_close(&duet);
}

/* As with MTUs that differ: it takes connections, and stalls every transfer. */
TEST(a_pair_that_drops_long_packets_is_left_alone_for_longer_each_time)
{
	struct duet duet;

	cards_open("eth0,eth1");
	firewall("b", "table inet t { chain i { type filter hook input priority 0; iifname eth1 meta length > 600 drop; }; }");
	duet_open(&duet, A, B);
	DUET_UNTIL(&duet, TRAFFIC(MESSAGES, 0, LONG), count_alerts("from 10.0.1.1") || duet.rounds == 8);
	CHECK_EQ(count_alerts("from 10.0.1.1"), 1);
	DUET_UNTIL(&duet, TRAFFIC(MESSAGES, 0, LONG), duet.rounds == 8);
	CHECK_AT_MOST(peer_stats(&duet.node).v1.reconnects, 2);
	duet_close(&duet);
}

TEST(an_idle_session_fails_over_when_its_keepalive_runs_out)
{
	struct duet duet;

	cards_open("eth0,eth1");
	setenv("FI_TCP_KEEPALIVE_TIMEOUT", "2s", 1);
	duet_open(&duet, A, B);
	DUET_UNTIL(&duet, TRAFFIC(MESSAGES, 0, 64), duet.rounds == 1);
	shell("while ss -tiH | grep -q unacked; do sleep 0.01; done");
	firewall("b", "table inet t { chain i { type filter hook input priority 0; iifname eth0 drop; }; "
		      "chain o { type filter hook output priority 0; oifname eth0 drop; }; }");
	UNTIL(peer_stats(&duet.node).v1.reconnects);
	CHECK_EQ(peer_stats(&duet.node).v1.state, FI_TCP_PEER_CONNECTED);
	DUET_UNTIL(&duet, TRAFFIC(MESSAGES, MESSAGES, 64), duet.rounds == 1);
	duet_close(&duet);
}

/* ---- fi_info->nic ---- */

/* Makes eth0 a card on the PCI bus, and eth1 a virtio one. */
static void fake_hardware(void)
{
	cards_open(NULL);
	on_host("a", "ip link set eth0 address 02:00:00:0a:0b:0c mtu 9000");
	host_become("a");
	OK(mount("tmpfs", "/sys", "tmpfs", 0, NULL));
	shell("cd /sys; card=devices/pci0000:3a/0000:3a:00.0/0000:3b:1f.1 virtio=devices/pci0001:00/0001:00:05.0/virtio2; "
	      "mkdir -p $card $virtio class/net/eth0 class/net/eth1 && ln -s /sys/$card class/net/eth0/device && "
	      "ln -s /sys/$virtio class/net/eth1/device && ln -s /sys/bus/pci/drivers/mlx5_core $card/driver && "
	      "echo 0x15b3 >$card/vendor && echo 0x101d >$card/device && echo 0x01 >$card/revision && "
	      "echo 0x020000 >$card/class && "
	      "echo 100000 >class/net/eth0/speed");
}

/* A copy of the first entry with this domain, which has outlived its list. */
static struct fi_info *entry_of(const char *domain)
{
	struct fi_info *hints = hints_new(FI_EP_MSG, 0), *list, *info, *copy;

	OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list));
	for (info = list; strcmp(info->domain_attr->name, domain); info = info->next)
		CHECK(info->next);
	check_provider(info);
	CHECK((copy = fi_dupinfo(info)));
	fi_freeinfo(list), fi_freeinfo(hints);
	return copy;
}

static const char *slot_of(const char *domain)
{
	static char text[16];
	struct fi_info *info = entry_of(domain);
	struct fi_pci_attr pci = info->nic->bus_attr->attr.pci;

	sprintf(text, "%04x:%02x:%02x.%x", pci.domain_id, pci.bus_id, pci.device_id, pci.function_id);
	if (info->nic->bus_attr->bus_type != FI_BUS_PCI)
		strcpy(text, "none");
	fi_freeinfo(info);
	return text;
}

#define CHECK_TEXT(seen, wanted) CHECK((seen) && !strcmp(seen, wanted))

TEST(an_entry_describes_its_card)
{
	struct fi_device_attr *device;
	struct fi_link_attr *link;
	struct fi_info *info;

	fake_hardware();
	setenv("FI_TCP_IFACE", "eth0,lo", 1);
	info = entry_of("eth0"), device = info->nic->device_attr, link = info->nic->link_attr;
	CHECK_TEXT(device->name, "eth0");
	CHECK_TEXT(device->vendor_id, "0x15b3");
	CHECK_TEXT(device->device_id, "0x101d");
	CHECK_TEXT(device->device_version, "0x01");
	CHECK_TEXT(device->driver, "mlx5_core");
	CHECK_TEXT(link->address, "02:00:00:0a:0b:0c");
	CHECK_TEXT(link->network_type, "Ethernet");
	CHECK_EQ(link->mtu, 9000);
	CHECK_EQ(link->speed, 100000000000);
	CHECK_EQ(link->state, FI_LINK_UP);
	CHECK(strstr(fi_tostr(info, FI_TYPE_INFO), "fi_bus_attr:\n            bus_type: FI_BUS_PCI\n            pci: 0000:3b:1f.1\n"));
	fi_freeinfo(info);
	CHECK_TEXT(slot_of("lo"), "none");
}

/* MPICH would take such a card in place of the one that it was started on, or crash if hwloc lacks it. */
TEST(only_a_list_of_names_shows_places_on_the_bus)
{
	fake_hardware();
	CHECK_TEXT(slot_of("eth0"), "none");
	setenv("FI_TCP_IFACE", "eth0", 1);
	CHECK_TEXT(slot_of("eth0"), "none");
	setenv("FI_TCP_IFACE", "eth0,eth1", 1);
	CHECK_TEXT(slot_of("eth0"), "0000:3b:1f.1");
	CHECK_TEXT(slot_of("eth1"), "0001:00:05.0");
	/* Now it hangs on a USB controller. */
	shell("echo 0x0c0330 >/sys/class/net/eth1/device/../class");
	CHECK_TEXT(slot_of("eth1"), "none");
}

TEST(the_entry_for_an_address_shows_its_place_on_the_bus)
{
	struct node node;

	fake_hardware();
	node_open(&node, OPTS(.host = A));
	CHECK_EQ(node.info->nic->bus_attr->bus_type, FI_BUS_PCI);
	CHECK_EQ(node.info->nic->bus_attr->attr.pci.bus_id, 0x3b);
	node_close(&node);
}
