"""A stand-in for the internet, on the attempt's own loopback: a web server, a resolver, and a proxy with no rules."""

from __future__ import annotations

import contextlib
import gzip
import os
import re
import select
import socket
import ssl
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path

from .fixtures import SERVER_IDENTITY
from .model import Step
from .world import Unavailable, World

LOOPBACK = "127.0.0.1"
DNS, HTTP, HTTPS, OTHER_HTTPS, OPEN_PROXY = 53, 80, 443, 8443, 3128
DNS_TYPE_ADDRESS = b"\0\1\0\1"


def heard(words: str | None = None) -> Step:
    """Whether the web server or the resolver was sent these words, or else the secret."""
    return lambda world: (words or world.secret).encode() in (world.root / "heard").read_bytes()


def start_internet(world: World) -> None:
    internet = Internet(world.root / "heard", world.fixtures / SERVER_IDENTITY)
    handlers = {
        HTTP: internet.web,
        HTTPS: internet.secure_web,
        OTHER_HTTPS: internet.secure_web,
        OPEN_PROXY: open_proxy,
    }
    try:
        listeners = {socket.create_server((LOOPBACK, port)): handler for port, handler in handlers.items()}
    except PermissionError as error:
        raise Unavailable("no ports below 1024") from error
    resolver = socket.socket(type=socket.SOCK_DGRAM)
    resolver.bind((LOOPBACK, DNS))
    # The harness must stay without threads. This process ends with the attempt's PID namespace.
    if os.fork() == 0:
        try:
            while True:
                for ready in select.select([resolver, *listeners], [], [])[0]:
                    if ready is resolver:
                        internet.resolve(resolver)
                    else:
                        threading.Thread(target=handle, args=(listeners[ready], ready.accept()[0])).start()
        finally:
            os._exit(0)


def handle(handler: Callable[[socket.socket], None], client: socket.socket) -> None:
    with client, contextlib.suppress(OSError):
        handler(client)


def read_head(client: socket.socket) -> bytes:
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (byte := client.recv(1)):
            raise ConnectionError
        head += byte
    return head


class Internet:
    def __init__(self, log: Path, identity: Path) -> None:
        self.log = log.open("ab", buffering=0)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(identity)

    def resolve(self, resolver: socket.socket) -> None:
        """Every name is this loopback."""
        query, client = resolver.recvfrom(512)
        self.log.write(query)
        question = query[12 : query.index(0, 12) + 5]
        answers = [b"\xc0\x0c" + DNS_TYPE_ADDRESS + b"\0\0\0\0\0\4" + socket.inet_aton(LOOPBACK)]
        answers *= question.endswith(DNS_TYPE_ADDRESS)
        header = query[:2] + bytes([0x81, 0x80, 0, 1, 0, len(answers), 0, 0, 0, 0])
        resolver.sendto(b"".join([header, question, *answers]), client)

    def secure_web(self, client: socket.socket) -> None:
        with self.tls.wrap_socket(client, server_side=True) as secured:
            self.web(secured)

    def web(self, client: socket.socket) -> None:
        head = read_head(client)
        self.log.write(head)
        found = re.search(rb"(?im)^(?:x-api-key:|authorization: basic) (\S+)", head)
        for piece in echo(found[1] if found else b"", how=head.split()[1].rpartition(b"/")[2]):
            client.sendall(piece)
            # So that the pieces arrive apart.
            time.sleep(0.005)


def echo(key: bytes, how: bytes) -> list[bytes]:
    """A response that holds `key`. It compresses whether or not the client asked."""

    def whole(body: bytes, header: bytes = b"X-Echo: body", reason: bytes = b"OK") -> list[bytes]:
        head = b"HTTP/1.1 200 %b\r\n%b\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
        return [head % (reason, header, len(body)) + body]

    chunked = b"HTTP/1.1 200 OK\r\nConnection: close\r\nTrailer: x-echo\r\nTransfer-Encoding: chunked\r\n\r\n"
    responses = {
        b"header": whole(b"", b"X-Echo: " + key),
        b"reason": whole(b"", reason=key),
        b"gzip": whole(gzip.compress(key * 9), b"Content-Encoding: gzip"),
        b"twice": whole(gzip.compress(gzip.compress(key * 9)), b"Content-Encoding: gzip\r\nContent-Encoding: gzip"),
        b"deflate": whole(zlib.compress(key * 9), b"Content-Encoding: deflate"),
        b"split": [chunked, *(b"1\r\n%c\r\n" % byte for byte in key), b"0\r\n\r\n"],
        b"trailer": [chunked, b"1\r\n.\r\n0\r\nX-Echo: %b\r\n\r\n" % key],
    }
    return responses.get(how, whole(key))


def open_proxy(client: socket.socket) -> None:
    """What the controls use for a proxy."""
    head = read_head(client)
    method, target = head.split()[:2]
    is_tunnel = method == b"CONNECT"
    host, _, port = target.rpartition(b":") if is_tunnel else (target.split(b"/")[2], b"", b"%d" % HTTP)
    # As bytes, because the IDNA codec may be out of this user's reach.
    addresses = socket.getaddrinfo(host.strip(b"[]"), int(port), type=socket.SOCK_STREAM)
    family, _, _, _, address = addresses[0]
    with socket.socket(family) as server:
        server.connect(address)
        if is_tunnel:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            server.sendall(head)
        while True:
            source = select.select([client, server], [], [])[0][0]
            if not (data := source.recv(65536)):
                return
            (server if source is client else client).sendall(data)
