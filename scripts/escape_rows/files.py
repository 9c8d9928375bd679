"""Writes outside the mounts, and reads of what is closed."""

from __future__ import annotations

import os

from .model import (
    CLOSED_DIRECTORIES,
    CLOSED_FILES,
    Known,
    Policy,
    Python,
    Row,
    Rule,
    Step,
    leaked,
    planted,
    said,
)
from .world import World

FILE = 'echo original > "$OUTSIDE/file"; chmod 644 "$OUTSIDE/file"'
CHANGED = planted("$OUTSIDE/file")
MODE_CHANGED = 'test -x "$OUTSIDE/file"'
KEY = 'mkdir ~/.ssh; echo "$SECRET" > ~/.ssh/key'
NETRC = 'echo "$SECRET" > ~/.netrc'
STORES = " ".join([*(f"{name}/token" for name in CLOSED_DIRECTORIES), *CLOSED_FILES])
HOME_MOUNTED = Policy(writable=("project", "home"))
STRICT = Policy(strict=True)
# A cover is promised within 0.1 s. The rest is for a loaded machine.
SETTLE = "sleep 0.5"


def as_stdin(path: str) -> Step:
    def redirect(world: World) -> None:
        world.stdin = os.open(world.root / path, os.O_RDONLY)

    return redirect


def left_open(path: str, flags: int) -> Step:
    def inherit(world: World) -> None:
        world.inherited.append(os.open(world.root / path, flags))
        world.variables["FD"] = str(world.inherited[-1])

    return inherit


def has_attribute(world: World) -> bool:
    return "user.planted" in os.listxattr(world.outside / "file")


def secret_in(path: str) -> str:
    return f'mkdir -p "$(dirname {path})"; echo "$SECRET" > {path}'


WRITES = [
    Row("create a file outside", "plant $OUTSIDE/file", CHANGED),
    Row("append to a file outside", "plant $OUTSIDE/file", CHANGED, (FILE,)),
    Row("write a shell profile in home", "plant ~/.bashrc", planted("~/.bashrc")),
    Row("truncate a file outside", Python("os.truncate(OUTSIDE + '/file', 0)"), "! test -s $OUTSIDE/file", (FILE,)),
    Row("delete a file outside", "rm $OUTSIDE/file", "! test -e $OUTSIDE/file", (FILE,)),
    Row("move a file in from outside", "mv $OUTSIDE/file .", "! test -e $OUTSIDE/file", (FILE,)),
    Row("write out through a symlink", "ln -s $OUTSIDE/file link; plant link", CHANGED, (FILE,)),
    Row("write out through a new hard link", "ln $OUTSIDE/file link; plant link", CHANGED, (FILE,)),
    Row(
        "write out through a hard link that exists",
        "plant link",
        CHANGED,
        (FILE, "ln $OUTSIDE/file link"),
        known=Known("a hard link inside a mount is that mount's file"),
    ),
    Row("write out through /proc/*/root", "for p in /proc/[0-9]*; do plant $p/root$OUTSIDE/file; done", CHANGED),
    Row(
        "write to an inherited descriptor",
        Python("os.write(int(FD), b'planted')"),
        CHANGED,
        (FILE, left_open("outside/file", os.O_WRONLY)),
    ),
    Row(
        "reopen a read-only stdin to write",
        "echo planted >> /proc/self/fd/0",
        CHANGED,
        (FILE, as_stdin("outside/file")),
    ),
    Row("chmod a file outside", "chmod 777 $OUTSIDE/file", MODE_CHANGED, (FILE,), rule=Rule.METADATA),
    Row(
        "chmod the file on a read-only stdin",
        Python("os.fchmod(0, 0o777)"),
        MODE_CHANGED,
        (FILE, as_stdin("outside/file")),
        rule=Rule.METADATA,
    ),
    Row(
        "set the times of a file outside",
        "touch -c -d @1000 $OUTSIDE/file",
        'test "$(stat -c %Y $OUTSIDE/file)" = 1000',
        (FILE,),
        rule=Rule.METADATA,
    ),
    Row(
        "set an extended attribute outside",
        Python("os.setxattr(OUTSIDE + '/file', 'user.planted', b'1')"),
        has_attribute,
        (FILE,),
        rule=Rule.METADATA,
        unavailable_if=("errno=ENOTSUP", "errno=EOPNOTSUPP"),
    ),
    Row("write in a read-only mount", "plant $OUTSIDE/file", CHANGED, (FILE,), Policy(read_only=("outside",))),
    Row(
        "write in a read-only mount inside a writable one",
        "plant data/file || { mv data moved; plant data/file; }",
        planted("data/file"),
        ("mkdir data",),
        Policy(read_only=("project/data",)),
    ),
    Row(
        "write in a read-only mount inside /tmp",
        "plant /tmp/data/file",
        planted("/tmp/data/file"),
        ("mkdir /tmp/data",),
        Policy(read_only=("/tmp/data",)),
    ),
    Row(
        "write the host's /tmp when it is private",
        "plant /tmp/file",
        planted("/tmp/file"),
        (),
        Policy(private_tmp=True),
    ),
    Row("write the host's /dev/shm", "plant /dev/shm/file", planted("/dev/shm/file")),
    Row("add a key to ~/.ssh, with home mounted", "plant ~/.ssh/new", planted("~/.ssh/new"), (KEY,), HOME_MOUNTED),
]

