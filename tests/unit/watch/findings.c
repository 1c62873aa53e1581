#include "watch/findings.h"

#include "analysis/findings.h"
#include "base/clock.h"
#include "support/example.h"
#include "support/harness.h"

static struct snapshot *snapshot;
static struct process *process;
static struct journal journal;
static char *text;
static size_t size;
static struct policy *policy;
static struct findings *findings;
static struct reading reading = {.identity = {100, 1}, .bytes = 32 * MIB};
static uint64_t now_ns;
static const char *recording;
static const struct policy_rules rules = {300 * NS_PER_S, MIB / 2, 0, 1, 3600 * NS_PER_S, 20 * NS_PER_S};
static size_t worker_count = 1; /* identical processes, with PIDs from 100 */
static uint64_t available_bytes = UINT64_MAX;
static struct candidate_group candidates;

static bool can_trace(void *context, pid_t pid) {
    (void)context, (void)pid;
    return true;
}

static uint64_t get_available_bytes(pid_t pid) {
    (void)pid;
    return available_bytes;
}

static uint64_t get_workload(pid_t pid) {
    (void)pid;
    return 1;
}

static bool has_active_finding(void) {
    outcome_list active = {0};
    findings_collect_active(findings, &active);
    free(active.items);
    return active.count;
}

static void simulate_growth(uint64_t seconds, uint64_t bytes_per_s) {
    for (uint64_t t = 0; t < seconds; t += 20) {
        now_ns += 20 * NS_PER_S;
        reading.bytes += 20 * bytes_per_s;
        struct reading all[] = {reading, reading, reading};
        for (size_t i = 0; i < worker_count; i++)
            all[i].identity.pid += (pid_t)i;
        policy_process_poll(policy, &rules, now_ns,
                            &(struct poll){true, {all, worker_count, worker_count}, {0}});
        findings_update_states(findings, &rules, now_ns);
    }
}

static void set_up(void) {
    snapshot = example_snapshot_new(1, 3);
    process = snapshot->processes;
    process->sites[0].analysis.evidence =
        EVIDENCE(snapshot->arena, EVIDENCE_RECORDED, "it keeps more and more");
    journal = (struct journal){.file = open_memstream(&text, &size), .format = &format_text, .top = 5};
    fflush(journal.file);
    policy = policy_new(&(struct policy_callbacks){can_trace, get_available_bytes, get_workload, nullptr});
    findings = findings_new(&journal, policy);
    recording = get_temp_path("a.db");
    write_file(recording, "");
    simulate_growth(400, 4 * KIB);
}

static void tear_down(void) {
    findings_free(findings);
    policy_free(policy);
    fclose(journal.file);
    free(text);
    snapshot_unref(snapshot);
}

TestSuite(findings, .init = set_up, .fini = tear_down);

static struct bounded_trace begin_trace(size_t first, size_t count) {
    findings_add(snapshot);
    candidates.count = count;
    for (size_t i = 0; i < count; i++)
        cr_assert(policy_get_candidate(
            policy, (struct identity){(pid_t)(100 + first + i), reading.identity.start_ticks},
            &candidates.items[i]));
    return (struct bounded_trace){.candidates = &candidates, .snapshot = snapshot, .recording = recording};
}

/* Runs a 600 s trace in which the process grows by 4 KiB/s, except for the last pause_s seconds. */
static bool run_trace(uint64_t pause_s) {
    struct bounded_trace bounded = begin_trace(0, 1);
    simulate_growth(600 - pause_s, 4 * KIB);
    simulate_growth(pause_s, 0);
    return findings_conclude_trace(findings, &bounded, now_ns);
}

Test(findings, a_leak_has_a_headline_its_stack_and_the_next_command) {
    cr_expect(run_trace(0));
    cr_expect_str_eq(
        text,
        format_string("leak: server (100) in server.service keeps 2.00 KiB/s from remember (cache.c:41)\n"
                      "  memory: 64.0 MiB, gaining 4.00 KiB/s\n"
                      "  traced: 10m00s exactly\n"
                      "  #1 growing: 1.00 MiB in 10 blocks, gaining 2.00 KiB/s\n"
                      "     evidence: it keeps more and more\n"
                      "       malloc (libc.so.6)\n"
                      "       remember (cache.c:41)\n"
                      "  more: unfreed report %s\n",
                      recording));
}

