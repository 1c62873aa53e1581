/* `unfreed top` in a per-test tmux server. Recordings contain the data of builder_new_server(). */
/* workloads: basic */
#include <fnmatch.h>

#include "base/clock.h"
#include "base/text.h"
#include "store/recording.h"
#include "support/harness.h"
#include "support/snapshot_builder.h"

#define run_tmux(...) child_check_output(ARGS("tmux", "-u", "-S", get_temp_path("tmux"), __VA_ARGS__))
#define send_keys(...) run_tmux("send-keys", __VA_ARGS__)

/* A shell with job control. It checks the terminal modes each time it regains the terminal. */
static const char shell_script[] = "set -m; trap : INT; echo 'the shell was here'; stty -g >modes\n"
                                   "sh -c 'echo $$ >pid; exec \"$@\"' sh \"$@\"\n"
                                   "while status=$?; do\n"
                                   "    stty -g | cmp -s modes - && modes=restored || modes=changed\n"
                                   "    echo \"status $status, modes $modes\"; read -r go || exit; fg\n"
                                   "done\n";

static void start_top(const char *locale, const char *const *arguments) {
    static bool is_server_running;
    if (!is_server_running) {
        child_start(ARGS(require_program("tmux"), "-u", "-S", get_temp_path("tmux"), "-f", "/dev/null", "-D"),
                    nullptr);
        wait_until(
            child_run(ARGS("tmux", "-N", "-S", get_temp_path("tmux"), "show", "-s"), nullptr)->status == 0);
    } else {
        run_tmux("kill-session");
    }
    is_server_running = true;
    const char *const *session =
        ARGS("tmux", "-u", "-S", get_temp_path("tmux"), "new-session", "-d", "-x", "120", "-y", "30", "-c",
             get_temp_path(""), "env", format_string("LC_ALL=%s", locale), "sh", "-c", shell_script, "sh",
             get_unfreed_path(), "top");
    child_check_output(args_join(session, arguments));
}

/* Waits until the screen contains a match for the glob pattern. Returns the screen's text. */
static const char *wait_for_screen(const char *pattern) {
    for (uint64_t deadline = get_deadline_ns();;) {
        const char *screen = run_tmux("capture-pane", "-p");
        if (fnmatch(format_string("*%s*", pattern), screen, 0) == 0)
            return screen;
        poll_or_time_out(deadline, format_string("\"%s\" in:\n%s", pattern, screen));
    }
}

static pid_t read_top_pid(void) {
    return parse_pid(read_file(get_temp_path("pid")));
}

static void expect_shell_restored(int status) {
    wait_for_screen(format_string("the shell was here*status %d, modes restored", status));
    cr_expect_str_eq(run_tmux("display", "-p", "#{alternate_on} #{cursor_flag} #{keypad_cursor_flag}"),
                     "0 1 0\n");
}

static const char *write_recording(void (*change)(struct snapshot *)) {
    const char *path = get_temp_path("server.db");
    struct error error;
    scoped(recorder_free) struct recorder *recorder = nullptr;
    cr_assert_eq(recorder_open(path, 0, &recorder, &error), 0, "%s", error.message);
    for (unsigned report = 1; report <= 5; report++) {
        scoped(snapshot_unref) struct snapshot *snapshot = builder_new_server(report);
        if (change)
            change(snapshot);
        cr_assert_eq(recorder_append(recorder, snapshot, &error), 0, "%s", error.message);
    }
    return path;
}

static void add_workers(struct snapshot *snapshot) {
    for (int pid = 18079; pid < 18083; pid++) {
        builder_add_process(snapshot, pid, "postgres", 1);
        struct site *site = builder_add_site(snapshot, "main|PostgresMain|StorePreparedStatement|malloc");
        builder_add_blocks(snapshot, site, pid, 10 * MIB, 100)->analysis.verdict = VERDICT_GROWING;
        site->analysis.growth = MIB;
    }
}

