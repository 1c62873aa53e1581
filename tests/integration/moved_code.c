/* A program that relocates its own code does not crash; tracing continues or a warning is reported. */
/* workloads: libprefixed.so remap_text unload_library */
#include "support/bpf_objects.h"
#include "support/harness.h"

static const char *const moves[] = {"remap", "map_file", "copy_back 0 0", "copy_back 1 0", "copy_back 1 1"};

static void expect_heap_not_traced(const json_t *process) {
    json_t *warning = find_warning(process, "heap_not_traced");
    cr_assert_not_null(warning, "%s", process_describe(process));
    expect_contains(json_get_string(warning, "message"), "remapped the code");
}

static void moved_code_disables_probes(const char *variant) {
    for (size_t i = 0; i < COUNT_OF(moves); i++) {
        struct fixture fixture = fixture_attach("remap_text", variant, ARGS("--max-overhead", "none"));
        workload_run_step(fixture.workload, "leak 3");
        workload_run_step(fixture.workload, "%s", moves[i]);
        workload_run_step(fixture.workload, "leak 100");
        wait_until(find_warning(fixture_get_process(fixture), "heap_not_traced"));
        expect_heap_not_traced(fixture_get_process(fixture));
        fixture_finish(fixture);
    }
}
TestVariant(moved_code, disables_probes, glibc_static)
TestVariant(moved_code, disables_probes, jemalloc_static)

Test(moved_code, disables_probes_in_a_command) {
    for (size_t i = 0; i < COUNT_OF(moves); i++) {
        struct workload *workload = workload_new("remap_text", "jemalloc_static");
        struct child *tracer = tracer_launch(workload, nullptr);
        workload_run_step(workload, "%s", moves[i]);
        workload_run_step(workload, "leak 100");
        workload_finish(workload);
        expect_heap_not_traced(report_get_process(tracer_read_final_report(tracer), workload->pid));
        cr_expect_eq(tracer->status, 0, "%s: %s", moves[i], tracer->err.text);
    }
}

static void expect_leak(const json_t *process) {
    expect_live(process, "leak", 100000, 100);
    cr_expect_null(find_warning(process, "heap_not_traced"), "%s", process_describe(process));
}

Test(moved_code, switches_to_hooks) {
    for (size_t i = 0; i < COUNT_OF(moves); i++) {
        struct fixture fixture = fixture_attach("remap_text", "jemalloc_static", ARGS("--patch", "auto"));
        workload_run_step(fixture.workload, "%s", moves[i]);
        wait_until(strcmp(json_get_string(fixture_get_process(fixture), "backend"), "gate") == 0);
        workload_run_step(fixture.workload, "leak 100");
        expect_leak(fixture_get_process(fixture));
        fixture_finish(fixture);
    }
}

Test(moved_code, uses_hooks_if_moved_before_attach) {
    struct workload *workload = workload_start("remap_text", "jemalloc_static");
    workload_run_step(workload, "remap");
    struct fixture fixture = {workload, tracer_attach(workload->pid, ARGS("--patch", "auto"))};
    workload_run_step(workload, "leak 100");
    expect_leak(fixture_get_process(fixture));
    fixture_finish(fixture);
}

Test(moved_code, keeps_installed_hooks) {
    for (size_t i = 0; i < COUNT_OF(moves); i++) {
        struct fixture fixture =
            fixture_attach("remap_text", "glibc_static", ARGS("--patch", "always", "--sample", "0"));
        workload_run_step(fixture.workload, "%s", moves[i]);
        workload_run_step(fixture.workload, "leak 100");
        expect_leak(report_get_process(tracer_stop(fixture.tracer), fixture.workload->pid));
        workload_run_step(fixture.workload, "leak 100");
        workload_finish(fixture.workload);
    }
}

Test(moved_code, is_safe_with_concurrent_allocation) {
    struct fixture fixture = fixture_attach("remap_text", "glibc_static", ARGS("--sample", "1G"));
    workload_run_step(fixture.workload, "start_thread");
    workload_run_step(fixture.workload, "remap");
    workload_run_step(fixture.workload, "leak 100");
    fixture_finish(fixture);
}

static bool is_stopped(pid_t pid) {
    return strstr(read_file(format_string("/proc/%d/status", pid)), "State:\tT");
}

/* The probes persist across exec, and the stopped tracer cannot inspect the new image in time. */
Test(moved_code, is_safe_immediately_after_exec) {
    struct fixture fixture = fixture_attach("remap_text", "glibc_static", nullptr);
    child_suspend(fixture.tracer);
    workload_send(fixture.workload, "exec_self");
    wait_until(is_stopped(fixture.workload->pid));
    child_signal(fixture.tracer, SIGCONT);
    workload_receive(fixture.workload);
    workload_run_step(fixture.workload, "leak 100");
    fixture_finish(fixture);
}

