name: Other seeds

# CI repeats one seed, so that a change fails only for its own faults. This tries a new one each night.
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      seed:
        description: The seed of a run to repeat

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      SEED: ${{ inputs.seed }}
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
      # The tests that run pods need root.
      - name: Test with a random seed
        run: |
          seed=${SEED:-$SRANDOM}
          echo "PROPTEST_RNG_SEED=$seed" | tee --append "$GITHUB_STEP_SUMMARY"
          sudo env "PATH=$RUNNER_TEMP/bin:$PATH" "CARGO_HOME=$HOME/.cargo" "RUSTUP_HOME=$HOME/.rustup" \
            "RUSTUP_TOOLCHAIN=$RUSTUP_TOOLCHAIN" "PROPTEST_RNG_SEED=$seed" .ci/run