Test(top, worker_pool_is_one_row_with_visible_culprit_at_80_columns) {
    start_top("C.UTF-8", ARGS(write_recording(add_workers)));
    run_tmux("resize-window", "-x", "80", "-y", "24");
    wait_for_screen(
        "2 growing*>growing  40.0 MiB  +4.00 MiB/s*StorePreparedStatement (*\n growing   200 KiB*remember");
    send_keys("Enter");
    wait_for_screen("1/4 live of one finding*10.0 MiB*StorePreparedStatement");
}

Test(top, keys_sort_search_and_step_through_a_recording) {
    start_top("C.UTF-8", ARGS(write_recording(nullptr)));
    wait_for_screen("server (100)*report 5 of 5*1 growing  heap 300 KiB*CULPRIT*>growing   200 KiB*remember "
                    "(remember.c:7)");
    send_keys("Enter");
    wait_for_screen("1/1 live of one finding*SITE*─ site");
    send_keys("Escape");
    wait_for_screen("CULPRIT*─ finding*keeps blocks of every age");
    send_keys("3");
    wait_for_screen(
        ">growing   200 KiB         200  +8.00 KiB/s  ▂▂▂▂▄▄▄▄▅▅▅▅▇▇▇█  remember remember.c:7 ← serve ← "
        "main\n "
        "bounded ");
    wait_for_screen(
        "keeps blocks of every age*worker-a (101) 150 KiB*0 malloc*1 remember*inlined*2 serve*3 main");
    send_keys("Down");
    wait_for_screen(">bounded*1 cache_fill");

    send_keys("v", "v", "s", "s");
    wait_for_screen("allocated*BLOCKS▼*1,200 *warm_up*remember*cache_fill*─ site");
    send_keys("r");
    wait_for_screen("BLOCKS▲*cache_fill*remember*warm_up*─ site");
    send_keys("v", "/", "warn", "BSpace");
    wait_for_screen("No row matches*Search: war_");
    send_keys("Enter", "{");
    wait_for_screen("report 1 of 5*1/1 live  /war*60.0 KiB");
    send_keys("]", "Escape");
    wait_for_screen("report 2 of 5*heap 240 KiB*1/3 live\n");

    send_keys("}", "2");
    wait_for_screen(
        "THREAD*150 KiB          52  +2.00 KiB/s*worker-b (102)*150 KiB         150  +*worker-a (101)");
    send_keys("Enter");
    wait_for_screen("in server (100), thread 102*100 KiB*cache_fill*50.0 KiB*remember");
    send_keys("Left", "Left");
    wait_for_screen("PROCESS*>growing   300 KiB*server (100)  RSS 1.00 MiB");
    send_keys("?");
    wait_for_screen("Keys*reverse the order");
    send_keys("q");
    expect_shell_restored(0);
}

static void add_unusual_names(struct snapshot *snapshot) {
    const char *wide = "漢字漢字漢字漢字漢字漢字漢字漢字漢字漢字漢字漢字漢字漢字漢字漢字漢字漢字漢字漢字";
    const char *control_text = text_escape_copy(snapshot->arena, "%s%n\033[2J");
    builder_add_blocks(snapshot, builder_add_site(snapshot, format_string("%s|malloc", control_text)), 101,
                       2 * MIB, 1);
    builder_add_blocks(snapshot, builder_add_site(snapshot, format_string("%s|malloc", wide)), 101, MIB, 1);
}

Test(top, handles_any_terminal_size_and_name) {
    const char *recording = write_recording(add_unusual_names);
    start_top("C.UTF-8", ARGS(recording, "--sites"));
    wait_for_screen("%s%n\\\\x1b\\[2J*漢字\n bounded");
    send_keys("End");
    static const char *const sizes[][2] = {{"1", "1"}, {"10", "3"}, {"300", "80"}, {"3", "40"}, {"50", "7"}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        run_tmux("resize-window", "-x", sizes[i][0], "-y", sizes[i][1]);
        send_keys("Enter", "Enter");
    }
    wait_for_screen("VERDICT▼    BYTES  SITE\n*漢字*\n>bounded   100 KiB  cache_fill*\n q quit");
    run_tmux("resize-window", "-x", "100", "-y", "24");
    wait_for_screen("TREND*remember*>bounded*─ site*3 main");

    start_top("C", ARGS(recording, "--sites"));
    wait_for_screen("VERDICTv* ....----====\\*\\*\\*#  remember remember.c:7 < serve*\\?\\?\\?\\?*- site");
}

