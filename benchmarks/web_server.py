"""nginx on the far side of a veth pair, serving only requests that carry the real key."""

import base64
import ctypes
import os
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

from harness import background, sh

HOST, NEAR, FAR = "api.test", "10.200.0.1", "10.200.0.2"
KEY = "key-5f0c1e9a7b3d48e2a6c4d8b1f7e3a9c0"
SMALL_BYTES, MIB = 1024, 1 << 20
COPIES_IN_HUGE = 10
CLONE_NEWNET = 0x40000000

CERTIFY = f"""
new() {{ openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -config /dev/null "$@" 2> log; }}
new -subj /CN=authority -keyout ca.key -out ca.pem \
    -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
new -subj /CN={HOST} -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:{HOST}
"""

NGINX = f"""
daemon off;
worker_processes 1;
pid nginx.pid;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    keepalive_requests 1000000;
    keepalive_timeout 600;
    server {{
        listen {FAR}:443 ssl backlog=4096;
        ssl_protocols TLSv1.3;
        ssl_certificate server.pem;
        ssl_certificate_key server.key;
        root files;
        if ($http_x_api_key != "{KEY}") {{ return 401; }}
        location = /huge {{ default_type text/html; ssi on; }}
        default_type application/octet-stream;
    }}
}}
"""


def listen_far_away() -> socket.socket:
    """Needs the privileges that `world` gives up. The socket is all that keeps the far namespace alive."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/self/ns/net", "rb") as near:
        if libc.unshare(CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        ip = "PATH=$PATH:/usr/sbin; ip"
        sh(f"{ip} link add far type veth peer name near netns /proc/{os.getpid()}/fd/{near.fileno()}")
        sh(f"{ip} address add {FAR}/24 dev far; ip link set far up")
        listener = socket.create_server((FAR, 443), backlog=4096)
        listener.setblocking(False)
        if libc.setns(near.fileno(), CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "cannot return to the first network namespace")
    sh(f"{ip} address add {NEAR}/24 dev near; ip link set near up")
    # Only in this mount namespace. squid keeps files in /dev/shm.
    sh(f"""
        mount -t tmpfs tmpfs /dev/shm
        printf '127.0.0.1 localhost\\n{FAR} {HOST}\\n' > /dev/shm/hosts
        chmod 644 /dev/shm/hosts
        mount --bind /dev/shm/hosts /etc/hosts
    """)
    return listener


def serve(stack: ExitStack, listener: socket.socket, directory: Path, large_mib: int) -> Path:
    """Serves /small, /large and /huge until `stack` closes. Returns the authority that signed its certificate."""
    files = directory / "files"
    files.mkdir(parents=True)
    # Text, since zeroes would flatter a proxy that searches responses for the key.
    text = base64.b64encode(os.urandom(MIB))[:MIB]
    (files / "small").write_bytes(text[:SMALL_BYTES])
    with (files / "large").open("wb") as large:
        large.writelines([text] * large_mib)
        large.flush()
        # Or writeback would run during the first measurements.
        os.fsync(large.fileno())
    (files / "huge").write_text('<!--# include virtual="/large" wait="yes" -->' * COPIES_IN_HUGE)
    subprocess.run(["sh", "-ec", CERTIFY], cwd=directory, check=True)
    (directory / "nginx.conf").write_text(NGINX)
    # nginx takes over the listeners that this variable names.
    words = ["env", f"NGINX={listener.fileno()};", "nginx", "-p", str(directory), "-c", "nginx.conf", "-e", "stderr"]
    background(stack, words, directory / "log", inherit=[listener.fileno()])
    # So that clients are refused, and do not wait, if nginx dies.
    listener.close()
    return directory / "ca.pem"
