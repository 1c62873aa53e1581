#include "backend/hooks/mapper.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "backend/hooks/inject.h"
#include "proc/process.h"

constexpr int PRCTL_GET_MDWE = 66;
constexpr int STATE_CALLS = 2;
constexpr int CHANNEL_CALLS = 1 + GROWSDOWN_PAGE_COUNT;

/* The steps that map a hook, in order. */
struct image_steps {
    /*
     * A new image's mapping spans the whole hook, so that a partly built one is recognisable. A forked child
     * also gets a separate file, because each probe hit iterates over all links on the file.
     */
    struct memory_file image;
    struct memory_file placeholder; /* spans the rest of an existing image whose state was unmapped */
    struct system_call state_calls[STATE_CALLS];
    struct memory_file channel;
    struct system_call channel_calls[CHANNEL_CALLS];
};

static struct system_call build_anonymous_mmap(uint64_t start, uint64_t end, uint64_t flags) {
    return (struct system_call){"mmap",
                                SYS_mmap,
                                {start, end - start, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | flags, UINT64_MAX},
                                0};
}

static struct system_call build_madvise(struct address_range range, uint64_t advice) {
    return (struct system_call){"madvise", SYS_madvise, {range.start, range.end - range.start, advice}, 0};
}

static struct system_call build_munmap(struct address_range range) {
    return (struct system_call){"munmap", SYS_munmap, {range.start, range.end - range.start}, 0};
}

static struct address_range get_releasable_range(const struct hook_layout *layout) {
    return (struct address_range){layout->state.start + get_page_bytes(), layout->end};
}

static struct image_steps build_image_steps(const struct hook_placement *placement, const uint8_t *bytes,
                                            size_t size) {
    const struct hook_layout *layout = &placement->layout;
    struct image_steps steps = {
        .image = {HOOK_FILE_NAME,
                  bytes,
                  size,
                  {layout->image, placement->has_image ? layout->state.start : layout->end},
                  placement->has_image},
        .placeholder = {CHANNEL_FILE_NAME, nullptr, 1, get_releasable_range(layout), true},
        .state_calls = {build_anonymous_mmap(layout->state.start, layout->state.end, 0),
                        build_madvise(layout->state, MADV_WIPEONFORK)},
        .channel = {CHANNEL_FILE_NAME, nullptr, layout->channel.end - layout->channel.start, layout->channel,
                    true},
        .channel_calls = {build_madvise(layout->channel, MADV_DONTFORK)}};
    for (size_t i = 0; i < GROWSDOWN_PAGE_COUNT; i++)
        steps.channel_calls[1 + i] = build_anonymous_mmap(
            layout->growsdown_pages[i], layout->growsdown_pages[i] + get_page_bytes(), MAP_GROWSDOWN);
    return steps;
}

static struct memory_file get_trampoline_file(const struct trampoline *trampoline) {
    return (struct memory_file){TRAMPOLINE_FILE_NAME, trampoline->bytes, trampoline->size,
                                trampoline_get_range(trampoline), false};
}

static int check_image_steps(const struct injector *injector, const struct hook_layout *layout,
                             const struct image_steps *steps, struct error *error) {
    const struct memory_file *files[] = {&steps->image, &steps->placeholder, &steps->channel};
    const struct system_call release = build_munmap(get_releasable_range(layout));
    int result = 0;
    for (size_t i = 0; i < COUNT_OF(files) && result == 0; i++)
        result = injector_check_file(injector, files[i], error);
    for (size_t i = 0; i < STATE_CALLS && result == 0; i++)
        result = injector_check_call(injector, &steps->state_calls[i], error);
    for (size_t i = 0; i < CHANNEL_CALLS && result == 0; i++)
        result = injector_check_call(injector, &steps->channel_calls[i], error);
    return result < 0 ? result : injector_check_call(injector, &release, error);
}

/* Honours PR_SET_MDWE, although the kernel would allow the mapping. Only the target can query it. */
static int check_policy(struct injector *injector, struct error *error) {
    const struct system_call query = {"prctl", SYS_prctl, {PRCTL_GET_MDWE}, 0};
    if (injector_run_call(injector, &query, nullptr) > 0)
        return error_set(error, -EPERM, "PR_SET_MDWE denies new executable mappings");
    return 0;
}

static int run_calls(struct injector *injector, const struct system_call *calls, size_t count,
                     struct error *error) {
    for (size_t i = 0; i < count; i++) {
        long result = injector_run_call(injector, &calls[i], error);
        if (result < 0)
            return (int)result;
    }
    return 0;
}

