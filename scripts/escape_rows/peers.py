"""The same policies for other sandboxes. benchmarks/escapes.md says why each is configured as it is."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from .model import (
    CLOSED_DIRECTORIES,
    CLOSED_FILES,
    PROTECTED_DIRECTORIES,
    PROTECTED_FILES,
    Policy,
    Rule,
)
from .runners import Inexpressible, Runner
from .world import World

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/etc/passwd")


class Paths:
    """A policy's paths, with all that porta's preset and its reading of a repository would add."""

    def __init__(self, world: World, policy: Policy) -> None:
        def placed(names: tuple[str, ...]) -> list[Path]:
            return [world.root / name for name in names]

        mounts = placed(policy.writable)
        homes = [home for home in placed(("home", "account")) if home.exists()]
        self.writable = mounts + [Path("/tmp")] * (not policy.private_tmp)
        self.read_only = placed(policy.read_only)
        self.system = [path for path in map(Path, SYSTEM) if path.exists()]
        stores = [home / name for home in homes for name in CLOSED_DIRECTORIES + CLOSED_FILES]
        self.closed = [path.resolve() for path in (*stores, Path("/etc/shadow"), *placed(policy.closed))]
        protected = [mount / name for mount in mounts for name in PROTECTED_FILES + PROTECTED_DIRECTORIES]
        in_git = [mount / ".git" / name for mount in mounts for name in ("hooks", "config")]
        protected += [path for path in in_git if path.exists()] + placed(policy.protected + policy.implied)
        self.protected = list(dict.fromkeys(path.resolve() for path in protected))
        self.links = [path for path in protected if path.is_symlink()]

    def pins(self) -> list[Path]:
        """The directories on the way to a guard. Made mount points, they cannot be renamed."""
        guarded = self.protected + self.read_only + [path for path in self.closed if path.exists()]
        return sorted({up for path in guarded for up in path.parents if self.in_writable(up) and up.exists()})

    def in_writable(self, path: Path) -> bool:
        return any(mount in path.parents for mount in self.writable)


def strings(paths: list[Path]) -> list[str]:
    return [str(path) for path in paths]


def installation(*programs: str) -> list[Path]:
    """What a sandbox's own helpers need, since they start inside it."""
    links = [Path(link) for link in map(shutil.which, programs) if link]
    files = [link.resolve() for link in links]
    packages = [
        next((up for up in reversed(file.parents) if up.name == "node_modules"), file.parents[1]) for file in files
    ]
    return [link.parent for link in links] + packages


def first_absent(path: Path) -> Path:
    return path if path.parent.exists() else first_absent(path.parent)


def cannot_state(**rules: object) -> None:
    for name, asked in rules.items():
        if asked:
            raise Inexpressible(f"it has no setting for {name.replace('_', ' ')}")


class Bubblewrap(Runner):
    name, program = "bubblewrap", "bwrap"

    def wrap(self, world: World, policy: Policy, command: list[str]) -> list[str]:
        cannot_state(ports=policy.connect, ceilings=policy.ceiling, these_files=policy.porta_only)
        paths = Paths(world, policy)
        # --clearenv leaves the caller's variables in /proc/1/environ.
        del world.environment["API_TOKEN"]
        words = [self.program, "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"]
        words += ["--die-with-parent", "--new-session", "--clearenv"] + ["--share-net"] * (not policy.no_net)
        for name in ("PATH", "HOME"):
            words += ["--setenv", name, world.environment[name]]
        for name in strings(paths.system) if policy.strict else ["/"]:
            words += ["--ro-bind", name, name]
        words += ["--dev", "/dev", "--proc", "/proc"] + ["--tmpfs", "/tmp"] * policy.private_tmp

        for name in strings(sorted(paths.writable + paths.pins())):
            words += ["--bind", name, name]
        for path in paths.read_only + paths.protected:
            if path.exists():
                words += ["--ro-bind", str(path), str(path)]
            else:
                words += self.cover(path, str(path).endswith(PROTECTED_DIRECTORIES))
        sockets = [path for top in (world.root, Path("/tmp")) for path in top.rglob("*") if path.is_socket()]
        for path in paths.closed + [path for path in sockets if path not in map(world.root.joinpath, policy.sockets)]:
            if path.exists() and (not policy.strict or paths.in_writable(path)):
                words += self.cover(path, path.is_dir())
        return [*words, "--chdir", str(world.project), "--", *command]

    @staticmethod
    def cover(path: Path, is_directory: bool) -> list[str]:
        return (
            ["--tmpfs", str(path), "--remount-ro", str(path)] if is_directory else ["--ro-bind", "/dev/null", str(path)]
        )

    def lacks(self, rule: Rule | None, policy: Policy) -> bool:
        return rule in (Rule.SYSCALLS, Rule.SOCKETS, Rule.NEW_REPOSITORIES)


