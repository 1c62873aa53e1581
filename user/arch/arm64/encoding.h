/* A64 instruction decoding. Each instruction is one word, identified by a mask and a value. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "arch/registers.h"

#define A64_NOP 0xd503201fU
#define A64_PACIASP 0xd503233fU
#define A64_PACIBSP 0xd503237fU
#define A64_AUTIASP 0xd50323bfU
#define A64_AUTIA1716 0xd503219fU
#define A64_SVC 0xd4000001U
#define A64_RET 0xd65f03c0U
#define A64_B 0x14000000U

static inline uint32_t load_word(const uint8_t *code) {
    uint32_t word;
    memcpy(&word, code, sizeof(word));
    return word;
}

static inline bool matches_mask(uint32_t word, uint32_t mask, uint32_t value) {
    return (word & mask) == value;
}

static inline unsigned get_field(uint32_t word, unsigned low, unsigned count) {
    return word >> low & ((1U << count) - 1);
}

static inline int64_t get_signed_field(uint32_t word, unsigned low, unsigned count) {
    int64_t sign = 1LL << (count - 1);
    return (get_field(word, low, count) ^ sign) - sign;
}

static inline unsigned get_destination(uint32_t word) {
    return get_field(word, 0, 5);
}

/* Returns the first source register, or the base register of an address. */
static inline unsigned get_source(uint32_t word) {
    return get_field(word, 5, 5);
}

static inline bool is_b(uint32_t word) {
    return matches_mask(word, 0xfc000000, A64_B);
}

static inline bool is_bl(uint32_t word) {
    return matches_mask(word, 0xfc000000, 0x94000000);
}

/* b.cond, cbz, cbnz, tbz and tbnz */
static inline bool is_conditional_branch(uint32_t word) {
    return matches_mask(word, 0xff000000, 0x54000000) || matches_mask(word, 0x7c000000, 0x34000000);
}

/* br, blr and ret, and their forms that authenticate */
static inline bool is_register_branch(uint32_t word) {
    return matches_mask(word, 0xfe000000, 0xd6000000);
}

static inline bool is_call(uint32_t word) {
    return is_bl(word) || (is_register_branch(word) && get_field(word, 21, 3) == 1);
}

static inline bool is_return(uint32_t word) {
    return is_register_branch(word) && get_field(word, 21, 3) == 2;
}

static inline bool is_bti(uint32_t word) {
    return matches_mask(word, 0xffffff3f, 0xd503241f);
}

/* adr and adrp */
static inline bool is_adr(uint32_t word) {
    return matches_mask(word, 0x1f000000, 0x10000000);
}

static inline bool is_literal_load(uint32_t word) {
    return matches_mask(word, 0x3b000000, 0x18000000);
}

static inline bool is_exclusive(uint32_t word) {
    return matches_mask(word, 0x3f800000, 0x08000000);
}

static inline bool is_brk(uint32_t word) {
    return matches_mask(word, 0xffe0001f, 0xd4200000);
}

static inline bool reads_thread_pointer(uint32_t word) {
    return matches_mask(word, 0xffffffe0, 0xd53bd040);
}

/* 64-bit register-to-register mov */
static inline bool is_move(uint32_t word) {
    return matches_mask(word, 0xffe0ffe0, 0xaa0003e0);
}

/* movz */
static inline bool is_move_immediate(uint32_t word) {
    return matches_mask(word, 0x7f800000, 0x52800000);
}

/* add and sub of 64 bits, without flags */
static inline bool is_add_immediate(uint32_t word) {
    return matches_mask(word, 0xbf800000, 0x91000000);
}

static inline int64_t get_addend(uint32_t word) {
    int64_t magnitude = (int64_t)get_field(word, 10, 12) << 12 * get_field(word, 22, 1);
    return get_field(word, 30, 1) ? -magnitude : magnitude;
}

struct bit_range {
    unsigned low, count;
};

/* word must be b, bl, a conditional branch or a literal load. */
static inline struct bit_range get_displacement_bits(uint32_t word) {
    if (is_b(word) || is_bl(word))
        return (struct bit_range){0, 26};
    return (struct bit_range){5, matches_mask(word, 0x7e000000, 0x36000000) ? 14 : 19};
}

static inline uint64_t get_relative_target(uint32_t word, uint64_t address) {
    struct bit_range distance = get_displacement_bits(word);
    return address + (uint64_t)(get_signed_field(word, distance.low, distance.count) * INSTRUCTION_BYTES);
}

/* Returns the result of the adr or adrp at address. */
static inline uint64_t compute_adr_address(uint32_t word, uint64_t address) {
    uint64_t distance = (uint64_t)(get_signed_field(word, 5, 19) * 4 + get_field(word, 29, 2));
    return get_field(word, 31, 1) ? (address & ~0xfffULL) + (distance << 12) : address + distance;
}
