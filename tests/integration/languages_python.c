/* CPython: Debian's version, or the one from a `make test-matrix` package set. */
/* workloads: embedded_python */
#include "base/text.h"
#include "support/traceback.h"

#ifdef __x86_64__
#define FFI_CALL "*ffi_call < "
#else
#define FFI_CALL "" /* ffi_call makes a tail call, so it has no frame */
#endif

static const char *const *build_python_command(const char *script) {
    const char *program = get_matrix_root() ? require_program("python3") : "/usr/bin/python3";
    return args_join(ARGS(program, "-B", get_source_path(format_string("tests/workloads/%s", script))),
                     nullptr);
}

static const char *const *build_libpython_command(const char *script) {
    const char *library =
        child_check_output(ARGS(build_python_command(script)[0], "-c",
                                "import sysconfig; print(sysconfig.get_config_var('INSTSONAME'), end='')"));
    return args_join(ARGS(workload_get_path("embedded_python", nullptr), library),
                     build_python_command(script) + 1);
}

Test(python, stacks_merge_runtime_tracebacks_with_native_frames) {
    json_t *process = expect_tracebacks(build_python_command("tracebacks.py"), "python", 100);
    expect_matching_stack(process, "malloc < " FFI_CALL "* < leak < *compare < * < *qsort* < " FFI_CALL
                                   "* < sort_in_c < *run < "
                                   "*<module> < * < __libc_start_main < *");
    const char *version =
        child_check_output(ARGS(build_python_command("")[0], "-c",
                                "import sys; print('python %d.%d' % sys.version_info[:2], end='')"));
    cr_expect_str_eq(json_get_string(process, "runtimes.0"), version);
}

Test(shared_python, stacks_match_runtime_tracebacks) {
    expect_tracebacks(build_libpython_command("tracebacks.py"), "python", 100);
}

/* Sums the sites whose innermost Python frame is function. */
static struct matched_totals sum_function_sites(const json_t *process, const char *function) {
    struct matched_totals totals = {0};
    size_t i;
    const json_t *site;
    json_array_foreach (json_get_field(process, "sites"), i, site) {
        if (!text_starts_with(format_site_traceback(site, "python"), format_string("%s ", function)))
            continue;
        cr_expect_str_eq(json_get_string(site, "kind"), "heap", "%s", format_site_functions(site));
        totals.bytes += json_get_integer(site, "live_bytes");
        totals.blocks += json_get_integer(site, "live_blocks");
    }
    return totals;
}

/* CPython's free lists retain a few deallocated objects. */
static void expect_small_objects(const json_t *process, const char *ready_line) {
    long long size = strtoll(ready_line + strlen("ready "), nullptr, 10);
    cr_expect(uses_allocator(process, "pymalloc"));
    cr_expect_null(find_warning(process, "small_objects_untraced"));
    cr_expect_eq(sum_function_sites(process, "keep").blocks, 4000, "%lld",
                 sum_function_sites(process, "keep").blocks);
    cr_expect_eq(sum_function_sites(process, "keep").bytes, 4000 * size + 2000);
    cr_expect_lt(sum_function_sites(process, "churn").blocks, 20, "%lld",
                 sum_function_sites(process, "churn").blocks);
}

static void trace_running_process(const char *const *argv) {
    struct child *program = child_start(argv, nullptr);
    const char *ready_line = child_read_line(program);
    struct child *tracer = tracer_attach(program->pid, ARGS("--top", "0"));
    child_write(program, "\n");
    child_wait_for_text(program, &program->out, "done");
    json_t *process = report_get_process(tracer_stop(tracer), program->pid);
    expect_small_objects(process, ready_line);
    /* Before 3.13 a lock is an object and a block of the raw allocator, which pymalloc uses too. */
    bool has_raw_block = strtol(strchr(json_get_string(process, "runtimes.0"), '.') + 1, nullptr, 10) < 13;
    cr_expect_eq(sum_function_sites(process, "lock").blocks, has_raw_block ? 200 : 100, "%lld",
                 sum_function_sites(process, "lock").blocks);

    child_write(program, "\n");
    child_close_input(program);
    cr_expect_eq(child_wait(program), 0);
}

Test(python, small_objects_are_counted_exactly_and_once) {
    trace_running_process(build_python_command("small_objects.py"));
}

Test(shared_python, small_objects_are_counted_exactly_and_once) {
    trace_running_process(build_libpython_command("small_objects.py"));
}

