/*
 * Installs and removes inline hooks in real processes. These tests call the library without BPF, so they are
 * fast enough to repeat hundreds of times and can kill the tracer at every step.
 */
/* workloads: attach_states stress */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "backend/hooks/hook.h"
#include "backend/inspect.h"
#include "base/clock.h"
#include "support/code_hash.h"
#include "support/harness.h"

TestSuite(hooks, .init = require_root);

constexpr struct pause_options INJECT_PAUSE = {.purpose = PAUSE_TO_INJECT};
constexpr struct pause_options WRITE_PAUSE = {.purpose = PAUSE_TO_WRITE};

static long steps_until_kill = -1;
static bool should_signal_before_kill;
static pid_t target_pid;

static void count_step(void) {
    if (steps_until_kill < 0 || steps_until_kill-- > 0)
        return;
    if (should_signal_before_kill)
        (void)kill(target_pid, SIGUSR2);
    (void)kill(getpid(), SIGKILL);
}

/* Interposes ptrace() and pwrite(), the only calls through which the library modifies a target. */
long ptrace(enum __ptrace_request request, ...) {
    va_list list;
    va_start(list, request);
    pid_t tid = va_arg(list, pid_t);
    void *address = va_arg(list, void *), *data = va_arg(list, void *);
    va_end(list);
    count_step();
    return syscall(SYS_ptrace, request, tid, address, data);
}

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset) {
    count_step();
    return syscall(SYS_pwrite64, fd, bytes, size, offset);
}

struct hook_fixture {
    pid_t pid;
    struct hook *hook;
    ARRAY(struct hook_file) files;
    struct error error;
};

static struct hook_fixture *create_fixture(pid_t pid) {
    static struct modules *modules;
    static struct plan_cache *plans;
    static struct idmap patch_plans;
    if (!modules) {
        modules = modules_new();
        cr_assert_eq(plan_cache_new(modules, &(struct plan_cache_options){0}, &plans, nullptr), 0);
    }
    struct hook_fixture *fixture = mem_new(struct hook_fixture);
    struct inspection inspection;
    fixture->pid = pid;
    cr_assert_eq(inspect_process(modules, plans, pid, &inspection, nullptr), 0);
    for (size_t i = 0; i < inspection.allocators.count; i++) {
        const struct found_allocator *found = &inspection.allocators.items[i];
        struct patch_plan *plan = idmap_get(&patch_plans, (uintptr_t)found->plan);
        cr_assert(plan || patch_plan_new(found->plan, &plan, nullptr) == 0);
        idmap_put(&patch_plans, (uintptr_t)found->plan, plan);
        array_push(&fixture->files, (struct hook_file){.patch_plan = plan, .bias = found->bias});
    }
    inspection_clear(&inspection);
    return fixture;
}

static void ignore_range(const struct attachment_observer *observer, uint64_t start, uint64_t end) {
    (void)observer, (void)start, (void)end;
}

static void ignore_channel(const struct attachment_observer *observer, struct channel *channel) {
    (void)observer, (void)channel;
}

static int install_callback(void *context, struct pause *pause, struct error *error) {
    const struct hook_fixture *fixture = context;
    const struct attachment_observer observer = {.on_range = ignore_range, .on_channel = ignore_channel};
    return hook_install(fixture->hook, fixture->files.items, fixture->files.count, &observer, pause, error);
}

static int uninstall_callback(void *context, struct pause *pause, struct error *error) {
    return hook_remove(context, pause, error);
}

static int unmap_callback(void *context, struct pause *pause, struct error *error) {
    return hook_unmap_memory(context, pause, error);
}

static int try_attach(struct hook_fixture *fixture) {
    int result = -EAGAIN;
    fixture->hook = hook_new(&(struct hook_options){fixture->pid, 4 * KIB, 0, UINT64_MAX, false, 0, 0});
    for (unsigned attempt = 0; attempt < 9 && result == -EAGAIN; attempt++) {
        (void)usleep(attempt ? 500U << attempt : 0);
        result = pause_run_job(fixture->pid, INJECT_PAUSE, install_callback, fixture, &fixture->error);
    }
    return result;
}

static int unmap_memory(struct hook_fixture *fixture) {
    int result = -EAGAIN;
    for (uint64_t deadline_ns = get_deadline_ns(); result == -EAGAIN && clock_now_ns() < deadline_ns;)
        result = pause_run_job(fixture->pid, INJECT_PAUSE, unmap_callback, fixture->hook, &fixture->error);
    return result;
}

