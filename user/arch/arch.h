/*
 * Architecture-independent interface. A port is one directory that implements these headers: arch.h and
 * registers.h for all code, frames.h for unwinding, decode.h and calibration_target.h for probes, and patch.h
 * and thread.h for inline hooks and ptrace.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#include "arch/registers.h"

static inline size_t get_page_bytes(void) {
    return MIN_PAGE_BYTES == MAX_PAGE_BYTES ? MIN_PAGE_BYTES : (size_t)getpagesize();
}

static inline uint64_t round_up_to_pages(uint64_t bytes) {
    return (bytes + get_page_bytes() - 1) & -(uint64_t)get_page_bytes();
}

/* Removes any pointer authentication code from a saved return address. */
static inline uint64_t strip_return_address(uint64_t saved) {
    return CALL_PUSH_BYTES ? saved : saved & ((1ULL << USER_ADDRESS_BITS) - 1);
}

/* Returns the register of the C call argument with this 0-based index. */
[[nodiscard]] int get_argument_register(unsigned index);
/* Whether a program can read its thread pointer with no system call, and no risk of a fault. */
bool thread_pointer_is_readable(void);

constexpr int REGISTERS_OTHER_WORDS = 2048; /* enough for every vector and tile register */

/* The complete register state of a stopped thread. */
struct registers {
    uint64_t frame[REGISTER_COUNT];
    uint64_t thread_pointer;
    long call;    /* the current system call number, or negative */
    bool exiting; /* the thread is in exit_group */
    size_t other_count;
    uint64_t others[REGISTERS_OTHER_WORDS]; /* all other registers that can hold a program's value */
};

/*
 * Adds a register set, as ptrace or a core file's note of this type gives it; of NT_PRSTATUS, only pr_reg.
 * Unknown types are ignored. other_count must start at 0.
 */
void registers_add_set(struct registers *registers, unsigned type, const void *set, size_t size);
