/* A COMMAND behaves as if it were run directly. */
/* workloads: attach_states signal_probe */
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "support/harness.h"

/* Writes the report to a file, so that it does not mix with the program's output. */
static const char *const *build_traced_command(const char *const *options, const char *const *argv) {
    require_root();
    const char *const *tracer =
        args_join(ARGS(get_unfreed_path(), "-f", "json", "-o", get_temp_path("report")), options);
    return args_join(args_join(tracer, ARGS("--")), argv);
}

static bool has_status_text(pid_t pid, const char *text) {
    const char *status = read_file(format_string("/proc/%d/status", pid));
    return status && strstr(status, text);
}

static bool is_blocked_in_epoll(pid_t pid) {
    const char *call = read_file(format_string("/proc/%d/syscall", pid));
    return call && strtol(call, nullptr, 10) == SYS_epoll_wait && has_status_text(pid, "State:\tS");
}

Test(command, reports_a_constructor_leak_of_a_short_program) {
    require_root();
    struct child *tracer =
        child_run(tracer_build_command(ARGS("--", workload_get_path("signal_probe", nullptr), "0")), nullptr);
    json_t *process = json_get_field(report_parse(tracer->out.text), "processes.0");
    expect_live(process, "leak_in_constructor", 4321, 1);
    json_t *site = get_unique_site(process, "leak_in_constructor");
    expect_contains(json_get_string(site, "stack.1.file"), "signal_probe.c");
    cr_expect_str_eq(json_get_string(process, "state"), "exited");
    cr_expect_eq(json_get_real(process, "untraced_s"), 0);
    cr_expect_eq(tracer->status, 0);
}

Test(command, inherits_stdin_and_stdout) {
    struct child *tracer = child_start(build_traced_command(nullptr, ARGS("tr", "a-z", "A-Z")), nullptr);
    child_write(tracer, "all of it\n");
    child_close_input(tracer);
    cr_expect_eq(child_wait(tracer), 0);
    cr_expect_str_eq(tracer->out.text, "ALL OF IT\n");
}

Test(command, writes_to_stderr_when_json_has_stdout) {
    require_root();
    struct child *tracer = child_run(tracer_build_command(ARGS("--", "echo", "its own words")), nullptr);
    expect_contains(tracer->err.text, "its own words\n");
    cr_expect(json_is_true(json_get_field(report_parse(tracer->out.text), "final")));
}

static void set_nondefault_state(void) {
    sigset_t blocked;
    (void)sigemptyset(&blocked);
    (void)sigaddset(&blocked, SIGUSR2);
    (void)sigaddset(&blocked, SIGTERM);
    (void)sigprocmask(SIG_SETMASK, &blocked, nullptr);
    (void)signal(SIGHUP, SIG_IGN);
    (void)signal(SIGCHLD, SIG_IGN);
    (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){200, 2000});
    (void)dup2(STDERR_FILENO, 9);
}

Test(command, inherits_only_the_callers_process_state) {
    const char *const *commands[] = {
        ARGS("grep", "-hE", "^(SigBlk|SigIgn|Umask|Max|-?[0-9]+$)", "/proc/self/status", "/proc/self/limits",
             "/proc/self/oom_score_adj"),
        ARGS("ls", "/proc/self/fd"),
        ARGS("env"),
    };
    struct child_options options = {.before_exec = set_nondefault_state};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        struct child *tracer = child_run(build_traced_command(nullptr, commands[i]), &options);
        cr_expect_eq(tracer->status, 0, "%s", tracer->err.text);
        cr_expect_str_eq(tracer->out.text, child_run(commands[i], &options)->out.text);
    }
}

Test(command, exit_status_follows_shell_convention) {
    cr_expect_eq(child_run(build_traced_command(nullptr, ARGS("sh", "-c", "exit 42")), nullptr)->status, 42);
    cr_expect_eq(child_run(build_traced_command(nullptr, ARGS("sh", "-c", "kill -USR2 $$")), nullptr)->status,
                 128 + SIGUSR2);
    cr_expect_eq(child_run(build_traced_command(nullptr, ARGS("sh", "-c", "kill -KILL $$")), nullptr)->status,
                 128 + SIGKILL);
}

Test(command, reports_exec_failure) {
    const char *bad_script = get_temp_path("orphan");
    write_file(bad_script, "#!/no/such/shell\n");
    cr_assert_eq(chmod(bad_script, 0755), 0);
    const struct {
        const char *program, *message;
        int status;
    } cases[] = {{"no-such-program", "command not found", 127},
                 {"./no-such-program", "no such file", 127},
                 {bad_script, "interpreter", 127},
                 {"/etc/passwd", "Permission denied", 126},
                 {"/", "Permission denied", 126}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct child *tracer = child_run(build_traced_command(nullptr, ARGS(cases[i].program)), nullptr);
        cr_expect_eq(tracer->status, cases[i].status, "%s: %d", cases[i].program, tracer->status);
        expect_contains(tracer->err.text, cases[i].message);
    }
}

