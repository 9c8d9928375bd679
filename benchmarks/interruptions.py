"""Counts the calls that fail with EINTR, which a call that waits for a supervisor can do and a file call otherwise cannot."""

import subprocess
from pathlib import Path

from harness import compile_c

# Preloaded into make, the compiler and its tools. libc's calls to itself, other than through these, are not seen.
COUNTER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <string.h>

long write(int, const void *, unsigned long);

static void note(int failed) {
    int error = errno;
    const char *line = failed && error == EINTR ? "@interrupted\n" : "@call\n";
    write(2, line, strlen(line));
    errno = error;
}

// None takes more than five arguments, and all are passed in registers.
#define COUNT(type, name, failure)                                                          \
    type name(long a, long b, long c, long d, long e) {                                     \
        type result = ((type (*)(long, long, long, long, long))dlsym(RTLD_NEXT, #name))(a, b, c, d, e); \
        note(result == failure);                                                            \
        return result;                                                                      \
    }
"""
RETURN_NUMBERS = (
    *("open", "open64", "openat", "openat64", "creat", "mkstemp", "mkstemp64", "mkstemps", "mkstemps64"),
    *("mkdir", "rmdir", "unlink", "unlinkat", "remove", "rename", "chmod", "fchmod"),
)
RETURN_POINTERS = ("fopen", "fopen64")

STORM = r"""
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

static volatile sig_atomic_t signals;
static void count(int number) { signals++; }

int main(int argc, char **argv) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count}, 0);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, 0);
    int interrupted = 0, made_anyway = 0;
    for (int left = atoi(argv[1]); left > 0; left--) {
        int failed = mkdir("storm", 0777);
        if (failed && errno != EINTR) return perror("mkdir"), 1;
        interrupted += failed != 0;
        made_anyway += failed && access("storm", F_OK) == 0;
        while (rmdir("storm") && errno == EINTR) {}
    }
    printf("%d %d %d\n", interrupted, made_anyway, signals);
}
"""


def build_counter() -> Path:
    wrappers = [f"COUNT(int, {name}, -1)" for name in RETURN_NUMBERS]
    wrappers += [f"COUNT(void *, {name}, 0)" for name in RETURN_POINTERS]
    return compile_c("counter.so", COUNTER + "\n".join(wrappers), "-shared", "-fPIC", "-w")


def build_storm() -> Path:
    return compile_c("storm", STORM)


def during(wrapper: list[str], counter: Path, script: str) -> str:
    """How many of the script's calls that open, make, remove, rename or chmod a file were interrupted."""
    words = [*wrapper, "env", f"LD_PRELOAD={counter}", "sh", "-ec", script]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    interrupted = done.stderr.count("@interrupted")
    return f"{interrupted} of {interrupted + done.stderr.count('@call'):,}" + ", and it failed" * (done.returncode != 0)


def under_signals(wrapper: list[str], storm: Path, calls: int) -> list[str]:
    """Of `calls` to mkdir: those interrupted, those of them that took effect anyway, and the signals taken."""
    counts = subprocess.check_output([*wrapper, str(storm), str(calls)], stdin=subprocess.DEVNULL).split()
    return [f"{int(count):,}" for count in counts]
