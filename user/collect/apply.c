/* Applies each event to the images and the allocation tracker. */
#include "collect/collector_private.h"

#include <string.h>
#include <sys/sysmacros.h>

#include "backend/nesting.h"
#include "symbols/location.h"

/* Returns a copy of the read-only stack with uretprobe trampolines replaced, or nullptr if it has none. */
static uint8_t *restore_return_addresses(const struct stack_event *event, const uint8_t *bytes) {
    if (event->hijacked_count == 0)
        return nullptr;
    uint8_t *copy = memcpy(mem_alloc(event->stack_size + sizeof(uint64_t), 1), bytes, event->stack_size);
    /* A function may save the link register anywhere between its entry SP and that of its callee. */
    for (size_t i = 0, offset = 0; i < event->hijacked_count; i++) {
        const struct hijacked_return *call = &event->hijacked[i];
        for (offset = CALL_PUSH_BYTES ? call->offset : offset; offset < call->offset + CALL_PUSH_BYTES;
             offset += sizeof(uint64_t)) {
            uint64_t word;
            memcpy(&word, copy + offset, sizeof(word));
            if (strip_return_address(word) == event->trampoline)
                memcpy(copy + offset, &call->address, sizeof(word));
        }
    }
    return copy;
}

static void unwind_stack_prefix(const struct image *image, const struct stack_event *event, uint32_t size,
                                struct event_stack *stack) {
    const uint8_t *bytes = (const uint8_t *)(event + 1) + event->stack_offset;
    auto_free uint8_t *restored = restore_return_addresses(event, bytes);
    const struct stack_copy copy = {
        .registers = (const uint64_t *)event->registers,
        .exact_ip = event->header.type != EVENT_ALLOCATE,
        .bytes = restored ? restored : bytes,
        .size = MIN_OF(event->stack_size, size),
        .missing_pages = event->missing_pages,
    };
    stack->count = runtime_unwind(image->runtime, &event->header, image->space, &copy, stack->locations + 1,
                                  &stack->complete);
    stack->count = image_remove_hidden_frames(image, stack->locations + 1, stack->count);
}

static void unwind_event_stack(const struct image *image, const struct stack_event *event,
                               struct event_stack *stack) {
    unwind_stack_prefix(image, event, UINT32_MAX, stack);
}

/* Whether the tracer's code in the process caused this mapping or fault. */
static bool is_from_tracer(const struct image *image, const struct stack_event *event) {
    return image_is_hidden_address(image, event->address) ||
           image_is_hidden_address(image, event->registers[STACK_REGISTERS - 1]);
}

static void record_event(struct image *image, const struct stack_event *event, enum site_kind kind,
                         const struct event_stack *stack) {
    size_t first = kind == KIND_HEAP ? 0 : 1;
    (void)allocations_add(image->allocations,
                          &(struct allocation){
                              .kind = kind,
                              .address = event->address,
                              .size = event->size,
                              .time_ns = event->header.time_ns,
                              .tid = event->header.tid,
                              .thread_name = runtime_get_thread_name(image->runtime, event),
                              .locations = stack->locations + first,
                              .location_count = stack->count + 1 - first,
                              .stack_complete = stack->complete,
                          });
}

/* Reports each allocator on first use, since a process may exit before its mappings are inspected. */
static void report_allocator(struct images *images, struct image *image, const struct event_header *header,
                             uint32_t module) {
    for (size_t i = 0; i < image->allocator_modules.count; i++)
        if (image->allocator_modules.items[i] == module)
            return;
    array_push(&image->allocator_modules, module);
    images_post_event(images, (struct process_event){*header, .module = module});
}

static bool record_allocation(void *context, struct image *image, const struct stack_event *event,
                              struct allocator_function_id function, struct event_stack *stack) {
    struct images *images = context;
    unwind_event_stack(image, event, stack);
    if (nesting_is_nested_call(images->options.plans, stack->locations + 1, stack->count))
        return false;

    const struct plan *plan = plan_cache_peek(images->options.plans, function.module);
    if (!plan || function.index >= plan->functions.count)
        return false;
    report_allocator(images, image, &event->header, function.module);
    stack->locations[0] =
        location_make(function.module, plan->functions.items[function.index].entry) | LOCATION_EXACT;
    /* After the new-handler has run, operator new's call to malloc is not recognisable as nested. */
    if (function.may_throw && image->last_address == event->address && image->last_tid == event->header.tid)
        allocations_retract_block(image->allocations, event->address);
    record_event(image, event, KIND_HEAP, stack);
    image->last_address = event->address;
    image->last_tid = event->header.tid;
    return true;
}

