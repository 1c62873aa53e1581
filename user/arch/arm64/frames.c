#include "arch/frames.h"

#include <signal.h>
#include <sys/syscall.h>

#include "arch/arm64/encoding.h"

/* Bounds the work per address, because it blocks the ring reader. */
constexpr int MAX_DISTANCE = 50000 * INSTRUCTION_BYTES;
constexpr int MAX_FRAME_BYTES = 1 << 24;

/* The two-word frame record may be anywhere in its frame, so this CFA is only a lower bound. */
const struct rule frame_pointer_guess = {
    .kind = RULE_FRAME_POINTER,
    .cfa_register = REGISTER_FP,
    .cfa_offset = 16,
    .saved = {[REGISTER_FP] = -16, [REGISTER_RETURN] = -8},
};

struct rule frame_make_go_rule(int32_t cfa_offset) {
    return (struct rule){
        .kind = RULE_OFFSETS,
        .cfa_register = REGISTER_SP,
        .cfa_offset = cfa_offset,
        .saved = {[REGISTER_FP] = cfa_offset ? -cfa_offset - 8 : 0, [REGISTER_RETURN] = -cfa_offset},
    };
}

size_t frame_get_signal_slot(int number) {
    return sizeof(siginfo_t) + offsetof(ucontext_t, uc_mcontext.regs) + (size_t)number * sizeof(uint64_t);
}

bool frame_is_synthetic_return(const uint8_t *code, size_t size, struct rule *rule) {
    uint32_t words[4] = {0};
    memcpy(words, code, size < sizeof(words) ? size : sizeof(words));
    bool ends_signal = words[0] == (0xd2800008 | SYS_rt_sigreturn << 5) && words[1] == A64_SVC;
    /* glibc's __startcontext: bti or nop; mov x0, x19; cbnz x0, setcontext; b exit */
    bool ends_context = (is_bti(words[0]) || words[0] == A64_NOP) && words[1] == 0xaa1303e0 &&
                        matches_mask(words[2], 0xff00001f, 0xb5000000) && is_b(words[3]);
    if (ends_signal || ends_context)
        *rule = (struct rule){.kind = ends_signal ? RULE_SIGNAL_RETURN : RULE_FIRST_FRAME, .synthetic = true};
    return ends_signal || ends_context;
}

/* runtime.goexit is the only function that is just a no-op mov and a call; address is that of the call. */
bool frame_is_goexit(const uint8_t *code, size_t size, uint64_t address) {
    return address % 16 == INSTRUCTION_BYTES && size >= 2 * sizeof(uint32_t) && is_bl(load_word(code)) &&
           load_word(code + INSTRUCTION_BYTES) == 0;
}

static uint32_t read_region_word(const struct code_region *region, uint64_t address) {
    bool in_region = address >= region->start && address + INSTRUCTION_BYTES <= region->end;
    return in_region ? load_word(region->bytes + (address - region->start)) : 0;
}

void frame_mark_entries(struct code_region *region) {
    for (uint64_t pc = region->start + -region->start % INSTRUCTION_BYTES; pc < region->end;
         pc += INSTRUCTION_BYTES)
        if (is_bl(read_region_word(region, pc)))
            code_region_mark_entry(region, get_relative_target(read_region_word(region, pc), pc));
}

/* What one instruction does to the stack. */
struct stack_effect {
    int64_t sp_delta; /* change of the stack pointer */
    bool unbounded;   /* it sets the stack pointer from another register */
    bool stores;
    unsigned count, registers[2]; /* the integer registers that it stores or loads */
    int64_t offset; /* of the first register's slot, from the stack pointer before the instruction */
};

static struct stack_effect get_stack_effect(uint32_t word) {
    struct stack_effect effect = {.stores = !get_field(word, 22, 1),
                                  .registers = {get_destination(word), get_field(word, 10, 5)}};
    bool on_stack = get_source(word) == REGISTER_SP;
    bool vector = get_field(word, 26, 1);
    unsigned indexing = 0; /* 1: post-indexed; 3: pre-indexed */
    if (is_add_immediate(word) || matches_mask(word, 0xbfe00000, 0x8b200000)) {
        effect.unbounded = get_destination(word) == REGISTER_SP && !(on_stack && is_add_immediate(word));
        effect.sp_delta = get_destination(word) == REGISTER_SP && !effect.unbounded ? get_addend(word) : 0;
        return effect;
    }
    if (on_stack && matches_mask(word, 0x3a000000, 0x28000000)) { /* stp, ldp */
        unsigned size = get_field(word, 30, 2);
        effect.count = !vector && size == 2 ? 2 : 0;
        effect.offset = get_signed_field(word, 15, 7) * (4 << (vector ? size : size / 2));
        indexing = get_field(word, 23, 2);
    } else if (on_stack && matches_mask(word, 0xfba00400, 0xf8000400)) { /* str, ldr, with an index */
        effect.count = !vector;
        effect.offset = get_signed_field(word, 12, 9);
        indexing = get_field(word, 10, 2);
    } else if (on_stack && matches_mask(word, 0xff800000, 0xf9000000)) {
        effect.count = 1;
        effect.offset = (int64_t)get_field(word, 10, 12) * 8;
    }
    effect.sp_delta = indexing & 1 ? effect.offset : 0;
    effect.offset = indexing == 1 ? 0 : effect.offset;
    return effect;
}

