/* `unfreed explain` on live processes whose memory was allocated before the command ran. */
/* workloads: heap_graphs */
#include <math.h>

#include "support/browser.h"
#include "support/explain.h"
#include "support/harness.h"
#include "support/redis.h"

#define TestEachHeapWalker(suite, name)                                                                      \
    static void suite##_##name(const char *variant);                                                         \
    TestVariant(suite, name, glibc)                                                                          \
    TestVariant(suite, name, jemalloc)                                                                       \
    static void suite##_##name(const char *variant)

#define expect_near(actual, expected, percent)                                                               \
    do {                                                                                                     \
        double actual_ = (double)(actual), expected_ = (double)(expected);                                   \
        cr_expect(fabs(actual_ - expected_) <= expected_ * (percent) / 100, #actual " is %.0f, not %.0f",    \
                  actual_, expected_);                                                                       \
    } while (0)

#define expect_path(explanation, root, outline)                                                              \
    cr_expect_str_eq(                                                                                        \
        format_holder_path(json_get_field(explanation_get_holder(explanation, root), "held_by")), outline)

static struct workload *start_with_steps(const char *variant, const char *const *steps) {
    struct workload *workload = workload_start("heap_graphs", variant);
    for (; *steps; steps++)
        workload_run_step(workload, "%s", *steps);
    return workload;
}

static json_t *explain_after_steps(const char *variant, const char *const *steps) {
    return explain_process(start_with_steps(variant, steps)->pid, nullptr);
}

static long long read_rollup_bytes(pid_t pid, const char *key) {
    return strtoll(strstr(read_file(format_string("/proc/%d/smaps_rollup", pid)), key) + strlen(key), nullptr,
                   10) *
           1024;
}

static void expect_breakdown_matches_rss(const json_t *explanation, pid_t pid) {
    long long sum = 0;
    const char *key;
    const json_t *category;
    json_object_foreach (json_get_field(explanation, "memory"), key, category)
        sum += json_integer_value(category);
    cr_expect_eq(sum, json_get_integer(explanation, "rss_bytes"));
    expect_near(sum, read_rollup_bytes(pid, "Rss:"), 2);
}

static void expect_no_warning(const json_t *explanation) {
    cr_expect_eq(json_array_size(json_get_field(explanation, "warnings")), 0, "%s",
                 json_dumps(json_get_field(explanation, "warnings"), 0));
}

TestEachHeapWalker(explain, totals_match_allocator_statistics) {
    struct workload *workload = start_with_steps(
        variant, ARGS("add_mixed_blocks 40000", "fragment_heap 70000 1000 2 1", "fragment_heap 30000 40 3 2",
                      "fragment_heap 600 1000 60 1", "map 7", "map 5 1", "start_idle_threads 3 1024"));
    json_t *explanation = explain_process(workload->pid, nullptr);
    expect_breakdown_matches_rss(explanation, workload->pid);
    expect_near(json_get_integer(explanation, "allocated_bytes"),
                workload_run_step(workload, "get_allocated_bytes"), 1);
    expect_integer(explanation, "memory.shared", 5 * MIB);
    expect_near(json_get_integer(explanation, "memory.anonymous"), 7 * MIB, 8);
    expect_near(json_get_integer(explanation, "memory.stacks"), 3 * MIB, 15);
    expect_integer(explanation, "thread_stacks", 8);
    expect_integer(explanation, "unreachable_blocks", 0);
    expect_no_warning(explanation);
}

TestVariant(explain, totals_match_allocator_statistics, glibc_static)

