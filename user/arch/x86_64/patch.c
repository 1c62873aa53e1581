#include "arch/patch.h"

#include "arch/decode.h"
#include "arch/x86_64/prologue.h"

uint64_t patch_get_target(const struct patch *patch) {
    return patch->jump[0] == JUMP_OPCODE ? decode_direct_target(patch->jump, JUMP_BYTES, patch->address) : 0;
}

bool patch_matches(const struct patch *patch, const uint8_t bytes[JUMP_BYTES]) {
    int mismatch_count = 0;
    for (int i = 0; i < JUMP_BYTES; i++) {
        if (bytes[i] != patch->jump[i] && bytes[i] != BREAKPOINT_INSTRUCTION)
            return false;
        mismatch_count += bytes[i] != patch->jump[i];
    }
    return mismatch_count <= 1;
}

void patch_undo(const struct patch *patch, uint8_t bytes[JUMP_BYTES]) {
    for (int i = 0; i < JUMP_BYTES; i++)
        if (bytes[i] == patch->jump[i])
            bytes[i] = patch->original[i];
}

bool code_is_breakpoint(const uint8_t *code, size_t size, size_t offset) {
    return offset < size && code[offset] == BREAKPOINT_INSTRUCTION;
}

bool code_is_gadget(const uint8_t *code, size_t size, size_t offset) {
    return offset < size && code[offset] == 0xc3;
}

bool gadget_is_usable(const uint8_t *code, size_t size, size_t offset, struct gadget_shape *shape) {
    (void)code, (void)size, (void)offset;
    for (int number = 0; number < REGISTER_RETURN; number++)
        if (shape->frame.saved[number])
            return false;
    return shape->frame.cfa_offset == sizeof(struct gadget_frame) && shape->frame_bytes == CALL_PUSH_BYTES;
}
