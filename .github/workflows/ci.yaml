name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none
      - name: Install Rust
        run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
      # The tests that run pods need root.
      - name: Lint and test
        run: |
          sudo env "PATH=$RUNNER_TEMP/bin:$PATH" "RUSTUP_HOME=$HOME/.rustup" RUSTUP_TOOLCHAIN=1.95 .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the image
        run: docker build --tag podtailor .
      - name: Run it
        run: docker run --rm --read-only podtailor --version
