name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo test --locked

  # Lints, databases, real SDKs and browsers. The scripts install Debian 12's packages.
  everything:
    runs-on: ubuntu-latest
    container: rust:1.95-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with: { node-version: 22 }
      - uses: mamba-org/setup-micromamba@v2
      - run: |
          git config --global --add safe.directory "$PWD"
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
          apt-get update -qq && apt-get install -y -qq python3-venv
      - run: .ci/run

  packages:
    if: github.ref_type == 'tag'
    needs: [test, everything]
    strategy:
      matrix:
        include:
          # Zig links against an old glibc, so that the binary runs on older systems than the runner.
          - { os: ubuntu-24.04, platform: linux-x64, flags: --zig --compatibility manylinux_2_28 }
          - { os: ubuntu-24.04-arm, platform: linux-arm64, flags: --zig --compatibility manylinux_2_28 }
          - { os: macos-15-intel, platform: darwin-x64, flags: "" }
          - { os: macos-15, platform: darwin-arm64, flags: "" }
          - { os: windows-latest, platform: win32-x64, flags: "" }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: { python-version: "3.12" }
      - uses: actions/setup-node@v5
        with: { node-version: 22 }
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: pip install -r interop/requirements-packaging.txt ziglang
      - run: packaging/build dist --release ${{ matrix.flags }}
        env:
          TIDEGATE_ARCHIVE: tidegate-${{ github.ref_name }}-${{ matrix.platform }}
      # Each platform packs the same launcher; one copy is kept.
      - if: matrix.platform != 'linux-x64'
        run: rm dist/tidegate-[0-9]*.tgz
      - uses: actions/upload-artifact@v4
        with: { name: "${{ matrix.platform }}", path: dist }

  image:
    if: github.ref_type == 'tag'
    needs: [test, everything]
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - run: |
          docker build -f deploy/Dockerfile -t "tidegate:${GITHUB_REF_NAME#v}" .
          docker run --rm "tidegate:${GITHUB_REF_NAME#v}" --version
          mkdir dist
          docker save "tidegate:${GITHUB_REF_NAME#v}" | gzip >"dist/tidegate-$GITHUB_REF_NAME-image.tar.gz"
      - uses: actions/upload-artifact@v4
        with: { name: image, path: dist }

  # A draft, so that a person publishes it and uploads the packages.
  release:
    needs: [packages, image]
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with: { path: dist, merge-multiple: true }
      - name: Bill of materials
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          cargo install --locked cargo-cyclonedx
          cargo cyclonedx --format json --target all
          mv tidegate.cdx.json "dist/tidegate-$GITHUB_REF_NAME.cdx.json"
      - name: Checksums
        working-directory: dist
        run: sha256sum tidegate* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}
