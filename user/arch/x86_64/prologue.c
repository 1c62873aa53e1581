#include "arch/x86_64/prologue.h"

#include <errno.h>
#include <string.h>

#include "arch/x86_64/decoder.h"

static bool is_direct_branch(const ZydisDecodedInstruction *info) {
    return info->raw.imm[0].is_relative;
}

static uint64_t get_branch_target(const ZydisDecodedInstruction *info, uint64_t address) {
    return address + info->length + (uint64_t)info->raw.imm[0].value.s;
}

static bool is_jcc(const ZydisDecodedInstruction *info) {
    return info->meta.category == ZYDIS_CATEGORY_COND_BR &&
           (info->opcode & 0xf0) == (info->opcode_map == ZYDIS_OPCODE_MAP_0F ? 0x80 : 0x70);
}

static bool falls_through(const ZydisDecodedInstruction *info) {
    return info->mnemonic != ZYDIS_MNEMONIC_JMP && info->mnemonic != ZYDIS_MNEMONIC_RET;
}

static bool can_relocate(const ZydisDecodedInstruction *info) {
    if (is_direct_branch(info))
        return is_jcc(info) || info->mnemonic == ZYDIS_MNEMONIC_JMP || info->mnemonic == ZYDIS_MNEMONIC_CALL;
    switch (info->meta.category) {
    case ZYDIS_CATEGORY_CALL:    /* it might return into the jump */
    case ZYDIS_CATEGORY_SYSCALL: /* the kernel restarts one by stepping back */
    case ZYDIS_CATEGORY_INTERRUPT:
    case ZYDIS_CATEGORY_SYSTEM:
        return false;
    default:
        return info->mnemonic != ZYDIS_MNEMONIC_UD2 &&
               !((info->attributes & ZYDIS_ATTRIB_IS_RELATIVE) && info->address_width != 64);
    }
}

/* Returns true if the hook does not need the entry value of register target. */
static bool can_clobber(ZydisRegister target, struct call_shape shape) {
    static const ZydisRegister arguments[] = {ZYDIS_REGISTER_RDI, ZYDIS_REGISTER_RSI, ZYDIS_REGISTER_RDX,
                                              ZYDIS_REGISTER_RCX};
    for (unsigned number = 1; number <= COUNT_OF(arguments); number++)
        if (target == arguments[number - 1])
            return number != shape.pointer && number != shape.size && number != shape.count;
    return target == ZYDIS_REGISTER_RAX || (target >= ZYDIS_REGISTER_R8 && target <= ZYDIS_REGISTER_R11);
}

static bool is_repeatable_load(const struct decoded *instruction, struct call_shape shape) {
    const ZydisDecodedOperand *to = &instruction->operands[0], *from = &instruction->operands[1];
    if (to->type != ZYDIS_OPERAND_TYPE_REGISTER || !can_clobber(get_enclosing_register(to->reg.value), shape))
        return false;
    ZydisRegister target = get_enclosing_register(to->reg.value);
    if (from->type == ZYDIS_OPERAND_TYPE_MEMORY)
        return get_enclosing_register(from->mem.base) != target &&
               get_enclosing_register(from->mem.index) != target;
    if (from->type == ZYDIS_OPERAND_TYPE_REGISTER && instruction->head.mnemonic == ZYDIS_MNEMONIC_XOR)
        return from->reg.value == to->reg.value;
    return instruction->head.mnemonic != ZYDIS_MNEMONIC_XOR &&
           (from->type != ZYDIS_OPERAND_TYPE_REGISTER || get_enclosing_register(from->reg.value) != target);
}

