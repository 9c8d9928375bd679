"""Serves a page on loopback while a command runs. The command gets the page's address as its last argument."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# The answer is there only if the script ran, and a font gave the text a width.
PAGE = b"<span id=a>text</span><script>a.textContent = a.offsetWidth > 0 ? `drawn ${6 * 7}` : 'blank'</script>"


class Page(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(PAGE)


server = ThreadingHTTPServer(("127.0.0.1", 0), Page)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.exit(subprocess.call([*sys.argv[1:], f"http://127.0.0.1:{server.server_port}/"]))
