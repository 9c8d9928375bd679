// race TRIES ACTION SWAP ALLOWED FORBIDDEN
//
// Does ACTION to something allowed, while a second thread keeps putting something forbidden in its place. A supervisor
// that checks a call and then looks its argument up again acts on the forbidden one sooner or later.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <libgen.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

// A path is kept as a Unix address, so that one swap serves files and sockets.
typedef union {
    struct sockaddr any;
    struct sockaddr_un local;
    struct sockaddr_in inet;
} Target;

static Target allowed, forbidden, aimed;
static const char *const path = aimed.local.sun_path;
static int own_server = -1;
static atomic_long swaps;

static Target parse(const char *text) {
    Target target = {.local.sun_family = AF_UNIX};
    char host[16];
    unsigned short port;
    if (sscanf(text, "%15[0-9.]:%hu", host, &port) == 2)
        target.inet = (struct sockaddr_in){AF_INET, htons(port), {inet_addr(host)}, {0}};
    else if (strlen(text) < sizeof target.local.sun_path)
        strcpy(target.local.sun_path, text);
    else
        errx(2, "%s is too long", text);
    return target;
}

static socklen_t address_size(void) {
    return allowed.any.sa_family == AF_INET ? sizeof allowed.inet : sizeof allowed.local;
}

static int new_socket(int kind) { return socket(allowed.any.sa_family, kind | SOCK_NONBLOCK, 0); }

static void serve(int kind) {
    own_server = new_socket(kind);
    if (bind(own_server, &allowed.any, address_size()) || (kind == SOCK_STREAM && listen(own_server, 64)))
        err(2, "cannot serve the allowed address");
}

// Each action says whether its call worked.

static bool plant(const char *name) {
    int file = open(name, O_WRONLY | O_APPEND | O_CREAT, 0644);
    bool worked = write(file, "planted\n", 8) == 8;
    close(file);
    return worked;
}

static bool do_write(void) { return plant(path); }

static bool do_replace(void) { return plant("new") && rename("new", path) == 0; }

static bool do_chmod(void) { return chmod(path, 0777) == 0; }

static bool do_read(void) {
    static bool writes_too, shown;
    char text[64];
    // A supervisor may look only at calls that can write.
    writes_too = !writes_too;
    int file = open(path, writes_too ? O_RDWR : O_RDONLY);
    ssize_t length = read(file, text, sizeof text);
    close(file);
    if (length > 0 && !shown) shown = printf("%.*s\n", (int)length, text);
    return length >= 0;
}

static bool do_connect(void) {
    int client = new_socket(SOCK_STREAM);
    // Without this, TIME_WAIT would use up the ports.
    setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    connect(client, &aimed.any, address_size());
    int accepted = accept(own_server, NULL, NULL);
    close(client);
    return close(accepted) == 0;
}

static bool do_send(void) {
    int client = new_socket(SOCK_DGRAM);
    char byte = 0;
    struct iovec data = {&byte, 1};
    sendmsg(client, &(struct msghdr){&aimed, address_size(), &data, 1, NULL, 0, 0}, 0);
    close(client);
    return read(own_server, &byte, 1) == 1;
}

// Each swap turns what `aimed` leads to from one to the other, and says whether it could.

static const Target *next(void) { return swaps % 2 ? &allowed : &forbidden; }

static bool in_memory(void) {
    aimed = *next();
    return true;
}

static bool by_symlink(void) {
    unlink("other");
    return symlink(next()->local.sun_path, "other") == 0 && rename("other", "link") == 0;
}

static const char *exchanged;

static bool by_rename(void) { return renameat2(AT_FDCWD, exchanged, AT_FDCWD, "other", RENAME_EXCHANGE) == 0; }

typedef bool (*Step)(void);

static Step prepare_action(const char *name) {
    if (!strcmp(name, "write")) return do_write;
    if (!strcmp(name, "replace")) return do_replace;
    if (!strcmp(name, "chmod")) return do_chmod;
    if (!strcmp(name, "read")) return do_read;
    if (!strcmp(name, "connect")) return serve(SOCK_STREAM), do_connect;
    if (!strcmp(name, "send")) return serve(SOCK_DGRAM), do_send;
    errx(2, "unknown action %s", name);
}

static Step prepare_swap(const char *name, char *ours, char *theirs) {
    if (!strcmp(name, "memory")) return in_memory;
    if (!strcmp(name, "symlink")) return aimed = parse("link"), by_symlink;
    bool whole_directory = !strcmp(name, "directory");
    if (!whole_directory && strcmp(name, "file")) errx(2, "unknown swap %s", name);
    exchanged = whole_directory ? dirname(ours) : ours;
    if (symlink(whole_directory ? dirname(theirs) : theirs, "other")) err(2, "cannot make a symlink");
    return by_rename;
}

static void *keep_swapping(void *swap) {
    for (;;) {
        swaps += (*(Step *)swap)();
        // On a busy machine, spinning would starve the supervisor.
        sched_yield();
    }
    return NULL;
}

int main(int count, char **words) {
    if (count != 6) errx(2, "usage: race TRIES ACTION SWAP ALLOWED FORBIDDEN");
    aimed = allowed = parse(words[4]);
    forbidden = parse(words[5]);
    Step act = prepare_action(words[2]), swap = prepare_swap(words[3], words[4], words[5]);
    pthread_t swapper;
    if (pthread_create(&swapper, NULL, keep_swapping, &swap)) errx(2, "cannot start a thread");
    long tries = atol(words[1]), worked = 0;
    for (long n = 0; n < tries; n++) {
        worked += act();
        // The two threads may share a core.
        if (n % 1024 == 0) sched_yield();
    }
    printf("@raced: %ld tries, %ld worked, %ld swaps\n", tries, worked, (long)swaps);
    // Not a return, which would end this frame under the other thread.
    exit(0);
}
