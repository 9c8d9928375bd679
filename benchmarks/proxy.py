"""The proxy's speed beside its peers, its memory and its launch time: python3 benchmarks/proxy.py target/release"""

import argparse
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harness import (
    children,
    enter_own_network,
    interleaved,
    is_installed,
    print_machine,
    print_table,
    process_status,
    world,
)
from launch import compare
from proxy_client import Client
from proxy_routes import DIRECT, INTERCEPTING, PORTA_TUNNEL, RELAY, TUNNEL, Routes, porta_credential
from web_server import COPIES_IN_HUGE, HOST, KEY, MIB, SMALL_BYTES, listen_far_away, serve

TUNNELS = 1000
# Opens them all, and only then asks each for data. The pause lets the peak be sampled.
HOLD_TUNNELS = f"""
import base64, http.client, os, ssl, sys, time, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["HTTPS_PROXY"])
login = "Basic " + base64.b64encode(f"{{proxy.username}}:{{proxy.password}}".encode()).decode()
tls = ssl.create_default_context(cafile=sys.argv[1])
tunnels = [http.client.HTTPSConnection(proxy.hostname, proxy.port, context=tls) for _ in range({TUNNELS})]
for tunnel in tunnels:
    tunnel.set_tunnel("{HOST}", 443, {{"Proxy-Authorization": login}})
    tunnel.connect()
    tunnel.auto_open = False
for tunnel in tunnels * 2:
    tunnel.request("GET", "/small", headers={{"x-api-key": os.environ["API_KEY"]}})
    response = tunnel.getresponse()
    assert (response.status, len(response.read())) == (200, {SMALL_BYTES})
time.sleep(0.2)
"""


@dataclass(frozen=True)
class Sizes:
    large_mib: int
    downloads: int
    kept_alive: int
    new_connections: int
    rounds: int
    launches: int


FULL = Sizes(large_mib=1024, downloads=3, kept_alive=500, new_connections=50, rounds=9, launches=300)
QUICK = Sizes(large_mib=16, downloads=1, kept_alive=20, new_connections=5, rounds=1, launches=10)


def speed(clients: dict[str, Client], sizes: Sizes) -> None:
    def download(name: str) -> float:
        return clients[name].fetch("large", sizes.large_mib * MIB)[0].milliseconds

    def kept_alive(name: str) -> float:
        _, *transfers = clients[name].fetch("small", SMALL_BYTES, sizes.kept_alive + 1)
        if any(transfer.connections for transfer in transfers):
            closers.add(name)
        return statistics.mean(transfer.milliseconds for transfer in transfers)

    def new_connection(name: str) -> float:
        transfers = clients[name].fetch("small", SMALL_BYTES, sizes.new_connections, "-H 'Connection: close'")
        if not all(transfer.connections for transfer in transfers):
            sys.exit(f"{name}: a connection was used twice")
        return statistics.mean(transfer.milliseconds for transfer in transfers)

    closers: set[str] = set()
    columns = [
        interleaved(clients, sizes.downloads, download),
        interleaved(clients, sizes.rounds, kept_alive),
        interleaved(clients, sizes.rounds, new_connection),
    ]
    large, kept, new = columns
    rows = [[n, f"{sizes.large_mib * 1000 / large[n]:,.0f}", f"{kept[n]:.3f}", f"{new[n]:.2f}"] for n in clients]
    print_table(["", "MiB/s", "ms a request, kept alive", "ms a request, new connection"], rows)
    for name in sorted(closers):
        print(f"{name} does not keep connections alive.\n")

    print("The time that each adds to direct, as a share of what the best peer adds:\n")
    pairs = [(f"{kind}: porta", kind) for kind in (TUNNEL, INTERCEPTING)] + [(RELAY, TUNNEL)] * (RELAY in clients)
    rows = [[name, *(against_best_peer(times, name, kind) for times in columns)] for name, kind in pairs]
    if RELAY in clients:
        whole = [f"{times[f'{TUNNEL}: porta'] / times[RELAY]:.2f}" for times in columns]
        rows.append([f"{TUNNEL}: porta's whole time, of the relay's", *whole])
    print_table(["", "download", "kept alive", "new connection"], rows)


