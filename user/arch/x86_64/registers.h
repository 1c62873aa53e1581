/* The registers of x86-64, by DWARF number. */
#pragma once

enum x86_64_register {
    REGISTER_RAX,
    REGISTER_RDX,
    REGISTER_RCX,
    REGISTER_RBX,
    REGISTER_RSI,
    REGISTER_RDI,
    REGISTER_FP,
    REGISTER_SP,
    REGISTER_R8,
    REGISTER_R9,
    REGISTER_R10,
    REGISTER_R11,
    REGISTER_R12,
    REGISTER_R13,
    REGISTER_R14,
    REGISTER_R15,
    REGISTER_IP,
    REGISTER_COUNT
};

enum {
    ALL_REGISTERS = (1 << REGISTER_COUNT) - 1,
    CALLEE_SAVED_REGISTERS = 1 << REGISTER_RBX | 1 << REGISTER_FP | 0xf << REGISTER_R12,
    /* A function may keep data this far below its stack pointer. */
    RED_ZONE_BYTES = 128,
    PAGE_BYTES = 4096,
    CACHE_LINE_BYTES = 64
};
