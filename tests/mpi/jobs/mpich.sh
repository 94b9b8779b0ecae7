# shellcheck shell=bash
# The jobs of MPICH.
: "${root:?}" "${mpich:?}" "${headers:?}" "${provider:?}" "${library?}" "${witness:?}"
: "${load:?}" "${suite:?}" "${core:?}" "${mib:?}"

# mpich RANKS ARGUMENT...: the arguments of mpiexec after -n.
mpich() {
    # Ranks that outnumber the cores must not spin through their time slices.
    MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_DEBUG_SUMMARY=2 \
        MPIR_CVAR_CH4_PROGRESS_THROTTLE=1 MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=16 \
        hydra "$mpich/bin/mpiexec" "$@"
}

# mixed ARGUMENT...: Python on two ranks of our provider and two of the C provider.
mixed() {
    mpich 2 -env FI_TCP_EXTENSIONS 0 "$mpich/bin/python" "$@" : \
        -n 2 -env FI_PROVIDER_PATH @ "$mpich/bin/python" "$@"
}

native_atomics() {
    [[ $provider == rust ]] || return 0
    grep -q 'MPIDI_OFI_ENABLE_ATOMICS: 1' output || fail "MPICH does not report native atomics"
    echo "native atomics"
}

# With either setting, MPICH closes its AV and domain before the contexts that it has opened for windows.
finalizes() {
    local setting
    for setting in MPIR_CVAR_CH4_OFI_{ENABLE_SHARED_CONTEXTS=1,MAX_RMA_SEP_CTX=4}; do
        rm -f "$WITNESS_LOG"
        mpich 2 -env "${setting%=*}" "${setting#*=}" "$mpich/bin/python" "$load" one-sided ||
            fail "status $? with $setting"
        load_verified 2 $((16 * mib))
    done
}

# beside_verbs DIRECTORY MAJOR: with the tcp provider of that directory and version, MPICH must choose the mock.
beside_verbs() {
    rm -f "$WITNESS_LOG"
    # The mock opens nothing, so the job ends once MPICH has chosen.
    ! FI_PROVIDER_PATH=$PWD/mock:$1 FI_LOG_LEVEL=info FI_LOG_PROV=core mpich 2 "$mpich/bin/python" "$load" ||
        fail "with FI_PROVIDER=$FI_PROVIDER, MPICH has passed over verbs for $(head -n 1 "$WITNESS_LOG")"
    grep -q "registering provider: tcp ($2\." output || fail "tcp $2 was not loaded"
    grep -q '^provider: tcp, score' output || fail "tcp was not among the candidates"
    grep -q '^mock verbs: chosen' output || fail "MPICH has failed before it chose"
}

case $1 in
absent-library)
    # Without our library the C provider takes over in silence, which the check has to notice.
    FI_PROVIDER_PATH=@$PWD mpich 2 "$mpich/bin/python" "$load" one-sided
    provider=rust
    ! carried 2 1 >verdict || fail "the check passed without our library"
    grep -q 'wrong provider' verdict || fail "$(<verdict)"
    echo "the check notices the C provider"
    ;;
mpich-load | mpich-hosts)
    ranks=2
    [[ $1 == mpich-load ]] || { ranks=4 && make_hosts 4; }
    mpich $ranks "$mpich/bin/python" "$load" messages unexpected one-sided
    native_atomics
    load_verified $ranks $((48 * mib))
    ;;
mpich-docker)
    make_hosts 2
    install_docker
    reset_connections &
    unset FI_LOG_LEVEL FI_LOG_PROV
    # This build of MPICH has UCX too, and would not use libfabric at all.
    MPIR_CVAR_CH4_NETMOD=ofi hydra "$mpich/bin/mpiexec" 2 "$mpich/bin/python" "$load" \
        messages unexpected one-sided{,,,,,,,} messages{,,,,,,,} unexpected{,,,,,,,} calm
    wait
    (($(wc -l <resets) >= 10)) || fail "only $(wc -l <resets) connections were reset"
    echo "$(wc -l <resets) resets"
    load_verified 2 $((48 * mib))
    ;;
mpich-death)
    # The shell hides the death from the launcher, as a lost node would.
    ! FI_TCP_FAIL_ON_PEER_LOSS=1 FI_TCP_STALL_REPORT=1 \
        mpich 2 sh -c "$mpich/bin/python $load death 2>>errors; sleep 30" || fail "no rank has died"
    grep -q 'libfabric tcp: .* receives that wait for a message: 1 (tag 0x2a); connected' errors ||
        fail "the stall was not reported"
    grep -q 'OFI poll failed .*Connection reset by peer' errors || fail "the receive did not fail"
    echo "the stall is reported, and the receive fails"
    ;;
