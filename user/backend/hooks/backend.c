/* The back end that redirects allocator functions to an inline hook, and probes only the hook. */
#include "backend/hooks/backend.h"

#include <errno.h>
#include <string.h>

#include "backend/backend_private.h"
#include "backend/hooks/headroom.h"
#include "backend/hooks/hook.h"
#include "backend/hooks/inherited_hooks.h"
#include "base/clock.h"
#include "base/log.h"

/* The session retries a failed installation later, but not a failed removal. */
constexpr uint64_t INSTALL_TIMEOUT_NS = 500 * NS_PER_MS;
constexpr uint64_t REMOVE_TIMEOUT_NS = 3 * NS_PER_S;

/* Hook overhead in CPU cycles. The hook benchmark compares these estimates with measurements. */
constexpr double TEST_CYCLES = 7.0;        /* the trampolines' checks, for an allocation and its free */
constexpr double REDIRECTED_CYCLES = 30.0; /* the same, where redirection also prevents inlining */
constexpr double EXACT_CYCLES = 310.0;     /* recording an allocation and its free in exact mode */
constexpr double SAMPLE_CYCLES = 950.0;    /* the same for a sample, with cold caches */
/* Branch mispredictions when the stack differs from the previous one. */
constexpr double CHANGE_CYCLES = 300.0;
constexpr double FRAME_CYCLES = 30.0;   /* a frame that the thread's last stack did not have */
constexpr double RECORD_CYCLES = 150.0; /* a record in the log */

constexpr int MAX_ROUNDS = 8;        /* a child may fork before it has been restored */
constexpr int MAX_CACHED_PLANS = 64; /* the processes of one command usually share a few allocators */

struct hooks {
    struct idmap by_pid;
    struct idmap plans; /* by module id */
    struct inherited_hooks *inherited;
    double cycle_ns;
};

struct job {
    struct attachment *attachment;
    struct hook *hook;
    const struct hook_file *files;
    size_t file_count;
    const struct attachment_observer *observer;
};

/* Times a chain of dependent multiplications, which take three cycles each on nearly every CPU. */
static double measure_cycle_ns(void) {
    const int steps = 10000;
    uint64_t min_ns = UINT64_MAX, value = 3;
    for (int round = 0; round < 8; round++) {
        uint64_t start_ns = clock_now_ns();
        for (int i = 0; i < steps; i++) {
            value *= value;
            __asm__ volatile("" : "+r"(value));
        }
        min_ns = MIN_OF(min_ns, clock_now_ns() - start_ns);
    }
    return (double)min_ns / (3.0 * steps);
}

struct hooks *hooks_new(void) {
    struct hooks *hooks = mem_new(struct hooks);
    hooks->inherited = inherited_hooks_new();
    hooks->cycle_ns = measure_cycle_ns();
    return hooks;
}

static void drop_plans(struct hooks *hooks) {
    struct patch_plan *patch_plan;
    idmap_foreach (&hooks->plans, patch_plan)
        patch_plan_free(patch_plan);
    idmap_clear(&hooks->plans);
}

void hooks_free(struct hooks *hooks) {
    if (!hooks)
        return;
    struct hook *hook;
    idmap_foreach (&hooks->by_pid, hook)
        hook_free(hook);
    idmap_clear(&hooks->by_pid);
    inherited_hooks_free(hooks->inherited);
    drop_plans(hooks);
    free(hooks);
}

/* The hook records nothing without its probe, so the probe is attached during the same pause. */
static int run_install_job(void *context, struct pause *pause, struct error *error) {
    const struct job *job = context;
    struct attachment *attachment = job->attachment;
    struct hooks *hooks = attachment->backend->hooks;
    pid_t pid = attachment->scope.pid;
    int result = hook_install(job->hook, job->files, job->file_count, job->observer, pause, error);
    if (result < 0 || idmap_get(&hooks->by_pid, (uint64_t)pid))
        return result;
    idmap_put(&hooks->by_pid, (uint64_t)pid, job->hook);
    if (attachment->ops != &hook_ops) {
        attachment->ops = &hook_ops;
        file_links_reset(attachment);
        (void)process_find_live_thread(pid, &attachment->scope.thread);
    }
    result = file_links_add(&attachment->files, attachment, nullptr, attachment->scope, error);
    return MIN_OF(result, 0);
}

static int run_remove_job(void *context, struct pause *pause, struct error *error) {
    return hook_remove(context, pause, error);
}

