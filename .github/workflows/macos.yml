name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: macos-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: cargo test --locked --no-fail-fast
      - run: python3 scripts/escapes.py target/debug/porta
        if: ${{ !cancelled() }}
