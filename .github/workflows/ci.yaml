# The runner has a Docker engine, so the cluster suite uses kind.
name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  all:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        # The upgrade tests build the last release from the history.
        with: {fetch-depth: 0}
      - uses: actions/setup-java@v4
        with: {distribution: temurin, java-version: "17"}
      - uses: mamba-org/setup-micromamba@v2
      - uses: helm/kind-action@v1
        with: {install_only: true}
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      # The chaos suite mounts its small disks in a user namespace.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