Test(findings, finding_is_active_until_growth_stops_or_process_exits) {
    run_trace(0);
    simulate_growth(7200, 4 * KIB);
    cr_expect(has_active_finding());
    simulate_growth(7200, 0);
    cr_expect_not(has_active_finding());
    simulate_growth(400, 4 * KIB);
    run_trace(0);
    reading.identity.start_ticks++;
    simulate_growth(20, 0);
    cr_expect_not(has_active_finding());
    cr_expect_eq(findings_get_reported_count(findings), 2);
}

Test(findings, stabilized_process_is_not_reported_despite_growing_sites) {
    cr_expect_not(run_trace(140));
    cr_expect_not(has_active_finding());
    simulate_growth(320, 0);
    cr_expect_str_eq(text, "cleared: server (100) in server.service stabilized at 64.0 MiB\n");
    cr_expect_neq(access(recording, F_OK), 0);
}

Test(findings, paused_leak_is_reported_when_growth_resumes) {
    run_trace(140);
    cr_expect_str_empty(text);
    simulate_growth(300, 4 * KIB);
    expect_contains(text, "leak: server (100)");
    cr_expect_eq(findings_get_reported_count(findings), 1);
}

Test(findings, one_burst_confirms_a_pending_leak) {
    run_trace(140);
    simulate_growth(100, 0);
    simulate_growth(20, 40 * KIB);
    simulate_growth(200, 0);
    expect_contains(text, "leak: server (100)");
}

Test(findings, suppressed_leak_is_not_reported) {
    process->sites[0].analysis.suppressed_by = "remember";
    run_trace(0);
    expect_contains(text, "unexplained: server (100)");
    cr_expect_null(strstr(text, "remember"));
}

Test(findings, page_faults_are_labelled_and_need_growth_during_the_trace) {
    process->mode = MODE_FAULTS;
    process->sites[1].kind = KIND_FAULTS;
    cr_expect_not(run_trace(600));
    simulate_growth(400, 4 * KIB);
    cr_expect(run_trace(0));
    expect_contains(
        text, "growth: server (100) in server.service gains 4.00 KiB/s; most page faults are in cache_1");
    expect_contains(text, "#1 page faults: 2.00 MiB of pages touched");
    cr_expect_null(strstr(text, "remember"));
}

Test(findings, a_last_report_shows_the_largest_sites_even_without_a_verdict) {
    process->state = STATE_EXITED;
    process->sites[0].analysis.verdict = VERDICT_UNKNOWN;
    warnings_add(&process->warnings, snapshot->arena, WARNING(WARNING_OOM_KILLED));
    journal.prefix_priority = true;
    run_trace(0);
    expect_contains(text, "<4>last report: server (100) in server.service was OOM-killed; no site");
    expect_contains(text, "<4>  #1 bounded: 3.00 MiB");
}

Test(findings, the_status_is_one_line_and_one_for_each_finding) {
    struct service_metrics figures = {.processes = 31, .growing = 1};
    findings_add(snapshot);
    journal_write_status(&journal, &figures, nullptr, 0);
    journal_write_status(&journal, &figures,
                         &(struct outcome){OUTCOME_LEAK, snapshot, process, KIB, nullptr, nullptr}, 1);
    cr_expect_str_eq(text,
                     "status: no leaks found; watching 31 processes, 1 growing, 0 being traced\n"
                     "status: 1 finding; watching 31 processes, 1 growing, 0 being traced\n"
                     "  leak: server (100) in server.service keeps 2.00 KiB/s from remember (cache.c:41)\n");
}

Test(findings, json_is_one_report_to_a_line) {
    journal.format = &format_json;
    run_trace(0);
    size_t first = size;
    json_t *report = report_parse(text);
    cr_expect_str_eq(json_get_string(report, "processes.0.sites.0.stack.1.function"), "remember");
    cr_expect_null(json_find_field(report, "processes.0.sites.1"));
    journal_write_status(&journal, &(struct service_metrics){0}, nullptr, 0);
    json_t *status = report_parse(text + first);
    cr_expect_eq(json_array_size(json_get_field(status, "processes")), 0);
    json_decref(report);
    json_decref(status);
}