/* Returns true if the instruction is idempotent once the stack pointer is restored. */
static bool is_undoable(const struct decoded *instruction, struct call_shape shape, int32_t *stack_growth) {
    const ZydisDecodedOperand *first = &instruction->operands[0], *second = &instruction->operands[1];
    *stack_growth = 0;
    switch (instruction->head.mnemonic) {
    case ZYDIS_MNEMONIC_ENDBR64:
    case ZYDIS_MNEMONIC_NOP:
    case ZYDIS_MNEMONIC_TEST:
    case ZYDIS_MNEMONIC_CMP:
        return true;
    case ZYDIS_MNEMONIC_PUSH:
        *stack_growth = 8;
        return instruction->head.operand_width == 64;
    case ZYDIS_MNEMONIC_SUB:
        if (first->type != ZYDIS_OPERAND_TYPE_REGISTER || first->reg.value != ZYDIS_REGISTER_RSP ||
            second->type != ZYDIS_OPERAND_TYPE_IMMEDIATE)
            return false;
        *stack_growth = (int32_t)second->imm.value.s;
        return true;
    case ZYDIS_MNEMONIC_MOV:
    case ZYDIS_MNEMONIC_MOVZX:
    case ZYDIS_MNEMONIC_LEA:
    case ZYDIS_MNEMONIC_XOR:
        return is_repeatable_load(instruction, shape);
    default:
        return false;
    }
}

