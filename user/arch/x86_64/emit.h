/* Emits x86-64 machine code for a known base address. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

struct emitter {
    uint64_t base;
    ARRAY(uint8_t) bytes;
    bool out_of_range; /* some 32-bit displacement did not fit */
};

void emitter_clear(struct emitter *code);

#define auto_emitter __attribute__((cleanup(emitter_clear)))

uint64_t emit_get_address(const struct emitter *code);
/* Returns the address of the first emitted byte. */
uint64_t emit_data(struct emitter *code, const void *bytes, size_t size);
uint64_t emit_u64(struct emitter *code, uint64_t value);
void emit_u32(struct emitter *code, uint32_t value);
/* Emits the 32-bit displacement to target; trailing is the instruction's size after this field. */
void emit_relative(struct emitter *code, uint64_t target, size_t trailing);
/* Pads with int3. */
void emit_align(struct emitter *code, size_t alignment);
/* Replaces what was emitted at the address. */
void emit_overwrite(struct emitter *code, uint64_t address, const void *bytes, size_t size);

#define emit_instruction(code, ...)                                                                          \
    emit_data(code, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))
/* An instruction that ends in a branch displacement or a RIP-relative operand. */
#define emit_with_target(code, target, ...)                                                                  \
    (emit_instruction(code, __VA_ARGS__), emit_relative(code, target, 0))
/* An instruction that ends in a 32-bit immediate. */
#define emit_with_imm32(code, value, ...) (emit_instruction(code, __VA_ARGS__), emit_u32(code, value))
