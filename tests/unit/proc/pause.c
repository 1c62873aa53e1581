#include "proc/pause.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "proc/tracee.h"

TestSuite(pause, .timeout = 60);

/* Memory that the test shares with its target. */
static struct {
    atomic_int ready, failed_calls, signals, finish;
} *shared;

static pid_t start_target(void (*body)(void)) {
    shared = mmap(nullptr, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t pid = fork();
    if (pid == 0) {
        (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
        body();
        _exit(0);
    }
    for (unsigned round = 0; !shared->ready;)
        (void)tracee_backoff_sleep(&round, 0);
    return pid;
}

static void kill_target(pid_t pid) {
    (void)kill(pid, SIGKILL);
    cr_assert_eq(waitpid(pid, nullptr, 0), pid);
}

static void spawn_thread(void *(*body)(void *)) {
    pthread_t thread;
    if (pthread_create(&thread, nullptr, body, nullptr) == 0)
        (void)pthread_detach(thread);
}

static char get_thread_state(pid_t tid) {
    char text[256];
    (void)snprintf(text, sizeof(text), "/proc/%d/stat", tid);
    auto_fclose FILE *file = fopen(text, "re");
    return (char)(file && fgets(text, sizeof(text), file) ? strrchr(text, ')')[2] : 'X');
}

static void await_state(pid_t tid, char state) {
    for (unsigned round = 0; get_thread_state(tid) != state;)
        (void)tracee_backoff_sleep(&round, 0);
}

/* Returns the number of paused threads, or -EBUSY if /proc shows a live thread that is not paused. */
static int count_paused(void *context, struct pause *pause, struct error *error) {
    pid_list tids = {0};
    (void)process_list_threads(*(pid_t *)context, &tids);
    size_t alive = 0;
    for (size_t i = 0; i < tids.count; i++) {
        char state = get_thread_state(tids.items[i]);
        alive += state != 'Z' && state != 'X';
    }
    free(tids.items);
    /* A blocked thread may be on its way to its trap, but must have run no user code. */
    for (size_t i = 0; i < pause_get_thread_count(pause); i++)
        if (pause_is_thread_stopped(pause, i) && get_thread_state(pause_get_tid(pause, i)) != 't')
            return -EBUSY;
    if (geteuid() == 0 && pause_check_consistency(pause, error) < 0)
        return -EBUSY;
    return alive == pause_get_thread_count(pause) ? (int)alive : -EBUSY;
}

static int pause_once(pid_t pid) {
    return pause_run_job(pid, (struct pause_options){0}, count_paused, &pid, nullptr);
}

static void *wait_in_epoll(void *unused) {
    struct epoll_event event;
    for (int fd = epoll_create1(0); !unused; shared->failed_calls++)
        (void)epoll_wait(fd, &event, 1, 100000);
    return nullptr;
}

static void *wait_for_signal(void *unused) {
    sigset_t set;
    (void)sigemptyset(&set);
    (void)sigaddset(&set, SIGUSR1);
    for (; !unused; shared->failed_calls++)
        (void)sigtimedwait(&set, nullptr, &(struct timespec){.tv_sec = 100});
    return nullptr;
}

static void *wait_on_socket(void *unused) {
    int socket_fds[2];
    char byte;
    (void)socketpair(AF_UNIX, SOCK_STREAM, 0, socket_fds);
    (void)setsockopt(socket_fds[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 100},
                     sizeof(struct timeval));
    for (; !unused; shared->failed_calls++)
        (void)recv(socket_fds[0], &byte, 1, 0);
    return nullptr;
}

static void block_in_syscalls(void) {
    spawn_thread(wait_in_epoll);
    spawn_thread(wait_for_signal);
    spawn_thread(wait_on_socket);
    for (shared->ready = 1; !shared->finish; shared->failed_calls++)
        (void)sleep(100);
}

Test(pause, fails_no_blocked_call) {
    pid_t pid = start_target(block_in_syscalls);
    for (int i = 0; i < 100; i++)
        cr_assert_eq(pause_once(pid), 4);
    cr_assert_eq(shared->failed_calls, 0);
    kill_target(pid);
}

static void count_signal(int number) {
    (void)number;
    shared->signals++;
}

static void count_signals(void) {
    (void)signal(SIGRTMIN, count_signal);
    for (shared->ready = 1; !shared->finish;)
        (void)pause();
}

constexpr int SIGNAL_COUNT = 2000;

static void *send_signals(void *pid) {
    for (int sent = 0; sent < SIGNAL_COUNT; (void)usleep(20))
        sent += sigqueue(*(pid_t *)pid, SIGRTMIN, (union sigval){0}) == 0;
    return nullptr;
}

Test(pause, neither_loses_nor_repeats_a_signal) {
    pid_t pid = start_target(count_signals);
    pthread_t sender;
    (void)pthread_create(&sender, nullptr, send_signals, &pid);
    while (pthread_tryjoin_np(sender, nullptr) != 0)
        cr_assert_eq(pause_once(pid), 1);
    await_state(pid, 'S');
    cr_assert_eq(shared->signals, SIGNAL_COUNT);
    kill_target(pid);
}

Test(pause, preserves_a_group_stop) {
    pid_t pid = start_target(count_signals);
    (void)kill(pid, SIGSTOP);
    await_state(pid, 'T');
    cr_assert_eq(pause_once(pid), 1);
    await_state(pid, 'T');
    (void)kill(pid, SIGCONT);
    await_state(pid, 'S');
    kill_target(pid);
}

static void *spawn_successor(void *unused) {
    spawn_thread(spawn_successor);
    return unused;
}

static void chain_threads_and_exit_main(void) {
    spawn_thread(wait_in_epoll);
    spawn_thread(spawn_successor);
    shared->ready = 1;
    pthread_exit(nullptr);
}

Test(pause, stops_threads_created_after_the_main_thread_exits) {
    pid_t pid = start_target(chain_threads_and_exit_main);
    await_state(pid, 'Z');
    for (int i = 0; i < 100; i++)
        cr_assert_geq(pause_once(pid), 2);
    kill_target(pid);
}

static int wait_for_finish(void *unused) {
    for (shared->ready = 1; !shared->finish;)
        (void)usleep(1000);
    return unused != nullptr;
}

static void block_in_vfork(void) {
    static char stack[256 * KIB] __attribute__((aligned(16)));
    (void)clone(wait_for_finish, stack + sizeof(stack), CLONE_VFORK | SIGCHLD, nullptr);
}

Test(pause, times_out_and_detaches_if_a_thread_cannot_stop) {
    pid_t pid = start_target(block_in_vfork);
    cr_assert_eq(
        pause_run_job(pid, (struct pause_options){.timeout_ns = 20 * NS_PER_MS}, count_paused, &pid, nullptr),
        -ETIMEDOUT);
    shared->finish = 1;
    int status;
    cr_assert_eq(waitpid(pid, &status, 0), pid);
    cr_assert_eq(status, 0);
}

Test(pause, reports_an_attached_debugger) {
    pid_t pid = start_target(count_signals);
    struct error error;
    cr_assert_eq(ptrace(PTRACE_SEIZE, pid, nullptr, nullptr), 0);
    cr_assert_eq(pause_run_job(pid, (struct pause_options){0}, count_paused, &pid, &error), -EPERM);
    cr_assert_not_null(strstr(error.message, "already traced"));
    kill_target(pid);
}

static void *exec_on_request(void *unused) {
    while (!shared->finish)
        continue;
    (void)execlp("sleep", "sleep", "100", nullptr);
    return unused;
}

static void exec_with_many_threads(void) {
    for (int i = 0; i < 30; i++)
        spawn_thread(wait_for_signal);
    spawn_thread(exec_on_request);
    for (shared->ready = 1;;)
        (void)pause();
}

static int do_nothing(void *context, struct pause *pause, struct error *error) {
    (void)context;
    (void)pause;
    (void)error;
    return 0;
}

Test(pause, returns_and_resumes_the_target_on_concurrent_exec) {
    for (int i = 0; i < 20; i++) {
        pid_t pid = start_target(exec_with_many_threads);
        shared->finish = 1;
        char name[COMM_SIZE] = "";
        while (strcmp(name, "sleep") != 0) {
            int status = pause_run_job(pid, (struct pause_options){0}, do_nothing, nullptr, nullptr);
            cr_assert(status == 0 || status == -ESRCH, "%s", strerror(-status));
            cr_assert_eq(process_read_thread_name(pid, pid, name), 0);
        }
        await_state(pid, 'S');
        kill_target(pid);
    }
}

struct overlap {
    pid_t pid;
    sem_t paused, may_resume;
    pthread_t thread;
};

static int wait_for_resume(void *context, struct pause *pause, struct error *error) {
    struct overlap *overlap = context;
    (void)pause, (void)error;
    (void)sem_post(&overlap->paused);
    return sem_wait(&overlap->may_resume);
}

static void *pause_until_resumed(void *context) {
    struct overlap *overlap = context;
    return (void *)(intptr_t)pause_run_job(overlap->pid, (struct pause_options){0}, wait_for_resume, overlap,
                                           nullptr);
}

static bool is_sigtstp_ignored(void) {
    struct sigaction action;
    return sigaction(SIGTSTP, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

Test(pause, sigtstp_is_ignored_until_all_overlapping_pauses_end) {
    struct overlap overlaps[2];
    (void)signal(SIGTSTP, SIG_DFL);
    for (size_t i = 0; i < COUNT_OF(overlaps); i++) {
        overlaps[i].pid = fork();
        while (overlaps[i].pid == 0)
            (void)pause();
        cr_assert(sem_init(&overlaps[i].paused, 0, 0) == 0 && sem_init(&overlaps[i].may_resume, 0, 0) == 0);
        cr_assert_eq(pthread_create(&overlaps[i].thread, nullptr, pause_until_resumed, &overlaps[i]), 0);
        (void)sem_wait(&overlaps[i].paused);
    }
    for (size_t i = 0; i < COUNT_OF(overlaps); i++) {
        cr_expect(is_sigtstp_ignored());
        (void)sem_post(&overlaps[i].may_resume);
        (void)pthread_join(overlaps[i].thread, nullptr);
        (void)kill(overlaps[i].pid, SIGKILL);
    }
    cr_expect_not(is_sigtstp_ignored());
}
