"""Launch time beside bubblewrap: python3 benchmarks/launch.py target/release"""

import argparse
import os
import statistics
import subprocess
import time
from pathlib import Path

from harness import STORES, enter_own_network, enter_project, medians, print_machine, print_table, sh, world

TRUE = "/bin/true"


def bubblewrap(*extra: str) -> list[str]:
    """The same mounts as porta's default policy. It has no Landlock and no seccomp."""
    project, home = Path.cwd(), Path.home()
    command = ["bwrap", "--unshare-user", "--unshare-pid", "--die-with-parent"]
    command += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    for path in ["/tmp", project, project / ".git"]:
        command += ["--bind", str(path), str(path)]
    for name in [".git/hooks", ".git/config", "porta.toml"]:
        command += ["--ro-bind", str(project / name), str(project / name)]
    for store in STORES:
        command += ["--tmpfs", str(home / store)]
    return [*command, *extra, TRUE]


def compare(runs: int, flags: list[str], extra: list[str], with_up: bool = False) -> None:
    subprocess.run(["porta", "compile", *flags, "-o", "../plan.bin"], check=True)
    commands = {
        "bare": [TRUE],
        "bubblewrap": bubblewrap(*extra),
        "porta-exec": ["porta-exec", "../plan.bin", "--", TRUE],
        "porta run": ["porta", "run", "-v", ".", *flags, "--", TRUE],
    }
    times = medians({**commands, **({"porta up": ["porta", "up"]} if with_up else {})}, runs)
    added = {name: taken - times["bare"] for name, taken in times.items()}
    rows = [[name, f"{times[name]:.2f}", f"{ms:.2f}", f"{ms / added['bubblewrap']:.2f}"] for name, ms in added.items()]
    print_table(["", "ms", "added", "of bubblewrap's"], rows)


def large_inputs(root: Path, runs: int) -> None:
    repositories = "for i in $(seq {0}); do git init -q r$i 2> /dev/null; done"
    cases = {
        "an empty project": ("true", 0),
        "100,000 directories, 100 at the top, and a symlink loop": (
            "for a in $(seq 100); do mkdir $a; (cd $a; mkdir $(seq 999); ln -s .. loop); done",
            0,
        ),
        "1,000 directories at the top": ("mkdir $(seq 1000)", 0),
        "10 repositories one level down": (repositories.format(10), 0),
        "100 repositories one level down": (repositories.format(100), 0),
        "100 more writable mounts": ("mkdir -p $(seq -f ../m/%g 100)", 100),
        "1,000 more writable mounts": ("mkdir -p $(seq -f ../m/%g 1000)", 1000),
    }
    rows = []
    for index, (name, (setup, mounts)) in enumerate(cases.items()):
        enter_project(root / f"large{index}")
        sh(setup)
        flags = [word for n in range(mounts) for word in ("-v", f"../m/{n + 1}")]
        subprocess.run(["porta", "compile", *flags, "-o", "../plan.bin"], check=True)
        commands = {
            "stored": ["porta-exec", "../plan.bin", "--", TRUE],
            "run": ["porta", "run", "-v", ".", *flags, "--", TRUE],
        }
        rows.append([name, *(f"{ms:.2f}" for ms in medians(commands, max(runs // 10, 5)).values())])
    print_table(["", "porta-exec, ms", "porta run, ms"], rows)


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
        pids = [str(run.pid), *Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()]
        for pid in pids:
            status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
            print(f"{status['Name'].strip()}: {status['VmRSS'].strip()} resident, {status['RssAnon'].strip()} its own")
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
        compare(arguments.runs, [], [], with_up=True)
        if arguments.quick:
            return
        print("With no network:\n")
        compare(arguments.runs, ["--no-net"], ["--unshare-net"])
        print(f"porta-exec is {(root / 'bin/porta-exec').stat().st_size:,} bytes")
        upkeep()
        print()
        large_inputs(root, arguments.runs)


if __name__ == "__main__":
    main()