static bool transfers_link_register(const struct stack_effect *effect) {
    return (effect->count > 0 && effect->registers[0] == REGISTER_RETURN) ||
           (effect->count > 1 && effect->registers[1] == REGISTER_RETURN);
}

static bool ends_flow(uint32_t word) {
    return is_b(word) || (is_register_branch(word) && !is_call(word));
}

/* Records the first stack slot of each callee-saved register. base is the stack pointer's offset. */
static void record_saved_slots(const struct stack_effect *effect, int64_t base, struct rule *rule) {
    for (unsigned i = 0; i < effect->count; i++) {
        unsigned number = effect->registers[i];
        if (number >= REGISTER_FIRST_SAVED && number <= REGISTER_RETURN && !rule->saved[number])
            rule->saved[number] = (int32_t)(base + effect->offset + 8LL * i);
    }
}

/* Whether the function returns, or saves its link register, before it loads that or makes a call. */
static bool is_link_register_live(const struct code_region *region, uint64_t address, struct rule *rule) {
    int64_t sp_delta = 0;
    for (uint64_t pc = address, steps = 0; steps < MAX_DISTANCE / INSTRUCTION_BYTES; steps++) {
        uint32_t word = read_region_word(region, pc);
        struct stack_effect effect = get_stack_effect(word);
        if (is_return(word) || (transfers_link_register(&effect) && effect.stores)) {
            *rule = (struct rule){.kind = RULE_OFFSETS,
                                  .cfa_register = REGISTER_SP,
                                  .cfa_offset = is_return(word) ? (int32_t)sp_delta : 0};
            return sp_delta >= 0 ? sp_delta < MAX_FRAME_BYTES : !is_return(word);
        }
        if (!word || is_call(word) || transfers_link_register(&effect) || effect.unbounded)
            return false;
        sp_delta += effect.sp_delta;
        pc = is_b(word) ? get_relative_target(word, pc) : pc + INSTRUCTION_BYTES;
    }
    return false;
}

/* Returns the start of the nearest code before address that saves the link register, or 0. */
static uint64_t find_prologue(const struct code_region *region, uint64_t address) {
    bool saved = false;
    for (uint64_t pc = address - INSTRUCTION_BYTES; pc >= region->start && address - pc < MAX_DISTANCE;
         pc -= INSTRUCTION_BYTES) {
        uint32_t word = read_region_word(region, pc);
        struct stack_effect effect = get_stack_effect(word);
        if (saved && (ends_flow(word) || is_call(word)))
            return pc + INSTRUCTION_BYTES;
        saved |= transfers_link_register(&effect) && effect.stores;
        if (region->is_entry[pc - region->start] || pc - region->start < INSTRUCTION_BYTES)
            return saved ? pc : 0;
    }
    return 0;
}

/*
 * A frame is set up once and keeps its size until an epilogue. So a linear scan from the prologue that
 * ignores epilogue instructions is enough.
 */
static bool read_prologue(const struct code_region *region, uint64_t start, uint64_t end, struct rule *rule) {
    int64_t depth = 0, frame_depth = 0;
    bool unbounded = false;
    *rule = (struct rule){.kind = RULE_OFFSETS};
    for (uint64_t pc = start; pc < end && depth < MAX_FRAME_BYTES; pc += INSTRUCTION_BYTES) {
        uint32_t word = read_region_word(region, pc);
        struct stack_effect effect = get_stack_effect(word);
        if (effect.stores && !unbounded)
            record_saved_slots(&effect, -depth, rule);
        if (is_add_immediate(word) && get_destination(word) == REGISTER_FP &&
            get_source(word) == REGISTER_SP && depth - get_addend(word) == -rule->saved[REGISTER_FP])
            frame_depth = -rule->saved[REGISTER_FP];
        depth -= effect.sp_delta < 0 ? effect.sp_delta : 0;
        unbounded |= effect.unbounded;
    }
    rule->cfa_register = frame_depth ? REGISTER_FP : REGISTER_SP;
    rule->cfa_offset = (int32_t)(frame_depth ? frame_depth : depth);
    return rule->saved[REGISTER_RETURN] < 0 && depth < MAX_FRAME_BYTES && (frame_depth || !unbounded);
}

bool frame_infer_rule(const struct code_region *region, uint64_t address, bool exact, struct rule *rule) {
    if (address % INSTRUCTION_BYTES ||
        (!exact && !is_call(read_region_word(region, address - INSTRUCTION_BYTES))))
        return false;
    if (exact && is_link_register_live(region, address, rule))
        return true;
    uint64_t start = find_prologue(region, address);
    if (start)
        return read_prologue(region, start, address, rule);
    /* A function that makes a call and has not saved its link register can never return. */
    *rule = (struct rule){.kind = RULE_FIRST_FRAME};
    return !exact && read_region_word(region, address + INSTRUCTION_BYTES) == A64_SVC;
}
