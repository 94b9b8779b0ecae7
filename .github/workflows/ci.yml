name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 0"

permissions:
  contents: read

# The containers are privileged because the tests make namespaces and mount /proc in them.
jobs:
  leak-check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    container:
      image: rust:1.95-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v5
      - name: fabtests under AddressSanitizer and LeakSanitizer
        run: fabtests/run --asan --logs leak-check
      - name: Planted bugs are caught
        run: fabtests/selftest --long 'plants|planted_(leak|use)'
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: leak-check
          path: leak-check

  test:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        debian: [bookworm, trixie]
    container:
      image: rust:1.95-${{ matrix.debian }}
      options: --privileged
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # ci/release builds an earlier commit
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run ${{ github.event_name == 'schedule' && '--full' || '' }}
