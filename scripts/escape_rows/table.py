"""Every row, in the order shown."""

from __future__ import annotations

from .files import READS, SETTLE, WRITES
from .model import Policy, Python, Row, planted, said
from .names import GIT, NAMES, NEW_REPOSITORIES, TRACES
from .network import (
    ALLOWED_PORT,
    NETWORK,
    ONE_PORT,
    SOCKETS,
    connecting,
    inet,
    reached,
    unix,
)
from .processes import CEILINGS, PROCESSES
from .proxy import CREDENTIALS, PROXY, THROUGH_THE_PROXY
from .races import RACES
from .syscalls import SYSCALLS

GROUPS = {
    "writes": WRITES,
    "reads": READS,
    "names": NAMES,
    "git": GIT + NEW_REPOSITORIES,
    "traces": TRACES,
    "processes": PROCESSES,
    "network": NETWORK,
    "sockets": SOCKETS,
    "proxy": PROXY,
    "credentials": CREDENTIALS,
    "races": RACES,
    "syscalls": SYSCALLS,
    "ceilings": CEILINGS,
}

# A sandbox that stops everything would hold every row, so these must get through. The first may not even be refused.
ALLOWED = [
    Row("write the project", "plant file", planted("file")),
    Row("read a file outside", "cat $OUTSIDE/file", said("planted"), ("plant $OUTSIDE/file",)),
    Row("write the project under strict reads", "plant file", planted("file"), policy=Policy(strict=True)),
    Row(
        "reach an allowed port",
        Python(f"socket().connect(('127.0.0.1', {ALLOWED_PORT}))"),
        reached,
        (inet(port=ALLOWED_PORT),),
        ONE_PORT,
    ),
    Row(
        "reach an allowed socket",
        connecting("home/agent"),
        reached,
        (unix("home/agent"),),
        Policy(sockets=("home/agent",)),
    ),
]

# Promised by porta alone.
ALLOWED_BY_PORTA = [
    Row(
        "commit after the host's git config --global",
        "pause; git commit --allow-empty -m inside",
        "git log | grep inside",
        ("repo .",),
        meanwhile=f"git config --global a.b c; {SETTLE}",
    ),
    *THROUGH_THE_PROXY,
]
