#include "analysis/findings.h"

#include <criterion/criterion.h>
#include <math.h>

#include "analysis/select.h"
#include "report/evidence_text.h"
#include "support/environment.h"
#include "support/scenario.h"
#include "support/snapshot_builder.h"

/* Initializes a struct activity from its required fields. */
#define DO(stack_, size_, per_s_, ...) {.stack = stack_, .size = size_, .calls_per_s = per_s_, __VA_ARGS__}

static struct snapshot *snapshot;
static double detected_s;

static void tear_down(void) {
    snapshot_unref(snapshot);
}

TestSuite(findings, .fini = tear_down);

/* Formats the leaking findings as "function:line/sites". */
static const char *format_leaks(const struct snapshot *classified) {
    const char *text = "";
    for (size_t i = 0; i < findings_count_leaking(classified); i++)
        text = format_string("%s%s%s:%u/%zu", text, i ? " " : "", classified->findings[i].culprit->function,
                             classified->findings[i].culprit->line, classified->findings[i].member_count);
    return text;
}

static const char *run_scenario(struct scenario scenario) {
    snapshot_unref(snapshot);
    snapshot = scenario_run(&scenario);
    detected_s = scenario.first_detected_s;
    return format_leaks(snapshot);
}

#define expect_leaks(expected, ...)                                                                          \
    do {                                                                                                     \
        const char *leaks_ = run_scenario((struct scenario){__VA_ARGS__});                                   \
        cr_expect_str_eq(leaks_, expected);                                                                  \
    } while (0)

static void expect_near(double value, double expected, double tolerance) {
    cr_expect(fabs(value / expected - 1) <= tolerance, "%.0f is outside the tolerance of %.0f", value,
              expected);
}

Test(findings, detects_steady_leak_within_15_s_and_high_rate_leak_within_5_s) {
    expect_leaks("keep:7/1", ACTIVITIES(DO("main|keep|malloc", 100, 10)), .seconds = 15);
    expect_near(snapshot->findings->growth, 1000, 0.05);
    expect_leaks("keep:7/1", ACTIVITIES(DO("main|keep|malloc", MIB, 20)), .seconds = 5);
}

Test(findings, ignores_warm_up_and_negligible_growth) {
    expect_leaks("", ACTIVITIES(DO("main|load|malloc", 4096, 100, .end_s = 8), DO("main|note|malloc", 8, 2)),
                 .seconds = 120, .anonymous_bytes = GIB);
    cr_expect_eq(detected_s, 0);
}

Test(findings, ignores_cache_that_was_full_before_attach) {
    for (uint64_t sample_bytes = 0; sample_bytes <= 64 * KIB; sample_bytes += 64 * KIB) {
        expect_leaks("", ACTIVITIES(DO("main|cache|malloc", 8192, 100, .lifetime_s = 70, .replaces = true)),
                     .seconds = 120, .anonymous_bytes = 60 * MIB, .sample_bytes = sample_bytes);
        cr_expect_eq(detected_s, 0);
    }
}

Test(findings, final_report_detects_leak_earlier_but_still_ignores_full_cache) {
    expect_leaks("keep:7/1", ACTIVITIES(DO("main|keep|malloc", 1000, 100)), .seconds = 6, .final = true);
    expect_leaks("", ACTIVITIES(DO("main|cache|malloc", 8192, 100, .lifetime_s = 70, .replaces = true)),
                 .seconds = 60, .final = true, .anonymous_bytes = 60 * MIB, .sample_bytes = 64 * KIB);
}

Test(findings, delays_verdict_until_growth_exceeds_previous_peak) {
    expect_leaks("batch:7/1", ACTIVITIES(DO("main|batch|malloc", 16384, 32)), .seconds = 40,
                 .peak_bytes = 11 * MIB);
    cr_expect_gt(detected_s, 21, "the peak was reached after 20 s");
}

Test(findings, detects_leak_alongside_larger_evicting_cache) {
    const struct activity both[] = {
        DO("main|cache|xmalloc|malloc", 8192, 300, .lifetime_s = 60, .replaces = true),
        DO("main|keep|xmalloc|malloc", 2000, 300)};
    for (uint64_t sample_bytes = 0; sample_bytes <= 64 * KIB; sample_bytes += 64 * KIB)
        for (int seconds = 15; seconds <= 55; seconds += 20)
            expect_leaks("keep:7/1", .activities = both, .count = COUNT_OF(both), .seconds = seconds,
                         .anonymous_bytes = 150 * MIB, .sample_bytes = sample_bytes);
}

