/* Remaps its text segment by each method that servers use to put code on huge pages. */
/* variants: glibc_static jemalloc_static */
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "workload.h"

#define RW (PROT_READ | PROT_WRITE)
#define RX (PROT_READ | PROT_EXEC)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

extern char _init[], etext[];

static char *get_text_start(void) {
    return (char *)((uintptr_t)_init & -4096UL);
}

static size_t get_text_size(void) {
    return ((size_t)(etext - get_text_start()) + 4095) & -4096UL;
}

static char *copy_text(size_t misalignment) {
    char *copy = mmap(nullptr, get_text_size() + 4096, RW, ANONYMOUS, -1, 0);
    REQUIRE(copy != MAP_FAILED);
    return memcpy(copy + misalignment, get_text_start(), get_text_size());
}

STEP(remap) {
    char *copy = copy_text(0);
    REQUIRE(mprotect(copy, get_text_size(), RX) == 0);
    REQUIRE(mremap(copy, get_text_size(), get_text_size(), MREMAP_MAYMOVE | MREMAP_FIXED, get_text_start()) ==
            get_text_start());
    return 0;
}

/* Makes an executable copy, and does not run it. */
STEP(copy_only) {
    return mprotect(copy_text(0), get_text_size(), RX);
}

/* set_user UID */
STEP(set_user) {
    return setuid((uid_t)arg[0]);
}

STEP(map_file) {
    int file = memfd_create("text", 0);
    REQUIRE(write(file, get_text_start(), get_text_size()) == (ssize_t)get_text_size());
    REQUIRE(mmap(get_text_start(), get_text_size(), RX, MAP_PRIVATE | MAP_FIXED, file, 0) ==
            get_text_start());
    return close(file);
}

/*
 * refill(start, size, copy, initial_protection, final_protection) runs from a separate page and makes no
 * calls.
 */
__asm__(".section .rodata\n"
        "refill: push %rdi; push %rsi; push %rdx; push %r8\n"
        "mov %rcx, %rdx; mov $0x32, %r10d; mov $-1, %r8; xor %r9d, %r9d; mov $9, %eax; syscall\n"
        "mov 24(%rsp), %rdi; mov 16(%rsp), %rcx; mov 8(%rsp), %rsi; rep movsb\n"
        "pop %rdx; pop %rsi; pop %rsi; pop %rdi\n"
        "test %edx, %edx; jz 1f; mov $10, %eax; syscall\n"
        "1: ret\n"
        "refill_end: .previous");
extern const char refill[], refill_end[];

/* copy_back EXECUTABLE_AT_ONCE STAYS_WRITABLE */
STEP(copy_back) {
    void *page = mmap(nullptr, 4096, RW | PROT_EXEC, ANONYMOUS, -1, 0);
    void (*run)(char *, size_t, char *, long, long) = memcpy(page, refill, (size_t)(refill_end - refill));
    run(get_text_start(), get_text_size(), copy_text(16), arg[0] ? RW | PROT_EXEC : RW, arg[1] ? 0 : RX);
    return 0;
}

static void *churn(void *started) {
    for (;; __atomic_store_n((int *)started, 1, __ATOMIC_RELAXED))
        free(keep(malloc(64)));
    return nullptr;
}

STEP(start_thread) {
    static int started;
    pthread_t thread;
    REQUIRE(pthread_create(&thread, nullptr, churn, &started) == 0);
    while (!__atomic_load_n(&started, __ATOMIC_RELAXED))
        sched_yield();
    return 0;
}

STEP(leak) {
    for (long i = 0; i < arg[0]; i++) {
        free(keep(calloc(1, 10)));
        keep(malloc(1000));
    }
    return 0;
}

STEP(exec_self) {
    return execl("/proc/self/exe", "remap_text", "at once", nullptr);
}

int main(int argc, __attribute__((unused)) char **argv) {
    if (argc > 1)
        remap(nullptr);
    return workload_serve();
}
