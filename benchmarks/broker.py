"""What the broker costs, beside namespaces and nono: python3 benchmarks/broker.py target/release"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

from floor import floors
from harness import enter_own_network, is_installed, medians, print_machine, print_table, sh, world
from interruptions import build_counter, build_storm, during, under_signals
from peers import TRUE, bubblewrap, build_refuser, nono

BARE, REFUSING = "bare", "namespaces refused"
BUILD = "make -s -j2; rm program objects/*"
TREE = "tar xf tree.tar; rm -r tree"

MAKEFILE = """
program: $(patsubst src/%.c,objects/%.o,$(wildcard src/*.c))
\t$(CC) -o $@ $^
objects/%.o: src/%.c
\t$(CC) -O2 -MMD -c -o $@ $<
"""
HEADERS = "".join(f"#include <{name}.h>\n" for name in ("math", "stdio", "stdlib", "string", "unistd"))
FUNCTION = """
int {name}(char *text, int count) {{
    int sum = {seed};
    for (int at = 0; at < count; at++)
        sum += text[at] % 7 ? snprintf(text, count, "%d", sum * at) : (int)strlen(text + at);
    return sum;
}}
"""


@dataclass(frozen=True)
class Sizes:
    launches: int
    sources: int
    builds: int
    files: int
    unpackings: int
    mkdirs: int


FULL = Sizes(launches=300, sources=36, builds=15, files=3000, unpackings=15, mkdirs=50_000)
QUICK = Sizes(launches=10, sources=4, builds=1, files=200, unpackings=2, mkdirs=2000)


def choose_wrappers(refuse: str) -> dict[str, list[str]]:
    porta = ["porta", "run", "-v", "."]
    wrappers = {
        BARE: [],
        "porta, with namespaces": [*porta, "--"],
        "porta, --protect-mode broker": [*porta, "--protect-mode", "broker", "--"],
        f"porta, {REFUSING}": [refuse, *porta, "--"],
    }
    if is_installed("nono"):
        wrappers |= {f"nono {verb}": nono(verb) for verb in ("wrap", "run")}
    return wrappers


def launch(wrappers: dict[str, list[str]], refuse: str, runs: int) -> dict[str, float]:
    """Returns each command's whole time."""
    sh("porta compile -o ../plain.bin; porta compile --protect-mode broker -o ../broker.bin")
    stored = {
        "porta-exec, with namespaces": ["porta-exec", "../plain.bin", "--"],
        "porta-exec, --protect-mode broker": ["porta-exec", "../broker.bin", "--"],
        f"porta-exec, {REFUSING}": [refuse, "porta-exec", "../plain.bin", "--"],
    }
    commands = {
        name: [*wrapper, TRUE] for name, wrapper in {**wrappers, **stored, f"{BARE}, {REFUSING}": [refuse]}.items()
    }
    times = medians(commands | ({"bubblewrap": bubblewrap()} if is_installed("bwrap") else {}), runs)
    # The program that refuses namespaces is the host's cost, and not porta's.
    added = {name: ms - times[f"{BARE}, {REFUSING}" if REFUSING in name else BARE] for name, ms in times.items()}
    rows = [
        [name, f"{times[name]:.2f}", f"{ms:.2f}", f"{ms / added['bubblewrap']:.2f}" if "bubblewrap" in added else ""]
        for name, ms in added.items()
    ]
    print_table(["launch", "ms", "added", "of bubblewrap's"], rows)
    return times


def generate(sizes: Sizes) -> None:
    Path("Makefile").write_text(MAKEFILE)
    Path("objects").mkdir()
    Path("src/main.c").write_text("int main(void) { return 0; }\n")
    for file in range(sizes.sources):
        functions = "".join(FUNCTION.format(name=f"f{file}_{n}", seed=n) for n in range(12))
        Path(f"src/part{file}.c").write_text(HEADERS + functions)
    for file in range(sizes.files):
        path = Path(f"tree/{file // 200}/{file // 20}/{file}.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("text\n" * 400)
    sh("tar cf tree.tar tree; rm -r tree")


def work(wrappers: dict[str, list[str]], launches: dict[str, float], sizes: Sizes) -> None:
    rows = [[name] for name in wrappers]
    for script, runs in ((BUILD, sizes.builds), (TREE, sizes.unpackings)):
        times = medians({name: [*wrapper, "sh", "-ec", script] for name, wrapper in wrappers.items()}, runs)
        inside = {name: ms - launches[name] for name, ms in times.items()}
        for row, ms in zip(rows, inside.values()):
            row += [f"{ms:,.0f}", f"{ms / inside[BARE]:.2f}"]
    build, tree = f"make -j2, {sizes.sources} files, ms", f"unpack and remove {sizes.files:,} files, ms"
    print_table(["less the launch", build, "of bare", tree, "of bare"], rows)


def interruptions(wrappers: dict[str, list[str]], calls: int) -> None:
    counter, storm = build_counter(), build_storm()
    rows = []
    for name, wrapper in wrappers.items():
        rows.append([name, during(wrapper, counter, BUILD), *under_signals(wrapper, storm, calls)])
        # A build that failed has not cleaned up.
        sh("rm -f program objects/*")
    mkdirs = f"of {calls:,} mkdir calls at 1,000 signals a second"
    print_table(["EINTR", "of the build's file calls", mkdirs, "of those, made anyway", "signals"], rows)
    print("The build's calls are counted in a separate run, by a preloaded library that wraps libc's open, fopen,")
    print("mkstemp, mkdir, unlink, rename and chmod families. Reads are among them. The signal has no SA_RESTART.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the directory that holds porta and its helpers")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, only to see that it works")
    arguments = parser.parse_args()
    sizes = QUICK if arguments.quick else FULL
    enter_own_network()
    with world(arguments.binaries.resolve()):
        print_machine()
        if not all(map(is_installed, ("cc", "make"))):
            sys.exit("nothing can be measured without it")
        refuse = build_refuser()
        wrappers = choose_wrappers(refuse)
        with_floors = wrappers | floors()
        launches = launch(with_floors, refuse, sizes.launches)
        generate(sizes)
        work(with_floors, launches, sizes)
        interruptions(wrappers, sizes.mkdirs)


if __name__ == "__main__":
    main()
