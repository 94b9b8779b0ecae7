# shellcheck shell=bash
# What fi_tcp_check says about the addresses of a node, and the network between two.
: "${root:?}" "${built:?}" "${scratch=}"

on() { ip netns exec "$@"; }

# Waits until the hosts have carriers and have checked their addresses.
settle() {
    local name
    for name; do
        while on "$name" ip -o link show up | grep -Eq 'state (DOWN|LOWER)' ||
            [[ $(on "$name" ip address show tentative) ]]; do sleep 0.05; done
    done
}

hosts() {
    local name
    for name; do
        ip netns add "$name"
        on "$name" ip link set lo up
        on "$name" sh -c 'echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad'
    done
    export FI_PROVIDER_PATH=@$built
}

# Hosts a (10.1.0.2) and b (10.2.0.2), and the router r between them.
routed() {
    local pair name net
    hosts a b r
    on r sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
    for pair in a:1 b:2; do
        name=${pair%:*} net=10.${pair#*:}.0
        on r ip link add "to-$name" up type veth peer name eth0 netns "$name"
        on r ip address add "$net.1/24" dev "to-$name"
        on "$name" sh -ec "ip link set eth0 up; ip address add $net.2/24 dev eth0; ip route add default via $net.1"
    done
    settle a b r
}

with_docker() {
    hosts "in-$1"
    on "$1" sh -ec "ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0
        ip link add veth1 up master docker0 type veth peer name eth0 netns in-$1"
    on "in-$1" ip link set eth0 up
    settle "$1"
}

# rules HOST HOOK RULE: replaces the host's rules by one in a filter chain.
rules() { on "$1" nft "flush ruleset; table inet t { chain c { type filter hook $2 priority 0; $3; }; }"; }

masquerade() { on r nft "table ip nat { chain c { type nat hook postrouting priority 100; $1 masquerade; }; }"; }

# both_say STATUS PATTERN...: a listens with $at_a, b checks $target with $at_b, and both report this.
both_say() {
    local listener
    # shellcheck disable=SC2086
    says "$@" -- on a env ${at_a:-} "$built/fi_tcp_check" --timeout 2 --listen >a.log &
    listener=$!
    await_port 47600 on a
    # shellcheck disable=SC2086
    says "$@" -- on b env ${at_b:-} "$built/fi_tcp_check" --timeout 2 "${target:-10.1.0.2}" | tee b.log
    wait $listener || die "$(cat a.log)"
}

the_choice_is_explained() {
    routed
    with_docker a
    on a sh -ec 'ip link add idle type veth; ip address add 10.6.0.1/24 dev idle'
    says 0 '^interface +eth0, 10.1.0.2$' '^chosen as .*on a network.*with a route' '^passed over ' \
        ' docker0, 172.17.0.1: internal' ' idle, 10.6.0.1: down' '^loopback .* from 10.1.0.2' -- on a "$built/fi_tcp_check"
    says 0 '^interface +docker0' '^chosen as .*FI_TCP_IFACE' ' eth0, 10.1.0.2: not selected' \
        '^note +other hosts cannot reach' -- on a env FI_TCP_IFACE=docker0 "$built/fi_tcp_check"
    rules a input 'ip daddr 10.1.0.2 drop'
    says 1 "^cause +the transfer to this node's own 10.1.0.2 failed" -- \
        on a env FI_TCP_LINGER=0 "$built/fi_tcp_check" --timeout 0.5
}
check_networks_the_published_address_is_explained_and_tested() { apart the_choice_is_explained; }

two_cards_and_tls() {
    local card
    hosts a b
    for card in 0 1; do
        on a ip link add "eth$card" up type veth peer name "eth$card" netns b
        on a ip address add "10.$((card + 1)).0.2/24" dev "eth$card"
        on b sh -ec "ip link set eth$card up; ip address add 10.$((card + 1)).0.3/24 dev eth$card"
    done
    settle a b
    both_say 0 '^result +ok'
    says 0 '^encryption +off$' '^streams +[0-9]+, over 1 card$' -- cat a.log b.log
    echo 'a key' >key
    export FI_TCP_IFACE=eth0,eth1 FI_TCP_ENCRYPT=1
    says 1 '^cause +FI_TCP_ENCRYPT=1 needs a key' -- on a "$built/fi_tcp_check"
    export FI_TCP_AUTH_KEY_FILE=key
    both_say 0 '^stripes over +eth0, 10.1.0' '^ +eth1, 10.2.0'
    says 0 '^encryption +TLS13_AES_128_GCM_SHA256$' '^streams +[0-9]+, over 2 cards$' -- cat a.log b.log
    # A listener goes on waiting after it has refused a node.
    on a "$built/fi_tcp_check" --listen >a.log 2>&1 &
    await_port 47600 on a
    says 1 'the peer encrypts and we do not' '^remedy .*FI_TCP_ENCRYPT' -- \
        on b env FI_TCP_ENCRYPT=0 "$built/fi_tcp_check" 10.1.0.2
}
check_networks_streams_cards_and_the_cipher_are_shown() { apart two_cards_and_tls; }

docker_hosts() {
    routed
    with_docker a
    with_docker b
    rules r forward 'ip saddr 10.1.0.2 tcp flags == syn counter'
    both_say 0 '^NAT +none' '^transfer +10.2.0.2 dialled 10.1.0.2' '^transfer +10.1.0.2 dialled 10.2.0.2'
    # The listener has dialled twice: with a plain socket, and through the provider.
    says 0 'packets 2 ' -- on r nft list ruleset
    at_a=FI_TCP_IFACE=docker0 at_b=FI_TCP_IFACE=docker0 both_say 1 '^cause +both nodes publish 172.17.0.1'
    at_a=FI_TCP_IFACE=lo both_say 1 '^cause +a node publishes 127.0.0.1'
    at_a=FI_TCP_IFACE=fe80::/10 both_say 1 '^cause +one node publishes IPv4 and the other IPv6'
    on a ip address add 192.168.9.1/24 dev eth0
    at_a=FI_TCP_IFACE=192.168.9.1 both_say 1 '^cause +the published addresses do not reach each other'
}
check_networks_the_published_addresses_are_dialled_both_ways() { apart docker_hosts; }

firewalls() {
    local range='FI_TCP_PORT_LOW_RANGE=7000 FI_TCP_PORT_HIGH_RANGE=7000'
    routed
    rules r forward 'oifname to-b ct state new drop'
    both_say 1 '^cause +a one-way firewall lets 10.2.0.2 dial, but not be dialled' '^remedy .*FI_TCP_FIREWALL_ADDR'
    at_b=FI_TCP_FIREWALL_ADDR=1 both_say 0 'not dialled, since' '^transfer +10.2.0.2 dialled'
    at_a=FI_TCP_FIREWALL_ADDR=1 at_b=FI_TCP_FIREWALL_ADDR=1 both_say 1 '^cause +both nodes have FI_TCP_FIREWALL_ADDR'
    rules a input 'ct state new tcp dport != 47600 reject with tcp reset'
    on r nft flush ruleset
    both_say 1 '^cause +a one-way firewall lets 10.1.0.2 dial'
    on a nft flush ruleset
    rules r forward 'ct state new tcp dport != { 7000, 47600 } reject with tcp reset'
    both_say 1 '^cause +a firewall admits only the port of this check' '^remedy .*FI_TCP_PORT_LOW_RANGE'
    at_a=$range at_b=$range both_say 0 '^dialling +10.2.0.2 to 10.1.0.2:7000: connects'
}
check_networks_firewalls_are_named() { apart firewalls; }

nat() {
    routed
    masquerade ''
    both_say 0 '^NAT +10.2.0.2 appears as 10.1.0.1' ' 10.1.0.2 appears as 10.2.0.1'
    at_a=FI_TCP_EXTENSIONS=0 both_say 1 '^cause +behind NAT, a peer without extensions'
    rules r forward 'oifname to-b ct state new drop'
    masquerade 'ip saddr 10.2.0.2'
    both_say 1 '^NAT +10.2.0.2 appears as 10.1.0.1' '^cause +NAT hides .* to 10.2.0.2:'
    rules r forward 'ct state new ct status ! dnat reject with tcp reset'
    on r nft 'table ip nat { chain c { type nat hook prerouting priority -100; ip daddr 203.0.113.1 dnat to 10.1.0.2; }; }'
    target=203.0.113.1 both_say 1 '^NAT +10.1.0.2 appears as 203.0.113.1' '^cause +NAT hides'
}
check_networks_nat_is_named() { apart nat; }

black_holes() {
    routed
    rules r forward 'oifname to-a meta length > 1400 drop'
    both_say 1 '^cause +an MTU black hole from 10.2.0.2 to 10.1.0.2.* 1448 bytes' '^remedy .*MTU'
    rules r forward 'oifname to-b meta length > 1400 drop'
    both_say 1 '^cause +an MTU black hole from 10.1.0.2 to 10.2.0.2'
    # A narrow link that says so is no black hole.
    on r sh -ec 'nft flush ruleset; ip route replace 10.2.0.0/24 dev to-b mtu lock 1300'
    both_say 0 '^result +ok'
}
check_networks_an_mtu_black_hole_is_named() { apart black_holes; }

link_local() {
    hosts a b
    on a ip link add eth0 index 7 type veth peer name eth0 index 9 netns b
    on a sh -ec 'ip link set eth0 addrgenmode none; ip link set eth0 up; ip address add fe80::a/64 dev eth0'
    on b sh -ec 'ip link set eth0 addrgenmode none; ip link set eth0 up; ip address add fe80::b/64 dev eth0'
    settle a b
    target=fe80::a both_say 0 '^transfer +fe80::a dialled fe80::b' '^transfer +fe80::b dialled fe80::a'
}
check_networks_link_local_addresses_are_enough() { apart link_local; }

the_release() {
    local listener old=(env FI_PROVIDER_PATH="@$1" "$1/fi_tcp_check") new=("$built/fi_tcp_check")
    local measured=('^latency +[0-9.]+ us' '^bandwidth +[0-9.]+ MB/s' '^authentication +the keys match')
    routed
    echo 'a key' >key
    export FI_TCP_AUTH_KEY_FILE=key

    says 0 "^provider .* $1/" '^served +10.2.0.2:' -- on a "${old[@]}" --listen &
    listener=$!
    await_port 47600 on a
    says 0 "^provider .* $built/" '^note +the other side is an older' "${measured[@]}" -- on b "${new[@]}" 10.1.0.2
    wait $listener

    says 0 "^provider .* $built/" '^note +the other side is an older' '^served +10.2.0.2:' -- on a "${new[@]}" --listen &
    listener=$!
    await_port 47600 on a
    says 1 '^remedy +give both nodes the same key' -- on b env FI_TCP_AUTH_KEY_FILE= "${old[@]}" 10.1.0.2
    says 0 "^provider .* $1/" "${measured[@]}" -- on b "${old[@]}" 10.1.0.2
    wait $listener
}
check_networks_the_release_is_served_and_checked() { apart the_release "$("$root/ci/release" --check)"; }
