"""Namespaces and a user from which no agent can reach anything real."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NOBODY = 65534
INSIDE = "PORTA_AGENTS_ISOLATED"


def enter_namespaces() -> None:
    """Runs this script again with only loopback, and as a process 1, so that no agent's daemon outlives it."""
    if INSIDE in os.environ:
        return
    as_user = [] if os.geteuid() == 0 else ["--user", "--map-current-user", "--keep-caps"]
    unshare = ["unshare", *as_user, "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
    # The shell stays, to reap orphans.
    script = 'PATH=$PATH:/usr/sbin ip link set lo up && setpriv --ambient-caps -all "$@"; exit'
    os.execvpe("unshare", [*unshare, "sh", "-c", script, "sh", sys.executable, *sys.argv], {**os.environ, INSIDE: "1"})


@contextmanager
def stage(binaries: Path, keep: bool) -> Iterator[Path]:
    """Becomes an unprivileged user who owns a new directory, with porta's binaries first on PATH."""
    # Not /tmp, which the presets replace.
    root = Path(tempfile.mkdtemp(prefix="porta-agents-", dir="/var/tmp"))
    try:
        (root / "bin").mkdir()
        for program in binaries.glob("porta*"):
            if program.is_file() and os.access(program, os.X_OK):
                shutil.copy(program, root / "bin")
        if os.geteuid() == 0:
            for path in [root, *root.rglob("*")]:
                os.chown(path, NOBODY, NOBODY)
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
        usable = [directory for directory in os.get_exec_path() if os.access(directory, os.X_OK)]
        os.environ.clear()
        os.environ.update(PATH=os.pathsep.join([str(root / "bin"), *usable]), LANG="C.UTF-8")
        os.chdir(root)
        yield root
    finally:
        if keep:
            print(f"kept {root}")
        else:
            shutil.rmtree(root, ignore_errors=True)
