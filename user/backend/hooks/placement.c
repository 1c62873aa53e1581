#include "backend/hooks/placement.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#include "backend/hooks/return_gadget.h"
#include "base/text.h"
#include "proc/process.h"

constexpr int PLACEMENT_ATTEMPTS = 48;

struct address_range trampoline_get_range(const struct trampoline *trampoline) {
    return (struct address_range){trampoline->address, trampoline->address + trampoline->size};
}

/* Checks GLIBC_TUNABLES, because at a COMMAND's start the C library has not yet applied it. */
static bool is_shadow_stack_requested(pid_t tid) {
    char features[64];
    if (process_read_status_field(tid, shadow_stack_status_field, features, sizeof(features)) < 0)
        return false;
    auto_free char *path = mem_printf("/proc/%d/environ", tid), *variable = nullptr;
    auto_fclose FILE *file = fopen(path, "re");
    for (size_t size = 0; file && getdelim(&variable, &size, '\0', file) > 0;)
        if (text_starts_with(variable, "GLIBC_TUNABLES=") && strstr(variable, "SHSTK") &&
            !strstr(variable, "-SHSTK"))
            return true;
    return false;
}

static int check_stacks(const struct paused_process *process, struct error *error) {
    bool has_shadow_stack = is_shadow_stack_requested(process->maps->task);
    for (size_t i = 0; i < process->threads.list.count && !has_shadow_stack; i++)
        has_shadow_stack = thread_has_shadow_stack(process->threads.list.items[i].tid);
    return has_shadow_stack ? error_set(error, -ENOTSUP, "shadow stacks are enabled") : 0;
}

/* Reverts earlier hooks' jumps in `bytes`, a copy of the code at `address`. */
static void ignore_old_jumps(const struct paused_process *process, uint64_t address, uint8_t *bytes,
                             size_t size) {
    for (size_t i = 0; i < process->installed.patches.count; i++) {
        const struct patch *patch = &process->installed.patches.items[i];
        uint64_t offset = patch->address - address;
        if (offset <= size - JUMP_BYTES && memcmp(bytes + offset, patch->jump, JUMP_BYTES) == 0)
            memcpy(bytes + offset, patch->original, JUMP_BYTES);
    }
}

static bool is_probed(const struct plan *plan, uint64_t address) {
    for (size_t i = 0; plan && i < plan->probes.count; i++)
        if (plan->probes.items[i] == address)
            return true;
    return false;
}

static int check_function(const struct paused_process *process, const struct hook_file *file,
                          const struct patched_function *function, struct hook_placement *placement,
                          struct error *error) {
    uint64_t entry = file->bias + function->entry;
    const struct mapping *mapping = maps_find(process->maps, entry);
    auto_free uint8_t *bytes = mem_alloc(function->size, 1);
    if (!mapping || !mapping->executable || mapping->shared ||
        memory_read(process->memory, entry, bytes, function->size) < 0)
        return error_set(error, -ENOTSUP, "%s in %s is not in a private executable mapping", function->name,
                         file->patch_plan->path);

    ignore_old_jumps(process, entry, bytes, function->size);
    for (size_t i = 0; i < function->size; i++) {
        if (bytes[i] != function->bytes[i] && code_is_breakpoint(bytes, function->size, i) &&
            is_probed(file->probed, function->entry + i)) {
            struct patch breakpoint = {.address = entry + i};
            memcpy(breakpoint.original, function->bytes + i, BREAKPOINT_BYTES);
            memcpy(bytes + i, breakpoint.original, BREAKPOINT_BYTES);
            array_push(&placement->breakpoints, breakpoint);
        }
        if (bytes[i] != function->bytes[i])
            return error_set(error, -EBUSY, "%s in %s has %s", function->name, file->patch_plan->path,
                             code_is_breakpoint(bytes, function->size, i)
                                 ? "another tracer's probe or breakpoint"
                                 : "been patched by another tool");
    }
    return 0;
}

/* The dynamic loader is the only library that is never unloaded. */
static uint64_t find_loader_gadget(const struct paused_process *process, struct gadget_shape *shape) {
    const struct mapping *loader = maps_find(process->maps, process_read_auxv(process->maps->task, AT_BASE));
    auto_close int fd = loader ? memory_open_mapping(process->maps, loader, O_RDONLY) : -1;
    uint64_t gadget;
    if (!loader || fd < 0 || return_gadget_find(fd, &gadget, shape) < 0)
        return 0;
    const struct mapping *code = maps_find(process->maps, loader->start + gadget);
    return code && code->executable && code->inode == loader->inode ? loader->start + gadget : 0;
}

