#include "arch/decode.h"

#include <string.h>

#include "arch/x86_64/decoder.h"

static ZydisDecoder new_decoder(void) {
    ZydisDecoder decoder;
    (void)ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    return decoder;
}

bool decode_full(const uint8_t *bytes, size_t size, struct decoded *decoded) {
    ZydisDecoder decoder = new_decoder();
    return ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, size, &decoded->head, decoded->operands));
}

bool decode_head(const uint8_t *bytes, size_t size, ZydisDecodedInstruction *head) {
    ZydisDecoder decoder = new_decoder();
    (void)ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
    return ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, nullptr, bytes, size, head));
}

static uint8_t get_probe_register(ZydisRegister reg) {
    static const ZydisRegister numbered[PROBE_REGISTERS] = {
        ZYDIS_REGISTER_NONE, ZYDIS_REGISTER_RDI, ZYDIS_REGISTER_RSI, ZYDIS_REGISTER_RDX,
        ZYDIS_REGISTER_RCX,  ZYDIS_REGISTER_R8,  ZYDIS_REGISTER_R9,  ZYDIS_REGISTER_RAX,
    };
    ZydisRegister enclosing = get_enclosing_register(reg);
    for (unsigned number = 1; number < PROBE_REGISTERS; number++)
        if (numbered[number] == enclosing)
            return (uint8_t)number;
    return 0;
}

/*
 * The kernel emulates unprefixed relative branches and calls, and register pushes. It also emulates nops, but
 * newer kernels turn a probe on a long nop into a system call, which a seccomp filter might not allow.
 */
static bool is_emulated(const uint8_t *bytes, size_t length) {
    uint8_t first = bytes[0];
    if (length == 2 && first == 0x41)
        return (bytes[1] & 0xf8) == 0x50;
    if (first == 0x0f)
        return (bytes[1] & 0xf0) == 0x80;
    return (first & 0xf8) == 0x50 || (first & 0xf0) == 0x70 || first == 0xe8 || first == 0xe9 ||
           first == 0xeb;
}

static bool is_null_segment(uint8_t prefix) {
    return prefix == 0x26 || prefix == 0x2e || prefix == 0x36 || prefix == 0x3e;
}

static void read_prefixes(const uint8_t *bytes, const ZydisDecodedInstruction *head,
                          struct instruction *instruction) {
    while (is_null_segment(bytes[instruction->probe_offset]))
        instruction->probe_offset++;
    for (size_t i = instruction->probe_offset; i < head->raw.prefix_count; i++)
        instruction->unprobeable |= bytes[i] == 0xf0 || is_null_segment(bytes[i]);
    instruction->emulated =
        is_emulated(bytes + instruction->probe_offset, (size_t)(head->length - instruction->probe_offset));
}

static void read_flow(const ZydisDecodedInstruction *decoded, const ZydisDecodedOperand *operand,
                      uint64_t address, struct instruction *instruction) {
    bool direct = operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
    bool via_slot = operand->type == ZYDIS_OPERAND_TYPE_MEMORY && operand->mem.base == ZYDIS_REGISTER_RIP;
    switch (decoded->meta.category) {
    case ZYDIS_CATEGORY_COND_BR:
        instruction->flow = direct ? FLOW_BRANCH : FLOW_NEXT;
        break;
    case ZYDIS_CATEGORY_UNCOND_BR:
        instruction->flow = direct ? FLOW_JUMP : via_slot ? FLOW_JUMP_VIA_SLOT : FLOW_JUMP_UNKNOWN;
        break;
    case ZYDIS_CATEGORY_CALL:
        instruction->flow = FLOW_CALL;
        via_slot = false;
        break;
    case ZYDIS_CATEGORY_RET:
        instruction->flow = FLOW_RETURN;
        return;
    default:
        if (decoded->mnemonic == ZYDIS_MNEMONIC_HLT || decoded->mnemonic == ZYDIS_MNEMONIC_UD2 ||
            decoded->mnemonic == ZYDIS_MNEMONIC_INT3)
            instruction->flow = FLOW_TRAP;
        return;
    }
    ZyanU64 target = 0;
    if ((direct || via_slot) && ZYAN_SUCCESS(ZydisCalcAbsoluteAddress(decoded, operand, address, &target)))
        instruction->target = target;
}