Test(findings, workers_with_the_same_leak_are_reported_once) {
    snapshot_unref(snapshot);
    snapshot = example_snapshot_new(3, 3);
    worker_count = 3;
    simulate_growth(400, 4 * KIB);
    struct bounded_trace two = begin_trace(0, 2);
    cr_expect(findings_conclude_trace(findings, &two, now_ns));
    struct bounded_trace third = begin_trace(2, 1);
    cr_expect(findings_conclude_trace(findings, &third, now_ns));
    expect_contains(text, "leak: server (100) and 1 other worker in server.service keep 4.00 KiB/s from "
                          "remember (cache.c:41)\n");
    cr_expect_eq(count_occurrences(text, "leak: "), 1);
    cr_expect_eq(count_occurrences(text, "  #"), 1);
    cr_expect_eq(findings_get_reported_count(findings), 1);

    outcome_list active = {0};
    findings_collect_active(findings, &active);
    journal_write_status(&journal, &(struct service_metrics){0}, active.items, active.count);
    free(active.items);
    expect_contains(text, "status: 1 finding;");
    expect_contains(text, "server (100) and 2 other workers in server.service keep 6.00 KiB/s");
}

Test(findings, leak_near_limit_is_reported_early_and_stays_active_after_oom_kill) {
    struct bounded_trace urgent = begin_trace(0, 1);
    cr_expect_not(findings_report_early(findings, &urgent, 60, now_ns));
    available_bytes = 200 * KIB;
    simulate_growth(40, 4 * KIB);
    cr_expect(findings_report_early(findings, &urgent, 60, now_ns));
    cr_expect_eq(count_occurrences(text, "leak: server (100)"), 1);

    process->state = STATE_EXITED;
    warnings_add(&process->warnings, snapshot->arena, WARNING(WARNING_OOM_KILLED));
    cr_expect(findings_conclude_trace(findings, &urgent, now_ns));
    expect_contains(text, "last report: server (100) in server.service was OOM-killed; it kept 2.00 KiB/s");
    worker_count = 0;
    simulate_growth(3500, 0);
    cr_expect(has_active_finding());
    simulate_growth(200, 0);
    cr_expect_not(has_active_finding());
}

Test(findings, entry_includes_pod_and_omits_interpreter_frames) {
    static const struct frame eval = {
        .function = "_PyEval_EvalFrameDefault", .module = "/usr/bin/python3", .interpreter = true};
    static const struct frame handle = {
        .function = "handle", .file = "/app/shop.py", .line = 12, .language = LANGUAGE_PYTHON};
    static const struct frame *frames[] = {nullptr, &eval, &handle, &eval};
    frames[0] = process->sites[0].stack.frames[0];
    process->sites[0].stack.frames = frames;
    process->sites[0].stack.depth = 4;
    process->pod = "shop-7d9f", process->namespace = "prod", process->container_name = "web";
    run_trace(0);
    expect_contains(text, "leak: server (100) in container web of pod prod/shop-7d9f keeps 2.00 KiB/s from "
                          "handle (shop.py:12)\n");
    expect_contains(text, "       malloc (libc.so.6)\n       handle (shop.py:12)\n  more:");
}

Test(findings, negligible_leak_yields_unexplained_entry_with_memory_breakdown) {
    process->sites[0].analysis.growth = 100;
    struct bounded_trace bounded = begin_trace(0, 1);
    bounded.breakdown = "breakdown: it is fragmented\nresident: 60 MiB free";
    cr_expect_not(findings_conclude_trace(findings, &bounded, now_ns));
    expect_contains(text, "unexplained: server (100) in server.service gains 4.00 KiB/s");
    expect_contains(text, "\n  breakdown: it is fragmented\n  resident: 60 MiB free\n  #1 growing: ");
    cr_expect_null(strstr(text, "#2"));
}
