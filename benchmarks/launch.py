"""Launch time beside the peers: python3 benchmarks/launch.py target/release"""

import argparse
import os
import statistics
import subprocess
import time
from pathlib import Path

from harness import (
    children,
    enter_own_network,
    is_installed,
    medians,
    print_machine,
    print_table,
    process_status,
    sh,
    world,
)
from peers import TRUE, bubblewrap, codex, nono

SLOW_PEERS = {"nono run": lambda: nono("run"), "codex sandbox": codex}


def contestants(flags: list[str], extra: list[str]) -> dict[str, list[str]]:
    """`flags` are for porta, and `extra` asks the same of bubblewrap."""
    subprocess.run(["porta", "compile", *flags, "-o", "../plan.bin"], check=True)
    return {
        "bare": [TRUE],
        "bubblewrap": bubblewrap(*extra),
        "porta-exec": ["porta-exec", "../plan.bin", "--", TRUE],
        "porta run": ["porta", "run", "-v", ".", *flags, "--", TRUE],
    }


def compare(runs: int, flags: list[str], extra: list[str], more: dict[str, list[str]] | None = None) -> None:
    times = medians(contestants(flags, extra) | (more or {}), runs)
    added = {name: taken - times["bare"] for name, taken in times.items()}
    rows = [
        [name, f"{times[name]:.2f}", f"{ms:.2f}", f"{ms / added['bubblewrap']:.2f}"]
        + [f"{added['porta run'] / ms:.3f}" if name in SLOW_PEERS else ""]
        for name, ms in added.items()
    ]
    print_table(["", "ms", "added", "of bubblewrap's", "porta run, of that"], rows)


def slow_peers() -> dict[str, list[str]]:
    return {name: [*words(), TRUE] for name, words in SLOW_PEERS.items() if is_installed(name.split()[0])}


def at_once(runs: int) -> None:
    """Many launches that start together, as from an agent's parallel tool calls or a build."""
    commands = contestants([], [])
    rows = [[name] for name in commands]
    for copies in (6, 64):
        times = medians(commands, runs, copies)
        for row, ms in zip(rows, times.values()):
            row += [f"{ms:.1f}", f"{(ms - times['bare']) / (times['bubblewrap'] - times['bare']):.2f}"]
    print_table(["", "6 at once, ms", "of bubblewrap's", "64 at once, ms", "of bubblewrap's"], rows)


def upkeep() -> None:
    """Memory while a command runs, and how long a credential file that the host replaces stays readable."""
    wait_for_cover = (
        "import os, sys, time\n"
        "print(flush=True)\n"
        "for line in sys.stdin:\n"
        "    while os.access(os.path.expanduser('~/.netrc'), os.R_OK): time.sleep(0.0002)\n"
        "    print(flush=True)"
    )
    sh("touch ~/.netrc; porta compile -o ../plan.bin")
    command = ["porta-exec", "../plan.bin", "--", "/usr/bin/python3", "-c", wait_for_cover]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as run:
        assert run.stdin and run.stdout
        run.stdout.readline()
        windows = []
        for _ in range(100):
            time.sleep(0.1)
            (Path.home() / "new").touch()
            started = time.perf_counter()
            os.rename(Path.home() / "new", Path.home() / ".netrc")
            run.stdin.write(b"\n")
            run.stdout.readline()
            windows.append((time.perf_counter() - started) * 1000)
        for status in map(process_status, [run.pid, *children(run.pid)]):
            print(f"{status['Name']}: {status['VmRSS']} resident, {status['RssAnon']} its own")
    print(
        f"a replaced file is closed again in {statistics.median(windows):.1f} ms (median), {max(windows):.1f} at worst"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the directory that holds porta and porta-exec")
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--quick", action="store_true", help="only the first table")
    arguments = parser.parse_args()
    enter_own_network()
    with world(arguments.binaries.resolve()) as root:
        print_machine()
        sh("bwrap --version; echo")
        compare(arguments.runs, [], [], {"porta up": ["porta", "up"]})
        if arguments.quick:
            return
        print("With the slower peers in the same rounds, which leave the caches cold:\n")
        agent = {"porta run, as an agent": ["porta", "run", "-v", ".", "--preset", "claude", "--", TRUE]}
        compare(arguments.runs // 5, [], [], agent | slow_peers())
        print("With no network:\n")
        compare(arguments.runs, ["--no-net"], ["--unshare-net"])
        print(f"porta-exec is {(root / 'bin/porta-exec').stat().st_size:,} bytes")
        upkeep()
        print()
        at_once(arguments.runs // 20)


if __name__ == "__main__":
    main()
