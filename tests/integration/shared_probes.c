/* On each hit the kernel checks every process's link on that instruction; reported overhead includes it. */
/* workloads: siblings */
#include "support/harness.h"

/* Both values derive from counts and one calibration, so they do not depend on machine load. */
static double get_reported_probe_ns(struct fixture fixture) {
    tracer_request_report(fixture.tracer);
    workload_run_step(fixture.workload, "free_null 20000");
    json_t *process = fixture_get_process(fixture);
    return json_get_real(process, "overhead_percent") * 1e7 / json_get_real(process, "probes_per_s");
}

Test(shared_probes, other_processes_add_to_the_cost_of_a_call) {
    struct workload *workload = workload_new("siblings", nullptr);
    struct fixture fixture = {workload, tracer_launch(workload, nullptr)};
    double baseline_ns = get_reported_probe_ns(fixture);
    workload_run_step(workload, "fork_idle 12");
    wait_until(get_reported_probe_ns(fixture) > baseline_ns + 12 * 40);
}
