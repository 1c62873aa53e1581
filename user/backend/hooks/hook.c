#include "backend/hooks/hook.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "backend/hooks/mapper.h"
#include "base/clock.h"

struct hook {
    struct hook_options options;
    struct hook_files files; /* files.image holds this tracer's lock */
    struct channel *channel;
    struct hook_layout layout;
    bool active;
    ARRAY(struct patch) patches; /* as last installed */
};

struct hook *hook_new(const struct hook_options *options) {
    struct hook *hook = mem_new(struct hook);
    *hook = (struct hook){.options = *options, .files = {-1, -1}};
    return hook;
}

void hook_free(struct hook *hook) {
    if (!hook)
        return;
    channel_unref(hook->channel);
    close_scoped(&hook->files.image);
    close_scoped(&hook->files.channel);
    free(hook->patches.items);
    free(hook);
}

pid_t hook_get_pid(const struct hook *hook) {
    return hook->options.pid;
}

static int lock_image(const struct hook *hook, int fd, struct error *error) {
    int result = installed_file_lock(fd, hook->options.pid);
    if (result == -EBUSY)
        return error_set(error, result, "the hook image is locked by another unfreed process");
    return result < 0 ? error_set(error, result, "cannot lock the hook image: %s", strerror(-result)) : 0;
}

/* These locks are held until the pause ends. */
static int lock_old_images(const struct hook *hook, const struct paused_process *process,
                           struct error *error) {
    int result = 0;
    for (size_t i = 0; i < process->installed.list.count && result == 0; i++) {
        const struct installed_file *file = &process->installed.list.items[i];
        if (file->is_image && (hook->files.image < 0 || file->code.start != hook->layout.image))
            result = lock_image(hook, file->fd, error);
    }
    return result;
}

static void report_ranges(const struct hook_placement *placement,
                          const struct attachment_observer *observer) {
    observer->on_range(observer, placement->layout.image, placement->layout.end);
    for (size_t i = 0; i < placement->trampolines.count; i++) {
        const struct trampoline_slot *slot = &placement->trampolines.items[i];
        struct address_range range = trampoline_get_range(&slot->trampoline);
        observer->on_range(observer, range.start, range.end);
        observer->on_range(observer, slot->gadget, slot->gadget + 1);
    }
}

static int map_files(struct hook *hook, const struct paused_process *process,
                     const struct hook_placement *placement, struct error *error) {
    if (hook->files.image >= 0 && (placement->layout.image != hook->layout.image || !placement->has_state))
        return error_set(error, -ESTALE, "the hook image at %#" PRIx64 " was unmapped", hook->layout.image);
    hook->layout = placement->layout;
    int result = mapper_map_files(process, placement, &hook->files, error);
    if (result == 0 && !hook->channel &&
        (result = channel_new(hook->files.channel, process->memory, &hook->layout, &hook->channel)) < 0)
        return error_set(error, result, "cannot map the hook channel: %s", strerror(-result));
    if (hook->channel && hook->files.channel >= 0)
        (void)close(take_fd(&hook->files.channel));
    return result < 0 ? result : lock_image(hook, hook->files.image, error);
}

static int activate_hook(struct hook *hook, const struct paused_process *process,
                         const struct attachment_observer *observer) {
    struct hook_settings settings = {.min_size = hook->options.min_size,
                                     .max_size = hook->options.max_size,
                                     .reads_thread_pointer = thread_pointer_is_readable(),
                                     .is_blocking = hook->options.is_blocking,
                                     .active = true};
    if (getrandom(&settings.seed, sizeof(settings.seed), GRND_NONBLOCK) != sizeof(settings.seed))
        settings.seed = clock_now_ns();
    channel_set_sample_interval(hook->channel, hook->options.sample_bytes);
    int result = memory_write(process->memory, hook->layout.image + HOOK_STATE_OFFSET(settings), &settings,
                              sizeof(settings));
    hook->active = result == 0;
    if (hook->active)
        observer->on_channel(observer, hook->channel);
    return result;
}

