# shellcheck shell=bash
# The jobs of Open MPI: openmpi-NAME on the system's, which may be 4.1 or 5, and openmpi5-NAME on conda-forge's.
: "${root:?}" "${mpi4py:?}" "${c_host:?}" "${provider:?}" "${witness:?}" "${load:?}" "${suite:?}" "${mib:?}"

if [[ $1 == openmpi5-* ]]; then
    mpirun=${openmpi5:?}/bin/mpirun python=$openmpi5/bin/python
else
    mpirun=$(type -P mpirun.openmpi) python=$mpi4py/bin/python
fi
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_mpi_yield_when_idle=1
version=$("$mpirun" --version | grep -m 1 -oP '\d+\.\d+\.\d+')
echo "Open MPI $version"

if [[ $version == 4.* ]]; then
    series=4.1
    export OMPI_MCA_plm_rsh_agent=$root/tests/mpi/enter OMPI_MCA_plm_rsh_no_tree_spawn=1 OMPI_MCA_rtc=^hwloc
    mtl=(--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include tcp --mca btl self --mca osc pt2pt)
    btl=(--mca pml ob1 --mca btl_ofi_provider_include tcp --mca osc rdma --mca osc_rdma_btls ofi)
else
    series=5
    export PRTE_MCA_plm_ssh_agent=$root/tests/mpi/enter PRTE_MCA_plm_ssh_no_tree_spawn=1
    # Open MPI 5.0.7 starts no btl if cm is the only pml, and then has no windows. cm wins unasked.
    mtl=(--mca pml ^ucx --mca mtl ofi --mca opal_common_ofi_provider_include tcp --mca btl 'self,ofi' --mca osc rdma)
    btl=(--mca pml ob1 --mca opal_common_ofi_provider_include tcp --mca osc rdma)
fi
# In its default mode btl/ofi only does one-sided transfers, so messages take Open MPI's own btl/tcp.
btl_one_sided=("${btl[@]}" --mca btl 'self,tcp,ofi')
btl_everything=("${btl[@]}" --mca btl 'self,ofi' --mca btl_ofi_mode 2)

# openmpi RANKS ARGUMENT...: the arguments of mpirun after -n.
openmpi() {
    local options=(--oversubscribe --bind-to none -x LD_PRELOAD="$witness")
    # "tcp" would also admit tcp;ofi_rxm, which libfabric 1.17 lists first.
    export FI_PROVIDER=^ofi_rxm
    if [[ $provider == c ]]; then
        # The C provider has no RDM in 1.17, and does not offer loopback to Open MPI.
        options+=(-x LD_LIBRARY_PATH="$c_host/lib")
        [[ $(host_list) ]] || make_hosts 2
    fi
    [[ -z $(host_list) ]] || options+=(--host "$(host_list)")
    "$mpirun" "${options[@]}" -n "$@" >output 2>&1
}

hpcc_verified() {
    grep -qx 'Success=1' hpccoutf.txt || fail "hpcc did not succeed"
    ! grep -E 'FAILED|\(failed\)|^ *[1-9][0-9]* tests completed and failed|^MPIRandomAccess(_LCG)?_Errors=[^0]' \
        hpccoutf.txt || fail "hpcc found wrong results"
    grep -q PASSED hpccoutf.txt || fail "hpcc made no residual check"
    echo "$(grep -c PASSED hpccoutf.txt) residual checks passed"
}

case ${1#*-} in
mtl)
    openmpi 2 "${mtl[@]}" "$python" "$load" messages unexpected
    load_verified 2 $((36 * mib))
    ;;
mtl-suite)
    # Open MPI 4.1's mtl/ofi has three faults of its own, which show on the C provider too. It never
    # acknowledges a synchronous send after a matched probe, and it follows a null pointer when a
    # send is cancelled and when MPI_Alltoallw is given MPI_BOTTOM.
    if [[ $series == 4.1 ]]; then
        export MPI4PY_RC_RECV_MPROBE=0
        suite+=(-x '*p2p_obj.*.testCancel' -x AlltoallwBottom)
    fi
    openmpi 2 "${mtl[@]}" "$python" "${suite[@]}" -i 'test_(p2p|cco|comm|msgzero|request|threads)'
    suite_passed 2 650
    ;;
btl)
    # Windows of ranks on one host would share memory.
    make_hosts 3
    openmpi 3 "${btl_one_sided[@]}" "$python" "$load" one-sided
    load_verified 3 $((16 * mib))
    ;;
btl-suite)
    make_hosts 2
    # Open MPI 4.1's btl/ofi has two faults that strike before it calls the provider. It follows a null
    # pointer in a window on MPI_COMM_SELF, and aborts if asked for an atomic other than add or swap.
    if [[ $series == 4.1 ]]; then
        btl_one_sided+=(--mca osc_rdma_acc_use_amo 0)
        suite+=(-x Self)
    fi
    openmpi 2 "${btl_one_sided[@]}" "$python" "${suite[@]}" -i 'test_(rma|win)'
    suite_passed 2 50
    ;;
btl-messages)
    make_hosts 2
    openmpi 2 "${btl_everything[@]}" "$python" "$load" messages unexpected one-sided
    load_verified 2 $((48 * mib))
    ;;
hpcc)
    cp /usr/share/doc/hpcc/examples/_hpccinf.txt hpccinf.txt
    openmpi 4 "${mtl[@]}" hpcc
    hpcc_verified
    carried 4 $((48 * mib))
    ;;
documented-*)
    command=$(documented "Open MPI $series" "${1##*-}")
    [[ $command != *host1* ]] || make_hosts 2
    make_app "$python" "$load" messages one-sided
    mkdir bin
    printf '#!/bin/sh\nexec %s "$@"\n' "$mpirun" >bin/mpirun
    chmod +x bin/mpirun
    PATH=$PWD/bin:$PATH MPI4PY_RC_THREAD_LEVEL=serialized bash -ec "$command" >output 2>&1
    load_verified 2 $((16 * mib))
    ;;
*) fail "no such job" ;;
esac
