/* A64 code emitter. */
#pragma once

#include "arch/arm64/encoding.h"
#include "base/memory.h"

struct emitter {
    uint64_t base; /* run-time address of the first word */
    ARRAY(uint32_t) words;
    bool out_of_range; /* a displacement did not fit its instruction */
};

static inline uint64_t emit_get_address(const struct emitter *code) {
    return code->base + code->words.count * INSTRUCTION_BYTES;
}

/* Each returns the address of the emitted data. */
uint64_t emit_instruction(struct emitter *code, uint32_t word);
/* size must be a multiple of INSTRUCTION_BYTES. */
uint64_t emit_data(struct emitter *code, const void *data, size_t size);
uint64_t emit_u64(struct emitter *code, uint64_t value);
/* Emits word (a branch, literal load or word-aligned adr) with its displacement set to target. */
uint64_t emit_with_target(struct emitter *code, uint32_t word, uint64_t target);

void emit_align(struct emitter *code, size_t bytes);
void emit_overwrite(struct emitter *code, uint64_t address, const void *data, size_t size);
/* Points the branch or literal load that was emitted at address to target. */
void emit_retarget(struct emitter *code, uint64_t address, uint64_t target);

/* Truncates a displacement that does not fit. */
static inline uint32_t encode_target(uint32_t word, uint64_t address, uint64_t target) {
    struct bit_range distance = get_displacement_bits(word);
    uint32_t mask = ((1U << distance.count) - 1) << distance.low;
    return (word & ~mask) | ((uint32_t)((target - address) / INSTRUCTION_BYTES) << distance.low & mask);
}

static inline uint32_t encode_load_literal(unsigned to) {
    return 0x58000000 | to;
}

static inline uint32_t encode_move_immediate(unsigned to, uint16_t value) {
    return 0xd2800000 | (uint32_t)value << 5 | to;
}

static inline uint32_t encode_move(unsigned to, unsigned from) {
    return 0xaa0003e0 | from << 16 | to;
}

static inline uint32_t encode_adr(unsigned to) {
    return 0x10000000 | to;
}

/* Unlike br, ret needs no landing pad. */
static inline uint32_t encode_ret(unsigned address) {
    return 0xd65f0000 | address << 5;
}

static inline uint32_t encode_br(unsigned address) {
    return 0xd61f0000 | address << 5;
}

/* add or sub; the magnitude of immediate must be below 4096 */
static inline uint32_t encode_add_immediate(unsigned to, unsigned from, int32_t immediate) {
    return (immediate < 0 ? 0xd1000000 | (uint32_t)-immediate << 10
                          : 0x91000000 | (uint32_t)immediate << 10) |
           from << 5 | to;
}

static inline uint32_t encode_store(unsigned from, unsigned base, size_t offset) {
    return 0xf9000000 | (uint32_t)(offset / 8) << 10 | base << 5 | from;
}

static inline uint32_t encode_load(unsigned to, unsigned base, size_t offset) {
    return encode_store(to, base, offset) | 1U << 22;
}

/* ubfx; a right shift when count includes all bits above `low` */
static inline uint32_t encode_extract_bits(unsigned to, unsigned from, unsigned low, unsigned count) {
    return 0xd3400000 | low << 16 | (low + count - 1) << 10 | from << 5 | to;
}

/* to = from + (other << shift) */
static inline uint32_t encode_add_shifted(unsigned to, unsigned from, unsigned other, unsigned shift) {
    return 0x8b000000 | other << 16 | shift << 10 | from << 5 | to;
}

static inline uint32_t encode_cbz(unsigned tested) {
    return 0xb4000000 | tested;
}

static inline uint32_t encode_cbnz(unsigned tested) {
    return 0xb5000000 | tested;
}
