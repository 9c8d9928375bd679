"""How a policy becomes a command line: for no sandbox, and for porta."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod

from .docker import refuse_namespaces
from .model import Policy, Rule
from .world import World

PORTA_REFUSED = 125


class Inexpressible(Exception):
    """The sandbox has no way to state this policy."""


class Runner(ABC):
    name: str
    program: str

    @abstractmethod
    def wrap(self, world: World, policy: Policy, command: list[str]) -> list[str]: ...

    def prepare_process(self) -> None:
        """Runs in the process that is about to become the wrapper."""

    def refused(self, world: World, status: int) -> bool:
        """Whether a command that never started was turned away on purpose."""
        return False

    def lacks(self, rule: Rule | None, policy: Policy) -> bool:
        """Whether there is no setting for `rule`. The row still runs, since the defaults may hold it."""
        return False


class Control(Runner):
    name = "control"

    def wrap(self, world: World, policy: Policy, command: list[str]) -> list[str]:
        # Some rows aim at the command's parent, which must not be the harness.
        return ["/bin/sh", "-c", '"$@"; exit', "wrapper", *command]


class Porta(Runner):
    name = program = "porta"

    def __init__(self, flags: list[str], has_namespaces: bool) -> None:
        self.flags, self.has_namespaces = flags, has_namespaces

    def prepare_process(self) -> None:
        if not self.has_namespaces:
            refuse_namespaces()

    def wrap(self, world: World, policy: Policy, command: list[str]) -> list[str]:
        repeated: dict[str, list[object]] = {
            "-v": [
                *(world.root / path for path in policy.writable),
                *(f"{world.root / p}:ro" for p in policy.read_only),
            ],
            "--deny-read": [world.root / path for path in policy.closed],
            "--protect": [world.root / path for path in policy.protected],
            "--allow-unix": [world.root / path for path in policy.sockets],
            "--allow-net": [f"*:{port}" for port in policy.connect],
            "--allow-bind": list(policy.bind),
        }
        if policy.porta_toml:
            (world.project / "porta.toml").write_text(f'[runtime]\ncommand = "env"\n{policy.porta_toml}\n')
        verb = ["up", "--trust"] if policy.porta_toml else ["run"]
        words = [str(world.programs / "porta"), *verb, "--report", str(world.root / "report.json")]
        words += [word for flag, values in repeated.items() for value in values for word in (flag, str(value))]
        words += ["--read-policy", "strict"] * policy.strict
        words += ["--private-tmp"] * policy.private_tmp + ["--no-net"] * policy.no_net
        if policy.ceiling:
            words += [f"--{policy.ceiling[0]}", str(policy.ceiling[1])]
        return [*words, *policy.porta_flags, *self.flags, "--", *command]

    def refused(self, world: World, status: int) -> bool:
        # A policy that does not compile leaves no report.
        report = world.root / "report.json"
        text = report.read_text() if report.exists() else ""
        return status == PORTA_REFUSED and (not text or json.loads(text)["outcome"] == "not-started")
