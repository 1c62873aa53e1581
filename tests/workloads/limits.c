/* Sets resource limits, locks its memory, changes its user and forks, with allocations in between. */
/* flags: -lseccomp */
#include <pthread.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "workload.h"

static FRAME void churn_blocks(long count) {
    for (long i = 0; i < count; i++)
        free(keep(realloc(keep(malloc(64)), 200 + (size_t)i % 64 * 512)));
}

/* leak COUNT SIZE */
STEP(leak) {
    for (long i = 0; i < arg[0]; i++)
        REQUIRE(keep(malloc((size_t)arg[1])));
    return 0;
}

/* churn COUNT */
STEP(churn) {
    churn_blocks(arg[0]);
    return 0;
}

static void *churn_forever(void *unused) {
    for (;;)
        churn_blocks(1000);
    return unused;
}

/* start_threads COUNT */
STEP(start_threads) {
    for (long i = 0; i < arg[0]; i++)
        REQUIRE(pthread_create(&(pthread_t){0}, nullptr, churn_forever, nullptr) == 0);
    return 0;
}

/* can_allocate SIZE */
STEP(can_allocate) {
    void *block = keep(malloc((size_t)arg[0]));
    bool succeeded = block;
    free(block);
    return succeeded;
}

/* set_limit RESOURCE BYTES */
STEP(set_limit) {
    return setrlimit((__rlimit_resource_t)arg[0], &(struct rlimit){(rlim_t)arg[1], (rlim_t)arg[1]});
}

STEP(lock_all) {
    return mlockall(MCL_CURRENT | MCL_FUTURE);
}

/* set_user UID */
STEP(set_user) {
    return setuid((uid_t)arg[0]);
}

/* map_at ADDRESS: maps a page, and returns the address. */
STEP(map_at) {
    return (long)memset(mmap((void *)arg[0], 1, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
                        42, 1);
}

/* read_byte ADDRESS */
STEP(read_byte) {
    return *(const char *)arg[0];
}

/* Forks. The child replies with its PID and serves the next steps, and the parent exits with its status. */
STEP(continue_in_child) {
    int status;
    if (fork() == 0)
        return getpid();
    REQUIRE(wait(&status) > 0);
    _exit(status != 0);
}

/* Kills the process at any system call that neither malloc() nor the test protocol makes. */
STEP(install_allowlist) {
    static const int allowed[] = {SYS_read, SYS_write, SYS_brk, SYS_exit_group, SYS_restart_syscall};
    scmp_filter_ctx rules = seccomp_init(SCMP_ACT_KILL_PROCESS);
    for (size_t i = 0; i < sizeof(allowed) / sizeof(allowed[0]); i++)
        REQUIRE(seccomp_rule_add(rules, SCMP_ACT_ALLOW, allowed[i], 0) == 0);
    return seccomp_load(rules);
}

static volatile sig_atomic_t is_child, fork_count, failure_count;

static void fork_and_wait(int number) {
    int status = number;
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-msc54-cpp,cert-sig30-c): _Fork() is async-signal-safe */
    is_child = _Fork() == 0;
    if (is_child)
        return;
    failure_count += wait(&status) < 0 || status != 0;
    fork_count++;
}

/* fork_in_handler COUNT: each child returns into the interrupted code. Returns the number that failed. */
STEP(fork_in_handler) {
    REQUIRE(signal(SIGALRM, fork_and_wait) != SIG_ERR);
    while (fork_count < arg[0]) {
        int count = fork_count;
        REQUIRE(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 200}, nullptr) == 0);
        while (fork_count == count && !is_child)
            churn_blocks(100);
        if (is_child)
            _exit(0);
    }
    return failure_count;
}

int main(void) {
    return workload_serve();
}
