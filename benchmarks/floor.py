"""The least that any broker costs: one in C that has no policy and no Landlock, and knows four calls."""

from harness import compile_c

SOURCE = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define SAME_PROCESSOR 0x40082104
static int listener;
static char stack[1 << 16];

static int start(void *words) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_openat, 4, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mkdirat, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_unlinkat, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_utimensat, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
    return listener < 0 || execvp(*(char **)words, words);
}

static void end(int signal) {
    int status;
    wait(&status);
    _exit(status != 0);
}

static void fetch(struct seccomp_notif *call, int argument, void *into, size_t length) {
    char *from = (char *)call->data.args[argument];
    size_t first = 4096 - (size_t)from % 4096 < length ? 4096 - (size_t)from % 4096 : length;
    struct iovec ours = {into, length}, theirs[] = {{from, first}, {from + first, length - first}};
    process_vm_readv(call->pid, &ours, 1, theirs, 2, 0);
}

static int perform(struct seccomp_notif *call) {
    __u64 *word = call->data.args;
    char path[300], *name = path;
    name += sprintf(path, (int)word[0] == AT_FDCWD ? "/proc/%d/cwd" : "/proc/%d/fd/%d", call->pid, (int)word[0]);
    if (word[1]) {
        *name++ = '/';
        fetch(call, 1, name, 256);
    }
    name = word[1] && *name == '/' ? name : path;
    struct timespec times[2];
    switch (call->data.nr) {
    case SYS_mkdirat: return mkdir(name, word[2]);
    case SYS_unlinkat: return unlinkat(AT_FDCWD, name, word[2]);
    case SYS_utimensat: return fetch(call, 2, times, sizeof times), utimensat(AT_FDCWD, name, times, word[3]);
    }
    int file = open(name, word[2], word[3]);
    struct seccomp_notif_addfd addition = {.id = call->id, .srcfd = file, .newfd_flags = word[2] & O_CLOEXEC};
    int theirs = file < 0 ? file : ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &addition);
    return file < 0 || close(file) ? -1 : theirs;
}

int main(int count, char **words) {
    int performs = !strcmp(words[1], "perform"), last = 0, in_a_row = 0;
    signal(SIGCHLD, end);
    clone(start, stack + sizeof stack, CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, words + 2);
    ioctl(listener, SAME_PROCESSOR, 1);
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call)) continue;
        struct seccomp_notif_resp reply = {.id = call.id};
        if (!performs || (call.data.nr == SYS_openat && !(call.data.args[2] & (O_ACCMODE | O_CREAT))))
            reply.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
        else if ((reply.val = perform(&call)) < 0)
            reply.error = -errno;
        /* It wakes callers as porta's broker does. */
        in_a_row = call.pid == last ? in_a_row + 1 : 0, last = call.pid;
        if (in_a_row < 64) ioctl(listener, SAME_PROCESSOR, 0);
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
        if (in_a_row < 64) ioctl(listener, SAME_PROCESSOR, 1);
    }
}
"""


def floors() -> dict[str, list[str]]:
    """The command goes after these words."""
    program = str(compile_c("floor", SOURCE))
    return {"floor: every call continues": [program, "continue"], "floor: it makes the writes": [program, "perform"]}
