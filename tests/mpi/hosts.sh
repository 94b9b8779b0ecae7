# shellcheck shell=bash
# Hosts made of network namespaces, and what goes wrong between them.

hosts=()

# make_hosts N: network namespaces host1 to hostN on a bridge. The launcher stays on the bridge.
make_hosts() {
    local n
    ip link add bridge0 up type bridge
    ip address add 10.78.0.254/24 dev bridge0
    printf '127.0.0.1 localhost\n10.78.0.254 %s\n' "$HOSTNAME" >names
    for ((n = 1; n <= $1; n++)); do
        hosts+=("host$n")
        echo "10.78.0.$n host$n" >>names
        ip netns add "host$n"
        ip link add "port$n" up master bridge0 type veth peer name veth0 netns "host$n"
        ip -n "host$n" address add "10.78.0.$n/24" dev veth0
        ip -n "host$n" link set lo up
        ip -n "host$n" link set veth0 up
    done
    mount --bind names /etc/hosts
    # A link that is not yet running is not offered by fi_getinfo.
    while ip -brief link show | grep -qv -e ' UP ' -e '^lo '; do sleep 0.1; done
}

# Gives each host what Docker does: a bridge with the same address and a container, and NAT behind it.
install_docker() {
    local host
    for host in "${hosts[@]}"; do
        ip netns add "$host-container"
        ip netns exec "$host" sh -e <<<"
            ip route add default via 10.78.0.254
            ip link add docker0 up type bridge
            ip address add 172.17.0.1/16 dev docker0
            ip link add veth1 up master docker0 type veth peer name eth0 netns $host-container
            ip -n $host-container link set eth0 up
            nft 'table ip nat { chain out { type nat hook postrouting priority 100;
                ip saddr 172.17.0.0/16 oifname != docker0 masquerade; }; }'
            until ip -brief link show docker0 | grep -q ' UP '; do sleep 0.1; done"
    done
}

# Resets the connections between the ranks, but not the launcher's, until ./over exists.
reset_connections() {
    until [[ -e over ]]; do
        ip netns exec host1 ss -KtH state established dst 10.78.0.2 >>resets
        ip netns exec host2 ss -KtH state established dst 10.78.0.1 >>resets
        sleep 0.01
    done
    touch calm
}

# Prints the hosts with commas between them, or nothing if the job has made none.
host_list() {
    local IFS=,
    echo "${hosts[*]}"
}
