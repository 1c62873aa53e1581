#include "arch/patch.h"

#include <string.h>

#include "arch/x86_64/prologue.h"
#include "base/cleanup.h"

constexpr int RAX = 0;
constexpr int RSP = 4;
constexpr int RIP_RELATIVE = 5;
constexpr int OPCODE_ADD = 0x03;
constexpr int OPCODE_STORE = 0x89;
constexpr int OPCODE_LOAD = 0x8b;
constexpr int OPCODE_LEA = 0x8d;
constexpr int OPCODE_IMUL = 0xaf;

enum form {
    REGISTERS_32,
    REGISTERS_64,
    MEMORY_8, /* at the address in rm */
    MEMORY_64,
};

struct constants {
    /* Addresses of the literals that the generated code loads. */
    uint64_t samplers, counts, active, every_release, enter, gadget, mark;
    uint32_t sampler_count, counter_count;
};

/* Returns the x86 register encoding of argument 1 to 4: rdi, rsi, rdx or rcx. */
static uint8_t encode_argument(unsigned number) {
    static const uint8_t numbers[] = {7, 6, 2, 1};
    return numbers[number - 1];
}

/* A trampoline's two scratch registers. */
struct scratch {
    uint8_t address, value;
    bool saves_address, saves_value;
};

/* An instruction with a REX prefix and a ModR/M byte. For a group of opcodes, reg picks the member. */
static void emit_operation(struct emitter *code, enum form form, uint8_t opcode, uint8_t reg, uint8_t rm) {
    uint8_t rex =
        (uint8_t)((form == REGISTERS_32 || form == MEMORY_8 ? 0x40 : 0x48) | reg >> 3 << 2 | rm >> 3);
    if (rex != 0x40)
        emit_instruction(code, rex);
    if (opcode == OPCODE_IMUL)
        emit_instruction(code, 0x0f);
    emit_instruction(code, opcode, (uint8_t)((form <= REGISTERS_64 ? 0xc0 : 0) | (reg & 7) << 3 | (rm & 7)));
}

/* With the operand offset(%rsp). */
static void emit_on_stack(struct emitter *code, uint8_t opcode, uint8_t reg, int32_t offset) {
    emit_instruction(code, (uint8_t)(0x48 | reg >> 3 << 2), opcode, (uint8_t)(0x84 | (reg & 7) << 3), 0x24);
    emit_u32(code, (uint32_t)offset);
}

static bool uses_sampler(struct call_shape shape) {
    return shape.kind != CALL_RELEASE && !call_is_sized_by_result(shape.kind);
}

/* Only registers that the function itself clobbers are free (see entry.S). No candidate is an argument. */
static struct scratch choose_scratch(const struct patched_function *function) {
    static const uint8_t candidates[] = {RAX, 11, 10};
    uint8_t order[COUNT_OF(candidates)];
    size_t count = 0;
    unsigned written = function->prologue.written | (function->shape.kind != CALL_RELEASE ? 1U << RAX : 0);
    for (unsigned is_written = 2; is_written-- > 0;)
        for (size_t i = 0; i < COUNT_OF(candidates); i++)
            if ((written >> candidates[i] & 1) == is_written)
                order[count++] = candidates[i];
    return (struct scratch){order[0], order[1], !(written >> order[0] & 1),
                            uses_sampler(function->shape) && !(written >> order[1] & 1)};
}

/* OPCODE_STORE saves and OPCODE_LOAD restores. This early, nothing below the stack pointer is in use. */
static void emit_scratch(struct emitter *code, uint8_t opcode, struct scratch scratch) {
    if (scratch.saves_address)
        emit_on_stack(code, opcode, scratch.address, -8);
    if (scratch.saves_value)
        emit_on_stack(code, opcode, scratch.value, -16);
}

static void emit_add_constant(struct emitter *code, uint8_t reg, uint64_t constant) {
    emit_operation(code, MEMORY_64, OPCODE_ADD, reg, RIP_RELATIVE);
    emit_relative(code, constant, 0);
}

static void emit_zero_test(struct emitter *code, uint8_t address_register) {
    emit_operation(code, MEMORY_8, 0x80, 7, address_register); /* cmpb */
    emit_instruction(code, 0);
}

static void emit_jump_unless_zero(struct emitter *code, uint8_t address_register, uint64_t target) {
    emit_zero_test(code, address_register);
    emit_with_target(code, target, 0x0f, 0x85); /* jne */
}

