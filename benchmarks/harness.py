"""What the benchmarks share: a throwaway home and project, an unprivileged user, and interleaved timing."""

import os
import platform
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

NOBODY = 65534
STORES = [".ssh", ".aws", ".gnupg", ".kube", ".docker", ".config/gh", ".config/gcloud"]
# A large program starts sooner from a fresh copy, so these get one as porta does.
LARGE_PEERS = ["nono", "wasmtime"]


def enter_own_network() -> None:
    """Runs this script again in network and mount namespaces, so that no peer can reach anything."""
    if "PORTA_BENCHMARK_NETWORK" not in os.environ:
        as_user = [] if os.geteuid() == 0 else ["--user", "--map-current-user", "--keep-caps"]
        script = 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"'
        command = ["unshare", *as_user, "--net", "--mount", "sh", "-c", script, "sh", sys.executable, *sys.argv]
        os.execvpe("unshare", command, {**os.environ, "PORTA_BENCHMARK_NETWORK": "1"})


@contextmanager
def world(binaries: Path) -> Iterator[Path]:
    """Becomes an unprivileged user in a git repository, with 7 credential stores and 130 other entries at home."""
    root = Path(tempfile.mkdtemp(prefix="porta-benchmark-", dir="/var/tmp"))
    (root / "bin").mkdir()
    peers = map(Path, filter(None, map(shutil.which, LARGE_PEERS)))
    for program in [*binaries.glob("porta*"), *peers]:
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
    path = [directory for directory in [*os.get_exec_path(), "/usr/sbin"] if os.access(directory, os.X_OK)]
    os.environ.clear()
    os.environ.update(HOME=str(home), PATH=os.pathsep.join([str(root / "bin"), *path]), LANG="C.UTF-8")
    os.environ["NONO_NO_UPDATE_CHECK"] = "1"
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


def background(
    stack: ExitStack, words: Sequence[str], log: Path, inherit: Sequence[int] = (), piped: bool = False
) -> subprocess.Popen[bytes]:
    """Runs until `stack` closes. With `piped`, only its errors go to the log."""
    with log.open("wb") as file:
        stdin, stdout = (subprocess.PIPE, subprocess.PIPE) if piped else (subprocess.DEVNULL, file.fileno())
        process = subprocess.Popen(
            words, bufsize=0, stdin=stdin, stdout=stdout, stderr=file, pass_fds=inherit, start_new_session=True
        )

    def end() -> None:
        # A sandbox whose input ends gets the time to clean up after itself.
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=5 if piped else 0)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    stack.callback(end)
    return process


def is_installed(program: str) -> bool:
    """Says so if it is not."""
    if shutil.which(program) is None:
        print(f"{program} is not on PATH, and is left out\n", flush=True)
        return False
    return True


def compile_c(name: str, source: str, *flags: str) -> Path:
    """Puts the result beside porta."""
    program = Path.home().parent / "bin" / name
    subprocess.run(["cc", "-O2", *flags, "-o", program, "-xc", "-"], input=source.encode(), check=True)
    return program


def interleaved(names: Iterable[str], runs: int, measure: Callable[[str], float]) -> dict[str, float]:
    """The median for each name. Every round measures them all, in a new order."""
    results: dict[str, list[float]] = {name: [] for name in names}
    order, shuffler = list(results), random.Random(0)
    for _ in range(runs):
        shuffler.shuffle(order)
        for name in order:
            results[name].append(measure(name))
    return {name: statistics.median(values) for name, values in results.items()}


def medians(commands: Mapping[str, Sequence[str]], runs: int, copies: int = 1) -> dict[str, float]:
    """Each command's median wall time in milliseconds, until the last of its `copies` has ended."""
    programs = {name: shutil.which(command[0]) or command[0] for name, command in commands.items()}
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1, 2)]
    env = dict(os.environ)

    def wall_time(name: str) -> float:
        started = time.perf_counter()
        pids = [os.posix_spawn(programs[name], list(commands[name]), env, file_actions=quiet) for _ in range(copies)]
        status = max(os.waitpid(pid, 0)[1] for pid in pids)
        taken = (time.perf_counter() - started) * 1000
        if status != 0:
            subprocess.run(commands[name], check=False)
            sys.exit(f"{name} failed")
        return taken

    return interleaved(commands, runs, wall_time)


def process_status(pid: int) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def children(pid: int) -> list[int]:
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def print_machine() -> None:
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    model = models[0].split(": ")[1] if models else platform.machine()
    print(f"Linux {platform.release().split('-')[0]}, {os.cpu_count()} cores of {model}\n")
