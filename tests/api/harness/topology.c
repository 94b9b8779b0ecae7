#include "topology.h"

#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/mount.h>

void hosts_open(const char *names)
{
	OK(mount("tmpfs", "/run", "tmpfs", 0, NULL));
	shell("for host in %s; do ip netns add $host && ip -n $host link set lo up || exit; done", names);
}

void on_host(const char *host, const char *fmt, ...)
{
	char command[1800];
	va_list args;

	va_start(args, fmt);
	CHECK(vsnprintf(command, sizeof command, fmt, args) < (int)sizeof command);
	va_end(args);
	shell("ip netns exec %s sh -ec '%s'", host, command);
}

void wire(const char *host, const char *device, const char *other, const char *other_device)
{
	shell("ip -n %s link add %s up type veth peer name %s netns %s && ip -n %s link set %s up", host,
	      device, other_device, other, other, other_device);
}

void lan_open(void)
{
	hosts_open("a b");
	wire("a", "eth0", "b", "eth0");
	on_host("a", "ip address add 10.0.0.1/24 dev eth0; ip route add default via 10.0.0.254");
	on_host("b", "ip address add 10.0.0.2/24 dev eth0; ip route add default via 10.0.0.254");
}

void routed_open(void)
{
	hosts_open("a b r");
	wire("r", "to-a", "a", "eth0");
	wire("r", "to-b", "b", "eth0");
	on_host("r", "ip address add 10.1.0.1/24 dev to-a; ip address add 10.2.0.1/24 dev to-b; "
		     "echo 1 >/proc/sys/net/ipv4/ip_forward");
	on_host("a", "ip address add 10.1.0.2/24 dev eth0; ip route add default via 10.1.0.1");
	on_host("b", "ip address add 10.2.0.2/24 dev eth0; ip route add default via 10.2.0.1");
}

void firewall(const char *host, const char *rules)
{
	shell("ip netns exec %s nft 'flush ruleset; %s'", host, rules);
}

void host_settle(const char *host)
{
	on_host(host, "while ip -o link show up type veth | grep -qv \"state UP\" || "
		      "ip -o address show tentative | grep -q .; do sleep 0.05; done");
}

void host_become(const char *host)
{
	char path[64];
	int fd;

	snprintf(path, sizeof path, "/run/netns/%s", host);
	CHECK((fd = open(path, O_RDONLY | O_CLOEXEC)) >= 0);
	OK(setns(fd, CLONE_NEWNET));
	close(fd);
	/* sysfs shows the interfaces of the namespace in which it was mounted. */
	OK(unshare(CLONE_NEWNS));
	OK(mount("sysfs", "/sys", "sysfs", 0, NULL));
}

void cap_rate(const char *host, const char *device, int rate)
{
	on_host(host, "tc qdisc add dev %s root tbf rate %dmbit burst 64k latency 20ms", device, rate);
}

void cap_flows(const char *host, const char *device, int rate, int flow_rate)
{
	on_host(host,
		"dev=%s; { echo qdisc add dev $dev root handle 1: htb; "
		"echo class add dev $dev parent 1: classid 1:ffff htb rate %dmbit burst 64k cburst 64k quantum 60000; "
		"for i in $(seq 64); do echo class add dev $dev parent 1:ffff classid 1:$i htb rate 1mbit ceil %dmbit "
		"burst 32k cburst 32k quantum 60000; done; } | tc -batch -; "
		"nft \"table inet flows { chain out { type filter hook output priority 0; "
		"meta l4proto tcp ct mark 0 ct mark set numgen inc mod 64 offset 1; "
		"meta priority set ct mark map { $(for i in $(seq 64); do printf \"$i : 1:$i, \"; done) }; }; }\"",
		device, rate, flow_rate);
}
