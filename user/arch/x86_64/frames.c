#include "arch/frames.h"

#include <string.h>
#include <sys/ucontext.h>

#include "arch/x86_64/decoder.h"
#include "base/memory.h"

/* Bounds the work per address, because it blocks the ring reader. */
constexpr int MAX_INSTRUCTIONS = 50000;
constexpr int MAX_FRAME_BYTES = 1 << 24;
constexpr int UNKNOWN_DEPTH = -1;

/* A function's stack layout on reaching an instruction. Depths are bytes below the CFA. */
struct stack_state {
    uint64_t address;
    int32_t depth;       /* of the stack pointer */
    int32_t frame_depth; /* of what the frame pointer points to, or 0 */
    int32_t saved[REGISTER_COUNT];
    bool from_entry; /* the path began at the file's entry point */
    bool outermost;
};

const struct rule frame_pointer_guess = {
    .kind = RULE_FRAME_POINTER,
    .cfa_register = REGISTER_FP,
    .cfa_offset = 16,
    .saved = {[REGISTER_FP] = -16, [REGISTER_IP] = -8},
};

struct rule frame_make_go_rule(int32_t cfa_offset) {
    return (struct rule){
        .kind = RULE_OFFSETS,
        .cfa_register = REGISTER_SP,
        .cfa_offset = cfa_offset,
        .saved = {[REGISTER_FP] = cfa_offset > 8 ? -16 : 0, [REGISTER_IP] = -8},
    };
}

size_t frame_get_signal_slot(int number) {
    static const size_t slots[REGISTER_COUNT] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                                 REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                                 REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
    return offsetof(ucontext_t, uc_mcontext.gregs) + slots[number] * sizeof(greg_t);
}

bool frame_is_synthetic_return(const uint8_t *code, size_t size, struct rule *rule) {
    static const struct {
        const char *bytes;
        size_t size;
        enum rule_kind kind;
    } trampolines[] = {
        {"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", 9, RULE_SIGNAL_RETURN},             /* mov $15, %rax; syscall */
        {"\xb8\x0f\0\0\0\x0f\x05", 7, RULE_SIGNAL_RETURN},                     /* mov $15, %eax; syscall */
        {"\x48\x89\xdc\x48\x8b\x3c\x24", 7, RULE_FIRST_FRAME},                 /* glibc's __start_context */
        {"\xf3\x0f\x1e\xfa\x48\x89\xdc\x48\x8b\x3c\x24", 11, RULE_FIRST_FRAME} /* the same, after endbr64 */
    };
    for (size_t i = 0; i < COUNT_OF(trampolines); i++) {
        if (size >= trampolines[i].size && memcmp(code, trampolines[i].bytes, trampolines[i].size) == 0) {
            *rule = (struct rule){.kind = trampolines[i].kind, .synthetic = true};
            return true;
        }
    }
    return false;
}

/* runtime.goexit is the only function that is just nop; call; nop. address is that of the call. */
bool frame_is_goexit(const uint8_t *code, size_t size, uint64_t address) {
    return address % 16 == 1 && size >= 7 && code[0] == 0xe8 && memcmp(code + 5, "\x90\xcc", 2) == 0;
}

static bool decode_at(const struct code_region *region, uint64_t address, struct decoded *instruction) {
    return decode_full(region->bytes + (address - region->start), region->end - address, instruction);
}

void frame_mark_entries(struct code_region *region) {
    for (uint64_t pc = region->start; pc < region->end;) {
        ZydisDecodedInstruction head;
        if (!decode_head(region->bytes + (pc - region->start), region->end - pc, &head)) {
            pc++;
            continue;
        }
        pc += head.length;
        if (head.mnemonic == ZYDIS_MNEMONIC_CALL && head.raw.imm[0].is_relative)
            code_region_mark_entry(region, pc + head.raw.imm[0].value.u);
        else if (head.mnemonic == ZYDIS_MNEMONIC_LEA && head.raw.modrm.mod == 0 && head.raw.modrm.rm == 5)
            code_region_mark_entry(region, pc + (uint64_t)head.raw.disp.value);
    }
}

/* The DWARF number of the callee-saved register or stack pointer that an operand is part of, or -1. */
static int get_tracked_register(const ZydisDecodedOperand *operand) {
    if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER)
        return -1;
    ZydisRegister enclosing = get_enclosing_register(operand->reg.value);
    if (enclosing >= ZYDIS_REGISTER_R12 && enclosing <= ZYDIS_REGISTER_R15)
        return REGISTER_R12 + (int)(enclosing - ZYDIS_REGISTER_R12);
    return enclosing == ZYDIS_REGISTER_RSP   ? REGISTER_SP
           : enclosing == ZYDIS_REGISTER_RBP ? REGISTER_FP
           : enclosing == ZYDIS_REGISTER_RBX ? REGISTER_RBX
                                             : -1;
}

