#include "proc/command.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/wait.h>

#include "proc/maps.h"

TestSuite(command, .timeout = 30);

struct run {
    struct command *command;
    unsigned holds[HOLD_EXIT + 1];
    size_t paused_threads; /* at the last hold */
};

static int count_threads(void *context, struct pause *pause, struct error *error) {
    struct run *run = context;
    scoped(maps_free) struct maps *maps = nullptr;
    (void)error;
    run->paused_threads = pause_get_thread_count(pause);
    return maps_read(pause_get_tid(pause, 0), &maps);
}

/* Asserts that the process can be paused at every hold, with its mappings still readable. */
static void on_hold(void *context, enum hold_reason reason, pid_t pid, pid_t tid) {
    struct run *run = context;
    struct error error = {0};
    (void)tid;
    run->holds[reason]++;
    cr_assert_eq(command_run_paused(run->command, pid, (struct pause_options){0}, count_threads, run, &error),
                 0, "%s", error.message);
}

static int start_command(struct run *run, char *const *argv, bool follow, struct error *error) {
    sigset_t signals;
    (void)sigemptyset(&signals);
    command_add_signals(&signals);
    (void)pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    struct command_options options = {.argv = argv, .follow = follow, .on_hold = on_hold, .context = run};
    return command_start(&options, &run->command, error);
}

static void start_shell(struct run *run, const char *script, bool follow) {
    struct error error;
    char *argv[] = {"sh", "-c", (char *)script, nullptr};
    cr_assert_eq(start_command(run, argv, follow, &error), 0, "%s", error.message);
}

static int wait_for_exit(struct run *run) {
    int status;
    while (!command_has_ended(run->command, &status)) {
        struct pollfd work = {.fd = command_get_fd(run->command), .events = POLLIN};
        (void)poll(&work, 1, -1);
        command_dispatch(run->command);
    }
    command_free(run->command);
    return status;
}

Test(command, holds_each_process_at_fork_exec_and_exit) {
    struct run run = {0};
    start_shell(&run, "/bin/true; (exit 1); /bin/true | /bin/true; exit 7", true);
    cr_assert_eq(wait_for_exit(&run), 7);
    cr_assert_eq(run.holds[HOLD_FORK], 4);
    cr_assert_eq(run.holds[HOLD_EXEC], 4);
    cr_assert_eq(run.holds[HOLD_EXIT], 5);
    cr_assert_eq(run.holds[HOLD_THREAD_EXIT], 0);
    cr_assert_eq(run.paused_threads, 1);
}

Test(command, does_not_trace_children_without_follow) {
    struct run run = {0};
    start_shell(&run, "grep -q '^TracerPid:.0$' /proc/self/status || exit 1; exit 0", false);
    cr_assert_eq(wait_for_exit(&run), 0);
    cr_assert_eq(run.holds[HOLD_FORK], 0);
    cr_assert_eq(run.holds[HOLD_EXIT], 1);
}

Test(command, exit_status_is_128_plus_signal) {
    struct run run = {0};
    start_shell(&run, "kill -USR2 $$", true);
    cr_assert_eq(wait_for_exit(&run), 128 + SIGUSR2);
    cr_assert_eq(run.holds[HOLD_EXIT], 1);
}

Test(command, distinguishes_missing_from_non_executable_program) {
    struct run run = {0};
    struct error error;
    cr_assert_eq(start_command(&run, (char *[]){"no-such-program", nullptr}, true, &error), -ENOENT);
    cr_assert_not_null(strstr(error.message, "not found"));
    cr_assert_eq(start_command(&run, (char *[]){"/etc/passwd", nullptr}, true, &error), -ENOEXEC);
    cr_assert_not_null(strstr(error.message, "Permission denied"));
    cr_assert_eq(waitpid(-1, nullptr, WNOHANG), -1, "a child process was not reaped");
}

Test(command, still_collects_the_status_after_a_detach) {
    struct run run = {0};
    start_shell(&run, "grep -q '^TracerPid:.0$' /proc/$$/status && exit 9", true);
    command_detach(run.command);
    cr_assert_eq(wait_for_exit(&run), 9);
    cr_assert_eq(run.holds[HOLD_EXIT], 0);
}

Test(command, can_be_killed_before_its_first_instruction) {
    struct run run = {0};
    start_shell(&run, "exit 0", true);
    command_kill(run.command);
    cr_assert_eq(wait_for_exit(&run), 128 + SIGKILL);
}

Test(command, forwards_a_signal_sent_only_to_the_tracer) {
    struct run run = {0};
    start_shell(&run, "exec sleep 30", true);
    command_forward_signal(run.command, SIGTERM, false);
    cr_assert_eq(wait_for_exit(&run), 128 + SIGTERM);
}

Test(command, does_not_reap_a_child_that_is_not_its_own) {
    pid_t other = fork();
    if (other == 0)
        _exit(5);
    siginfo_t info;
    cr_assert_eq(waitid(P_PID, (id_t)other, &info, WEXITED | WNOWAIT), 0);
    struct run run = {0};
    start_shell(&run, "/bin/true; exit 3", true);
    cr_assert_eq(wait_for_exit(&run), 3);
    int status;
    cr_assert_eq(waitpid(other, &status, 0), other);
    cr_assert_eq(WEXITSTATUS(status), 5);
}
