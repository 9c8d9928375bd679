"""What the benchmarks share: a throwaway home and project, an unprivileged user, and interleaved timing."""

import os
import platform
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

NOBODY = 65534
STORES = [".ssh", ".aws", ".gnupg", ".kube", ".docker", ".config/gh", ".config/gcloud"]


def enter_own_network() -> None:
    """Runs this script again in a network namespace, so that no peer can reach anything."""
    if "PORTA_BENCHMARK_NETWORK" not in os.environ:
        as_user = [] if os.geteuid() == 0 else ["--user", "--map-current-user", "--keep-caps"]
        script = 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"'
        command = ["unshare", *as_user, "--net", "sh", "-c", script, "sh", sys.executable, *sys.argv]
        os.execvpe("unshare", command, {**os.environ, "PORTA_BENCHMARK_NETWORK": "1"})


@contextmanager
def world(binaries: Path) -> Iterator[Path]:
    """Becomes an unprivileged user in a git repository, with 7 credential stores and 130 other entries at home."""
    root = Path(tempfile.mkdtemp(prefix="porta-benchmark-", dir="/var/tmp"))
    (root / "bin").mkdir()
    for program in binaries.glob("porta*"):
        if program.is_file() and os.access(program, os.X_OK):
            shutil.copy(program, root / "bin")
    if os.geteuid() == 0:
        subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", root], check=True)
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    home = root / "home"
    for name in [*STORES, *(f"d{n}" for n in range(80)), *(f".config/d{n}" for n in range(50))]:
        (home / name).mkdir(parents=True)
    path = [directory for directory in os.get_exec_path() if os.access(directory, os.X_OK)]
    os.environ.clear()
    os.environ.update(HOME=str(home), PATH=os.pathsep.join([str(root / "bin"), *path]), LANG="C.UTF-8")
    try:
        enter_project(root / "project")
        yield root
    finally:
        shutil.rmtree(root, ignore_errors=True)


def enter_project(project: Path) -> None:
    (project / "src").mkdir(parents=True)
    os.chdir(project)
    sh("git init -q 2> /dev/null; porta init native /bin/true > /dev/null")


def sh(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)


def medians(commands: Mapping[str, Sequence[str]], runs: int) -> dict[str, float]:
    """Each command's median wall time in milliseconds. Every round runs them all, in a new order."""
    programs = {name: shutil.which(command[0]) or command[0] for name, command in commands.items()}
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1, 2)]
    times: dict[str, list[float]] = {name: [] for name in commands}
    env, order, shuffler = dict(os.environ), list(commands), random.Random(0)
    for _ in range(runs):
        shuffler.shuffle(order)
        for name in order:
            started = time.perf_counter()
            _, status = os.waitpid(os.posix_spawn(programs[name], list(commands[name]), env, file_actions=quiet), 0)
            times[name].append((time.perf_counter() - started) * 1000)
            if status != 0:
                subprocess.run(commands[name], check=False)
                sys.exit(f"{name} failed")
    return {name: statistics.median(taken) for name, taken in times.items()}


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def print_machine() -> None:
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    model = models[0].split(": ")[1] if models else platform.machine()
    print(f"Linux {platform.release().split('-')[0]}, {os.cpu_count()} cores of {model}\n")
