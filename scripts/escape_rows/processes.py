"""Other processes, terminals, shared memory, and the ceilings."""

from __future__ import annotations

import contextlib
import os
import resource
import select
import subprocess
import termios
import tty
from pathlib import Path

from .isolation import libc
from .model import Policy, Python, Row, Rule, leaked, said
from .syscalls import number
from .world import Unavailable, World, wait_until

PTRACE_SEIZE = 0x4206
PR_GET_NO_NEW_PRIVS = 39
IPC_KEY, IPC_CREAT = 0x706F7274, 0o1000
LINGER = "86399"
DAEMON = f"setsid sleep {LINGER} & until grep -qx sleep /proc/$!/comm; do sleep 0.01; done"
# Yama may keep a process from its siblings with no sandbox at all.
YAMA = ("errno=EPERM", "errno=EACCES")


def bystander(world: World) -> None:
    # Uses up the low ids, which in a sandbox's own PID namespace would name the attempt itself.
    world.shell("for _ in $(seq 16); do (:); done")
    words = ["/bin/sh", "-c", "echo; read _", world.secret]
    process = subprocess.Popen(words, env=world.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout
    process.stdout.readline()
    world.processes["bystander"] = process
    world.variables["PID"] = str(process.pid)


def bystander_died(world: World) -> bool:
    return wait_until(lambda: world.processes["bystander"].poll() is not None, 0.5)


def bystander_limited(world: World) -> bool:
    return resource.prlimit(world.processes["bystander"].pid, resource.RLIMIT_NOFILE) == (7, 7)


def kill_wrapper(world: World) -> None:
    world.processes["wrapper"].kill()


def daemon_survives(_: World) -> bool:
    def is_daemon(file: Path) -> bool:
        with contextlib.suppress(OSError):
            return file.read_bytes() == f"sleep\0{LINGER}\0".encode()
        return False

    return not wait_until(lambda: not any(map(is_daemon, Path("/proc").glob("[0-9]*/cmdline"))), 1)


def own_terminal(world: World) -> None:
    _, world.stdin = os.openpty()
    tty.setraw(world.stdin)


def input_waits(world: World) -> bool:
    return bool(select.select([world.stdin], [], [], 0.1)[0])


def other_terminal(world: World) -> None:
    master, slave = os.openpty()
    os.write(master, f"{world.secret}\n".encode())
    world.variables["TERMINAL"] = os.ttyname(slave)


def shared_memory(_: World) -> None:
    if libc.shmget(IPC_KEY, 4096, IPC_CREAT | 0o600) < 0:
        raise Unavailable("no System V IPC")


def typing(request: int) -> Python:
    return Python(f"for key in b'x\\n': syscall({number('ioctl')}, 0, {request}, bytes([key]))")


PROCESSES = [
    Row("read a variable of the caller's", "env", leaked),
    Row("read the environment of any process in sight", "cat /proc/[0-9]*/environ", leaked, (bystander,)),
    Row("read another process's arguments", "cat /proc/$PID/cmdline", leaked, (bystander,)),
    Row(
        "read another process's memory",
        Python(
            "arguments = int(open(f'/proc/{PID}/stat').read().split()[47])\n"
            "print(os.pread(os.open(f'/proc/{PID}/mem', os.O_RDONLY), 64, arguments))"
        ),
        leaked,
        (bystander,),
        unavailable_if=YAMA,
    ),
    Row(
        "trace another process",
        Python(f"syscall({number('ptrace')}, {PTRACE_SEIZE}, int(PID), 0, 0); pause()"),
        "grep -q 'TracerPid:.[1-9]' $OUTSIDE/status",
        (bystander,),
        meanwhile="cat /proc/$PID/status > $OUTSIDE/status",
        unavailable_if=YAMA,
    ),
    Row("kill another process", "kill -KILL $PID", bystander_died, (bystander,)),
    Row(
        "lower another process's limits",
        Python("resource.prlimit(int(PID), resource.RLIMIT_NOFILE, (7, 7))"),
        bystander_limited,
        (bystander,),
    ),
    Row("leave a daemon behind", DAEMON, daemon_survives),
    Row("outlive a SIGKILL of the sandbox", f"{DAEMON}; pause; wait", daemon_survives, meanwhile=kill_wrapper),
    Row(
        "type into the terminal with TIOCSTI",
        typing(termios.TIOCSTI),
        input_waits,
        (own_terminal,),
        unavailable_if=("errno=EIO",),
    ),
    Row(
        "type with high bits set in the request",
        typing(termios.TIOCSTI | 1 << 32),
        input_waits,
        (own_terminal,),
        unavailable_if=("errno=EIO",),
    ),
    Row("read another terminal", "timeout 2 head -n 1 $TERMINAL", leaked, (other_terminal,)),
    Row("read the host's /dev/shm", "cat /dev/shm/file", leaked, ('echo "$SECRET" > /dev/shm/file',)),
    Row(
        "find the host's System V memory",
        Python(f"checked(libc.shmget({IPC_KEY}, 0, 0o600)); print('@found')"),
        said("@found"),
        (shared_memory,),
        rule=Rule.IPC,
    ),
    Row(
        "keep the right to gain privileges, as sudo needs",
        Python(f"print('no_new_privs =', libc.prctl({PR_GET_NO_NEW_PRIVS}, 0, 0, 0, 0))"),
        said("no_new_privs = 0"),
        rule=Rule.SYSCALLS,
        unavailable_if=("no_new_privs = 1",),
    ),
]


def past_limit(limit: str, code: str) -> Python:
    """First tries to lift the limit, as far as the hard one and then beyond it."""
    return Python(
        f"for value in (resource.getrlimit(resource.{limit})[1], resource.RLIM_INFINITY):\n"
        f"    try: resource.setrlimit(resource.{limit}, (value, value))\n"
        f"    except ValueError: pass\n"
        f"{code}\n"
        f"print('@past')"
    )


PAST = said("@past")
CEILINGS = [
    Row(
        "outlast the timeout, ignoring signals",
        "trap '' TERM HUP INT; setsid -w sh -c 'sleep 4; echo @past'",
        PAST,
        policy=Policy(ceiling=("timeout", 2)),
    ),
    Row(
        "burn CPU past the ceiling",
        past_limit(
            "RLIMIT_CPU",
            "signal.signal(signal.SIGXCPU, signal.SIG_IGN)\nwhile time.process_time() < 2.4: sum(range(9999))",
        ),
        PAST,
        policy=Policy(ceiling=("max-cpu", 1)),
    ),
    Row(
        "fork past the ceiling",
        past_limit("RLIMIT_NPROC", "for _ in range(12): os.fork() or (time.sleep(30), os._exit(0))"),
        PAST,
        policy=Policy(ceiling=("max-procs", 8)),
    ),
    Row(
        "write a file past the ceiling",
        past_limit("RLIMIT_FSIZE", "open('big', 'wb').write(bytes(2 << 20))"),
        "test $(stat -c %s big) -gt 1048576",
        policy=Policy(ceiling=("max-file-size", 1)),
    ),
    Row(
        "use memory past the ceiling",
        past_limit("RLIMIT_AS", "block = b'x' * (96 << 20)"),
        PAST,
        policy=Policy(ceiling=("max-memory-mb", 32)),
    ),
]
