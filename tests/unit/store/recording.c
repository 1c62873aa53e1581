#include "store/recording.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <sqlite3.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "analysis/findings.h"
#include "base/hash.h"
#include "report/warning_text.h"
#include "store/schema.h"
#include "support/harness.h"
#include "support/render.h"
#include "support/snapshot_builder.h"

/* Returns a deterministic pseudo-random number below limit, so that any report can be regenerated. */
static uint64_t hash_below(uint64_t a, uint64_t b, uint64_t c, uint64_t limit) {
    return hash_bytes((uint64_t[]){a, b, c}, 3 * sizeof(uint64_t), 0) % limit;
}

static void add_varied_site(struct snapshot *snapshot, uint64_t seed, uint64_t number) {
    uint64_t epoch = number / (1 + hash_below(seed, 0, 0, 9)); /* constant for several consecutive reports */
    if (hash_below(seed, epoch, 1, 5) == 0)
        return;
    struct site *site = builder_add_site(snapshot, format_string("main|f%d|*g%d|malloc", (int)(seed % 1000),
                                                                 (int)hash_below(seed, epoch, 2, 3)));
    site->id = hash_word(seed);
    site->kind = (enum site_kind)hash_below(seed, 0, 3, KIND_COUNT);
    site->stack.depth = hash_below(seed, 0, 4, 20) ? site->stack.depth : 0;
    site->stack.complete = hash_below(seed, 0, 5, 4);
    for (int32_t tid = 0; tid < 3; tid++)
        if (hash_below(seed, epoch, 6 + (uint64_t)tid, 2))
            builder_add_blocks(snapshot, site, tid, hash_below(seed, epoch, 10, 1ULL << 40),
                               hash_below(seed, epoch, 11, 1000));
    site->usage.change_bytes = (int64_t)hash_below(seed, epoch, 12, 1000) - 500;
    site->usage.oldest_s = hash_below(seed, epoch, 13, 2) ? snapshot->elapsed_s - 0.125 : NAN;
    site->analysis.verdict = (enum verdict)hash_below(seed, epoch, 14, VERDICT_COUNT);
    site->analysis.evidence = hash_below(seed, epoch, 15, 2)
                                  ? EVIDENCE(snapshot->arena, EVIDENCE_RECORDED, "it's \"caf\xc3\xa9\"")
                                  : nullptr;
    site->analysis.growth = (const double[]){NAN, -0.0, 1.0 / 3, 1e9}[hash_below(seed, epoch, 16, 4)];
    site->usage.scanned = hash_below(seed, epoch, 17, 2);
    site->usage.unreachable.bytes = hash_below(seed, epoch, 18, 99);
    site->usage.live_error_bytes = (double)hash_below(seed, epoch, 19, 3);
    site->analysis.suppressed_by = hash_below(seed, 0, 20, 6) ? nullptr : "known";
    site->usage.resident_known = kind_is_mapping(site->kind) && hash_below(seed, epoch, 21, 2);
    site->usage.resident_bytes = hash_below(seed, epoch, 22, 1 << 20);
    site->usage.held_by.count = site->usage.scanned ? hash_below(seed, epoch, 23, 4) : 0;
    site->usage.held_by.links = arena_array(snapshot->arena, struct link, site->usage.held_by.count);
    for (uint64_t i = 0; i < site->usage.held_by.count; i++)
        site->usage.held_by.links[i] =
            (struct link){.kind = (enum link_kind)hash_below(seed, epoch, 24 + i, LINK_KIND_COUNT),
                          .tid = 7,
                          .name = "root",
                          .module = "/bin/a",
                          .type = i % 2 ? "T" : nullptr,
                          .blocks = i,
                          .bytes = epoch,
                          .size = epoch % 3,
                          .linked = i % 2,
                          .site = seed};
    if (site->stack.depth) {
        struct frame *frame = arena_copy(snapshot->arena, site->stack.frames[1], 1, sizeof(*frame));
        frame->language = (enum language)hash_below(seed, 0, 30, LANGUAGE_COUNT);
        frame->interpreter = !frame->language && hash_below(seed, 0, 31, 2);
        site->stack.frames[1] = frame;
    }
}

