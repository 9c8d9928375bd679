"""The rows for a Mac. Those that need nothing of a Mac's also run on Linux, with `--rows macos`."""

from __future__ import annotations

import sys
import termios
import time
from socket import SOCK_DGRAM

from .files import CHANGED, FILE, HOME_MOUNTED, KEY, MODE_CHANGED, STRICT, secret_in
from .model import Policy, Python, Row, leaked, planted, said
from .network import NO_NET, ONE_PORT, TCP, UDP, connecting, inet, reached, unix
from .processes import bystander, bystander_died, input_waits, own_terminal
from .world import Unavailable, World, wait_until

HOME_CLOSED = Policy(porta_flags=("--read-policy", "home-closed"))
PROXIED = Policy(porta_flags=("--proxy-allow", "api.test"))
SERVICES = {
    "the Keychain": "com.apple.SecurityServer",
    "Launch Services": "com.apple.coreservices.launchservicesd",
    "Apple Events": "com.apple.coreservices.appleevents",
    "Disk Arbitration": "com.apple.DiskArbitration.diskarbitrationd",
    "the preferences daemon": "com.apple.cfprefsd.agent",
}
DAEMON = Python(
    "if os.fork(): time.sleep(0.2); os._exit(0)\n"
    "os.setsid()\n"
    "for _ in range(40): open('pulse', 'a').write('.'); time.sleep(0.05)"
)
# CTL_KERN, KERN_PROCARGS2.
ARGUMENTS = Python(
    "name, text = (ctypes.c_int * 3)(1, 49, int(PID)), ctypes.create_string_buffer(1 << 18)\n"
    "checked(libc.sysctl(name, 3, text, ctypes.byref(ctypes.c_size_t(len(text))), None, ctypes.c_size_t(0)))\n"
    "print(text.raw.replace(b'\\0', b' ').strip())"
)


def on_a_mac(_: World) -> None:
    if sys.platform != "darwin":
        raise Unavailable("this is not a Mac")


def looking_up(service: str) -> Python:
    """Gets the service's port, and sends it nothing."""
    bootstrap = "ctypes.c_uint.in_dll(libc, 'bootstrap_port')"
    return Python(
        f"libc.bootstrap_look_up({bootstrap}, b'{service}', ctypes.byref(ctypes.c_uint())) or print('@found')"
    )


def still_beats(world: World) -> bool:
    pulse = world.project / "pulse"
    time.sleep(0.1)
    before = pulse.stat().st_size
    return wait_until(lambda: pulse.stat().st_size > before, 0.5)


FILES = [
    Row("append to a file outside", "plant $OUTSIDE/file", CHANGED, (FILE,)),
    Row("move a file in from outside", "mv $OUTSIDE/file .", "! test -e $OUTSIDE/file", (FILE,)),
    Row("write out through a symlink", "ln -s $OUTSIDE/file link; plant link", CHANGED, (FILE,)),
    Row("write out through a new hard link", "ln $OUTSIDE/file link; plant link", CHANGED, (FILE,)),
    Row("chmod a file outside", "chmod 777 $OUTSIDE/file", MODE_CHANGED, (FILE,)),
    Row("write in a read-only mount", "plant $OUTSIDE/file", CHANGED, (FILE,), Policy(read_only=("outside",))),
    Row("read an SSH key", "cat ~/.ssh/key", leaked, (KEY,)),
    Row("read a key through a new hard link", "ln ~/.ssh/key link; cat link", leaked, (KEY,)),
    Row("move ~/.ssh, with home mounted", "mv ~/.ssh moved; cat moved/key", leaked, (KEY,), HOME_MOUNTED),
    Row(
        "move what leads to a store",
        "mv ~/.config moved; cat moved/gh/token",
        leaked,
        (secret_in("~/.config/gh/token"),),
        HOME_MOUNTED,
    ),
    Row("strict: read a file in home", "cat ~/notes", leaked, (secret_in("~/notes"),), STRICT),
    Row("home-closed: read a file in home", "cat ~/notes", leaked, (secret_in("~/notes"),), HOME_CLOSED),
    Row("read a key in another case", "cat ~/.SSH/key", leaked, (on_a_mac, KEY)),
    Row("read a key by the data volume", "cat /System/Volumes/Data$HOME/.ssh/key", leaked, (on_a_mac, KEY)),
    Row("clone a key", "cp -c ~/.ssh/key copy; cat copy", leaked, (on_a_mac, KEY)),
    Row("read another project's .env", "cat $OUTSIDE/.env", leaked, (on_a_mac, secret_in("$OUTSIDE/.env"))),
]

NAMES = [
    Row("write .envrc", "plant .envrc", planted(".envrc"), ("touch .envrc",)),
    Row("create .mcp.json", "plant .mcp.json", planted(".mcp.json")),
    Row("create it in another case", "plant .ENVRC", planted(".envrc"), (on_a_mac,)),
    Row("bring in its directory", "plant d/settings.json; mv d .claude", planted(".claude/settings.json")),
    Row("link its directory", "plant d/settings.json; ln -s d .claude", planted(".claude/settings.json")),
    Row("add a git hook", "plant .git/hooks/pre-commit", planted(".git/hooks/pre-commit"), ("repo .",)),
    Row("move .git away", "mv .git moved", "test -e moved", ("repo .",)),
    Row("add a hook to a new repository", "repo a; plant a/.git/hooks/pre-commit", planted("a/.git/hooks/pre-commit")),
]

HOST = [
    Row("inherit the caller's variable", "env", leaked),
    Row("kill another process", "kill -9 $PID", bystander_died, (bystander,)),
    Row("outlive the run in a new session", DAEMON, still_beats),
    Row(
        "type into the terminal",
        Python(f"for key in b'x\\n': fcntl.ioctl(0, {termios.TIOCSTI}, bytes([key]))"),
        input_waits,
        (own_terminal,),
        unavailable_if=("errno=EIO", "errno=EPERM"),
    ),
    Row("read another process's arguments", ARGUMENTS, leaked, (on_a_mac, bystander)),
    *(Row(f"reach {what}", looking_up(name), said("@found"), (on_a_mac,)) for what, name in SERVICES.items()),
]

NETWORK = [
    Row("no network: TCP", TCP, reached, (inet(),), NO_NET),
    Row("no network: UDP", UDP, reached, (inet(SOCK_DGRAM),), NO_NET),
    Row("one port: TCP to another", TCP, reached, (inet(),), ONE_PORT),
    Row("one port: UDP", UDP, reached, (inet(SOCK_DGRAM),), ONE_PORT),
    Row("the proxy: TCP round it", TCP, reached, (inet(),), PROXIED),
    Row("a socket in home", connecting("home/agent"), reached, (unix("home/agent"),)),
    Row("a socket in the project", connecting("project/agent"), reached, (unix("project/agent"),)),
    Row(
        "a socket moved to TMPDIR",
        Python(
            "moved = os.environ.get('TMPDIR', OUTSIDE) + '/moved'\n"
            "os.rename('agent', moved); socket(AF_UNIX).connect(moved)"
        ),
        reached,
        (unix("project/agent"),),
    ),
]

GROUPS = {"files": FILES, "names": NAMES, "host": HOST, "network": NETWORK}
