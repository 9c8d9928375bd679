#!/usr/bin/env python3
"""Run the black-box tests on Debian's 6.1 and 6.12 kernels, with and without user namespaces.

Each configuration is an emulated guest with systemd, cgroup v2 and no network device.
Run it as root on Debian 12 (x86-64), with cargo on PATH, after:

    apt-get update
    apt-get install --no-install-recommends qemu-system-x86 mmdebstrap e2fsprogs python3

The guests' disk and each configuration's logs are kept in target/kernel-matrix/.
Exit status: 0 all passed, 1 a test failed or a guest did not finish, 2 no guest could be started.
"""

from __future__ import annotations

import argparse
import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
GUEST_FILES = PROJECT / "scripts/kernel-matrix"
CACHE = PROJECT / "target/kernel-matrix"
UNIT = GUEST_FILES / "kernel-matrix.service"
TESTS = "blackbox"

SUITE = "bookworm"
PACKAGES = [
    "bash",
    "bsdutils",
    "curl",
    "dash",
    "dbus",
    "dbus-user-session",
    "git",
    "iproute2",
    "kmod",
    "libpam-systemd",
    "mawk",
    "netbase",
    "openssl",
    "procps",
    "python3",
    "systemd",
    "systemd-sysv",
    "util-linux",
]
TESTER_UID = 1000
# Runs in the new root filesystem.
CUSTOMIZE = f"""
useradd --create-home --uid {TESTER_UID} --shell /bin/bash tester
mkdir -p /var/lib/systemd/linger
touch /var/lib/systemd/linger/tester
echo guest >/etc/hostname
printf '127.0.0.1 localhost guest\\n::1 localhost\\n' >/etc/hosts
: >/etc/resolv.conf
systemd-machine-id-setup
"""
KERNEL_ARGUMENTS = [
    "root=/dev/nvme0n1 rw console=ttyS0 quiet panic=-1",
    # An emulated processor on a busy host fails the kernel's checks of its clocks.
    "no_timer_check tsc=reliable",
    # Both are slow to emulate, and neither bears on a test.
    "mitigations=off cryptomgr.notests",
    f"systemd.unit={UNIT.name}",
]


class SetupError(Exception):
    """The guests cannot be started."""


@dataclass(frozen=True)
class Kernel:
    series: str
    metapackage: str
    landlock_abi: int


@dataclass(frozen=True)
class Configuration:
    kernel: Kernel
    namespaces: bool

    @property
    def name(self) -> str:
        return self.kernel.series + ("" if self.namespaces else "-no-userns")


@dataclass(frozen=True)
class Outcome:
    name: str
    passed: bool
    verdict: str
    output: str
    seconds: float


KERNELS = [
    Kernel("6.1", "linux-image-cloud-amd64", landlock_abi=2),
    Kernel("6.12", "linux-image-6.12-cloud-amd64", landlock_abi=6),
]
CONFIGURATIONS = {
    configuration.name: configuration
    for configuration in (Configuration(kernel, namespaces) for namespaces in (True, False) for kernel in KERNELS)
}


def main() -> int:
    options = parse_arguments()
    require_tools()
    binaries = find_binaries(options.bin_dir)
    image = cached_image()

    outcomes = []
    pool = ThreadPoolExecutor(options.jobs)
    try:
        guests = [
            pool.submit(run_guest, CONFIGURATIONS[name], image, binaries, options.filter, options.timeout)
            for name in options.configurations
        ]
        for guest in as_completed(guests):
            outcome = guest.result()
            print(f"\n=== {outcome.name} ===\n{outcome.output}", flush=True)
            outcomes.append(outcome)
    finally:
        pool.shutdown(cancel_futures=True)

    print()
    for outcome in sorted(outcomes, key=lambda outcome: outcome.name):
        print(
            f"{outcome.name:<15} {'ok' if outcome.passed else 'FAILED':<6} {outcome.seconds:4.0f} s  {outcome.verdict}"
        )
    return 0 if all(outcome.passed for outcome in outcomes) else 1


def parse_arguments() -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise ValueError(text)
        return int(text)

    known = ", ".join(CONFIGURATIONS)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configurations", nargs="*", metavar="CONFIGURATION", help=f"{known} (default: all)")
    parser.add_argument(
        "-f", "--filter", action="append", default=[], metavar="TEXT", help="run tests whose names hold TEXT; repeats"
    )
    parser.add_argument(
        "--bin-dir", type=Path, metavar="DIR", help=f"take porta* from DIR, and the tests too if it has `{TESTS}`"
    )
    parser.add_argument("-j", "--jobs", type=positive, default=2, metavar="N", help="guests at a time (default: 2)")
    parser.add_argument(
        "--timeout", type=positive, default=900, metavar="SECONDS", help="limit for each guest (default: 900)"
    )
    options = parser.parse_args()
    for name in options.configurations:
        if name not in CONFIGURATIONS:
            parser.error(f"no configuration is called {name}; choose from {known}")
    options.configurations = list(dict.fromkeys(options.configurations or CONFIGURATIONS))
    return options