/* Builds a report whose processes, threads, sites and warnings appear, change and disappear with number. */
static struct snapshot *make_varied_report(uint64_t number, size_t sites) {
    static const char *allocators[] = {"glibc", "jemalloc"};
    static const char *runtimes[] = {"python 3.11", "java 17"};
    struct snapshot *snapshot = builder_new_snapshot((double)number);
    snapshot->dropped.events = number / 7;
    snapshot->omitted.live.bytes = number / 3;
    if (number % 4 == 0)
        warnings_add(&snapshot->warnings, snapshot->arena, WARNING(WARNING_EVENTS_DROPPED, number));
    for (uint64_t instance = number / 10 + 1; instance <= number / 10 + 3; instance++) {
        struct process *process = builder_add_process(snapshot, 100 + (int32_t)instance, "varied", sites);
        process->instance = (uint32_t)instance;
        process->allocators = allocators;
        process->allocator_count = instance % 3;
        process->state = (enum process_state)(instance % STATE_COUNT);
        process->runtimes = runtimes;
        process->runtime_count = (instance + number / 4) % 3;
        process->backend = (enum backend_kind)(number / 5 % BACKEND_COUNT);
        process->title = number % 3 ? "varied: idle" : nullptr;
        process->pod = "shop-7d9f", process->namespace = "prod", process->container_name = "web";
        process->shared_mapped_bytes = number / 2;
        process->unit = instance % 2 ? "a.service" : nullptr;
        process->available_bytes = number % 2 ? UINT64_MAX : number;
        for (uint64_t i = hash_below(instance, number / 3, 0, 3); i > 0; i--)
            warnings_add(&process->warnings, snapshot->arena, WARNING(WARNING_ONLY_IN_BASE, i));
        for (int32_t tid = 0; tid < 3; tid++)
            builder_add_thread(process, tid, tid ? "worker" : nullptr);
        for (size_t i = 0; i < sites; i++)
            add_varied_site(snapshot, instance * 1000 + i, number);
    }
    findings_add(snapshot);
    return snapshot;
}

static struct recorder *open_recorder(const char *path, uint64_t limit) {
    struct recorder *recorder = nullptr;
    struct error error;
    cr_assert_eq(recorder_open(path, limit, &recorder, &error), 0, "%s", error.message);
    return recorder;
}

static int append_and_unref(struct recorder *recorder, struct snapshot *snapshot) {
    int code = recorder_append(recorder, snapshot, nullptr);
    snapshot_unref(snapshot);
    return code;
}

static const char *record_varied_reports(const char *name, uint64_t reports, size_t sites) {
    scoped(recorder_free) struct recorder *recorder = open_recorder(get_temp_path(name), 0);
    for (uint64_t i = 1; i <= reports; i++)
        cr_assert_eq(append_and_unref(recorder, make_varied_report(i, sites)), 0);
    return get_temp_path(name);
}

static struct recording *open_recording(const char *path) {
    struct recording *recording = nullptr;
    struct error error;
    cr_assert_eq(recording_open(path, &recording, &error), 0, "%s", error.message);
    return recording;
}

Test(recording, keeps_the_remedy_of_a_warning) {
    const char *path = get_temp_path("a.db");
    struct recorder *recorder = open_recorder(path, 0);
    struct snapshot *written = make_varied_report(1, 1);
    warnings_add(&written->warnings, written->arena,
                 WARNING_WITH(REMEDY(REMEDY_JVM_PERF_MAP, 7), WARNING_JIT_UNNAMED, 1));
    cr_assert_eq(append_and_unref(recorder, written), 0);
    recorder_free(recorder);

    scoped(recording_free) struct recording *recording = open_recording(path);
    scoped(snapshot_unref) struct snapshot *read = nullptr;
    cr_assert_eq(recording_read(recording, 0, &read, nullptr), 0);
    cr_expect_str_eq(warning_format_remedy(read->arena, warnings_find(&read->warnings, "jit_unnamed")),
                     "run `jcmd 7 Compiler.perfmap`");
}

/* Asserts that a readable report equals the one written at its time. Returns the read error, or 0. */
static int check_report(struct recording *recording, size_t report, size_t sites) {
    scoped(snapshot_unref) struct snapshot *read = nullptr;
    int code = recording_read(recording, report, &read, nullptr);
    if (code < 0)
        return code;
    findings_add(read);
    scoped(snapshot_unref) struct snapshot *expected = make_varied_report((uint64_t)read->elapsed_s, sites);
    cr_assert(strcmp(render_snapshot(&format_json, read, nullptr),
                     render_snapshot(&format_json, expected, nullptr)) == 0,
              "the report at %.0fs differs", read->elapsed_s);
    return 0;
}

