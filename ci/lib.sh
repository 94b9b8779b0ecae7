# shellcheck shell=bash
# Functions shared by every script. Sourcing it sets $root (the checkout) and $cache.
# Progress goes to stderr, so that a script's stdout can be its answer.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=$(realpath -m "${TCP_FI_CACHE:-$root/.cache}")
export TCP_FI_CACHE=$cache
mkdir -p "$cache"
# ip and sshd are not on an ordinary user's PATH.
[[ :$PATH: == *:/usr/sbin:* ]] || PATH=$PATH:/usr/sbin:/sbin
# A failure inside $(...) must stop the script too.
shopt -s inherit_errexit

say() { printf '%s\n' "$*" >&2; }

die() {
    say "${0##*/}: $*"
    exit 2
}

# unavailable REASON: stops because this machine cannot get something. run_checks and ci/test then
# name the check or stage as skipped. A file carries the reason, since callers may lose a status.
unavailable() {
    [[ -z ${TCP_FI_SKIPS:-} ]] || echo "$*" >>"$TCP_FI_SKIPS"
    die "$*"
}

# Prints the comment that opens the running script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

# locked NAME CMD...: runs CMD in a subshell while no other script holds the lock NAME.
locked() {
    mkdir -p "$cache/locks"
    (
        flock 9
        "${@:2}" 9>&-
    ) 9>"$cache/locks/$1"
}

# quietly CMD...: shows CMD's output only if it fails. Not for shell functions: they would lose `set -e`.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    tail -n 60 <<<"$output" >&2
    die "failed: $*"
}

# obtain WHAT CMD...: like quietly, for a download. If it fails, WHAT is unavailable.
obtain() { (quietly "${@:2}") || unavailable "cannot get $1"; }

