"""Each way from curl to the server, as a command that wraps the client."""

import json
import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from harness import background, compile_c, is_installed
from web_server import FAR, HOST, KEY

DIRECT, RELAY, TUNNEL, INTERCEPTING = "direct", "a bare relay", "tunnel", "intercepting"
RELAY_PORT, SQUID_PORT, MITMPROXY_PORT = 3127, 3128, 3129
PORTA_TUNNEL = ["--proxy-allow", HOST]

# One connection at a time, no CONNECT and no checks: the least that passing through user space can cost.
RELAY_SOURCE = r"""
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

static int buffer[2];

static int pass(int from, int to) {
    ssize_t taken = splice(from, 0, buffer[1], 0, 1 << 20, 0), given;
    for (ssize_t left = taken; left > 0; left -= given)
        if ((given = splice(buffer[0], 0, to, 0, left, 0)) <= 0) {
            for (char lost[4096]; left > 0; left -= read(buffer[0], lost, sizeof lost)) {}
            return 0;
        }
    return taken > 0;
}

int main(void) {
    struct sockaddr_in here = {AF_INET, htons(PORT), {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in there = {AF_INET, htons(443), {inet_addr(SERVER)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (pipe(buffer) || bind(listener, (void *)&here, sizeof here) || listen(listener, 64)) return 1;
    fcntl(buffer[0], F_SETPIPE_SZ, 1 << 20);
    signal(SIGPIPE, SIG_IGN);
    for (;;) {
        int client = accept(listener, 0, 0), server = socket(AF_INET, SOCK_STREAM, 0);
        setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        struct pollfd ends[] = {{client, POLLIN}, {server, POLLIN}};
        int open = connect(server, (void *)&there, sizeof there) == 0;
        while (open && poll(ends, 2, -1) > 0)
            open = (!ends[0].revents || pass(client, server)) && (!ends[1].revents || pass(server, client));
        close(client);
        close(server);
    }
}
"""

SQUID = f"""
http_port 127.0.0.1:{SQUID_PORT}
acl allowed dstdomain {HOST}
http_access allow CONNECT allowed
http_access deny all
cache deny all
access_log none
cache_log /dev/null
pid_filename none
netdb_filename none
pinger_enable off
visible_hostname localhost
dns_nameservers 127.0.0.1
"""


def porta_credential(authority: Path) -> list[str]:
    return [*PORTA_TUNNEL, "--credential", f"API_KEY={HOST}", "--proxy-ca", str(authority)]


def porta(flags: list[str]) -> list[str]:
    return ["porta", "run", "-v", ".", *flags, "--"]


class Routes:
    """Starts the proxies that are not part of a sandbox. They run until `stack` closes."""

    def __init__(self, stack: ExitStack, directory: Path, authority: Path) -> None:
        self.stack, self.directory, self.authority = stack, directory, authority
        directory.mkdir()

    def all(self) -> dict[str, list[str]]:
        routes = {DIRECT: ["env"], f"{TUNNEL}: porta": porta([*PORTA_TUNNEL, "--env-pass", "API_KEY"])}
        routes[f"{INTERCEPTING}: porta"] = porta(porta_credential(self.authority))
        others = {"cc": self.relay, "squid": self.squid, "nono": self.nono, "srt": self.srt, "mitmdump": self.mitmproxy}
        for program, start in others.items():
            if is_installed(program):
                routes.update(start())
        order = (DIRECT, RELAY, TUNNEL, INTERCEPTING)
        return dict(sorted(routes.items(), key=lambda route: order.index(route[0].partition(":")[0])))

    def relay(self) -> dict[str, list[str]]:
        self.start([str(compile_c("relay", RELAY_SOURCE, f"-DPORT={RELAY_PORT}", f'-DSERVER="{FAR}"'))], RELAY_PORT)
        return {RELAY: ["env", f"CURL_FLAGS=--connect-to ::127.0.0.1:{RELAY_PORT}"]}

    def squid(self) -> dict[str, list[str]]:
        self.start(["squid", "-N", "-f", self.file("squid.conf", SQUID)], SQUID_PORT)
        return {f"{TUNNEL}: squid": ["env", f"HTTPS_PROXY=http://127.0.0.1:{SQUID_PORT}"]}

    def mitmproxy(self) -> dict[str, list[str]]:
        settings = {
            "listen_host": "127.0.0.1",
            "listen_port": MITMPROXY_PORT,
            "confdir": self.directory,
            "ssl_verify_upstream_trusted_ca": self.authority,
            "stream_large_bodies": "64k",
            "modify_headers": f"/~q/x-api-key/{KEY}",
        }
        self.start(["mitmdump", "-q", *(f"--set={name}={value}" for name, value in settings.items())], MITMPROXY_PORT)
        variables = [f"HTTPS_PROXY=http://127.0.0.1:{MITMPROXY_PORT}", "API_KEY=placeholder"]
        variables.append(f"SSL_CERT_FILE={self.directory}/mitmproxy-ca-cert.pem")
        return {f"{INTERCEPTING}: mitmproxy": ["env", *variables]}

    def nono(self) -> dict[str, list[str]]:
        credential = {
            "upstream": f"https://{HOST}",
            "credential_key": "env://API_KEY",
            "env_var": "API_KEY",
            "inject_header": "x-api-key",
            "tls_ca": str(self.authority),
        }
        networks: dict[str, dict[str, object]] = {
            TUNNEL: {},
            INTERCEPTING: {"credentials": ["api"], "custom_credentials": {"api": credential}},
        }
        routes = {}
        for kind, network in networks.items():
            profile = {"meta": {"name": kind}, "network": {"allow_domain": [HOST], **network}}
            file = self.file(f"nono-{kind}.json", json.dumps(profile))
            routes[f"{kind}: nono"] = ["nono", "run", "--silent", "--profile", file, "--allow", ".", "--"]
        return routes

    def srt(self) -> dict[str, list[str]]:
        network = {"allowedDomains": [HOST], "deniedDomains": []}
        tunnel = {"network": network, "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}
        intercepting = {
            **tunnel,
            "network": {**network, "tlsTerminate": {}},
            "credentials": {"envVars": [{"name": "API_KEY", "mode": "mask", "injectHosts": [HOST]}]},
        }
        routes = {}
        for kind, settings in {TUNNEL: tunnel, INTERCEPTING: intercepting}.items():
            file = self.file(f"srt-{kind}.json", json.dumps(settings))
            trust = f"NODE_EXTRA_CA_CERTS={self.authority}"
            routes[f"{kind}: sandbox-runtime"] = ["env", trust, "srt", "--settings", file, "--"]
        return routes

    def file(self, name: str, text: str) -> str:
        (self.directory / name).write_text(text)
        return str(self.directory / name)

    def start(self, words: list[str], port: int) -> None:
        log = self.directory / f"{port}.log"
        process, deadline = background(self.stack, words, log), time.monotonic() + 60
        while process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return
            time.sleep(0.05)
        sys.exit(f"{words[0]} did not start\n{log.read_text()}")
