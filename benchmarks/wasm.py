"""WASM beside the wasmtime CLI: python3 benchmarks/wasm.py target/release

It needs `wasmtime` on PATH, and the Python package of that name to turn the guests' text into modules.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness import children, is_installed, medians, print_machine, print_table, process_status, sh, world
from wasmtime import wat2wasm

FIXTURES = Path(__file__).resolve().parent.parent / "shim/tests/wasm"
TOOLS, MANIFEST = ((FIXTURES / name).read_text() for name in ("tools.wat", "tools.manifest.json"))

SIEVE = """(module (memory 16)
  (func (export "_start") (local $round i32) (local $n i32) (local $multiple i32)
    (loop $rounds
      (memory.fill (i32.const 0) (i32.const 0) (i32.const 1000000))
      (local.set $n (i32.const 2))
      (loop $numbers
        (if (i32.eqz (i32.load8_u (local.get $n))) (then
          (local.set $multiple (local.get $n))
          (loop $multiples
            (i32.store8 (local.get $multiple) (i32.const 1))
            (local.set $multiple (i32.add (local.get $multiple) (local.get $n)))
            (br_if $multiples (i32.lt_u (local.get $multiple) (i32.const 1000000))))))
        (br_if $numbers (i32.lt_u (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 1000000))))
      (br_if $rounds (i32.lt_u (local.tee $round (i32.add (local.get $round) (i32.const 1))) (i32.const 400))))))"""

CALLS = """(module
  (func $fibonacci (param $n i32) (result i32)
    (if (result i32) (i32.lt_u (local.get $n) (i32.const 2)) (then (local.get $n)) (else
      (i32.add (call $fibonacci (i32.sub (local.get $n) (i32.const 1)))
               (call $fibonacci (i32.sub (local.get $n) (i32.const 2)))))))
  (func (export "_start") (drop (call $fibonacci (i32.const 41)))))"""

FLOATS = """(module (memory 1)
  (func (export "_start") (local $n i32) (local $sum f64)
    (loop $terms
      (local.set $sum (f64.add (local.get $sum) (f64.sqrt (f64.convert_i32_u (local.get $n)))))
      (br_if $terms (i32.lt_u (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 200000000))))
    (f64.store (i32.const 0) (local.get $sum))))"""
COMPUTING = {"sieve": SIEVE, "calls": CALLS, "floats": FLOATS}

# porta's flags, and the CLI's.
WAYS = {
    "stdio": ("", ""),
    "a timeout": ("--timeout 60", "-W timeout=60s"),
    "a directory to read": ("-v .:ro --capability fs", "--dir ."),
    "a directory to write": ("-v . --capability fs,fs.write", "--dir ."),
}


def padded(functions: int) -> str:
    """The tools, with functions of about 200 bytes that nothing calls."""

    def function(number: int) -> str:
        steps = (
            f"(i32.store offset={number + n} (local.get 0) (i32.load (i32.const {number * n})))" for n in range(15)
        )
        return f"(func (param i32) {' '.join(steps)})"

    return TOOLS.rstrip()[:-1] + "".join(map(function, range(functions))) + ")"


def write_guest(name: str, text: str) -> str:
    size = Path(f"{name}.wasm").write_bytes(wat2wasm(text))
    Path(f"{name}.manifest.json").write_text(MANIFEST)
    return f"{size:,} bytes"


def start_times(name: str, way: str, runs: int) -> dict[str, float]:
    ours, theirs = WAYS[way]
    sh(f"porta compile {name}.wasm {ours} -o {name}.bin")
    commands = {
        "wasmtime": ["wasmtime", "run", *theirs.split(), f"{name}.wasm"],
        "porta run": ["porta", "run", *ours.split(), f"{name}.wasm"],
        "porta-exec": ["porta-exec", f"{name}.bin"],
    }
    # Fills both caches.
    medians(commands, 1)
    return medians(commands, runs)


def resident_megabytes(pid: int) -> float:
    """Of a process and all that it started."""
    own = int(process_status(pid)["VmRSS"].split()[0]) / 1024
    return own + sum(resident_megabytes(child) for child in children(pid))


def serve(name: str, calls: int) -> tuple[float, list[float]]:
    """The median call in milliseconds, and the memory after each tenth of the calls."""
    with subprocess.Popen(["porta", "serve", f"{name}.wasm"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def ask(number: int, method: str, **params: object) -> float:
            assert server.stdin and server.stdout
            line = json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode() + b"\n"
            started = time.perf_counter()
            server.stdin.write(line)
            server.stdin.flush()
            reply = server.stdout.readline()
            taken = (time.perf_counter() - started) * 1000
            if b'"result"' not in reply or b'"isError":true' in reply:
                sys.exit(f"the call failed: {reply!r}")
            return taken

        ask(0, "initialize", protocolVersion="2025-03-26", capabilities={}, clientInfo={"name": "b", "version": "0"})
        times, memory = [], []
        for number in range(1, calls + 1):
            times.append(ask(number, "tools/call", name="echo", arguments={"text": str(number)}))
            if number % (calls // 10) == 0:
                memory.append(resident_megabytes(server.pid))
    return statistics.median(times), memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the directory that holds porta")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--calls", type=int, default=100_000)
    arguments = parser.parse_args()
    with world(arguments.binaries.resolve()):
        if not is_installed("wasmtime"):
            return
        print_machine()
        sh("wasmtime --version; echo")
        guests = {"tiny": TOOLS, "small": padded(500), "medium": padded(5_000), "large": padded(50_000), **COMPUTING}
        rows, cli = [], {}
        for name, text in guests.items():
            size = write_guest(name, text)
            for way in ["stdio"] if name in COMPUTING else WAYS:
                times = start_times(name, way, 15 if name in COMPUTING else arguments.runs)
                cli[name, way] = peer = times["wasmtime"]
                rows.append([f"{name}, {size}", way, *(f"{ms:.1f} ({ms / peer:.2f})" for ms in times.values())])
        print_table(["Warm start to exit, ms (of the CLI's)", "With", "wasmtime", "porta run", "porta-exec"], rows)
        call, memory = serve("medium", arguments.calls)
        print(
            f"A call to medium takes {call:.3f} ms, and starting the CLI {cli['medium', 'stdio'] / call:.0f} times that."
        )
        print(f"Resident MB after each tenth of {arguments.calls:,} calls:", *(f"{mb:.1f}" for mb in memory))


if __name__ == "__main__":
    main()