static void attach_hooks(struct hook_fixture *fixture) {
    cr_assert_eq(try_attach(fixture), 0, "%s%s", fixture->error.message, children_describe());
}

static void remove_hooks(struct hook_fixture *fixture) {
    cr_assert_eq(pause_run_job(fixture->pid, WRITE_PAUSE, uninstall_callback, fixture->hook, &fixture->error),
                 0, "%s", fixture->error.message);
}

static void detach_hooks(struct hook_fixture *fixture) {
    remove_hooks(fixture);
    cr_assert_eq(unmap_memory(fixture), 0, "%s", fixture->error.message);
    hook_free(take_ptr(fixture->hook));
}

static const char *read_proc_file(pid_t pid, const char *name) {
    const char *text = read_file(format_string("/proc/%d/%s", pid, name));
    cr_assert_not_null(text, "%s", children_describe());
    return text;
}

static int count_hook_mappings(pid_t pid) {
    return (int)count_occurrences(read_proc_file(pid, "maps"), "/memfd:unfreed");
}

static int count_descriptors(pid_t pid) {
    auto_closedir DIR *directory = opendir(format_string("/proc/%d/fd", pid));
    int count = 0;
    while (directory && readdir(directory))
        count++;
    return count;
}

static void check_200_traces(const char *variant) {
    struct workload *stress_workload = workload_start("stress", variant);
    workload_run_step(stress_workload, "progress");
    struct hook_fixture *fixture = create_fixture(stress_workload->pid);
    uint64_t digest = hash_process_code(stress_workload->pid);
    int open_files = count_descriptors(stress_workload->pid);
    for (int i = 0; i < 200; i++) {
        attach_hooks(fixture);
        long failed = workload_run_step(stress_workload, "progress");
        cr_assert_eq(failed, 0, "%ld calls failed with EINTR", failed);
        cr_assert(i % 50 != 0 || hash_process_code(stress_workload->pid) != digest);
        detach_hooks(fixture);
    }
    cr_expect_eq(workload_run_step(stress_workload, "progress"), 0);
    cr_expect_eq(hash_process_code(stress_workload->pid), digest);
    cr_expect_eq(count_hook_mappings(stress_workload->pid), 1 + (int)fixture->files.count);
    cr_expect_eq(count_descriptors(stress_workload->pid), open_files);
    workload_finish(stress_workload);
}

Test(hooks, stress_workload_tolerates_200_traces_glibc) {
    check_200_traces("glibc");
}

Test(hooks, stress_workload_tolerates_200_traces_jemalloc) {
    check_200_traces("jemalloc");
}

/* Returns false if the tracer finished attaching and detaching within `steps` steps. */
static bool kill_tracer_after(struct hook_fixture *fixture, long steps) {
    pid_t tracer = fork();
    if (tracer == 0) {
        steps_until_kill = steps;
        target_pid = fixture->pid;
        int result = try_attach(fixture);
        _exit(result < 0 ||
              pause_run_job(fixture->pid, WRITE_PAUSE, uninstall_callback, fixture->hook, nullptr) < 0 ||
              unmap_memory(fixture) < 0);
    }
    int status;
    cr_assert_eq(waitpid(tracer, &status, 0), tracer);
    cr_assert(WIFSIGNALED(status) ? WTERMSIG(status) == SIGKILL : WEXITSTATUS(status) == 0);
    return WIFSIGNALED(status);
}

/* activity is a workload step, or nullptr to leave the workload blocked in read(). */
static void check_kill_at_every_step(const char *activity) {
    long steps = 0;
    for (bool was_killed = true; was_killed; steps++) {
        struct workload *target = workload_start("attach_states", nullptr);
        struct hook_fixture *fixture = create_fixture(target->pid);
        uint64_t digest = hash_process_code(target->pid);
        int open_files = count_descriptors(target->pid);
        if (activity)
            workload_run_step(target, "%s", activity);
        was_killed = kill_tracer_after(fixture, steps);
        if (activity) {
            if (!was_killed || !should_signal_before_kill)
                child_signal(target->child, SIGUSR2);
            cr_assert_eq(workload_receive(target), 0,
                         "target state corrupted by killing the tracer after %ld steps", steps);
        }
        workload_run_step(target, "leak 100 1000");
        cr_assert_eq(count_descriptors(target->pid), open_files, "after %ld steps", steps);
        expect_contains(read_proc_file(target->pid, "status"), "SigBlk:\t0000000000000000");

        attach_hooks(fixture);
        workload_run_step(target, "leak 100 1000");
        detach_hooks(fixture);
        cr_assert_eq(count_hook_mappings(target->pid), 2, "after %ld steps", steps);
        cr_assert_eq(hash_process_code(target->pid), digest, "after %ld steps", steps);
        workload_finish(target);
    }
    cr_expect_gt(steps, 60);
}