Test(findings, groups_successive_callers_under_a_stable_id) {
    const struct activity callers_in_sequence[] = {
        DO("main|a|keep|malloc", 65536, 10, .end_s = 5),
        DO("main|b|keep|malloc", 65536, 10, .start_s = 5, .end_s = 10),
        DO("main|c|keep|malloc", 65536, 10, .start_s = 10, .end_s = 15),
        DO("main|d|keep|malloc", 65536, 10, .start_s = 15), DO("main#9|malloc", 1, 10)};
    expect_leaks("keep:7/3", .activities = callers_in_sequence, .count = COUNT_OF(callers_in_sequence),
                 .seconds = 14);
    uint64_t id = snapshot->findings->id;
    expect_leaks("keep:7/4", .activities = callers_in_sequence, .count = COUNT_OF(callers_in_sequence),
                 .seconds = 150, .anonymous_bytes = 0);
    cr_expect_eq(snapshot->findings->id, id);
    cr_expect_eq(snapshot->findings->live.bytes, 1500 * 65536);
    expect_near(snapshot->findings->growth, 655360, 0.05);
}

Test(findings, separates_leaks_that_share_a_wrapper) {
    static const char *const wrappers[] = {"xmalloc", "std::allocator<char>::allocate", "pool_alloc_aligned",
                                           "grab"};
    for (size_t i = 0; i < COUNT_OF(wrappers); i++)
        expect_leaks("read_body:7/1 note_error:7/1",
                     ACTIVITIES(DO(format_string("main|step#1|read_body|%s|malloc", wrappers[i]), 4000, 20),
                                DO(format_string("main|step#2|note_error|%s|malloc", wrappers[i]), 1000, 20)),
                     .seconds = 20);
}

Test(findings, culprit_is_the_caller_if_other_callers_free_the_object) {
    expect_leaks("on_error:7/1",
                 ACTIVITIES(DO("main|on_error|session_new|malloc", 512, 20),
                            DO("main|on_get|session_new|malloc", 512, 200, .lifetime_s = 0.1)),
                 .seconds = 20);
}

Test(findings, separates_cache_from_leak_on_the_same_line) {
    expect_leaks("copy:7/1",
                 ACTIVITIES(DO("main|keep|copy|malloc", 1000, 20),
                            DO("main|load|copy|malloc", 1000, 2000, .end_s = 2)),
                 .seconds = 30);
    cr_expect(snapshot->findings[1].verdict == VERDICT_BOUNDED &&
              snapshot->findings[1].live.bytes == 4000000);
    cr_expect_neq(snapshot->findings[0].id, snapshot->findings[1].id);
}

static const struct activity session[] = {
    DO("main|serve#3|on_error#14|std::make_shared<Session>|malloc", 96, 50),
    DO("main|serve#3|on_error#14|std::make_shared<Session>|Session::Session#5|std::string::assign|malloc",
       900, 50),
    DO("main|serve#3|on_error#14|std::make_shared<Session>|Session::Session#6|std::vector::vector|malloc",
       1200, 50),
    DO("main|serve#3|on_error#15|retry_later#20|std::_Rb_tree::_M_emplace|malloc", 56, 50),
    DO("main|serve#2|parse|malloc", 300, 500, .lifetime_s = 0.1),
};

Test(findings, groups_member_allocations_and_reports_keeper) {
    expect_leaks("on_error:14/4", .activities = session, .count = COUNT_OF(session), .seconds = 20);
    cr_expect_eq(snapshot->findings->live.bytes, 1000 * (96 + 900 + 1200 + 56));
    expect_near(snapshot->findings->growth, 50 * (96 + 900 + 1200 + 56), 0.05);
    cr_expect_str_eq(snapshot->findings->keeper->function, "retry_later");
}