static int run_paused(struct command *command, pid_t pid, pause_job *job, void *context,
                      struct error *error) {
    enum pause_purpose purpose = job == run_remove_job ? PAUSE_TO_WRITE : PAUSE_TO_INJECT;
    uint64_t timeout_ns = job == run_install_job ? INSTALL_TIMEOUT_NS : REMOVE_TIMEOUT_NS;
    int result = command_modify_paused(command, pid, purpose, timeout_ns, job, context, error);
    pid_t thread;
    if (result < 0 && process_find_live_thread(pid, &thread) < 0)
        return error_set(error, -ESRCH, "process %d has exited", pid);
    return result;
}

static int find_patch_plan(struct hooks *hooks, const struct plan *plan, const struct patch_plan **found,
                           struct error *error) {
    struct patch_plan *patch_plan = idmap_get(&hooks->plans, module_get_id(plan->module));
    if (!patch_plan) {
        int result = patch_plan_new(plan, &patch_plan, error);
        if (result < 0)
            return result;
        idmap_put(&hooks->plans, module_get_id(plan->module), patch_plan);
    }
    *found = patch_plan;
    return 0;
}

static struct hook *get_hook(const struct attachment *attachment) {
    return idmap_get(&attachment->backend->hooks->by_pid,
                     (uint64_t)(attachment->vfork_parent ?: attachment->scope.pid));
}

static int run_unmap_job(void *context, struct pause *pause, struct error *error) {
    return hook_unmap_memory(context, pause, error);
}

/* Unmaps the memory of the process's hooks, unless one is in use. */
static void unmap_memory(struct command *command, struct hook *hook) {
    pid_t pid = hook_get_pid(hook);
    scoped(maps_free) struct maps *maps = nullptr;
    if (maps_read(pid, &maps) < 0 || !hook_has_memory(maps) || hook_is_redirecting(maps))
        return;
    struct error reason;
    int result = run_paused(command, pid, run_unmap_job, hook, &reason);
    if (result < 0 && result != -ESRCH && result != -EBUSY && result != -EINPROGRESS)
        log_warning("cannot unmap the unused memory of the inline hooks in PID %d: %s", pid, reason.message);
}

static int remove_hook(struct command *command, struct hook *hook, struct error *error) {
    int result = run_paused(command, hook_get_pid(hook), run_remove_job, hook, error);
    if (result == 0)
        unmap_memory(command, hook);
    return result;
}

static int create_hook(const struct attachment *attachment, const struct inspection *inspection,
                       struct hook **hook, struct error *error) {
    const struct backend_options *options = &attachment->backend->options;
    pid_t pid = attachment->scope.pid;
    struct headroom headroom;
    int result = headroom_read(pid, inspection->imports_mlockall, &headroom, error);
    if (result < 0)
        return result;
    /* A hook's pages are charged only when first used, so reserve those of the cgroup's other hooks. */
    const struct hook *other;
    if (headroom.cgroup_bytes != UINT64_MAX)
        idmap_foreach (&attachment->backend->hooks->by_pid, other)
            headroom.cgroup_bytes -=
                MIN_OF(headroom.cgroup_bytes, hook_get_cgroup_bytes(other, headroom.cgroup_id));
    unsigned scale;
    result = headroom_choose_scale(&headroom, &scale, error);
    if (result == 0)
        *hook = hook_new(&(struct hook_options){
            pid, attachment->sample_bytes, options->min_size, options->max_size,
            *options->command && command_is_tracing(*options->command, pid), scale, headroom.cgroup_id});
    return result;
}

static int install_hook(struct job job, const struct inspection *inspection, struct error *error) {
    const struct backend_options *options = &job.attachment->backend->options;
    pid_t pid = job.attachment->scope.pid;
    job.hook = get_hook(job.attachment);
    if (job.hook && hook_is_current(job.hook, job.files, job.file_count))
        return 0;
    bool is_new = !job.hook;
    int result = is_new ? create_hook(job.attachment, inspection, &job.hook, error) : 0;
    if (result < 0)
        return result;
    result = run_paused(*options->command, pid, run_install_job, &job, error);
    if (is_new && get_hook(job.attachment)) {
        inherited_hooks_add(job.attachment->backend->hooks->inherited, pid, hook_get_id(job.hook));
    } else if (is_new) {
        unmap_memory(*options->command, job.hook);
        hook_free(job.hook);
    }
    return result < 0 ? result : 1;
}

