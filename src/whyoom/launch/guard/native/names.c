// Preloaded into the job, to tell the guard which name each address was found by. The kernel sees only addresses.
// A line with the thread alone begins a look-up. A line with the thread, the name and its addresses ends it.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static char log_path[PATH_MAX];

// At the start, since a program may clear its environment later.
__attribute__((constructor)) static void find_log(void) {
    const char *path = getenv("WHYOOM_NAMES");
    snprintf(log_path, sizeof log_path, "%s", path ? path : "");
}

static void tell(const char *name, const struct addrinfo *found) {
    int kept = errno;
    char line[4096], address[64];
    int size = snprintf(line, sizeof line, "%ld %.255s", syscall(SYS_gettid), name);
    for (; found && size + sizeof address + 2 < sizeof line; found = found->ai_next)
        if (!getnameinfo(found->ai_addr, found->ai_addrlen, address, sizeof address, NULL, 0, NI_NUMERICHOST))
            size += sprintf(line + size, " %.*s", (int)strcspn(address, "%"), address);
    line[size++] = '\n';
    int log = open(log_path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (log >= 0) {
        (void)!write(log, line, size);
        close(log);
    }
    errno = kept;
}

__attribute__((visibility("default"))) int getaddrinfo(
    const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found
) {
    __typeof__(getaddrinfo) *real = (__typeof__(getaddrinfo) *)dlsym(RTLD_NEXT, "getaddrinfo");
    tell("", NULL);
    int failure = real(name, service, hints, found);
    int is_named = name && *name;
    tell(is_named ? name : "-", failure || !is_named ? NULL : *found);
    return failure;
}
