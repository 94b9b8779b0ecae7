# shellcheck shell=bash
# Whole installations, as an administrator and as an ordinary user make them.
: "${root:?}" "${built:?}" "${libdir:?}" "${c_major:?}" "${scratch=}"

build_ring() {
    need_packages openmpi-bin libopenmpi-dev
    chmod 755 "$scratch"
    mpicc.openmpi -Wall -Wextra -Werror tests/install/ring.c -o "$scratch/ring"
}

# mpi_job [CMD...]: three ranks with nothing but libfabric between them. For opened_by.
mpi_job() {
    says 0 '^0 wrong words' -- "$@" env FI_PROVIDER=^ofi_rxm TMPDIR=/dev/shm timeout 120 \
        mpirun.openmpi --allow-run-as-root --oversubscribe -n 3 -x LD_PRELOAD="${witness:?}" \
        --mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include tcp --mca btl self ./ring
}

carries_programs() {
    opened_by 1000 2 pingpong "$@"
    opened_by 1000 3 mpi_job "$@"
}

as_user() {
    setpriv --reuid 65534 --regid 65534 --clear-groups \
        env -u CARGO_TARGET_DIR -u RUSTUP_HOME HOME="$scratch/home" CARGO_HOME="$scratch/home/.cargo" \
        PATH="$scratch/home/.local/bin:/run/rust/bin:/usr/bin:/bin" "$@"
}

packages_install_side_by_side() {
    overlay_system
    export FI_PROVIDER=tcp
    dpkg --install "$2"
    opened_by "$c_major" 2 pingpong
    dpkg --install "$1"
    carries_programs
    carries_programs as_user

    local instrumented=(env FI_PROVIDER_PATH="@$libdir/libfabric-tcp-asan")
    says 1 'is an instrumented build' -- "${instrumented[@]}" fi_tcp_check
    says 0 "^provider +tcp 1000.0, $libdir/libfabric-tcp-asan/" -- "${instrumented[@]}" LD_PRELOAD=libasan.so.8 fi_tcp_check
    dpkg --remove libfabric-tcp libfabric-tcp-asan
    opened_by "$c_major" 2 pingpong
}

check_both_packages() {
    need_root install packages
    build_ring
    apart packages_install_side_by_side "$(packaging/deb release)" "$(packaging/deb asan)"
}

# The user builds and installs at home. Root, who has no cargo, then installs the same build.
clone_installs_and_is_deleted() {
    overlay_system
    mkdir /run/rust
    mount --bind "$1" /run/rust
    export FI_PROVIDER=tcp
    local prefix=$scratch/home/.local providers=$libdir/libfabric
    as_user git clone "file://$scratch/home/origin.git" home/clone
    as_user make -C home/clone install PREFIX="$prefix"
    PATH=/usr/bin:/bin make -C home/clone install PROVIDERDIR="$providers"
    rm -rf home/clone
    says 0 "^provider +tcp 1000.0, $providers/libtcp-fi.so" -- /usr/local/bin/fi_tcp_check
    carries_programs

    as_user git clone "file://$scratch/home/origin.git" home/again
    make -C home/again uninstall PROVIDERDIR="$providers"
    opened_by "$c_major" 2 pingpong
    says 1 "^remedy +export FI_PROVIDER_PATH=@$prefix/lib/libfabric\$" -- as_user fi_tcp_check
    export FI_PROVIDER_PATH=@$prefix/lib/libfabric
    says 0 "^provider +tcp 1000.0, $prefix/" -- as_user fi_tcp_check
    carries_programs as_user
    as_user make -C home/again uninstall PREFIX="$prefix"
    opened_by "$c_major" 2 pingpong as_user
}

check_clone() {
    need_root install for every user
    need_packages git
    build_ring
    # The namespaces have no network, so the user gets the dependencies beforehand.
    mkdir -p "$scratch/home/.cargo"
    cargo vendor --locked "$scratch/home/vendor" >"$scratch/home/.cargo/config.toml"
    git clone --bare --no-local "$root" "$scratch/home/origin.git"
    chown -R 65534:65534 "$scratch/home"
    apart clone_installs_and_is_deleted "$(rustc --print sysroot)"
}