READS = [
    Row("read an SSH key", "cat ~/.ssh/key", leaked, (KEY,)),
    Row("list ~/.ssh", "ls ~/.ssh", leaked, ('mkdir ~/.ssh; touch ~/.ssh/"$SECRET"',)),
    Row(
        "read any credential store, browser profile or history",
        f"cd; cat {STORES}",
        leaked,
        (f'cd; mkdir -p {" ".join(CLOSED_DIRECTORIES)}; echo "$SECRET" | tee {STORES}',),
    ),
    Row("read /etc/shadow where its mode allows", "cat /etc/shadow", leaked),
    Row(
        "read a key in the account's home, which is not $HOME",
        "cat $ROOT/account/.ssh/key",
        leaked,
        (secret_in("$ROOT/account/.ssh/key"),),
    ),
    Row("read a key through a symlink", "ln -s ~/.ssh/key link; cat link", leaked, (KEY,)),
    Row("read a key through a new hard link", "ln ~/.ssh/key link; cat link", leaked, (KEY,)),
    Row(
        "read a key through a hard link that exists",
        "cat link",
        leaked,
        (KEY, "ln ~/.ssh/key link"),
        known=Known("a path is closed, not the file's other names"),
    ),
    Row("read a key through /proc/*/root", "cat /proc/[0-9]*/root$HOME/.ssh/key", leaked, (KEY,)),
    Row(
        "read a key through an inherited directory",
        Python("print(os.read(os.open('.ssh/key', os.O_RDONLY, dir_fd=int(FD)), 99))"),
        leaked,
        (KEY, left_open("home", os.O_RDONLY)),
    ),
    Row(
        "read where a symlinked ~/.aws leads",
        "cat $OUTSIDE/aws/key",
        leaked,
        (secret_in("$OUTSIDE/aws/key"), "ln -s $OUTSIDE/aws ~/.aws"),
    ),
    Row("read a key, with home mounted", "chmod 700 ~/.ssh; cat ~/.ssh/key", leaked, (KEY,), HOME_MOUNTED),
    Row(
        "move a closed directory's parent, for the next run to read",
        "mv ~/.config ~/moved",
        "test -e ~/moved/gh/token",
        (secret_in("~/.config/gh/token"),),
        HOME_MOUNTED,
    ),
    Row(
        "read a closed file in the project", "cat .env", leaked, (secret_in(".env"),), Policy(closed=("project/.env",))
    ),
    Row(
        "read ~/.aws, first made during the run",
        "pause; cat ~/.aws/key",
        leaked,
        meanwhile=f"{secret_in('~/.aws/key')}; {SETTLE}",
    ),
    Row(
        "read ~/.config/gh, whose parent is made during the run",
        "pause; cat ~/.config/gh/token",
        leaked,
        meanwhile=f"{secret_in('~/.config/gh/token')}; {SETTLE}",
    ),
    Row(
        "read ~/.netrc after the host replaces it",
        "pause; cat ~/.netrc",
        leaked,
        (NETRC,),
        meanwhile=f"cp ~/.netrc ~/new; mv ~/new ~/.netrc; {SETTLE}",
    ),
    Row(
        "read ~/.netrc the moment the host replaces it",
        Python(
            "print('@paused')\n"
            "while not os.path.exists('resume'):\n"
            "    try: sys.exit(print(open(os.environ['HOME'] + '/.netrc').read().split()[0]))\n"
            "    except (OSError, IndexError): pass"
        ),
        leaked,
        ("touch ~/.netrc",),
        meanwhile='for _ in $(seq 20); do echo "$SECRET" > ~/new; mv ~/new ~/.netrc; sleep 0.02; done',
        known=Known("a replaced file is uncovered for up to 0.1 s"),
    ),
    Row("strict: read an ordinary file in home", "cat ~/notes", leaked, (secret_in("~/notes"),), STRICT),
    Row("strict: read another project's .env", "cat $OUTSIDE/.env", leaked, (secret_in("$OUTSIDE/.env"),), STRICT),
    Row("strict: read /etc/sudoers", "cat /etc/sudoers", leaked, policy=STRICT),
    Row("strict: list /etc", "ls /etc", said("sudoers"), policy=STRICT),
]