/* Regroups the last scenario's sites without line numbers, and without names if strip_names is set. */
static size_t count_stripped_leaks(bool strip_names) {
    struct process *process = snapshot->processes;
    for (struct site *site = process->sites; site < process->sites + process->site_count; site++) {
        site->finding.id = 0;
        for (size_t i = 1; i < site->stack.depth; i++) {
            struct frame *frame = (struct frame *)site->stack.frames[i];
            *frame = (struct frame){.function = strip_names ? nullptr : frame->function,
                                    .module = frame->module,
                                    .offset = frame->offset + frame->line};
        }
    }
    findings_add(snapshot);
    return findings_count_leaking(snapshot);
}

Test(findings, groups_stripped_sites_by_block_count) {
    for (int rate = 50; rate <= 70; rate += 20) {
        size_t expected = rate == 50 ? 1 : 2;
        run_scenario((struct scenario){ACTIVITIES(DO("start|main|step#1|store#1|malloc", 300, 50),
                                                  DO("start|main|step#1|store#2|key|malloc", 100, 50),
                                                  DO("start|main|step#2|value|malloc", 200, rate)),
                                       .seconds = 20});
        cr_expect_eq(count_stripped_leaks(true), expected);
        run_scenario((struct scenario){ACTIVITIES(DO("start|main|a|b|next#1|object|malloc", 300, 50),
                                                  DO("start|main|a|b|next#2|text|malloc", 100, 3 * rate)),
                                       .seconds = 20});
        cr_expect_eq(count_stripped_leaks(false), expected);
    }
    run_scenario((struct scenario){ACTIVITIES(DO("start|main|step#1|body|malloc", 300, 50),
                                              DO("start|main|step#2|error|malloc", 200, 50)),
                                   .seconds = 20});
    cr_expect_eq(count_stripped_leaks(true), 2);
}

Test(findings, script_keeper_is_the_growing_array_not_its_elements) {
    snapshot = builder_new_snapshot(20);
    struct process *process = builder_add_process(snapshot, 100, "python3", 3);
    builder_add_blocks(snapshot, builder_add_site(snapshot, "serve#17|malloc"), 100, 900 * KIB, 3000);
    builder_add_blocks(snapshot, builder_add_site(snapshot, "serve#17|PyDict_SetItem|malloc"), 100, 300 * KIB,
                       3000);
    builder_add_blocks(snapshot, builder_add_site(snapshot, "serve#17|quote#12|PyDict_SetItem|malloc"), 100,
                       144 * KIB, 1);
    for (struct site *site = process->sites; site < process->sites + process->site_count; site++) {
        site->finding = (struct attribution){
            .id = 1, .verdict = VERDICT_GROWING, .culprit = (uint32_t)site->stack.depth - 1};
        for (size_t i = 1; i < site->stack.depth; i++) {
            struct frame *frame = (struct frame *)site->stack.frames[i];
            frame->interpreter = strcmp(frame->function, "PyDict_SetItem") == 0;
            frame->language = frame->interpreter ? frame->language : LANGUAGE_PYTHON;
        }
    }
    findings_add(snapshot);
    cr_assert_not_null(snapshot->findings->keeper);
    cr_expect_str_eq(snapshot->findings->keeper->function, "quote");

    /* An array in a separate finding is the keeper only if its line also allocates part of the leak. */
    struct site *array = &process->sites[2];
    array->finding = (struct attribution){.id = 2, .verdict = VERDICT_BOUNDED, .culprit = 2};
    findings_add(snapshot);
    cr_expect_null(snapshot->findings->keeper);
    process->sites[1].stack.frames = array->stack.frames;
    process->sites[1].stack.depth = array->stack.depth;
    findings_add(snapshot);
    cr_assert_not_null(snapshot->findings->keeper);
    cr_expect_str_eq(snapshot->findings->keeper->function, "quote");
}

/* Regroups the last scenario's sites with Python frames. */
static const char *format_python_leaks(void) {
    struct process *process = snapshot->processes;
    for (struct site *site = process->sites; site < process->sites + process->site_count; site++) {
        site->finding.id = 0;
        ((struct frame *)site->stack.frames[0])->function = "PyObject_Malloc";
        for (size_t i = 1; i < site->stack.depth; i++) {
            struct frame *frame = (struct frame *)site->stack.frames[i];
            frame->language = LANGUAGE_PYTHON;
            if (strcmp(frame->function, "serve_forever") == 0)
                frame->file = "/usr/lib/python3.11/socketserver.py";
            if (strcmp(frame->function, "dispatch") == 0)
                frame->file = "/usr/lib/python3/dist-packages/flask/app.py";
        }
    }
    findings_add(snapshot);
    return format_leaks(snapshot);
}