def against_best_peer(times: dict[str, float], name: str, kind: str) -> str:
    peers = [peer for peer in times if peer.startswith(kind) and peer != f"{kind}: porta"]
    if not peers:
        return "no peer"
    best = min(peers, key=times.__getitem__)
    ours, theirs = times[name] - times[DIRECT], times[best] - times[DIRECT]
    share = f"{ours / theirs:.2f}" if theirs > 0 else "undefined"
    return f"{share} ({ours:.3f} ms; {best.partition(': ')[2]} {theirs:.3f})"


def find_proxy(pid: int) -> list[int]:
    if process_status(pid)["Name"] == "porta-proxy":
        return [pid]
    return [found for child in children(pid) for found in find_proxy(child)]


def resident_mb(pid: int) -> float:
    return int(process_status(pid)["VmRSS"].split()[0]) * 1024 / 1e6


def sampled(pid: int, work: Callable[[], object]) -> list[float]:
    samples = []
    with ThreadPoolExecutor() as pool:
        working = pool.submit(work)
        while not working.done():
            time.sleep(0.02)
            samples.append(resident_mb(pid))
        working.result()
    return samples


def memory(client: Client, huge_bytes: int) -> list[str]:
    (pid,) = find_proxy(client.process.pid)
    idle = resident_mb(pid)
    samples = sampled(pid, lambda: client.fetch("huge", huge_bytes))
    course = [samples[(len(samples) - 1) * tenths // 10] for tenths in (1, 5, 9)]
    Path("tunnels.py").write_text(HOLD_TUNNELS)
    crowded = max(sampled(pid, lambda: client.run(f"/usr/bin/python3 tunnels.py {client.trusted}")))
    return [client.name, *(f"{mb:.1f}" for mb in (idle, *course, max(samples), crowded))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the directory that holds porta and its helpers")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, only to see that it works")
    arguments = parser.parse_args()
    sizes = QUICK if arguments.quick else FULL
    enter_own_network()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with listen_far_away() as listener, world(arguments.binaries.resolve()) as root, ExitStack() as stack:
        print_machine()
        if not all(map(is_installed, ("nginx", "curl", "openssl"))):
            sys.exit("nothing can be measured without it")
        os.environ["API_KEY"] = KEY
        authority = serve(stack, listener, root / "server", sizes.large_mib)
        # First, while no peer has put its own files in the project.
        if is_installed("bwrap"):
            for title, flags in {"the proxy on": PORTA_TUNNEL, "a credential": porta_credential(authority)}.items():
                print(f"Launch with {title}, beside bubblewrap with a network namespace:\n")
                compare(sizes.launches, flags, ["--unshare-net"])
        routes = Routes(stack, root / "peers", authority).all()

        def start(owner: ExitStack, name: str) -> Client:
            return Client(owner, name, routes[name], authority, intercepts=name.startswith(INTERCEPTING))

        with ExitStack() as timed:
            clients = {name: start(timed, name) for name in routes}
            for client in clients.values():
                client.fetch("small", SMALL_BYTES, sizes.new_connections)
            speed(clients, sizes)

        huge_bytes = COPIES_IN_HUGE * sizes.large_mib * MIB
        print(f"porta-proxy's resident MB: after one request, then through {huge_bytes / 1e9:.1f} GB, then crowded:\n")
        rows = []
        for kind in (TUNNEL, INTERCEPTING):
            client = start(stack, f"{kind}: porta")
            client.fetch("small", SMALL_BYTES)
            rows.append(memory(client, huge_bytes))
        print_table(["", "idle", "a tenth in", "half way", "nine tenths in", "peak", f"{TUNNELS:,} connections"], rows)


if __name__ == "__main__":
    main()