/* glibc's heaps have the layout for huge pages even if none are reserved, and it maps small pages instead. */
TestEachHeapWalker(explain, huge_page_settings_give_a_complete_heap) {
    for (int setting = 1; setting <= 2; setting++) {
        struct workload *workload = workload_new("heap_graphs", variant);
        workload->environment = ARGS(format_string("GLIBC_TUNABLES=glibc.malloc.hugetlb=%d", setting),
                                     setting == 1 ? "MALLOC_CONF=thp:always" : "MALLOC_CONF=hpa:true");
        workload_spawn(workload);
        for (const char *const *step = ARGS("add_sessions 2000 4000", "add_mixed_blocks 40000",
                                            "fragment_heap 70000 1000 2 1", "lose 70 30");
             *step; step++)
            workload_run_step(workload, "%s", *step);
        json_t *explanation = explain_process(workload->pid, nullptr);
        expect_no_warning(explanation);
        expect_near(json_get_integer(explanation, "allocated_bytes"),
                    workload_run_step(workload, "get_allocated_bytes"), 1);
        expect_path(explanation, "g_retry", "g_retry > 2000 > 2000 Session > 2000");
        expect_integer(explanation, "lost.direct.blocks", 70);
        expect_integer(explanation, "lost.cycles.blocks", 60);
        workload_finish(workload);
    }
}
TestVariant(explain, totals_match_allocator_statistics, jemalloc_static)

static void check_trim(struct workload *workload, const char *advice) {
    json_t *explanation = explain_process(workload->pid, nullptr);
    expect_contains(json_get_string(explanation, "summary"), "free heap");
    expect_contains(json_get_string(explanation, "summary"), advice);
    long long before = read_rollup_bytes(workload->pid, "Anonymous:");
    workload_run_step(workload, "trim");
    expect_near(json_get_integer(explanation, "trimmable_bytes"),
                before - read_rollup_bytes(workload->pid, "Anonymous:"), 10);
}

Test(explain, predicts_trimmable_bytes_glibc) {
    check_trim(start_with_steps(nullptr, ARGS("fragment_heap 20000 1000 50")), "malloc_trim");
    /* These chunks stay in a fast bin until malloc_trim() consolidates them. */
    check_trim(start_with_steps(nullptr, ARGS("fragment_heap 7000 100 1000", "fragment_heap 300000 64 1000")),
               "malloc_trim");
    check_trim(start_with_steps(nullptr, ARGS("fragment_heap 5000 1000 50 5")), "MALLOC_ARENA_MAX");
}

Test(explain, predicts_purgeable_bytes_jemalloc) {
    struct workload *workload = workload_new("heap_graphs", "jemalloc");
    workload->environment = ARGS("MALLOC_CONF=dirty_decay_ms:-1");
    workload_spawn(workload);
    workload_run_step(workload, "fragment_heap 20000 1000 50");
    check_trim(workload, "dirty_decay_ms");
}

/* Each thread leaves free memory below one live block in its own arena. */
Test(explain, trace_warning_attributes_rss_to_free_heap) {
    struct workload *workload = workload_new("heap_graphs", nullptr);
    workload->environment = ARGS("MALLOC_ARENA_MAX=1000");
    workload_spawn(workload);
    struct child *tracer = tracer_attach(workload->pid, ARGS("-i", "100ms"));
    const char *message = "";
    for (int i = 0; i < 300 && !strstr(message, "free heap"); i++) {
        workload_run_step(workload, "fragment_heap 20 60000 1000 1");
        const json_t *warning =
            find_warning(report_get_process(tracer_read_report(tracer), workload->pid), "rss_unexplained");
        message = warning ? json_get_string(warning, "message") : "";
    }
    expect_contains(message, "free heap that glibc retains");
    expect_contains(message, "malloc_trim");
}

