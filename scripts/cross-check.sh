#!/usr/bin/env bash
# Type-checks and lints everything for the systems that the tests cannot run on. It needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

version=1.94.0
targets=(aarch64-apple-darwin aarch64-unknown-linux-gnu)
toolchain=$PWD/target/cross/rust-$version

if [[ ! -x $toolchain/bin/cargo ]]; then
    libraries=("${targets[@]/#/rust-std-}")
    micromamba create --quiet --yes --prefix "$toolchain" --channel conda-forge "rust=$version" "${libraries[@]/%/=$version}"
fi
for target in "${targets[@]}"; do
    # Nothing is linked, so ring's C need not be compiled.
    env PATH="$toolchain/bin:$PATH" CARGO_TARGET_DIR=target/cross "CC_${target//-/_}=true" "AR_${target//-/_}=true" \
        cargo clippy --locked --ignore-rust-version --workspace --all-targets --target "$target" -- -D warnings
done