/*
 * Under MCL_FUTURE, each new mapping is populated and counts against RLIMIT_MEMLOCK. Unlocks the hook's
 * memory, and if `discards_state` frees the pages of its still unused state. If seccomp denies that, they
 * stay resident.
 */
static void unlock_memory(struct injector *injector, const struct paused_process *process,
                          const struct hook_layout *layout, bool discards_state) {
    const struct system_call calls[] = {
        {"munlock", SYS_munlock, {layout->state.start, layout->end - layout->state.start}, 0},
        build_madvise(layout->state, MADV_DONTNEED)};
    if (process_read_status_bytes(process->maps->task, "VmLck"))
        (void)run_calls(injector, calls, discards_state ? 2 : 1, nullptr);
}

/* Mapping the new state deactivates any earlier hook before its channel is replaced. */
static int build_image(struct injector *injector, const struct paused_process *process,
                       const struct hook_placement *placement, const struct image_steps *steps,
                       struct hook_files *files, struct error *error) {
    const struct hook_layout *layout = &placement->layout;
    auto_close int image_fd = injector_map_file(injector, &steps->image, error);
    if (image_fd < 0)
        return image_fd;
    if (placement->has_image && !placement->has_state) {
        auto_close int fd = injector_map_file(injector, &steps->placeholder, error);
        if (fd < 0)
            return fd;
    }
    unlock_memory(injector, process, layout, false);
    int result = run_calls(injector, steps->state_calls, STATE_CALLS, error);
    if (result < 0)
        return result;
    unlock_memory(injector, process, layout, true);
    auto_close int channel_fd = injector_map_file(injector, &steps->channel, error);
    if (channel_fd < 0)
        return channel_fd;
    unlock_memory(injector, process, layout, false);
    result = run_calls(injector, steps->channel_calls, CHANNEL_CALLS, error);
    if (result < 0)
        return result;
    unlock_memory(injector, process, layout, false);
    *files = (struct hook_files){take_fd(&image_fd), take_fd(&channel_fd)};
    return 0;
}

static int visit_new_trampolines(struct injector *injector, const struct hook_placement *placement,
                                 bool should_map, struct error *error) {
    int result = 0;
    for (size_t i = 0; i < placement->trampolines.count && result >= 0; i++) {
        if (placement->trampolines.items[i].mapped)
            continue;
        const struct memory_file file = get_trampoline_file(&placement->trampolines.items[i].trampoline);
        result = should_map ? injector_map_file(injector, &file, error)
                            : injector_check_file(injector, &file, error);
        if (should_map && result >= 0)
            (void)close(result);
    }
    return MIN_OF(result, 0);
}

int mapper_map_files(const struct paused_process *process, const struct hook_placement *placement,
                     struct hook_files *files, struct error *error) {
    bool needs_image = files->image < 0, needs_mapping = needs_image;
    for (size_t i = 0; i < placement->trampolines.count; i++)
        needs_mapping |= !placement->trampolines.items[i].mapped;
    if (!needs_mapping)
        return 0;
    size_t size;
    auto_free uint8_t *bytes = runtime_image_build(&placement->layout, &size);
    const struct image_steps steps = build_image_steps(placement, bytes, size);
    scoped(injector_free) struct injector *injector = nullptr;
    int result = injector_new(process->maps, process->memory, &process->threads, &injector, error);
    if (result == 0 && needs_image)
        result = check_image_steps(injector, &placement->layout, &steps, error);
    if (result == 0)
        result = visit_new_trampolines(injector, placement, false, error);
    if (result == 0)
        result = check_policy(injector, error);
    if (result == 0 && needs_image)
        result = build_image(injector, process, placement, &steps, files, error);
    if (result == 0)
        result = visit_new_trampolines(injector, placement, true, error);
    return result < 0 ? result : injector_finish(injector, error);
}

int mapper_unmap_ranges(const struct paused_process *process, const address_range_list *ranges,
                        struct error *error) {
    scoped(injector_free) struct injector *injector = nullptr;
    int result = injector_new(process->maps, process->memory, &process->threads, &injector, error);
    for (size_t i = 0; i < ranges->count && result == 0; i++) {
        const struct system_call call = build_munmap(ranges->items[i]);
        result = run_calls(injector, &call, 1, error);
    }
    return result < 0 ? result : injector_finish(injector, error);
}
