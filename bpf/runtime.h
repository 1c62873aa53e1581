/* Sends the frames of the process's language runtime, if it has one. */
#pragma once

#include "runtime_python.h"
#include "runtime_ruby.h"
#include "runtime_v8.h"

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 16384);
    __type(key, __u32);
    __type(value, struct runtime_layout);
} runtimes SEC(".maps");

/* Sends the interpreter frames that belong to the stack in thread->event. */
__noinline int send_runtime_frames(struct thread_state *thread) {
    if (!thread)
        return 0;
    struct runtime_scratch *walk = &thread->runtime;
    __u32 instance =
        thread->event.header.instance; /* Linux 6.1 rejects a key in a global function's argument */
    const struct runtime_layout *runtime = bpf_map_lookup_elem(&runtimes, &instance);
    walk->urgent =
        runtime && runtime->urgency >
                       (thread->event.header.flags & EVENT_FROM_HOOK ? URGENT_UNDER_PROBES : URGENT_NEVER);
    if (!runtime)
        return 0;
    walk->event.header = thread->event.header;
    walk->event.header.type = EVENT_RUNTIME;
    walk->event.header.flags = RECORD_FIRST_FRAMES;
    walk->event.count = 0;
    walk->frame = thread->event.registers[REGISTER_FP];
    walk->stack_pointer = thread->event.registers[REGISTER_SP];
    walk->last_frame = 0;
    if (runtime->walk == WALK_PYTHON && find_python_frame(walk, &runtime->python))
        for (int i = 0; i < MAX_INTERPRETED_FRAMES && step_python_frame(walk, runtime); i++)
            ;
    else if (runtime->walk == WALK_RUBY && find_ruby_frame(walk, &runtime->ruby))
        for (int i = 0; i < MAX_INTERPRETED_FRAMES && step_ruby_frame(walk, &runtime->ruby); i++)
            ;
    else if (runtime->walk == WALK_V8)
        for (int i = 0; i < MAX_INTERPRETED_FRAMES && step_v8_frame(walk, &runtime->v8); i++)
            ;
    flush_frames(walk);
    return 0;
}

static __always_inline __u64 get_stack_wakeup(const struct thread_state *thread) {
    if (!thread->runtime.urgent || !reader_asleep)
        return get_batched_wakeup();
    reader_asleep = 0;
    return BPF_RB_FORCE_WAKEUP;
}
