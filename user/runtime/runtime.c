#include "runtime/runtime.h"

#include <elf.h>
#include <errno.h>

#include "base/clock.h"
#include "base/hash.h"
#include "runtime/frame_cache.h"
#include "runtime/interpreted.h"
#include "runtime/target.h"

constexpr int MAX_THREAD_NAMES = 10000;

/* Returns whether the word at address equals `from`; if so, and `to` is nonzero, writes `to`. */
static bool compare_and_write(const struct runtime *runtime, uint64_t address, uint64_t from, uint64_t to) {
    bool matches = target_read_word(runtime, address) == from;
    if (matches && to)
        (void)!pwrite(runtime->memory_fd, &to, sizeof(to), (off_t)address);
    return matches;
}

/* Returns whether there is anything to change. */
static bool apply_redirections(struct runtime_mapping mapping, pid_t pid, bool enable, bool write) {
    const struct build *build = mapping.module ? build_from_module(mapping.module) : nullptr;
    if (!build || !build->redirections.count)
        return false;
    auto_close int fd = target_open_memory(pid);
    const struct runtime runtime = {.memory_fd = fd};
    bool needed = false;
    for (size_t i = 0; i < build->redirections.count; i++) {
        const struct redirection *entry = &build->redirections.items[i];
        uint64_t from = enable ? entry->original : entry->alias;
        uint64_t to = enable ? entry->alias : entry->original;
        /* The loader may not have filled in the slot yet. */
        needed |= compare_and_write(&runtime, mapping.bias + entry->origin, from, write ? to : 0);
        needed |= compare_and_write(&runtime, mapping.bias + entry->slot, mapping.bias + from,
                                    write ? mapping.bias + to : 0);
    }
    return needed;
}

bool runtime_needs_redirect(struct runtime_mapping mapping, pid_t pid, bool enable) {
    return apply_redirections(mapping, pid, enable, false);
}

/*
 * Points the trampoline's slot at its function. The slot's relocation becomes type 0, which does nothing, in
 * case the loader has not run yet. Neither is restored: a paused thread may be about to enter the trampoline.
 */
static int enable_trampoline(struct runtime_mapping mapping, pid_t pid) {
    const struct alias_trampoline *trampoline = &build_from_module(mapping.module)->trampoline;
    if (!trampoline->function)
        return 0;
    auto_close int fd = target_open_memory(pid);
    const uint64_t info = 0, function = mapping.bias + trampoline->function;
    uint64_t info_address = mapping.bias + trampoline->relocation + offsetof(Elf64_Rela, r_info);
    bool is_written =
        pwrite(fd, &info, sizeof(info), (off_t)info_address) == sizeof(info) &&
        pwrite(fd, &function, sizeof(function), (off_t)(mapping.bias + trampoline->slot)) == sizeof(function);
    return is_written ? 0 : -EIO;
}

int runtime_set_redirect(struct runtime_mapping mapping, pid_t pid, bool enable) {
    int status = enable && mapping.module ? enable_trampoline(mapping, pid) : 0;
    if (status == 0)
        (void)apply_redirections(mapping, pid, enable, true);
    return status;
}

struct runtime *runtime_new(struct modules *modules, struct runtime_mapping mapping, pid_t pid,
                            uint32_t instance, runtime_layout_publisher *publish, void *context) {
    struct build *build = build_from_module(mapping.module);
    if (!build->supported)
        return nullptr;
    module_ref(mapping.module);
    struct runtime *runtime = mem_new(struct runtime);
    *runtime = (struct runtime){
        .build = build,
        .bias = mapping.bias,
        .instance = instance,
        .memory_fd = target_open_memory(pid),
        .publish = publish,
        .publish_context = context,
        .positions = modules_get_positions(modules),
        .layout.salt = hash_word(clock_now_ns()),
    };
    build->ops->open(runtime);
    runtime->publish(runtime->publish_context, runtime->instance, &runtime->layout);
    return runtime;
}

static void clear_thread_names(struct runtime *runtime) {
    char *name;
    idmap_foreach (&runtime->thread_names, name)
        free(name);
    idmap_clear(&runtime->thread_names);
}

void runtime_free(struct runtime *runtime) {
    if (!runtime)
        return;
    runtime->publish(runtime->publish_context, runtime->instance, nullptr);
    if (runtime->build->ops->close)
        runtime->build->ops->close(runtime);
    interpreted_clear(runtime);
    frame_cache_clear(runtime);
    clear_thread_names(runtime);
    close_scoped(&runtime->memory_fd);
    module_unref(runtime->build->module);
    free(runtime);
}

void runtime_apply_event(struct runtime *runtime, const struct event_header *event) {
    if (!runtime)
        return;
    uint64_t salt = runtime->layout.salt;
    if (event->flags <= RECORD_MORE_FRAMES)
        interpreted_add_frames(runtime, (const struct frames_event *)event);
    else
        runtime->build->ops->add_object(runtime, (const struct object_event *)event);
    if (runtime->layout.salt != salt)
        runtime->publish(runtime->publish_context, runtime->instance, &runtime->layout);
}

static bool step_generated(void *context, struct stack_walk *walk) {
    struct runtime *runtime = context;
    return runtime->build->ops->unwind_frame(runtime, walk);
}

size_t runtime_unwind(struct runtime *runtime, const struct event_header *event, struct space *space,
                      const struct stack_copy *copy, uint64_t *locations, bool *complete) {
    if (!runtime)
        return space_unwind(space, copy, locations, complete);
    struct stack_copy extended = *copy;
    extended.step_generated = runtime->build->ops->unwind_frame ? step_generated : nullptr;
    extended.context = runtime;
    runtime->event = event;
    size_t count = space_unwind(space, &extended, locations, complete);
    return interpreted_merge_frames(runtime, locations, count, complete);
}

const char *runtime_get_thread_name(struct runtime *runtime, const struct stack_event *event) {
    const size_t max_length = sizeof(event->comm) - 1;
    if (!runtime || !runtime->build->ops->complete_thread_name ||
        strnlen(event->comm, max_length) < max_length)
        return event->comm;
    char *name = idmap_get(&runtime->thread_names, (uint64_t)event->header.tid);
    if (name && memcmp(name, event->comm, max_length) == 0)
        return name;
    if (!name && runtime->thread_names.count == MAX_THREAD_NAMES)
        clear_thread_names(runtime);
    name = name ? name : mem_alloc(RUNTIME_THREAD_NAME_SIZE, 1);
    (void)snprintf(name, max_length + 1, "%.*s", (int)max_length, event->comm);
    runtime->build->ops->complete_thread_name(runtime, event->registers[REGISTER_SP], name);
    idmap_put(&runtime->thread_names, (uint64_t)event->header.tid, name);
    return name;
}

bool runtime_has_chains(const struct runtime *runtime) {
    return runtime && runtime->build->ops->find_chain;
}

bool runtime_find_chain(const struct runtime *runtime, uint64_t thread_pointer, struct found_chain *found) {
    return runtime_has_chains(runtime) && runtime->build->ops->find_chain(runtime, thread_pointer, found);
}
