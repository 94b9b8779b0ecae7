# shellcheck shell=bash
# What every job starts with: a clean environment, a launcher, and the checks of who carried the traffic.
# The program writes to ./output. What was verified, or what went wrong, goes to stdout.
: "${root:?}" "${provider:?}" "${library?}" "${witness:?}"

unset "${!FI_@}" "${!MPIR_@}" "${!OMPI_@}" "${!PRTE_@}" "${!I_MPI_@}" "${!CCL_@}"
export FI_PROVIDER=tcp FI_LOG_LEVEL=${TEST_LOG_LEVEL:-warn} FI_LOG_PROV=tcp
[[ $provider == c ]] || export FI_PROVIDER_PATH=@$library
export WITNESS_LOG=$PWD/witness.log PYTHONDONTWRITEBYTECODE=1 OPENBLAS_NUM_THREADS=1
# Private, and short enough for the path of a Unix socket.
export TMPDIR=/run

# shellcheck source=tests/mpi/hosts.sh
source "$root/tests/mpi/hosts.sh"

# shellcheck disable=SC2034
mib=$((1 << 20))

fail() {
    echo "$*"
    exit 1
}

# hydra MPIEXEC RANKS ARGUMENT...: starts ranks under the witness, on the hosts if the job has made any.
hydra() {
    local options=(-genv LD_PRELOAD "$witness")
    [[ -z $(host_list) ]] ||
        options+=(-hosts "$(host_list)" -launcher ssh -launcher-exec "$root/tests/mpi/enter")
    "$1" "${options[@]}" -n "${@:2}" >output 2>&1
}

# carried RANKS BYTES [FIRST_C_RANK]: each rank sent at least BYTES through the provider that it
# should use, and none through the other. Spawned processes may add to the ranks.
carried() {
    local first_c=${3:-$((1 << 30))}
    [[ $provider == rust ]] || first_c=0
    awk -v ranks="$1" -v least="$2" -v first_c="$first_c" '
        function wrong(why) { print why ": " $0; bad = 1 }
        $1 == "provider" { host = "libfabric " $4 ", "; if ($2 != "tcp") wrong("not the unlayered tcp provider") }
        $1 == "sent" {
            ours = $2 < first_c
            if (ours ? $4 : $3) wrong("the wrong provider carried traffic")
            if ((ours ? $3 : $4) >= least) busy[$2]
            rust += $3; c += $4
        }
        END {
            for (rank = 0; rank < ranks; rank++)
                if (!(rank in busy)) { print "rank " rank " sent less than " least " bytes"; bad = 1 }
            printf "%s%.1f MB by Rust, %.1f MB by C\n", host, rust / 1e6, c / 1e6
            exit bad
        }' "$WITNESS_LOG"
}

# documented HEADING N: prints the Nth command under that heading of docs/clients.md.
documented() {
    awk -v heading="## $1" -v n="$2" '
        /^## / { inside = $0 == heading }
        /^```/ { copying = inside && $0 == "```sh" && !--n; next }
        copying' "$root/docs/clients.md" | grep . || fail "docs/clients.md has no such command" >&2
}

# make_app COMMAND: the ./app of the documented commands, which runs COMMAND under the witness.
make_app() {
    printf '#!/bin/sh\nLD_PRELOAD=%s exec %s\n' "$witness" "$*" >app
    chmod +x app
}
