/* Allocates from a configurable number of distinct call stacks. */
#include "workload.h"

#define BRANCH(digit)                                                                                        \
    case digit:                                                                                              \
        call_branch(number / 10, depth - 1);                                                                 \
        __asm__ volatile("# " #digit); /* prevents merging of the calls */                                   \
        break

static FRAME void call_branch(long number, int depth) {
    if (depth == 0) {
        REQUIRE(keep(malloc(16)));
        return;
    }
    /* NOLINTBEGIN(bugprone-switch-missing-default-case,bugprone-branch-clone) */
    switch (number % 10) {
        BRANCH(0);
        BRANCH(1);
        BRANCH(2);
        BRANCH(3);
        BRANCH(4);
        BRANCH(5);
        BRANCH(6);
        BRANCH(7);
        BRANCH(8);
        BRANCH(9);
    }
    /* NOLINTEND(bugprone-switch-missing-default-case,bugprone-branch-clone) */
}

/*
 * leak_from_stacks FIRST COUNT [DIGITS]: leaks 16 bytes from each of COUNT stacks, numbered from FIRST.
 * DIGITS is the number of decimal digits in a stack number, 5 by default.
 */
STEP(leak_from_stacks) {
    for (long i = 0; i < arg[1]; i++)
        call_branch(arg[0] + i, arg[2] ? (int)arg[2] : 5);
    return 0;
}

int main(void) {
    return workload_serve();
}
