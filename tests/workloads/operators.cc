// Exercises every form of new and delete, and each failure path of new.
/* variants: all */
#include <csetjmp>
#include <cstdint>
#include <new>

#include "workload.h"

namespace {

constexpr std::size_t SIZE = 192;
constexpr std::align_val_t ALIGNMENT{64};
volatile std::size_t oversized_bytes = SIZE_MAX / 4 + 1;

FRAME void *create(long form, std::size_t size) {
    switch (form) {
    case 0:
        return operator new(size);
    case 1:
        return operator new[](size);
    case 2:
        return operator new(size, ALIGNMENT);
    case 3:
        return operator new[](size, ALIGNMENT);
    case 4:
        return operator new(size, std::nothrow);
    case 5:
        return operator new[](size, std::nothrow);
    case 6:
        return operator new(size, ALIGNMENT, std::nothrow);
    default:
        return operator new[](size, ALIGNMENT, std::nothrow);
    }
}

// Entry N releases what form N % 4 creates.
void (*const deleters[])(void *) = {
    [](void *block) { operator delete(block); },
    [](void *block) { operator delete[](block); },
    [](void *block) { operator delete(block, ALIGNMENT); },
    [](void *block) { operator delete[](block, ALIGNMENT); },
    [](void *block) { operator delete(block, std::nothrow); },
    [](void *block) { operator delete[](block, std::nothrow); },
    [](void *block) { operator delete(block, ALIGNMENT, std::nothrow); },
    [](void *block) { operator delete[](block, ALIGNMENT, std::nothrow); },
    [](void *block) { operator delete(block, SIZE); },
    [](void *block) { operator delete[](block, SIZE); },
    [](void *block) { operator delete(block, SIZE, ALIGNMENT); },
    [](void *block) { operator delete[](block, SIZE, ALIGNMENT); },
};

std::jmp_buf jump_buffer;

} // namespace

// leak FORM COUNT: blocks of 192 bytes.
STEP(leak) {
    for (long i = 0; i < arg[1]; i++)
        REQUIRE(keep(create(arg[0], SIZE)));
    return 0;
}

// pair FORM COUNT: frees with one of the twelve forms of delete. Addresses are not reused, because reuse
// would mask a missed delete.
STEP(pair) {
    void *blocks[100];
    REQUIRE(arg[1] <= 100);
    for (long i = 0; i < arg[1]; i++)
        blocks[i] = create(arg[0] % 8, SIZE);
    for (long i = 0; i < arg[1]; i++)
        deleters[arg[0]](blocks[i]);
    return 0;
}

// exhaust HANDLER: returns how many of the eight forms failed as specified. HANDLER 0 installs no new-
// handler; 1 installs one that throws.
STEP(exhaust) {
    std::set_new_handler(arg[0] ? +[] { throw std::bad_alloc(); } : nullptr);
    long failures = 0;
    for (long form = 0; form < 8; form++) {
        try {
            failures += !keep(create(form, oversized_bytes)) && form >= 4;
        } catch (const std::bad_alloc &) {
            failures += form < 4;
        }
    }
    return failures;
}

// jump COUNT: leaves operator new by longjmp() from the new-handler. Returns the number of jumps.
STEP(jump) {
    std::set_new_handler([] { std::longjmp(jump_buffer, 1); }); // NOLINT(cert-err52-cpp)
    static long jumps;
    for (jumps = 0; jumps < arg[0]; jumps++)
        if (setjmp(jump_buffer) == 0) // NOLINT(cert-err52-cpp)
            REQUIRE(!keep(create(jumps % 4, oversized_bytes)));
    return jumps;
}

int main() {
    return workload_serve();
}