/* if (*active && (*every_release || *filter_get_counter(filter, pointer) != 0)) goto slow; */
static void emit_filter_test(struct emitter *code, const struct constants *constants, struct call_shape shape,
                             struct scratch scratch, uint64_t slow) {
    emit_operation(code, MEMORY_64, OPCODE_LOAD, scratch.address, RIP_RELATIVE);
    emit_relative(code, constants->active, 0);
    emit_zero_test(code, scratch.address);
    uint64_t skipped = emit_instruction(code, 0x74, 0) + 2; /* je to the end of this test */
    emit_operation(code, MEMORY_64, OPCODE_LOAD, scratch.address, RIP_RELATIVE);
    emit_relative(code, constants->every_release, 0);
    emit_jump_unless_zero(code, scratch.address, slow);
    emit_operation(code, REGISTERS_32, OPCODE_LOAD, scratch.address, encode_argument(shape.pointer));
    emit_operation(code, REGISTERS_32, 0xc1, 5, scratch.address); /* shr */
    emit_instruction(code, FILTER_GRANULE_BITS);
    emit_operation(code, REGISTERS_32, 0x81, 4, scratch.address); /* and */
    emit_u32(code, constants->counter_count - 1);
    emit_add_constant(code, scratch.address, constants->counts);
    emit_jump_unless_zero(code, scratch.address, slow);
    emit_overwrite(code, skipped - 1, &(uint8_t){(uint8_t)(emit_get_address(code) - skipped)}, 1);
}

/* Emits the fast path of the sampler. The runtime image handles a counter that expires. */
static void emit_sampler_test(struct emitter *code, const struct constants *constants,
                              const struct patched_function *function, struct scratch scratch,
                              uint64_t slow) {
    uint8_t size = encode_argument(function->shape.size);
    emit_on_stack(code, OPCODE_LEA, scratch.address, function->prologue.stack_growth);
    emit_operation(code, REGISTERS_32, 0xc1, 5, scratch.address); /* shr */
    emit_instruction(code, SAMPLER_STACK_SHIFT - SAMPLER_SIZE_BITS);
    emit_operation(code, REGISTERS_32, 0x81, 4, scratch.address); /* and */
    emit_u32(code, (constants->sampler_count - 1) << SAMPLER_SIZE_BITS);
    emit_add_constant(code, scratch.address, constants->samplers);
    if (function->shape.count == 0) {
        emit_operation(code, MEMORY_64, OPCODE_LOAD, scratch.value, scratch.address);
        emit_operation(code, REGISTERS_64, 0x83, 7, size); /* cmp, so that a size of 0 borrows 1 */
        emit_instruction(code, 1);
        emit_operation(code, REGISTERS_64, 0x1b, scratch.value, size); /* sbb */
        emit_with_target(code, slow, 0x0f, 0x86);                      /* jbe */
    } else {
        emit_operation(code, REGISTERS_64, OPCODE_LOAD, scratch.value, size);
        emit_operation(code, REGISTERS_64, OPCODE_IMUL, scratch.value,
                       encode_argument(function->shape.count));
        emit_operation(code, REGISTERS_64, 0xf7, 3, scratch.value); /* neg */
        emit_operation(code, MEMORY_64, OPCODE_ADD, scratch.value, scratch.address);
        emit_with_target(code, slow, 0x0f, 0x83); /* jnc: the counter is below the size, or the size is 0 */
        emit_with_target(code, slow, 0x0f, 0x84); /* jz */
    }
    emit_operation(code, MEMORY_64, OPCODE_STORE, scratch.value, scratch.address);
}

/*
 * A hooked function reached by a tail call must not sample the call a second time. So a function that may
 * make a tail call runs above the first two pairs of a struct wrap_frame.
 */
static void emit_marked_frame(struct emitter *code, const struct constants *constants) {
    emit_with_target(code, constants->mark, 0xff, 0x35);   /* push mark */
    emit_with_target(code, constants->gadget, 0xff, 0x35); /* push gadget */
    emit_instruction(code, 0xe8, 6, 0, 0, 0);              /* call 1f */
    emit_instruction(code, 0x48, 0x8d, 0x64, 0x24, 0x10);  /* lea 16(%rsp), %rsp */
    emit_instruction(code, 0xc3);                          /* ret */
    emit_instruction(code, 0xe8, 1, 0, 0, 0, 0xcc);        /* 1: call over a trap, for the return predictor */
    emit_instruction(code, 0x48, 0x8d, 0x64, 0x24, 0x08);  /* lea 8(%rsp), %rsp */
    emit_with_target(code, constants->gadget, 0xff, 0x35); /* push gadget */
}

