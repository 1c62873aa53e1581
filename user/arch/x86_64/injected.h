#pragma once

static inline uint64_t read_thread_pointer(void) {
    uint64_t pointer;
    __asm__("rdfsbase %0" : "=r"(pointer));
    return pointer;
}

static inline void relax_processor(void) {
    __asm__ volatile("pause");
}

static inline bool is_probe_unset(const volatile uint32_t *probe) {
    return *(const volatile uint8_t *)probe == 0x90;
}

static inline bool is_tail_call(const struct call_state *state) {
    uint64_t returns_to = state->outer.continuation.gadget;
    return state->outer.mark.gadget == returns_to && state->outer.mark.word == compute_wrap_mark(returns_to);
}
