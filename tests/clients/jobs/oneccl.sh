# shellcheck shell=bash
# The jobs of oneCCL, on Intel's libfabric. Intel MPI only starts the ranks.
: "${root:?}" "${intel:?}" "${oneccl:?}" "${provider:?}" "${library?}" "${mib:?}"

export I_MPI_ROOT=$intel CCL_ROOT=$oneccl PATH=$intel/bin:$PATH LD_LIBRARY_PATH=$oneccl/lib:$intel/lib
export FI_PROVIDER_PATH=$intel/lib/libfabric CCL_LOG_LEVEL=info I_MPI_PIN=0 I_MPI_PERHOST=1
g++ -O1 -Wall -Wextra -Werror -isystem "$oneccl/include" -o collectives "$root/tests/clients/oneccl.cpp" \
    "$oneccl/lib/libccl.so.1" >output 2>&1

case $1 in
oneccl-documented)
    ranks=2
    unset FI_PROVIDER
    ip link add eth0 up type veth peer name switch
    ip link set switch up
    ip address add 10.78.0.1/24 dev eth0
    until ip -brief link show eth0 | grep -q ' UP '; do sleep 0.1; done
    make_app ./collectives
    command=$(documented "Intel MPI and oneCCL" 2)
    TCP_FI=$library/libtcp_fi.so bash -ec "$command" >output 2>&1
    ;;
oneccl-hosts)
    ranks=3
    make_hosts $ranks
    [[ $provider == c ]] || FI_PROVIDER_PATH+=:+$library/libtcp_fi.so
    # oneCCL would take lo, which is first in the alphabet, from either provider.
    FI_TCP_IFACE=veth0 CCL_ATL_TRANSPORT=ofi hydra mpiexec $ranks ./collectives
    ;;
*) fail "no such job" ;;
esac
(($(grep -c '^verified' output) == ranks)) || fail "the program did not finish"
# The witness cannot see which entry oneCCL opens.
grep -qE 'provider: tcp$' output || fail "not the unlayered tcp provider"
carried "$ranks" $((16 * mib))
