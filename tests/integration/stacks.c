/* Complete stacks through every kind of native frame, and the cases in which unwinding stops. */
/* workloads: go_cgo libalpha.so plugin_host stack_shapes */
#include "support/stack.h"

#define FROM_MAIN " < workload_serve < main < * < *"

#define TestEachLibc(name)                                                                                   \
    static void stacks_##name(const char *variant);                                                          \
    TestVariant(stacks, name, glibc)                                                                         \
    TestVariant(stacks, name, glibc_static)                                                                  \
    TestVariant(stacks, name, musl)                                                                          \
    TestVariant(stacks, name, musl_static)                                                                   \
    static void stacks_##name(const char *variant)

static json_t *trace_steps(const char *variant, const char *const *options, const char *const *steps) {
    struct workload *workload = workload_start("stack_shapes", variant);
    struct child *tracer = tracer_attach(workload->pid, options);
    for (; *steps; steps++)
        workload_run_step(workload, "%s", *steps);
    return report_get_process(tracer_stop(tracer), workload->pid);
}

TestEachLibc(are_complete) {
    json_t *process =
        trace_steps(variant, nullptr,
                    ARGS("through_callback", "through_signal", "through_alloca 100000", "in_thread",
                         "through_last_call", "through_tail_call", "through_libc"));
    expect_stack(get_unique_site(process, "compare"), true,
                 "malloc < leaf < compare < *qsort* < through_callback" FROM_MAIN);
    expect_stack(get_unique_site(process, "handler"), true,
                 "malloc < leaf < handler < *raise < through_signal" FROM_MAIN);
    expect_stack(get_unique_site(process, "variable_frame"), true,
                 "malloc < leaf < variable_frame < through_alloca" FROM_MAIN);
    expect_stack(get_unique_site(process, "thread_main"), true, "malloc < leaf < thread_main < * < *");
    expect_stack(get_unique_site(process, "never_returns"), true,
                 "malloc < leaf < never_returns < ends_with_call < through_last_call" FROM_MAIN);
    expect_stack(get_unique_site(process, "through_tail_call"), true,
                 "realloc < through_tail_call" FROM_MAIN);
    expect_stack(get_unique_site(process, "strdup"), true, "malloc < strdup < through_libc" FROM_MAIN);

    /* A return trampoline would be a frame without a module. */
    json_t *site, *frame;
    size_t i, j;
    json_array_foreach (json_get_field(process, "sites"), i, site) {
        expect_stack(site, true, "*");
        json_array_foreach (json_get_field(site, "stack"), j, frame)
            cr_expect_not_null(json_find_field(frame, "module"), "%s", format_site_functions(site));
    }
}

static size_t count_frames(const json_t *site, const char *function) {
    size_t count = 0, i;
    json_t *frame;
    json_array_foreach (json_get_field(site, "stack"), i, frame)
        count +=
            json_find_field(frame, "function") && strcmp(json_get_string(frame, "function"), function) == 0;
    return count;
}

Test(stacks, capture_300_frames_in_117_kib) {
    json_t *process = trace_steps(nullptr, nullptr, ARGS("through_recursion 300"));
    json_t *site = get_unique_site(process, "recurse");
    expect_stack(site, true, "malloc < leaf < recurse < * < through_recursion" FROM_MAIN);
    cr_expect_eq(count_frames(site, "recurse"), 300);
}

Test(stacks, are_marked_truncated_past_the_limits) {
    json_t *process = trace_steps(
        nullptr, nullptr, ARGS("through_recursion 400", "through_recursion 2000 1", "through_signal 1"));
    json_t *large = get_unique_site(process, "recurse");
    expect_stack(large, false, "malloc < leaf < recurse < * < recurse");
    cr_expect_geq(count_frames(large, "recurse"), 128 * 1024 / 400);
    json_t *deep = get_unique_site(process, "recurse_lightly");
    expect_stack(deep, false, "malloc < leaf < recurse_lightly < * < recurse_lightly");
    cr_expect_geq(count_frames(deep, "recurse_lightly"), 500);
    /* Only the alternate signal stack is copied, which still identifies the interrupted function. */
    expect_stack(get_unique_site(process, "handler"), false, "malloc < leaf < handler < *pthread_kill*");
}

Test(stacks, are_complete_across_ring_wraparound) {
    constexpr int CALLS = 40;
    struct fixture fixture = fixture_attach("stack_shapes", nullptr, ARGS("--ring-size", "512K"));
    json_t *process = nullptr;
    for (int i = 0; i < CALLS; i++) {
        workload_run_step(fixture.workload, "through_alloca 125000");
        process = fixture_get_process(fixture);
    }
    json_t *site = get_unique_site(process, "variable_frame");
    expect_stack(site, true, "malloc < leaf < variable_frame < through_alloca" FROM_MAIN);
    expect_integer(site, "live_blocks", CALLS);
}

Test(stacks, of_a_mapping_begin_with_the_function_that_was_called) {
    expect_stack(get_unique_site(trace_steps(nullptr, nullptr, ARGS("touch_pages 1")), "touch_pages"), true,
                 "mmap < touch_pages" FROM_MAIN);
}

Test(stacks, of_a_coroutine_end_at_its_first_frame) {
    expect_stack(get_unique_site(trace_steps(nullptr, nullptr, ARGS("in_coroutine")), "coroutine_main"), true,
                 "malloc < leaf < coroutine_main < __start_context");
}