/*
 * Returns the target for jump, padded so that the displacement's low byte, which is the same at any
 * trampoline address, is not int3.
 */
static uint64_t emit_landing(struct emitter *code, uint64_t jump) {
    if ((uint8_t)(emit_get_address(code) - jump - JUMP_BYTES) == BREAKPOINT_INSTRUCTION)
        emit_instruction(code, BREAKPOINT_INSTRUCTION);
    return emit_get_address(code);
}

static void add_patch(struct trampoline *trampoline, uint64_t address, const uint8_t *original,
                      uint64_t target) {
    auto_emitter struct emitter jump = {.base = address};
    emit_with_target(&jump, target, JUMP_OPCODE);
    trampoline->out_of_range |= jump.out_of_range;

    struct patch patch = {.address = address};
    memcpy(patch.original, original, JUMP_BYTES);
    memcpy(patch.jump, jump.bytes.items, JUMP_BYTES);
    trampoline->has_breakpoint_byte |= memchr(patch.jump, BREAKPOINT_INSTRUCTION, JUMP_BYTES) != nullptr;
    array_push(&trampoline->patches, patch);
}

/* Returns the index of the allocating function at entry, or functions.count if there is none. */
static size_t find_allocating_function(const struct patch_plan *patch_plan, uint64_t entry) {
    size_t i = 0;
    while (i < patch_plan->functions.count && (patch_plan->functions.items[i].entry != entry ||
                                               patch_plan->functions.items[i].shape.kind != CALL_ALLOCATE))
        i++;
    return i;
}

/*
 * A marked frame costs a mispredicted return. If every tail call is a direct jump to an allocating function,
 * as from realloc to malloc, those jumps are patched to bypass that function's test instead.
 */
static size_t count_bypasses(const struct patch_plan *patch_plan, const struct patched_function *function) {
    const struct prologue *prologue = &function->prologue;
    if (!function->forwards || !uses_sampler(function->shape) || prologue->has_other_exits ||
        prologue->reenters)
        return 0;
    for (size_t i = 0; i < prologue->exit_count; i++)
        if (prologue->exits[i].address < function->entry + prologue->length ||
            find_allocating_function(patch_plan, prologue->exits[i].target) == patch_plan->functions.count)
            return 0;
    return prologue->exit_count;
}

static void emit_undo(struct emitter *code, const struct prologue *prologue) {
    if (prologue->stack_growth)
        emit_on_stack(code, OPCODE_LEA, RSP, prologue->stack_growth);
}

static void emit_tests(struct emitter *code, const struct constants *constants,
                       const struct patched_function *function, uint64_t slow) {
    struct call_shape shape = function->shape;
    struct scratch scratch = choose_scratch(function);
    emit_scratch(code, OPCODE_STORE, scratch);
    if (shape.kind == CALL_RELEASE || shape.kind == CALL_RESIZE)
        emit_filter_test(code, constants, shape, scratch, slow);
    if (uses_sampler(shape))
        emit_sampler_test(code, constants, function, scratch, slow);
    if (call_is_sized_by_result(shape.kind))
        emit_with_target(code, slow, JUMP_OPCODE);
    emit_scratch(code, OPCODE_LOAD, scratch);
}