static void trace_command(const char *const *argv) {
    const char *path = get_temp_path("reports.json");
    struct child *tracer =
        child_start(args_join(tracer_build_command(ARGS("--top", "0", "-o", path, "--")), argv), nullptr);
    const char *ready_line = child_read_line(tracer);
    child_write(tracer, "\n");
    child_wait_for_text(tracer, &tracer->out, "done");
    child_signal(tracer, SIGUSR1);
    wait_until(text_ends_with(read_file(path) ?: "", "\n"));
    expect_small_objects(json_get_field(report_parse(read_file(path)), "processes.0"), ready_line);
    child_close_input(tracer);
    cr_expect_eq(child_wait(tracer), 0);
}

Test(python, small_objects_of_a_command_are_counted) {
    trace_command(build_python_command("small_objects.py"));
}

Test(shared_python, small_objects_of_a_command_are_counted) {
    trace_command(build_libpython_command("small_objects.py"));
}

static const char *request_line(struct child *program) {
    child_write(program, "\n");
    const char *line = child_read_line(program);
    cr_assert_not_null(line, "%s", children_describe());
    return format_string("%s", line);
}

Test(debian_python, allocator_is_restored_and_tracer_kill_is_safe) {
    const char *script = "import ctypes, sys\n"
                         "table = (ctypes.c_size_t * 5)()\n"
                         "def show():\n"
                         "    ctypes.pythonapi.PyMem_GetAllocator(2, table)\n"
                         "    return bytes(table).hex() * 1000\n"
                         "for _ in sys.stdin: kept = show(); print(kept[:80], flush=True)";
    struct child *program = child_start(ARGS(build_python_command("")[0], "-c", script), nullptr);
    const char *before = request_line(program);
    struct child *tracer = tracer_attach(program->pid, nullptr);
    const char *during = request_line(program);
    cr_expect_str_neq(during, before);
    expect_stack(get_site_by_bytes(report_get_process(tracer_stop(tracer), program->pid), 80000 + 49), true,
                 "PyObject_Malloc < * < show < <module> < *");
    cr_expect_str_eq(request_line(program), before);

    tracer = tracer_attach(program->pid, nullptr);
    child_signal(tracer, SIGKILL);
    child_wait(tracer);
    cr_expect_str_eq(request_line(program), during);
    child_close_input(program);
    cr_expect_eq(child_wait(program), 0);
}

Test(debian_python, resolves_lines_in_forked_child) {
    const char *script = "import os\n"
                         "def work(): return b'x' * int('70000')\n"
                         "if os.fork() == 0: kept = work(); os._exit(0)\n"
                         "os.wait()";
    struct child *tracer = child_run(args_join(tracer_build_command(ARGS("--min-size", "70000", "--")),
                                               ARGS(build_python_command("")[0], "-S", "-c", script)),
                                     nullptr);
    const json_t *site =
        get_site_by_bytes(json_get_field(tracer_read_final_report(tracer), "processes.1"), 70000 + 33);
    cr_expect_str_eq(format_site_traceback(site, "python"), "work <string>:2 < <module> <string>:3");
}

/* PyThreadState_New() puts a second state for the thread, with no frames, at the head of the list. */
Test(python, an_idle_thread_state_does_not_hide_the_running_one) {
    const char *script = "import ctypes, os, sys\n"
                         "api = ctypes.pythonapi\n"
                         "api.PyInterpreterState_Get.restype = ctypes.c_void_p\n"
                         "api.PyThreadState_New(ctypes.c_void_p(api.PyInterpreterState_Get()))\n"
                         "def work(): return b'x' * int('70000')\n"
                         "for _ in sys.stdin: kept = work(); print('done', flush=True)\n"
                         "os._exit(0)";
    struct child *program = child_start(ARGS(build_python_command("")[0], "-c", script), nullptr);
    cr_assert_str_eq(request_line(program), "done");
    struct child *tracer = tracer_attach(program->pid, ARGS("--min-size", "70000"));
    cr_assert_str_eq(request_line(program), "done");
    const json_t *site = get_site_by_bytes(report_get_process(tracer_stop(tracer), program->pid), 70000 + 33);
    cr_expect_str_eq(format_site_traceback(site, "python"), "work <string>:5 < <module> <string>:6");
}