Test(command, runs_as_another_user) {
    const struct passwd *user = getpwnam("daemon");
    cr_assert_not_null(user);
    struct child *tracer = child_run(
        build_traced_command(ARGS("--user", "daemon"), ARGS("sh", "-c", "echo $HOME $USER $LOGNAME; id")),
        nullptr);
    cr_expect_str_eq(tracer->out.text, format_string("%s daemon daemon\n%s", user->pw_dir,
                                                     child_check_output(ARGS("id", "daemon"))));
    cr_expect_gt(
        json_get_integer(report_parse(read_file(get_temp_path("report"))), "processes.0.live_blocks"), 0);

    tracer = child_run(build_traced_command(ARGS("--user", "no-such-user"), ARGS("echo", "ran")), nullptr);
    cr_expect_eq(tracer->status, 1);
    cr_expect_str_empty(tracer->out.text);
    expect_contains(tracer->err.text, "unknown user 'no-such-user'");
}

/* Report requests use the tracer's signal thread, so any duplicate signal is forwarded before they return. */
static void expect_single_delivery(struct child *tracer, struct workload *workload, pid_t recipient,
                                   int signal) {
    long before = workload_run_step(workload, "get_signal_count %d", signal);
    cr_assert_eq(kill(recipient, signal), 0);
    wait_until(workload_run_step(workload, "get_signal_count %d", signal) > before);
    tracer_request_report(tracer);
    tracer_request_report(tracer);
    cr_expect_eq(workload_run_step(workload, "get_signal_count %d", signal), before + 1);
}

Test(command, gets_each_signal_once) {
    struct workload *workload = workload_new("signal_probe", nullptr);
    struct child *tracer = tracer_launch(workload, nullptr);
    workload_run_step(workload, "handle %d", SIGINT);
    workload_run_step(workload, "handle %d", SIGUSR1);
    workload_run_step(workload, "read_with_signalfd %d", SIGTERM);
    const pid_t recipients[] = {tracer->pid, -tracer->pid, -tracer->pid, workload->pid, tracer->pid};
    for (size_t i = 0; i < COUNT_OF(recipients); i++) {
        expect_single_delivery(tracer, workload, recipients[i], SIGINT);
        expect_single_delivery(tracer, workload, recipients[i], SIGTERM);
    }
    cr_expect_eq(workload_run_step(workload, "get_signal_count %d", SIGUSR1), 0);
    workload_finish(workload);
    tracer_read_final_report(tracer);
    cr_expect_eq(tracer->status, 0);
}

Test(command, is_reported_when_killed_by_forwarded_signal) {
    struct workload *workload = workload_new("signal_probe", nullptr);
    struct child *tracer = tracer_launch(workload, nullptr);
    workload_run_step(workload, "leak 700");
    child_signal(tracer, SIGTERM);
    expect_live(report_get_process(tracer_read_final_report(tracer), workload->pid), "leak", 700, 1);
    cr_expect_eq(tracer->status, 128 + SIGTERM);
}

Test(command, gets_eintr_only_from_handled_signals) {
    struct workload *workload = workload_new("signal_probe", nullptr);
    tracer_launch(workload, nullptr);
    workload_run_step(workload, "ignore %d", SIGPIPE);
    workload_run_step(workload, "handle %d", SIGUSR2);
    workload_send(workload, "poll_control 100000");
    static const int ignored[] = {SIGCHLD, SIGWINCH, SIGURG, SIGPIPE, SIGCONT};
    for (size_t i = 0; i < COUNT_OF(ignored); i++) {
        wait_until(is_blocked_in_epoll(workload->pid));
        cr_assert_eq(kill(workload->pid, ignored[i]), 0);
    }
    wait_until(is_blocked_in_epoll(workload->pid));
    cr_expect_eq(workload_run_step(workload, "leak 1"), 1);
    workload_receive(workload);

    workload_send(workload, "poll_control 100000");
    wait_until(is_blocked_in_epoll(workload->pid));
    cr_assert_eq(kill(workload->pid, SIGUSR2), 0);
    cr_expect_eq(workload_receive(workload), -EINTR);
}

Test(command, still_times_out_under_a_stream_of_ignored_signals) {
    struct workload *workload = workload_new("signal_probe", nullptr);
    tracer_launch(workload, nullptr);
    workload_run_step(workload, "start_signaling");
    for (int i = 0; i < 3; i++)
        cr_expect_eq(workload_run_step(workload, "poll_control 50"), 0);
}

Test(command, gets_no_eintr_from_sigchld_of_another_thread) {
    struct workload *workload = workload_new("signal_probe", nullptr);
    tracer_launch(workload, ARGS("--events", "mmap"));
    workload_run_step(workload, "start_forking");
    for (int i = 0; i < 30; i++)
        cr_expect_eq(workload_run_step(workload, "poll_control 10"), 0);
}

