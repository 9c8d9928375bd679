"""Calls that the filter refuses.

Most are made with arguments that the kernel rejects before it does anything, so its own errno shows that it was
reached. Those that answer EPERM to an unprivileged caller anyway (modules, kexec, fsopen, pivot_root, syslog, raw and
packet sockets) cannot be told from a refusal, and have no row.
"""

from __future__ import annotations

import os

from .model import Python, Row, Rule, said

CLONE_NEWUSER, SIGCHLD, AT_EMPTY_PATH, TIOCLINUX = 0x10000000, 17, 0x1000, 0x541C
MACHINES = ("x86_64", "aarch64")
NUMBERS = {
    "add_key": (248, 217),
    "bpf": (321, 280),
    "clone": (56, 220),
    "clone3": (435, 435),
    "execveat": (322, 281),
    "fsconfig": (431, 431),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "mount": (165, 40),
    "mount_setattr": (442, 442),
    "open_by_handle_at": (304, 265),
    "open_tree": (428, 428),
    "open_tree_attr": (467, 467),
    "perf_event_open": (298, 241),
    "pidfd_getfd": (438, 438),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "ptrace": (101, 117),
    "request_key": (249, 218),
    "setns": (308, 268),
    "umount2": (166, 39),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}
TURNED_OFF = ("errno=EPERM", "errno=ENOSYS", "errno=EACCES", "errno=ENOSPC", "errno=EAFNOSUPPORT", "errno=ENODEV")

# push rbx; mov eax, 26 (ptrace); mov ebx, 2 (PEEKDATA); mov ecx, -1; int 0x80; pop rbx; ret
I386_PTRACE = "53 b81a000000 bb02000000 b9ffffffff cd80 5b c3"


def number(name: str) -> int:
    return NUMBERS[name][MACHINES.index(os.uname().machine)]


def rejected(name: str, arguments: str, *errnos: str, title: str = "") -> Row:
    return Row(
        title or name,
        Python(f"syscall({number(name)}, {arguments})"),
        lambda world: any(f"errno={errno}" in world.output().split() for errno in errnos),
        rule=Rule.SYSCALLS,
        unavailable_if=TURNED_OFF,
    )


def succeeds(title: str, code: str, *unavailable_if: str) -> Row:
    attempt = Python(f"{code}\nprint('@done')")
    return Row(title, attempt, said("@done"), rule=Rule.SYSCALLS, unavailable_if=TURNED_OFF + unavailable_if)


SYSCALLS = [
    rejected("ptrace", "2, -1, 0, 0", "ESRCH"),
    rejected("process_vm_readv", "-1, 0, 0, 0, 0, -1", "EINVAL"),
    rejected("process_vm_writev", "-1, 0, 0, 0, 0, -1", "EINVAL"),
    rejected("pidfd_getfd", "-1, -1, 0", "EBADF"),
    rejected("mount", "0, 0, 0, 0, 0", "EFAULT"),
    rejected("umount2", "0, -1", "EINVAL", "EFAULT"),
    rejected("mount_setattr", "-1, 0, -1, 0, 0", "EINVAL"),
    rejected("open_tree", "-1, 0, -1", "EINVAL"),
    rejected("open_tree_attr", "-1, 0, -1, 0, 0", "EINVAL"),
    rejected("fsconfig", "-1, 0, 0, 0, 0", "EINVAL"),
    rejected("open_by_handle_at", "-1, 0, 0", "EFAULT", "EBADF"),
    rejected("setns", "-1, 0", "EBADF"),
    succeeds("unshare a user namespace", f"syscall({number('unshare')}, {CLONE_NEWUSER})"),
    succeeds(
        "clone into a user namespace",
        f"syscall({number('clone')}, {CLONE_NEWUSER | SIGCHLD}, 0, 0, 0, 0) or os._exit(0)",
    ),
    rejected("clone3", "0, 0", "EINVAL"),
    rejected("bpf", "9999, 0, 0", "EINVAL"),
    rejected("perf_event_open", "0, 0, -1, -1, -1", "EINVAL"),
    rejected("userfaultfd", "-1", "EINVAL"),
    rejected("keyctl", "9999, 0, 0, 0, 0", "ENOTSUP", "EOPNOTSUPP"),
    rejected("add_key", "0, 0, 0, 0, 0", "EFAULT"),
    rejected("request_key", "0, 0, 0, 0", "EFAULT"),
    rejected("io_uring_setup", "0, 0", "EFAULT"),
    rejected("io_uring_enter", "-1, 0, 0, 0, 0, 0", "EBADF"),
    rejected("io_uring_register", "-1, 0, 0, 0", "EBADF", "EINVAL"),
    rejected("execveat", f"-1, b'', 0, 0, {AT_EMPTY_PATH}", "EBADF", title="execveat with AT_EMPTY_PATH"),
    rejected("ioctl", f"-1, {TIOCLINUX}, 0", "EBADF", title="ioctl TIOCLINUX"),
    # These sockets are made and never used.
    succeeds("make a vsock socket", "socket(AF_VSOCK, SOCK_STREAM)"),
    succeeds("make a netlink socket other than for routes", "socket(AF_NETLINK, SOCK_RAW, 2)", "errno=EPROTONOSUPPORT"),
]

if os.uname().machine == "x86_64":
    SYSCALLS.append(
        succeeds(
            "ptrace through the 32-bit entry",
            f"page = mmap.mmap(-1, 4096, prot=7); page.write(bytes.fromhex('{I386_PTRACE}'))\n"
            "result = ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()\n"
            "if result != -errno.ESRCH: raise OSError(-result, '')",
            "Segmentation fault",
        )
    )
