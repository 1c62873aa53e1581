/* An untraceable target produces one error line with the cause and the fix, never an empty report. */
/* workloads: basic calls elf32 go_pure */
#include <sched.h>
#include <sys/mount.h>

#include "support/harness.h"

constexpr int NOBODY = 65534;

static void expect_rejection(const struct child *tracer, const char *const *substrings) {
    const char *message = tracer->err.text;
    cr_expect_eq(tracer->status, 1, "status %d: %s", tracer->status, message);
    cr_expect_str_empty(tracer->out.text);
    cr_expect_eq(strchr(message, '\n'), message + tracer->err.size - 1, "expected exactly one line: %s",
                 message);
    expect_contains(message, "; ");
    for (; *substrings; substrings++)
        expect_contains(message, *substrings);
}

static struct child *try_to_trace(pid_t pid, const struct child_options *options) {
    return child_run(tracer_build_command(ARGS("-n", "1", "-i", "100ms", "-p", format_string("%d", pid))),
                     options);
}

static struct child *run_doctor(pid_t pid) {
    require_root();
    return unfreed_run(ARGS("doctor", "-p", format_string("%d", pid)));
}

static pid_t start_and_read_line(const char *path) {
    struct child *child = child_start(ARGS(path), nullptr);
    cr_assert_not_null(child_read_line(child), "%s", children_describe());
    return child->pid;
}

static struct child *run_unprivileged(const char *const *arguments) {
    /* The source tree may not be readable by other users. */
    const char *copy = get_temp_path("unfreed");
    child_check_output(ARGS("install", get_unfreed_path(), copy));
    return child_run(args_join(ARGS(copy), arguments),
                     &(struct child_options){.user = geteuid() ? 0 : NOBODY});
}

Test(unsupported_targets, not_root) {
    const char *pid = format_string("%d", workload_start("basic", nullptr)->pid);
    expect_rejection(run_unprivileged(ARGS("-p", pid)), ARGS("sudo"));
    expect_rejection(run_unprivileged(ARGS("--", "/bin/true")), ARGS("sudo"));
}

Test(unsupported_targets, no_such_process) {
    /* One more than the largest PID that Linux can assign. */
    expect_rejection(try_to_trace(4194304, nullptr), ARGS("4194304"));
}

Test(unsupported_targets, a_32_bit_process) {
    expect_rejection(try_to_trace(start_and_read_line(workload_get_path("elf32", nullptr)), nullptr),
                     ARGS("32-bit"));
}

Test(unsupported_targets, a_static_stripped_program) {
    const char *const variants[] = {"glibc_static", "musl_static"};
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        const char *stripped = get_temp_path(variants[i]);
        child_check_output(ARGS("strip", "-o", stripped, workload_get_path("basic", variants[i])));
        pid_t pid = start_and_read_line(stripped);
        expect_rejection(try_to_trace(pid, nullptr), ARGS("allocator", "faults"));
        cr_expect_eq(run_doctor(pid)->status, 1);

        struct child *tracer = child_run(tracer_build_command(ARGS("--", stripped)), nullptr);
        cr_expect_eq(tracer->status, 1);
        expect_contains(tracer->err.text, "allocator");
    }
}

Test(unsupported_targets, a_go_program) {
    expect_rejection(try_to_trace(start_and_read_line(workload_get_path("go_pure", nullptr)), nullptr),
                     ARGS("Go"));
}

Test(unsupported_targets, missing_allocator) {
    pid_t pid = workload_start("basic", nullptr)->pid;
    const char *const hints[] = {get_temp_path("absent.so"),
                                 format_string("%s:absent_", workload_get_path("basic", nullptr))};
    for (size_t i = 0; i < COUNT_OF(hints); i++) {
        const char *const *options =
            ARGS("-n", "1", "-i", "100ms", "--allocator", hints[i], "-p", format_string("%d", pid));
        expect_rejection(child_run(tracer_build_command(options), nullptr), ARGS("absent"));
    }
}

/* Mounts in a new mount namespace, so that only this child is affected. */
static void mount_privately(const char *source, const char *path, const char *type, unsigned long flags) {
    if (unshare(CLONE_NEWNS) < 0 || mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) < 0 ||
        mount(source, path, type, flags, nullptr) < 0)
        _exit(99);
}

static void mount_empty_tmpfs(const char *directory) {
    mount_privately("empty", directory, "tmpfs", 0);
}

static void hide_btf(void) {
    mount_empty_tmpfs("/sys/kernel/btf");
}

