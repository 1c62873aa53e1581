/* Backend selection. The process is real, so that its allocator can be found, but is never instrumented. */
#include "backend/backend_private.h"
#include "session/instrumentation.h"
#include "support/harness.h"
#include "unit/session/fake_kernel.h"

TestSuite(backend_choice, .fini = fake_stop);

static struct target *add_idle_process(void) {
    struct child *child = child_start(ARGS("cat"), nullptr);
    child_write(child, "ready\n");
    child_wait_for_text(child, &child->out, "ready");
    struct target *target = fake_add_process(child->pid, "cat");
    instrumentation_refresh(context, target);
    return target;
}

static struct target *start_with_policy(enum patch_policy patch) {
    struct session_options options = session_get_defaults();
    options.patch = patch;
    options.quiet = true;
    fake_start(options);
    return add_idle_process();
}

Test(backend_choice, auto_starts_with_probes_and_switches_to_hooks) {
    struct target *target = start_with_policy(PATCH_AUTO);
    context->backend->options.sample_bytes = 4096;
    context->backend->options.fixed_sample = true;
    cr_expect(target->backend == BACKEND_PROBES && kernel.link_count == 1 && kernel.hook_count == 0);
    instrumentation_switch_backend(context, target);
    cr_expect(kernel.link_count == 0 && kernel.hook_count == 1);
    const struct process *process = fake_take_snapshot()->processes;
    cr_expect(process->backend == BACKEND_HOOK && process->mode == MODE_FAST &&
              process->sample_bytes == 4096);
}

Test(backend_choice, hook_failure_retains_probes_and_stores_the_reason) {
    struct target *target = start_with_policy(PATCH_AUTO);
    kernel.hook_install_fails = true;
    instrumentation_switch_backend(context, target);
    cr_expect(target->heap && target->mode == MODE_EXACT && kernel.link_count == 1);
    cr_expect_str_eq(target->switch_error, "a debugger has it");
}

Test(backend_choice, always_uses_hooks_or_falls_back_to_faults) {
    cr_expect_eq(start_with_policy(PATCH_ALWAYS)->backend, BACKEND_HOOK);
    kernel.hook_install_fails = true;
    cr_expect_eq(add_idle_process()->mode, MODE_FAULTS);
    cr_expect_eq(kernel.link_count, 0);
}

Test(backend_choice, auto_prefers_hooks_beyond_16_processes) {
    (void)start_with_policy(PATCH_AUTO);
    for (int i = 1; i < 18; i++)
        cr_expect_eq(add_idle_process()->backend, i < 16 ? BACKEND_PROBES : BACKEND_HOOK);
    kernel.hook_install_fails = true;
    struct target *target = add_idle_process();
    cr_expect(target->heap && target->backend == BACKEND_PROBES);
}

Test(backend_choice, never_uses_probes_for_any_process_count) {
    (void)start_with_policy(PATCH_NEVER);
    for (int i = 1; i < 18; i++)
        (void)add_idle_process();
    cr_expect(kernel.link_count == 18 && kernel.hook_count == 0);
}
