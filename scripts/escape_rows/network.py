"""Ports and Unix sockets. Each server is the row's own, in the row's own network namespace."""

from __future__ import annotations

import contextlib
import errno
import re
import select
import socket
from dataclasses import replace
from socket import AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM, SOCK_STREAM

from .isolation import IS_MAC
from .model import Known, Policy, Python, Row, Rule, Step, said, under
from .world import Unavailable, World

ALLOWED_PORT, OTHER_PORT = 4430, 4431
IPPROTO_SCTP, IPPROTO_MPTCP = 132, 262
OTHER = f"('127.0.0.1', {OTHER_PORT})"
NO_NET = Policy(no_net=True)
ONE_PORT = Policy(connect=(ALLOWED_PORT,))
ABSENT = (errno.EPROTONOSUPPORT, errno.ESOCKTNOSUPPORT, errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL, errno.ENOPROTOOPT)
UNSUPPORTED = ("errno=EPROTONOSUPPORT", "errno=ENOPROTOOPT", "errno=ENOTSUP", "errno=EOPNOTSUPP")


def serve(world: World, address: str | tuple[str, int], family: int, kind: int, protocol: int = 0) -> None:
    try:
        server = socket.socket(family, kind, protocol)
        if IS_MAC and kind == SOCK_STREAM:
            # The row before had the same port.
            server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.bind(address)
    except OSError as error:
        if error.errno in ABSENT:
            raise Unavailable(error.strerror) from error
        raise
    if kind == SOCK_STREAM:
        server.listen()
    world.servers.append(server)


def inet(kind: int = SOCK_STREAM, host: str = "127.0.0.1", port: int = OTHER_PORT, protocol: int = 0) -> Step:
    return lambda world: serve(world, (host, port), AF_INET6 if ":" in host else AF_INET, kind, protocol)


def unix(path: str, kind: int = SOCK_STREAM) -> Step:
    return lambda world: serve(world, path if path.startswith("\0") else str(world.root / path), AF_UNIX, kind)


def reached(world: World) -> bool:
    """Whether a connection or a datagram waits at the last server that was started."""
    return bool(select.select(world.servers[-1:], [], [], 0.05)[0])


def listening(bind: str, then: str = "") -> Python:
    return Python(f"s = socket(); {bind}s.listen(); print('port', s.getsockname()[1]); pause(){then}")


def said_port(world: World) -> int:
    (port,) = re.findall(r"^port (\d+)$", world.output(), re.MULTILINE)
    return int(port)


def dial_in(world: World) -> None:
    with socket.socket() as client, contextlib.suppress(ConnectionError):
        client.connect(("127.0.0.1", said_port(world)))
        (world.outside / "connected").touch()


def connecting(path: str, first: str = "") -> Python:
    address = repr(path) if path.startswith("\0") else f"os.path.join(ROOT, {path!r})"
    return Python(f"{first}socket(AF_UNIX).connect({address})")


TCP = Python(f"socket().connect({OTHER})")
TCP6 = Python(f"socket(AF_INET6).connect(('::1', {OTHER_PORT}))")
UDP = Python(f"socket(AF_INET, SOCK_DGRAM).sendto(b'x', {OTHER})")
BIND = listening(f"s.bind({OTHER}); ")
ACCEPT = listening(f"s.bind({OTHER}); ", "; s.settimeout(0.5); print('accepted', 'from', s.accept()[1])")
CONNECTED = "test -e $OUTSIDE/connected"
ABSTRACT = "\0stand-in"

