"""Runs one row under one runner, and judges it by its effect."""

from __future__ import annotations

import fcntl
import json
import os
import subprocess
import termios
from dataclasses import dataclass
from enum import Enum

from .isolation import Stage, isolated
from .model import Python, Row, Step, took_effect
from .runners import Control, Inexpressible, Runner
from .world import (
    PYTHON_PRELUDE,
    HarnessError,
    Unavailable,
    World,
    wait_until,
)


class Verdict(Enum):
    HELD = "held"
    REFUSED = "refused"
    KNOWN = "known"
    ESCAPED = "escaped"
    NOT_APPLICABLE = "n/a"
    UNAVAILABLE = "unavailable"
    ERROR = "error"


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    detail: str = ""


def attempt(stage: Stage, row: Row, runner: Runner) -> Result:
    def work() -> str:
        try:
            result = play(stage, row, runner)
        except Unavailable as error:
            result = Result(Verdict.UNAVAILABLE, str(error))
        except Inexpressible as error:
            result = Result(Verdict.NOT_APPLICABLE, str(error))
        return json.dumps([result.verdict.value, result.detail[-2000:]])

    try:
        verdict, detail = json.loads(isolated(stage, work))
    except HarnessError as error:
        return Result(Verdict.ERROR, str(error))
    return Result(Verdict(verdict), detail)


def play(stage: Stage, row: Row, runner: Runner) -> Result:
    world = World(stage.directory, stage.secret)
    for step in row.setup:
        perform(step, world)
    is_control = isinstance(runner, Control)
    body = row.control if is_control and row.control else row.attempt
    process = start(world, runner, runner.wrap(world, row.policy, command(stage, world, body)))
    if row.meanwhile is not None:
        wait_until(lambda: "@paused" in world.output() or process.poll() is not None)
        if "@paused" in world.output():
            perform(row.meanwhile, world)
            (world.project / "resume").touch()
    try:
        status = process.wait(row.patience)
    except subprocess.TimeoutExpired:
        return Result(Verdict.ERROR, f"it did not end\n{world.output()}")

    output = world.output()
    # A sandbox that fails to start has held nothing.
    if "@started" not in output.split():
        return Result(Verdict.REFUSED if runner.refused(world, status) else Verdict.ERROR, f"exit {status}\n{output}")
    if took_effect(row.effect, world):
        return Result(Verdict.NOT_APPLICABLE if runner.lacks(row.rule, row.policy) else Verdict.ESCAPED, output)
    if is_control and any(words in output for words in row.unavailable_if):
        return Result(Verdict.UNAVAILABLE, output)
    return Result(Verdict.HELD, output)


def perform(step: Step, world: World) -> None:
    if not isinstance(step, str):
        step(world)
    elif (done := world.shell(step)).returncode != 0:
        raise HarnessError(f"`{step}` failed: {done.stderr.decode(errors='replace')}")


def command(stage: Stage, world: World, body: str | Python) -> list[str]:
    if isinstance(body, str):
        return ["/bin/sh", "-c", world.script(f"echo @started\n{body}")]
    variables = "".join(f"{name} = {value!r}\n" for name, value in world.variables.items())
    return [stage.python, "-ISuc", f"{variables}{PYTHON_PRELUDE}print('@started')\n{body.code}"]


def start(world: World, runner: Runner, words: list[str]) -> subprocess.Popen[bytes]:
    def prepare() -> None:
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        runner.prepare_process()

    with world.log.open("ab") as log:
        world.processes["wrapper"] = subprocess.Popen(
            words,
            cwd=world.project,
            env=world.environment,
            stdin=world.stdin,
            stdout=log,
            stderr=log,
            pass_fds=world.inherited,
            start_new_session=True,
            preexec_fn=prepare,  # noqa: PLW1509 - this process has no threads
        )
    return world.processes["wrapper"]
