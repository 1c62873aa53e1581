/* The scan counts pointers that only the kernel holds, and ignores those in jemalloc's thread caches. */
/* workloads: endings kernel_roots */
#include "support/harness.h"
#include "support/recall.h"

#define SCAN ARGS("--scan", "--max-pause", "none")

Test(scan_hidden_pointers, kernel_held_pointers_are_roots_until_released) {
    struct workload *workload = workload_start("kernel_roots", nullptr);
    struct child *tracer = tracer_attach(workload->pid, SCAN);
    const char *const *steps =
        ARGS("hide_in_timer", "hide_in_pending_signal", "hide_in_robust_list", "hide_in_tid_address",
             "hide_in_mq_notify", "hide_in_aio_request", "hide_in_aio_completion");
    if (workload_run_step(workload, "open_ring"))
        steps = args_join(steps,
                          ARGS("hide_in_ring_user_data", "hide_in_ring_read_buffer", "hide_in_ring_timeout",
                               "hide_in_ring_completion", "hide_in_ring_registered_buffer"));
    for (const char *const *step = steps; *step; step++)
        workload_run_step(workload, "%s", *step);
    json_t *held = report_get_process(tracer_request_report(tracer), workload->pid);
    workload_run_step(workload, "release");
    json_t *released = report_get_process(tracer_request_report(tracer), workload->pid);
    for (const char *const *step = steps; *step; step++) {
        cr_expect_eq(count_unreachable_blocks(held, *step), 0, "%s", *step);
        cr_expect_eq(count_unreachable_blocks(released, *step), 1, "%s", *step);
    }
}

static void expect_lost_blocks(const char *configuration, const char *step) {
    struct workload *workload = workload_new("endings", "jemalloc");
    workload->environment = ARGS(format_string("MALLOC_CONF=%s", configuration));
    workload_spawn(workload);
    struct child *tracer = tracer_attach(workload->pid, SCAN);
    workload_run_step(workload, "%s 20", step);
    json_t *process = report_get_process(tracer_stop(tracer), workload->pid);
    /* A register may still point to the last block. */
    cr_expect_geq(count_unreachable_blocks(process, step), 19, "%s: %s", configuration, step);
}

Test(scan_hidden_pointers, jemalloc_caches_hide_no_leak_under_any_configuration) {
    const char *const *configurations =
        ARGS("tcache_max:256", "tcache_max:4096", "tcache_max:8388608,tcache_nslots_small_max:2048",
             "tcache:false");
    for (const char *const *configuration = configurations; *configuration; configuration++)
        expect_lost_blocks(*configuration, "lose");
}

Test(scan_hidden_pointers, explicit_jemalloc_caches_hide_no_leak) {
    expect_lost_blocks("tcache:true", "lose_from_explicit_tcache");
    expect_lost_blocks("tcache_max:1024", "lose_from_explicit_tcache");
}
