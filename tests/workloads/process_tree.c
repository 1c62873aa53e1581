/*
 * Creates processes by fork, vfork, posix_spawn and clone3. `process_tree COUNT SIZE` leaks and exits;
 * `process_tree serve` runs steps.
 */
/* variants: glibc musl_static jemalloc */
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "workload.h"

static char *program;
static void *inherited;

static FRAME long leak_blocks(long count, long size) {
    void *block = nullptr;
    for (long i = 0; i < count; i++)
        block = keep(malloc((size_t)size));
    return (long)block;
}

static long reap_child(pid_t pid) {
    int status;
    REQUIRE(pid > 0 && waitpid(pid, &status, 0) == pid && status == 0);
    return pid;
}

/* Returns the argv of a child that leaks arg[0] blocks of arg[1] bytes. */
static char **build_leak_argv(const long *arg) {
    static char count[24];
    static char size[24];
    static char *argv[4];
    snprintf(count, sizeof(count), "%ld", arg[0]);
    snprintf(size, sizeof(size), "%ld", arg[1]);
    argv[0] = program;
    argv[1] = count;
    argv[2] = size;
    return argv;
}

/* Returns the address of the last block. */
STEP(leak) {
    return leak_blocks(arg[0], arg[1]);
}

STEP(hold) {
    inherited = malloc((size_t)arg[0]);
    return 0;
}

STEP(release) {
    free(inherited);
    return 0;
}

/* Each by_ step returns the PID of a child that has leaked and exited. */
STEP(by_fork) {
    pid_t pid = fork();
    if (pid == 0)
        _exit(!leak_blocks(arg[0], arg[1]));
    return reap_child(pid);
}

STEP(by_vfork) {
    char **argv = build_leak_argv(arg);
    pid_t pid = vfork(); /* NOLINT(*vfork,*unsafe-functions,cert-msc*) */
    if (pid == 0) {
        execv(program, argv);
        _exit(1);
    }
    return reap_child(pid);
}

STEP(by_spawn) {
    pid_t pid;
    REQUIRE(posix_spawn(&pid, program, nullptr, nullptr, build_leak_argv(arg), environ) == 0);
    return reap_child(pid);
}

/* The child gets the PID arg[2], or the step returns a negative errno. */
STEP(by_chosen_pid) {
    enum {
        CLONE3 = 435
    };
    pid_t requested_pid = (pid_t)arg[2];
    struct {
        uint64_t flags, pidfd, child_tid, parent_tid, exit_signal, stack, stack_size, tls, set_tid,
            set_tid_size;
    } request = {.exit_signal = SIGCHLD, .set_tid = (uintptr_t)&requested_pid, .set_tid_size = 1};
    long pid = syscall(CLONE3, &request, sizeof(request));
    if (pid == 0)
        _exit(!leak_blocks(arg[0], arg[1]));
    return pid < 0 ? -errno : reap_child((pid_t)pid);
}

STEP(spawn_missing) {
    pid_t pid;
    return posix_spawn(&pid, "/nonexistent", nullptr, nullptr, build_leak_argv(arg), environ);
}

static void *spawn_many(void *arg) {
    for (long i = 0; i < ((const long *)arg)[1]; i++) {
        pid_t pid;
        REQUIRE(posix_spawn(&pid, program, nullptr, nullptr, (char *[]){program, "1", "77", nullptr},
                            environ) == 0);
        reap_child(pid);
    }
    return nullptr;
}

/* arg[0] threads spawn arg[1] children each, which leak 77 bytes. */
STEP(spawn_in_threads) {
    pthread_t threads[8];
    for (long i = 0; i < arg[0]; i++)
        REQUIRE(pthread_create(&threads[i], nullptr, spawn_many, (void *)arg) == 0);
    for (long i = 0; i < arg[0]; i++)
        REQUIRE(pthread_join(threads[i], nullptr) == 0);
    return 0;
}

/* For the steps below, the reply is the PID of the process that serves subsequent steps. */
STEP(serve_in_child) {
    pid_t pid = fork();
    if (pid == 0)
        _exit(workload_serve());
    return reap_child(pid);
}

STEP(quit) {
    _exit(0);
}

static void *exec_server(void *unused) {
    REQUIRE(execl(program, program, "serve", nullptr) == 0);
    return unused;
}

static void *sleep_forever(void *unused) {
    for (;;)
        pause();
    return unused;
}

STEP(exec_self) {
    return (long)exec_server(nullptr);
}

STEP(exec_from_thread) {
    pthread_t thread;
    for (int i = 0; i < 3; i++)
        REQUIRE(pthread_create(&thread, nullptr, sleep_forever, nullptr) == 0);
    REQUIRE(pthread_create(&thread, nullptr, exec_server, nullptr) == 0);
    return pthread_join(thread, nullptr);
}

STEP(daemonise) {
    if (fork() != 0 || setsid() < 0 || fork() != 0)
        _exit(0);
    _exit(workload_serve());
}

static void *serve_after_main_exit(void *main_thread) {
    REQUIRE(pthread_join(*(pthread_t *)main_thread, nullptr) == 0);
    exit(workload_serve());
}

STEP(end_main_thread) {
    static pthread_t self;
    pthread_t thread;
    self = pthread_self();
    REQUIRE(pthread_create(&thread, nullptr, serve_after_main_exit, &self) == 0);
    pthread_exit(nullptr);
}

int main(int argc, char **argv) {
    program = argv[0];
    if (argc == 3)
        return !leak_blocks(strtol(argv[1], nullptr, 10), strtol(argv[2], nullptr, 10));
    return workload_serve();
}