static int32_t adjust_depth(int32_t depth, int64_t bytes) {
    bool known = depth > 0 && bytes > -MAX_FRAME_BYTES && bytes < MAX_FRAME_BYTES;
    return known && depth + bytes > 0 && depth + bytes < MAX_FRAME_BYTES ? (int32_t)(depth + bytes)
                                                                         : UNKNOWN_DEPTH;
}

static int32_t get_depth_after_write(const struct stack_state *state, const struct decoded *instruction) {
    const ZydisDecodedOperand *source = &instruction->operands[1];
    ZydisMnemonic mnemonic = instruction->head.mnemonic;
    if (source->type == ZYDIS_OPERAND_TYPE_IMMEDIATE && mnemonic == ZYDIS_MNEMONIC_SUB)
        return adjust_depth(state->depth, source->imm.value.s);
    if (source->type == ZYDIS_OPERAND_TYPE_IMMEDIATE && mnemonic == ZYDIS_MNEMONIC_ADD)
        return adjust_depth(state->depth, -source->imm.value.s);
    if (mnemonic == ZYDIS_MNEMONIC_MOV && get_tracked_register(source) == REGISTER_FP)
        return adjust_depth(state->frame_depth, 0);
    if (mnemonic == ZYDIS_MNEMONIC_LEA && source->mem.index == ZYDIS_REGISTER_NONE) {
        if (source->mem.base == ZYDIS_REGISTER_RSP)
            return adjust_depth(state->depth, -source->mem.disp.value);
        if (source->mem.base == ZYDIS_REGISTER_RBP)
            return adjust_depth(state->frame_depth, -source->mem.disp.value);
    }
    return UNKNOWN_DEPTH;
}

static void apply_pop(struct stack_state *state, int popped) {
    if (popped >= 0 && state->saved[popped] == -state->depth)
        state->saved[popped] = 0;
    if (popped == REGISTER_FP)
        state->frame_depth = 0;
    state->depth = popped == REGISTER_SP ? UNKNOWN_DEPTH : adjust_depth(state->depth, -8);
}

static void apply_instruction(struct stack_state *state, const struct decoded *instruction) {
    const ZydisDecodedOperand *operands = instruction->operands;
    int first = instruction->head.operand_count_visible > 0 ? get_tracked_register(&operands[0]) : -1;
    int second = instruction->head.operand_count_visible > 1 ? get_tracked_register(&operands[1]) : -1;
    ZydisMnemonic mnemonic = instruction->head.mnemonic;
    if (instruction->head.meta.category == ZYDIS_CATEGORY_PUSH) {
        state->depth = adjust_depth(state->depth, 8);
        if (first >= 0 && first != REGISTER_SP && !state->saved[first] && state->depth > 0)
            state->saved[first] = -state->depth;
    } else if (instruction->head.meta.category == ZYDIS_CATEGORY_POP) {
        apply_pop(state, first);
    } else if (mnemonic == ZYDIS_MNEMONIC_LEAVE) {
        state->depth = adjust_depth(state->frame_depth, 0);
        apply_pop(state, REGISTER_FP);
    } else if (first == REGISTER_SP && operands[0].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) {
        state->depth = get_depth_after_write(state, instruction);
    } else if (first == REGISTER_FP && operands[0].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) {
        state->frame_depth = mnemonic == ZYDIS_MNEMONIC_MOV && second == REGISTER_SP ? state->depth : 0;
        /* The ABI marks a thread's outermost frame by clearing the frame pointer without saving it. */
        if (mnemonic == ZYDIS_MNEMONIC_XOR && second == REGISTER_FP && !state->saved[REGISTER_FP])
            state->outermost = true;
    }
}

static bool ends_flow(const ZydisDecodedInstruction *head) {
    return head->meta.category == ZYDIS_CATEGORY_RET || head->meta.category == ZYDIS_CATEGORY_UNCOND_BR ||
           head->mnemonic == ZYDIS_MNEMONIC_HLT || head->mnemonic == ZYDIS_MNEMONIC_UD2 ||
           head->mnemonic == ZYDIS_MNEMONIC_INT3;
}

/* A control-flow search for a path to goal, between one known function entry and the next. */
struct search {
    const struct code_region *region;
    uint64_t start, end, goal;
    bool exact;
    uint8_t *lengths; /* of the instruction visited at each byte from start, or 0 */
    ARRAY(struct stack_state) branches;
    struct stack_state at_jump_table; /* its address is 0 until the function has jumped through one */
    unsigned budget;
};