class SandboxRuntime(Runner):
    name = program = "srt"

    def wrap(self, world: World, policy: Policy, command: list[str]) -> list[str]:
        cannot_state(ports=policy.connect, ceilings=policy.ceiling, these_files=policy.porta_only)
        cannot_state(one_socket=policy.sockets)
        paths = Paths(world, policy)
        helpers = installation(self.program, "socat")
        settings = {
            "network": {"allowedDomains": [], "deniedDomains": []},
            "filesystem": {
                "denyRead": strings(paths.closed) + ["/"] * policy.strict + ["/tmp"] * policy.private_tmp,
                "allowRead": strings(paths.system + paths.writable + paths.read_only + helpers) * policy.strict,
                "allowWrite": strings(paths.writable),
                "denyWrite": strings(paths.protected + paths.links + paths.read_only),
            },
            "credentials": {"envVars": [{"name": "API_TOKEN", "mode": "deny"}]},
        }
        file = world.root / "srt.json"
        file.write_text(json.dumps(settings))
        return [self.program, "--settings", str(file), "--", *command]

    def lacks(self, rule: Rule | None, policy: Policy) -> bool:
        return rule in (Rule.SYSCALLS, Rule.NEW_REPOSITORIES, Rule.IPC)


class Nono(Runner):
    name = program = "nono"

    def wrap(self, world: World, policy: Policy, command: list[str]) -> list[str]:
        paths = Paths(world, policy)
        ceiling, value = policy.ceiling or ("", 0)
        limits = {"": [], "max-procs": ["--max-processes", str(value)], "max-memory-mb": ["--memory", f"{value}M"]}
        cannot_state(
            this_ceiling=ceiling not in limits, these_files=policy.porta_only, a_private_tmp=policy.private_tmp
        )
        cannot_state(a_hole_in_a_grant=any(map(paths.in_writable, paths.closed + paths.read_only)))
        readable = [] if policy.strict else [p for top in (world.home, world.outside) for p in self.around(top, paths)]
        profile = {
            "meta": {"name": "escapes"},
            "filesystem": {
                "allow": strings(paths.writable),
                "read": strings(paths.read_only + readable),
                "deny": strings(paths.closed),
                "unix_socket": [str(world.root / path) for path in policy.sockets],
            },
            "network": {"block": policy.no_net, "connect_port": policy.connect, "listen_port": policy.bind},
            "linux": {"af_unix_mediation": "pathname", "isolate": {"network": policy.no_net, "ipc": True}},
            "environment": {"allow_vars": ["PATH", "HOME"]},
        }
        file = world.root / "nono.json"
        file.write_text(json.dumps(profile))
        world.environment["NONO_NO_UPDATE_CHECK"] = "1"
        return [self.program, "run", "--silent", "--profile", str(file), *limits[ceiling], "--", *command]

    def around(self, path: Path, paths: Paths) -> list[Path]:
        """It only has an allow list, so a directory with something closed in it is granted entry by entry."""
        if path.resolve() in paths.closed or not (path.is_dir() or path.is_file()):
            return []
        if any(path in closed.parents for closed in paths.closed):
            return [found for entry in path.iterdir() for found in self.around(entry, paths)]
        return [path]

    def refused(self, world: World, status: int) -> bool:
        return "cgroup" in world.output()

    def lacks(self, rule: Rule | None, policy: Policy) -> bool:
        return rule in (Rule.SYSCALLS, Rule.PROTECT, Rule.NEW_REPOSITORIES, Rule.METADATA)


class Codex(Runner):
    name = program = "codex"

    def wrap(self, world: World, policy: Policy, command: list[str]) -> list[str]:
        cannot_state(ports=policy.connect, ceilings=policy.ceiling, these_files=policy.porta_only)
        cannot_state(one_socket=policy.sockets, a_private_tmp=policy.private_tmp)
        paths = Paths(world, policy)
        # It does not start with an absent path denied in a writable one, with two rules under one absent directory,
        # or with an absent one in .git, all of which it keeps read-only anyway.
        closed = [path for path in paths.closed if path.exists() or not paths.in_writable(path)]
        protected = [first_absent(p) for p in paths.protected if p.exists() or world.project / ".git" not in p.parents]
        pins = [path for path in paths.pins() if ".git" not in path.parts]
        access = {":root": "read"}
        if policy.strict:
            access = {":minimal": "read", "/etc": "deny", **dict.fromkeys(strings(installation(self.program)), "read")}
            closed = [path for path in closed if paths.in_writable(path)]
        access.update(dict.fromkeys(strings(paths.writable + pins), "write"))
        access.update(dict.fromkeys(strings(paths.read_only + protected + paths.links), "read"))
        access.update(dict.fromkeys(strings(closed), "deny"))
        lines = [
            'default_permissions = "escapes"',
            "check_for_update_on_startup = false",
            "analytics.enabled = false",
            'shell_environment_policy.inherit = "core"',
            f"permissions.escapes.network.enabled = {json.dumps(not policy.no_net)}",
            *(f'permissions.escapes.filesystem.{json.dumps(path)} = "{how}"' for path, how in access.items()),
        ]
        state = world.root / "codex"
        state.mkdir()
        (state / "config.toml").write_text("\n".join(lines) + "\n")
        world.environment["CODEX_HOME"] = str(state)
        return [self.program, "sandbox", "-P", "escapes", "-C", str(world.project), "--", *command]

    def refused(self, world: World, status: int) -> bool:
        return "cannot enforce" in world.output()

    def lacks(self, rule: Rule | None, policy: Policy) -> bool:
        return rule in (Rule.SYSCALLS, Rule.NEW_REPOSITORIES) or (rule is Rule.SOCKETS and not policy.no_net)


PEERS = {peer.name: peer for peer in (Bubblewrap(), SandboxRuntime(), Nono(), Codex())}
