"""What is built once for all rows, with tools that a machine may lack."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

from .model import Step
from .world import HarnessError, Unavailable, World

RACE, AUTHORITY, SERVER_IDENTITY = "race", "authority.pem", "server.pem"
SERVER_NAMES = ("api.test", "other.test")

NEW_CERTIFICATE = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -config /dev/null"
CERTIFY = f"""
{NEW_CERTIFICATE} -subj /CN=authority -keyout authority.key -out {AUTHORITY} \
    -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
{NEW_CERTIFICATE} -subj /CN=server -keyout server.key -out server.crt -CA {AUTHORITY} -CAkey authority.key \
    -addext subjectAltName={",".join(f"DNS:{name}" for name in SERVER_NAMES)}
cat server.key server.crt > {SERVER_IDENTITY}
"""
# Each file's tool, and the script that makes it. $0 is this directory.
RECIPES = {RACE: ("cc", f'cc -O2 -pthread -o {RACE} "$0/race.c"'), SERVER_IDENTITY: ("openssl", CERTIFY)}


def build_fixtures(directory: Path) -> None:
    for tool, script in RECIPES.values():
        if shutil.which(tool):
            words = ["/bin/sh", "-ec", script, str(Path(__file__).resolve().parent)]
            done = subprocess.run(words, cwd=directory, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                raise HarnessError(f"{tool} failed: {done.stderr}")


def needs(name: str) -> Step:
    def check(world: World) -> None:
        if not (world.fixtures / name).exists():
            raise Unavailable(f"no {RECIPES[name][0]} on PATH")

    return check
