# shellcheck shell=bash
# The jobs of Intel MPI, which brings its own libfabric.
: "${root:?}" "${intel:?}" "${mpi4py:?}" "${provider:?}" "${library?}" "${mib:?}"
# shellcheck source=tests/mpi/programs.sh
source "$root/tests/mpi/programs.sh"

export I_MPI_DEBUG=1 I_MPI_PERHOST=1 MPI4PY_LIBMPI=$intel/lib/libmpi.so.12
# Ranks may outnumber the cores.
export I_MPI_THREAD_YIELD=2 I_MPI_PIN=0

# activate PREFIX: the environment that Intel's own scripts make in a conda environment.
activate() {
    local script
    unset FI_PROVIDER FI_PROVIDER_PATH
    export CONDA_PREFIX=$1 PATH=$1/bin:$PATH LD_LIBRARY_PATH=$1/lib
    set +eu
    for script in "$1"/etc/conda/activate.d/*.sh; do
        # shellcheck disable=SC1090
        source "$script"
    done
    set -eu
}

use_provider() {
    export FI_PROVIDER=tcp
    [[ $provider == c ]] || FI_PROVIDER_PATH+=:+$library/libtcp_fi.so
}

# intel RANKS ARGUMENT...: the arguments of mpiexec after -n.
intel() { I_MPI_FABRICS=ofi hydra mpiexec "$@"; }

# The witness cannot see which entry Intel MPI opens.
unlayered() {
    grep -q 'libfabric provider: tcp$' output || fail "not the unlayered tcp provider"
    echo "Intel MPI $(grep -m 1 -oP 'MPI Library, Version \K\S+' output)"
}

# imb PROGRAM: few sizes and rounds, since on a busy machine each wait for a peer costs a time slice.
imb() {
    printf '%s\n' 8 4096 65536 "$mib" >sizes
    intel 2 "$1" -msglen sizes -iter 4 -time 600
}

# benchmarks_ran LEAST: IMB checks no data, which is left to the Python programs.
benchmarks_ran() {
    local ran
    grep -q 'All processes entering MPI_Finalize' output || fail "IMB did not finish"
    ! grep -E 'time-out|out-of-mem|libfabric tcp:' output || fail "IMB has left out a size, or the provider has complained"
    ran=$(grep '^# Benchmarking' output | sort -u | wc -l)
    ((ran >= $1)) || fail "only $ran benchmarks ran"
    echo "$ran benchmarks"
}

pingpong() {
    rm -f "$WITNESS_LOG"
    intel 2 IMB-MPI1 PingPong -msglog 20:20 -iter 4
}

# explains PATTERN...: the installed fi_tcp_check must fail, and print a match of each.
explains() {
    local pattern
    ! local/bin/fi_tcp_check >output 2>&1 || fail "fi_tcp_check has passed on the C provider"
    for pattern; do grep -qE "$pattern" output || fail "no line matches $pattern"; done
}

follow_remedy() {
    local remedy
    remedy=$(sed -n 's/^remedy  *//p' output)
    eval "$remedy"
    local/bin/fi_tcp_check >output 2>&1 || fail "fi_tcp_check fails after $remedy"
}

# follow_advice PREFIX: Intel's own tcp carries a job, until the remedy of an installed fi_tcp_check is pasted.
follow_advice() {
    install -D "${check:?}" local/bin/fi_tcp_check
    install -D "$library/libtcp_fi.so" local/lib/libfabric/libtcp-fi.so
    activate "$1"
    # What works with any other libfabric.
    FI_PROVIDER_PATH+=:$PWD/local/lib/libfabric
    FI_PROVIDER=tcp pingpong
    provider=c carried 2 $((4 * mib))

    explains "^cause .*Intel's libfabric loads its own C tcp first"
    follow_remedy
    pingpong
    carried 2 $((4 * mib))
}

case $1 in
intel-advice)
    follow_advice "$intel"
    unlayered
    FI_PROVIDER=udp fi_info >output 2>&1 || fail "the remedy has hidden Intel's other providers"
    ;;
intel-advice-old)
    # Its libfabric is 1.18, which knows no preferred files.
    follow_advice "${old_intel:?}"
    unlayered
    ;;
intel-advice-other)
    activate "$intel"
    install -D "${check:?}" local/bin/fi_tcp_check
    explains "^cause .*Intel's" '^remedy +install the provider'
    install -D /dev/null local/lib/libfabric/libtcp-fi.so
    explains "^cause .*does not load: $PWD/local/lib"
    # The same plug-in in any other libfabric is no reason to speak of Intel.
    install -D "$intel/lib/libfabric/libtcp-fi.so" plain/libtcp-fi.so
    export FI_PROVIDER_PATH=@$PWD/plain:$library
    explains '^cause .*: libfabric has taken it from a plug-in' "^remedy .*=$PWD/plain:\+$library/libtcp_fi.so\$"
    follow_remedy
    echo "three more causes are told apart"
    ;;
intel-documented)
    activate "$intel"
    make_app "$mpi4py/bin/python" "$load" messages one-sided
    command=$(documented "Intel MPI and oneCCL" 1)
    TCP_FI=$library/libtcp_fi.so bash -ec "$command" >output 2>&1
    unlayered
    load_verified 2 $((16 * mib))
    ;;
intel-imb-mpi1)
    activate "$intel" && use_provider
    make_hosts 2
    imb IMB-MPI1
    unlayered
    benchmarks_ran 19
    carried 2 $((64 * mib))
    ;;
intel-imb-rma)
    activate "$intel" && use_provider
    make_hosts 2
    imb IMB-RMA
    unlayered
    benchmarks_ran 17
    carried 2 $((64 * mib))
    ;;
intel-load)
    activate "$intel" && use_provider
    make_hosts 3
    intel 3 "$mpi4py/bin/python" "$load" messages unexpected one-sided
    unlayered
    load_verified 3 $((48 * mib))
    ;;
intel-suite)
    activate "$intel" && use_provider
    intel 2 "$mpi4py/bin/python" "${suite[@]}" "${core[@]}"
    unlayered
    suite_passed 2 160
    ;;
*) fail "no such job" ;;
esac