# cached DIR RECIPE CMD...: runs CMD unless it has already filled DIR for the same RECIPE (any text).
cached() {
    local stamp
    stamp=$(sha256sum <<<"$1 $2")
    stamped "$1" "$stamp" || locked "$(tr / _ <<<"${1#"$cache"/}")" refill "$1" "$stamp" "${@:3}"
}

stamped() { [[ -f $1/.stamp && $(<"$1/.stamp") == "$2" ]]; }

refill() {
    ! stamped "$1" "$2" || return 0
    rm -rf "$1"
    mkdir -p "$(dirname "$1")"
    "${@:3}" >&2
    echo "$2" >"$1/.stamp"
}

# need_packages NAME...: installs the Debian packages that are missing.
need_packages() {
    local name missing=()
    if ! command -v dpkg-query >/dev/null; then
        say "note: no dpkg here, so assuming that the equivalents of these are installed: $*"
        return
    fi
    for name; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] || missing+=("$name")
    done
    ((${#missing[@]} == 0)) || locked apt install_packages "${missing[@]}"
}

install_packages() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -y -o DPkg::Lock::Timeout=300)
    if ((EUID != 0)); then
        command -v sudo >/dev/null || unavailable "run this as root first: apt-get install $*"
        apt=(sudo "${apt[@]}")
    fi
    say "installing $*"
    # An unrelated source that is out of reach fails the update, but not the install.
    "${apt[@]}" update >/dev/null 2>&1 || true
    obtain "$* from Debian" "${apt[@]}" install --no-install-recommends "$@"
}

need_root() { ((EUID == 0)) || unavailable "only root can $*"; }

# conda_env NAME SPEC...: prints the prefix of an environment that holds these conda-forge packages.
conda_env() {
    local prefix=$cache/conda/$1
    cached "$prefix" "${*:2}" locked conda create_conda_env "$prefix" "${@:2}"
    echo "$prefix"
}

create_conda_env() {
    local client
    client=$("$root/ci/conda-client") || exit
    say "installing ${*:2} from conda-forge"
    obtain "${*:2} from conda-forge" "$client" create -y -q -p "$1" --override-channels -c conda-forge "${@:2}"
}

need_namespaces() {
    local user=()
    ((EUID == 0)) || user=(--user --map-root-user)
    unshare "${user[@]}" --pid --fork --mount-proc --net true ||
        unavailable "cannot make namespaces: a container must be privileged, and a user needs user namespaces"
}

# isolated CMD...: runs CMD (a program or an exported function) in new PID, network and mount
# namespaces, with only loopback and an empty /run and /dev/shm. Nothing it starts outlives it.
isolated() {
    local user=()
    need_packages iproute2
    need_namespaces
    ((EUID == 0)) || user=(--user --map-root-user)
    # The shell stays on as process 1, which has to reap orphans and is deaf to most signals.
    # A container that masks parts of /sys forbids the new sysfs, which only lists interfaces.
    # shellcheck disable=SC2016
    setpriv --pdeathsig KILL unshare "${user[@]}" --pid --kill-child --mount-proc --net bash -c '
        ip link set lo up && mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /dev/shm || exit
        mount -t sysfs sysfs /sys 2>/dev/null
        "$@"
        exit' isolated "$@"
}

# Prints the path of a key file for tests, which it makes on first use.
test_key() {
    [[ -s $cache/key ]] || (umask 077 && mkdir -p "$cache" && head -c 32 /dev/urandom | base64 >"$cache/key")
    echo "$cache/key"
}

# Up to GCC 13, the sanitizer's runtime can misjudge the bounds of a thread's dynamic TLS, and crash on them.
export ASAN_OPTIONS=intercept_tls_get_addr=0:${ASAN_OPTIONS:-}

# instrumented FILE [asan|tsan]: whether a program or library was built with that sanitizer.
instrumented() { [[ $(nm --dynamic --undefined-only "$1") == *__${2:-asan}_init* ]]; }

# Prints GCC's flags for a program that loads the tsan build. GCC's own runtime is too old for
# what rustc emits, so these link rustc's in its place.
tsan_flags() {
    mkdir -p "$cache/tsan"
    ln -sf "$(rustc --print target-libdir)"/librustc-*_rt.tsan.a "$cache/tsan/libtsan.a"
    echo "-fsanitize=thread -static-libtsan -L$cache/tsan"
}

# tally PASSED FAILED [SKIPPED]: prints the line that ends a suite, and fails if a test did.
tally() {
    echo "$1 passed, $2 failed${3:+, $3 skipped}"
    (($2 == 0))
}

# reasons FILE: prints on one line what `unavailable` has written to FILE.
reasons() { awk '!seen[$0]++ { printf "%s%s", (NR > 1 ? "; " : ""), $0 }' "$1"; }

# run_checks [PATTERN]: runs the functions named check_NAME whose NAME matches, each with `set -e`
# and an empty directory in $scratch, and shows the output of those that fail.
# One that meets something unavailable is skipped.
run_checks() {
    local name scratch status passed=0 failed=0 skipped=0
    for name in $(compgen -A function check_ | cut -d _ -f 2- | grep -E -- "${1:-}"); do
        scratch=$(mktemp -d)
        # Inside a condition, the shell would ignore `set -e`.
        set +e
        (
            set -eE
            trap 'say "failed: $BASH_COMMAND"' ERR
            TCP_FI_SKIPS=$scratch.skips "check_$name"
        ) >"$scratch.log" 2>&1
        status=$?
        set -e
        if [[ -s $scratch.skips ]]; then
            echo "skip $name: $(reasons "$scratch.skips")"
            [[ -z ${TCP_FI_SKIPS:-} ]] || cat "$scratch.skips" >>"$TCP_FI_SKIPS"
            skipped=$((skipped + 1))
        elif ((status == 0)); then
            echo "pass $name"
            passed=$((passed + 1))
        else
            echo "FAIL $name"
            sed 's/^/    /' "$scratch.log"
            failed=$((failed + 1))
        fi
        rm -rf "$scratch" "$scratch".{log,skips}
    done
    ((passed + failed + skipped)) || die "no check matches $1"
    tally "$passed" "$failed" "${skipped#0}"
}
