#!/usr/bin/env bash
# Type-checks and lints for the systems that the tests cannot run on. It needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

check() {
    local target=$1 version=$2
    local toolchain=$PWD/target/cross/$target-$version
    if [[ ! -x $toolchain/bin/cargo ]]; then
        micromamba create --yes --prefix "$toolchain" --channel conda-forge "rust=$version" "rust-std-$target=$version" >/dev/null
    fi
    # Nothing is linked, so no C need be compiled.
    env PATH="$toolchain/bin:$PATH" CARGO_TARGET_DIR="$toolchain/target" \
        "CC_${target//-/_}=true" "AR_${target//-/_}=true" \
        cargo clippy --locked --workspace --all-targets --target "$target" "${@:3}" -- -D warnings
}

check aarch64-apple-darwin 1.96.0
# The library for this target is to be had only for a Rust that is too old for wasmtime.
check aarch64-unknown-linux-gnu 1.94.0 --ignore-rust-version --exclude porta --exclude porta-wasm
