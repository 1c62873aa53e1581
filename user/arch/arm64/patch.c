#include "arch/patch.h"

#include "arch/arm64/encoding.h"

uint64_t patch_get_target(const struct patch *patch) {
    return is_b(load_word(patch->jump)) ? get_relative_target(load_word(patch->jump), patch->address) : 0;
}

/* A breakpoint replaces the whole jump. */
bool patch_matches(const struct patch *patch, const uint8_t bytes[JUMP_BYTES]) {
    return load_word(bytes) == load_word(patch->jump);
}

void patch_undo(const struct patch *patch, uint8_t bytes[JUMP_BYTES]) {
    memcpy(bytes, patch->original, JUMP_BYTES);
}

static uint32_t read_aligned_word(const uint8_t *code, size_t size, size_t offset) {
    offset -= offset % INSTRUCTION_BYTES;
    return offset + INSTRUCTION_BYTES <= size ? load_word(code + offset) : 0;
}

bool code_is_breakpoint(const uint8_t *code, size_t size, size_t offset) {
    return is_brk(read_aligned_word(code, size, offset));
}

/* A gadget is a blr of a callee-saved register. */
bool code_is_gadget(const uint8_t *code, size_t size, size_t offset) {
    uint32_t word = read_aligned_word(code, size, offset);
    return offset % INSTRUCTION_BYTES == 0 && matches_mask(word, 0xfffffc1f, 0xd63f0000) &&
           get_source(word) >= REGISTER_FIRST_SAVED && get_source(word) < REGISTER_FP;
}

/* The gadget's frame must save the called register, and one scratch register for the trampoline. */
bool gadget_is_usable(const uint8_t *code, size_t size, size_t offset, struct gadget_shape *shape) {
    constexpr int MAX_GADGET_FRAME_BYTES = 1024;
    const struct rule *frame = &shape->frame;
    shape->called = (uint8_t)get_source(load_word(code + offset));
    shape->scratch = shape->called == REGISTER_FIRST_SAVED ? REGISTER_FIRST_SAVED + 1 : REGISTER_FIRST_SAVED;
    shape->signs = false;
    for (size_t position = 0; position < size; position += INSTRUCTION_BYTES)
        shape->signs |= read_aligned_word(code, size, position) == A64_PACIASP;
    for (int number = 0; number < REGISTER_COUNT; number++)
        if (frame->saved[number] && (number < REGISTER_FIRST_SAVED || number > REGISTER_RETURN))
            return false;
    return !is_call(read_aligned_word(code, size, offset - 1)) && frame->saved[shape->called] &&
           frame->saved[shape->scratch] && frame->cfa_offset % 16 == 0 &&
           frame->cfa_offset <= MAX_GADGET_FRAME_BYTES;
}
