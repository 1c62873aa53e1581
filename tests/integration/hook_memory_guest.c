/* The inline hooks fit a cgroup's memory limit. Only a guest's cgroups may be changed. */
/* workloads: limits */
#include "support/guest.h"
#include "support/harness.h"

static long read_mapped_bytes(pid_t pid) {
    return strtol(read_file(format_string("/proc/%d/statm", pid)), nullptr, 10) * getpagesize();
}

static void set_memory_limit(long bytes) {
    write_file("/sys/fs/cgroup/limited/memory.max", format_string("%ld", bytes));
}

Test(hook_memory, fits_the_cgroup_limit) {
    struct workload *workload = workload_start("limits", nullptr);
    guest_move_to_cgroup(workload->pid, "/limited");
    write_file("/sys/fs/cgroup/cgroup.subtree_control", "+memory");
    const char *const *options = ARGS("--patch", "always", "--sample", "0");
    set_memory_limit(16 * MIB);
    struct child *tracer = unfreed_run(args_join(options, ARGS("-p", format_string("%d", workload->pid))));
    cr_expect_eq(tracer->status, 1);
    expect_contains(tracer->err.text, "memory cgroup's limit");

    set_memory_limit(64 * MIB);
    long initial_bytes = read_mapped_bytes(workload->pid);
    tracer = tracer_attach(workload->pid, options);
    cr_expect_leq(read_mapped_bytes(workload->pid), initial_bytes + 8 * (long)MIB);
    workload_run_step(workload, "leak 100 50");
    expect_live(report_get_process(tracer_stop(tracer), workload->pid), "leak", 5000, 100);
    workload_finish(workload);
}