static void hide_perf_uprobes(void) {
    mount_empty_tmpfs("/sys/bus/event_source/devices");
}

Test(unsupported_targets, a_kernel_without_btf) {
    struct child_options options = {.before_exec = hide_btf};
    expect_rejection(try_to_trace(workload_start("basic", nullptr)->pid, &options), ARGS("BTF"));
    struct child *doctor_run = child_run(ARGS(get_unfreed_path(), "doctor"), &options);
    cr_expect_eq(doctor_run->status, 1);
    expect_contains(doctor_run->out.text, "CONFIG_DEBUG_INFO_BTF");
}

/* Only a kernel without multi-uprobe links depends on that directory. */
Test(unsupported_targets, a_kernel_without_uprobes) {
    struct workload *workload = workload_start("basic", nullptr);
    struct child *tracer = child_start(tracer_build_command(ARGS("-p", format_string("%d", workload->pid))),
                                       &(struct child_options){.before_exec = hide_perf_uprobes});
    wait_until(tracer->has_exited || strstr(tracer->err.text, "unfreed: tracing "));
    if (tracer->has_exited) {
        expect_rejection(tracer, ARGS("uprobe"));
    } else {
        workload_run_step(workload, "leak 3 10");
        expect_live(report_get_process(tracer_stop(tracer), workload->pid), "leak", 30, 3);
    }
}

static const char *fake_status_path, *real_status_path;

static void mount_fake_status(void) {
    mount_privately(fake_status_path, real_status_path, nullptr, MS_BIND);
}

/* Few CPUs have shadow stacks, so this adds the kernel's feature lines to a fake /proc/PID/status. */
static struct child *run_with_thread_features(const char *features, const char *const *arguments) {
    require_root();
    pid_t pid = workload_start("basic", nullptr)->pid;
    real_status_path = format_string("/proc/%d/status", pid);
    fake_status_path = get_temp_path(format_string("status-%d", pid));
    write_file(fake_status_path,
               format_string("%sx86_Thread_features:\t%s\nx86_Thread_features_locked:\tshstk wrss \n",
                             read_file(real_status_path), features));
    return child_run(
        args_join(args_join(ARGS(get_unfreed_path()), arguments), ARGS("-p", format_string("%d", pid))),
        &(struct child_options){.before_exec = mount_fake_status});
}

/* No probe replaces a return address. */
Test(unsupported_targets, shadow_stack_is_supported) {
    cr_expect_eq(run_with_thread_features("shstk ", ARGS("--patch", "never", "-d", "1ms"))->status, 0);
}

Test(doctor, lists_kernel_features) {
    require_root();
    struct child *doctor_run = unfreed_run(ARGS("doctor"));
    cr_expect_eq(doctor_run->status, 0, "%s", doctor_run->out.text);
    expect_contains(doctor_run->out.text, "BTF");
    expect_contains(doctor_run->out.text, "uprobe");
}

Test(doctor, lists_missing_kernel_features) {
    require_root();
    setenv("UNFREED_KERNEL_LACKS", "task_storage_get,get_attach_cookie", 1);
    struct child *doctor_run = unfreed_run(ARGS("doctor"));
    cr_expect_eq(doctor_run->status, 1);
    expect_contains(doctor_run->out.text,
                    "bpf_task_storage_get (Linux 5.13), bpf_get_attach_cookie (Linux 5.15)");
    expect_rejection(try_to_trace(workload_start("basic", nullptr)->pid, nullptr), ARGS("explain"));
}

Test(doctor, lists_known_kernel_bugs) {
    require_root();
    setenv("UNFREED_KERNEL_LACKS", "exit_fix", 1);
    struct child *doctor_run = unfreed_run(ARGS("doctor"));
    cr_expect_eq(doctor_run->status, 0);
    expect_contains(doctor_run->out.text, "stop any profiler");
}

Test(doctor, reports_that_root_is_required) {
    struct child *doctor_run = run_unprivileged(ARGS("doctor"));
    cr_expect_eq(doctor_run->status, 1);
    expect_contains(doctor_run->out.text, "sudo");
}

TestEachAllocator(doctor, lists_probed_functions) {
    struct workload *workload = workload_start("calls", variant);
    struct child *doctor_run = run_doctor(workload->pid);
    cr_expect_eq(doctor_run->status, 0, "%s", doctor_run->out.text);
    expect_contains(doctor_run->out.text, get_variant_allocator(variant));
    expect_contains(doctor_run->out.text, "posix_memalign");
    workload_finish(workload);
}
