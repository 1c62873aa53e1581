/* Conflicts with another tool's uprobes. The kernel logs them, so this runs only in a guest. */
/* workloads: basic */
#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "backend/plan.h"
#include "support/harness.h"

/* Attaches a uprobe with a reference counter that the file lacks, as bcc's Python tools can. */
static void attach_ref_counted_uprobe(const char *path, pid_t pid) {
    struct module *module;
    struct plan *plan;
    uint64_t offset;
    cr_assert_eq(modules_open_path(retain_pointer(modules_new()), path, &module), 0);
    cr_assert_eq(plan_new(module, nullptr, &plan), 0);
    cr_assert_eq(module_get_file_offset(module, plan->probes.items[0], &offset), 0);
    retain_pointer(plan);
    const struct perf_event_attr attributes = {
        .type = (uint32_t)strtoul(read_file("/sys/bus/event_source/devices/uprobe/type"), nullptr, 10),
        .size = sizeof(attributes),
        .config = 2ULL << 32,
        .uprobe_path = (uintptr_t)path,
        .probe_offset = offset,
    };
    cr_assert_geq(syscall(SYS_perf_event_open, &attributes, pid, -1, -1, PERF_FLAG_FD_CLOEXEC), 0);
}

Test(other_tools, conflicting_uprobe_is_reported) {
    require_guest();
    struct workload *workload = workload_start("basic", "musl_static");
    attach_ref_counted_uprobe(workload->argv[0], workload->pid);
    struct child *tracer =
        child_run(tracer_build_command(ARGS("-p", format_string("%d", workload->pid))), nullptr);
    cr_expect_eq(tracer->status, 1);
    expect_contains(tracer->err.text, "has an incompatible uprobe");
    workload_finish(workload);
}
