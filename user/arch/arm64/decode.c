#include "arch/decode.h"

#include "arch/arm64/encoding.h"

constexpr int ADDRESS_USE_DISTANCE = 4; /* instructions from an adrp to the one that completes its address */

/* A load or a store of one integer register, at a base and an unsigned offset. */
static bool is_plain_access(uint32_t word) {
    return matches_mask(word, 0x3f000000, 0x39000000);
}

static uint64_t get_access_offset(uint32_t word) {
    return (uint64_t)get_field(word, 10, 12) << get_field(word, 30, 2);
}

/* An address takes two instructions: adrp for its page, and an add or an access for the rest. */
static uint64_t read_address(const uint8_t *bytes, size_t size, uint64_t address) {
    uint32_t first = load_word(bytes);
    uint64_t formed = compute_adr_address(first, address);
    for (size_t i = 1; get_field(first, 31, 1) && i <= ADDRESS_USE_DISTANCE && i < size / INSTRUCTION_BYTES;
         i++) {
        uint32_t word = load_word(bytes + i * INSTRUCTION_BYTES);
        if (get_source(word) == get_destination(first) && is_add_immediate(word))
            return formed + (uint64_t)get_addend(word);
        if (get_source(word) == get_destination(first) && is_plain_access(word))
            return formed + get_access_offset(word);
    }
    return formed;
}

/* Returns the length of a PLT stub (adrp x16; ldr x17; add x16; optional autia1716; br x17), or 0. */
static uint8_t get_stub_length(const uint8_t *bytes, size_t size) {
    uint32_t words[MAX_INSTRUCTION_BYTES / INSTRUCTION_BYTES] = {0};
    memcpy(words, bytes, size < sizeof(words) ? size : sizeof(words));
    unsigned last = words[3] == A64_AUTIA1716 ? 4 : 3;
    bool is_stub = matches_mask(words[0], 0x9f00001f, 0x90000010) &&
                   matches_mask(words[1], 0xffc003ff, 0xf9400211) &&
                   matches_mask(words[2], 0xffc003ff, 0x91000210) && words[last] == 0xd61f0220;
    return is_stub ? (uint8_t)((last + 1) * INSTRUCTION_BYTES) : 0;
}

static enum flow classify_flow(uint32_t word) {
    if (is_call(word))
        return FLOW_CALL;
    if (is_register_branch(word))
        return is_return(word) ? FLOW_RETURN : FLOW_JUMP_UNKNOWN;
    if (is_b(word))
        return FLOW_JUMP;
    if (is_conditional_branch(word))
        return FLOW_BRANCH;
    bool undefined = word >> 16 == 0;
    return undefined || is_brk(word) ? FLOW_TRAP : FLOW_NEXT;
}

/*
 * The kernel cannot single-step an exclusive access or most system instructions, and does not emulate an
 * authenticated branch. Before Linux 6.12 it accepts a literal load, and then faults on the user address.
 */
static bool is_unprobeable(uint32_t word) {
    if (is_register_branch(word))
        return get_field(word, 11, 1);
    if (matches_mask(word, 0xfe000000, 0xd4000000))
        return word != A64_NOP && word != A64_PACIASP && word != A64_PACIBSP && !is_bti(word) &&
               !reads_thread_pointer(word);
    return is_literal_load(word) || is_exclusive(word) ||
           matches_mask(word, 0xff000010, 0x54000010); /* bc.cond */
}

static uint8_t get_probe_register(unsigned number) {
    return number + 1 < PROBE_REGISTERS ? (uint8_t)(number + 1) : 0;
}

/*
 * An instruction is opaque unless it is known to write only its destination. A write to the link register,
 * such as signing it, is opaque too: another tool's uretprobe must replace the register first.
 */
static void read_effects(uint32_t word, struct instruction *instruction) {
    if (instruction->nop || instruction->landing_pad || instruction->flow == FLOW_BRANCH)
        return;
    bool computes = matches_mask(word, 0x1c000000, 0x10000000) || matches_mask(word, 0x0e000000, 0x0a000000);
    bool loads = is_plain_access(word) && get_field(word, 22, 2) != 0;
    bool compares =
        computes && !is_adr(word) && get_destination(word) == REGISTER_ZERO &&
        (matches_mask(word, 0x2f000000, 0x21000000) || matches_mask(word, 0x2f000000, 0x2b000000) ||
         matches_mask(word, 0x7f800000, 0x72000000) || matches_mask(word, 0x7f000000, 0x6a000000));
    if (compares)
        return;
    instruction->opaque =
        !(computes || loads || reads_thread_pointer(word)) || get_destination(word) >= REGISTER_RETURN;
    instruction->written = (uint8_t)(1U << get_probe_register(get_destination(word)) & ~1U);
    if (is_move(word)) {
        instruction->copy_to = get_probe_register(get_destination(word));
        instruction->copy_from = get_probe_register(get_field(word, 16, 5));
    }
}

bool decode_instruction(const uint8_t *bytes, size_t size, uint64_t address,
                        struct instruction *instruction) {
    if (size < INSTRUCTION_BYTES || address % INSTRUCTION_BYTES)
        return false;
    uint32_t word = load_word(bytes);
    *instruction = (struct instruction){
        .length = INSTRUCTION_BYTES,
        .flow = classify_flow(word),
        .unprobeable = is_unprobeable(word),
        .landing_pad = is_bti(word),
        .nop = word == A64_NOP,
    };
    bool direct = is_b(word) || is_bl(word) || is_conditional_branch(word);
    /* An emulated call would overwrite the address that a uretprobe has just put in the link register. */
    instruction->emulated =
        (direct || is_adr(word) || is_register_branch(word)) && !is_call(word) && !instruction->unprobeable;
    read_effects(word, instruction);
    if (direct)
        instruction->target = get_relative_target(word, address);
    else if (is_adr(word))
        instruction->constant = read_address(bytes, size, address);
    else if (is_move_immediate(word))
        instruction->constant = (uint64_t)get_field(word, 5, 16) << 16 * get_field(word, 21, 2);
    else if (is_plain_access(word))
        instruction->constant = get_access_offset(word);

    uint8_t length = get_stub_length(bytes, size);
    if (length) {
        instruction->length = length;
        instruction->flow = FLOW_JUMP_VIA_SLOT;
        instruction->target = instruction->constant;
    }
    return true;
}

uint64_t decode_direct_target(const uint8_t *bytes, size_t size, uint64_t address) {
    uint32_t word = size >= INSTRUCTION_BYTES && address % INSTRUCTION_BYTES == 0 ? load_word(bytes) : 0;
    return is_b(word) || is_bl(word) ? get_relative_target(word, address) : 0;
}

/* Not implemented: CODE_ADDRESS_TAG gives every function a second address without a trampoline. */
uint64_t decode_find_unused_trampoline(const uint8_t *, size_t, uint64_t, uint64_t *) {
    return 0;
}
