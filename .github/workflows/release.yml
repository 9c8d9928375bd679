name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        # The oldest runners, since the proxy and porta-wasm need a glibc as new as the one they were built with.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --locked --release
      - name: The tag is the version
        run: test "$(target/release/porta --version)" = "porta ${GITHUB_REF_NAME#v}"
      - run: python3 scripts/escapes.py target/release/porta
      - run: scripts/package.sh target/release packages
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: packages

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: packages
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd packages && sha256sum -- porta* > SHA256SUMS)
          awk -v version="${GITHUB_REF_NAME#v}" '/^## / { is_ours = $2 == version; next } is_ours' CHANGELOG.md > notes.md
          test -s notes.md
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file notes.md packages/*