Test(command, can_be_stopped_and_continued_alone) {
    struct workload *workload = workload_new("signal_probe", nullptr);
    struct child *tracer = tracer_launch(workload, ARGS("--scan"));
    cr_assert_eq(kill(workload->pid, SIGSTOP), 0);
    wait_until(has_status_text(workload->pid, "State:\tt"));
    workload_send(workload, "leak 900");
    tracer_request_report(tracer);
    expect_live(report_get_process(tracer_request_report(tracer), workload->pid), "leak", 0, 0);
    cr_assert_eq(kill(workload->pid, SIGCONT), 0);
    workload_receive(workload);
    expect_live(report_get_process(tracer_request_report(tracer), workload->pid), "leak", 900, 1);
}

static void wait_for_terminal_text(int terminal, const char *text) {
    char screen[8192] = "";
    for (size_t size = 0; !strstr(screen, text);) {
        wait_until(children_poll(terminal, 10));
        ssize_t bytes_read = read(terminal, screen + size, sizeof(screen) - size - 1);
        cr_assert_gt(bytes_read, 0, "expected \"%s\" in: %s", text, screen);
        size += (size_t)bytes_read;
    }
}

static void send_keys(int terminal, const char *keys) {
    cr_assert_eq(write(terminal, keys, strlen(keys)), (ssize_t)strlen(keys));
}

Test(command, supports_terminal_job_control) {
    struct workload *workload = workload_new("signal_probe", nullptr);
    const char *const *argv = build_traced_command(nullptr, workload->argv);
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    cr_assert(terminal >= 0 && unlockpt(terminal) == 0);
    const char *shell = format_string("HISTFILE= exec bash --norc -i <>%s >&0 2>&0", ptsname(terminal));
    child_start(ARGS("setsid", "-w", "sh", "-c", shell),
                &(struct child_options){.control_fd = workload->peer_fd});
    for (; *argv; argv++)
        send_keys(terminal, format_string("'%s' ", *argv));
    send_keys(terminal, "\n");
    workload_read_handshake(workload);

    workload_run_step(workload, "handle %d", SIGINT);
    workload_run_step(workload, "handle_suspend");
    for (int round = 1; round <= 2; round++) {
        send_keys(terminal, "\032");
        wait_for_terminal_text(terminal, "Stopped");
        send_keys(terminal, "fg\n");
        cr_expect_eq(workload_run_step(workload, "get_signal_count %d", SIGTSTP), 1);
        send_keys(terminal, "\003");
        wait_until(workload_run_step(workload, "get_signal_count %d", SIGINT) >= round);
    }
    cr_expect_eq(workload_run_step(workload, "get_signal_count %d", SIGINT), 2);
    workload_run_step(workload, "quit 6");
    send_keys(terminal, "echo status=$?; exit\n");
    wait_for_terminal_text(terminal, "status=6");
}

static void expect_detach_then_wait(const char *const *options) {
    struct workload *workload = workload_new("signal_probe", nullptr);
    struct child *tracer = tracer_launch(workload, options);
    child_wait_for_text(tracer, &tracer->out, "\"final\": true");
    wait_until(has_status_text(workload->pid, "TracerPid:\t0\n"));
    workload_run_step(workload, "handle %d", SIGINT);
    child_signal(tracer, SIGINT);
    wait_until(workload_run_step(workload, "get_signal_count %d", SIGINT) == 1);
    workload_run_step(workload, "quit 5");
    cr_expect_eq(child_wait(tracer), 5);
}

Test(command, is_detached_and_awaited_after_a_duration) {
    expect_detach_then_wait(ARGS("-d", "200ms"));
}

Test(command, is_detached_and_awaited_after_a_count) {
    expect_detach_then_wait(ARGS("-n", "2", "-i", "100ms"));
}

Test(command, continues_if_tracer_is_killed) {
    struct workload *workload = workload_new("signal_probe", nullptr);
    struct child *tracer = tracer_launch(workload, nullptr);
    child_signal(tracer, SIGKILL);
    wait_until(has_status_text(workload->pid, "TracerPid:\t0\n"));
    cr_expect_eq(workload_run_step(workload, "leak 1"), 1);
    workload_finish(workload);
}

Test(command, ignored_signal_is_safe_if_seccomp_denies_restart_syscall) {
    struct workload *workload = workload_new("attach_states", nullptr);
    struct child *tracer = tracer_launch(workload, nullptr);
    cr_assert_eq(workload_run_step(workload, "deny_syscall %d", SYS_restart_syscall), 0);
    workload_run_step(workload, "sleep_in_loop");
    wait_until(has_status_text(workload->pid, "State:\tS"));
    cr_assert_eq(kill(workload->pid, SIGWINCH), 0);
    tracer_request_report(tracer);
    wait_until(has_status_text(workload->pid, "State:\tS"));
    cr_assert_eq(kill(workload->pid, SIGUSR2), 0);
    cr_expect_eq(workload_receive(workload), 0);
}
