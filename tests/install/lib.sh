# shellcheck shell=bash
# What the checks of tests/install/run share.
: "${root:?}" "${built:?}"

# says STATUS PATTERN... -- CMD...: CMD must exit with STATUS and print a match of each PATTERN.
says() {
    local wanted=$1 status=0 patterns=() output pattern
    shift
    while [[ $1 != -- ]]; do patterns+=("$1") && shift; done
    output=$("${@:2}" 2>&1) || status=$?
    echo "$output"
    ((status == wanted)) || die "status $status, not $wanted: ${*:2}"
    for pattern in "${patterns[@]}"; do
        grep -Eq -- "$pattern" <<<"$output" || die "no line matches '$pattern': ${*:2}"
    done
}

# apart FUNCTION ARGUMENT...: runs it in namespaces of its own, in the scratch directory.
apart() {
    export scratch
    # shellcheck disable=SC2046
    export -f $(compgen -A function)
    # shellcheck disable=SC2016
    isolated timeout 1500 bash -euo pipefail -c 'cd "$scratch" && "$@"' apart "$@"
}

# overlay_system [DIR]...: from here on, changes to the system and to each DIR are seen only in this
# mount namespace.
overlay_system() {
    local dir
    for dir in /usr /etc /var "$@"; do
        mkdir -p "/run/overlay$dir"/{upper,work}
        mount -t overlay overlay -o "lowerdir=$dir,upperdir=/run/overlay$dir/upper,workdir=/run/overlay$dir/work" "$dir"
    done
}

# await_port PORT [CMD...]: waits for a listener; CMD enters its network namespace.
await_port() {
    local tries
    for ((tries = 0; tries < 600; tries++)); do
        [[ -z $("${@:2}" ss -Hltn "sport = $1") ]] || return 0
        sleep 0.05
    done
    die "nothing listens on port $1"
}

# opened_by MAJOR COUNT CMD...: CMD must succeed, with COUNT fabrics opened, all of them on the
# unlayered tcp provider of that version.
opened_by() {
    local dir
    dir=$(mktemp -d /run/witness.XXXXXX)
    chmod 777 "$dir"
    cc -shared -fPIC -D_GNU_SOURCE -DPROVIDER_ONLY -o "$dir/witness.so" "$root/tests/mpi/witness.c"
    WITNESS_LOG=$dir/log witness=$dir/witness.so "${@:3}"
    cat "$dir/log"
    [[ $(cut -d ' ' -f 1-3 "$dir/log" | uniq -c | xargs) == "$2 provider tcp $1" ]]
}

# pingpong [CMD...]: both sides of fi_pingpong with data checks, each through CMD. For opened_by.
pingpong() {
    local side=("$@" env LD_PRELOAD="${preload:-} ${witness:?}" timeout 60 fi_pingpong -e msg -c -I 20 -S 65536) server
    "${side[@]}" &
    server=$!
    await_port 47592
    "${side[@]}" 127.0.0.1
    wait $server
}
