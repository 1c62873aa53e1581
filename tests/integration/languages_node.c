/* Node.js: the installed version, or the one from a `make test-matrix` package set. */
#include "support/traceback.h"

static const char *const *build_node_command(const char *flag) {
    return args_join(ARGS(require_program("node"), flag, "--no-concurrent-recompilation", "--expose-gc",
                          get_source_path("tests/workloads/tracebacks.js")),
                     nullptr);
}

static void trace_node(const char *flag) {
    long major = strtol(child_check_output(ARGS(build_node_command("")[0], "-p", "process.versions.node")),
                        nullptr, 10);
    if (major == 20 || major == 22 || major == 24 || major == 26) {
        json_t *process = expect_tracebacks(build_node_command(flag), "javascript", 100);
        expect_matching_stack(
            process, "calloc < * < leak < onOrder < emit < run < * < uv_run < * < __libc_start_main < *");
        cr_expect_str_eq(json_get_string(process, "runtimes.0"), format_string("node %ld", major));
        return;
    }
    /* Any other version, such as Debian 12's Node.js 18, must produce a warning. */
    struct child *program = child_start(build_node_command(flag), nullptr);
    cr_assert_not_null(child_read_line(program));
    json_t *process = report_get_process(tracer_stop(tracer_attach(program->pid, nullptr)), program->pid);
    expect_warning(process, "runtime_unsupported", "20, 22, 24 and 26");
}

Test(node, stacks_match_runtime_tracebacks_in_every_tier) {
    trace_node("--no-warnings");
}

/* By default, hot functions pass through the lower tiers quickly. Each flag keeps them in one tier. */
Test(node, interpreter_stacks_match_tracebacks) {
    trace_node("--max-opt=0");
}

Test(node, sparkplug_stacks_match_tracebacks) {
    trace_node("--max-opt=1");
}

/* Before Node 24, Maglev is off by default and this runs Sparkplug. */
Test(node, maglev_stacks_match_tracebacks) {
    trace_node("--max-opt=2");
}

Test(node, turbofan_stacks_match_tracebacks) {
    trace_node("--no-maglev");
}

/* Node 26 ignores this flag, so only older versions move their code. */
Test(node, stacks_match_after_code_is_remapped_to_large_pages) {
    trace_node("--use-largepages=on");
}