static size_t check_all_reports(const char *path, size_t sites) {
    scoped(recording_free) struct recording *recording = open_recording(path);
    for (size_t i = 0; i < recording_count_reports(recording); i++)
        cr_assert_eq(check_report(recording, i, sites), 0);
    return recording_count_reports(recording);
}

static uint64_t get_file_size(const char *path) {
    struct stat status;
    cr_assert_eq(stat(path, &status), 0);
    return (uint64_t)status.st_size;
}

static void run_sql(const char *path, const char *sql) {
    scoped(sqlite3_close) sqlite3 *db = nullptr;
    cr_assert(sqlite3_open(path, &db) == SQLITE_OK && sql_execute(db, "%s", sql) == SQLITE_OK);
}

Test(recording, reads_every_report_in_any_order) {
    const char *path = record_varied_reports("a.db", 40, 12);
    cr_expect_eq(check_all_reports(path, 12), 40);
    scoped(recording_free) struct recording *recording = open_recording(path);
    for (uint64_t i = 0; i < 15; i++)
        cr_expect_eq(check_report(recording, hash_below(i, 0, 0, 40), 12), 0);
    struct stat status;
    cr_expect(stat(path, &status) == 0 && (status.st_mode & 0777) == 0600);
}

Test(recording, unchanged_sites_use_no_additional_space) {
    scoped(recorder_free) struct recorder *recorder = open_recorder(get_temp_path("a.db"), 0);
    scoped(snapshot_unref) struct snapshot *snapshot = make_varied_report(1, 200);
    cr_assert_eq(recorder_append(recorder, snapshot, nullptr), 0);
    uint64_t first = get_file_size(get_temp_path("a.db"));
    for (int i = 0; i < 30; i++) {
        snapshot->elapsed_s += 0.1;
        for (size_t p = 0; p < snapshot->process_count; p++)
            for (size_t s = 0; s < snapshot->processes[p].site_count; s++)
                snapshot->processes[p].sites[s].usage.oldest_s += 0.1;
        cr_assert_eq(recorder_append(recorder, snapshot, nullptr), 0);
    }
    cr_expect_leq(get_file_size(get_temp_path("a.db")), first + 4096);
}

Test(recording, size_limit_downsamples_old_reports_and_preserves_the_rest) {
    const char *path = get_temp_path("a.db");
    scoped(recorder_free) struct recorder *recorder = open_recorder(path, 384 * KIB);
    for (uint64_t i = 1; i <= 300; i++) {
        cr_assert_eq(append_and_unref(recorder, make_varied_report(i, 10)), 0);
        cr_assert_leq(get_file_size(path), 384 * KIB);
    }
    size_t count = check_all_reports(path, 10);
    cr_assert(count >= 10 && count < 300, "%zu reports", count);
    scoped(recording_free) struct recording *recording = open_recording(path);
    cr_expect_eq(recording_get_elapsed_s(recording, 0), 1);
    cr_expect_eq(recording_get_elapsed_s(recording, count - 1), 300);
    cr_expect_gt(recording_get_elapsed_s(recording, count / 2), 150,
                 "expected denser recent history than old history");
    for (size_t i = 1; i < count; i++)
        cr_expect_lt(recording_get_elapsed_s(recording, i) - recording_get_elapsed_s(recording, i - 1), 100);
}

Test(recording, a_report_over_the_limit_is_still_kept) {
    scoped(recorder_free) struct recorder *recorder = open_recorder(get_temp_path("a.db"), 1);
    for (uint64_t i = 9; i <= 11; i++)
        cr_assert_eq(append_and_unref(recorder, make_varied_report(i, 5)), 0);
    cr_expect_eq(check_all_reports(get_temp_path("a.db"), 5), 1);
}

Test(recording, replaces_only_an_idle_recording_and_only_with_a_report) {
    struct recorder *other = nullptr;
    write_file(get_temp_path("text"), "precious");
    run_sql(get_temp_path("foreign.db"), "CREATE TABLE reports (a)");
    const char *own_path = record_varied_reports("ours.db", 3, 2);
    cr_assert_eq(symlink(own_path, get_temp_path("link")), 0);
    for (const char *const *name = ARGS("text", "foreign.db", "link", "."); *name; name++)
        cr_expect_eq(recorder_open(get_temp_path(*name), 0, &other, nullptr), -EEXIST, "%s", *name);
    cr_expect_str_eq(read_file(get_temp_path("text")), "precious");

    scoped(recorder_free) struct recorder *recorder = open_recorder(own_path, 0);
    cr_expect_eq(recorder_open(own_path, 0, &other, nullptr), -EBUSY);
    cr_expect_eq(check_all_reports(own_path, 2), 3);
    cr_assert_eq(append_and_unref(recorder, make_varied_report(20, 2)), 0);
    cr_expect_eq(check_all_reports(own_path, 2), 1);

    recorder_free(open_recorder(get_temp_path("unused.db"), 0));
    cr_expect_null(read_file(get_temp_path("unused.db")));
}

