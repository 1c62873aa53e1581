/* Chooses the position of a function's jump. It replaces one instruction, so no thread can be inside it. */
#include "arch/arm64/prologue.h"

#include <errno.h>

static bool is_landing_pad(uint32_t word) {
    return is_bti(word) || word == A64_PACIASP || word == A64_PACIBSP;
}

/* Returns the stack bytes allocated by a sub or pre-indexed store; 0 for any other instruction. */
static int32_t get_stack_growth(uint32_t word) {
    int64_t sp_delta = 0;
    if (is_add_immediate(word) && get_destination(word) == REGISTER_SP)
        sp_delta = get_addend(word);
    else if (matches_mask(word, 0xffc00000, 0xa9800000)) /* stp */
        sp_delta = get_signed_field(word, 15, 7) * 8;
    else if (matches_mask(word, 0xffe00c00, 0xf8000c00)) /* str */
        sp_delta = get_signed_field(word, 12, 9);
    return get_source(word) == REGISTER_SP && sp_delta < 0 && sp_delta > -4096 ? (int32_t)-sp_delta : 0;
}

/* Returns whether word preserves the hook's arguments and can safely be executed twice. */
static bool can_repeat(uint32_t word, struct call_shape shape) {
    if (is_landing_pad(word) || word == A64_NOP || get_stack_growth(word))
        return true;
    if (word >> 24 == 0xb4) /* cbz: a free of nullptr need not be traced */
        return shape.kind == CALL_RELEASE && get_destination(word) + 1 == shape.pointer;
    unsigned written = get_destination(word) + 1;
    return (is_adr(word) || is_move(word) || is_move_immediate(word) || reads_thread_pointer(word)) &&
           written <= REGISTER_X16 && written != shape.pointer && written != shape.size &&
           written != shape.count;
}

/* Rejects instructions that are position-dependent or would expose a trampoline address. */
static bool can_relocate(uint32_t word) {
    return !is_literal_load(word) && !is_exclusive(word) && (is_bl(word) || !is_call(word)) &&
           word >> 24 != 0xd4;
}

int prologue_find(const struct function_code *function, struct prologue *prologue, struct error *error) {
    if (function->size < INSTRUCTION_BYTES || function->entry % INSTRUCTION_BYTES)
        return error_set(error, -ENOTSUP, "the function is misaligned or shorter than one instruction");
    uint64_t jump_targets = function->jump_targets;
    struct prologue found = {0};
    for (size_t offset = 0; offset + INSTRUCTION_BYTES <= function->size; offset += INSTRUCTION_BYTES) {
        uint32_t word = load_word(function->bytes + offset);
        uint64_t target =
            is_b(word) || is_conditional_branch(word) ? get_relative_target(word, offset) : UINT64_MAX;
        found.reenters |= target == 0;
        jump_targets |= target == INSTRUCTION_BYTES ? 1U << INSTRUCTION_BYTES : 0;
    }

    /* Other tracers probe the first instruction, and removing their probe would also remove the jump. */
    uint32_t first = load_word(function->bytes);
    if (function->size >= 2 * sizeof(first) && !(jump_targets >> INSTRUCTION_BYTES & 1) &&
        can_repeat(first, function->shape) && can_relocate(load_word(function->bytes + INSTRUCTION_BYTES))) {
        found.jump_offset = INSTRUCTION_BYTES;
        found.stack_growth = get_stack_growth(first);
    } else if (is_landing_pad(first) || !can_relocate(first)) {
        return error_set(error, -ENOTSUP, "neither of the first two instructions is relocatable");
    }
    found.length = (uint8_t)(found.jump_offset + JUMP_BYTES);
    memcpy(found.bytes, function->bytes, found.length);
    *prologue = found;
    return 0;
}

void prologue_undo(const struct prologue *prologue, struct emitter *code) {
    uint32_t first = prologue->jump_offset ? load_word(prologue->bytes) : A64_NOP;
    if (prologue->stack_growth)
        emit_instruction(code, encode_add_immediate(REGISTER_SP, REGISTER_SP, prologue->stack_growth));
    else if (first == A64_PACIASP || first == A64_PACIBSP)
        emit_instruction(code, first + (A64_AUTIASP - A64_PACIASP));
}

static void emit_constant(struct emitter *code, unsigned to, uint64_t value) {
    emit_instruction(code, encode_move_immediate(to, (uint16_t)value));
    for (uint32_t part = 1; part < 4; part++) /* movk */
        emit_instruction(code, 0xf2800000 | part << 21 | (uint32_t)(uint16_t)(value >> 16 * part) << 5 | to);
}

static void emit_relocated(struct emitter *code, uint32_t word, uint64_t address) {
    if (is_adr(word)) {
        emit_constant(code, get_destination(word), compute_adr_address(word, address));
        return;
    }
    if (is_bl(word)) {
        emit_constant(code, REGISTER_RETURN, address + INSTRUCTION_BYTES);
    } else if (is_conditional_branch(word)) {
        emit_with_target(code, word, emit_get_address(code) + 2ULL * INSTRUCTION_BYTES);
        emit_instruction(code, A64_B | 2);
    } else if (!is_b(word)) {
        emit_instruction(code, word);
        return;
    }
    emit_with_target(code, A64_B, get_relative_target(word, address));
}

void prologue_relocate(const struct prologue *prologue, uint64_t entry, struct emitter *code) {
    for (size_t offset = 0; offset < prologue->length; offset += INSTRUCTION_BYTES)
        emit_relocated(code, load_word(prologue->bytes + offset), entry + offset);
    emit_with_target(code, A64_B, entry + prologue->length);
}
