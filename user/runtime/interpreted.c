#include "runtime/interpreted.h"

#include <string.h>

#include "symbols/location.h"

/* A thread's native stack follows its interpreter frames immediately, unless the ring was full. */
constexpr int MAX_PENDING_STACKS = 256;

struct interpreted_stack {
    int32_t tid; /* 0 once it has been used */
    uint64_t time_ns;
    size_t count;
    struct interpreted_frame frames[MAX_INTERPRETED_FRAMES]; /* the merge turns each code into a location */
};

void interpreted_clear(struct runtime *runtime) {
    for (size_t i = 0; i < runtime->pending_stacks.count; i++)
        free(runtime->pending_stacks.items[i]);
    free(runtime->pending_stacks.items);
}

static struct interpreted_stack *find_stack(const struct runtime *runtime, const struct event_header *event) {
    for (size_t i = 0; i < runtime->pending_stacks.count; i++)
        if (runtime->pending_stacks.items[i]->tid == event->tid &&
            runtime->pending_stacks.items[i]->time_ns == event->time_ns)
            return runtime->pending_stacks.items[i];
    return nullptr;
}

static struct interpreted_stack *acquire_stack(struct runtime *runtime) {
    struct interpreted_stack *oldest = nullptr;
    for (size_t i = 0; i < runtime->pending_stacks.count; i++) {
        if (!runtime->pending_stacks.items[i]->tid)
            return runtime->pending_stacks.items[i];
        if (!oldest || runtime->pending_stacks.items[i]->time_ns < oldest->time_ns)
            oldest = runtime->pending_stacks.items[i];
    }
    if (oldest && runtime->pending_stacks.count == MAX_PENDING_STACKS)
        return oldest;
    array_push(&runtime->pending_stacks, mem_new(struct interpreted_stack));
    return runtime->pending_stacks.items[runtime->pending_stacks.count - 1];
}

void interpreted_add_frames(struct runtime *runtime, const struct frames_event *event) {
    bool first = event->header.flags == RECORD_FIRST_FRAMES;
    struct interpreted_stack *stack = first ? acquire_stack(runtime) : find_stack(runtime, &event->header);
    if (!stack)
        return;
    if (first) {
        stack->tid = event->header.tid;
        stack->time_ns = event->header.time_ns;
        stack->count = 0;
    }
    size_t count = MIN_OF(event->count, MAX_INTERPRETED_FRAMES - stack->count);
    memcpy(stack->frames + stack->count, event->frames, count * sizeof(*event->frames));
    stack->count += count;
}

uint64_t interpreted_find_code(const struct runtime *runtime, uint32_t position) {
    const struct interpreted_stack *stack = find_stack(runtime, runtime->event);
    for (size_t i = 0; stack && i < stack->count; i++)
        if (stack->frames[i].position == position)
            return stack->frames[i].code;
    return 0;
}

bool runtime_is_interpreter_loop(const struct runtime *runtime, uint64_t location) {
    return runtime && location_get_module(location) == module_get_id(runtime->build->module) &&
           build_is_in_loop(runtime->build, location_get_offset(location) - !(location & LOCATION_EXACT));
}

size_t interpreted_merge_frames(struct runtime *runtime, uint64_t *locations, size_t count, bool *complete) {
    struct interpreted_stack *stack = find_stack(runtime, runtime->event);
    if (!stack)
        return count;
    stack->tid = 0;
    if (!runtime->build->ops->locate_frame)
        return count;
    for (struct interpreted_frame *frame = stack->frames; frame < stack->frames + stack->count; frame++)
        if (frame->code)
            frame->code = runtime->build->ops->locate_frame(runtime, frame);
    /* Remaining frames go at the outermost loop frame, or at the end of a truncated stack. */
    size_t last = count - 1;
    for (size_t i = 0; *complete && i < count; i++)
        last = runtime_is_interpreter_loop(runtime, locations[i]) ? i : last;

    uint64_t native[STACK_MAX_FRAMES];
    memcpy(native, locations, count * sizeof(*native));
    struct stack_walk merged = {.locations = locations};
    const struct interpreted_frame *frame = stack->frames;
    const struct interpreted_frame *end = frame + stack->count;
    for (size_t i = 0; i < count; i++) {
        bool running = runtime_is_interpreter_loop(runtime, native[i]) && frame < end;
        if (!running)
            stack_walk_add_location(&merged, native[i]);
        for (; frame < end && (running || i == last); frame++) {
            if (frame->code)
                stack_walk_add_location(&merged, frame->code);
            running = !frame->is_entry;
        }
    }
    *complete &= merged.count < STACK_MAX_FRAMES && stack->count < MAX_INTERPRETED_FRAMES;
    return MAX_OF(merged.count, 1);
}
