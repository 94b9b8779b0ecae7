# shellcheck shell=bash
# Where `make install` puts the provider when it is not told.
: "${root:?}" "${built:?}" "${libdir:?}" "${scratch=}"

# elsewhere FUNCTION ARGUMENT...: runs it apart, with only the system's own programs.
elsewhere() {
    need_root install for every user
    PATH=/usr/sbin:/usr/bin:/sbin:/bin apart "$@"
}

# Prints the files that have been written since overlay_system.
written() { find /run/overlay -path '*/upper/*' -type f; }

system_is_found() {
    overlay_system
    rm /usr/bin/{fi_info,pkg-config} "$libdir"/{libfabric.so,pkgconfig/libfabric.pc}
    make -C "$root" install
    says 0 "^provider +tcp 1000.0, $libdir/libfabric/libtcp-fi.so" -- /usr/local/bin/fi_tcp_check
    rm "$libdir"/libfabric.so.1*
    make -C "$root" uninstall
    [[ -z $(written) ]]
}
check_install_finds_the_system_without_its_headers() { elsewhere system_is_found; }

conda_is_found() {
    overlay_system "$1"
    CONDA_PREFIX=$1 make -C "$root" install
    says 0 "^libfabric +2.6, $1/" "^provider +tcp 1000.0, $1/lib/libfabric/libtcp-fi.so" -- "$1/bin/fi_tcp_check"
    says 1 -- grep -v "^/run/overlay$1/" <<<"$(written)"
    CONDA_PREFIX=$1 make -C "$root" uninstall
    [[ -z $(written) ]]
    # An environment without libfabric leaves the choice to the system.
    CONDA_PREFIX=$scratch make -C "$root" install
    says 0 "^provider +tcp 1000.0, $libdir/" -- /usr/local/bin/fi_tcp_check
}
check_install_finds_a_conda_environment() { elsewhere conda_is_found "$(ci/host 2.6)"; }

# As a module would offer it: through either variable.
module_is_found() {
    local offer
    overlay_system "$1"
    for offer in LD_LIBRARY_PATH="$1/lib" PATH="$1/bin:$PATH"; do
        env "$offer" make -C "$root" install
        says 0 "^provider +tcp 1000.0, $1/lib/libfabric/" -- env LD_LIBRARY_PATH="$1/lib" /usr/local/bin/fi_tcp_check
        make -C "$root" uninstall
        [[ -z $(written) ]]
    done
}
check_install_finds_another_libfabric() { elsewhere module_is_found "$(ci/host 2.1)"; }

install_stops() {
    overlay_system
    # What `pkg-config --variable=libdir libfabric` makes of it without libfabric-dev. The copy is made harmless.
    says 2 'No libfabric looks in /libfabric' -- make -C "$root" install PROVIDERDIR=/libfabric copy=false
    mv "$libdir"/libfabric.so.1* .
    says 2 'There is no libfabric.so.1 here' -- make -C "$root" install
    says 2 "$scratch/libfabric.so.1 was moved" -- env LD_LIBRARY_PATH="$scratch" make -C "$root" install
    [[ -z $(written) ]]
}
check_install_stops_and_says_why() { elsewhere install_stops; }
