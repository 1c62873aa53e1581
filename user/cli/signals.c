#include "cli/signals.h"

#include <pthread.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "cli/options.h"
#include "proc/command.h"

/* Exceeds both the delay between the duplicate signals from timeout(1) or sudo, and a normal shutdown. */
constexpr uint64_t FORCE_QUIT_DELAY_NS = 2 * NS_PER_S;

struct signals {
    pthread_t thread;
    struct session *session;
    sigset_t ignored;
    bool may_quit;
    _Atomic uint64_t first_stop_ns;
    atomic_bool stopping;
};

static sigset_t get_handled_signals(void) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&set, numbers[i]);
    return set;
}

void signals_ignore_write_errors(void) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

void signals_block(struct session_targets *targets) {
    sigemptyset(&targets->command_ignored_signals);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN)
            sigaddset(&targets->command_ignored_signals, number);
    }
    sigset_t blocked = get_handled_signals();
    sigaddset(&blocked, SIGCHLD);
    if (targets->command)
        command_add_signals(&blocked);
    pthread_sigmask(SIG_BLOCK, &blocked, &targets->command_signal_mask);

    /* If SIGCHLD is ignored, the kernel discards a child's exit status. */
    signal(SIGCHLD, SIG_DFL);
    signals_ignore_write_errors();
    log_start_writer();
}

/* A blocked signal is delivered even if ignored. Honours nohup and a script's `&`, except for kill(2). */
static bool should_ignore(const struct signals *signals, int number, bool from_terminal) {
    return sigismember(&signals->ignored, number) && (number == SIGHUP || from_terminal);
}

static void quit_if_repeated(struct signals *signals) {
    uint64_t now = clock_now_ns();
    if (!signals->first_stop_ns)
        signals->first_stop_ns = now;
    /* Prints nothing, because stdout and stderr may both be blocked by a stalled consumer. */
    if (signals->may_quit && now - signals->first_stop_ns >= FORCE_QUIT_DELAY_NS)
        _exit(STATUS_FAILED);
}

static void *receive_signals(void *argument) {
    struct signals *signals = argument;
    sigset_t awaited = get_handled_signals();
    for (;;) {
        siginfo_t info;
        int number = sigwaitinfo(&awaited, &info);
        if (atomic_load(&signals->stopping))
            return nullptr;
        if (number < 0)
            continue;
        bool from_terminal = info.si_code == SI_KERNEL;
        if (number == SIGUSR1) {
            session_request_report(signals->session);
        } else if (!should_ignore(signals, number, from_terminal)) {
            quit_if_repeated(signals);
            session_deliver_signal(signals->session, number, from_terminal);
        }
    }
}

int signals_start(struct session *session, const struct session_targets *targets, bool may_quit,
                  struct signals **result, struct error *error) {
    auto_free struct signals *signals = mem_new(struct signals);
    signals->session = session;
    signals->ignored = targets->command_ignored_signals;
    signals->may_quit = may_quit;
    int code = thread_start(&signals->thread, "unfreed-signals", receive_signals, signals);
    if (code < 0)
        return error_set(error, code, "cannot start a thread: %s; raise RLIMIT_NPROC or pids.max",
                         strerror(-code));
    *result = take_ptr(signals);
    return 0;
}

bool signals_is_stop_requested(const struct signals *signals) {
    return signals->first_stop_ns != 0;
}

void signals_stop(struct signals *signals) {
    if (!signals)
        return;
    atomic_store(&signals->stopping, true);
    pthread_kill(signals->thread, SIGUSR1);
    pthread_join(signals->thread, nullptr);
    free(signals);
}
