#!/usr/bin/env bash
# Usage: scripts/fuzz/run.sh SECONDS [TARGET...]
# Fuzzes each target, or all, for that long. It needs a C++ compiler for libFuzzer, and no nightly Rust.
# Corpora and failing inputs are kept in target/fuzz; `target/fuzz/*/release/examples/TARGET FILE` replays one.
set -euo pipefail
cd "$(dirname "$0")"

seconds=${1:?usage: scripts/fuzz/run.sh SECONDS [TARGET...]}
shift
(($#)) || set -- names credentials plan rules lock

out=$(cd ../.. && pwd)/target/fuzz
# Naming the target keeps the instrumentation out of build scripts and macros, which have no libFuzzer to call.
host=$(rustc --print host-tuple)
export RUSTC_WRAPPER=$PWD/instrument.sh

for target; do
    cargo build --locked --release --target "$host" --target-dir "$out" --example "$target"
    corpus=$out/corpus/$target
    mkdir -p "$corpus"
    case $target in
        names) sources=(compiler/plan/src/host.rs) ;;
        credentials) sources=(shim/proxy/src/intercept/{scrub,substitute}.rs) ;;
        *) sources=(compiler/plan/src compiler/policy/src/{source,text} grammar) ;;
    esac
    # With no sanitizer, libFuzzer cannot see what strings are compared with. So it is given those in the source.
    (cd ../.. && LC_ALL=C grep -rohE '"[][a-zA-Z0-9.:/*~$%;=@_-]{2,24}"' "${sources[@]}") | sort -u > "$out/$target.dict"
    EXAMPLES_INTO=$corpus "$out/$host/release/examples/$target" "$corpus" -artifact_prefix="$out/$target-" \
        -dict="$out/$target.dict" -max_total_time="$seconds" -timeout=20 -entropic_scale_per_exec_time=1 -print_final_stats=1
done
