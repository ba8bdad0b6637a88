name: Release

on:
  push:
    tags: ["v*"]
  # Builds everything, and publishes nothing.
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { machine: x86_64, runner: ubuntu-24.04 }
          - { machine: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the tools
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends rpm squashfs-tools
          rustup toolchain install stable --profile minimal
          rustup default stable
      - run: images/build-static
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: test "$(dist/nodeseed --version)" = "nodeseed ${GITHUB_REF_NAME#v}"
      - name: Pack
        run: |
          images/build-packages --out release
          for name in nodeseed nodeseed-server; do cp "dist/$name" "release/$name-$(uname -m)"; done
      - name: Try the packages
        run: |
          sudo dpkg --install release/*.deb
          systemctl is-enabled nodeseed
          docker build --file images/containers/seed.Containerfile --tag seed dist
          docker run --rm seed --version
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.machine }}
          path: release/
          if-no-files-found: error

  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum nodeseed* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes nodeseed* SHA256SUMS
