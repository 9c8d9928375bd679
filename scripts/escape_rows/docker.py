"""Refuses namespaces the way Docker's seccomp profile does."""

from __future__ import annotations

import ctypes
import errno
import struct

from .isolation import CLONE_NEWUSER, check, libc
from .syscalls import number

LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
NUMBER_AT, FIRST_ARGUMENT_AT = 0, 16
ALLOW, FAIL = 0x7FFF0000, 0x00050000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2


def refuse_namespaces() -> None:
    """For this process and all that it starts."""
    steps = [
        (LOAD, 0, 0, NUMBER_AT),
        (IF_EQUAL, 4, 0, number("unshare")),
        (IF_EQUAL, 3, 0, number("pidfd_getfd")),
        (IF_EQUAL, 0, 3, number("clone")),
        (LOAD, 0, 0, FIRST_ARGUMENT_AT),
        (IF_ANY_BIT, 0, 1, CLONE_NEWUSER),
        (RETURN, 0, 0, FAIL | errno.EPERM),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    check(libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))), "give up new privileges")
    check(libc.prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program), "install a seccomp filter")
