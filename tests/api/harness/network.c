#include "network.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

void network_open(int count)
{
	OK(mount("tmpfs", "/run", "tmpfs", 0, NULL));
	shell("ip netns attach host0 %d && ip link add switch up type bridge && "
	      "ip address add %s/24 dev switch", getpid(), host_address(0));
	for (int host = 1; host <= count; host++)
		shell("n=%d; ip netns add host$n && "
		      "ip link add port$n up master switch type veth peer name wire netns host$n && "
		      "ip -n host$n address add %s/24 dev wire && ip -n host$n link set wire up && "
		      "ip -n host$n link set lo up", host, host_address(host));
}

void network_add_cards(int count)
{
	shell("ip link add second up type bridge");
	for (int host = 1; host <= count; host++)
		shell("n=%d; ip link add spare$n up master second type veth peer name spare netns host$n && "
		      "ip -n host$n address add 10.78.0.$n/24 dev spare && ip -n host$n link set spare up", host);
}

const char *host_address(int host)
{
	static char text[8][24];

	CHECK(host < (int)COUNT(text));
	snprintf(text[host], sizeof text[host], "10.77.0.%d", host + 1);
	return text[host];
}

void host_enter(int host)
{
	char path[32];
	int fd;

	snprintf(path, sizeof path, "/run/netns/host%d", host);
	CHECK((fd = open(path, O_RDONLY | O_CLOEXEC)) >= 0);
	OK(setns(fd, CLONE_NEWNET));
	close(fd);
}

void host_link(int host, bool up)
{
	shell("ip -n host0 link set port%d %s", host, up ? "up" : "down");
}

void await_acks(void)
{
	shell("while ss -tiH | grep -q unacked; do sleep 0.01; done");
}

void host_drop(int host, const char *match)
{
	shell("ip netns exec host%d nft 'flush ruleset; table inet test { chain input { "
	      "type filter hook input priority 0; %s %s }; }'", host, match ?: "", match ? "drop;" : "");
}
