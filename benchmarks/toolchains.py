"""Clean builds under the toolchain presets, beside bare ones: python3 benchmarks/toolchains.py target/release"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import enter_own_network, enter_project, interleaved, is_installed, print_machine, print_table, sh, world
from peers import build_refuser

BARE = "bare"


def write(path: str, text: str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def repeated(template: str, count: int) -> str:
    return "".join(template.replace("#", str(number)) for number in range(count))


def cargo() -> None:
    """A program of 8 crates."""
    function = """pub fn f#(text: &str) -> Vec<String> {
        let mut seen = std::collections::BTreeMap::new();
        text.split(' ').for_each(|word| *seen.entry(word.len() % (# + 1)).or_insert(0) += 1);
        seen.iter().map(|(key, count)| format!("{key} {count}")).collect()
    }\n"""
    manifest = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'
    for part in range(8):
        write(f"part{part}/Cargo.toml", manifest.format(f"part{part}"))
        write(f"part{part}/src/lib.rs", repeated(function, 20))
    write("Cargo.toml", manifest.format("demo") + "[dependencies]\n" + repeated('part# = { path = "part#" }\n', 8))
    write("src/main.rs", "fn main() {\n" + repeated('part#::f0("a b");\n', 8) + "}\n")


def go() -> None:
    """A program of 24 packages."""
    function = """func F#(text string) (lines []string) {
        for at, word := range strings.Fields(text) { lines = append(lines, fmt.Sprint(at*#, strings.ToUpper(word))) }
        return
    }\n"""
    write("go.mod", "module demo\n\ngo 1.19\n")
    for part in range(24):
        write(f"part{part}/part.go", f'package part{part}\nimport ("fmt"; "strings")\n' + repeated(function, 100))
    imports, calls = repeated('import "demo/part#"\n', 24), repeated('part#.F0("a b")\n', 24)
    write("main.go", f"package main\n{imports}func main() {{\n{calls}}}\n")


def javac() -> None:
    """150 classes."""
    method = """java.util.List<String> f#(String text) {
        return java.util.Arrays.stream(text.split(" ")).map(word -> word + #).sorted().toList();
    }\n"""
    for part in range(150):
        write(f"src/Part{part}.java", f"class Part{part} {{\n{repeated(method, 3)}}}\n")


def npm() -> None:
    """20 packed dependencies of 30 files each, and 6 files of tests."""
    for part in range(20):
        write("package/package.json", f'{{"name": "part{part}", "version": "1.0.0"}}')
        write("package/index.js", "module.exports = [" + repeated('require("./f#"),', 30) + "];\n")
        for file in range(30):
            write(f"package/f{file}.js", repeated("exports.f# = text => text.split(' ').map(word => word + #);\n", 30))
        sh(f"tar czf part{part}.tgz package; rm -r package")
    dependencies = repeated('"part#": "file:part#.tgz",', 20).rstrip(",")
    write("package.json", f'{{"scripts": {{"test": "node --test"}}, "dependencies": {{{dependencies}}}}}')
    for file in range(6):
        write(f"test/t{file}.js", repeated('require("node:test")("loads", () => { require("part#") });\n', 20))


def pip() -> None:
    """A wheel of 100 modules, and a test that imports them."""
    info = "parts-1.0.dist-info"
    for part in range(100):
        write(f"parts/part{part}.py", repeated("def f#(text):\n    return [word * # for word in text.split()]\n", 30))
    write(f"{info}/METADATA", "Metadata-Version: 2.1\nName: parts\nVersion: 1.0\n")
    write(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    write(f"{info}/RECORD", repeated("parts/part#.py,,\n", 100))
    sh(f"python3 -m zipfile -c parts-1.0-py3-none-any.whl parts {info}; rm -r parts {info}")
    test = "import unittest\nclass Parts(unittest.TestCase):\n    def test_loads(self):\n"
    write("test_parts.py", test + repeated("        import parts.part#\n", 100))


@dataclass(frozen=True)
class Build:
    program: str
    preset: str
    generate: Callable[[], None]
    script: str
    # Not timed. It runs under the same policy, so it finds the same cache.
    clean: str


BUILDS = [
    Build("cargo", "rust", cargo, "cargo build --offline", "rm -rf target"),
    Build("go", "go", go, "go build", "rm -f demo; go clean -cache"),
    Build("javac", "java", javac, "javac -d classes src/*.java", "rm -rf classes"),
    Build("npm", "node", npm, "npm install --offline --no-audit; npm test", "rm -rf node_modules"),
    Build(
        "python3",
        "python",
        pip,
        "python3 -m venv .venv; .venv/bin/pip install --no-index *.whl; .venv/bin/python -m unittest",
        "rm -rf .venv",
    ),
]


def seconds(words: list[str]) -> float:
    started = time.perf_counter()
    ran = subprocess.run(words, check=False, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    taken = time.perf_counter() - started
    if ran.returncode != 0:
        sys.exit(f"{words} failed:\n{ran.stdout}{ran.stderr}")
    return taken


def row(build: Build, rounds: int, refuse: str) -> list[str]:
    preset = ["porta", "run", "-v", ".", "--preset", build.preset]
    wrappers = {BARE: [], "preset": [*preset, "--"], "agent": [*preset, "--preset", "agent", "--"]}
    wrappers["refused"] = [refuse, *preset, "--"]

    def measure(name: str) -> float:
        seconds([*wrappers[name], "sh", "-ec", build.clean])
        return seconds([*wrappers[name], "sh", "-ec", build.script])

    build.generate()
    # Fills the caches, as any earlier build would have. The sandboxed ones share theirs.
    measure(BARE)
    measure("preset")
    times = interleaved(wrappers, rounds, measure)
    bare = times.pop(BARE)
    cells = [cell for taken in times.values() for cell in (f"{taken:.2f}", f"{taken / bare - 1:+.1%}")]
    return [f"`{build.program}`", f"{bare:.2f}", *cells]


def share_rust() -> Path | None:
    """Shows the toolchain at /mnt in this mount namespace, since the user who builds may not enter its owner's home."""
    if shutil.which("rustc") is None:
        return None
    sysroot = subprocess.run(["rustc", "--print", "sysroot"], check=True, capture_output=True, text=True).stdout
    subprocess.run(["mount", "--bind", "-o", "ro", sysroot.strip(), "/mnt"], check=True)
    return Path("/mnt/bin")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the directory that holds porta and its helpers")
    parser.add_argument("--rounds", type=int, default=15, help="how many times each build is timed")
    parser.add_argument("--only", choices=[build.preset for build in BUILDS], help="one preset")
    arguments = parser.parse_args()
    enter_own_network()
    binaries, rust = arguments.binaries.resolve(), share_rust()
    with world(binaries) as root:
        if rust:
            os.environ["PATH"] = f"{rust}{os.pathsep}{os.environ['PATH']}"
        # As the presets do, so that the bare builds wait for no host either.
        os.environ.update(npm_config_update_notifier="false", PIP_DISABLE_PIP_VERSION_CHECK="1")
        print_machine()
        rows, refuse = [], build_refuser()
        for build in BUILDS:
            if arguments.only in (None, build.preset) and is_installed(build.program):
                enter_project(root / build.preset)
                rows.append(row(build, arguments.rounds, refuse))
        ways = [
            cell for way in ("its preset", "with `agent`", "namespaces refused") for cell in (f"{way}, s", "longer")
        ]
        print_table(["clean build", "bare, s", *ways], rows)


if __name__ == "__main__":
    main()