mpich-atomics)
    # MPICH reports native atomics even for windows where it goes on emulating them.
    FI_LOG_LEVEL=trace FI_TCP_TRACE_MSG=1 mpich 2 -errfile-pattern trace.%r "$mpich/bin/python" "$load" one-sided
    frames=$(grep -c 'sent to .*Atomic' trace.1) || true
    ((frames >= 400)) || fail "only $frames of rank 1's 400 single atomics reached the provider"
    echo "$frames atomic frames from rank 1"
    load_verified 2 $((16 * mib))
    ;;
mpich-default)
    # Shared memory stays on, and joins the two ranks of each host.
    make_hosts 2
    unset FI_LOG_LEVEL FI_LOG_PROV
    MPIR_CVAR_CH4_NETMOD=ofi hydra "$mpich/bin/mpiexec" 4 "$mpich/bin/python" "$load" messages unexpected one-sided
    load_verified 4 $((48 * mib))
    ;;
mpich-vcis)
    MPIR_CVAR_CH4_NUM_VCIS=4 FI_LOG_LEVEL=trace FI_TCP_TRACE_MSG=1 \
        mpich 2 -errfile-pattern trace.%r "$mpich/bin/python" "$load" threads
    native_atomics
    # A VCI has an endpoint of its own, and only the threads send payloads of six digits.
    endpoints=$(grep -oP 'sent to \K\S+(?= .*payload: \d{6})' trace.0 | sort -u | wc -l)
    ((endpoints == 4)) || fail "the threads of rank 0 have sent to $endpoints endpoints, not to 4"
    echo "$endpoints VCIs in use"
    load_verified 2 $((96 * mib))
    ;;
mpich-vcis-suite)
    MPIR_CVAR_CH4_NUM_VCIS=4 mpich 2 "$mpich/bin/python" "${suite[@]}" "${core[@]}"
    grep -q '^num_vcis: 4' output || fail "MPICH does not report 4 VCIs"
    suite_passed 2 160
    ;;
mpich-finalize) finalizes ;;
mpich-finalize-asan)
    # The witness comes first, to see who calls it. Python and MPICH leave memory behind.
    witness+=:$(gcc -print-file-name=libasan.so)
    FI_PROVIDER_PATH=@${asan_library:?} ASAN_OPTIONS+=:detect_leaks=0:verify_asan_link_order=0 finalizes
    ;;
mpich-verbs)
    mkdir mock
    gcc -Wall -Wextra -Werror -shared -fPIC -isystem "$headers" -o mock/libverbs-fi.so "$root/tests/mpi/verbs.c" \
        "$mpich/lib/libfabric.so.1"
    for FI_PROVIDER in ^sockets verbs,tcp; do
        beside_verbs '' 206
        beside_verbs "$library" 1000
    done
    echo "verbs is chosen beside either provider"
    # Where no card is found, the same setting leads to us.
    mpich 2 "$mpich/bin/python" "$load" one-sided
    native_atomics
    load_verified 2 $((16 * mib))
    ;;
mpich-mixed)
    # The C provider stalls on the unexpected messages.
    mixed "$load" messages one-sided
    load_verified 4 $((32 * mib)) 2
    ;;
mpich-suite-short)
    mpich 2 "$mpich/bin/python" "${suite[@]}" "${core[@]}"
    native_atomics
    suite_passed 2 160
    ;;
mpich-suite-[23])
    # MPI_Dist_graph_create has a race within MPICH, on any provider: it probes any source, then
    # receives from any source, and the rank's message to itself, which bypasses libfabric, can come
    # between the two.
    suite+=(-x '*TopoWorld*.testDistgraphcomm')
    # mpi4py's Mutex can deadlock, on the C provider too: a rank joins the queue before it has flushed the reset
    # of its own link, which may then wipe out its successor.
    suite+=(-x '*TestMutex*World.*' -x '*TestCondition*World.*' -x '*TestSemaphoreWorld.*')
    mpich "${1: -1}" "$mpich/bin/python" "${suite[@]}" -x spawn -x dynproc
    native_atomics
    suite_passed "${1: -1}" 1950
    ;;
mpich-spawn)
    MPI4PY_TEST_SPAWN=1 mpich 2 "$mpich/bin/python" "${suite[@]}" -i 'test_(spawn|dynproc)\.py'
    suite_passed 2 48
    ;;
mpich-hosts-suite)
    make_hosts 4
    mpich 4 "$mpich/bin/python" "${suite[@]}" "${core[@]}"
    native_atomics
    suite_passed 4 160
    ;;
mpich-mixed-suite)
    mixed "${suite[@]}" "${core[@]}"
    suite_passed 4 160 2
    ;;
mpich-documented)
    make_app "$mpich/bin/python" "$load" messages one-sided
    command=$(documented MPICH 1)
    PATH=$mpich/bin:$PATH bash -ec "$command" >output 2>&1
    load_verified 2 $((16 * mib))
    ;;
*) fail "no such job" ;;
esac
