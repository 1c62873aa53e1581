#pragma once

/* Return addresses of the calls that entry.S makes. */
extern const char hook_marked[] __attribute__((visibility("hidden")));
extern const char hook_returned[] __attribute__((visibility("hidden")));

static inline uint64_t read_thread_pointer(void) {
    uint64_t pointer;
    __asm__("mrs %0, tpidr_el0" : "=r"(pointer));
    return pointer;
}

static inline void relax_processor(void) {
    __asm__ volatile("isb");
}

static inline bool is_probe_unset(const volatile uint32_t *probe) {
    return *probe != BREAKPOINT_INSTRUCTION;
}

/* Only a hook makes a function return to these addresses, so the link register is the marker. */
static inline bool is_tail_call(const struct call_state *state) {
    uint64_t returns_to = state->outer.continuation.gadget;
    return returns_to == (uint64_t)hook_marked || returns_to == (uint64_t)hook_returned ||
           returns_to == ((const struct hooked_function *)state->frame.function.word)->gadget;
}
