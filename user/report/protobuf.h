/*
 * The subset of the protocol buffer wire format that a profile needs. Zero-initialized is an empty message.
 */
#pragma once

#include <stdint.h>

#include "base/memory.h"

typedef ARRAY(uint8_t) protobuf;

/* Appends an untagged varint, as in a packed field. Negative values use two's complement. */
void protobuf_append_varint(protobuf *message, uint64_t value);
/* Omits the field if value is 0, the default. */
void protobuf_add_number(protobuf *message, unsigned field, uint64_t value);
void protobuf_add_bytes(protobuf *message, unsigned field, const void *bytes, size_t size);
/* Appends inner as a nested message or packed field, and clears inner for reuse. */
void protobuf_move_message(protobuf *message, unsigned field, protobuf *inner);