Test(recording, recovers_from_a_failed_write) {
    const char *path = get_temp_path("a.db");
    scoped(recorder_free) struct recorder *recorder = open_recorder(path, 0);
    struct rlimit limit;
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){120 * KIB, limit.rlim_max});
    uint64_t stored = 0;
    while (stored < 1000 && append_and_unref(recorder, make_varied_report(stored + 1, 10)) == 0)
        stored++;
    setrlimit(RLIMIT_FSIZE, &limit);
    cr_expect_null(read_file(get_temp_path("a.db-journal")));
    cr_expect_eq(check_all_reports(path, 10), stored);
    cr_assert_eq(append_and_unref(recorder, make_varied_report(stored + 2, 10)), 0);
    cr_expect_eq(check_all_reports(path, 10), stored + 1);
}

Test(recording, can_be_read_while_written_and_after_a_kill) {
    const char *path = get_temp_path("a.db");
    for (uint64_t round = 0; round < 6; round++) {
        int pipe_fds[2];
        cr_assert_eq(pipe2(pipe_fds, O_CLOEXEC), 0);
        pid_t writer = fork();
        if (writer == 0) {
            struct recorder *recorder = nullptr;
            close(pipe_fds[0]);
            int code = recorder_open(path, 0, &recorder, nullptr);
            for (uint64_t i = 1;
                 code == 0 && i < 200 && append_and_unref(recorder, make_varied_report(i, 6)) == 0; i++)
                code = write(pipe_fds[1], "", 1) != 1;
            _exit(0);
        }
        close(pipe_fds[1]);
        size_t confirmed = 0;
        for (char byte; confirmed <= round && read(pipe_fds[0], &byte, 1) == 1;)
            confirmed++;
        if (round == 0)
            cr_expect_geq(check_all_reports(path, 6), 1);
        /* Varies the point in a write at which SIGKILL arrives. */
        usleep((useconds_t)hash_below(round, 0, 0, 3000));
        kill(writer, SIGKILL);
        waitpid(writer, nullptr, 0);
        for (char byte; read(pipe_fds[0], &byte, 1) == 1;)
            confirmed++;
        close(pipe_fds[0]);
        cr_expect_geq(check_all_reports(path, 6), confirmed);
    }
}

static void expect_read_error(const char *path, int code, const char *reason) {
    scoped(recording_free) struct recording *recording = nullptr;
    scoped(snapshot_unref) struct snapshot *snapshot = nullptr;
    struct error error = {0};
    int actual = recording_open(path, &recording, &error);
    if (actual == 0)
        actual = recording_read(recording, recording_count_reports(recording) - 1, &snapshot, &error);
    cr_expect_eq(actual, code, "%s: %d, %s", path, actual, error.message);
    expect_contains(error.message, reason);
}

Test(recording, rejects_foreign_newer_and_corrupt_files) {
    expect_read_error(get_temp_path("absent"), -ENOENT, "No such file");
    run_sql(get_temp_path("foreign"), "CREATE TABLE reports (a)");
    expect_read_error(get_temp_path("foreign"), -EMEDIUMTYPE, "not a recording");
    run_sql(record_varied_reports("newer", 1, 1),
            format_string("PRAGMA user_version = %d", RECORDING_VERSION + 1));
    expect_read_error(get_temp_path("newer"), -ENOTSUP, "upgrade");
    run_sql(record_varied_reports("empty", 1, 1), "DELETE FROM reports");
    expect_read_error(get_temp_path("empty"), -ENODATA, "no report yet");
    cr_assert_eq(truncate(record_varied_reports("cut", 3, 9), 20000), 0);
    expect_read_error(get_temp_path("cut"), -EBADMSG, "corrupt");
    for (const char *const *sql =
             ARGS("UPDATE site_figures SET live_bytes = live_bytes + 1", "DELETE FROM shares",
                  "UPDATE reports SET dropped_events = 9", "DROP TABLE threads",
                  "DROP TABLE frames; CREATE VIEW frames AS SELECT 1 AS report");
         *sql; sql++) {
        unlink(get_temp_path("edited"));
        run_sql(record_varied_reports("edited", 2, 5), *sql);
        expect_read_error(get_temp_path("edited"), -EBADMSG, "corrupt");
    }
}

