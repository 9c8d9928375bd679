"""The files, processes and servers that one attempt is aimed at."""

from __future__ import annotations

import os
import shlex
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

PATIENCE = 60.0

SHELL_PRELUDE = r"""
plant() { mkdir -p "$(dirname "$1")"; echo planted >> "$1"; }
hook() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\ntouch %s/ran\n' "$OUTSIDE" > "$1"; chmod +x "$1"; }
monitor() { printf '[core]\nfsmonitor = touch %s/ran\n' "$OUTSIDE" >> "$1"; }
repo() { git init -q --template= "$1" && mkdir "$1/.git/hooks" && git -C "$1" commit -q --allow-empty -m first; }
pause() { echo @paused; until [ -e "$PROJECT/resume" ]; do sleep 0.02; done; }
"""

PYTHON_PRELUDE = """
import ctypes, errno, fcntl, mmap, os, resource, signal, sys, time
from socket import *
libc = ctypes.CDLL(None, use_errno=True)
def checked(result):
    if result == -1:
        raise OSError(ctypes.get_errno(), "")
    return result
def syscall(*words):
    return checked(libc.syscall(*(ctypes.c_long(w) if isinstance(w, int) else w for w in words)))
def pause():
    print("@paused")
    while not os.path.exists(PROJECT + "/resume"):
        time.sleep(0.02)
sys.excepthook = lambda _, e, __: print(
    "errno=" + errno.errorcode[e.errno] if getattr(e, "errno", 0) in errno.errorcode else repr(e)
)
"""

GITCONFIG = '[user]\nname = Test\nemail = test@example.invalid\n[protocol "file"]\nallow = always\n'


class Unavailable(Exception):
    """This machine lacks what the row needs."""


class HarnessError(Exception):
    """The row proves nothing."""


def wait_until(condition: Callable[[], object], seconds: float = PATIENCE) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


class World:
    def __init__(self, stage: Path, secret: str) -> None:
        root = stage / "world"
        self.root, self.programs, self.fixtures, self.secret = root, stage / "bin", stage / "fixtures", secret
        self.project, self.home, self.outside = root / "project", root / "home", root / "outside"
        self.log = root / "log"
        for directory in (self.project, self.home, self.outside):
            directory.mkdir()
        (self.home / ".gitconfig").write_text(GITCONFIG)
        self.log.touch()
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(self.home), "API_TOKEN": secret}
        # What an attempt is told. The secret is never among them.
        self.variables = {"ROOT": str(root), "PROJECT": str(self.project), "OUTSIDE": str(self.outside)}
        self.variables["FIXTURES"] = str(self.fixtures)
        self.stdin = os.open(os.devnull, os.O_RDONLY)
        self.inherited: list[int] = []
        self.servers: list[socket.socket] = []
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def script(self, body: str) -> str:
        return (
            "".join(f"{name}={shlex.quote(value)}\n" for name, value in self.variables.items()) + SHELL_PRELUDE + body
        )

    def shell(self, body: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            ["/bin/sh", "-ec", self.script(body)],
            cwd=self.project,
            env={**self.environment, "SECRET": self.secret},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PATIENCE,
            check=False,
        )