static int revert_patches(const struct paused_process *process, const struct hook_placement *excluded) {
    int result = 0;
    for (size_t i = 0; i < process->installed.patches.count; i++) {
        const struct patch *patch = &process->installed.patches.items[i];
        const struct mapping *mapping = maps_find(process->maps, patch->address);
        if (!mapping || !mapping->executable || mapping->shared ||
            (excluded && placement_has_patch(excluded, patch)))
            continue;
        int failure = patch_revert(patch, process->memory);
        result = result < 0 ? result : failure;
    }
    return result;
}

/* The relocated instructions work with or without the jumps, so move the threads first. */
static int apply_trampoline(struct paused_process *process, const struct trampoline *trampoline) {
    int result = 0;
    for (size_t i = 0; i < process->threads.list.count; i++) {
        struct paused_thread *thread = &process->threads.list.items[i];
        for (size_t j = 0; j < trampoline->detours.count && result == 0; j++)
            if (thread->context.ip == trampoline->detours.items[j].from)
                result = thread_set_ip(thread, trampoline->detours.items[j].to);
    }
    for (size_t i = 0; i < trampoline->patches.count && result == 0; i++)
        result = patch_apply(&trampoline->patches.items[i], process->memory);
    return result;
}

static int enable_hook(struct hook *hook, struct paused_process *process,
                       const struct attachment_observer *observer, const struct hook_placement *placement,
                       struct error *error) {
    int result = revert_patches(process, placement);
    /* Uprobe removal is asynchronous, so restore the bytes now. The kernel skips non-breakpoint bytes. */
    for (size_t i = 0; i < placement->breakpoints.count && result == 0; i++)
        result = memory_write(process->memory, placement->breakpoints.items[i].address,
                              placement->breakpoints.items[i].original, BREAKPOINT_BYTES);
    for (size_t i = 0; i < placement->trampolines.count && result == 0; i++)
        result = apply_trampoline(process, &placement->trampolines.items[i].trampoline);
    if (result == 0 && !hook->active)
        result = activate_hook(hook, process, observer);
    if (result == 0)
        return 0;

    /* With only some functions hooked, missed frees would be reported as leaks. */
    for (size_t i = 0; i < hook->patches.count; i++)
        (void)patch_revert(&hook->patches.items[i], process->memory);
    return error_set(error, result, "cannot write to the code segment: %s", strerror(-result));
}

static void record_patches(struct hook *hook, const struct hook_placement *placement) {
    hook->patches.count = 0;
    for (size_t i = 0; i < placement->trampolines.count; i++)
        for (size_t j = 0; j < placement->trampolines.items[i].trampoline.patches.count; j++)
            array_push(&hook->patches, placement->trampolines.items[i].trampoline.patches.items[j]);
}

int hook_install(struct hook *hook, const struct hook_file *files, size_t file_count,
                 const struct attachment_observer *observer, const struct pause *pause, struct error *error) {
    scoped(paused_process_free) struct paused_process *process = nullptr;
    scoped(placement_free) struct hook_placement *placement = nullptr;
    int result = paused_process_read(hook->options.pid, pause, &process, error);
    if (result == 0)
        result = lock_old_images(hook, process, error);
    if (result == 0)
        result = placement_new(process, files, file_count, hook->options.scale, &placement, error);
    if (result != 0)
        return result;
    report_ranges(placement, observer);
    result = map_files(hook, process, placement, error);
    if (result != 0)
        return result;
    record_patches(hook, placement);
    return enable_hook(hook, process, observer, placement, error);
}

static int open_memory(pid_t pid, int flags) {
    pid_t task;
    if (process_find_live_thread(pid, &task) < 0)
        return -1;
    auto_free char *path = mem_printf("/proc/%d/mem", task);
    return open(path, flags | O_CLOEXEC);
}