static bool follow_path(struct search *search, struct stack_state *state) {
    while (state->address >= search->start && state->address < search->end && search->budget > 0 &&
           !search->lengths[state->address - search->start]) {
        if (search->exact && state->address == search->goal)
            return true;
        search->budget--;
        struct decoded instruction;
        bool valid = decode_at(search->region, state->address, &instruction);
        search->lengths[state->address - search->start] = valid ? instruction.head.length : 1;
        if (!valid)
            return false;
        state->address += instruction.head.length;
        ZydisInstructionCategory category = instruction.head.meta.category;
        if (!search->exact && state->address == search->goal)
            return category == ZYDIS_CATEGORY_CALL;
        apply_instruction(state, &instruction);

        bool jumps = category == ZYDIS_CATEGORY_COND_BR || category == ZYDIS_CATEGORY_UNCOND_BR;
        if (jumps && instruction.head.raw.imm[0].is_relative) {
            array_push(&search->branches, *state);
            search->branches.items[search->branches.count - 1].address += instruction.head.raw.imm[0].value.u;
        } else if (jumps && state->depth != 8) {
            search->at_jump_table = *state;
        }
        if (ends_flow(&instruction.head))
            return false;
    }
    return false;
}

/* The first instruction at or after an address that is neither visited nor padding. */
static uint64_t find_next_unvisited(const struct search *search, uint64_t pc) {
    struct decoded instruction;
    while (pc < search->end) {
        if (search->lengths[pc - search->start])
            pc += search->lengths[pc - search->start];
        else if (decode_at(search->region, pc, &instruction) &&
                 (instruction.head.mnemonic == ZYDIS_MNEMONIC_NOP ||
                  instruction.head.mnemonic == ZYDIS_MNEMONIC_INT3))
            pc += instruction.head.length;
        else
            break;
    }
    return pc;
}

/* Code that no branch reaches is a case of the function's jump table, or else another function. */
static bool find_goal(struct search *search, struct stack_state *found) {
    for (uint64_t pc = search->start; pc < search->goal + search->exact && search->budget > 0;
         pc = find_next_unvisited(search, pc)) {
        *found = search->at_jump_table.address ? search->at_jump_table : (struct stack_state){.depth = 8};
        found->address = pc;
        found->from_entry = pc == search->region->file_entry;
        while (!follow_path(search, found)) {
            if (search->branches.count == 0) {
                found->address = 0;
                break;
            }
            *found = search->branches.items[--search->branches.count];
        }
        if (found->address)
            return true;
    }
    return false;
}

static bool trace_function(const struct code_region *region, uint64_t address, bool exact,
                           struct stack_state *found) {
    size_t size = region->end - region->start;
    size_t offset = address - !exact - region->start;
    const uint8_t *entry = memrchr(region->is_entry, true, offset + 1);
    const uint8_t *next = memchr(region->is_entry + offset + 1, true, size - offset - 1);
    struct search search = {
        .region = region,
        .start = region->start + (entry ? (size_t)(entry - region->is_entry) : 0),
        .end = region->start + (next ? (size_t)(next - region->is_entry) : size),
        .goal = address,
        .exact = exact,
        .budget = MAX_INSTRUCTIONS,
    };
    search.lengths = mem_alloc(search.end - search.start, 1);
    bool reached = find_goal(&search, found);
    free(search.lengths);
    free(search.branches.items);
    return reached;
}

bool frame_infer_rule(const struct code_region *region, uint64_t address, bool exact, struct rule *rule) {
    struct stack_state state;
    if (!trace_function(region, address, exact, &state))
        return false;
    /* Only a process entry point can make a call without first aligning the stack, as it has no caller. */
    if (state.outermost || (state.from_entry && !exact && state.depth == 8)) {
        *rule = (struct rule){.kind = RULE_FIRST_FRAME};
        return true;
    }
    bool has_frame_pointer = state.frame_depth > 0 && state.saved[REGISTER_FP] == -state.frame_depth;
    /* The ABI aligns the stack at every call, so any other depth means that the analysis is wrong. */
    if (!has_frame_pointer && (state.depth <= 0 || (!exact && state.depth % 16 != 0)))
        return false;
    *rule = (struct rule){
        .kind = RULE_OFFSETS,
        .cfa_register = has_frame_pointer ? REGISTER_FP : REGISTER_SP,
        .cfa_offset = has_frame_pointer ? state.frame_depth : state.depth,
    };
    memcpy(rule->saved, state.saved, sizeof(rule->saved));
    rule->saved[REGISTER_IP] = -8;
    return true;
}
