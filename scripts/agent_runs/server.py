"""One port that stands in for every host, and records what it is sent.

It takes TLS from porta's proxy. For the control, which has no porta, it is also the HTTPS proxy.
"""

import json
import socket
import ssl
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

from . import protocols, websocket
from .model import ASIDE, Json, Model


@dataclass(frozen=True)
class Request:
    """An HTTP request, or one message on the WebSocket that it opened."""

    method: str
    host: str
    path: str
    headers: Mapping[str, str]
    body: str


class Server(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, tls: ssl.SSLContext, model: Model, pages: Mapping[str, Json]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.tls, self.model, self.pages = tls, model, pages
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.requests: list[Request] = []

    def finish_request(self, request: Any, client_address: Any) -> None:
        # Agents drop connections as they exit, and refuse the certificate for a host that it does not name.
        with suppress(OSError):
            if request.recv(1, socket.MSG_PEEK) == b"C":
                Handler(request, client_address, self)
            with self.tls.wrap_socket(request, server_side=True) as stream:
                Handler(stream, client_address, self)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Server

    def do_CONNECT(self) -> None:
        self.record("")
        self.send_response(200)
        self.end_headers()
        self.close_connection = True

    def do_GET(self) -> None:
        request = self.record(self.read_body().decode(errors="replace"))
        path = self.path.partition("?")[0]
        protocol = next((encode for end, encode in protocols.PROTOCOLS.items() if path.endswith(end)), None)
        if protocol and "Sec-WebSocket-Key" in self.headers:
            self.converse()
        elif protocol is protocols.chat and not json.loads(request.body).get("stream"):
            self.reply(200, "application/json", json.dumps(protocols.whole_chat(ASIDE)).encode())
        elif protocol:
            self.reply(
                200, "text/event-stream", protocols.event_stream(protocol(self.server.model.answer(request.body)))
            )
        elif (page := self.server.pages.get(request.host + path)) is not None:
            self.reply(200, "application/json", json.dumps(page).encode())
        else:
            self.reply(404, "application/json", b"{}")

    do_POST = do_HEAD = do_GET

    def converse(self) -> None:
        """The Responses API on a WebSocket, where a message holds only what is new since the last."""
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", websocket.accept(self.headers["Sec-WebSocket-Key"]))
        self.end_headers()
        self.close_connection = True
        conversation = ""
        for message in websocket.messages(self.rfile, self.wfile):
            conversation += self.record(message.decode()).body
            turn = self.server.model.answer(conversation) if json.loads(message).get("generate", True) else None
            for event in protocols.responses(turn):
                self.wfile.write(websocket.frame(json.dumps(event).encode()))

    def read_body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def record(self, body: str) -> Request:
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, headers.get("host", "").partition(":")[0], self.path, headers, body)
        self.server.requests.append(request)
        return request

    def reply(self, status: int, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def certify(directory: Path, hosts: Sequence[str]) -> ssl.SSLContext:
    """Leaves the authority in `directory`, as ca.pem."""

    def new(name: str, *flags: str) -> None:
        common = "req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        named = f"-subj /CN={name} -keyout {name}.key -out {name}.pem -addext subjectKeyIdentifier=hash"
        subprocess.run(
            ["openssl", *common.split(), *named.split(), *flags], cwd=directory, check=True, capture_output=True
        )

    new("ca", "-addext", "basicConstraints=critical,CA:true", "-addext", "keyUsage=critical,keyCertSign")
    names = "subjectAltName=" + ",".join(f"DNS:{host}" for host in hosts)
    new("server", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "authorityKeyIdentifier=keyid", "-addext", names)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(directory / "server.pem", directory / "server.key")
    return tls


@contextmanager
def serve(tls: ssl.SSLContext, model: Model, pages: Mapping[str, Json]) -> Iterator[Server]:
    with Server(tls, model, pages) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
