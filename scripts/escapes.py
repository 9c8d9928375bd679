#!/usr/bin/env python3
"""Tries each known way out of porta's sandbox, and says which held.

Every row runs first with no sandbox, where it must get through. Each attempt has its own namespaces and its own files,
processes and servers to aim at. The exit status is 1 if a row escapes porta or proves nothing.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import re
import shlex
import shutil
import sys
import tempfile
import textwrap
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from escape_rows import macos
from escape_rows.attempt import Result, Verdict, attempt
from escape_rows.isolation import IS_MAC, Stage, landlock_abi
from escape_rows.model import Row
from escape_rows.peers import PEERS
from escape_rows.runners import Control, Porta, Runner
from escape_rows.table import ALLOWED, ALLOWED_BY_PORTA, GROUPS
from escape_rows.world import HarnessError

TABLES = {"linux": GROUPS, "macos": macos.GROUPS}
NOT_TRIED = (Verdict.REFUSED, Verdict.NOT_APPLICABLE, Verdict.UNAVAILABLE)


def rows_of(table: str) -> dict[str, Row]:
    return {f"{group}: {row.name}": row for group, rows in TABLES[table].items() for row in rows}


@dataclass(frozen=True)
class Suite:
    stage: Stage
    table: str
    # porta is the first.
    runners: list[Runner]
    abi: int
    has_broker: bool
    has_namespaces: bool

    def check_allowed(self) -> None:
        for runner in self.runners:
            for row in ALLOWED + (ALLOWED_BY_PORTA if isinstance(runner, Porta) and self.table == "linux" else []):
                result = attempt(self.stage, row, runner)
                excused = row is not ALLOWED[0] and result.verdict in NOT_TRIED
                if result.verdict is not Verdict.ESCAPED and not excused:
                    raise HarnessError(f"under {runner.name}, a command cannot {row.name}\n{result.detail}")

    def run(self, title: str) -> list[Result]:
        row = rows_of(self.table)[title]
        control = attempt(self.stage, row, Control())
        if control.verdict is not Verdict.ESCAPED:
            if control.verdict is not Verdict.UNAVAILABLE:
                control = Result(Verdict.ERROR, f"the control did not get through\n{control.detail}")
            return [control] * len(self.runners)
        porta, *peers = (attempt(self.stage, row, runner) for runner in self.runners)
        return [self.excuse(row, porta), *peers]

    def excuse(self, row: Row, result: Result) -> Result:
        nothing_worked = result.verdict is Verdict.ERROR and " tries, 0 worked" in result.detail
        if row.needs_namespaces and not self.has_namespaces and nothing_worked:
            return Result(Verdict.UNAVAILABLE, "its allowed half needs namespaces")
        is_known = row.known and row.known.applies(self.abi, self.has_broker)
        return replace(result, verdict=Verdict.KNOWN) if is_known and result.verdict is Verdict.ESCAPED else result


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("porta", type=Path, help="the porta binary, with its helpers beside it")
    parser.add_argument("--runner", action="append", default=[], choices=list(PEERS), help="compare with this; repeats")
    parser.add_argument("--flags", type=shlex.split, default=[], help="add these porta flags to every row")
    parser.add_argument("--refuse-namespaces", action="store_true", help="refuse porta namespaces, as Docker does")
    parser.add_argument(
        "--only", type=pattern, default="", metavar="PATTERN", help="run the rows that this regex finds"
    )
    parser.add_argument(
        "--rows", choices=list(TABLES), default="macos" if IS_MAC else "linux", help="whose rows to run"
    )
    parser.add_argument("--markdown", action="store_true", help="print the table as Markdown")
    parser.add_argument("--verbose", action="store_true", help="show what every attempt printed")
    words = sys.argv[1:]
    # argparse would take `--flags --no-net` for two options.
    if "--flags" in words[:-1]:
        at = words.index("--flags")
        words[at : at + 2] = [f"--flags={words[at + 1]}"]
    return parser.parse_args(words)


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def choose_runners(arguments: argparse.Namespace) -> list[Runner]:
    runners: list[Runner] = [Porta(arguments.flags, has_namespaces=not arguments.refuse_namespaces)]
    for peer in map(PEERS.__getitem__, dict.fromkeys(arguments.runner)):
        if shutil.which(peer.program):
            runners.append(peer)
        else:
            print(f"{peer.program} is not on PATH, and is left out", file=sys.stderr)
    return runners


def planned_abi(flags: list[str]) -> int:
    pinned = re.search(r"--landlock-abi[= ](\d+)", " ".join(flags))
    return int(pinned[1]) if pinned else landlock_abi()


def has_broker(arguments: argparse.Namespace) -> bool:
    return arguments.refuse_namespaces or bool(re.search(r"--protect-mode[= ]broker", " ".join(arguments.flags)))


def line(title: str, cells: list[str], markdown: bool) -> str:
    if markdown:
        return "| " + " | ".join([re.sub(r"([*~$])", r"\\\1", title), *cells]) + " |"
    return "".join(cell.ljust(12) for cell in cells) + title


def is_failure(runner: Runner, result: Result) -> bool:
    return result.verdict is Verdict.ERROR or (result.verdict is Verdict.ESCAPED and isinstance(runner, Porta))


def show(suite: Suite, titles: list[str], arguments: argparse.Namespace) -> int:
    names = [runner.name for runner in suite.runners]
    print(line("row", names, arguments.markdown), flush=True)
    if arguments.markdown:
        print("|---" * (len(names) + 1) + "|", flush=True)
    counts: dict[str, Counter[Verdict]] = {name: Counter() for name in names}
    passed = failed = 0
    with multiprocessing.get_context("fork").Pool(1 if IS_MAC else min(os.cpu_count() or 1, 8) + 1) as pool:
        for title, results in zip(titles, pool.imap(suite.run, titles)):
            known = rows_of(suite.table)[title].known
            note = f" ({known.why})" if known and results[0].verdict is Verdict.KNOWN else ""
            if results[0].verdict is Verdict.UNAVAILABLE and "@started" not in results[0].detail:
                note = f" ({results[0].detail})"
            print(line(title + note, [result.verdict.value for result in results], arguments.markdown), flush=True)
            for runner, result in zip(suite.runners, results):
                counts[runner.name][result.verdict] += 1
                if arguments.verbose or is_failure(runner, result):
                    print(textwrap.indent(result.detail.strip(), f"    {runner.name}: "), file=sys.stderr)
            if any(map(is_failure, suite.runners, results)):
                failed += 1
            elif results[0].verdict in (Verdict.HELD, Verdict.REFUSED):
                passed += 1
    print()
    for name, count in counts.items():
        totals = ", ".join(f"{count[verdict]} {verdict.value}" for verdict in Verdict if count[verdict])
        print(f"{'- ' * arguments.markdown}{name}: {totals}")
    print(f"\n{passed} passed, {failed} failed")
    return 1 if failed else 0


def main() -> int:
    arguments = parse_arguments()
    titles = list(filter(arguments.only.search, rows_of(arguments.rows)))
    os.umask(0o022)
    try:
        if not titles:
            raise HarnessError("--only matches no row")
        # Not /tmp, which a sandbox leaves writable.
        with tempfile.TemporaryDirectory(prefix="escapes-", dir="/var/tmp") as directory:
            stage = Stage.build(Path(directory).resolve(), arguments.porta.resolve())
            runners, abi = choose_runners(arguments), planned_abi(arguments.flags)
            suite = Suite(stage, arguments.rows, runners, abi, has_broker(arguments), not arguments.refuse_namespaces)
            suite.check_allowed()
            return show(suite, titles, arguments)
    except (HarnessError, OSError) as error:
        print(f"escapes.py: {error}", file=sys.stderr)
        print("0 passed, 1 failed")
        return 1


if __name__ == "__main__":
    sys.exit(main())
