# shellcheck shell=bash
# The tarball, the RPM and the conda package, each installed and used.
: "${root:?}" "${cache:?}" "${built:?}" "${scratch=}"

# build_old_system DIR COMPILER: a root directory like RHEL 8's, with its glibc and libfabric 1.17 in /usr/lib64.
build_old_system() {
    local source
    source=$("$root/ci/source" 1.17)
    mkdir -p "$1"/{build,root/{dev,lib64,proc}}
    cd "$1/build" || return
    quietly "$source/configure" CC="$2" CFLAGS=-O0 --prefix=/usr --libdir=/usr/lib64 --disable-static --enable-only --enable-tcp
    quietly make -j"$(nproc)" install DESTDIR="$1/root"
    cp -a "$("$2" -print-sysroot)"/lib64/* "$1/root/lib64"
    cp "$cache"/conda/sysroot/lib/lib{atomic,gcc_s}.so.1 "$1/root/lib64"
    rm -r "$1"/{build,root/usr/{include,share,lib64/{libfabric.la,pkgconfig}}}
}

# Puts a copy of that directory in $scratch/old.
make_old_system() {
    local compiler
    need_root change the root directory
    compiler=$(packaging/old-cc)
    cached "$cache/old-system" "1.17 $compiler" build_old_system "$cache/old-system" "$compiler"
    cp -a "$cache/old-system/root" "$scratch/old"
}

boot_old_system() {
    mount -t proc proc old/proc
    mount --rbind /dev old/dev
    says 0 'release version 2\.28' -- chroot old /lib64/libc.so.6
}

# old_system_says MAJOR: the tcp provider that an unmodified program gets there has that version.
old_system_says() { says 0 "version: $1\.0" -- chroot old /usr/bin/fi_info -p tcp -t FI_EP_MSG; }

tarball_works_on_the_old_system() {
    boot_old_system
    tar --extract --file "$1" -C old
    mv old/libfabric-tcp-* old/anywhere
    export FI_PROVIDER_PATH=@/anywhere/lib/libfabric
    old_system_says 1000
    says 0 '^libfabric +1.17, /usr/lib64/' '^provider +tcp 1000.0, /anywhere/' '^result +ok' -- chroot old /anywhere/bin/fi_tcp_check
    # This is what the tarball is for.
    cp "$built/libtcp_fi.so" old/anywhere/lib/libfabric/libtcp-fi.so
    old_system_says 117
    says 1 'the library does not load: .*GLIBC_2.3' -- chroot old /anywhere/bin/fi_tcp_check
}

check_dist_tarball_on_glibc_2_28() {
    make_old_system
    apart tarball_works_on_the_old_system "$(packaging/tarball)"
}

# module_loads DIRECTORY CMD...: CMD prints the shell's code for a module command.
module_loads() {
    local flags
    unset MANPATH
    export FI_PROVIDER=tcp MODULEPATH=$1 HOME=$scratch
    eval "$("${@:2}" load libfabric-tcp)"
    says 0 "^provider +tcp 1000.0, $scratch/moved/lib/libfabric/" -- fi_tcp_check
    opened_by 1000 2 pingpong
    read -ra flags < <(pkg-config --cflags --libs libfabric-tcp)
    cc "$root/examples/stats.c" -o stats "${flags[@]}"
    ./stats
    [[ -f $(pkg-config --variable=providerdir libfabric-tcp)/libtcp-fi.so ]]
    eval "$("${@:2}" unload libfabric-tcp)"
    [[ $PATH != *"$scratch"* && -z ${FI_PROVIDER_PATH:-} ]]

    export FI_PROVIDER_PATH=@/other MANPATH=/other
    eval "$("${@:2}" load libfabric-tcp)"
    [[ $FI_PROVIDER_PATH == @/other:* && -f ${MANPATH%%:*}/man7/fi_tcp_rust.7 ]]
    says 0 '^provider +tcp 1000.0' -- fi_tcp_check
}

check_dist_modulefile() {
    local modules lmod directory
    modules=$(conda_env modules environment-modules=5)
    lmod=$(conda_env lmod lmod=8)
    tar --extract --file "$(packaging/tarball)" -C "$scratch"
    mv "$scratch"/libfabric-tcp-* "$scratch/moved"
    mkdir -p "$scratch/site/libfabric-tcp"
    ln -s "$scratch"/moved/share/modulefiles/libfabric-tcp/* "$scratch/site/libfabric-tcp"
    for directory in "$scratch"/{moved/share/modulefiles,site}; do
        apart module_loads "$directory" "$modules/bin/modulecmd" bash
        apart module_loads "$directory" "$lmod/lmod/lmod/libexec/lmod" bash
    done
}

# wrap NAME VERSION DIR [TAG]: makes ./NAME.rpm of the old system's DIR. rpm finds the libraries that it provides.
wrap() {
    cat >wrap.spec <<SPEC
%global __os_install_post %{nil}
%global _build_id_links none
Name: $1
Version: $2
Release: 1
Summary: -
License: -
AutoReq: no
${4:-}
%description
%install
cp -a $PWD/old$3 %{buildroot}
%files
$3
SPEC
    quietly rpmbuild -bb --define "_topdir $PWD/rpm" wrap.spec
    mv rpm/RPMS/*/"$1"-*.rpm "$1.rpm"
}

rpm_works_on_the_old_system() {
    local rpm=(rpm --root "$PWD/old" --dbpath /rpm)
    wrap glibc 2.28 /lib64 'Provides: rtld(GNU_HASH)'
    wrap libfabric 1.17.0 /usr
    boot_old_system
    says 1 'libfabric >= 1.17 is needed' 'libc.so.6\(GLIBC_2.28\).* is needed' -- "${rpm[@]}" --install "$1"
    "${rpm[@]}" --install --justdb glibc.rpm libfabric.rpm
    "${rpm[@]}" --install "$1"
    old_system_says 1000
    says 0 '^provider +tcp 1000.0, /usr/lib64/libfabric/' '^result +ok' -- chroot old /usr/bin/fi_tcp_check
    "${rpm[@]}" --erase libfabric-tcp
    old_system_says 117
}

check_dist_rpm() {
    make_old_system
    apart rpm_works_on_the_old_system "$(packaging/rpm)"
}

check_dist_conda_package() {
    local channel client prefix=$scratch/env
    channel=$(packaging/conda)
    client=$(ci/conda-client)
    # Every build has the same name, so none may come from the user's cache.
    export CONDA_PKGS_DIRS=$scratch/packages
    "$client" create -y -q -p "$prefix" --override-channels -c "file://$channel" -c conda-forge libfabric-tcp
    says 0 "^libfabric .*, $prefix/" "^provider +tcp 1000.0, $prefix/lib/libfabric/" '^result +ok' -- isolated "$prefix/bin/fi_tcp_check"
    apart opened_by 1000 2 pingpong env FI_PROVIDER=tcp LD_LIBRARY_PATH="$prefix/lib"
    "$client" remove -y -q -p "$prefix" --force libfabric-tcp
    says 1 'the C provider is in charge' -- isolated env LD_LIBRARY_PATH="$prefix/lib" "$built/fi_tcp_check"
}