/* Returns the address that runs the function without the sampler and filter tests. */
static uint64_t emit_function(struct trampoline *trampoline, struct emitter *code,
                              const struct constants *constants, const struct trampoline_addresses *addresses,
                              const struct patched_function *function, bool marks) {
    const struct prologue *prologue = &function->prologue;
    struct hooked_function hooked = {.entry = addresses->bias + function->entry,
                                     .gadget = addresses->gadget,
                                     .shape = function->shape,
                                     .may_throw = function->may_throw};
    uint64_t relocated[PROLOGUE_MAX_BYTES] = {0};

    emit_align(code, sizeof(uint64_t));
    uint64_t description = emit_data(code, &hooked, sizeof(hooked));
    uint64_t description_pointer = emit_u64(code, description);
    uint64_t slow = emit_get_address(code);
    emit_scratch(code, OPCODE_LOAD, choose_scratch(function));
    emit_undo(code, prologue);
    emit_with_target(code, description_pointer, 0xff, 0x35); /* push description */
    emit_with_target(code, constants->enter, 0xff, 0x25);    /* jmp *enter */

    emit_align(code, CACHE_LINE_BYTES);
    uint64_t jump = hooked.entry + prologue->jump_offset;
    add_patch(trampoline, jump, prologue->bytes + prologue->jump_offset, emit_landing(code, jump));
    emit_tests(code, constants, function, slow);
    /*
     * The tests preserve the effect of a push. Any other first instruction is rerun for its flags or
     * register.
     */
    if (prologue->pushes && !marks)
        prologue_relocate(prologue, hooked.entry, prologue->jump_offset, code, relocated);
    else
        emit_undo(code, prologue);

    hooked.bypass = emit_get_address(code);
    if (marks)
        emit_marked_frame(code, constants);
    hooked.original = emit_get_address(code);
    prologue_relocate(prologue, hooked.entry, 0, code, relocated);
    emit_overwrite(code, description, &hooked, sizeof(hooked));

    for (size_t offset = prologue->jump_offset + 1U; offset < prologue->length; offset++)
        if (relocated[offset])
            array_push(&trampoline->detours, (struct detour){hooked.entry + offset, relocated[offset]});
    return hooked.bypass;
}

static void emit_bypasses(struct trampoline *trampoline, struct emitter *code,
                          const struct patch_plan *patch_plan, uint64_t bias,
                          const uint64_t *bypass_addresses) {
    for (size_t i = 0; i < patch_plan->functions.count; i++) {
        const struct patched_function *function = &patch_plan->functions.items[i];
        for (size_t k = 0; k < count_bypasses(patch_plan, function); k++) {
            struct tail_jump exit = function->prologue.exits[k];
            add_patch(trampoline, bias + exit.address, function->bytes + (exit.address - function->entry),
                      emit_landing(code, bias + exit.address));
            emit_with_target(code, bypass_addresses[find_allocating_function(patch_plan, exit.target)],
                             JUMP_OPCODE);
        }
    }
}

struct trampoline trampoline_build(const struct patch_plan *patch_plan,
                                   const struct trampoline_addresses *addresses) {
    struct trampoline trampoline = {.address = addresses->address};
    struct emitter *code = &(struct emitter){.base = addresses->address};
    size_t patch_count = patch_plan->functions.count;
    for (size_t i = 0; i < patch_plan->functions.count; i++)
        patch_count += count_bypasses(patch_plan, &patch_plan->functions.items[i]);
    emit_data(code, &(struct trampoline_header){TRAMPOLINE_MAGIC, patch_count},
              sizeof(struct trampoline_header));
    uint64_t table = emit_get_address(code);
    for (size_t i = 0; i < patch_count; i++)
        emit_data(code, &(struct patch){0}, sizeof(struct patch));

    struct constants constants = {.sampler_count = addresses->sampler_count,
                                  .counter_count = addresses->counter_count};
    constants.samplers = emit_u64(code, addresses->samplers);
    constants.counts = emit_u64(code, addresses->counts);
    constants.active = emit_u64(code, addresses->active);
    constants.every_release = emit_u64(code, addresses->every_release);
    constants.enter = emit_u64(code, addresses->enter);
    constants.gadget = emit_u64(code, addresses->gadget);
    constants.mark = emit_u64(code, compute_wrap_mark(addresses->gadget));

    auto_free uint64_t *bypass_addresses =
        mem_alloc(patch_plan->functions.count + 1, sizeof(*bypass_addresses));
    for (size_t i = 0; i < patch_plan->functions.count; i++) {
        const struct patched_function *function = &patch_plan->functions.items[i];
        bool marks = function->forwards && function->shape.kind != CALL_RELEASE &&
                     !count_bypasses(patch_plan, function);
        bypass_addresses[i] = emit_function(&trampoline, code, &constants, addresses, function, marks);
    }
    emit_bypasses(&trampoline, code, patch_plan, addresses->bias, bypass_addresses);
    for (size_t i = 0; i < trampoline.patches.count; i++)
        emit_overwrite(code, table + i * sizeof(struct patch), &trampoline.patches.items[i],
                       sizeof(struct patch));
    emit_align(code, PAGE_BYTES);
    trampoline.bytes = code->bytes.items;
    trampoline.size = code->bytes.count;
    trampoline.out_of_range |= code->out_of_range;
    return trampoline;
}

void trampoline_clear(struct trampoline *trampoline) {
    free(trampoline->bytes);
    free(trampoline->patches.items);
    free(trampoline->detours.items);
    *trampoline = (struct trampoline){0};
}
