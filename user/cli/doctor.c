/* `unfreed doctor`: checks whether this kernel and a process can be traced. Probes only its own process. */
#include <inttypes.h>
#include <stdarg.h>
#include <sys/utsname.h>

#include "backend/kernel_bugs.h"
#include "base/text.h"
#include "cli/commands.h"
#include "report/warning_text.h"
#include "session/context.h"

enum check_result {
    CHECK_OK,
    CHECK_NOTE,
    CHECK_FAILED
};

/* Prints one result line. Returns true if result is CHECK_FAILED. */
PRINTF_LIKE(2) static bool print_check(enum check_result result, const char *format, ...) {
    static const char *const labels[] = {"ok", "note", "FAIL"};
    char raw[2048];
    char printable[2 * sizeof(raw)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(raw, sizeof(raw), format, arguments);
    va_end(arguments);
    text_escape(printable, sizeof(printable), raw);
    printf("  %-5s %s\n", labels[result], printable);
    return result == CHECK_FAILED;
}

static void describe_kernel(const struct context *context) {
    const struct features *features = backend_get_features(context_get_backend(context));
    const struct calibration *cost = backend_get_calibration(context_get_backend(context));
    print_check(CHECK_OK, "BTF is available, the BPF programs load, and uprobes fire");
    if (features->multi_links)
        print_check(CHECK_OK, "multi-uprobe links: attach and detach are fast");
    else
        print_check(CHECK_NOTE,
                    "no multi-uprobe links: detaching takes 1 to 2 s per process; requires Linux 6.10");
    bool profiler_loaded;
    const char *hazard = kernel_get_profiler_warning(&profiler_loaded);
    if (hazard)
        print_check(CHECK_NOTE, "%s%s", profiler_loaded ? "a BPF profiler is loaded, and " : "", hazard);
    if (!features->has_find_vma)
        print_check(CHECK_NOTE, "no bpf_find_vma: growth of pre-existing mappings, and SysV memory in "
                                "multithreaded processes, are not traced; requires Linux 5.17");
    print_check(
        CHECK_OK,
        "a probe costs %.0f ns, %.0f more if single-stepped, %.0f more with its exit, %.0f more with a "
        "stack",
        cost->hit_ns, cost->step_ns, cost->return_ns, cost->stack_ns);
}

static void print_gap(const struct warning *gap) {
    auto_free char *text = gap && gap->code ? warning_format(gap) : nullptr;
    if (text)
        print_check(CHECK_NOTE, "%s", text);
}

static void describe_plan(const struct plan *plan) {
    for (size_t i = 0; i < plan->allocators.count; i++)
        print_check(CHECK_OK, "%s in %s", plan->allocators.items[i], module_get_path(plan->module));
    for (size_t i = 0; i < plan->functions.count; i++) {
        const struct planned_function *function = &plan->functions.items[i];
        char name[128];
        text_escape(name, sizeof(name), function->name);
        if (function->probeable)
            printf("          %#8" PRIx64 " +%-3" PRIu64 " %-8s  %s%s\n", function->entry,
                   function->probe - function->entry, function->emulated ? "emulated" : "stepped", name,
                   function->probe_shape.kind == CALL_RELEASE ? "" : ", and its exits");
    }
    print_gap(plan->gap);
}

static bool check_process(const struct context *context, pid_t pid) {
    struct inspection inspection;
    struct error error;
    printf("\nProcess %d\n", pid);
    int status = context_inspect_process(context, pid, &inspection, &error);
    for (size_t i = 0; i < inspection.allocators.count; i++)
        describe_plan(inspection.allocators.items[i].plan);
    if (status == 0)
        status = inspection_check_allocator(&inspection, &error);
    if (status == 0)
        status = backend_check_process(context_get_backend(context), &inspection, &error);
    if (status == 0)
        status = kernel_check_shadow_stack(&inspection, &error);
    struct warning gap = status == 0 ? inspection_get_gap(&inspection) : (struct warning){0};
    print_gap(&gap);
    if (inspection.status.tracer)
        print_check(CHECK_NOTE,
                    "PID %d is attached with ptrace, so --scan and --fast cannot pause the process; detach "
                    "the debugger",
                    inspection.status.tracer);
    if (status == 0 && inspection.task != inspection.status.tgid)
        print_check(CHECK_NOTE, "the main thread has exited, so probes are attached through thread %d",
                    inspection.task);
    inspection_clear(&inspection);
    return status < 0 ? print_check(CHECK_FAILED, "%s", error.message)
                      : print_check(CHECK_OK, "ready to trace: sudo unfreed -p %d", pid);
}

int doctor_run(const struct options *arguments, struct error *) {
    struct utsname system = {0};
    (void)uname(&system);
    printf("Linux %s on %s\n", system.release, system.machine);

    struct session_options options = session_get_defaults();
    options.ring_bytes = 4 * MIB;
    options.max_blocks = KIB;
    scoped(context_free) struct context *context = nullptr;
    struct error error;
    bool failed =
        context_new(&options, &context, &error) < 0 && print_check(CHECK_FAILED, "%s", error.message);
    if (context) {
        describe_kernel(context);
        failed = arguments->pids.count && check_process(context, arguments->pids.items[0]);
    }
    return failed || fflush(stdout) != 0 ? STATUS_FAILED : STATUS_OK;
}
