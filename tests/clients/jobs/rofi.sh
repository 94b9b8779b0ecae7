# shellcheck shell=bash
# The jobs of ROFI: its own tests, started by MPICH's launcher. The C provider has no collectives to compare with.
: "${rofi:?}" "${mpich:?}" "${mib:?}"

# Left out: the benchmarks; index_gather, which exits without rofi_finit, so that the launcher kills the slower
# ranks before their check; and index_gather_buffered, which waits forever on the C provider under rxm too.
programs=(init alloc sub_alloc barrier put iput get iget pp add_u32 sharray)

# verified PROGRAM RANKS: they exit with 0 whatever they find, and each has its own words for it.
verified() {
    local success='^Result: .*SUCCESS' least=500
    case $1 in
    sharray) success='overall results = ([0-9]+) \(\1\)' ;;
    *put | *get) least=$((8 * mib)) ;;
    esac
    ! grep -iE 'error|failed|libfabric tcp:' output || fail "$1 has found a fault"
    grep -qE "$success" output || fail "$1 did not finish"
    carried "$2" $least >verdict || fail "$1: $(<verdict)"
    rm "$WITNESS_LOG"
}

case $1 in
rofi-documented)
    unset FI_PROVIDER
    command=$(documented ROFI 1)
    # This one takes only two ranks.
    programs+=(multimr)
    for program in "${programs[@]}"; do
        make_app "$rofi/tests/rofi_$program"
        PATH=$mpich/bin:$PATH bash -ec "$command" >output 2>&1 || fail "$program: status $?"
        verified "$program" 2
    done
    ;;
rofi-hosts)
    make_hosts 4
    for program in "${programs[@]}"; do
        hydra "$mpich/bin/mpiexec" 4 "$rofi/tests/rofi_$program" || fail "$program: status $?"
        verified "$program" 4
    done
    ;;
*) fail "no such job" ;;
esac
echo "${#programs[@]} programs, each on the Rust provider alone"