static bool is_gadget(const struct paused_process *process, uint64_t address) {
    uint8_t code[JUMP_BYTES];
    ssize_t size = pread(process->memory, code, sizeof(code), (off_t)address);
    return size > 0 && code_is_gadget(code, (size_t)size, 0);
}

static int choose_gadget(const struct paused_process *process, const struct hook_file *file,
                         struct trampoline_addresses *layout, struct error *error) {
    const struct patch_plan *patch_plan = file->patch_plan;
    const struct patched_function *throwing_function = nullptr;
    for (size_t i = 0; i < patch_plan->functions.count; i++)
        if (patch_plan->functions.items[i].may_throw)
            throwing_function = &patch_plan->functions.items[i];

    layout->gadget_shape = patch_plan->gadget_shape;
    uint64_t gadget = patch_plan->gadget  ? file->bias + patch_plan->gadget
                      : throwing_function ? find_loader_gadget(process, &layout->gadget_shape)
                                          : 0;
    if (gadget && is_gadget(process, gadget))
        layout->gadget = gadget;
    else if (throwing_function)
        return error_set(error, -ENOTSUP, "no return gadget to unwind exceptions from %s in %s",
                         throwing_function->name, patch_plan->path);
    return 0;
}

static bool is_usable(const struct trampoline *trampoline) {
    return !trampoline->out_of_range && !trampoline->has_breakpoint_byte;
}

static bool reuse_trampoline(const struct paused_process *process, const struct patch_plan *patch_plan,
                             struct trampoline_addresses layout, struct trampoline *trampoline) {
    for (size_t i = 0; i < process->installed.list.count; i++) {
        const struct installed_file *file = &process->installed.list.items[i];
        if (file->is_image)
            continue;
        layout.address = file->code.start;
        *trampoline = trampoline_build(patch_plan, &layout);
        if (installed_file_equals(file, trampoline->bytes, trampoline->size) &&
            file->code.end >= trampoline_get_range(trampoline).end && is_usable(trampoline))
            return true;
        trampoline_clear(trampoline);
    }
    return false;
}

static int allocate_trampoline(const struct paused_process *process, const struct patch_plan *patch_plan,
                               struct trampoline_addresses layout, address_range_list *reserved,
                               struct trampoline *trampoline, struct error *error) {
    *trampoline = trampoline_build(patch_plan, &layout);
    size_t size = trampoline->size;
    trampoline_clear(trampoline);
    for (int attempt = 0; attempt < PLACEMENT_ATTEMPTS; attempt++) {
        layout.address = memory_find_free_range(process->maps, reserved,
                                                layout.bias + patch_plan->functions.items[0].entry, size);
        if (!layout.address)
            break;
        *trampoline = trampoline_build(patch_plan, &layout);
        if (is_usable(trampoline)) {
            array_push(reserved, trampoline_get_range(trampoline));
            return 0;
        }
        trampoline_clear(trampoline);
        /* A conflict in a higher byte of the jump needs a larger move, so the margin grows. */
        uint64_t margin = MIN_OF((uint64_t)get_page_bytes() << attempt / 3, layout.address);
        array_push(reserved, (struct address_range){layout.address - margin, layout.address + size + margin});
    }
    return error_set(error, -ENOSPC, "no free address range within %d MiB of %s", JUMP_REACH_MIB,
                     patch_plan->path);
}

static int add_trampoline(const struct paused_process *process, const struct hook_file *file,
                          address_range_list *reserved, struct hook_placement *placement,
                          struct error *error) {
    const struct patch_plan *patch_plan = file->patch_plan;
    struct trampoline_addresses layout = runtime_image_get_addresses(&placement->layout);
    layout.bias = file->bias;
    int result = choose_gadget(process, file, &layout, error);
    for (size_t i = 0; i < patch_plan->functions.count && result == 0; i++)
        result = check_function(process, file, &patch_plan->functions.items[i], placement, error);
    if (result < 0 || patch_plan->functions.count == 0)
        return result;

    struct trampoline_slot slot = {.gadget = layout.gadget};
    slot.mapped = reuse_trampoline(process, patch_plan, layout, &slot.trampoline);
    if (!slot.mapped)
        result = allocate_trampoline(process, patch_plan, layout, reserved, &slot.trampoline, error);
    if (result == 0)
        array_push(&placement->trampolines, slot);
    return result;
}