/* Pauses the process, unless all its allocators are hooked. A failed safety check changes nothing. */
static int redirect_allocators(struct attachment *attachment, const struct inspection *inspection,
                               const struct attachment_observer *observer, struct error *error) {
    struct hooks *hooks = attachment->backend->hooks;
    struct command *command = *attachment->backend->options.command;
    pid_t pid = inspection->status.tgid;
    size_t count = inspection->allocators.count;
    if (count == 0)
        return 0;
    /* BPF can report a child before ptrace does. */
    if (command && inspection->status.tracer == gettid() && !command_is_tracing(command, pid))
        return -EINPROGRESS;
    if (hooks->plans.count > MAX_CACHED_PLANS)
        drop_plans(hooks);
    auto_free struct hook_file *files = mem_alloc(count, sizeof(*files));
    struct error reason;
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++) {
        const struct plan *plan = inspection->allocators.items[i].plan;
        files[i].bias = inspection->allocators.items[i].bias;
        files[i].probed =
            attachment->ops != &hook_ops && file_links_find(&attachment->files, plan) ? plan : nullptr;
        result = find_patch_plan(hooks, plan, &files[i].patch_plan, &reason);
    }
    if (result == 0)
        result = install_hook((struct job){attachment, nullptr, files, count, observer}, inspection, &reason);
    if (result >= 0)
        return result;
    if (attachment->backend->options.patch == PATCH_ALWAYS)
        error_add_remedy(&reason, "trace it with --patch never");
    return error_set(error, result, "cannot install inline hooks in process %d: %s", pid, reason.message);
}

/* Only the hook is probed: a probe in an allocator could overwrite part of a jump. */
static void build_probe_set(const struct attachment *attachment, const struct plan *plan,
                            struct probe_set *set) {
    struct probe_point point = {.cookie.role = PROBE_HOOK};
    if (plan || !get_hook(attachment))
        return;
    *set = (struct probe_set){.fd = hook_get_probe_file(get_hook(attachment), &point.offset),
                              .path = "the inline hook image"};
    array_push(&set->points, point);
}

static int instrument_allocators(struct attachment *attachment, const struct inspection *inspection,
                                 const struct attachment_observer *observer, struct error *error) {
    attachment->is_redirected =
        inspection->runtime.module && runtime_get_info(inspection->runtime.module)->needs_redirect;
    int added = attachment->vfork_parent ? 0 : redirect_allocators(attachment, inspection, observer, error);
    if (added < 0 || !get_hook(attachment))
        return added;
    int status = file_links_add(&attachment->files, attachment, nullptr, attachment->scope, error);
    for (size_t i = 0; status >= 0 && i < inspection->allocators.count; i++)
        added += file_links_add(&attachment->files, attachment, inspection->allocators.items[i].plan,
                                attachment->scope, error);
    return status < 0 ? status : added;
}

/* Excludes the probe's cost, which comes from the calibration. */
static struct cost get_cost(const struct attachment *attachment) {
    const struct hook *hook = attachment->vfork_parent ? nullptr : get_hook(attachment);
    struct channel_usage usage = hook ? hook_get_usage(hook) : (struct channel_usage){0};
    double cycle_ns = attachment->backend->hooks->cycle_ns;
    double cycles = (double)usage.exact * EXACT_CYCLES + (double)usage.sampled * SAMPLE_CYCLES +
                    (double)usage.changes * CHANGE_CYCLES + (double)usage.frames * FRAME_CYCLES +
                    (double)(usage.records - usage.fixed_records) * RECORD_CYCLES;
    double fixed_cycles = usage.calls * (attachment->is_redirected ? REDIRECTED_CYCLES : TEST_CYCLES) +
                          (double)usage.fixed_records * RECORD_CYCLES;
    return (struct cost){
        .calls = attachment->past_cost.calls + usage.calls,
        .bytes = attachment->past_cost.bytes + usage.bytes,
        .fixed_ns = attachment->past_cost.fixed_ns + fixed_cycles * cycle_ns,
        .sampled_ns = attachment->past_cost.sampled_ns + cycles * cycle_ns,
        .samples = attachment->past_cost.samples + usage.exact + usage.sampled,
        .unmatched_frees = attachment->past_cost.unmatched_frees + usage.unmatched_frees,
    };
}

static struct page_counts count_pages(const struct attachment *attachment) {
    return get_hook(attachment) ? hook_count_pages(get_hook(attachment)) : (struct page_counts){0};
}

static void set_sample_interval(struct attachment *attachment) {
    if (!attachment->vfork_parent && get_hook(attachment))
        hook_set_sample_interval(get_hook(attachment), attachment->sample_bytes);
}

