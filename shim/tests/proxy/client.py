"""A client that can say exactly what a test wants said. The test's own code follows it."""

import base64
import http.client
import os
import socket
import ssl
import urllib.parse

KEY = os.environ.get("API_KEY")
PROXY = urllib.parse.urlsplit(os.environ.get("HTTPS_PROXY", ""))
LOGIN = "Proxy-Authorization: Basic " + base64.b64encode(f"{PROXY.username}:{PROXY.password}".encode()).decode()


def dial():
    return socket.create_connection((PROXY.hostname, PROXY.port))


def read_head(stream):
    """A byte at a time, to leave what follows. Empty if the other side hung up."""
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := stream.recv(1)):
        head += byte
    return head.decode()


def read_all(stream):
    return stream.makefile("rb").read()


def connect(authority, login=LOGIN):
    """The status, and the socket."""
    stream = dial()
    stream.sendall(f"CONNECT {authority} HTTP/1.1\r\n{login}\r\n\r\n".encode())
    return int(read_head(stream).split()[1]), stream


def tunnel(authority):
    status, stream = connect(authority)
    assert status == 200, status
    return stream


def strict():
    context = ssl.create_default_context()
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context


def secure(host="api.test"):
    return strict().wrap_socket(tunnel(f"{host}:443"), server_hostname=host)


def send(stream, target, headers=None, method="GET"):
    headers = {"host": "api.test", "x-api-key": KEY, **(headers or {})}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value is not None)
    stream.sendall(f"{method} {target} HTTP/1.1\r\n{lines}\r\n".encode())


def receive(stream):
    response = http.client.HTTPResponse(stream)
    response.begin()
    return response


def get(target, headers=None, stream=None):
    """The status, and the body."""
    stream = stream or secure()
    send(stream, target, headers)
    response = receive(stream)
    return response.status, response.read().decode()


def fails(action):
    try:
        action()
    except (OSError, http.client.HTTPException):
        return True
    return False


def same(found, expected):
    assert found == expected, f"{found!r:.500} is not {expected!r:.500}"
