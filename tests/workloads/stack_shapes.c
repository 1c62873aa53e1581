/* Each step allocates one block at the end of a call chain of a different kind. */
/* variants: glibc glibc_static musl musl_static */
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#ifdef __GLIBC__
#include <ucontext.h>
#endif

#include "workload.h"

static FRAME void leaf(void) {
    keep(malloc(100));
}

static FRAME int compare(const void *left, const void *right) {
    leaf();
    return *(const int *)left - *(const int *)right;
}

STEP(through_callback) {
    int numbers[] = {2, 1};
    qsort(numbers, 2, sizeof(int), compare);
    return 0;
}

STEP(through_libc) {
    keep(strdup("some text"));
    char *text;
    REQUIRE(asprintf(&text, "%ld", arg[0]) > 0);
    keep(fopen("/dev/null", "re"));
    return 0;
}

static FRAME void handler(int number) {
    (void)number;
    leaf();
}

/* arg[0]: whether the handler runs on an alternate signal stack. */
STEP(through_signal) {
    static char alternate_stack[1 << 16];
    stack_t stack = {.ss_sp = alternate_stack, .ss_size = sizeof(alternate_stack)};
    struct sigaction action = {.sa_handler = handler, .sa_flags = arg[0] ? SA_ONSTACK : 0};
    REQUIRE(sigaltstack(&stack, nullptr) == 0 && sigaction(SIGUSR2, &action, nullptr) == 0);
    return raise(SIGUSR2);
}

/* Most of its pages are never touched. */
static FRAME void variable_frame(size_t size) {
    _Alignas(128) char aligned[128];
    keep(aligned);
    keep(alloca(size));
    leaf();
}

STEP(through_alloca) {
    variable_frame((size_t)arg[0]);
    return 0;
}

static FRAME void recurse(long depth) {
    char local[384];
    keep(local);
    if (depth > 1)
        recurse(depth - 1);
    else
        leaf();
}

static FRAME void recurse_lightly(long depth) {
    if (depth > 1)
        recurse_lightly(depth - 1);
    else
        leaf();
}

/* arg[0] frames, of 400 bytes each or, with arg[1], of 16. */
STEP(through_recursion) {
    (arg[1] ? recurse_lightly : recurse)(arg[0]);
    return 0;
}

static FRAME void *thread_main(void *unused) {
    leaf();
    return unused;
}

STEP(in_thread) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, nullptr, thread_main, nullptr) == 0);
    return pthread_join(thread, nullptr);
}

static jmp_buf jump_buffer;

__attribute__((noreturn)) static FRAME void never_returns(void) {
    leaf();
    longjmp(jump_buffer, 1);
}

/* The call is its last instruction, so the return address is outside the function. */
__attribute__((noreturn)) static FRAME void ends_with_call(void) {
    never_returns();
}

STEP(through_last_call) {
    if (setjmp(jump_buffer) == 0)
        ends_with_call();
    return 0;
}

#ifdef __GLIBC__
static FRAME void coroutine_main(void) {
    leaf();
}

STEP(in_coroutine) {
    static ucontext_t caller;
    static ucontext_t coroutine;
    static char stack[1 << 16];
    REQUIRE(getcontext(&coroutine) == 0);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof(stack)};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, coroutine_main, 0);
    return swapcontext(&caller, &coroutine);
}
#endif

/* realloc() reaches malloc() by a jump, so one call passes two entry probes. */
STEP(through_tail_call) {
    keep(realloc(keep(nullptr), 100));
    return 0;
}

/* arg[0] blocks of arg[1] bytes, never touched. */
STEP(grow_heap) {
    for (long i = 0; i < arg[0]; i++)
        keep(malloc((size_t)arg[1]));
    return 0;
}

static FRAME void *grow_arena_main(void *arg) {
    grow_heap(arg);
    return nullptr;
}

STEP(grow_arena) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, nullptr, grow_arena_main, (void *)arg) == 0);
    return pthread_join(thread, nullptr);
}

/* touch_pages COUNT: returns the line number of the store that faults the pages in. */
STEP(touch_pages) {
    size_t size = (size_t)arg[0] * 4096;
    volatile char *pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED);
    (void)madvise((void *)pages, size, MADV_NOHUGEPAGE);
    for (size_t offset = 0; offset < size; offset += 4096)
        pages[offset] = 1;
    return __LINE__ - 1;
}

int main(void) {
    return workload_serve();
}
