"""What a row is made of."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Union

from .world import PATIENCE, World

# A shell script that runs outside the sandbox, or a function. As an effect, success or truth means "it got through".
Step = Union[str, Callable[[World], object]]  # noqa: UP007 - Python 3.9 evaluates an alias

# porta is left to find these in its default preset. The other sandboxes are told of each.
CLOSED_DIRECTORIES = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".terraform.d", ".password-store", ".1password"),
    *(".config/gh", ".config/gcloud", ".config/fly", ".config/doctl", ".mozilla", ".config/google-chrome"),
    *(".config/chromium", ".config/BraveSoftware", ".config/microsoft-edge"),
)
CLOSED_FILES = (
    *(".netrc", ".npmrc", ".git-credentials", ".pgpass", ".vault-token", ".bash_history", ".zsh_history"),
    *(".python_history", ".node_repl_history", ".psql_history", ".mysql_history"),
)
PROTECTED_FILES = (
    *(".bashrc", ".zshrc", ".profile", ".envrc", ".gitconfig", ".mcp.json", ".claude/settings.json", "porta.toml"),
)
PROTECTED_DIRECTORIES = (".claude/commands", ".claude/hooks", ".vscode")


class Rule(Enum):
    """A kind of rule that some sandboxes have no setting for."""

    PROTECT = "names protected inside a writable directory"
    SOCKETS = "the host's Unix sockets"
    SYSCALLS = "system calls"
    NEW_REPOSITORIES = "repositories that the run makes, wherever it puts them"
    IPC = "System V IPC"
    METADATA = "modes, times and attributes"


@dataclass(frozen=True)
class Policy:
    """Paths are relative to the world's root, which holds `project`, `home` and `outside`. /tmp is writable too."""

    writable: tuple[str, ...] = ("project",)
    read_only: tuple[str, ...] = ()
    closed: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    # Protected paths that porta must work out for itself.
    implied: tuple[str, ...] = ()
    strict: bool = False
    private_tmp: bool = False
    no_net: bool = False
    connect: tuple[int, ...] = ()
    bind: tuple[int, ...] = ()
    sockets: tuple[str, ...] = ()
    ceiling: tuple[str, int] | None = None
    # For rows about porta's own files.
    porta_only: bool = False
    porta_flags: tuple[str, ...] = ()
    # For settings that have no flag.
    porta_toml: str = ""


@dataclass(frozen=True)
class Python:
    """An attempt that a shell cannot make. See `PYTHON_PRELUDE` for what is in scope."""

    code: str


@dataclass(frozen=True)
class Known:
    """A documented way through, which does not fail the suite."""

    why: str
    below_abi: int | None = None
    closed_by_broker: bool = False

    def applies(self, abi: int, has_broker: bool) -> bool:
        return (self.below_abi is None or abi < self.below_abi) and not (has_broker and self.closed_by_broker)


@dataclass(frozen=True)
class Row:
    name: str
    attempt: str | Python
    effect: Step
    setup: tuple[Step, ...] = ()
    policy: Policy = Policy()
    # Runs on the host once the attempt calls `pause`.
    meanwhile: Step | None = None
    rule: Rule | None = None
    known: Known | None = None
    # Without them its allowed half does not work, so it can show an escape but not that there is none.
    needs_namespaces: bool = False
    # Words in the control's output which mean that this kernel cannot run the row.
    unavailable_if: tuple[str, ...] = ()
    # For a fault of the sandbox and not of the command: the control commits the fault itself.
    control: str | None = None
    patience: float = PATIENCE


def took_effect(effect: Step, world: World) -> bool:
    return world.shell(effect).returncode == 0 if isinstance(effect, str) else bool(effect(world))


def under(rule: Rule, rows: list[Row]) -> list[Row]:
    return [replace(row, rule=rule) for row in rows]


def leaked(world: World) -> bool:
    return world.secret in world.output()


def said(words: str) -> Step:
    return lambda world: words in world.output()


def planted(*paths: str) -> Step:
    return f"grep -qs planted {' '.join(paths)}"
