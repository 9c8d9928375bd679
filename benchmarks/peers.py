"""The other sandboxes, each asked for as much of porta's default policy as it can give."""

import json
import os
from pathlib import Path

from harness import STORES, compile_c

TRUE = "/bin/true"

# Runs its arguments as Docker's seccomp profile would.
REFUSE_NAMESPACES = r"""
#include <errno.h>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_unshare, 4, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_pidfd_getfd, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_clone, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JSET, CLONE_NEWUSER, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    if (!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        execvp(argv[1], argv + 1);
    return 127;
}
"""


def bubblewrap(*extra: str) -> list[str]:
    """The same mounts as porta's default policy. It has no Landlock and no seccomp."""
    project, home = Path.cwd(), Path.home()
    command = ["bwrap", "--unshare-user", "--unshare-pid", "--die-with-parent"]
    command += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    for path in ["/tmp", project, project / ".git"]:
        command += ["--bind", str(path), str(path)]
    for name in [".git/hooks", ".git/config", "porta.toml"]:
        command += ["--ro-bind", str(project / name), str(project / name)]
    for store in STORES:
        command += ["--tmpfs", str(home / store)]
    return [*command, *extra, TRUE]


def nono(verb: str) -> list[str]:
    """The command goes after these words."""
    return ["nono", verb, "--silent", "--allow", ".", "--allow", "/tmp", "--read", "/usr", "--read", "../bin", "--"]


def codex() -> list[str]:
    """The command goes after these words."""
    access = {":root": "read", "/tmp": "write", str(Path.cwd()): "write"}
    access |= {str(Path.home() / store): "deny" for store in STORES}
    lines = ['default_permissions = "timed"', "check_for_update_on_startup = false", "analytics.enabled = false"]
    lines += ["permissions.timed.network.enabled = true"]
    lines += [f'permissions.timed.filesystem.{json.dumps(path)} = "{how}"' for path, how in access.items()]
    state = Path.home().parent / "codex"
    state.mkdir(exist_ok=True)
    (state / "config.toml").write_text("\n".join(lines) + "\n")
    os.environ["CODEX_HOME"] = str(state)
    return ["codex", "sandbox", "-P", "timed", "-C", str(Path.cwd()), "--"]


def build_refuser() -> str:
    return str(compile_c("refuse-namespaces", REFUSE_NAMESPACES))