static void trace_briefly(pid_t pid) {
    (void)child_run(
        tracer_build_command(ARGS("--events", "mmap", "-d", "1ms", "-p", format_string("%d", pid))), nullptr);
}

Test(moved_code, is_repaired_by_the_next_trace_after_a_kill) {
    for (size_t i = 0; i < COUNT_OF(moves); i++) {
        struct fixture fixture = fixture_attach("remap_text", "glibc_static", nullptr);
        child_suspend(fixture.tracer);
        workload_send(fixture.workload, moves[i]);
        wait_until(is_stopped(fixture.workload->pid));
        bpf_handles handles = {0};
        bpf_objects_list(fixture.tracer->pid, &handles);
        child_signal(fixture.tracer, SIGKILL);
        /* Until they are freed, the BPF programs would stop the process again at the next relocation step. */
        bpf_objects_wait_for_release(&handles);
        trace_briefly(fixture.workload->pid);
        workload_receive(fixture.workload);
        workload_run_step(fixture.workload, "leak 100");
        workload_finish(fixture.workload);
    }
}

Test(moved_code, stays_stopped_after_external_sigstop) {
    struct workload *workload = workload_start("remap_text", "glibc_static");
    workload_run_step(workload, "remap");
    cr_assert_eq(kill(workload->pid, SIGSTOP), 0);
    wait_until(is_stopped(workload->pid));
    trace_briefly(workload->pid);
    cr_expect(is_stopped(workload->pid));
}

Test(moved_code, is_rejected_by_probes) {
    struct workload *workload = workload_start("remap_text", "jemalloc_static");
    workload_run_step(workload, "remap");
    struct child *tracer =
        child_run(tracer_build_command(ARGS("-p", format_string("%d", workload->pid))), nullptr);
    cr_expect_eq(tracer->status, 1);
    expect_contains(tracer->err.text, "remapped the code of jemalloc");
    workload_finish(workload);
}

/* A new mapping at an unloaded allocator's address is not a copy of its code. */
Test(moved_code, is_not_detected_after_library_unload) {
    struct fixture fixture = fixture_attach("unload_library", nullptr, nullptr);
    workload_run_step(fixture.workload, "load");
    wait_until(uses_allocator(fixture_get_process(fixture), "libprefixed.so"));
    cr_expect_eq(workload_run_step(fixture.workload, "unload_and_map_over"), 0,
                 "the target was stopped unexpectedly");
    fixture_finish(fixture);
}

static struct child *start_tracer_with(const char *capabilities, pid_t pid, const char *patch) {
    const char *const *prefix = ARGS("setpriv", "--bounding-set", capabilities);
    return child_start(
        args_join(prefix, tracer_build_command(ARGS("--patch", patch, "-p", format_string("%d", pid)))),
        nullptr);
}

Test(moved_code, is_not_probed_without_permission_to_continue_it) {
    struct workload *workload = workload_start("remap_text", "glibc_static");
    cr_assert_eq(workload_run_step(workload, "set_user 65534"), 0);
    struct child *tracer = start_tracer_with("-kill", workload->pid, "never");
    cr_expect_eq(child_wait(tracer), 1);
    expect_contains(tracer->err.text, "CAP_KILL");

    tracer = start_tracer_with("-kill", workload->pid, "auto");
    tracer_wait_until_ready(tracer);
    workload_run_step(workload, "remap");
    workload_run_step(workload, "leak 100");
    expect_leak(report_get_process(tracer_stop(tracer), workload->pid));
    workload_finish(workload);
}

Test(moved_code, is_not_stopped_after_changing_to_a_user_that_the_tracer_cannot_signal) {
    struct workload *workload = workload_start("remap_text", "glibc_static");
    struct child *tracer = start_tracer_with("-kill", workload->pid, "never");
    tracer_wait_until_ready(tracer);
    cr_assert_eq(workload_run_step(workload, "set_user 65534"), 0);
    cr_expect_eq(workload_run_step(workload, "copy_only"), 0);
    child_wait_for_text(tracer, &tracer->err, "requires CAP_KILL");
    workload_finish(workload);
}

Test(moved_code, is_repaired_with_the_capabilities_of_the_systemd_unit) {
    const char *unit = read_file(get_source_path("packaging/unfreed.service.in"));
    char *names = strndup(strstr(unit, "\nCapabilityBoundingSet="), 256);
    const char *capabilities = "-all";
    *strchrnul(names + 1, '\n') = '\0';
    for (const char *name = names; (name = strstr(name, "CAP_")); name++)
        capabilities = format_string("%s,+%.*s", capabilities, (int)strcspn(name + 4, " "), name + 4);
    free(names);

    struct workload *workload = workload_start("remap_text", "glibc_static");
    cr_assert_eq(workload_run_step(workload, "set_user 65534"), 0);
    tracer_wait_until_ready(start_tracer_with(capabilities, workload->pid, "never"));
    workload_run_step(workload, "remap");
    workload_run_step(workload, "leak 100");
    workload_finish(workload);
}
