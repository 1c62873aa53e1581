/* Allocates through generated code. Mounts a private /tmp, so tests can write any file there. */
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>

#include "workload.h"

static FRAME void called_by_generated_code(void) {
    keep(malloc(100));
}

/* Writes a function of 12 bytes, calls it, and returns its address. */
STEP(generate) {
    /* push %rbp; mov %rsp, %rbp; sub $32, %rsp; call *%rdi; leave; ret */
    static const char code[] = "\x55\x48\x89\xe5\x48\x83\xec\x20\xff\xd7\xc9\xc3";
    char *page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(page != MAP_FAILED);
    memcpy(page, code, sizeof(code));
    REQUIRE(mprotect(page, 4096, PROT_READ | PROT_EXEC) == 0);
    ((void (*)(void (*)(void)))page)(called_by_generated_code);
    return (long)page;
}

static FRAME void hide_secret_in_frame(void) {
    /* This code has no unwind table, and its frame pointer presents the secret as a return address. */
    static const char code[] =
        "\x55\x48\x89\xf5\xff\xd7\x5d\xc3"; /* push %rbp; mov %rsi, %rbp; call *%rdi... */
    char *page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(page != MAP_FAILED);
    memcpy(page, code, sizeof(code));
    volatile long frame[2] = {0, 0x746572636573}; /* "secret" */
    ((void (*)(void (*)(void), volatile long *))page)(called_by_generated_code, frame);
}

STEP(forge_frame) {
    hide_secret_in_frame();
    return 0;
}

int main(void) {
    REQUIRE(unshare(CLONE_NEWNS) == 0 && mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0);
    REQUIRE(mount("tmpfs", "/tmp", "tmpfs", 0, nullptr) == 0);
    return workload_serve();
}