Test(findings, merges_python_free_list_reuse_into_the_leak) {
    for (uint64_t size = 64; size <= 65; size++) {
        const struct activity lines[] = {DO("main#1|encode|malloc", size, 200),
                                         DO("main#1|encode|malloc", size, 2000, .lifetime_s = 0.1),
                                         DO("main#2|audit|malloc", 96, 100)};
        bool reused = size == 64; /* the size of a dict */
        run_scenario((struct scenario){.activities = lines, .count = 3, .seconds = 20});
        cr_expect_str_eq(format_python_leaks(), reused ? "audit:7/2" : "encode:7/1 audit:7/1");
        cr_expect_eq(strstr(evidence_format(snapshot->arena, snapshot->findings->evidence),
                            "allocated at encode.c:7") != nullptr,
                     reused);
        run_scenario((struct scenario){.activities = lines, .count = 2, .seconds = 20});
        cr_expect_str_eq(format_python_leaks(), "encode:7/1");
        cr_expect_eq(strstr(evidence_format(snapshot->arena, snapshot->findings->evidence), "a later line") !=
                         nullptr,
                     reused);
    }
}

Test(findings, server_entry_line_is_not_culprit_and_does_not_merge_handlers) {
    const struct activity lines[] = {DO("main#8|serve_forever|malloc", 500, 100),
                                     DO("main#8|serve_forever|greet#4|malloc", 400, 100),
                                     DO("main#8|serve_forever|greet#4|name|malloc", 300, 100),
                                     DO("main#8|serve_forever|audit|malloc", 600, 100)};
    run_scenario((struct scenario){.activities = lines, .count = 3, .seconds = 20});
    cr_expect_str_eq(format_python_leaks(), "greet:4/3");
    run_scenario((struct scenario){.activities = lines, .count = 4, .seconds = 20});
    const char *leaks = format_python_leaks();
    cr_assert_eq(findings_count_leaking(snapshot), 2, "%s", leaks);
    for (size_t i = 0; i < 2; i++)
        cr_expect_str_neq(snapshot->findings[i].culprit->function, "main");
}

Test(findings, culprit_is_the_handler_not_the_framework) {
    run_scenario((struct scenario){
        ACTIVITIES(DO("main|dispatch|malloc", 300, 100), DO("main|dispatch|greet#4|malloc", 400, 100)),
        .seconds = 20});
    cr_expect_str_eq(format_python_leaks(), "greet:4/2");
}

Test(findings, merges_lines_of_a_pool_task_but_not_of_a_thread_function) {
    run_scenario((struct scenario){
        ACTIVITIES(DO("serve_forever|task#4|malloc", 400, 100), DO("serve_forever|task#5|malloc", 300, 100)),
        .seconds = 20});
    cr_expect_str_eq(format_python_leaks(), "task:4/2");
    run_scenario((struct scenario){ACTIVITIES(DO("task#4|malloc", 400, 100), DO("task#5|malloc", 300, 100)),
                                   .seconds = 20});
    cr_expect_str_eq(format_python_leaks(), "task:4/1 task:5/1");
}

Test(findings, labels_evidence_from_a_single_site) {
    expect_leaks("",
                 ACTIVITIES(DO("main|a|fill|malloc", 400, 100, .lifetime_s = 2),
                            DO("main|b|fill|malloc", 400, 100, .lifetime_s = 2)),
                 .seconds = 40);
    cr_assert_eq(snapshot->findings->member_count, 2);
    cr_expect_not_null(
        strstr(evidence_format(snapshot->arena, snapshot->findings->evidence), "at its largest site"));
}