static bool is_program_mapping(struct images *images, const struct stack_event *event,
                               const struct event_stack *stack) {
    const struct mapping_caller caller = {stack->locations + 1, stack->count, stack->complete,
                                          (event->header.flags & EVENT_IN_ALLOCATOR) != 0};
    return nesting_is_program_mapping(images->options.plans, &caller);
}

static bool is_short_stack_sufficient(struct images *images, const struct image *image,
                                      const struct stack_event *event) {
    struct event_stack stack;
    unwind_stack_prefix(image, event, SHORT_STACK_BYTES, &stack);
    return !is_program_mapping(images, event, &stack);
}

/* If the program later maps memory with the same IP and SP, a few of its stacks are truncated. */
static void update_mapping_call(struct images *images, const struct image *image,
                                const struct stack_event *event, bool is_from_program) {
    constexpr int REPEAT_THRESHOLD = 100;
    uint64_t key = mapping_call_get_key(event->header.instance, event->registers[REGISTER_IP],
                                        event->registers[REGISTER_SP]);
    size_t slot = key % MAPPING_CALL_SLOTS;
    struct mapping_call *call = &images->mapping_calls[slot];
    if (call->key != key)
        *call = (struct mapping_call){key, 0};
    if (is_from_program)
        call->repeats = UINT32_MAX;
    call->repeats += call->repeats <= REPEAT_THRESHOLD;
    if (call->repeats == REPEAT_THRESHOLD && is_short_stack_sufficient(images, image, event))
        event_source_set_short_stack_call(images->options.source, slot, key);
    else if (is_from_program && event->header.flags & EVENT_SHORT_STACK)
        event_source_set_short_stack_call(images->options.source, slot, 0);
}

static void apply_mapping(struct images *images, struct image *image, const struct stack_event *event) {
    enum site_kind kind = event->header.flags & EVENT_SHARED ? KIND_SHARED : KIND_MMAP;
    if (event->header.type == EVENT_REMAP && !(event->header.flags & (EVENT_ANONYMOUS | EVENT_SHARED)))
        kind = allocations_get_mapping_kind(image->allocations, event->origin);
    if (kind == KIND_COUNT)
        return;
    struct event_stack stack;
    unwind_event_stack(image, event, &stack);
    bool is_from_program = is_program_mapping(images, event, &stack);
    update_mapping_call(images, image, event, is_from_program);
    if (is_from_program)
        record_event(image, event, kind, &stack);
    else
        allocations_unmap_range(image->allocations, event->address, event->address + event->size,
                                event->header.time_ns);
}

static void apply_growth(struct image *image, const struct stack_event *event) {
    struct event_stack stack;
    unwind_event_stack(image, event, &stack);
    record_event(image, event, event->header.type == EVENT_GROW ? KIND_VM : KIND_FAULTS, &stack);
}

static void apply_range(struct images *images, struct image *image, const struct range_event *event) {
    if (event->header.type == EVENT_UNMAP) {
        /* start_ns is 0 for a call that was in progress at attach time. */
        allocations_unmap_range(image->allocations, event->address, event->other,
                                event->start_ns ? event->start_ns : UINT64_MAX);
        space_unmap(image->space, event->address, event->other);
        image_invalidate_code(image, event->address, event->other);
        return;
    }
    if (event->header.type == EVENT_MOVE) {
        if (image->last_address == event->address)
            image->last_address = 0;
        allocations_move_block(image->allocations, event->address, event->other);
    } else {
        image_release_block(image, event->address);
        event_source_count_release(images->options.source, image);
    }
}

/* event->path holds the components in reverse order. */
static void join_path(const struct code_event *event, char path[sizeof(event->path) + 1]) {
    size_t end = MIN_OF(event->path_length, sizeof(event->path));
    path[end] = '\0';
    for (const char *name = event->path; end > 0;) {
        size_t length = strnlen(name, end - 1);
        end -= length + 1;
        path[end] = '/';
        memcpy(path + end + 1, name, length);
        name += length + 1;
    }
}