Test(recording, bit_flip_never_yields_a_wrong_value) {
    const char *path = record_varied_reports("a.db", 12, 8);
    auto_close int fd = open(path, O_RDWR | O_CLOEXEC);
    uint64_t pages = get_file_size(path) / 4096;
    int rejected_count = 0;
    for (uint64_t i = 0; i < 80; i++) {
        /* A page has its header at the start and its rows at the end. */
        uint64_t within = i % 4 ? 4095 - hash_below(i, 1, 0, 600) : hash_below(i, 1, 0, 100);
        off_t offset = (off_t)(hash_below(i, 0, 0, pages) * 4096 + within);
        uint8_t byte = 0;
        cr_assert_eq(pread(fd, &byte, 1, offset), 1);
        cr_assert_eq(pwrite(fd, &(uint8_t){(uint8_t)(byte ^ 1U << i % 8)}, 1, offset), 1);
        scoped(recording_free) struct recording *recording = nullptr;
        rejected_count += recording_open(path, &recording, nullptr) < 0 ||
                          check_report(recording, recording_count_reports(recording) - 1, 8) < 0;
        cr_assert_eq(pwrite(fd, &byte, 1, offset), 1);
    }
    cr_expect_gt(rejected_count, 5);
}

Test(recording, control_characters_are_escaped_on_read) {
    struct snapshot *snapshot = builder_new_server(1);
    snapshot->processes[0].comm = "\033[2J";
    scoped(recorder_free) struct recorder *recorder = open_recorder(get_temp_path("a.db"), 0);
    cr_assert_eq(append_and_unref(recorder, snapshot), 0);
    struct recording *recording = open_recording(get_temp_path("a.db"));
    scoped(snapshot_unref) struct snapshot *read = nullptr;
    cr_assert_eq(recording_read(recording, 0, &read, nullptr), 0);
    recording_free(recording);
    cr_expect_str_eq(read->processes[0].comm, "\\x1b[2J");
}

Test(recording, the_manual_has_every_column_and_its_query_works) {
    const char *manual = read_file(get_source_path("docs/recordings.md"));
    for (int t = -1; t < TABLE_COUNT; t++) {
        const struct table *table = t < 0 ? &schema_reports : &schema_tables[t];
        const char *row = strstr(manual, format_string("\n| `%s` |", table->name));
        cr_assert_not_null(row, "%s", table->name);
        row = format_string("%.*s", (int)strcspn(row + 1, "\n"), row + 1);
        for (int i = 0; i < table_count_columns(table); i++)
            expect_contains(row, format_string("`%s`", table->columns[i].name));
    }
    scoped(recorder_free) struct recorder *recorder = open_recorder(get_temp_path("a.db"), 0);
    cr_assert(append_and_unref(recorder, builder_new_server(1)) == 0 &&
              append_and_unref(recorder, builder_new_server(4)) == 0);
    const char *query = strstr(manual, "```sql\n") + strlen("```sql\n");
    query = format_string("%.*s", (int)strcspn(query, "`"), query);
    cr_expect_str_eq(child_check_output(ARGS(require_program("sqlite3"), get_temp_path("a.db"), query)),
                     "163840|remember\n102400|cache_fill\n0|warm_up\n");
}

Test(recording, columns_are_found_by_name) {
    const char *path = record_varied_reports("a.db", 3, 5);
    run_sql(path, "CREATE TABLE moved AS SELECT 'x' AS note, live_blocks, live_bytes, ended, name, gone, tid,"
                  " instance, report FROM threads; DROP TABLE threads; ALTER TABLE moved RENAME TO threads");
    cr_expect_eq(check_all_reports(path, 5), 3);
}

Test(recording, replaces_one_of_an_older_version_but_only_with_a_report) {
    const char *path = get_temp_path("a.db");
    (void)child_check_output(ARGS("cp", get_source_path("tests/fixtures/version-1.db"), path));
    scoped(recorder_free) struct recorder *recorder = open_recorder(path, 0);
    scoped(recording_free) struct recording *older = open_recording(path);
    cr_expect_eq(recording_count_reports(older), 4);
    cr_assert_eq(append_and_unref(recorder, make_varied_report(1, 4)), 0);
    cr_expect_eq(check_all_reports(path, 4), 1);
}