static void read_effects(const ZydisDecodedInstruction *decoded, const ZydisDecodedOperand *operands,
                         struct instruction *instruction) {
    for (size_t i = 0; i < decoded->operand_count; i++) {
        const ZydisDecodedOperand *operand = &operands[i];
        if (!(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
            continue;
        if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER ||
            get_enclosing_register(operand->reg.value) == ZYDIS_REGISTER_RSP)
            instruction->opaque = true;
        else
            instruction->written |= (uint8_t)(1U << get_probe_register(operand->reg.value) & ~1U);
    }
    if (decoded->meta.category == ZYDIS_CATEGORY_SYSCALL ||
        decoded->meta.category == ZYDIS_CATEGORY_INTERRUPT)
        instruction->opaque = true;
    if (decoded->mnemonic == ZYDIS_MNEMONIC_MOV && decoded->operand_width == 64 &&
        operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER && operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER) {
        instruction->copy_to = get_probe_register(operands[0].reg.value);
        instruction->copy_from = get_probe_register(operands[1].reg.value);
    }
}

static uint64_t read_constant(const struct decoded *decoded, uint64_t address) {
    ZyanU64 constant = 0;
    for (size_t i = 0; i < decoded->head.operand_count_visible; i++) {
        const ZydisDecodedOperand *operand = &decoded->operands[i];
        if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY && operand->mem.base == ZYDIS_REGISTER_RIP &&
            ZYAN_SUCCESS(ZydisCalcAbsoluteAddress(&decoded->head, operand, address, &constant)))
            break;
        if (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE && !operand->imm.is_relative)
            constant = operand->imm.value.u;
    }
    return constant;
}

bool decode_instruction(const uint8_t *bytes, size_t size, uint64_t address,
                        struct instruction *instruction) {
    struct decoded decoded;
    if (!decode_full(bytes, size, &decoded))
        return false;
    *instruction = (struct instruction){
        .length = decoded.head.length,
        .landing_pad = decoded.head.mnemonic == ZYDIS_MNEMONIC_ENDBR64,
        .nop = decoded.head.mnemonic == ZYDIS_MNEMONIC_NOP,
        .constant = read_constant(&decoded, address),
    };
    read_prefixes(bytes, &decoded.head, instruction);
    read_flow(&decoded.head, &decoded.operands[0], address, instruction);
    read_effects(&decoded.head, decoded.operands, instruction);
    return true;
}

uint64_t decode_direct_target(const uint8_t *bytes, size_t size, uint64_t address) {
    size_t length = JUMP_BYTES;
    if (size > length && bytes[0] == 0x0f && (bytes[1] & 0xf0) == 0x80)
        length++;
    else if (size < length || (bytes[0] & 0xfe) != 0xe8)
        return 0;
    int32_t distance;
    memcpy(&distance, bytes + length - sizeof(distance), sizeof(distance));
    return address + length + (uint64_t)(int64_t)distance;
}

/* The address in the RIP-relative displacement that ends end_offset bytes into code. */
static uint64_t read_relative_address(const uint8_t *code, uint64_t address, size_t end_offset) {
    int32_t displacement;
    memcpy(&displacement, code + end_offset - sizeof(displacement), sizeof(displacement));
    return address + end_offset + (uint64_t)(int64_t)displacement;
}

/*
 * GCC's start files link deregister_tm_clones() into position-independent files. It returns early if the two
 * ends of the transactional memory clone table are equal, which makes the rest of it dead code.
 */
uint64_t decode_find_unused_trampoline(const uint8_t *bytes, size_t size, uint64_t address, uint64_t *slot) {
    constexpr size_t TABLE_START_LOADED = 7;
    constexpr size_t TABLE_END_LOADED = 14;
    constexpr size_t TRAMPOLINE_START = 19;
    constexpr size_t SLOT_LOADED = 26;
    /* -1 matches any byte. */
    static const int16_t pattern[] = {
        0x48, 0x8d, 0x3d, -1,   -1, -1, -1, /* lea start(%rip), %rdi */
        0x48, 0x8d, 0x05, -1,   -1, -1, -1, /* lea end(%rip), %rax */
        0x48, 0x39, 0xf8, 0x74, -1,         /* cmp %rdi, %rax; je */
        0x48, 0x8b, 0x05, -1,   -1, -1, -1, /* mov slot(%rip), %rax */
        0x48, 0x85, 0xc0, 0x74, -1,         /* test %rax, %rax; je */
        0xff, 0xe0,                         /* jmp *%rax */
    };
    for (size_t offset = 0; offset + sizeof(pattern) / sizeof(*pattern) <= size; offset++) {
        const uint8_t *code = bytes + offset;
        bool matches = true;
        for (size_t i = 0; matches && i < sizeof(pattern) / sizeof(*pattern); i++)
            matches = pattern[i] < 0 || pattern[i] == code[i];
        if (matches && read_relative_address(code, 0, TABLE_START_LOADED) ==
                           read_relative_address(code, 0, TABLE_END_LOADED)) {
            *slot = read_relative_address(code, address + offset, SLOT_LOADED);
            return address + offset + TRAMPOLINE_START;
        }
    }
    return 0;
}