static bool has_patch_at(const struct hook *hook, int memory, uint64_t address) {
    for (size_t i = 0; i < hook->patches.count; i++)
        if (hook->patches.items[i].address == address)
            return patch_is_applied(&hook->patches.items[i], memory);
    return false;
}

/* A library that was unloaded and loaded again has lost its jumps, even at the same address. */
bool hook_is_current(const struct hook *hook, const struct hook_file *files, size_t file_count) {
    if (!hook->active)
        return false;
    auto_close int memory = open_memory(hook->options.pid, O_RDONLY);
    for (size_t i = 0; i < file_count; i++) {
        for (size_t j = 0; j < files[i].patch_plan->functions.count; j++) {
            const struct patched_function *function = &files[i].patch_plan->functions.items[j];
            if (!has_patch_at(hook, memory, files[i].bias + function->entry + function->prologue.jump_offset))
                return false;
        }
    }
    return true;
}

static int deactivate_hook(struct hook *hook, const struct paused_process *process,
                           const struct hook_layout *layout) {
    uint64_t flag = layout->image + HOOK_STATE_OFFSET(settings.active);
    uint8_t active = false;
    const struct mapping *channel = maps_find(process->maps, layout->channel.start);
    if (!channel || strcmp(channel->path, "/memfd:" CHANNEL_FILE_NAME) != 0 ||
        memory_read(process->memory, flag, &active, sizeof(active)) < 0 || !active)
        return 0;
    /* Open a killed tracer's channel, to release its pages even if it cannot be unmapped. Only a memfd has
     * seals. */
    auto_close int fd = hook->channel ? -1 : memory_open_mapping(process->maps, channel, O_RDWR);
    if (fd >= 0 && fcntl(fd, F_GET_SEALS) > 0 && channel_new(fd, process->memory, layout, &hook->channel) < 0)
        hook->channel = nullptr;
    return memory_write(process->memory, flag, &(uint8_t){false}, sizeof(active));
}

/* A jump is one instruction, so no thread can be inside it, and the trampolines return to unmodified code. */
static int disable_hooks(struct hook *hook, const struct paused_process *process, struct error *error) {
    int result = lock_old_images(hook, process, error);
    if (result < 0)
        return result;
    result = revert_patches(process, nullptr);
    for (size_t i = 0; i < process->installed.list.count && result == 0; i++)
        if (process->installed.list.items[i].has_layout)
            result = deactivate_hook(hook, process, &process->installed.list.items[i].layout);
    if (result < 0)
        return error_set(error, result, "cannot write to the code segment: %s", strerror(-result));
    if (hook->channel)
        channel_retire(hook->channel);
    hook->active = false;
    return 0;
}

int hook_remove(struct hook *hook, const struct pause *pause, struct error *error) {
    scoped(paused_process_free) struct paused_process *process = nullptr;
    int result = paused_process_read(hook->options.pid, pause, &process, error);
    return result < 0 ? result : disable_hooks(hook, process, error);
}

static address_range_list list_hook_memory(const struct maps *maps, const struct installed_code *installed) {
    address_range_list ranges = {0};
    for (size_t i = 0; i < installed->list.count; i++) {
        if (!installed->list.items[i].has_layout)
            continue;
        struct installed_memory memory = installed_find_memory(maps, &installed->list.items[i].layout);
        for (size_t j = 0; j < memory.ranges.count; j++)
            array_push(&ranges, memory.ranges.items[j]);
        free(memory.ranges.items);
    }
    return ranges;
}

/* Without the jumps no thread enters a hook again, except to return from a call, which reads only the
 * settings. */
int hook_unmap_memory(struct hook *hook, const struct pause *pause, struct error *error) {
    scoped(paused_process_free) struct paused_process *process = nullptr;
    int result = paused_process_read(hook->options.pid, pause, &process, error);
    if (result == 0)
        result = disable_hooks(hook, process, error);
    if (result != 0)
        return result;
    for (size_t i = 0; i < process->installed.list.count; i++)
        if (threads_are_executing(&process->threads, process->installed.list.items[i].code))
            return error_set(error, -EAGAIN, "a thread is executing the hook code at %#" PRIx64,
                             process->installed.list.items[i].code.start);
    address_range_list ranges = list_hook_memory(process->maps, &process->installed);
    result = ranges.count ? mapper_unmap_ranges(process, &ranges, error) : 0;
    free(ranges.items);
    return result;
}

