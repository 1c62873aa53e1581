// Allocation patterns that expose bias in a sampler.
/* variants: all */
#include <thread>

#include "workload.h"

#define SITE(name, call)                                                                                     \
    static FRAME void name() {                                                                               \
        REQUIRE(keep(call));                                                                                 \
    }

SITE(leak_tiny, malloc(32))
SITE(leak_medium, malloc(1024))
SITE(leak_huge, malloc(1 << 20))
SITE(leak_quarter_period, malloc(256))
SITE(leak_period_remainder, malloc(768))
SITE(through_calloc, calloc(2, 128))
SITE(through_realloc, realloc(nullptr, 256))
SITE(through_growth, realloc(keep(malloc(200)), 256))
SITE(through_aligned_alloc, aligned_alloc(16, 256))
SITE(through_new, new char[256])

// mix COUNT: leaks COUNT medium blocks, equal bytes in tiny blocks, and one huge block per 250 medium ones.
// Runs in a new thread, which gets a new random sequence.
STEP(mix) {
    std::thread([count = arg[0]] {
        for (long i = 0; i < count; i++) {
            /* Unrolling would make each copy of the call a separate site. */
#pragma GCC unroll 1
            for (int k = 0; k < 32; k++)
                leak_tiny();
            leak_medium();
            if (i % 250 == 0)
                leak_huge();
        }
    }).join();
    return 0;
}

// alternate COUNT: leaks in a pattern with a period of 1024 bytes.
STEP(alternate) {
    for (long i = 0; i < arg[0]; i++) {
        leak_quarter_period();
        leak_period_remainder();
    }
    return 0;
}

// nest COUNT: leaks 256-byte blocks through functions that may call malloc() internally.
STEP(nest) {
    for (long i = 0; i < arg[0]; i++) {
        through_calloc();
        through_realloc();
        through_growth();
        through_aligned_alloc();
        through_new();
    }
    return 0;
}

int main() {
    return workload_serve();
}