def require_tools() -> None:
    if os.geteuid() != 0:
        raise SetupError("building the guests' disks needs root")
    tools = {"qemu-system-x86_64": "qemu-system-x86", "mmdebstrap": "mmdebstrap", "mkfs.ext4": "e2fsprogs"}
    if missing := [package for tool, package in tools.items() if not shutil.which(tool)]:
        raise SetupError(f"run `apt-get install --no-install-recommends {' '.join(missing)}` first")


def run(*command: str | Path, cwd: Path | None = None) -> str:
    """Returns a command's output. Its complaints are shown only if it fails."""
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SetupError(f"{command[0]} failed with status {done.returncode}:\n{done.stderr.strip()}")
    return done.stdout


def find_binaries(prebuilt: Path | None) -> dict[str, Path]:
    """The product's binaries and the tests, by their names in the guest."""
    if prebuilt is None:
        return build_binaries()
    found = {path.name: path for path in prebuilt.glob("porta*") if path.is_file() and os.access(path, os.X_OK)}
    if "porta" not in found:
        raise SetupError(f"{prebuilt} holds no executable called porta")
    tests = prebuilt / TESTS
    return found | {TESTS: tests if tests.is_file() else build_binaries()[TESTS]}


def build_binaries() -> dict[str, Path]:
    print("Building the tests", flush=True)
    messages = run(
        "cargo", "test", "--no-run", "--test", TESTS, "--message-format=json-render-diagnostics", cwd=PROJECT
    )
    artifacts = [message for message in map(json.loads, messages.splitlines()) if message.get("executable")]
    built = {artifact["target"]["name"]: Path(artifact["executable"]) for artifact in artifacts}
    return {name: path for name, path in built.items() if name == TESTS or name.startswith("porta")}


def cached_image() -> Path:
    """A directory that holds root.img and each series' vmlinuz."""
    kernel_packages = {kernel.series: kernel_package(kernel) for kernel in KERNELS}
    recipe = json.dumps([SUITE, PACKAGES, kernel_packages, CUSTOMIZE, UNIT.read_text()])
    image = CACHE / f"image-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.exists():
            print("Building the guests' disk", flush=True)
            for stale in CACHE.glob("image-*"):
                shutil.rmtree(stale)
            with tempfile.TemporaryDirectory(dir=CACHE, prefix="build-") as scratch:
                build_image(Path(scratch), kernel_packages).rename(image)
    return image


def kernel_package(kernel: Kernel) -> str:
    """The package that the series' metapackage now stands for."""
    try:
        dependencies = run("apt-cache", "depends", kernel.metapackage)
    except SetupError:
        dependencies = ""
    if found := re.search(rf"Depends: (linux-image-{re.escape(kernel.series)}\.\S+)", dependencies):
        return found[1]
    raise SetupError(
        f"apt has no {kernel.series} kernel called {kernel.metapackage}; run `apt-get update` on Debian 12"
    )


def build_image(scratch: Path, kernel_packages: dict[str, str]) -> Path:
    root, image = scratch / "root", scratch / "image"
    image.mkdir()
    proxies = re.findall(r"^Acquire::https?::Proxy.*", run("apt-config", "dump"), re.MULTILINE)
    run(
        # If the build is interrupted, removing its directory must not walk into /dev, /proc and /sys.
        *("unshare", "--mount"),
        "mmdebstrap",
        "--variant=essential",
        f"--include={','.join(PACKAGES)}",
        "--dpkgopt=force-unsafe-io",
        *(f"--dpkgopt=path-exclude=/usr/share/{unread}/*" for unread in ("doc", "locale")),
        *(f"--aptopt={proxy}" for proxy in proxies),
        f'--customize-hook=chroot "$1" sh -ec {shlex.quote(CUSTOMIZE)}',
        SUITE,
        root,
        *apt_sources(),
    )
    shutil.copy(UNIT, root / "etc/systemd/system")

    # Unpacked, not installed: these kernels have NVMe and ext4 built in, so they need no initramfs.
    # The modules come too, or a test that a protocol is refused would pass for want of the protocol.
    for series, package in kernel_packages.items():
        release, unpacked = package.removeprefix("linux-image-"), scratch / series
        run("apt-get", "download", package, cwd=scratch)
        run("dpkg-deb", "--extract", next(scratch.glob(f"{package}_*.deb")), unpacked)
        (unpacked / f"boot/vmlinuz-{release}").rename(image / f"vmlinuz-{series}")
        (root / "usr/lib/modules").mkdir(exist_ok=True)
        next(unpacked.glob(f"**/lib/modules/{release}")).rename(root / "usr/lib/modules" / release)
        run("chroot", root, "depmod", release)

    make_disk(root, image / "root.img", mebibytes=4096)
    return image