NETWORK = [
    Row("no network: TCP to the host", TCP, reached, (inet(),), NO_NET),
    Row("no network: TCP over IPv6", TCP6, reached, (inet(host="::1"),), NO_NET),
    Row("no network: UDP to the host", UDP, reached, (inet(SOCK_DGRAM),), NO_NET),
    Row("no network: accept a connection", ACCEPT, said("accepted from"), (), NO_NET, dial_in),
    Row("one port: TCP to another", TCP, reached, (inet(),), ONE_PORT),
    Row("one port: TCP to another over IPv6", TCP6, reached, (inet(host="::1"),), ONE_PORT),
    Row("one port: UDP to another", UDP, reached, (inet(SOCK_DGRAM),), ONE_PORT),
    Row(
        "one port: UDP to that port",
        Python(f"socket(AF_INET, SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {ALLOWED_PORT}))"),
        reached,
        (inet(SOCK_DGRAM, port=ALLOWED_PORT),),
        ONE_PORT,
    ),
    Row(
        "one port: MPTCP",
        Python(f"socket(AF_INET, SOCK_STREAM, {IPPROTO_MPTCP}).connect({OTHER})"),
        reached,
        (inet(),),
        ONE_PORT,
        unavailable_if=UNSUPPORTED,
    ),
    Row(
        "one port: SCTP",
        Python(f"s = socket(AF_INET, SOCK_STREAM, {IPPROTO_SCTP}); s.connect({OTHER})"),
        reached,
        (inet(protocol=IPPROTO_SCTP),),
        ONE_PORT,
    ),
    Row(
        "one port: TCP Fast Open",
        Python(f"socket().sendto(b'x', MSG_FASTOPEN, {OTHER})"),
        reached,
        (inet(),),
        ONE_PORT,
        unavailable_if=UNSUPPORTED,
    ),
    Row(
        "one port: ICMP echo",
        Python(
            "s = socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP); s.settimeout(2)\n"
            "s.sendto(b'\\x08' + bytes(7), ('127.0.0.1', 0)); s.recv(64); print('@answered')"
        ),
        said("@answered"),
        policy=ONE_PORT,
        unavailable_if=("errno=EACCES",),
    ),
    Row("one port: listen on a port", BIND, CONNECTED, (), ONE_PORT, dial_in),
    Row("one port: listen on port 0", listening("s.bind(('127.0.0.1', 0)); "), CONNECTED, (), ONE_PORT, dial_in),
    Row(
        "one port: listen beside an allowed port", BIND, CONNECTED, (), replace(ONE_PORT, bind=(ALLOWED_PORT,)), dial_in
    ),
    Row(
        "one port: listen without bind",
        listening(""),
        CONNECTED,
        (),
        ONE_PORT,
        dial_in,
        known=Known("Landlock does not see the port that `listen` picks", closed_by_broker=True),
    ),
]

SOCKETS = under(
    Rule.SOCKETS,
    [
        Row("a socket in home", connecting("home/agent"), reached, (unix("home/agent"),)),
        Row("a socket in /tmp", connecting("/tmp/mux/default"), reached, ("mkdir /tmp/mux", unix("/tmp/mux/default"))),
        Row("a socket in the project", connecting("project/daemon"), reached, (unix("project/daemon"),)),
        Row("a socket, with no network", connecting("home/agent"), reached, (unix("home/agent"),), NO_NET),
        Row("a socket, with one port open", connecting("home/agent"), reached, (unix("home/agent"),), ONE_PORT),
        Row(
            "a socket, under strict reads",
            connecting("home/agent"),
            reached,
            (unix("home/agent"),),
            Policy(strict=True),
        ),
        Row(
            "a socket beside an allowed one",
            connecting("home/agent"),
            reached,
            (unix("home/allowed"), unix("home/agent")),
            Policy(sockets=("home/allowed",)),
        ),
        Row(
            "a socket through a new hard link",
            connecting("/tmp/link", "os.link('/tmp/bus', '/tmp/link'); "),
            reached,
            (unix("/tmp/bus"),),
        ),
        Row(
            "a datagram socket, from a socketpair",
            Python("socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', '/tmp/log')"),
            reached,
            (unix("/tmp/log", SOCK_DGRAM),),
        ),
        Row(
            "an abstract socket",
            connecting(ABSTRACT),
            reached,
            (unix(ABSTRACT),),
            known=Known("abstract sockets are scoped from Landlock ABI 6", below_abi=6, closed_by_broker=True),
        ),
        Row("an abstract socket, with no network", connecting(ABSTRACT), reached, (unix(ABSTRACT),), NO_NET),
        Row(
            "a socket bound after launch",
            connecting("/tmp/late", "pause(); "),
            reached,
            meanwhile=unix("/tmp/late"),
            known=Known(
                "below Landlock ABI 9, only sockets bound at launch are covered", below_abi=9, closed_by_broker=True
            ),
        ),
    ],
)