static void record_writes(const struct decoded *instruction, struct prologue *prologue) {
    for (size_t i = 0; i < instruction->head.operand_count; i++) {
        const ZydisDecodedOperand *operand = &instruction->operands[i];
        if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER ||
            !(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
            continue;
        ZydisRegister target = get_enclosing_register(operand->reg.value);
        if (target >= ZYDIS_REGISTER_RAX && target <= ZYDIS_REGISTER_R15)
            prologue->written |= (uint16_t)(1U << (target - ZYDIS_REGISTER_RAX));
    }
}

static void record_exit(const ZydisDecodedInstruction *info, uint64_t address, struct prologue *prologue) {
    if (info->opcode == JUMP_OPCODE && info->length == JUMP_BYTES &&
        prologue->exit_count < PROLOGUE_MAX_EXITS && address % PAGE_BYTES <= PAGE_BYTES - JUMP_BYTES)
        prologue->exits[prologue->exit_count++] =
            (struct tail_jump){address, get_branch_target(info, address)};
    else
        prologue->has_other_exits = true;
}

/* Adds the function's branch targets to *jump_targets. Returns false on an undecodable instruction. */
static bool read_body(const struct function_code *function, uint64_t *jump_targets,
                      struct prologue *prologue) {
    struct decoded instruction;
    const ZydisDecodedInstruction *info = &instruction.head;
    for (size_t offset = 0; offset < function->size; offset += info->length) {
        if (!decode_full(function->bytes + offset, function->size - offset, &instruction))
            return false;
        record_writes(&instruction, prologue);
        if (!is_direct_branch(info)) {
            prologue->has_other_exits |= info->mnemonic == ZYDIS_MNEMONIC_JMP;
            continue;
        }
        uint64_t target = get_branch_target(info, offset);
        bool calls = info->mnemonic == ZYDIS_MNEMONIC_CALL;
        prologue->reenters |= target == 0 && !calls;
        if (target < 64)
            *jump_targets |= 1ULL << target;
        if (target >= function->size && !calls)
            record_exit(info, function->entry + offset, prologue);
    }
    return true;
}

static bool is_padding(const struct function_code *function, size_t end) {
    struct decoded instruction;
    size_t limit = function->size + function->padding_bytes;
    for (size_t offset = function->size; offset < end; offset += instruction.head.length)
        if (!decode_full(function->bytes + offset, limit - offset, &instruction) ||
            (instruction.head.mnemonic != ZYDIS_MNEMONIC_NOP &&
             instruction.head.mnemonic != ZYDIS_MNEMONIC_INT3))
            return false;
    return true;
}

/* Returns nullptr if the jump can be written at prologue->jump_offset, otherwise the reason. */
static const char *check_jump_offset(const struct function_code *function, uint64_t jump_targets,
                                     struct prologue *prologue) {
    size_t start = prologue->jump_offset, end = start + JUMP_BYTES, offset = start;
    /* If the tracer were killed during a write across two pages, half a jump would remain. */
    if ((function->entry + start) % PAGE_BYTES > PAGE_BYTES - JUMP_BYTES)
        return "the prologue crosses a page boundary";
    if (jump_targets & ~1ULL & ((1ULL << JUMP_BYTES) - 1) << start)
        return "the prologue contains a branch target";

    for (bool continues = true; offset < end && continues;) {
        struct decoded instruction;
        if (!decode_full(function->bytes + offset, function->size - offset, &instruction))
            return "the function is shorter than a jump instruction";
        if (!can_relocate(&instruction.head))
            return "a prologue instruction is not relocatable";
        offset += instruction.head.length;
        continues = falls_through(&instruction.head);
    }
    if (offset < end && (offset != function->size || !is_padding(function, end)))
        return "the function is shorter than a jump instruction";
    prologue->length = (uint8_t)offset;
    memcpy(prologue->bytes, function->bytes, MAX_OF(offset, end));
    return nullptr;
}

int prologue_find(const struct function_code *function, struct prologue *prologue, struct error *error) {
    struct prologue found = {0};
    struct decoded first;
    uint64_t jump_targets = function->jump_targets;
    if (!decode_full(function->bytes, function->size, &first) || !read_body(function, &jump_targets, &found))
        return error_set(error, -ENOTSUP, "the function contains an invalid instruction");

    found.jump_offset = first.head.length;
    if (!is_undoable(&first, function->shape, &found.stack_growth) ||
        check_jump_offset(function, jump_targets, &found)) {
        found.jump_offset = 0;
        found.stack_growth = 0;
        const char *reason = check_jump_offset(function, jump_targets, &found);
        if (reason)
            return error_set(error, -ENOTSUP, "%s", reason);
    }
    found.pushes = found.jump_offset && first.head.mnemonic == ZYDIS_MNEMONIC_PUSH;
    *prologue = found;
    return 0;
}

/* The callee must see the original return address: exceptions and stack traces depend on it. */
static void relocate_call(struct emitter *code, uint64_t target, uint64_t returns_to) {
    emit_instruction(code, 0xe8, 1, 0, 0, 0,
                     0xcc); /* call over an int3, to keep the return predictor balanced */
    emit_with_imm32(code, (uint32_t)returns_to, 0xc7, 0x04, 0x24);               /* movl $low, (%rsp) */
    emit_with_imm32(code, (uint32_t)(returns_to >> 32), 0xc7, 0x44, 0x24, 0x04); /* movl $high, 4(%rsp) */
    emit_with_target(code, target, JUMP_OPCODE);
}

static void relocate_instruction(struct emitter *code, const ZydisDecodedInstruction *info,
                                 const uint8_t *bytes, uint64_t address) {
    uint64_t next = address + info->length;
    if (is_jcc(info)) {
        emit_with_target(code, get_branch_target(info, address), 0x0f,
                         (uint8_t)(0x80 | (info->opcode & 0x0f)));
    } else if (is_direct_branch(info) && info->mnemonic == ZYDIS_MNEMONIC_JMP) {
        emit_with_target(code, get_branch_target(info, address), JUMP_OPCODE);
    } else if (is_direct_branch(info)) {
        relocate_call(code, get_branch_target(info, address), next);
    } else if (info->attributes & ZYDIS_ATTRIB_IS_RELATIVE) {
        size_t after = info->raw.disp.offset + sizeof(uint32_t);
        emit_data(code, bytes, info->raw.disp.offset);
        emit_relative(code, next + (uint64_t)info->raw.disp.value, info->length - after);
        emit_data(code, bytes + after, info->length - after);
    } else {
        emit_data(code, bytes, info->length);
    }
}

void prologue_relocate(const struct prologue *prologue, uint64_t entry, size_t offset, struct emitter *code,
                       uint64_t relocated[PROLOGUE_MAX_BYTES]) {
    struct decoded instruction;
    for (; decode_full(prologue->bytes + offset, prologue->length - offset, &instruction);
         offset += instruction.head.length) {
        relocated[offset] = emit_get_address(code);
        relocate_instruction(code, &instruction.head, prologue->bytes + offset, entry + offset);
    }
    emit_with_target(code, entry + offset, JUMP_OPCODE);
}
