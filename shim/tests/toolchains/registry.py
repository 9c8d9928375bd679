"""Serves the current directory as registry.test. Each line on stdin is answered with the logins seen so far."""

import json
import ssl
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

logins: set[str] = set()


class Registry(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        if login := self.headers["Authorization"]:
            logins.add(login)
        super().do_GET()

    def end_headers(self) -> None:
        # pip keeps only what the server says will last.
        self.send_header("Cache-Control", "max-age=86400")
        super().end_headers()

    def log_message(self, *_: object) -> None:
        pass


plain, secure = (ThreadingHTTPServer(("127.0.0.1", port), Registry) for port in (80, 443))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("../server.pem", "../server.key")
secure.socket = context.wrap_socket(secure.socket, server_side=True)
for server in (plain, secure):
    threading.Thread(target=server.serve_forever, daemon=True).start()
print("ready", flush=True)
for _ in sys.stdin:
    print(json.dumps(sorted(logins)), flush=True)
