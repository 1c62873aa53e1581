#include "arch/arm64/emit.h"

uint64_t emit_instruction(struct emitter *code, uint32_t word) {
    array_push(&code->words, word);
    return emit_get_address(code) - INSTRUCTION_BYTES;
}

uint64_t emit_data(struct emitter *code, const void *data, size_t size) {
    uint64_t start = emit_get_address(code);
    for (size_t offset = 0; offset < size; offset += INSTRUCTION_BYTES)
        emit_instruction(code, load_word((const uint8_t *)data + offset));
    return start;
}

uint64_t emit_u64(struct emitter *code, uint64_t value) {
    return emit_data(code, &value, sizeof(value));
}

uint64_t emit_with_target(struct emitter *code, uint32_t word, uint64_t target) {
    uint64_t address = emit_instruction(code, word);
    emit_retarget(code, address, target);
    return address;
}

void emit_align(struct emitter *code, size_t bytes) {
    while (code->words.count * INSTRUCTION_BYTES % bytes)
        emit_instruction(code, 0);
}

void emit_overwrite(struct emitter *code, uint64_t address, const void *data, size_t size) {
    memcpy((uint8_t *)code->words.items + (address - code->base), data, size);
}

void emit_retarget(struct emitter *code, uint64_t address, uint64_t target) {
    uint32_t *word = &code->words.items[(address - code->base) / INSTRUCTION_BYTES];
    *word = encode_target(*word, address, target);
    code->out_of_range |= get_relative_target(*word, address) != target;
}
