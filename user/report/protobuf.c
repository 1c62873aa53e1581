#include "report/protobuf.h"

constexpr int WIRE_VARINT = 0;
constexpr int WIRE_LENGTH = 2;

void protobuf_append_varint(protobuf *message, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        array_push(message, (uint8_t)(value | 0x80));
    array_push(message, (uint8_t)value);
}

void protobuf_add_number(protobuf *message, unsigned field, uint64_t value) {
    if (!value)
        return;
    protobuf_append_varint(message, field << 3 | WIRE_VARINT);
    protobuf_append_varint(message, value);
}

void protobuf_add_bytes(protobuf *message, unsigned field, const void *bytes, size_t size) {
    protobuf_append_varint(message, field << 3 | WIRE_LENGTH);
    protobuf_append_varint(message, size);
    for (size_t i = 0; i < size; i++)
        array_push(message, ((const uint8_t *)bytes)[i]);
}

void protobuf_move_message(protobuf *message, unsigned field, protobuf *inner) {
    protobuf_add_bytes(message, field, inner->items, inner->count);
    inner->count = 0;
}
