/* Enters states that make ptrace injection difficult, and installs seccomp and MDWE restrictions. */
/* flags: -lseccomp */
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>

#include "workload.h"

enum {
    TRAP_FLAG = 0x100,
    PRCTL_SET_MDWE = 65,
};

static volatile sig_atomic_t released;

static void install_handler(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
    REQUIRE(sigaction(number, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags},
                      nullptr) == 0);
}

static void on_release(int number, siginfo_t *info, void *context) {
    (void)number, (void)info, (void)context;
    released = 1;
}

/* leak COUNT SIZE */
STEP(leak) {
    for (long i = 0; i < arg[0]; i++)
        REQUIRE(keep(malloc((size_t)arg[1])));
    return 0;
}

static void *load_and_unload(void *unused) {
    for (;;) {
        void *library = dlopen("libm.so.6", RTLD_NOW);
        REQUIRE(library && dlclose(library) == 0);
    }
    return unused;
}

/* Starts a thread that calls dlopen() and dlclose() in an infinite loop. */
STEP(unload_libraries) {
    pthread_t thread;
    return pthread_create(&thread, nullptr, load_and_unload, nullptr);
}

/* The next three steps reply before they block, end on SIGUSR2, and return 0 if their state is intact. */

STEP(spin) {
    released = 0;
    workload_reply(0);
#ifdef __x86_64__
    register long r8 __asm__("r8") = 8, r9 __asm__("r9") = 9, r10 __asm__("r10") = 10,
                     r11 __asm__("r11") = 11;
    long a = 1, b = 2, c = 3, d = 4, s = 5, t = 6, flag, carry;
    /* The carry flag and the red zone are live too. */
    __asm__ volatile("lea -128(%%rsp), %%rsp; movq $77, -8(%%rsp); stc\n"
                     "1: pause; movslq %[released], %[flag]; dec %[flag]; jnz 1b\n"
                     "mov -8(%%rsp), %[carry]; adc $0, %[carry]; lea 128(%%rsp), %%rsp"
                     : "+a"(a), "+b"(b), "+c"(c), "+d"(d), "+S"(s), "+D"(t), "+r"(r8), "+r"(r9), "+r"(r10),
                       "+r"(r11), [flag] "=&r"(flag), [carry] "=&r"(carry)
                     : [released] "m"(released)
                     : "cc");
    return r8 != 8 || r9 != 9 || r10 != 10 || r11 != 11 || a != 1 || b != 2 || c != 3 || d != 4 || s != 5 ||
           t != 6 || carry != 78;
#else
    long corrupted;
    /* Every register that a stub could use holds its number plus 100, and the carry flag is live too. */
#define EACH_REGISTER(code) ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 16, 17\n" code "\n.endr\n"
    __asm__ volatile(
        EACH_REGISTER("mov x\\n, #\\n + 100") "cmp xzr, xzr\n"
                                              "1: ldr %w0, [%1]; cbz %w0, 1b; cset %0, cc\n" EACH_REGISTER(
                                                  "sub x\\n, x\\n, #\\n + 100; orr %0, %0, x\\n")
        : "=&r"(corrupted)
        : "r"(&released)
        : "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x16", "x17", "cc", "memory");
    return corrupted;
#endif
}

/* The kernel restarts nanosleep() through restart_syscall. */
STEP(sleep_in_loop) {
    released = 0;
    workload_reply(0);
    while (!released)
        if (nanosleep(&(struct timespec){.tv_nsec = 20000000}, nullptr) != 0 && !released)
            return 1;
    return 0;
}

/* Blocks in ppoll() with a temporary signal mask. */
STEP(suspend) {
    sigset_t blocked_signals, none, after;
    released = 0;
    sigemptyset(&none);
    sigemptyset(&blocked_signals);
    sigaddset(&blocked_signals, SIGUSR2);
    REQUIRE(sigprocmask(SIG_SETMASK, &blocked_signals, nullptr) == 0);
    workload_reply(0);
    int result = ppoll(nullptr, 0, nullptr, &none);
    REQUIRE(sigprocmask(SIG_SETMASK, &none, &after) == 0);
    return result != -1 || errno != EINTR || !released || !sigismember(&after, SIGUSR2);
}

#ifdef __x86_64__ /* on arm64 the patch is one instruction, and a program cannot single-step itself */
static uintptr_t malloc_address;
static long remaining_steps, stop_mode;

