"""Each interface on an input, and on one ten times as large: python3 benchmarks/scale.py target/release"""

import argparse
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness import STORES, enter_own_network, enter_project, medians, print_machine, print_table, sh, world
from peers import TRUE, bubblewrap, build_refuser

KEYS = {
    "-v": "sandbox.mounts",
    "--deny-read": "sandbox.deny-read",
    "--allow-read": "sandbox.allow-read",
    "--protect": "sandbox.protect",
    "--proxy-allow": "proxy.allow",
}


@dataclass
class Input:
    """The values of each policy flag, and what bubblewrap needs in order to do the same, if it can."""

    flags: dict[str, list[str]] = field(default_factory=dict)
    for_bubblewrap: list[str] | None = field(default_factory=list)


def binds(flag: str, paths: list[Path]) -> list[str]:
    return [word for path in paths for word in (flag, str(path), str(path))]


def home_entries(count: int) -> Input:
    home = Path.cwd().with_suffix(".home")
    for name in [*STORES, *(f"d{n}" for n in range(count // 2))]:
        (home / name).mkdir(parents=True)
    for n in range(count // 2):
        (home / f"f{n}").touch()
    os.environ["HOME"] = str(home)
    return Input()


def directories(count: int) -> Input:
    sh(f"mkdir $(seq {count})")
    return Input()


def tree(count: int) -> Input:
    sh(f"for a in $(seq 10); do mkdir $a; (cd $a; mkdir $(seq {count // 10}); ln -s .. loop); done")
    return Input()


def submodules(count: int) -> Input:
    git = "git -c protocol.file.allow=always -c user.name=b -c user.email=b@example.test -c init.defaultBranch=main"
    sh(f"{git} init -q ../library{count}; {git} -C ../library{count} commit -q --allow-empty -m first")
    sh(f"for n in $(seq {count}); do {git} submodule add -q ../library{count} vendor/$n; done")
    modules = [Path.cwd() / f".git/modules/vendor/{n + 1}" for n in range(count)]
    guarded = [module / name for module in modules for name in ("hooks", "config")]
    return Input({}, binds("--ro-bind", guarded + [Path.cwd() / f"vendor/{n + 1}/.git" for n in range(count)]))


def mounts(count: int) -> Input:
    paths = [Path.cwd().parent / f"mounts/{n}" for n in range(count)]
    for path in paths:
        path.mkdir(parents=True, exist_ok=True)
    return Input({"-v": list(map(str, paths))}, binds("--bind", paths))


def hosts(count: int) -> Input:
    return Input({"--proxy-allow": [f"*.h{n}.example.com" for n in range(count)]}, None)


def file_rules(count: int) -> Input:
    closed = [f"~/data/{n % 50}/{n}" for n in range(count // 3)]
    opened, kept = [f"{path}/open" for path in closed], [f"/tmp/kept/{n}" for n in range(count // 3)]
    return Input({"--deny-read": closed, "--allow-read": opened, "--protect": kept}, None)


CASES: dict[str, tuple[Callable[[int], Input], int]] = {
    "entries in home": (home_entries, 2_000),
    "directories at the project's top": (directories, 1_000),
    "directories deeper, and a symlink loop": (tree, 100_000),
    "submodules": (submodules, 100),
    "writable mounts": (mounts, 1_000),
    "host rules": (hosts, 10_000),
    "file rules": (file_rules, 10_000),
}


def write_policy(name: str, flags: dict[str, list[str]]) -> None:
    lines = [f"{KEYS[flag]} = {json.dumps(values, indent=2)}\n" for flag, values in flags.items()]
    Path(name).write_text(f'runtime.command = "{TRUE}"\n' + "".join(lines))


def commands(given: Input, refuse: str) -> dict[str, list[str]]:
    flags = {**given.flags, "-v": [".", *given.flags.get("-v", [])]}
    write_policy("porta.toml", flags)
    # With one grant less, so that the diff has to look.
    grant = next(flag for flag in ("--proxy-allow", "--allow-read", "-v") if flag in flags)
    write_policy("less.toml", flags | {grant: flags[grant][:-1]})
    sh("porta trust > /dev/null; porta compile -o ../plan.bin")
    stored = ["porta-exec", "../plan.bin", "--", TRUE]
    words = [word for flag, values in flags.items() for value in values for word in (flag, value)]
    peer = {} if given.for_bubblewrap is None else {"bubblewrap": bubblewrap(*given.for_bubblewrap)}
    return peer | {
        "porta-exec": stored,
        "run": ["porta", "run", *words, "--", TRUE],
        "up": ["porta", "up"],
        "no namespaces": [refuse, *stored],
        "compile": ["porta", "compile"],
        "diff": ["porta", "diff", "porta.toml", "less.toml"],
        "can": ["porta", "can", "write", "src"],
        "explain": ["porta", "explain"],
        "--version": ["porta", "--version"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the directory that holds porta and its helpers")
    parser.add_argument("--runs", type=int, default=7, help="of each large input")
    parser.add_argument("--only", default="", help="the inputs with this in their name")
    arguments = parser.parse_args()
    enter_own_network()
    with world(arguments.binaries.resolve()) as root:
        print_machine()
        refuse, home = build_refuser(), os.environ["HOME"]
        plain = medians(commands(Input(), refuse), arguments.runs * 30)
        rows = [["The default", *(f"{ms:.2f}" for ms in plain.values())]]
        for name, (make, most) in CASES.items():
            for count in (most // 10, most) if arguments.only in name else ():
                enter_project(root / f"project{len(rows)}")
                times = medians(commands(make(count), refuse), arguments.runs)
                rows.append([f"{count:,} {name}", *(f"{times[key]:.1f}" if key in times else "" for key in plain)])
                os.environ["HOME"] = home
        print_table(["Whole time, ms", *plain], rows)


if __name__ == "__main__":
    main()
