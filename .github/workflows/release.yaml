# A tag such as v1.2.3 publishes the image, the chart and the command. See CONTRIBUTING.md.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  names:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
      charts: ${{ steps.names.outputs.charts }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - id: names
        run: |
          version=$(release/version "$GITHUB_REF_NAME")
          {
            echo "version=$version"
            echo "image=ghcr.io/${GITHUB_REPOSITORY,,}"
            echo "charts=oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          } >>"$GITHUB_OUTPUT"

  test:
    needs: names
    uses: ./.github/workflows/ci.yaml

  # Each image is built on its own processor, since an emulated build takes hours.
  linux:
    needs: [names, test]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    permissions:
      contents: read
      packages: write
    env:
      VERSION: ${{ needs.names.outputs.version }}
      TAG: ${{ needs.names.outputs.image }}:${{ needs.names.outputs.version }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the image
        run: |
          docker build --tag "$TAG" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=$VERSION" .
      - name: Pack the image's static binary as the command
        run: |
          docker cp "$(docker create "$TAG"):/podtailor" ./podtailor
          release/command "$VERSION" ./podtailor dist
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: docker push "$TAG"
      - uses: actions/upload-artifact@v4
        with:
          name: command-linux-${{ matrix.arch }}
          path: dist

  macos:
    needs: [names, test]
    strategy:
      matrix:
        runner: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      VERSION: ${{ needs.names.outputs.version }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --release --locked
      - run: release/command "$VERSION" target/release/podtailor dist
      - uses: actions/upload-artifact@v4
        with:
          name: command-${{ matrix.runner }}
          path: dist

  publish:
    needs: [names, linux, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.names.outputs.version }}
      IMAGE: ${{ needs.names.outputs.image }}
      CHARTS: ${{ needs.names.outputs.charts }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          pattern: command-*
          merge-multiple: true
          path: dist
      - uses: azure/setup-helm@v4
      - run: release/bundle "$IMAGE" dist
      # Helm reads Docker's credentials too.
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      # In this order, nothing that is published names something that is not.
      - run: docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION"-{amd64,arm64}
      - run: helm push "dist/podtailor-$VERSION.tgz" "$CHARTS"
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes --prerelease="$PRERELEASE"
        env:
          GH_TOKEN: ${{ github.token }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
