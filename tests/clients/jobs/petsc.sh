# shellcheck shell=bash
# The jobs of PETSc, on the MPICH that comes with it. The program fails unless it finds the known solution.
: "${root:?}" "${petsc:?}" "${mib:?}"

poisson=("$petsc/bin/python" "$root/bench/apps/poisson.py" 32)
export MPIR_CVAR_CH4_PROGRESS_THROTTLE=1 MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=16

case $1 in
petsc-documented)
    ranks=2
    make_app "${poisson[@]}"
    command=$(documented MPICH 1)
    PATH=$petsc/bin:$PATH bash -ec "$command" >output 2>&1
    ;;
petsc-hosts)
    ranks=3
    make_hosts $ranks
    MPIR_CVAR_CH4_NETMOD=ofi hydra "$petsc/bin/mpiexec" $ranks "${poisson[@]}"
    ;;
*) fail "no such job" ;;
esac
grep '^iterations [1-9]' output || fail "the solver did not finish"
carried "$ranks" $((2 * mib))
