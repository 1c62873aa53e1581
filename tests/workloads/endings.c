/* Loses blocks or keeps them reachable, and then ends its image in one of several ways. */
/* variants: glibc glibc_static musl jemalloc */
#include <sys/mman.h>
#include <sys/syscall.h>

#include "workload.h"

enum {
    BLOCK = 200,
    NODE = 20000
};

int mallctl(const char *name, void *old_value, size_t *old_size, void *new_value, size_t new_size)
    __attribute__((weak));
void *mallocx(size_t size, int flags) __attribute__((weak));

static char *true_arguments[] = {"true", nullptr};
static void **list;

static FRAME void clear_stack(void) {
    char padding[16 * 1024];
    explicit_bzero(padding, sizeof(padding));
}

/* lose COUNT */
STEP(lose) {
    for (long i = 0; i < arg[0]; i++)
        keep(calloc(1, BLOCK));
    clear_stack();
    return 0;
}

/* lose_from_explicit_tcache COUNT: requires jemalloc. */
STEP(lose_from_explicit_tcache) {
    unsigned tcache;
    size_t size = sizeof(tcache);
    REQUIRE(mallctl && mallocx && mallctl("tcache.create", &tcache, &size, nullptr, 0) == 0);
    for (long i = 0; i < arg[0]; i++)
        keep(mallocx(BLOCK, (int)(tcache + 2) << 8)); /* MALLOCX_TCACHE(tcache) */
    clear_stack();
    return 0;
}

/* grow COUNT: adds a node to a reachable list every 10 ms. */
STEP(grow) {
    for (long i = 0; i < arg[0]; i++) {
        void **node = memset(malloc(NODE), 1, NODE);
        *node = list;
        list = keep(node);
        usleep(10000);
    }
    return 0;
}

/* lose_mappings COUNT: writes to a new mapping every 10 ms, and drops its address. */
STEP(lose_mappings) {
    for (long i = 0; i < arg[0]; i++) {
        void *mapping = mmap(nullptr, NODE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(mapping != MAP_FAILED);
        keep(memset(mapping, 1, NODE));
        usleep(10000);
    }
    return 0;
}

STEP(exec_by_path_search) {
    workload_reply(0);
    REQUIRE(setenv("PATH", "/nonexistent:/usr/bin:/bin", 1) == 0);
    return execvp("true", true_arguments);
}

STEP(exec_by_descriptor) {
    workload_reply(0);
    return fexecve(open("/bin/true", O_RDONLY), true_arguments, environ);
}

STEP(exec_by_system_call) {
    workload_reply(0);
    return syscall(SYS_execve, "/bin/true", true_arguments, environ);
}

STEP(fail_to_exec) {
    return execv("/nonexistent", true_arguments);
}

int main(void) {
    return workload_serve();
}
