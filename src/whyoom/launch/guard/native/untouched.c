// Spares the guard the calls that only read an untouched file, which are nearly all that imports make.
// The kernel is asked first, with a pass that the filter lets by. Its answer stands unless the tracer has marked the
// inode that it found: see `Tree._mark`. Programs that do not come this way are only slower.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MARKS (1 << 20)
#define PASS (0x57594f4dUL << 32 | (unsigned)AT_FDCWD)  // the kernel reads only the lower half

static const volatile char *marks;  // one for each remainder of an inode, then one for all

__attribute__((constructor)) static void map_marks(void) {
    const char *path = getenv("WHYOOM_MARKS");
    int kept = errno, file = path ? syscall(SYS_openat, PASS, path, O_RDONLY | O_CLOEXEC) : -1;
    if (file >= 0) {
        void *mapped = mmap(NULL, MARKS + 1, PROT_READ, MAP_SHARED, file, 0);
        marks = mapped == MAP_FAILED ? NULL : mapped;
        close(file);
    }
    errno = kept;
}

static int is_untouched(const char *path, struct stat *status, int flags) {
    if (!marks || marks[MARKS] || !path || *path != '/' || !strncmp(path, "/proc/", 6) || !strncmp(path, "/dev/", 5))
        return 0;
    int kept = errno, is_found = !syscall(SYS_newfstatat, PASS, path, status, flags);
    errno = kept;
    return is_found && !marks[status->st_ino % MARKS];
}

// Each passes the call on to the next library, or to the kernel while that is not known: an allocator opens files
// before any constructor has run, and `dlsym` would allocate.
#define WRAP(name, parameters)                                                  \
    static int(*next_##name) parameters;                                        \
    __attribute__((constructor)) static void find_##name(void) {                \
        if (!(next_##name = (int(*) parameters)dlsym(RTLD_NEXT, #name)))        \
            dlerror();                                                          \
    }                                                                           \
    int wrapped_##name parameters __asm__(#name);                               \
    int wrapped_##name parameters

#define STATUS(name, flags, parameters, ...)                                    \
    WRAP(name, parameters) {                                                    \
        if (is_untouched(path, status, flags))                                  \
            return 0;                                                           \
        return next_##name ? next_##name(__VA_ARGS__) : syscall(SYS_newfstatat, AT_FDCWD, path, status, flags); \
    }

// Python calls the first two if it was built with glibc 2.33 or later, and else the others.
STATUS(stat64, 0, (const char *path, struct stat *status), path, status)
STATUS(lstat64, AT_SYMLINK_NOFOLLOW, (const char *path, struct stat *status), path, status)
STATUS(__xstat64, 0, (int version, const char *path, struct stat *status), version, path, status)
STATUS(__lxstat64, AT_SYMLINK_NOFOLLOW, (int version, const char *path, struct stat *status), version, path, status)

WRAP(open64, (const char *path, int flags, ...)) {
    struct stat status;
    if (!(flags & ~O_CLOEXEC) && is_untouched(path, &status, 0) && S_ISREG(status.st_mode))
        return syscall(SYS_openat, PASS, path, flags);
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    return next_open64 ? next_open64(path, flags, mode) : syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}