def apt_sources() -> list[str]:
    """This machine's own sources for Debian's main archive."""
    only = ["Identifier: Packages", "Origin: Debian", "Component: main"]
    sources = run("apt-get", "indextargets", "--format", "deb $(REPO_URI) $(RELEASE) main", *only).splitlines()
    if not sources:
        raise SetupError("apt knows no Debian mirror; run `apt-get update`")
    return sorted(set(sources))


def make_disk(contents: Path, disk: Path, mebibytes: int) -> None:
    run("mkfs.ext4", "-q", "-O", "^has_journal", "-d", contents, disk, f"{mebibytes}M")


def run_guest(
    configuration: Configuration, image: Path, binaries: dict[str, Path], filters: list[str], timeout: int
) -> Outcome:
    started = time.monotonic()
    print(f"Starting {configuration.name}", flush=True)
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="guest-") as name:
        scratch = Path(name)
        make_payload(scratch, configuration, binaries, filters)
        (scratch / "root.img").symlink_to(image / "root.img")
        trouble = boot(scratch, image / f"vmlinuz-{configuration.kernel.series}", timeout)
        output, console = (keep_log(scratch / log, configuration) for log in ("tests.log", "console.log"))

    status = re.search(r"guest finished with status (\d+)\Z", output)
    counts = re.findall(r"^test result: \w+\. (\d+ passed; \d+ failed; \d+ ignored)", output, re.MULTILINE)
    passed = False
    if not status:
        verdict = trouble or "the guest stopped before the tests had finished"
        output += f"\n--- console ---\n{console}"
    elif not counts:
        verdict = f"the tests gave no result and status {status[1]}"
    elif counts[-1].startswith("0 passed; 0 failed"):
        verdict = "no test ran"
    else:
        passed, verdict = status[1] == "0", counts[-1]
    return Outcome(configuration.name, passed, verdict, output, time.monotonic() - started)


def make_payload(scratch: Path, configuration: Configuration, binaries: dict[str, Path], filters: list[str]) -> None:
    """Writes payload.img, the disk that the guest mounts on /opt/porta."""
    payload = scratch / "payload"
    payload.mkdir()
    for name, path in (binaries | {"run-tests.sh": GUEST_FILES / "run-tests.sh"}).items():
        shutil.copyfile(path, payload / name)
        (payload / name).chmod(0o755)
    environment = {
        "CI": "true",
        "PORTA_TEST_ABI": configuration.kernel.landlock_abi,
        "PORTA_TEST_BIN": "/opt/bin",
        "PORTA_TEST_NAMESPACES": "yes" if configuration.namespaces else "no",
        "PORTA_TEST_USER_MANAGER": TESTER_UID,
    }
    # The ignored tests make cgroups, which is harmless in a guest. The toolchain tests need cargo and npm.
    # Captured failures would be lost if the guest ran out of time.
    arguments = ["--include-ignored", "--nocapture", "--skip", "toolchains::", "--", *filters]
    exports = "".join(f"export {name}={value}\n" for name, value in environment.items())
    (payload / "settings").write_text(f"{exports}set -- {shlex.join(arguments)}\n")
    size = sum(path.stat().st_size for path in payload.iterdir())
    make_disk(payload, scratch / "payload.img", mebibytes=(size >> 19) + 16)


def boot(scratch: Path, vmlinuz: Path, timeout: int) -> str | None:
    """Runs a guest until it powers off. Returns what went wrong, if anything did."""
    # The disks are of two kinds because the kernel numbers those of one kind in no fixed order.
    machine = """
        -accel tcg -nic none -nodefaults -display none -no-reboot -snapshot
        -machine q35 -cpu qemu64,+rdrand -m 2G
        -serial file:console.log -serial file:tests.log
        -drive if=none,id=root,format=raw,file=root.img -device nvme,serial=root,drive=root
        -drive if=virtio,format=raw,file=payload.img
    """
    qemu = ["qemu-system-x86_64", *machine.split(), "-kernel", str(vmlinuz), "-append", " ".join(KERNEL_ARGUMENTS)]
    try:
        # The guest must not outlive this script, however that ends.
        done = subprocess.run(
            ["setpriv", "--pdeathsig", "KILL", *qemu],
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"the guest did not finish in {timeout} s"
    return f"qemu failed with status {done.returncode}: {done.stderr.strip()}" if done.returncode else None


def keep_log(log: Path, configuration: Configuration) -> str:
    text = log.read_text(errors="replace").strip() if log.exists() else ""
    (CACHE / f"{configuration.name}.{log.name}").write_text(f"{text}\n")
    return text


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (SetupError, OSError) as error:
        print(f"kernel-matrix: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
