# Repackages the tarball of `make dist`. packaging/conda sets the variables that name it.
package:
  name: libfabric-tcp
  version: ${{ env.get("TARBALL_VERSION") }}

source:
  path: ${{ env.get("TARBALL") }}

build:
  script: cp -r bin include lib "$PREFIX" && mkdir -p "$PREFIX/share" && cp -r share/man "$PREFIX/share"
  dynamic_linking:
    binary_relocation: false

requirements:
  run:
    - __glibc >=2.28
    - libfabric >=1.17
    - libgcc

about:
  summary: Rust tcp provider for libfabric
  license: BSD-2-Clause
  license_file: share/licenses/libfabric-tcp/LICENSE
