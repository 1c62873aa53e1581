/* Instruction decoding for probe planning. Each architecture has its own implementation. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "arch/registers.h"
#include "settings.h"

enum flow {
    FLOW_NEXT,
    FLOW_BRANCH,        /* to target, or to the next instruction */
    FLOW_JUMP,          /* to target */
    FLOW_JUMP_VIA_SLOT, /* to the address that is stored at target */
    FLOW_JUMP_UNKNOWN,
    FLOW_CALL, /* to target, or 0 if that is unknown */
    FLOW_RETURN,
    FLOW_TRAP,
};

struct instruction {
    uint8_t length;
    enum flow flow;
    uint64_t target;
    bool emulated;        /* a uprobe on it costs one trap, not two */
    bool unprobeable;     /* the kernel rejects a uprobe on it */
    uint8_t probe_offset; /* offset for a uprobe, past any no-op prefixes */
    bool landing_pad;     /* does nothing, and starts a function or a stub */
    bool nop;
    uint64_t constant;          /* the address of a PC-relative operand, else the immediate, else 0 */
    bool opaque;                /* may change memory or the stack pointer */
    uint8_t written;            /* a mask of the registers that it changes, numbered as in a probe's cookie */
    uint8_t copy_from, copy_to; /* probe register numbers for a register-to-register move; otherwise 0 */
};

bool decode_instruction(const uint8_t *bytes, size_t size, uint64_t address, struct instruction *instruction);
/*
 * Returns the target if bytes start a direct call or long jump, otherwise 0. Fast enough to try at every byte
 * of a file, so instruction boundaries need not be known.
 */
uint64_t decode_direct_target(const uint8_t *bytes, size_t size, uint64_t address);

/*
 * Searches code that starts at address for a trampoline that the program never executes: instructions that
 * jump to the address in a GOT slot and preserve the arguments and the stack. Returns its address and sets
 * *slot, or returns 0.
 */
uint64_t decode_find_unused_trampoline(const uint8_t *bytes, size_t size, uint64_t address, uint64_t *slot);
