#!/usr/bin/env bash
# A RUSTC_WRAPPER. Were every library instrumented, the fuzzer would spend its time exploring them and not porta.
# These few parse the input first, so it must learn its way through them.
flags=()
if [[ ${CARGO_PKG_NAME-} =~ ^(porta-.*|postcard|rustls|toml|toml_parser)$ && " $* " == *" --target "* ]]; then
    flags=(-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
fi
exec "$@" "${flags[@]}"
