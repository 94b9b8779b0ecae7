# shellcheck shell=bash
# The files that get installed, and `make install`.
: "${built:?}" "${scratch=}"

check_header_is_current() {
    make --silent header HEADER="$scratch/generated.h"
    diff -b include/rdma/fi_ext_tcp.h "$scratch/generated.h"
    cc -std=c99 -pedantic-errors -Wall -Wextra -Werror -fsyntax-only -x c - <<<'#include "include/rdma/fi_ext_tcp.h"'
}

check_man_pages_are_well_formed() { mandoc -T lint -W warning man/*; }

check_only_the_entry_point_is_exported() {
    [[ $(nm --dynamic --defined-only --format=just-symbols "$built/libtcp_fi.so") == fi_prov_ini ]]
    local needed
    needed=$(objdump -p "$built/libtcp_fi.so" | grep NEEDED)
    [[ $needed == *libc.so* && $needed != *libfabric* ]]
}

check_fi_info_describes_the_documented_variables() {
    # Only this provider's descriptions end in a default of this form.
    FI_PROVIDER_PATH=@$built /usr/bin/fi_info -e | grep -a -B 1 '^# tcp: .* (default: .*)$' |
        sed -n 's/^# \(FI_TCP_[A-Z_]*\): String$/\1/p' | sort -u >"$scratch/described"
    # shellcheck disable=SC2016
    sed -n 's/^| `\(FI_TCP_[A-Z_]*\)` |.*/\1/p' docs/configuration.md | sort | diff - "$scratch/described"
    grep -q FI_TCP_LINGER "$scratch/described"
}

check_staged_install_and_uninstall() {
    local where=(DESTDIR="$scratch/a stage" PREFIX=/opt/x PROVIDERDIR=/opt/providers)
    make install "${where[@]}"
    diff <(find "$scratch/a stage" -type f -printf '%m %P\n' | LC_ALL=C sort -k 2) - <<FILES
644 opt/providers/libtcp-fi.so
755 opt/x/bin/fi_tcp_check
644 opt/x/include/rdma/fi_ext_tcp.h
644 opt/x/lib/pkgconfig/libfabric-tcp.pc
644 opt/x/share/man/man1/fi_tcp_check.1
644 opt/x/share/man/man7/fi_tcp_rust.7
FILES
    says 0 '^/opt/providers$' -- \
        env PKG_CONFIG_PATH="$scratch/a stage/opt/x/lib/pkgconfig" pkg-config --variable=providerdir libfabric-tcp
    make uninstall "${where[@]}"
    [[ -z $(find "$scratch/a stage" -type f) ]]
}

check_destdir_alone_asks_no_libfabric() {
    make install DESTDIR="$scratch"
    [[ -f $scratch/usr/local/lib/libfabric/libtcp-fi.so ]]
}

check_the_example_builds_and_reports() {
    local flags
    make install PREFIX="$scratch"
    read -ra flags < <(PKG_CONFIG_PATH=$scratch/lib/pkgconfig pkg-config --cflags --libs libfabric-tcp)
    cc -Wall -Wextra -Werror examples/stats.c -o "$scratch/stats" "${flags[@]}"
    says 0 '^0 receives posted, 1 messages unexpected$' '^127.0.0.1:[0-9]+ connected: 0 queued, 0 awaiting, 0 reconnects; streams: 1, cards: 1, cipher: none$' -- \
        isolated env FI_PROVIDER=tcp FI_PROVIDER_PATH="@$scratch/lib/libfabric" "$scratch/stats"
}