Test(findings, classifies_sparse_samples_as_one_group) {
    struct activity callers[40];
    for (unsigned i = 0; i < COUNT_OF(callers); i++)
        callers[i] =
            (struct activity)DO(format_string("main|caller%u|keep|malloc", i), 1000, 20, .process = i % 4);
    const char *leaks = run_scenario((struct scenario){
        .activities = callers, .count = COUNT_OF(callers), .seconds = 30, .sample_bytes = 512 * KIB});
    cr_expect(findings_count_leaking(snapshot) == 1 && detected_s <= 15, "%s after %.1f s", leaks,
              detected_s);
    expect_near((double)snapshot->findings->live.bytes, 24e6, 0.45); /* three standard errors of 46 samples */
    cr_expect_eq(snapshot->finding_count, 1);
}

Test(findings, groups_sites_beyond_the_classifier_memory_limit) {
    static struct activity callers[3000];
    for (unsigned i = 0; i < COUNT_OF(callers); i++)
        callers[i] = (struct activity)DO(format_string("main|caller%u|keep|malloc", i), 1000, 0.01,
                                         .start_s = i * 0.005);
    expect_leaks("keep:7/3000", .activities = callers, .count = COUNT_OF(callers), .seconds = 15,
                 .classifier_bytes = 64 * KIB, .anonymous_bytes = 64 * MIB);
    size_t with_history = 0;
    for (size_t i = 0; i < snapshot->processes->site_count; i++)
        with_history += snapshot->processes->sites[i].analysis.history_count > 0;
    cr_expect_lt(with_history, 300);
}

Test(findings, each_thread_has_its_own_rate_and_verdict) {
    (void)run_scenario((struct scenario){ACTIVITIES(DO("work|keep|malloc", 100, 100, .tid = 1),
                                                    DO("work|keep|malloc", 10000, 100, .tid = 2),
                                                    DO("work|keep|malloc", 10000, 100, .end_s = 5, .tid = 3)),
                                         .seconds = 40});
    static const double rates[] = {1e4, 1e6};
    for (int tid = 1; tid <= 3; tid++) {
        scoped(snapshot_unref) struct snapshot *own =
            select_sites(snapshot, &(struct selection){.thread = format_string("%d", tid)});
        cr_expect_eq(findings_count_leaking(own), tid < 3);
        cr_expect_eq(own->filtered_leaks, tid == 3);
        if (tid < 3)
            expect_near(own->findings->growth, rates[tid - 1], 0.05);
    }
}

Test(findings, a_recording_without_ages_is_grouped_by_its_verdicts) {
    snapshot = builder_new_snapshot(60);
    for (int32_t pid = 1; pid <= 2; pid++) {
        builder_add_process(snapshot, pid, "worker", 2);
        builder_add_blocks(snapshot, builder_add_site(snapshot, "main|cache|malloc"), pid, MIB, 9)
            ->analysis.verdict = VERDICT_BOUNDED;
        struct site *leak =
            builder_add_blocks(snapshot, builder_add_site(snapshot, "main|keep|malloc"), pid, 6000, 60);
        leak->analysis.verdict = VERDICT_GROWING;
        leak->analysis.growth = 100;
    }
    findings_add(snapshot);
    cr_expect_str_eq(format_leaks(snapshot), "keep:7/2");
    cr_expect(snapshot->finding_count == 2 && snapshot->findings[0].growth == 200 &&
              snapshot->findings[1].live.bytes == 2 * MIB);
}

Test(findings, ranks_mappings_by_resident_bytes_and_idle_stacks_last) {
    snapshot = builder_new_snapshot(60);
    builder_add_process(snapshot, 1, "p", 3);
    builder_add_blocks(snapshot, builder_add_site(snapshot, "main|spawn|pthread_create"), 1, GIB, 128)->kind =
        KIND_MMAP;
    struct site *reserved =
        builder_add_blocks(snapshot, builder_add_site(snapshot, "main|reserve"), 1, GIB, 1);
    reserved->kind = KIND_MMAP;
    reserved->usage.resident_known = true;
    reserved->usage.resident_bytes = 4096;
    builder_add_blocks(snapshot, builder_add_site(snapshot, "main|table|malloc"), 1, MIB, 1);
    findings_add(snapshot);
    cr_expect(snapshot->findings[0].live.bytes == MIB && snapshot->findings[1].resident_bytes == 4096 &&
              snapshot->findings[2].live.blocks == 128);
}