/* C code runs on the thread's system stack, which is separate from the goroutine's stack. */
Test(stacks, of_cgo_are_truncated_at_stack_switch) {
    struct fixture fixture = fixture_attach("go_cgo", nullptr, nullptr);
    workload_run_step(fixture.workload, "go");
    expect_stack(get_site_by_bytes(fixture_get_process(fixture), 800 * 100), false,
                 "malloc < leak_in_c < *runtime.asmcgocall.abi0");
}

static void expect_constructor_stack(const char *variant) {
    struct workload *host = workload_new("plugin_host", variant);
    host->environment = ARGS(format_string("LD_PRELOAD=%s", workload_get_path("libalpha.so", variant)),
                             "PLUGIN_LEAKS_AT_START=1");
    const char *const *command = args_join(args_join(ARGS("--", "env"), host->environment), host->argv);
    json_t *processes = json_get_field(
        tracer_read_final_report(child_run(tracer_build_command(command), nullptr)), "processes");
    json_t *process;
    size_t i, found = 0;
    json_array_foreach (processes, i, process) {
        if (strcmp(json_get_string(process, "comm"), "plugin_host") != 0)
            continue;
        expect_stack(get_site_by_bytes(process, 77), true,
                     "malloc < inlined_leak < * < plugin_constructor < *");
        found++;
    }
    cr_expect_eq(found, 1);
}

Test(stacks, of_a_constructor_reach_the_loaders_entry) {
    expect_constructor_stack("glibc");
    expect_constructor_stack("musl");
}

static long long sum_allocated_bytes(const json_t *process, const char *kind, const char *pattern) {
    long long bytes = 0;
    json_t *site;
    size_t i;
    json_array_foreach (json_get_field(process, "sites"), i, site) {
        if (strcmp(json_get_string(site, "kind"), kind) != 0 || !matches_stack_pattern(site, pattern))
            continue;
        expect_stack(site, true, "*");
        bytes += json_get_integer(site, "allocated_bytes");
    }
    return bytes;
}

Test(vm_and_faults, vm_attributes_brk_mmap_and_mprotect_to_malloc) {
    json_t *process = trace_steps(nullptr, ARGS("--events", "vm"),
                                  ARGS("grow_heap 100 10000", "grow_heap 1 1000000", "grow_arena 100 10000"));
    /* glibc keeps up to 128 KiB of top padding, and adds a chunk header to an mmapped block. */
    const long long tolerance = 140 * 1024;
    cr_expect(llabs(sum_allocated_bytes(process, "vm", "*brk < *malloc < grow_heap" FROM_MAIN) - 1000000) <
                  tolerance,
              "%s", process_describe(process));
    cr_expect_eq(sum_allocated_bytes(process, "vm", "*mmap* < *malloc < grow_heap" FROM_MAIN), 245 * 4096,
                 "%s", process_describe(process));
    cr_expect_geq(sum_allocated_bytes(process, "vm", "*mprotect < *malloc < grow_heap < grow_arena_main < *"),
                  1000000 - tolerance, "%s", process_describe(process));
}

Test(vm_and_faults, vm_has_complete_stacks_from_loader_entry) {
    json_t *report = tracer_read_final_report(
        child_run(tracer_build_command(ARGS("--events", "vm", "--", "true")), nullptr));
    cr_expect_gt(sum_allocated_bytes(json_get_field(report, "processes.0"), "vm", "*_dl_start < *"), 0);
}

Test(vm_and_faults, faults_show_the_line_that_touches_a_page) {
    struct workload *workload = workload_start("stack_shapes", nullptr);
    struct child *tracer = tracer_attach(workload->pid, ARGS("--events", "faults"));
    long line = workload_run_step(workload, "touch_pages 300");
    json_t *site = json_get_field(report_get_process(tracer_stop(tracer), workload->pid), "sites.0");
    expect_stack(site, true, "touch_pages" FROM_MAIN);
    expect_integer(site, "allocated_bytes", 300 * 4096);
    expect_integer(site, "stack.0.line", line);
}

Test(vm_and_faults, faults_need_no_allocator_and_no_symbols) {
    struct workload *workload = workload_new("stack_shapes", "musl_static");
    child_check_output(ARGS("strip", "-o", get_temp_path("bare"), workload->argv[0]));
    workload->argv = ARGS(get_temp_path("bare"));
    workload_spawn(workload);
    struct child *tracer = tracer_attach(workload->pid, ARGS("--events", "faults"));
    workload_run_step(workload, "touch_pages 300");
    json_t *site = json_get_field(report_get_process(tracer_stop(tracer), workload->pid), "sites.0");
    expect_stack(site, true, "\\? < \\? < *");
    expect_integer(site, "allocated_bytes", 300 * 4096);
}

Test(vm_and_faults, faults_of_a_goroutine_end_at_its_first_frame) {
    struct fixture fixture = fixture_attach("go_cgo", nullptr, ARGS("--events", "faults"));
    workload_run_step(fixture.workload, "go");
    const json_t *process = fixture_get_process(fixture);
    cr_expect_gt(sum_allocated_bytes(process, "faults", "* < main.main < runtime.main < runtime.goexit.abi0"),
                 0, "%s", process_describe(process));
}
