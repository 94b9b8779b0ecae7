# shellcheck shell=bash disable=SC2034
# The Python programs that run on every MPI library, and how to tell that they have passed.
: "${root:?}" "${mpi4py:?}"

load=$root/tests/mpi/load.py
suite=("$mpi4py/test/main.py" --no-builddir --failfast --verbose)
core=(-i 'test_(p2p_buf_matched|p2p_obj|cco_obj|msgzero|rma_nb|threads)\.py')

# load_verified RANKS BYTES [FIRST_C_RANK]
load_verified() {
    grep -q "verified on $1 ranks" output || fail "the program did not finish"
    ! grep 'libfabric tcp:' output || fail "a healthy job has printed a line"
    carried "$@"
}

# suite_passed RANKS LEAST_TESTS [FIRST_C_RANK]: the launcher's status has covered the failures.
suite_passed() {
    local ran skipped
    ran=$(grep -aoP 'Ran \K\d+(?= tests)' output | sort -n | sed -n 1p)
    skipped=$(grep -aoP 'skipped=\K\d+' output | sort -n | tail -n 1) || true
    ((ran - skipped >= $2)) || fail "only $ran tests ran, and $skipped of them were skipped"
    echo "$ran tests, ${skipped:-0} skipped"
    carried "$1" 1000 "${@:3}"
}