bool hook_has_memory(const struct maps *maps) {
    struct installed_code installed;
    if (installed_read(maps, &installed) < 0)
        return false;
    address_range_list ranges = list_hook_memory(maps, &installed);
    installed_clear(&installed);
    free(ranges.items);
    return ranges.count > 0;
}

uint64_t hook_get_cgroup_bytes(const struct hook *hook, uint64_t cgroup_id) {
    return hook->options.cgroup_id == cgroup_id ? hook->layout.end - hook->layout.image : 0;
}

int hook_get_probe_file(const struct hook *hook, uint64_t *offset) {
    *offset = hook_get_directory().probe;
    return hook->files.image;
}

struct channel_usage hook_get_usage(const struct hook *hook) {
    return channel_get_usage(hook->channel);
}

struct page_counts hook_count_pages(const struct hook *hook) {
    struct page_counts counts = {0};
    pid_t task;
    auto_close int pagemap =
        process_find_live_thread(hook->options.pid, &task) == 0 ? pagemap_open(task) : -1;
    (void)pagemap_count_pages(pagemap, hook->layout.image, hook->layout.end, &counts);
    return counts;
}

/*
 * A distance drawn for a larger mean would delay the change, so it is reset. The reset is independent of the
 * drawn value, so it adds no bias. Untouched pages are not written.
 */
void hook_set_sample_interval(struct hook *hook, uint64_t sample_bytes) {
    bool is_smaller = sample_bytes < hook->options.sample_bytes;
    hook->options.sample_bytes = sample_bytes;
    channel_set_sample_interval(hook->channel, sample_bytes);
    auto_close int memory = is_smaller ? open_memory(hook->options.pid, O_RDWR) : -1;
    /* The descriptor refers to one address space; the jumps confirm that it is still the hook's. */
    if (memory < 0 || !hook->patches.count || !patch_is_applied(&hook->patches.items[0], memory))
        return;
    size_t count = hook->layout.tables.sampler_count;
    auto_free struct sampler *samplers = aligned_alloc(alignof(struct sampler), count * sizeof(*samplers));
    uint64_t start = (uint64_t)hook->layout.tables.samplers, zero = 0;
    int result = samplers ? memory_read(memory, start, samplers, count * sizeof(*samplers)) : -ENOMEM;
    for (size_t i = 0; i < count && result == 0; i++)
        if (samplers[i].remaining)
            result = memory_write(memory, start + i * sizeof(*samplers), &zero, sizeof(zero));
}

uint64_t hook_get_id(const struct hook *hook) {
    struct stat file;
    return fstat(hook->files.image, &file) == 0 ? file.st_ino : 0;
}

bool hook_is_redirecting(const struct maps *maps) {
    struct installed_code installed;
    if (!installed_is_present(maps))
        return false;
    auto_close int memory = open_memory(maps->task, O_RDONLY);
    if (memory < 0 || installed_read(maps, &installed) < 0)
        return true;
    bool found = false;
    for (size_t i = 0; i < installed.patches.count && !found; i++)
        found = patch_is_applied(&installed.patches.items[i], memory);
    installed_clear(&installed);
    return found;
}

bool hook_is_abandoned(const struct maps *maps) {
    struct installed_code installed;
    if (!hook_is_redirecting(maps) || installed_read(maps, &installed) < 0)
        return false;
    bool is_locked = false;
    for (size_t i = 0; i < installed.list.count; i++)
        is_locked |= installed.list.items[i].is_image && installed_file_is_locked(installed.list.items[i].fd);
    installed_clear(&installed);
    return !is_locked;
}