Test(hooks, tracer_kill_at_every_step_with_target_in_read) {
    check_kill_at_every_step(nullptr);
}

Test(hooks, tracer_kill_at_every_step_with_target_running) {
    check_kill_at_every_step("spin");
}

Test(hooks, tracer_kill_at_every_step_with_target_sleeping) {
    check_kill_at_every_step("sleep_in_loop");
}

Test(hooks, tracer_kill_at_every_step_with_target_suspended) {
    check_kill_at_every_step("suspend");
}

Test(hooks, signal_pending_at_tracer_kill_wakes_suspended_target) {
    should_signal_before_kill = true;
    check_kill_at_every_step("suspend");
}

Test(hooks, tracer_kill_at_every_step_with_target_unloading_libraries) {
    struct workload *target = workload_start("attach_states", nullptr);
    struct hook_fixture *fixture = create_fixture(target->pid);
    cr_assert_eq(workload_run_step(target, "unload_libraries"), 0);
    long steps = 0;
    while (kill_tracer_after(fixture, steps++))
        workload_run_step(target, "leak 10 10");
    cr_expect_gt(steps, 60);
    workload_run_step(target, "leak 10 10");
}

/* Marks the padding after the code as used, in files whose path contains name. */
static void fill_padding(pid_t pid, const char *name) {
    scoped(maps_free) struct maps *maps = nullptr;
    cr_assert_eq(maps_read(pid, &maps), 0);
    auto_close int memory = open(format_string("/proc/%d/mem", pid), O_RDWR | O_CLOEXEC);
    for (size_t i = 0; i < maps->list.count; i++) {
        const struct mapping *code = &maps->list.items[i];
        char last = 1;
        if (code->executable && strstr(code->path, name) &&
            pread(memory, &last, 1, (off_t)code->end - 1) == 1 && last == 0)
            cr_assert_eq(pwrite(memory, "\1", 1, (off_t)code->end - 1), 1);
    }
}

Test(hooks, does_not_use_padding_of_unloadable_library) {
    static const char *const permanent[] = {"/ld-", "[vdso]", "/attach_states"};
    struct workload *target = workload_start("attach_states", nullptr);
    for (size_t i = 0; i < COUNT_OF(permanent); i++)
        fill_padding(target->pid, permanent[i]);
    struct hook_fixture *fixture = create_fixture(target->pid);
    cr_assert_lt(try_attach(fixture), 0);
    expect_contains(fixture->error.message, "spare bytes");
    workload_finish(target);
}

#ifdef __x86_64__ /* on other architectures the jump replaces a single instruction */
Test(hooks, thread_stopped_in_prologue_resumes) {
    for (int instructions = 0; instructions < 6; instructions++) {
        struct workload *target = workload_start("attach_states", nullptr);
        workload_send(target, format_string("stop_in_malloc %d 0", instructions));
        wait_until(strstr(read_proc_file(target->pid, "status"), "T (stopped)"));
        attach_hooks(create_fixture(target->pid));
        wait_until(strstr(read_proc_file(target->pid, "status"), "T (stopped)"));
        child_signal(target->child, SIGCONT);
        cr_expect_eq(workload_receive(target), 0);
        workload_finish(target);
    }
}
#endif

static void expect_rejection(struct workload *target, const char *reason) {
    struct hook_fixture *fixture = create_fixture(target->pid);
    uint64_t digest = hash_process_code(target->pid);
    const char *maps = read_proc_file(target->pid, "maps");
    cr_assert_lt(try_attach(fixture), 0);
    expect_contains(fixture->error.message, reason);
    cr_expect_eq(hash_process_code(target->pid), digest);
    cr_expect_str_eq(read_proc_file(target->pid, "maps"), maps);
}

