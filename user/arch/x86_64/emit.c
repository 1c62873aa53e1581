#include "arch/x86_64/emit.h"

#include <stdlib.h>
#include <string.h>

void emitter_clear(struct emitter *code) {
    free(code->bytes.items);
    *code = (struct emitter){0};
}

uint64_t emit_get_address(const struct emitter *code) {
    return code->base + code->bytes.count;
}

uint64_t emit_data(struct emitter *code, const void *bytes, size_t size) {
    uint64_t start = emit_get_address(code);
    for (size_t i = 0; i < size; i++)
        array_push(&code->bytes, ((const uint8_t *)bytes)[i]);
    return start;
}

uint64_t emit_u64(struct emitter *code, uint64_t value) {
    return emit_data(code, &value, sizeof(value));
}

void emit_u32(struct emitter *code, uint32_t value) {
    emit_data(code, &value, sizeof(value));
}

void emit_relative(struct emitter *code, uint64_t target, size_t trailing) {
    int64_t distance = (int64_t)(target - (emit_get_address(code) + sizeof(uint32_t) + trailing));
    code->out_of_range |= distance < INT32_MIN || distance > INT32_MAX;
    emit_u32(code, (uint32_t)distance);
}

void emit_align(struct emitter *code, size_t alignment) {
    while (emit_get_address(code) % alignment != 0)
        emit_instruction(code, 0xcc);
}

void emit_overwrite(struct emitter *code, uint64_t address, const void *bytes, size_t size) {
    memcpy(code->bytes.items + (address - code->base), bytes, size);
}
