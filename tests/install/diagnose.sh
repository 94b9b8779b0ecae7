# shellcheck shell=bash
# fi_tcp_check, on one node and between two.
: "${root:?}" "${built:?}" "${c_major:?}" "${scratch=}"

# diagnose [NAME=VALUE]... [-- ARGUMENT...]: fi_tcp_check on the built provider.
diagnose() {
    local variables=()
    while (($#)) && [[ $1 != -- ]]; do variables+=("$1") && shift; done
    isolated env FI_PROVIDER_PATH="@$built" "${variables[@]}" "$built/fi_tcp_check" "${@:2}"
}

check_diagnose_passes_on_every_host() {
    local version
    for version in 1.17 2.1 2.6; do
        says 0 "^libfabric +$version, /" "^provider +tcp 1000.0, $built/libtcp_fi.so" '^interface +lo, 127.0.0.1' \
            '^loopback +1 MiB came back' '^result +ok' -- diagnose LD_LIBRARY_PATH="$(ci/host $version)/lib"
    done
}

check_diagnose_shows_the_effective_settings() {
    says 0 'FI_TCP_TX_SIZE +99 \(set\)' 'FI_TCP_RX_SIZE +256$' '^result +ok' -- \
        diagnose FI_TCP_TX_SIZE=99 FI_TCP_IFACE=loopback FI_TCP_PORT_LOW_RANGE=7000
    says 0 '^result +ok' -- diagnose FI_TCP_IFACE=all
}

check_diagnose_fails_on_a_refused_setting() {
    says 1 'FI_TCP_LINGER +5000 \(default, since 5k is refused\)' '^result +FAILED' \
        '^cause +FI_TCP_TX_SIZE=0 is not .* FI_TCP_LINGER=5k is not' -- diagnose FI_TCP_TX_SIZE=0 FI_TCP_LINGER=5k
    says 1 '^cause +FI_TCP_PORT_LOW_RANGE=9000 is above FI_TCP_PORT_HIGH_RANGE=8000' -- \
        diagnose FI_TCP_PORT_LOW_RANGE=9000 FI_TCP_PORT_HIGH_RANGE=8000
    says 1 '^cause +FI_TCP_IFACE=eth9 matches no usable address.* lo 127.0.0.1' -- diagnose FI_TCP_IFACE=eth9
    says 1 '^cause +FI_TCP_PROV_NAME=a-b is not' -- diagnose FI_TCP_PROV_NAME=a-b
    says 1 '^cause +FI_TCP_NODELAY=maybe is not' -- diagnose FI_TCP_NODELAY=maybe -- --listen
}

check_diagnose_explains_why_the_c_provider_is_in_charge() {
    local symptom='^cause +the C provider is in charge: '
    says 1 "^provider +tcp $c_major.0" "${symptom}there is no .* in $scratch\$" "^remedy +export FI_PROVIDER_PATH=@$built\$" -- \
        diagnose FI_PROVIDER_PATH="@$scratch"
    echo 'not a library' >"$scratch/libtcp-fi.so"
    says 1 "${symptom}the library does not load: $scratch/libtcp-fi.so: " -- diagnose FI_PROVIDER_PATH="$scratch"
    cc -shared -x c /dev/null -o "$scratch/libtcp-fi.so"
    says 1 "$symptom.*undefined symbol: fi_prov_ini" -- diagnose FI_PROVIDER_PATH="$scratch"
    says 1 "$symptom.*ignores \+" "^remedy +export FI_PROVIDER_PATH=@$built\$" -- \
        diagnose LD_LIBRARY_PATH="$(ci/host 1.17)/lib" FI_PROVIDER_PATH="+$built/libtcp_fi.so"
}

check_diagnose_explains_bad_surroundings() {
    says 1 '^cause +FI_PROVIDER=udp excludes tcp' -- diagnose FI_PROVIDER=udp
    says 1 '^cause +FI_PROVIDER=\^tcp excludes tcp' -- diagnose FI_PROVIDER=^tcp
    says 1 '^cause +FI_TCP_AUTH_KEY_FILE=.*No such file' -- diagnose FI_TCP_AUTH_KEY_FILE="$scratch/absent"
    echo 'not a library' >"$scratch/libfabric.so.1"
    says 1 '^remedy +install libfabric' -- diagnose LD_LIBRARY_PATH="$scratch"
    says 1 '^cause +cannot find an address for 127.0.0.1:5' -- diagnose -- 127.0.0.1:5
    says 2 '^Usage' -- diagnose -- --port 70000
    says 2 'timeout must be' -- diagnose -- --timeout -1
}

# A namespace `far` at 10.77.0.2, behind a veth pair. Its loopback stays down, which is the harder case.
two_nodes() {
    ip netns add far
    ip link add name near up type veth peer name far netns far
    ip address add 10.77.0.1/24 dev near
    ip -n far address add 10.77.0.2/24 dev far
    ip -n far link set dev far up
    until [[ $(ip link show dev near) == *'state UP'* ]]; do sleep 0.05; done
    export FI_PROVIDER_PATH=@$built
}

# listen [NAME=VALUE]...: starts the far side, as $program and on $address if those are set; its pid is $listener.
listen() {
    ip netns exec far env "$@" "${program:-$built/fi_tcp_check}" --listen ${address:+"$address"} >listener.log 2>&1 &
    listener=$!
    await_port 47600 ip netns exec far
}

path_is_measured() {
    two_nodes
    listen
    says 0 '^route +to 10.77.0.2:47600 from 10.77.0.1 \(near\)' '^authentication +off' '^extensions +on' \
        '^latency +[0-9.]+ us' '^bandwidth +[0-9.]+ MB/s' -- "$built/fi_tcp_check" 10.77.0.2
    wait $listener
    grep '^served *10.77.0.1:' listener.log
    address=:: listen FI_TCP_EXTENSIONS=0
    says 0 '^extensions +off' -- "$built/fi_tcp_check" 10.77.0.2
    wait $listener
}
check_diagnose_measures_the_path_between_nodes() { apart path_is_measured; }

keys_are_compared() {
    two_nodes
    echo 'the right key' >right
    printf 'the right key\r\n' >windows
    echo 'another key' >wrong
    listen FI_TCP_AUTH_KEY_FILE=right
    says 1 '^reachable +yes' '^remedy +give both nodes the same key' -- \
        env FI_TCP_AUTH_KEY_FILE=wrong "$built/fi_tcp_check" 10.77.0.2
    says 1 '^remedy +give both nodes the same key' -- "$built/fi_tcp_check" 10.77.0.2
    says 0 '^authentication +the keys match' -- env FI_TCP_AUTH_KEY_FILE=windows "$built/fi_tcp_check" 10.77.0.2
    wait $listener
}
check_diagnose_compares_keys() { apart keys_are_compared; }

obstacles_are_named() {
    two_nodes
    says 1 '^cause +cannot reach 10.77.0.2:47600: Connection refused' -- "$built/fi_tcp_check" 10.77.0.2
    listen
    says 1 '^remedy +choose another port' -- ip netns exec far "$built/fi_tcp_check" --listen
    kill -STOP $listener
    says 1 '^reachable +yes' '^cause +the exchange .* timed out' -- \
        env FI_TCP_LINGER=0 "$built/fi_tcp_check" --timeout 0.5 10.77.0.2
    ip netns exec far nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; policy drop; }'
    says 1 '^cause +cannot reach .* timed out' '^remedy .*firewalls' -- "$built/fi_tcp_check" --timeout 0.5 10.77.0.2
    ip address flush dev near
    says 1 '^cause +cannot reach .*: no route' -- "$built/fi_tcp_check" 10.77.0.2
}
check_diagnose_names_obstacles() { apart obstacles_are_named; }
