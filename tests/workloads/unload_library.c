/* Unloads an allocator library and maps anonymous memory at its former address. */
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>

#include "workload.h"

static void *library;

STEP(load) {
    REQUIRE(library = dlopen("$ORIGIN/libprefixed.so", RTLD_NOW | RTLD_LOCAL));
    return 0;
}

static volatile sig_atomic_t continued;

static void on_continue(int number) {
    continued = number;
}

/* Returns nonzero if the process received SIGCONT. */
STEP(unload_and_map_over) {
    void *page = (void *)((uintptr_t)dlsym(library, "malloc") & -4096UL);
    signal(SIGCONT, on_continue);
    REQUIRE(dlclose(library) == 0);
    REQUIRE(mmap(page, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1,
                 0) == page);
    return continued;
}

int main(void) {
    return workload_serve();
}