static int choose_image(const struct paused_process *process, unsigned scale,
                        struct hook_placement *placement, struct error *error) {
    for (size_t i = 0; i < process->installed.list.count; i++) {
        const struct installed_file *file = &process->installed.list.items[i];
        if (!file->has_layout || file->layout.scale != scale)
            continue;
        struct installed_memory memory = installed_find_memory(process->maps, &file->layout);
        free(memory.ranges.items);
        /* An image that has its state takes precedence, because it may be the one in use. */
        if (!memory.has_foreign_mapping && !placement->has_state) {
            placement->has_image = true;
            placement->has_state = memory.has_state;
            placement->layout = file->layout;
        }
    }
    if (placement->has_image)
        return 0;
    size_t size = hook_layout_compute(0, scale).end;
    uint64_t image = memory_find_free_range(process->maps, &(address_range_list){0},
                                            memory_get_mmap_top(process->maps), size);
    placement->layout = hook_layout_compute(image, scale);
    return image ? 0 : error_set(error, -ENOSPC, "no free %zu-byte address range for the hook image", size);
}

/* A thread inside a jump's bytes can be relocated, but signal frames are never modified. */
static int check_returns(const struct paused_process *process, const struct hook_placement *placement,
                         struct error *error) {
    for (size_t i = 0; i < placement->trampolines.count; i++) {
        const struct trampoline *trampoline = &placement->trampolines.items[i].trampoline;
        for (size_t j = 0; j < trampoline->detours.count; j++) {
            uint64_t inside = trampoline->detours.items[j].from;
            if (threads_will_return_to(&process->threads, (struct address_range){inside, inside + 1}))
                return error_set(error, -EAGAIN,
                                 "a signal handler will return into the patched prologue at %#" PRIx64,
                                 inside);
        }
    }
    /* A trampoline from another unfreed version may return into bytes that this one overwrites. */
    for (size_t i = 0; i < process->installed.list.count; i++) {
        const struct installed_file *file = &process->installed.list.items[i];
        bool is_current = file->is_image;
        for (size_t j = 0; j < placement->trampolines.count; j++)
            is_current |= placement->trampolines.items[j].trampoline.address == file->code.start;
        if (!is_current && threads_are_executing(&process->threads, file->code))
            return error_set(error, -EAGAIN, "a thread is executing an earlier trampoline at %#" PRIx64,
                             file->code.start);
    }
    return 0;
}

int placement_new(const struct paused_process *process, const struct hook_file *files, size_t file_count,
                  unsigned scale, struct hook_placement **placement, struct error *error) {
    scoped(placement_free) struct hook_placement *created = mem_new(struct hook_placement);
    address_range_list reserved = {0};
    int result = check_stacks(process, error);
    if (result == 0)
        result = choose_image(process, scale, created, error);
    array_push(&reserved, (struct address_range){created->layout.image, created->layout.end});
    for (size_t i = 0; i < file_count && result == 0; i++)
        result = add_trampoline(process, &files[i], &reserved, created, error);
    free(reserved.items);
    if (result == 0)
        result = check_returns(process, created, error);
    if (result == 0)
        *placement = take_ptr(created);
    return result;
}

void placement_free(struct hook_placement *placement) {
    if (!placement)
        return;
    for (size_t i = 0; i < placement->trampolines.count; i++)
        trampoline_clear(&placement->trampolines.items[i].trampoline);
    free(placement->trampolines.items);
    free(placement->breakpoints.items);
    free(placement);
}

bool placement_has_patch(const struct hook_placement *placement, const struct patch *patch) {
    for (size_t i = 0; i < placement->trampolines.count; i++) {
        const struct trampoline *trampoline = &placement->trampolines.items[i].trampoline;
        for (size_t j = 0; j < trampoline->patches.count; j++)
            if (memcmp(&trampoline->patches.items[j], patch, sizeof(*patch)) == 0)
                return true;
    }
    return false;
}