static void apply_code(struct images *images, struct image *image, const struct code_event *event) {
    constexpr int KERNEL_MINOR_BITS = 20;
    char path[sizeof(event->path) + 1];
    join_path(event, path);
    image_invalidate_code(image, event->start, event->end);
    space_map(image->space, &(struct mapping){
                                .start = event->start,
                                .end = event->end,
                                .offset = event->offset,
                                .device = makedev(event->device >> KERNEL_MINOR_BITS,
                                                  event->device & ((1U << KERNEL_MINOR_BITS) - 1)),
                                .inode = event->inode,
                                .generation = event->generation,
                                .readable = true,
                                .executable = true,
                                .mapped_ns = event->header.time_ns,
                                .path = path,
                            });
    if (event->inode && !image_is_hidden_address(image, event->start))
        images_post_event(images, (struct process_event){.header = event->header});
}

static void apply_fork_or_exec(struct images *images, const struct task_event *task,
                               struct process_event *event) {
    const struct event_header *header = &task->header;
    bool forked = header->type == EVENT_FORK;
    bool shares_address_space = header->flags & EVENT_SHARES_ADDRESS_SPACE;
    struct image *previous =
        idmap_get(&images->running, forked && shares_address_space ? header->instance : task->previous);
    event->previous = previous ? allocations_get_instance(previous->allocations) : 0;
    if (!idmap_get(&images->running, header->instance) && !(forked && shares_address_space)) {
        struct space *space = forked && previous ? space_fork(previous->space, header->pid)
                                                 : space_new(images->options.modules, header->pid);
        struct image *image = image_open(images, header->instance, header->pid, space, header->time_ns);
        event->opened = allocations_get_instance(image->allocations);
        if (previous)
            image->checked = previous->checked;
        for (size_t i = 0; forked && previous && i < previous->hidden_ranges.count; i++)
            array_push(&image->hidden_ranges, previous->hidden_ranges.items[i]);
    }
    if (!forked && previous && !shares_address_space)
        event->evicted = image_close(images, previous, STATE_EXECED, header->time_ns);
}

static void apply_task(struct images *images, struct image *image, const struct task_event *task) {
    const struct event_header *header = &task->header;
    struct process_event event = {.header = *header};
    memcpy(event.comm, task->comm, sizeof(event.comm) - 1);
    if (header->type == EVENT_FORK || header->type == EVENT_EXEC) {
        apply_fork_or_exec(images, task, &event);
    } else if (image && header->type == EVENT_THREAD_EXIT) {
        allocations_set_thread_name(image->allocations, header->tid, event.comm);
        image_end_thread(image, header->tid, event.comm);
        /* In a group exit, post only the main thread's event, whose name is the process name. */
        if (header->flags & EVENT_GROUP_EXIT && header->tid != image->pid)
            return;
    } else if (image && header->type == EVENT_EXIT && !(header->flags & EVENT_SHARES_ADDRESS_SPACE)) {
        event.evicted = image_close(images, image, STATE_EXITED, header->time_ns);
    }
    images_post_event(images, event);
}

void apply_event(void *context, const struct event_header *event) {
    struct images *images = context;
    struct image *image = idmap_get(&images->running, event->instance);
    if (event->instance == CALIBRATION_INSTANCE)
        return;
    if (event->type >= EVENT_FORK) {
        apply_task(images, image, (const struct task_event *)event);
        return;
    }
    if (!image)
        return;
    switch (event->type) {
    case EVENT_ALLOCATE:
        if (!image->frozen)
            event_source_decode_allocation(images->options.source, image, (const struct stack_event *)event,
                                           record_allocation, images);
        break;
    case EVENT_MAP:
    case EVENT_REMAP:
        if (!is_from_tracer(image, (const struct stack_event *)event))
            apply_mapping(images, image, (const struct stack_event *)event);
        break;
    case EVENT_GROW:
    case EVENT_FAULT:
        if (!is_from_tracer(image, (const struct stack_event *)event))
            apply_growth(image, (const struct stack_event *)event);
        break;
    case EVENT_RUNTIME:
        runtime_apply_event(image->runtime, event);
        break;
    case EVENT_CODE:
        apply_code(images, image, (const struct code_event *)event);
        break;
    default:
        apply_range(images, image, (const struct range_event *)event);
    }
}
