name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          # With no steps named, .ci/run runs them all.
          - name: x86-64
            runner: ubuntu-24.04
            steps: ""
          # The steps that run gort's own code on the processor.
          - name: arm64
            runner: ubuntu-24.04-arm
            steps: test conformance stress asan tsan cmake_static
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    container:
      image: debian:12
      # Docker's filter refuses io_uring, and the call with which ThreadSanitizer
      # turns off address randomization. The init process reaps orphans.
      options: --init --security-opt seccomp=unconfined
    steps:
      - name: Install what the actions need
        run: |
          apt-get -qq update
          apt-get -qq install --no-install-recommends bzip2 ca-certificates curl git
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Run the steps
        shell: bash
        env:
          STEPS: ${{ matrix.steps }}
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          read -ra steps <<<"$STEPS"
          .ci/run "${steps[@]}"
