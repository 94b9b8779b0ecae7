# shellcheck shell=bash
# The Debian package, installed and removed.
: "${built:?}" "${libdir:?}" "${c_major:?}"

package_takes_over_and_leaves() {
    overlay_system
    export FI_PROVIDER=tcp
    dpkg --install "$1"
    says 0 "^provider +tcp 1000.0, $libdir/libfabric/libtcp-fi.so" -- fi_tcp_check
    opened_by 1000 2 pingpong
    dpkg --remove libfabric-tcp
    says 1 'the C provider is in charge' -- "$built/fi_tcp_check"
    opened_by "$c_major" 2 pingpong
}

check_package() {
    need_root install packages
    apart package_takes_over_and_leaves "$(packaging/deb release)"
}
