#include "report/output.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "support/harness.h"
#include "support/snapshot_builder.h"

static struct output *open_output(const char *path, const struct format *kind, struct selection selection) {
    struct output *output = nullptr;
    struct error error;
    cr_assert_eq(output_open(path, kind, &selection, &output, &error), 0, "%s", error.message);
    return output;
}

static int write_server_report(struct output *output, unsigned number, struct error *error) {
    scoped(snapshot_unref) struct snapshot *snapshot = builder_new_server(number);
    return output_write_report(output, snapshot, error);
}

Test(output, formats_are_found_by_name_and_extension) {
    cr_expect_eq(format_find_by_extension("a.b/Leak.JSONL"), &format_json);
    cr_expect_eq(format_find_by_extension("heap.pb.gz"), &format_pprof);
    cr_expect_null(format_find_by_extension("json"));
    cr_expect_eq(format_find_by_name("CSV"), &format_csv);
    cr_expect_null(format_find_by_name("xml"));
}

Test(output, a_run_without_reports_changes_nothing) {
    for (const struct format *const *kind = formats; *kind; kind++) {
        write_file(get_temp_path("old"), "precious");
        output_free(open_output(get_temp_path("old"), *kind, (struct selection){0}));
        output_free(open_output(get_temp_path("new"), *kind, (struct selection){0}));
        cr_expect_str_eq(read_file(get_temp_path("old")), "precious");
        cr_expect_null(read_file(get_temp_path("new")));
    }
}

Test(output, a_stream_is_flushed_report_by_report) {
    write_file(get_temp_path("out"), "old\nlines\nhere\n");
    scoped(output_free) struct output *output =
        open_output(get_temp_path("out"), &format_json, (struct selection){0});
    for (unsigned i = 1; i <= 2; i++) {
        cr_assert_eq(write_server_report(output, i, nullptr), 0);
        cr_expect_eq(count_occurrences(read_file(get_temp_path("out")), "\n"), i);
    }
}

Test(output, a_single_report_replaces_the_file_behind_a_link_and_keeps_its_mode) {
    write_file(get_temp_path("real"), "old");
    cr_assert(chmod(get_temp_path("real"), 0640) == 0 && symlink("real", get_temp_path("link")) == 0);
    auto_close int reader = open(get_temp_path("real"), O_RDONLY | O_CLOEXEC);
    scoped(output_free) struct output *output =
        open_output(get_temp_path("link"), &format_folded, (struct selection){0});
    cr_assert(write_server_report(output, 1, nullptr) == 0 && write_server_report(output, 2, nullptr) == 0);

    expect_contains(read_file(get_temp_path("real")), "remember;malloc 81920\n");
    cr_expect_eq(count_occurrences(read_file(get_temp_path("real")), "remember"), 1);
    cr_expect_str_eq(read_file(format_string("/proc/self/fd/%d", reader)), "old");
    struct stat status;
    cr_expect(lstat(get_temp_path("link"), &status) == 0 && S_ISLNK(status.st_mode));
    cr_expect(stat(get_temp_path("real"), &status) == 0 && (status.st_mode & 0777) == 0640);
}

Test(output, a_pipe_gets_only_the_last_single_report) {
    int pipe_fds[2];
    cr_assert_eq(pipe2(pipe_fds, O_NONBLOCK | O_CLOEXEC), 0);
    scoped(output_free) struct output *output =
        open_output(format_string("/dev/fd/%d", pipe_fds[1]), &format_folded, (struct selection){0});
    cr_assert(write_server_report(output, 1, nullptr) == 0 && write_server_report(output, 2, nullptr) == 0);
    char text[4096] = "";
    cr_expect_eq(read(pipe_fds[0], text, sizeof(text) - 1), -1);
    cr_assert_eq(output_flush(output, nullptr), 0);
    cr_assert_gt(read(pipe_fds[0], text, sizeof(text) - 1), 0);
    expect_contains(text, "remember;malloc 81920\n");
    cr_expect_eq(count_occurrences(text, "remember"), 1);
}

static void *count_lines(void *argument) {
    size_t lines = 0;
    for (char byte; read(*(int *)argument, &byte, 1) == 1;)
        lines += byte == '\n';
    return (void *)lines;
}

Test(output, a_non_blocking_stdout_loses_nothing) {
    int pipe_fds[2];
    cr_assert(pipe2(pipe_fds, O_CLOEXEC) == 0 && fcntl(pipe_fds[1], F_SETFL, O_NONBLOCK) == 0);
    cr_assert(fcntl(pipe_fds[1], F_SETPIPE_SZ, 4096) > 0 && dup2(pipe_fds[1], STDOUT_FILENO) >= 0);
    struct output *output = open_output(nullptr, &format_json, (struct selection){0});
    close(pipe_fds[1]);
    close(STDOUT_FILENO);
    pthread_t reader;
    cr_assert_eq(pthread_create(&reader, nullptr, count_lines, &pipe_fds[0]), 0);
    for (unsigned i = 1; i <= 10; i++)
        cr_expect_eq(write_server_report(output, i, nullptr), 0);
    output_free(output);
    void *lines;
    pthread_join(reader, &lines);
    cr_expect_eq((size_t)lines, 10);
}

Test(output, unwritable_path_fails_on_open) {
    const struct {
        const char *path;
        int code;
    } cases[] = {
        {get_temp_path("absent/out"), -ENOENT}, {get_temp_path(""), -EISDIR}, {"/dev/full", -ENOSPC}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct output *output = nullptr;
        struct error error;
        cr_expect_eq(output_open(cases[i].path, &format_text, &(struct selection){0}, &output, &error),
                     cases[i].code);
        expect_contains(error.message, cases[i].path);
    }
}

Test(output, failed_write_leaves_no_partial_report) {
    signal(SIGXFSZ, SIG_IGN);
    const struct format *const kinds[] = {&format_json, &format_folded};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        scoped(output_free) struct output *output =
            open_output(get_temp_path("out"), kinds[i], (struct selection){0});
        cr_assert_eq(write_server_report(output, 1, nullptr), 0);
        const char *before = read_file(get_temp_path("out"));
        struct rlimit limit;
        getrlimit(RLIMIT_FSIZE, &limit);
        setrlimit(RLIMIT_FSIZE,
                  &(struct rlimit){kinds[i]->is_single_report ? 10 : strlen(before) + 10, limit.rlim_max});
        int code = write_server_report(output, 2, nullptr);
        setrlimit(RLIMIT_FSIZE, &limit);
        cr_expect_eq(code, -EFBIG);
        cr_expect_str_eq(read_file(get_temp_path("out")), before);
    }
}

Test(output, thread_filter_reports_per_thread_change) {
    scoped(output_free) struct output *output =
        open_output(get_temp_path("out"), &format_json, (struct selection){.thread = "worker-b"});
    cr_assert(write_server_report(output, 1, nullptr) == 0 && write_server_report(output, 3, nullptr) == 0);
    json_auto_t *second = report_parse(strchr(read_file(get_temp_path("out")), '\n') + 1);
    expect_integer(second, "processes.0.sites.0.change_bytes", 20 * KIB);
    cr_expect(json_is_false(json_get_field(second, "difference")));
}
