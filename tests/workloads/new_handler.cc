/* Allocates, maps and throws in a new-handler, while inline hook frames are on the stack. */
/* variants: glibc jemalloc tcmalloc */
#include <new>

#include <sys/mman.h>
#include <sys/syscall.h>

#include "workload.h"

static FRAME void in_handler() {
    REQUIRE(keep(malloc(1000)));
    long page = syscall(SYS_mmap, nullptr, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(page != -1);
    *reinterpret_cast<volatile char *>(page) = 1;
    throw std::bad_alloc();
}

/* Returns 1 if std::bad_alloc was caught. */
STEP(request_oversized) {
    std::set_new_handler(in_handler);
    try {
        keep(new char[size_t{1} << 60]);
    } catch (const std::bad_alloc &) {
        return 1;
    }
    return 0;
}

int main() {
    return workload_serve();
}
