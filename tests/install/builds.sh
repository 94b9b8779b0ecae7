# shellcheck shell=bash
# Other ways to build the crate.
: "${root:?}" "${cache:?}" "${built:?}" "${scratch=}"

check_crate_packages() { cargo package --locked --allow-dirty; }

# Puts the oldest supported Rust, with a standard library for aarch64 too, first on the PATH.
use_oldest_rust() {
    local version
    version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    PATH=$(conda_env "rust-$version" "rust=$version" "rust-std-aarch64-unknown-linux-gnu=$version")/bin:$PATH
    says 0 "^rustc $version" -- rustc --version
    export CARGO_TARGET_DIR=${built%/*}/oldest CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
}

check_oldest_rust() {
    use_oldest_rust
    cargo check --locked --all-targets
}

build_libfabric_for_aarch64() {
    local source
    source=$("$root/ci/source")
    mkdir -p "$1/build"
    cd "$1/build" || return
    quietly "$source/configure" --host=aarch64-linux-gnu --prefix="$1" CFLAGS=-O0 --disable-static --enable-only --enable-tcp
    quietly make -j"$(nproc)" install
    rm -r "$1/build"
}

# Under emulation: the unit tests, which check the C layouts too, and a transfer through libfabric.
check_aarch64() {
    local triple=aarch64-unknown-linux-gnu prefix=$cache/host/2.1-aarch64
    local emulator=(qemu-aarch64 -L /usr/aarch64-linux-gnu)
    need_packages qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    cached "$prefix" tcp build_libfabric_for_aarch64 "$prefix"
    use_oldest_rust
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=${emulator[*]}
    says 0 '^test result: ok. [1-9]' -- \
        env CC=aarch64-linux-gnu-gcc TCP_FI_HEADERS="$prefix/include" cargo test --locked --lib --target $triple
    cargo build --locked --target $triple
    local out=$CARGO_TARGET_DIR/$triple/debug
    says 0 "^provider +tcp 1000.0, $out/" '^result +ok' -- isolated env FI_PROVIDER_PATH="@$out" \
        "${emulator[@]}" -E LD_LIBRARY_PATH="$prefix/lib" "$out/fi_tcp_check"
}