static void wait_for_release(void) {
    sigset_t none;
    sigemptyset(&none);
    workload_reply(0);
    while (!released)
        sigsuspend(&none);
}

static void on_nested(int number, siginfo_t *info, void *context) {
    (void)number, (void)info, (void)context;
    wait_for_release();
}

static void on_step(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if ((uintptr_t)registers[REG_RIP] - malloc_address >= 16 || remaining_steps-- > 0)
        return;
    registers[REG_EFL] &= ~TRAP_FLAG;
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTSTP);
    sigaddset(&blocked, SIGUSR2);
    sigprocmask(SIG_BLOCK, &blocked, nullptr);
    if (stop_mode == 1)
        wait_for_release();
    else
        raise(stop_mode == 0 ? SIGTSTP : SIGUSR1);
}

/*
 * stop_in_malloc COUNT MODE: stops after COUNT instructions of malloc(). MODE 0: in a job-control stop,
 * until SIGCONT. 1: in a signal handler that returns into malloc(), until SIGUSR2. 2: as 1, in a nested
 * handler on an alternate stack.
 */
STEP(stop_in_malloc) {
    static char alternate_stack[1 << 16];
    REQUIRE(sigaltstack(&(stack_t){.ss_sp = alternate_stack, .ss_size = sizeof(alternate_stack)}, nullptr) ==
            0);
    install_handler(SIGUSR1, on_nested, SA_ONSTACK);
    install_handler(SIGTRAP, on_step, 0);
    void *(*allocate)(size_t) = (void *(*)(size_t))dlsym(RTLD_NEXT, "malloc");
    malloc_address = (uintptr_t)allocate;
    remaining_steps = arg[0];
    stop_mode = arg[1];
    released = 0;
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | TRAP_FLAG);
    char *block = allocate(100);
    REQUIRE(block && remaining_steps < 0);
    memset(block, 1, 100);
    free(block);
    return 0;
}
#endif

/* deny_syscall NUMBER: installs a seccomp filter that kills the process on system call NUMBER. */
STEP(deny_syscall) {
    scmp_filter_ctx rules = seccomp_init(SCMP_ACT_ALLOW);
    REQUIRE(seccomp_rule_add(rules, SCMP_ACT_KILL_PROCESS, (int)arg[0], 0) == 0);
    return seccomp_load(rules);
}

/* Installs a long allowlist with argument conditions, as container runtimes and systemd do. */
STEP(install_allowlist) {
    scmp_filter_ctx rules = seccomp_init(SCMP_ACT_KILL_PROCESS);
    for (int number = 0; number <= SYS_rseq; number++)
        if (number != SYS_mmap && number != SYS_ptrace && number != SYS_bpf && number != SYS_mount)
            (void)seccomp_rule_add(rules, SCMP_ACT_ALLOW, number, 0);
    REQUIRE(seccomp_rule_add(rules, SCMP_ACT_ALLOW, SYS_mmap, 1,
                             SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_WRITE, 0)) == 0);
    REQUIRE(seccomp_rule_add(rules, SCMP_ACT_ALLOW, SYS_mmap, 1, SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0)) ==
            0);
    return seccomp_load(rules);
}

STEP(deny_new_code) {
    return prctl(PRCTL_SET_MDWE, 1, 0, 0, 0);
}

/* overwrite_prologue INSTRUCTION: writes INSTRUCTION at the start of pvalloc(), which is never called. */
STEP(overwrite_prologue) {
    char *function = dlsym(RTLD_NEXT, "pvalloc");
    char *page = function - (uintptr_t)function % (uintptr_t)getpagesize();
    REQUIRE(mprotect(page, 1, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    memcpy(function, &arg[0], arg[0] > UINT8_MAX ? sizeof(uint32_t) : 1);
    return mprotect(page, 1, PROT_READ | PROT_EXEC);
}

/* Forks a grandchild that outlives its parent and allocates every 1 ms. Returns its PID. */
STEP(fork_orphan) {
    int channel[2];
    pid_t pid = 0;
    REQUIRE(pipe(channel) == 0);
    if (fork() == 0) {
        pid = fork();
        while (pid == 0) {
            free(keep(malloc(1 << 20)));
            usleep(1000);
        }
        _exit(write(channel[1], &pid, sizeof(pid)) < 0);
    }
    REQUIRE(read(channel[0], &pid, sizeof(pid)) == sizeof(pid));
    return pid;
}

int main(void) {
    install_handler(SIGUSR2, on_release, SA_RESTART);
    return workload_serve();
}