static void release_state(struct attachment *attachment) {
    attachment->past_cost = get_cost(attachment);
    hook_free(idmap_remove(&attachment->backend->hooks->by_pid, (uint64_t)attachment->scope.pid));
}

/* exec has discarded the hook with the old address space. */
static int follow_exec(struct attachment *attachment, bool new_leader, struct error *error) {
    (void)new_leader, (void)error;
    release_state(attachment);
    file_links_reset(attachment);
    return 0;
}

static int restore_process(struct command *command, pid_t pid, struct hook *hook) {
    struct error reason;
    int result = remove_hook(command, hook, &reason);
    if (result < 0 && result != -ESRCH && result != -EBUSY && result != -EINPROGRESS)
        log_warning(
            "cannot remove inline hooks from PID %d: %s; they are harmless, and the next trace removes them",
            pid, reason.message);
    return result;
}

static void detach_process(struct attachment *attachment) {
    struct hook *hook = idmap_get(&attachment->backend->hooks->by_pid, (uint64_t)attachment->scope.pid);
    if (hook)
        (void)restore_process(*attachment->backend->options.command, attachment->scope.pid, hook);
    release_state(attachment);
}

/* No unprobe_children: an inherited hook is inactive, and never reaches its probe. */
const struct backend_ops hook_ops = {
    .kind = BACKEND_HOOK,
    .sampled_mode = MODE_FAST,
    .instrument = instrument_allocators,
    .build_probe_set = build_probe_set,
    .follow_exec = follow_exec,
    .detach = detach_process,
    .release_state = release_state,
    .set_sample_interval = set_sample_interval,
    .get_cost = get_cost,
    .count_pages = count_pages,
};

/* Returns false if no child needed restoring. */
static bool restore_children(const struct hooks *hooks, struct command *command, struct idmap *tried) {
    pid_list pids = {0};
    bool found = false;
    inherited_hooks_list(hooks->inherited, &pids);
    for (size_t i = 0; i < pids.count; i++) {
        pid_t pid = pids.items[i];
        if (idmap_get(tried, (uint64_t)pid))
            continue;
        scoped(hook_free) struct hook *hook = hook_new(&(struct hook_options){.pid = pid});
        (void)restore_process(command, pid, hook);
        idmap_put(tried, (uint64_t)pid, tried);
        found = true;
    }
    free(pids.items);
    return found;
}

void hooks_remove_all(struct hooks *hooks, struct command *command) {
    struct idmap tried = {0};
    struct hook *hook;
    idmap_foreach (&hooks->by_pid, hook) {
        (void)restore_process(command, hook_get_pid(hook), hook);
        idmap_put(&tried, (uint64_t)hook_get_pid(hook), &tried);
        hook_free(hook);
    }
    idmap_clear(&hooks->by_pid);
    for (int round = 0; round < MAX_ROUNDS && restore_children(hooks, command, &tried); round++)
        continue;
    idmap_clear(&tried);
}

void backend_remove_abandoned_hooks(void) {
    pid_list pids = {0};
    (void)process_list_all(&pids);
    for (size_t i = 0; i < pids.count; i++) {
        scoped(maps_free) struct maps *maps = nullptr;
        if (maps_read(pids.items[i], &maps) == 0 && hook_is_abandoned(maps) &&
            hooks_evict(nullptr, pids.items[i], nullptr) == 0)
            log_info("removed the inline hooks of a killed tracer from PID %d", pids.items[i]);
    }
    free(pids.items);
}

static bool is_hooked(pid_t pid) {
    scoped(maps_free) struct maps *maps = nullptr;
    return maps_read(pid, &maps) == 0 && hook_is_redirecting(maps);
}

bool hooks_exist_on_host(void) {
    pid_list pids = {0};
    bool found = false;
    (void)process_list_all(&pids);
    for (size_t i = 0; i < pids.count && !found; i++)
        found = is_hooked(pids.items[i]);
    free(pids.items);
    return found;
}

int hooks_evict(struct command *command, pid_t pid, struct error *error) {
    scoped(hook_free) struct hook *hook = hook_new(&(struct hook_options){.pid = pid});
    if (!is_hooked(pid)) {
        unmap_memory(command, hook); /* in case a tracer was killed just after the removal */
        return 0;
    }
    struct error reason;
    int result = remove_hook(command, hook, &reason);
    if (result < 0)
        return error_set(error, result, "cannot attach probes to PID %d, which has inline hooks: %s%s", pid,
                         reason.message, result == -EBUSY ? "; stop that trace first" : "");
    return 0;
}
