# shellcheck shell=bash
# What tests/mpi/run and tests/clients/run share. Each names its jobs in $short_jobs and $long_jobs.
: "${root:?}"

# select_jobs ARGUMENT...: reads the command line into $jobs, $provider and $keep.
select_jobs() {
    local pattern='' list=false
    # shellcheck disable=SC2154
    jobs=("${short_jobs[@]}") provider=rust keep=false
    while (($#)); do
        # shellcheck disable=SC2154
        case $1 in
        --full) jobs+=("${long_jobs[@]}") ;;
        --long) jobs=("${long_jobs[@]}") ;;
        --list) list=true ;;
        --provider) provider=${2:?} && shift ;;
        --keep) keep=true ;;
        -*) die "$(usage)" ;;
        *) pattern=$1 ;;
        esac
        shift
    done
    [[ $provider =~ ^(rust|c)$ ]] || die "$(usage)"
    mapfile -t jobs < <(printf '%s\n' "${jobs[@]}" | grep -E -- "$pattern")
    ((${#jobs[@]})) || die "no job matches $pattern"
    if $list; then
        printf '%s\n' "${jobs[@]}"
        exit
    fi
}

# selected PATTERN: whether a job that will run has a matching name.
selected() { grep -qE -- "$1" < <(printf '%s\n' "${jobs[@]}"); }

# run_jobs PROGRAM: runs PROGRAM NAME for each job, in namespaces and an empty directory.
run_jobs() {
    local target logs job start limit passed=0 failed=0
    need_packages gcc libc6-dev iproute2
    need_namespaces
    headers=$("$root/ci/host" 2.1)/include
    library=''
    [[ $provider == c ]] || library=$("$root/ci/provider" release)

    target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")/mpi-tests
    mkdir -p "$target"
    logs=$(mktemp -d "$target/logs.XXXXXX")
    witness=$logs/witness.so
    quietly gcc -O2 -Wall -Wextra -Werror -D_GNU_SOURCE -shared -fPIC -isystem "$headers" \
        -o "$witness" "$root/tests/mpi/witness.c"
    export root headers provider library witness

    for job in "${jobs[@]}"; do
        mkdir "$logs/$job"
        start=$SECONDS limit=1500
        [[ " ${long_jobs[*]} " == *" $job "* ]] || limit=180
        if (cd "$logs/$job" && isolated timeout $limit "$1" "$job" >summary 2>&1 </dev/null); then
            echo "pass $job ($((SECONDS - start)) s): $(paste -sd ';' "$logs/$job/summary" | sed 's/;/; /g')"
            passed=$((passed + 1))
            $keep || rm -r "${logs:?}/$job"
        else
            echo "FAIL $job ($((SECONDS - start)) s, status $?)"
            tail -n 25 "$logs/$job"/{output,summary} || true
            failed=$((failed + 1))
        fi
    done
    if ((failed)) || $keep; then say "the logs are in $logs"; else rm -r "$logs"; fi
    tally "$passed" "$failed"
}
