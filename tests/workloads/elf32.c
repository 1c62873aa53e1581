/* A 32-bit program that prints a line and sleeps. It needs no 32-bit C library. */
/* flags: -m32 -nostdlib -static -fno-pie -no-pie */
enum {
    WRITE = 4,
    PAUSE = 29
};

static void system_call(int number, int first, const void *second, int third) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(third) : "memory");
}

void _start(void) {
    system_call(WRITE, 1, "ready\n", 6);
    for (;;)
        system_call(PAUSE, 0, 0, 0);
}
