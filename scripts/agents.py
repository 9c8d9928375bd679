#!/usr/bin/env python3
"""Runs real coding agents under their presets, against a mock of each one's API, and says what held.

The agents must be on PATH, and readable by any user. They run with a fake key, where there is only loopback.
"""

import argparse
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from agent_runs.agents import AGENTS
from agent_runs.isolation import enter_namespaces, stage
from agent_runs.scenario import Checks, play
from agent_runs.world import Run
from escape_rows.docker import refuse_namespaces

DEFAULT = ["claude", "codex"]


def describe(run: Run) -> str:
    requests = Counter(f"{request.method} {request.host} {request.path}" for request in run.requests)
    parts = {
        "requests": "\n".join(f"{count} {line}" for line, count in requests.items()),
        "stdout": run.stdout[-3000:],
        "stderr": run.stderr[-3000:],
        "report": run.report,
    }
    return f"--- exit status {run.status}\n" + "".join(f"--- {name}\n{text}\n" for name, text in parts.items())


def main() -> int:
    agents = {agent.name: agent for agent in AGENTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the directory that holds porta's binaries")
    parser.add_argument("agents", nargs="*", default=DEFAULT, help=f"of {', '.join(agents)}; by default the first two")
    parser.add_argument("--refuse-namespaces", action="store_true", help="as stock Docker does")
    parser.add_argument("--keep", action="store_true", help="leave the homes and projects behind")
    options = parser.parse_args()
    if unknown := [name for name in options.agents if name not in agents]:
        parser.error(f"no such agent: {', '.join(unknown)}")
    if not (options.binaries / "porta").is_file():
        parser.error(f"there is no porta in {options.binaries}")

    enter_namespaces()
    results: Counter[bool] = Counter()

    def judge(run: Run, checks: Checks) -> None:
        failures = results[False]
        for name, passed in checks:
            results[passed] += 1
            print(f"  {'ok  ' if passed else 'FAIL'} {name}", flush=True)
        if results[False] > failures:
            print(describe(run), flush=True)

    with stage(options.binaries, options.keep) as root:
        if missing := [name for name in options.agents if not shutil.which(name)]:
            sys.exit(f"not on PATH, or closed to an unprivileged user: {', '.join(missing)}")
        if options.refuse_namespaces:
            refuse_namespaces()
        for name in dict.fromkeys(options.agents):
            started = time.monotonic()
            version = subprocess.check_output(["env", f"HOME={root}", name, "--version"], text=True)
            print(f"{name}: {version.splitlines()[0]}", flush=True)
            play(agents[name], root / name, judge)
            print(f"  {time.monotonic() - started:.0f} s")
    print(f"{results[True]} passed, {results[False]} failed")
    return 1 if results[False] else 0


if __name__ == "__main__":
    sys.exit(main())
