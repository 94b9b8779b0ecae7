# Repackages the tarball of `make dist`. packaging/rpm defines the macros that name it.
%global debug_package %{nil}
%global _build_id_links none
# The tarball's binaries are stripped as far as they should be.
%global __strip /bin/true
# Nothing links to a provider, and running one takes no libfabric-devel.
%global __provides_exclude_from ^%{_libdir}/libfabric/
%global __requires_exclude_from ^%{_libdir}/pkgconfig/

Name: libfabric-tcp
Version: %{tarball_version}
Release: 1
Summary: Rust tcp provider for libfabric
License: BSD-2-Clause
Source: %{tarball}
Requires: libfabric >= 1.17

%description
Takes the place of the tcp provider that is built into libfabric for as long
as it is installed. fi_tcp_check tells whether it works.

%prep
%setup -q

%install
mkdir -p %{buildroot}%{_libdir} %{buildroot}%{_datadir}
cp -a bin include %{buildroot}%{_prefix}
cp -a lib/* %{buildroot}%{_libdir}
cp -a share/licenses share/man %{buildroot}%{_datadir}
# Older versions of rpm look for dependencies only in executable files.
chmod 755 %{buildroot}%{_libdir}/libfabric/libtcp-fi.so

%files
%license %{_datadir}/licenses/%{name}
%{_bindir}/fi_tcp_check
%dir %{_includedir}/rdma
%{_includedir}/rdma/fi_ext_tcp.h
%dir %{_libdir}/libfabric
%{_libdir}/libfabric/libtcp-fi.so
%{_libdir}/pkgconfig/libfabric-tcp.pc
%{_mandir}/man?/*