#ifdef __x86_64__
Test(hooks, defers_while_signal_handler_returns_into_patch) {
    for (int handler_mode = 1; handler_mode <= 2; handler_mode++) {
        struct workload *target = workload_start("attach_states", nullptr);
        workload_run_step(target, "stop_in_malloc 2 %d", handler_mode);
        expect_rejection(target, "a signal handler will return");
        child_signal(target->child, SIGUSR2);
        cr_expect_eq(workload_receive(target), 0);
        workload_finish(target);
    }
}
#endif

Test(hooks, injects_no_syscall_that_seccomp_denies) {
    static const struct {
        int number;
        const char *name;
    } needed[] = {{SYS_memfd_create, "memfd_create"},
                  {SYS_mmap, "mmap"},
                  {SYS_madvise, "madvise"},
                  {SYS_munmap, "munmap"},
                  {SYS_close, "close"},
                  {SYS_rt_sigprocmask, "rt_sigprocmask"}};
    for (size_t i = 0; i < COUNT_OF(needed); i++) {
        struct workload *target = workload_start("attach_states", nullptr);
        cr_assert_eq(workload_run_step(target, "deny_syscall %d", needed[i].number), 0);
        cr_assert_eq(workload_run_step(target, "deny_syscall %d", SYS_mount), 0);
        expect_rejection(target, format_string("seccomp filter does not allow %s", needed[i].name));
        workload_finish(target);
    }
}

Test(hooks, installs_if_seccomp_filters_allow_and_always_uninstalls) {
    struct workload *target = workload_start("attach_states", nullptr);
    cr_assert_eq(workload_run_step(target, "deny_syscall %d", SYS_prctl), 0);
    uint64_t digest = hash_process_code(target->pid);
    struct hook_fixture *fixture = create_fixture(target->pid);
    attach_hooks(fixture);
    detach_hooks(fixture);
    workload_finish(target);

    target = workload_start("attach_states", nullptr);
    cr_assert_eq(workload_run_step(target, "install_allowlist"), 0);
    fixture = create_fixture(target->pid);
    attach_hooks(fixture);
    cr_assert_eq(workload_run_step(target, "deny_syscall %d", SYS_madvise), 0);
    detach_hooks(fixture);
    cr_expect_eq(hash_process_code(target->pid), digest);
    workload_finish(target);
}

Test(hooks, sleep_is_safe_if_seccomp_denies_restart_syscall) {
    struct workload *target = workload_start("attach_states", nullptr);
    cr_assert_eq(workload_run_step(target, "deny_syscall %d", SYS_restart_syscall), 0);
    struct hook_fixture *fixture = create_fixture(target->pid);
    workload_run_step(target, "sleep_in_loop");
    wait_until(strstr(read_proc_file(target->pid, "status"), "S (sleeping)"));
    attach_hooks(fixture);
    detach_hooks(fixture);
    child_signal(target->child, SIGUSR2);
    cr_expect_eq(workload_receive(target), 0);
    workload_finish(target);
}

Test(hooks, rejects_target_with_mdwe) {
    struct workload *target = workload_start("attach_states", nullptr);
    if (workload_run_step(target, "deny_new_code") != 0)
        skip_test("PR_SET_MDWE needs Linux 6.3");
    expect_rejection(target, "PR_SET_MDWE");
    workload_finish(target);
}

Test(hooks, rejects_externally_modified_code) {
    struct workload *target = workload_start("attach_states", nullptr);
    workload_run_step(target, "overwrite_prologue %ld", (long)BREAKPOINT_INSTRUCTION);
    expect_rejection(target, "probe or breakpoint");
    workload_run_step(target, "overwrite_prologue 0xe9");
    expect_rejection(target, "patched by another tool");
    workload_finish(target);
}

Test(hooks, rejects_target_under_debugger) {
    struct workload *target = workload_start("attach_states", nullptr);
    cr_assert_eq(ptrace(PTRACE_SEIZE, target->pid, nullptr, nullptr), 0);
    expect_rejection(target, "already traced");
}

Test(hooks, rejects_second_tracer) {
    struct workload *target = workload_start("attach_states", nullptr);
    struct hook_fixture *first = create_fixture(target->pid);
    attach_hooks(first);
    expect_rejection(target, "another unfreed");
    detach_hooks(first);
    attach_hooks(create_fixture(target->pid));
    workload_finish(target);
}
