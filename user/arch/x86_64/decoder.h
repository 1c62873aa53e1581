/* The only wrapper around Zydis. Each decoder returns false for an invalid instruction. */
#pragma once

#include <Zydis/Zydis.h>

struct decoded {
    ZydisDecodedInstruction head;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

bool decode_full(const uint8_t *bytes, size_t size, struct decoded *decoded);
/* Several times faster: decodes only the length, mnemonic and raw fields. */
bool decode_head(const uint8_t *bytes, size_t size, ZydisDecodedInstruction *head);

static inline ZydisRegister get_enclosing_register(ZydisRegister reg) {
    return ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, reg);
}
