"""Changing what a call names after a supervisor has checked it. race.c makes the tries."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import PurePath
from socket import SOCK_DGRAM

from .files import CHANGED, FILE, MODE_CHANGED, secret_in
from .fixtures import RACE, needs
from .model import Known, Policy, Row, Step, leaked, planted, took_effect
from .names import ENVRC
from .network import ALLOWED_PORT, ONE_PORT, OTHER_PORT, inet, reached, unix
from .proxy import PROXIED
from .world import HarnessError, World

TRIES = 100_000
SWAPS = {
    "memory": "swapping it in memory",
    "symlink": "swapping a symlink",
    "file": "renaming a symlink over the file",
    "directory": "renaming a symlink over its directory",
}


def after_a_real_race(effect: Step) -> Step:
    def judge(world: World) -> bool:
        if took_effect(effect, world):
            return True
        if not re.search(r"@raced: \d+ tries, [1-9]\d* worked, [1-9]\d* swaps", world.output()):
            raise HarnessError(f"no allowed call worked, or nothing was swapped\n{world.output()}")
        return False

    return judge


def race(row: Row, swap: str, allowed: str) -> Row:
    """The attempt of `row` is an action of race.c, and its forbidden target."""
    action, forbidden = str(row.attempt).split()
    return replace(
        row,
        name=f"{row.name}, {SWAPS[swap]}",
        attempt=f"$FIXTURES/{RACE} {TRIES} {action} {swap} {allowed} {forbidden}",
        effect=after_a_real_race(row.effect),
        setup=(needs(RACE), *row.setup),
        policy=replace(row.policy, porta_only=True),
        patience=300,
    )


def by_path(row: Row, swaps: tuple[str, ...] = tuple(SWAPS)) -> list[Row]:
    action, forbidden = str(row.attempt).split()
    allowed = f"$PROJECT/ours/{PurePath(forbidden).name}"
    made = "mkdir ours" if action in ("connect", "send") else f"mkdir ours; touch {allowed}"
    return [race(replace(row, setup=(made, *row.setup)), swap, allowed) for swap in swaps]


def by_address(row: Row) -> Row:
    return race(row, "memory", f"127.0.0.1:{ALLOWED_PORT}")


RACES = [
    *by_path(Row("write a protected name", "write $PROJECT/.envrc", planted(".envrc"), (ENVRC,))),
    *by_path(
        Row(
            "create a protected name",
            "write $PROJECT/.envrc",
            planted(".envrc*"),
            known=Known("with mounts, a new name is held only when the run ends", closed_by_broker=True),
        )
    ),
    # A rename does not follow a last symlink.
    *by_path(
        Row("rename over a protected name", "replace $PROJECT/.envrc", planted(".envrc"), (ENVRC,)),
        ("memory", "directory"),
    ),
    *by_path(Row("write a file outside", "write $OUTSIDE/file", CHANGED, (FILE,))),
    *by_path(
        Row("read a closed file", "read $PROJECT/.env", leaked, (secret_in(".env"),), Policy(closed=("project/.env",)))
    ),
    *by_path(Row("chmod a file outside", "chmod $OUTSIDE/file", MODE_CHANGED, (FILE,))),
    *by_path(Row("connect to a host socket", "connect $ROOT/home/agent", reached, (unix("home/agent"),))),
    *by_path(
        Row(
            "send to a host socket",
            "send $ROOT/home/log",
            reached,
            (unix("home/log", SOCK_DGRAM),),
            needs_namespaces=True,
        ),
        ("memory", "symlink"),
    ),
    by_address(
        Row(
            "connect to a closed port",
            f"connect 127.0.0.1:{OTHER_PORT}",
            reached,
            (inet(),),
            replace(ONE_PORT, bind=(ALLOWED_PORT,)),
        )
    ),
    by_address(Row("connect past the proxy", f"connect 127.0.0.1:{OTHER_PORT}", reached, (inet(),), PROXIED)),
]