/* Runs one batch and returns the number of probe hits during it. */
static double run_batch(struct child *program, struct child *tracer) {
    double start_s = json_get_real(tracer_request_report(tracer), "elapsed_s");
    cr_assert_str_eq(request_line(program), "done");
    const json_t *report = tracer_request_report(tracer);
    return json_get_real(report, "processes.0.probes_per_s") * (json_get_real(report, "elapsed_s") - start_s);
}

static void check_subinterpreter(const char *patch, const char *const *requests) {
    constexpr int COUNT = 50;
    constexpr int FIRST_SIZE = 70000 + 33;
    struct child *program = child_start(build_python_command("subinterpreters.py"), nullptr);
    cr_assert_str_eq(request_line(program), "done");
    struct child *tracer =
        tracer_attach(program->pid, ARGS("--patch", patch, "--sample", "0", "--top", "0", "--events", "heap",
                                         "--min-size", "70033", "--max-size", "70035"));
    /* Lets the tracer cache the main interpreter's state first. */
    int batches = 0, entries = 0;
    bool has_hooks = strcmp(patch, "always") == 0;
    wait_until((batches++, run_batch(program, tracer) < COUNT / 2.0 || !has_hooks));
    for (; requests[entries]; entries++) {
        child_write(program, requests[entries]);
        cr_assert_str_eq(request_line(program), "done");
        tracer_request_report(tracer);
    }
    const json_t *process = report_get_process(tracer_stop(tracer), program->pid);
    const char *const functions[] = {"in_main", "first", "second"};
    for (int i = 0; i < 3; i++) {
        struct matched_totals totals = sum_function_sites(process, functions[i]);
        cr_expect_eq(totals.blocks, COUNT * (i ? entries : batches + entries), "%s: %lld", functions[i],
                     totals.blocks);
        cr_expect_eq(totals.bytes, totals.blocks * (FIRST_SIZE + i), "%s", functions[i]);
    }
}

Test(python, subinterpreter_has_its_own_frames_under_probes) {
    check_subinterpreter("never", ARGS("enter", "enter"));
}

Test(newer_python, subinterpreter_has_its_own_frames_under_hooks) {
    check_subinterpreter("always", ARGS("enter", "enter", "enter_in_thread"));
}

/* Ten stacks, each with a distinct block size, differ only in coroutine and generator frames. */
Test(newer_python, hooks_distinguish_stacks_in_any_thread_without_a_probe) {
    constexpr int COUNT = 200;
    constexpr int STACKS = 10;
    constexpr int FIRST_SIZE = 300;
    struct child *program = child_start(build_python_command("pool.py"), nullptr);
    long long smallest = strtoll(child_read_line(program) + strlen("ready "), nullptr, 10) + FIRST_SIZE;
    cr_assert_str_eq(request_line(program), "done");
    struct child *tracer =
        tracer_attach(program->pid, ARGS("--patch", "always", "--sample", "0", "--top", "0", "--events",
                                         "heap", "--min-size", format_string("%lld", smallest), "--max-size",
                                         format_string("%lld", smallest + STACKS - 1)));
    long long batches = 0;
    wait_until((batches++, run_batch(program, tracer) < COUNT / 10.0));
    const json_t *report = tracer_stop(tracer), *site;
    cr_assert_eq(json_get_integer(report, "dropped.events") + json_get_integer(report, "dropped.stacks"), 0);
    /* The native frames change as the interpreter specializes a call. */
    struct matched_totals totals[STACKS / 2] = {0};
    size_t i;
    json_array_foreach (json_get_field(report, "processes.0.sites"), i, site) {
        const char *traceback = format_site_traceback(site, "python");
        if (!text_starts_with(traceback, "keep "))
            continue;
        int index = strstr(traceback, "deep ")
                        ? 4
                        : !!strstr(traceback, "pool.py:19") + 2 * !!strstr(traceback, "pool.py:34");
        totals[index].blocks += json_get_integer(site, "live_blocks");
        totals[index].bytes += json_get_integer(site, "live_bytes");
    }
    for (int index = 0; index < STACKS / 2; index++) {
        cr_expect_eq(totals[index].blocks, batches * COUNT * 2, "%d: %lld", index, totals[index].blocks);
        cr_expect_eq(totals[index].bytes, batches * COUNT * (2 * (smallest + index) + STACKS / 2), "%d",
                     index);
    }
    child_close_input(program);
    cr_expect_eq(child_wait(program), 0);
}
