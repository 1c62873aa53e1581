/* Reports the signal behaviour that a traced COMMAND observes, and leaks once in a constructor. */
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "workload.h"

static volatile sig_atomic_t received[NSIG];
static int signal_fd = -1;

__attribute__((constructor)) static FRAME void leak_in_constructor(void) {
    keep(malloc(4321));
}

STEP(leak) {
    return keep(malloc((size_t)arg[0])) != nullptr;
}

static void count_signal(int number) {
    received[number]++;
}

STEP(handle) {
    return sigaction((int)arg[0], &(struct sigaction){.sa_handler = count_signal}, nullptr);
}

STEP(ignore) {
    return signal((int)arg[0], SIG_IGN) == SIG_ERR;
}

/* A signal read from a signalfd causes no ptrace signal-delivery stop. */
STEP(read_with_signalfd) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, (int)arg[0]);
    signal_fd = signalfd(-1, &set, SFD_NONBLOCK);
    return sigprocmask(SIG_BLOCK, &set, nullptr);
}

STEP(get_signal_count) {
    for (struct signalfd_siginfo info; read(signal_fd, &info, sizeof(info)) > 0;)
        count_signal((int)info.ssi_signo);
    return received[arg[0]];
}

/* Imitates a full-screen program, whose SIGTSTP handler restores the terminal and re-raises the signal. */
static void clean_up_and_stop(int number) {
    count_signal(number);
    signal(number, SIG_DFL);
    raise(number);
}

STEP(handle_suspend) {
    return sigaction(SIGTSTP, &(struct sigaction){.sa_handler = clean_up_and_stop, .sa_flags = SA_NODEFER},
                     nullptr);
}

/* poll_control TIMEOUT_MS: returns 1 if the next step arrives, 0 on timeout, or a negative errno. */
STEP(poll_control) {
    struct epoll_event event = {.events = EPOLLIN};
    int fd = epoll_create1(0);
    REQUIRE(epoll_ctl(fd, EPOLL_CTL_ADD, workload_fd(STDIN_FILENO), &event) == 0);
    int ready = epoll_wait(fd, &event, 1, (int)arg[0]);
    long result = ready < 0 ? -errno : ready;
    close(fd);
    return result;
}

static void *send_signals(void *thread) {
    while (pthread_kill(*(pthread_t *)thread, SIGWINCH) == 0)
        usleep(2000);
    return nullptr;
}

/* Starts a thread that sends SIGWINCH, which is ignored, to the main thread every 2 ms. */
STEP(start_signaling) {
    static pthread_t self;
    pthread_t thread;
    self = pthread_self();
    return pthread_create(&thread, nullptr, send_signals, &self);
}

static void *fork_forever(void *unused) {
    for (;;) {
        if (fork() == 0)
            _exit(0);
        while (waitpid(-1, nullptr, WNOHANG) > 0)
            continue;
        usleep(100);
    }
    return unused;
}

/* Starts a fork loop, so that SIGCHLD often arrives while the forking thread is in a ptrace stop. */
STEP(start_forking) {
    pthread_t thread;
    return pthread_create(&thread, nullptr, fork_forever, nullptr);
}

STEP(quit) {
    workload_reply(0);
    exit((int)arg[0]);
}

int main(int argc, char **argv) {
    return argc > 1 ? (int)strtol(argv[1], nullptr, 10) : workload_serve();
}
