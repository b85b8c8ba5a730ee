name: CI

on:
  push:
    branches: [main]
  pull_request:
  # A release runs it first.
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - uses: Swatinem/rust-cache@v2
        with:
          save-if: ${{ github.ref == 'refs/heads/main' }}
      # The tests that run pods need root.
      - name: Lint and test
        run: |
          sudo env "PATH=$RUNNER_TEMP/bin:$PATH" "CARGO_HOME=$HOME/.cargo" "RUSTUP_HOME=$HOME/.rustup" \
            "RUSTUP_TOOLCHAIN=$RUSTUP_TOOLCHAIN" .ci/run
      - name: Let the cache read what root built
        run: sudo chown --recursive "$USER" target "$HOME/.cargo"

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: docker/setup-buildx-action@v3
      - uses: docker/build-push-action@v6
        with:
          context: .
          tags: podtailor
          load: true
          cache-from: type=gha
          # max keeps the build stage too, with its layer of dependencies.
          cache-to: type=gha,mode=max
      - name: Run the image
        run: docker run --rm --read-only podtailor --version