Test(explain, summary_states_dominant_memory_use) {
    static const char *const cases[][2] = {{"fragment_heap 40000 500 5", "fragmented"},
                                           {"start_idle_threads 40 512", "the stacks of 41 threads"},
                                           {"open_directories 900", "open descriptors"},
                                           {"lose 100000", "is unreachable"},
                                           {"add_sessions 2000 8000", "g_retry retains"},
                                           {"map 20", "anonymous memory outside the heap"},
                                           {"map 20 1", "shared memory"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_contains(json_get_string(explain_after_steps(nullptr, ARGS(cases[i][0])), "summary"),
                        cases[i][1]);
}

TestEachHeapWalker(explain, names_types_and_holders) {
    struct workload *workload =
        start_with_steps(variant, ARGS("add_sessions 2000 4000", "add_tickets 3000", "cache_in_tls 4000",
                                       "hold_on_stack 5000", "add_mixed_size_nodes 6000"));
    json_t *explanation = explain_process(workload->pid, nullptr);
    expect_integer(explanation_get_type(explanation, "Session"), "blocks", 2000);
    expect_integer(explanation_get_type(explanation, "Ticket<long>"), "blocks", 3000);
    cr_expect_str_eq(format_holder_path(json_get_field(explanation, "holders.0.held_by")),
                     "g_retry > 2000 > 2000 Session > 2000");
    expect_integer(explanation, "holders.0.retained_blocks", 6000);
    expect_near(json_get_integer(explanation, "holders.0.retained_bytes"), 2000 * 4100, 3);
    cr_expect_str_eq(json_get_string(explanation, "holders.0.held_by.0.module"),
                     workload_get_path("heap_graphs", variant));
    expect_path(explanation, "g_tickets", "g_tickets > 3000 > 3000 Ticket<long>");
    expect_path(explanation, "t_cache", "t_cache > 4000");
    expect_integer(explanation_get_holder(explanation, "t_cache"), "held_by.0.tid", workload->pid);
    expect_path(explanation, "serve", "serve > 5000");
    cr_expect_str_eq(json_get_string(explanation_get_holder(explanation, "serve"), "held_by.0.kind"),
                     "stack");
    cr_expect_eq(json_array_size(json_get_field(explanation_get_holder(explanation, "g_ragged"), "held_by")),
                 2);
    cr_expect_null(strstr(json_dumps(explanation, 0), "s3cr3t"));
}

Test(explain, names_types_without_symbols_and_variables_with_a_debug_file) {
    const char *program = workload_get_path("heap_graphs", nullptr);
    struct workload *workload = workload_new("heap_graphs", nullptr);
    workload->argv = ARGS(get_temp_path("bare"));
    child_check_output(ARGS("mkdir", get_temp_path("debug")));
    child_check_output(ARGS("objcopy", "--only-keep-debug", program, get_temp_path("debug/bare.debug")));
    child_check_output(ARGS("objcopy", "--strip-all", "--add-gnu-debuglink",
                            get_temp_path("debug/bare.debug"), program, get_temp_path("bare")));
    workload_spawn(workload);
    workload_run_step(workload, "add_sessions 500 4000");
    json_t *explanation = explain_process(workload->pid, nullptr);
    expect_integer(explanation_get_type(explanation, "Session"), "blocks", 500);
    expect_contains(json_get_string(explanation, "holders.0.held_by.0.name"), "bare+0x");
    expect_path(explain_process(workload->pid, ARGS("--debug-dir", get_temp_path("debug"))), "g_retry",
                "g_retry > 500 > 500 Session > 500");
}

TestEachHeapWalker(explain, classifies_direct_indirect_and_cyclic_leaks) {
    json_t *explanation = explain_after_steps(variant, ARGS("add_sessions 100 100", "lose 700 300"));
    expect_integer(explanation, "lost.direct.blocks", 700);
    expect_integer(explanation, "lost.indirect.blocks", 1400);
    expect_integer(explanation, "lost.cycles.blocks", 600);
    expect_integer(explanation, "unreachable_bytes", 2700 * 48);
    expect_path(explanation, "lost", "lost > 2100");
    expect_path(explanation, "cycle", "cycle > 600");
}

/* jemalloc keeps the base address of each GiB that it uses in thread-local storage. */
Test(explain, finds_lost_block_at_gib_aligned_address) {
    expect_integer(explain_after_steps("jemalloc", ARGS("lose_aligned 0x40000000")), "unreachable_blocks", 1);
}

TestEachHeapWalker(explain, ignores_stale_pointers) {
    struct workload *workload =
        start_with_steps(variant, ARGS("add_sessions 5000 1000", "leave_stale_pointers"));
    json_t *explanation = explain_process(workload->pid, nullptr);
    expect_integer(explanation_get_holder(explanation, "g_retry"), "retained_blocks", 15000);
    expect_integer(explanation_get_holder(explanation, "g_retry"), "shared_bytes", 0);
    workload_run_step(workload, "reuse");
    explanation = explain_process(workload->pid, nullptr);
    expect_path(explanation, "g_retry", "g_retry > 5000 > 5000 Session > 5000");
    expect_integer(explanation_get_holder(explanation, "g_scratch"), "retained_blocks", 64);
}

Test(explain, attributes_list_to_block_with_head_and_tail) {
    json_t *explanation = explain_after_steps(nullptr, ARGS("build_queue 9000", "move_queue_to_block"));
    expect_integer(explanation_get_holder(explanation, "g_table"), "retained_blocks", 9001);
}

Test(explain, lists_shared_blocks_once_with_other_holders) {
    json_t *explanation = explain_after_steps(nullptr, ARGS("add_tickets 3000 1", "build_queue 9000"));
    json_t *tickets = explanation_get_holder(explanation, "g_tickets");
    expect_integer(tickets, "shared_bytes",
                   json_get_integer(explanation_get_type(explanation, "Ticket<long>"), "bytes"));
    cr_expect_str_eq(json_get_string(tickets, "also_held_by.0.name"), "g_audit");
    expect_integer(explanation_get_holder(explanation, "g_audit"), "retained_blocks", 1);
    /* The list is referenced from both head and tail, and must remain one holder. */
    expect_near(json_get_integer(explanation, "holders.1.retained_blocks"), 9000, 0.02);
}

TestEachHeapWalker(explain, reports_no_false_leaks_in_a_busy_process) {
    struct workload *workload =
        start_with_steps(variant, ARGS("add_sessions 200 100", "start_churn_threads 2", "start_coalescing"));
    int scanned_count = 0;
    for (int i = 0; i < 15; i++) {
        const json_t *lost = json_get_field(explain_process(workload->pid, nullptr), "unreachable_blocks");
        scanned_count += !json_is_null(lost);
        cr_expect_eq(json_integer_value(lost), 0);
    }
    cr_expect_gt(scanned_count, 5);
}

/* The rest of the chunk contains text, fake 48-byte chunk headers, or fake headers that overrun it. */
Test(explain, walks_heap_during_chunk_split) {
    static const char *const splits[] = {"split 0x7878787878787878", "split 0x31", "split 0x3f1"};
    for (size_t i = 0; i < COUNT_OF(splits); i++) {
        struct workload *workload = start_with_steps(nullptr, ARGS(splits[i], "lose 10"));
        json_t *explanation = explain_process(workload->pid, nullptr);
        expect_no_warning(explanation);
        expect_integer(explanation, "unreachable_blocks", 30);
        child_signal(workload->child, SIGKILL);
    }
}

Test(explain, continues_past_max_pause_without_reporting_leaks) {
    struct workload *workload =
        start_with_steps(nullptr, ARGS("add_sessions 8000 8000", "lose 100", "start_churn_threads 1"));
    json_t *explanation = explain_process(workload->pid, ARGS("--max-pause", "5ms"));
    cr_expect_not_null(find_warning(explanation, "not_paused"));
    cr_expect(json_is_null(json_get_field(explanation, "unreachable_bytes")));
    cr_expect_null(explanation_find_holder(explanation, "lost"));
    expect_path(explanation, "g_retry", "g_retry > 8000 > 8000 Session > 8000");
}

Test(explain, reads_a_heap_that_grows_during_the_read) {
    struct workload *workload = start_with_steps(nullptr, ARGS("add_sessions 8000 8000"));
    workload_send(workload, "extend_heap 20000");
    json_t *explanation = explain_process(workload->pid, ARGS("--max-pause", "1ms"));
    cr_expect_not_null(find_warning(explanation, "not_paused"));
    expect_path(explanation, "g_retry", "g_retry > 8000 > 8000 Session > 8000");
}

Test(explain, reports_only_sizes_past_max_memory) {
    struct workload *workload = start_with_steps(nullptr, ARGS("build_queue 600000"));
    json_t *explanation = explain_process(workload->pid, ARGS("--max-memory", "16M"));
    expect_contains(json_get_string(find_warning(explanation, "memory_limit"), "message"), "--max-memory");
    expect_near(json_get_integer(explanation, "types.0.blocks"), 600000, 0.01);
    cr_expect(json_is_null(json_get_field(explanation, "holders")));
}

Test(explain, warns_of_a_corrupt_heap) {
    static const char *const headers[] = {"corrupt_header 0", "corrupt_header -1",
                                          "corrupt_header 0x4141414141414141", "corrupt_header 0x12"};
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        json_t *explanation = explain_after_steps(nullptr, ARGS("add_sessions 2000 1000", headers[i]));
        cr_expect_not_null(find_warning(explanation, "heap_damaged"), "%s", headers[i]);
        cr_expect(json_is_null(json_get_field(explanation, "unreachable_bytes")));
        expect_near(json_get_integer(explanation_get_holder(explanation, "g_retry"), "retained_blocks"), 6000,
                    1);
    }
}

Test(explain, warns_of_unsupported_allocator) {
    struct workload *workload = start_with_steps("tcmalloc", ARGS("add_sessions 4000 4000"));
    json_t *explanation = explain_process(workload->pid, nullptr);
    expect_breakdown_matches_rss(explanation, workload->pid);
    expect_contains(json_get_string(find_warning(explanation, "heap_unknown"), "message"), "tcmalloc");
    expect_contains(json_get_string(explanation, "summary"), "tcmalloc");
    cr_expect(json_is_null(json_get_field(explanation, "memory.heap_used")));
    const char *const *command = ARGS("explain", "-p", format_string("%d", workload->pid));
    expect_contains(unfreed_run(command)->out.text, "\nwarning: unsupported allocator");
    expect_contains(unfreed_run(args_join(command, ARGS("-f", "html")))->out.text, "heap_unknown");
}

Test(explain, does_not_change_target_rss) {
    struct workload *workload = start_with_steps(nullptr, ARGS("add_sessions 1000 1000", "lose 10"));
    long long before = read_rollup_bytes(workload->pid, "Rss:");
    explain_process(workload->pid, nullptr);
    cr_expect_eq(read_rollup_bytes(workload->pid, "Rss:"), before);
    workload_finish(workload);
}

Test(explain, renders_text_and_html_with_markup_in_names) {
    static const char name[] = "<img src=x>\"&";
    require_root();
    struct workload *workload = workload_new("heap_graphs", nullptr);
    workload->argv = ARGS(get_temp_path(name));
    child_check_output(ARGS("cp", workload_get_path("heap_graphs", nullptr), workload->argv[0]));
    workload_spawn(workload);
    workload_run_step(workload, "add_sessions 1800 5000");
    workload_run_step(workload, "add_tickets 11000");
    const char *const *command =
        ARGS("explain", "-p", format_string("%d", workload->pid), "--max-pause", "none");
    const char *text = unfreed_run(command)->out.text;
    cr_expect(strncmp(text, "Most of it is heap in use", 25) == 0, "%s", text);
    expect_contains(text, "g_retry → 1,800 nodes of 64 B → 1,800 Session");

    cr_assert_eq(unfreed_run(args_join(command, ARGS("-o", get_temp_path("page.html"))))->status, 0);
    struct browser *browser = browser_start();
    browser_open(browser, get_temp_path("page.html"));
    expect_contains(browser_get_text(browser, "header"), name);
    cr_expect_str_eq(browser_eval(browser, "$$('img').length"), "0");
    expect_contains(browser_get_text(browser, "#map a:nth-child(2)"), "11,000 Ticket<long>");
    json_t *explanation = explain_process(workload->pid, nullptr);
    const char *areas = browser_eval(
        browser,
        "$$('#map a').map(a => a.offsetWidth * a.offsetHeight).slice(0, 2).reduce((a, b) => 1000 * a / b)");
    expect_near(strtod(areas, nullptr),
                1000.0 * (double)json_get_integer(explanation, "holders.0.retained_bytes") /
                    (double)json_get_integer(explanation, "holders.1.retained_bytes"),
                3);
    browser_stop(browser);
}

Test(explain, rejects_missing_target) {
    struct child *run = unfreed_run(ARGS("explain", "-p", "4194303"));
    cr_expect_eq(run->status, 1);
    expect_contains(run->err.text, "process 4194303 does not exist");
    cr_expect_eq(unfreed_run(ARGS("explain"))->status, 2);
}

Test(explain, redis) {
    struct redis redis = redis_start(nullptr);
    child_check_output(args_join(
        redis.client, ARGS("eval", "for i = 1, 8000 do redis.call('setrange', i, 9999, 'x') end", "0")));
    const char *statistics =
        strstr(child_check_output(args_join(redis.client, ARGS("memory", "malloc-stats"))), "Allocated: ");
    json_t *explanation = explain_process(redis.pid, nullptr);
    expect_breakdown_matches_rss(explanation, redis.pid);
    expect_near(json_get_integer(explanation, "allocated_bytes"),
                strtoll(statistics + strlen("Allocated: "), nullptr, 10), 1);
    cr_expect_str_eq(json_get_string(explanation, "holders.0.held_by.0.name"), "server");
    cr_expect_gt(json_get_integer(explanation, "holders.0.retained_bytes"), 8000 * 10000);
    cr_expect_lt(json_integer_value(json_get_field(explanation, "unreachable_bytes")), 10000);
}

/* Returns after Python has run code and is blocked on stdin. */
static struct child *start_python(const char *code) {
    struct child *python = child_start(ARGS(require_program("python3"), "-c",
                                            format_string("%sprint('ready', flush=True)\ninput()\n", code)),
                                       nullptr);
    child_wait_for_text(python, &python->out, "ready");
    return python;
}

Test(explain, python) {
    struct child *python = start_python("class Session:\n"
                                        "    def __init__(self): self.payload = bytes(300) + b'x'\n"
                                        "class Idle: pass\n"
                                        "cache = {i: Session() for i in range(30000)}\n"
                                        "spare = [Idle() for i in range(2000)]\n");
    json_t *explanation = explain_process(python->pid, nullptr);
    expect_breakdown_matches_rss(explanation, python->pid);
    expect_contains(json_get_string(explanation, "summary"), "Python's own heap");
    expect_integer(explanation_get_type(explanation, "Session"), "blocks", 30000);
    expect_integer(explanation_get_type(explanation, "Idle"), "blocks", 2000);
    expect_contains(format_holder_path(json_get_field(explanation, "holders.0.held_by")), " > 30000 Session");
    cr_expect_str_eq(json_get_string(explanation, "holders.0.held_by.0.name"), "__main__.cache");
    expect_contains(
        format_holder_path(json_get_field(explanation_get_holder(explanation, "__main__.spare"), "held_by")),
        "spare > 1 list > 1 > 2000 Idle");
}

/* The Python variable points to a block that libc owns, and must rank no higher than a stale pointer. */
Test(explain, python_variable_does_not_take_over_library_blocks) {
    struct child *python = start_python("import ctypes\n"
                                        "libc = ctypes.CDLL(None)\n"
                                        "libc.getenv.restype = ctypes.c_void_p\n"
                                        "for i in range(50): libc.setenv(b'K%d' % i, b'x', 1)\n"
                                        "libc.setenv(b'K', b'x' * 9000000, 1)\n"
                                        "seen = [[ctypes.c_void_p(libc.getenv(b'K') - 2)]]\n");
    json_t *explanation = explain_process(python->pid, nullptr);
    expect_contains(json_get_string(explanation, "holders.0.held_by.0.module"), "libc.so");
    expect_contains(json_get_string(explanation, "summary"), "together with other roots");
}

Test(explain, suggests_child_process_with_larger_memory) {
    struct workload *workload = workload_new("heap_graphs", nullptr);
    workload->argv = ARGS("sh", "-c", "\"$0\"; exit", workload_get_path("heap_graphs", nullptr));
    workload_spawn(workload);
    workload_run_step(workload, "add_sessions 2000 4000");
    expect_contains(json_get_string(explain_process(workload->child->pid, nullptr), "summary"),
                    format_string("explain -p %d`", workload->pid));
}
