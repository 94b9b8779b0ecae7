# Installs what cargo builds. docs/install.md describes the targets and variables.

# Told nothing of where the provider goes, it goes to the libfabric in use.
ifeq ($(PROVIDERDIR)$(PREFIX)$(LIBDIR)$(DESTDIR),)
ifneq ($(filter install uninstall,$(MAKECMDGOALS)),)
PREFIX := $(shell test -e "$${CONDA_PREFIX:-/none}/lib/libfabric.so.1" && echo "$$CONDA_PREFIX" || echo /usr/local)
find_dir := packaging/provider-dir
ifeq ($(filter install,$(MAKECMDGOALS)),)
# The libfabric may have changed or gone, so the installation's own record comes first.
find_dir = sed -n 's/^providerdir=//p' "$(PKGCONFIGDIR)/libfabric-tcp.pc" 2>/dev/null || packaging/provider-dir
endif
endif
endif

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
PROVIDERDIR ?= $(LIBDIR)/libfabric
INCLUDEDIR ?= $(PREFIX)/include
MANDIR ?= $(PREFIX)/share/man
PKGCONFIGDIR ?= $(LIBDIR)/pkgconfig
CARGO ?= cargo
CARGO_TARGET_DIR ?= target

ifdef find_dir
override PROVIDERDIR := $(or $(shell $(find_dir)),$(error Nothing was changed))
else ifeq ($(MAKECMDGOALS) $(DESTDIR)$(PROVIDERDIR),install /libfabric)
$(error No libfabric looks in /libfabric. If pkg-config did not find yours, leave PROVIDERDIR out)
endif

BUILD := $(CARGO_TARGET_DIR)/release
BUILT := $(BUILD)/libtcp_fi.so $(BUILD)/fi_tcp_check
HEADER := include/rdma/fi_ext_tcp.h
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

# Calls $(1) with the mode, the source and the destination of each installed file.
define each_file
$(call $(1),644,$(BUILD)/libtcp_fi.so,$(PROVIDERDIR)/libtcp-fi.so)
$(call $(1),755,$(BUILD)/fi_tcp_check,$(BINDIR)/fi_tcp_check)
$(call $(1),644,$(HEADER),$(INCLUDEDIR)/rdma/fi_ext_tcp.h)
$(call $(1),644,packaging/libfabric-tcp.pc,$(PKGCONFIGDIR)/libfabric-tcp.pc)
$(call $(1),644,man/fi_tcp_check.1,$(MANDIR)/man1/fi_tcp_check.1)
$(call $(1),644,man/fi_tcp_rust.7,$(MANDIR)/man7/fi_tcp_rust.7)
endef
copy = install -D -m $(1) "$(2)" "$(DESTDIR)$(3)"
remove = rm -f "$(DESTDIR)$(3)"

.PHONY: all install uninstall header dist deb rpm conda version

all: $(BUILT)

# Make decides whether to call cargo, so that `sudo make install` needs none after `make`.
$(BUILT) &: Cargo.toml Cargo.lock build.rs $(shell find src -name '*.rs')
	$(CARGO) build --release --locked --target-dir "$(CARGO_TARGET_DIR)"
	@touch $(BUILT)

install: $(BUILT)
	$(call each_file,copy)
	@sed -i -e 's|@VERSION@|$(VERSION)|' -e 's|@INCLUDEDIR@|$(INCLUDEDIR)|' \
		-e 's|@PROVIDERDIR@|$(PROVIDERDIR)|' "$(DESTDIR)$(PKGCONFIGDIR)/libfabric-tcp.pc"
	@test -n "$(DESTDIR)" || echo 'Now run "$(BINDIR)/fi_tcp_check": it tells whether libfabric finds the provider.'

uninstall:
	$(call each_file,remove)

header:
	cbindgen --quiet --config cbindgen.toml --output $(HEADER) src/abi/ext.rs

dist:
	packaging/tarball

deb:
	packaging/deb release
	packaging/deb asan

rpm:
	packaging/rpm

conda:
	packaging/conda

version:
	@echo $(VERSION)
