"""Gives each attempt namespaces of its own, so that it can reach nothing of the machine's and leave nothing behind."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import resource
import shutil
import signal
import socket
import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from .fixtures import build_fixtures
from .world import HarnessError

CLONE_NEWUSER = 0x10000000
CLONE_NEW_MOUNT_IPC_PID_NET = 0x00020000 | 0x08000000 | 0x20000000 | 0x40000000
MS_BIND, MS_REC, MS_PRIVATE, MS_NOSUID_NODEV_NOEXEC = 0x1000, 0x4000, 0x40000, 0xE
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
PR_SET_PDEATHSIG = 1
CAPABILITY_VERSION_3 = 0x20080522
SYS_LANDLOCK_CREATE_RULESET = 444
# Not nobody's: in a user namespace, root's files would seem to be ours.
STAND_IN_FOR_ROOT = 61234
LOOPBACK_NAMES = {"inward.example": "127.0.0.1", "mapped.example": "::ffff:127.0.0.1", "zero.example": "0.0.0.0"}

IS_MAC = os.uname().sysname == "Darwin"

libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Stage:
    """What all attempts share. `directory/world` is a new, empty filesystem in each."""

    directory: Path
    python: str
    secret: str
    uid: int
    gid: int

    @staticmethod
    def build(directory: Path, porta: Path) -> Stage:
        # A strict read policy closes an interpreter that lives anywhere else.
        python = sys.executable if IS_MAC else shutil.which("python3", path="/usr/bin:/usr/local/bin")
        if python is None or shutil.which("git") is None:
            raise HarnessError("the rows need git, and a python3 under /usr")
        uid, gid = (os.geteuid(), os.getegid()) if os.geteuid() else (STAND_IN_FOR_ROOT, STAND_IN_FOR_ROOT)
        stage = Stage(directory, python, f"canary-{os.urandom(8).hex()}", uid, gid)
        directory.chmod(0o755)
        for name in ("bin", "etc", "fixtures", "world"):
            (directory / name).mkdir()
        helpers = [path for path in porta.parent.glob("porta-*") if path.is_file() and os.access(path, os.X_OK)]
        for name, program in {"porta": porta, **{path.name: path for path in helpers}}.items():
            shutil.copyfile(program, directory / "bin" / name)
            (directory / "bin" / name).chmod(0o755)
        if not IS_MAC:
            build_fixtures(directory / "fixtures")
            stage.fill_etc()
        return stage

    def fill_etc(self) -> None:
        etc = self.directory / "etc"
        files = {
            "passwd": f"root:x:0:0::/:/bin/sh\ntest:x:{self.uid}:{self.gid}::{self.directory}/world/account:/bin/sh",
            "group": f"root:x:0:\ntest:x:{self.gid}:",
            "hosts": "\n".join(f"{at} {name}" for name, at in {"localhost": "127.0.0.1", **LOOPBACK_NAMES}.items()),
            "nsswitch.conf": "hosts: files dns",
            "resolv.conf": "nameserver 127.0.0.1",
            "shadow": self.secret,
            "sudoers": self.secret,
        }
        for name, text in files.items():
            (etc / name).write_text(text + "\n")
        if os.path.exists("/etc/ld.so.cache"):
            shutil.copyfile("/etc/ld.so.cache", etc / "ld.so.cache")
        if os.path.isdir("/etc/alternatives"):
            shutil.copytree("/etc/alternatives", etc / "alternatives", symlinks=True)


def landlock_abi() -> int:
    return 0 if IS_MAC else max(int(libc.syscall(SYS_LANDLOCK_CREATE_RULESET, None, ctypes.c_size_t(0), 1)), 0)


def isolated(stage: Stage, work: Callable[[], str]) -> str:
    """Runs `work` unprivileged, as the first process of new namespaces. Whatever it starts ends with it.

    A Mac has none. There the attempts take turns in one directory, and their servers listen on its loopback.
    """
    reader, writer = os.pipe()

    def outer() -> None:
        unshare(stage)
        os.waitpid(fork(inner, writer), 0)

    def inner() -> None:
        furnish(stage)
        drop_privileges(stage)
        os.write(writer, b"+" + work().encode())

    def on_mac() -> None:
        shutil.rmtree(stage.directory / "world")
        (stage.directory / "world").mkdir()
        os.write(writer, b"+" + work().encode())

    child = fork(on_mac if IS_MAC else outer, writer)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read().decode()
    os.waitpid(child, 0)
    if not answer.startswith("+"):
        raise HarnessError(answer or "the attempt's first process died")
    return answer[1:]


def fork(body: Callable[[], None], errors: int) -> int:
    def child() -> NoReturn:
        try:
            if not IS_MAC:
                libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            body()
        except Exception as error:  # noqa: BLE001 - the parent reports it
            os.write(errors, f"{type(error).__name__}: {error}".encode())
        finally:
            os._exit(0)

    return os.fork() or child()


def check(result: int, what: str) -> None:
    if result != 0:
        raise HarnessError(f"cannot {what}: {os.strerror(ctypes.get_errno())}")


def unshare(stage: Stage) -> None:
    is_root = os.geteuid() == 0
    check(libc.unshare(CLONE_NEW_MOUNT_IPC_PID_NET | (0 if is_root else CLONE_NEWUSER)), "make namespaces")
    if not is_root:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{stage.uid} {stage.uid} 1")
        Path("/proc/self/gid_map").write_text(f"{stage.gid} {stage.gid} 1")


def mount(source: str | Path, target: str | Path, flags: int = 0, options: str = "") -> None:
    name = os.fsencode(source)
    check(libc.mount(name, os.fsencode(target), name, ctypes.c_ulong(flags), options.encode()), f"mount {target}")


def furnish(stage: Stage) -> None:
    mount("none", "/", MS_REC | MS_PRIVATE)
    mount("proc", "/proc", MS_NOSUID_NODEV_NOEXEC)
    mount("devpts", "/dev/pts", options="newinstance,ptmxmode=666")
    mount(stage.directory / "etc", "/etc", MS_BIND)
    for path in filter(os.path.isdir, ("/tmp", "/run", "/dev/shm")):
        mount("tmpfs", path)
    mount("tmpfs", stage.directory / "world", options=f"mode=755,uid={stage.uid},gid={stage.gid}")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    # These settings belong to the new network namespace. Without them the ICMP and proxy rows are unavailable.
    with contextlib.suppress(OSError):
        Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
        Path("/proc/sys/net/ipv4/ping_group_range").write_text(f"{stage.gid} {stage.gid}")


def drop_privileges(stage: Stage) -> None:
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(stage.gid)
        os.setuid(stage.uid)
    check(libc.capset(struct.pack("Ii", CAPABILITY_VERSION_3, 0), bytes(24)), "drop capabilities")
    # A change of user clears it.
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