Test(top, signals_and_suspension_restore_the_terminal) {
    const char *recording = write_recording(nullptr);
    static const int signals[] = {SIGTERM, SIGHUP, SIGUSR2};
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        start_top("C.UTF-8", ARGS(recording));
        wait_for_screen("report 5 of 5");
        kill(read_top_pid(), signals[i]);
        expect_shell_restored(signals[i] == SIGUSR2 ? 128 + SIGUSR2 : 0);
    }
    start_top("C.UTF-8", ARGS(recording));
    wait_for_screen("report 5 of 5");
    send_keys("C-z");
    expect_shell_restored(128 + SIGTSTP);
    send_keys("Enter");
    wait_for_screen("report 5 of 5");
    send_keys("[");
    wait_for_screen("report 4 of 5");
    send_keys("C-c");
    wait_for_screen("status 0, modes restored");
}

Test(top, start_up_errors_preserve_terminal_state) {
    struct child *piped = unfreed_run(ARGS("top", write_recording(nullptr)));
    cr_expect_eq(piped->status, 1);
    expect_contains(piped->err.text, "top needs a terminal");

    require_root();
    start_top("C.UTF-8", ARGS("--", "/nonexistent/program"));
    wait_for_screen("unfreed: error: ");
    expect_shell_restored(127);
}

Test(top, follows_a_running_process) {
    require_root();
    struct workload *workload = workload_start("basic", nullptr);
    const char *const *arguments =
        args_join(ARGS("-i", "1h", "-p"), ARGS(format_string("%d", workload->pid)));
    start_top("C.UTF-8", arguments);
    wait_for_screen(format_string("(%d)*live*No rows", workload->pid));
    workload_run_step(workload, "leak 10 300");
    send_keys("u");
    wait_for_screen("2.93 KiB          10 * leak (basic.c:");
    kill(read_top_pid(), SIGTERM);
    expect_shell_restored(0);
    wait_for_screen("unfreed: tracing ");

    start_top("C.UTF-8", arguments);
    wait_for_screen("No rows");
    workload_run_step(workload, "leak 20 100");
    workload_finish(workload);
    wait_for_screen("ended*1.95 KiB          20 * leak (basic.c:");
    send_keys("q");
    expect_shell_restored(0);
}

Test(top, captures_command_output) {
    require_root();
    start_top("C.UTF-8", ARGS("--", "sh", "-c",
                              "printf 'out\\033[2Jput\\n'; echo errors >&2; cat; echo unfed; sleep 60"));
    wait_for_screen("VERDICT");
    send_keys("m");
    wait_for_screen("Messages*out\\\\x1b\\[2Jput\n errors\n unfed");
    send_keys("m");
    cr_expect_null(strstr(wait_for_screen("VERDICT"), "errors"));
    send_keys("q");
    expect_shell_restored(128 + SIGINT);
    wait_for_screen("errors\nunfed\n");

    start_top("C.UTF-8", ARGS("--", "sleep", "60"));
    wait_for_screen("VERDICT");
    send_keys("C-c");
    expect_shell_restored(128 + SIGINT);

    start_top("C.UTF-8", ARGS("-n", "1", "-i", "100ms", "--", "sh", "-c",
                              "while [ ! -e go ]; do sleep 0.1; done; echo late; exit 3"));
    wait_for_screen("the shell was here*unfreed: tracing ");
    write_file(get_temp_path("go"), "");
    wait_for_screen("late\nstatus 3, modes restored");
}
