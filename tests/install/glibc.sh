# shellcheck shell=bash
# The build for glibc 2.28, unoptimised to save time. dist.sh tests the real one.
: "${scratch=}"

check_glibc_2_28_is_enough() {
    local old host sysroot
    old=$(packaging/build --quick)/release
    host=$(ci/host 2.6)
    sysroot=$("$(packaging/old-cc)" -print-sysroot)
    says 0 "^provider +tcp 1000.0, $old/" '^result +ok' -- isolated env FI_PROVIDER_PATH="@$old" \
        "$sysroot/lib64/ld-2.28.so" --library-path "$sysroot/lib64:$host/lib" "$old/fi_tcp_check"
}

check_glibc_symbols_that_are_too_new_are_named() {
    local compiler library=(-shared -fPIC -o "$scratch/new.so" -x c -)
    local calls='int gettid(void), close_range(int, int, int); int f(void) { return gettid() + close_range(0, 0, 0); }'
    compiler=$(packaging/old-cc)
    cc "${library[@]}" <<<"$calls"
    says 2 'lacks:.* GLIBC_2.30' 'lacks:.* GLIBC_2.34' -- packaging/symbols "$scratch/new.so"
    "$compiler" "${library[@]}" <<<"$calls"
    says 2 'lacks:.* close_range gettid$' -- packaging/symbols "$scratch/new.so"
    cc "${library[@]}" -Wl,--no-as-needed -lfabric </dev/null
    says 2 'lacks: libfabric.so.1' -- packaging/symbols "$scratch/new.so"
}
