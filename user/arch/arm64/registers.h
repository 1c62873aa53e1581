/* The constants of arch/registers.h for arm64. The other names are private to this directory. */
#pragma once

enum arm64_register {
    REGISTER_SYSCALL = 8,
    REGISTER_X16 = 16,
    REGISTER_X17,
    REGISTER_FIRST_SAVED = 19,
    REGISTER_FP = 29,
    REGISTER_RETURN,
    REGISTER_SP,
    REGISTER_IP,
    REGISTER_COUNT,
    REGISTER_ZERO = REGISTER_SP /* register 31 is sp or xzr, depending on the instruction */
};

#define ALL_REGISTERS ((1ULL << REGISTER_COUNT) - 1)

enum {
    CALLEE_SAVED_REGISTERS = (1 << REGISTER_RETURN) - (1 << REGISTER_FIRST_SAVED),
    CALL_PUSH_BYTES = 0,
    RED_ZONE_BYTES = 8, /* Go keeps a frame pointer there */
    MIN_PAGE_BYTES = 4096,
    MAX_PAGE_BYTES = 65536,
    CACHE_LINE_BYTES = 64,
    USER_ADDRESS_BITS = 48,
    TLS_BELOW_THREAD_POINTER = 0,
    TLS_VECTOR_OFFSET = 0,
    THREAD_DESCRIPTOR_BYTES = 4096,
    HOTSPOT_BYTECODE_WORD = 9,
    INSTRUCTION_BYTES = 4,
    MAX_INSTRUCTION_BYTES = 5 * INSTRUCTION_BYTES, /* a PLT stub counts as one instruction */
    ELF_MACHINE = 183,
    BREAKPOINT_BYTES = INSTRUCTION_BYTES,
    HOOK_PROBE_FRAME_BYTES = 64,
    JUMP_BYTES = INSTRUCTION_BYTES,
    JUMP_REACH_MIB = 128,
    STUB_BYTES = 224,
    SIGNAL_CONTEXT_WORDS = 5,
    OTHER_SCRATCH_REGISTERS = 10
};

#define ARCH_INJECTED_HEADER "arch/arm64/injected.h"
#define BREAKPOINT_INSTRUCTION 0xd42000a0U /* brk #5 */

#define HOTSPOT_CALL_PUSH 0xa9bf27ffU /* stp xzr, x9, [sp, #-16]! */
/* Linux enables Top Byte Ignore for user addresses, including code addresses. */
#define CODE_ADDRESS_TAG (1ULL << 56)
