/* Allocates in signal handlers, in coroutines and under seccomp. Each step leaks COUNT 100-byte blocks. */
/* variants: all */
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "workload.h"

static char alternate_stack[256 << 10];

static FRAME void in_handler(int number) {
    (void)number;
    free(keep(malloc(50)));
    REQUIRE(keep(malloc(100)));
}

/* raise_signals COUNT ON_ALTERNATE_STACK */
STEP(raise_signals) {
    REQUIRE(sigaltstack(&(stack_t){.ss_sp = alternate_stack, .ss_size = sizeof(alternate_stack)}, nullptr) ==
            0);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = in_handler, .sa_flags = arg[1] ? SA_ONSTACK : 0},
              nullptr);
    for (long i = 0; i < arg[0]; i++)
        raise(SIGUSR2);
    return 0;
}

#ifdef __GLIBC__ /* musl has no swapcontext() */
static ucontext_t caller, coroutine;

static FRAME void in_coroutine(void) {
    for (;;) {
        void *temporary = keep(malloc(50));
        REQUIRE(keep(malloc(100)));
        free(temporary);
        swapcontext(&coroutine, &caller);
    }
}

STEP(switch_contexts) {
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = alternate_stack, .ss_size = sizeof(alternate_stack)};
    makecontext(&coroutine, in_coroutine, 0);
    for (long i = 0; i < arg[0]; i++) {
        swapcontext(&caller, &coroutine);
        free(keep(malloc(70)));
    }
    return 0;
}
#endif

/* musl-gcc lacks the kernel headers, so the required classic BPF definitions are repeated here. */
struct instruction {
    unsigned short code;
    unsigned char if_true, if_false;
    unsigned operand;
};
enum {
    LOAD_WORD = 0x20,
    JUMP_IF_EQUAL = 0x15,
    RETURN = 0x06,
    SECCOMP_FILTER = 2
};
#define ALLOW(name) {JUMP_IF_EQUAL, 0, 1, SYS_##name}, {RETURN, 0, 0, 0x7fff0000}

/* Installs a seccomp filter that kills the process on any system call that the workload does not need. */
STEP(install_seccomp) {
    static const struct instruction filter[] = {
        {LOAD_WORD, 0, 0, 0}, ALLOW(read),
        ALLOW(write),         ALLOW(exit_group),
        ALLOW(brk),           ALLOW(mmap),
        ALLOW(munmap),        ALLOW(mprotect),
        ALLOW(madvise),       ALLOW(futex),
        ALLOW(getrusage),     ALLOW(getcpu),
        ALLOW(clock_gettime), {RETURN, 0, 0, 0x80000000},
    };
    struct {
        unsigned short length;
        const struct instruction *filter;
    } program = {sizeof(filter) / sizeof(filter[0]), filter};
    free(keep(malloc(100))); /* allocator initialization uses other system calls */
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_FILTER, &program) == 0);
    return 0;
}

STEP(leak) {
    for (long i = 0; i < arg[0]; i++) {
        REQUIRE(keep(malloc(100)));
    }
    return 0;
}

int main(void) {
    /* _exit() skips the allocator's exit handlers, whose system calls the filter denies. */
    _exit(workload_serve());
}
