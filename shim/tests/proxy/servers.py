"""HTTPS on 443 and 8443, HTTP on 80, an echo on 7000, a company's proxy on 3128, and a name server.

Each line on stdin names a kind of event, and is answered with those seen so far.
"""

import base64
import collections
import contextlib
import gzip
import hashlib
import http.server
import json
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
import urllib.parse
import zlib

SEEN = collections.defaultdict(list)
NEXT_EVENT = threading.Semaphore(0)
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
TLS.load_cert_chain("server.pem", "server.key")
# A name's last answer repeats.
ADDRESSES = {
    "far.test": [["192.0.2.2"]],
    "own.test": [["192.0.2.1"]],
    "loopback.test": [["127.0.0.1"]],
    "elsewhere-on-loopback.test": [["127.8.9.10"]],
    "zero.test": [["0.0.0.0"]],
    "six.test": [["::1"]],
    "mapped.test": [["::ffff:127.0.0.1"]],
    "mixed.test": [["192.0.2.2", "127.0.0.1"]],
    "fickle.test": [["192.0.2.2"], ["127.0.0.1"]],
}


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


class Site(http.server.BaseHTTPRequestHandler):
    """The last segment of a path picks the page."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.key = self.headers.get("x-api-key") or self.headers.get("authorization") or "-"
        SEEN["request"].append(f"{self.headers['host']} {self.path} {self.key}")
        SEEN["header"].extend(name.lower() for name in self.headers)
        self.url = urllib.parse.urlsplit(self.path)
        name = "git" if ".git/" in self.path else self.url.path.rpartition("/")[2]
        getattr(self, f"page_{name}", lambda: self.reply(b"hello"))()

    do_POST = do_PUT = do_GET

    def head(self, headers, status=200, phrase=None):
        self.send_response(status, phrase)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body, headers=None, status=200, phrase=None):
        self.head({"content-length": len(body), **(headers or {})}, status, phrase)
        self.wfile.write(body)

    def stream(self, chunks, headers=None, trailers=""):
        self.head({"transfer-encoding": "chunked", **(headers or {})})
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(f"0\r\n{trailers}\r\n".encode())

    def body(self):
        left = int(self.headers.get("content-length", 0))
        while left and (piece := self.rfile.read(min(left, 1 << 20))):
            left -= len(piece)
            yield piece
        while self.headers["transfer-encoding"] and (piece := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]):
            yield piece

    def page_echo(self):
        self.reply(f"{self.path} {self.key}".encode(), {"x-echo": self.key}, phrase=self.key)

    def page_name(self):
        self.reply(b"hello", {f"x-{self.key}": "1", "x-plain": "1"})

    def page_json(self):
        self.reply(json.dumps(self.key).replace("/", "\\/").encode())

    def page_long(self):
        self.reply(f"{self.key} ".encode() * 20_000)

    def page_bytes(self):
        self.stream(bytes([byte]) for byte in self.key.encode())

    def page_packed(self):
        """Compresses whether or not it was asked to."""
        coding = self.url.query
        packed = (zlib if coding == "deflate" else gzip).compress(self.key.encode())
        header = {"grpc-encoding": "gzip"} if coding == "grpc" else {"content-encoding": coding}
        self.stream((packed[at : at + 5] for at in range(0, len(packed), 5)), header)

    def page_accepts(self):
        self.reply(self.headers["accept-encoding"].encode())

    def page_trailer(self):
        self.stream([b"hello"], {"trailer": "x-echo"}, f"x-echo: {self.key}\r\n")

    def page_cut(self):
        self.head({"content-length": 100_000})
        self.wfile.write(b"hello")
        self.close_connection = True

    def page_events(self):
        def events():
            for number in range(3):
                yield f"data: {number} {self.key}\n\n".encode()
                NEXT_EVENT.acquire()

        self.stream(events(), {"content-type": "text/event-stream"})

    def page_next(self):
        NEXT_EVENT.release()
        self.reply(b"")

    def page_digest(self):
        digest = hashlib.sha256()
        for piece in self.body():
            digest.update(piece)
        self.reply(digest.hexdigest().encode())

    def page_stall(self):
        NEXT_EVENT.acquire()
        self.close_connection = True

    def page_audit(self):
        with open("../project/audit.jsonl", "rb") as audit:
            self.reply(audit.read())

    def page_socket(self):
        """Sends the key in two fragments, then each short message back."""
        proof = hashlib.sha1(self.headers["sec-websocket-key"].encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11")
        accept = base64.b64encode(proof.digest()).decode()
        self.head({"connection": "upgrade", "upgrade": "websocket", "sec-websocket-accept": accept}, 101)
        for first, part in (0x01, self.key[:9]), (0x80, self.key[9:]):
            self.wfile.write(bytes([first, len(part)]) + part.encode())
        while head := self.rfile.read(6):
            text = bytes(byte ^ head[2 + at % 4] for at, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(text)]) + text)
        self.close_connection = True

    def page_git(self):
        body = b"".join(self.body())
        if self.key != basic(f"user:{os.environ['VALUE']}"):
            return self.reply(b"", {"www-authenticate": 'Basic realm="git"'}, 401)
        variables = {
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "user",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": self.url.path.removeprefix("/v1"),
            "QUERY_STRING": self.url.query,
            "CONTENT_TYPE": self.headers.get("content-type", ""),
        }
        backend = ["git", "-c", "safe.directory=*", "http-backend"]
        output = subprocess.run(backend, input=body, env=os.environ | variables, capture_output=True, check=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        self.reply(body, dict(line.split(": ", 1) for line in head.decode().splitlines()))


class SecureSite(Site):
    def setup(self):
        self.request = TLS.wrap_socket(self.request, server_side=True)
        super().setup()

    def finish(self):
        super().finish()
        self.request.close()


class Echo(socketserver.StreamRequestHandler):
    """Speaks first, and answers only when the client has finished."""

    def handle(self):
        self.wfile.write(b"greeting\n")
        data = self.rfile.read()
        SEEN["bytes"].append(str(len(data)))
        self.wfile.write(data)


class Sink(socketserver.StreamRequestHandler):
    def handle(self):
        SEEN["bytes"].append(str(len(self.rfile.read())))


class CompanyProxy(Site):
    def do_CONNECT(self):
        SEEN["connect"].append(self.path)
        self.close_connection = True
        if self.headers["proxy-authorization"] != basic("staff:password"):
            return self.reply(b"", status=407)
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as server:
            self.head({})
            threading.Thread(target=copy, args=(self.request, server), daemon=True).start()
            copy(server, self.request)


def copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def verify_request(self, *_):
        SEEN["connection"].append(str(self.server_address[1]))
        return True

    def handle_error(self, *_):
        """Clients hang up on purpose."""


def answer_names(listener):
    while True:
        query, client = listener.recvfrom(512)
        at, labels = 12, []
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += length + 1
        name, kind = ".".join(labels), query[at + 2]
        answers = ADDRESSES.get(name, [[]])
        found = [address for address in answers[0] if kind == (28 if ":" in address else 1)]
        if kind == 1:
            SEEN["lookup"].append(name)
            if len(answers) > 1:
                answers.pop(0)
        reply = query[:2] + struct.pack("!5H", 0x8180 if name in ADDRESSES else 0x8183, 1, len(found), 0, 0)
        reply += query[12 : at + 5]
        for address in found:
            data = socket.inet_pton(socket.AF_INET if kind == 1 else socket.AF_INET6, address)
            reply += struct.pack("!3HIH", 0xC00C, kind, 1, 0, len(data)) + data
        listener.sendto(reply, client)


def main():
    handlers = {80: Site, 443: SecureSite, 8443: SecureSite, 7000: Echo, 7001: Sink, 3128: CompanyProxy}
    for port, handler in handlers.items():
        threading.Thread(target=Server(("0.0.0.0", port), handler).serve_forever, daemon=True).start()
    names = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    names.bind(("0.0.0.0", 53))
    threading.Thread(target=answer_names, args=(names,), daemon=True).start()
    print("ready", flush=True)
    for kind in sys.stdin:
        print(json.dumps(SEEN[kind.strip()]), flush=True)


main()
