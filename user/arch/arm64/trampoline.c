/* A trampoline clobbers only x16, x17 and the flags, which no call preserves. */
#include "arch/patch.h"

#include <stddef.h>
#include <stdlib.h>

#include "arch/arm64/entry.h"
#include "arch/arm64/prologue.h"

constexpr int SIZE_BITS = 31; /* larger sizes and counts are left to the runtime image */
/* Width of the flags that hook_before() records for a plain allocation. */
constexpr int PACKED_FLAG_BITS = 10;

/* Addresses of the literals that the generated code loads. */
struct constants {
    uint64_t samplers, counts, active, every_release, gadget;
    uint64_t slow_path, marking, returning;
};

struct builder {
    struct emitter code;
    struct constants constants;
    const struct trampoline_addresses *addresses;
};

#define WRAP_FIELD_OFFSET(field)                                                                             \
    (sizeof(uint64_t) + offsetof(struct wrap_frame, field) + offsetof(struct gadget_frame, word))

static_assert(offsetof(struct call_state, next) == 144, "entry.S depends on the layout");

static void emit_far_jump(struct emitter *code, uint64_t constant) {
    emit_with_target(code, encode_load_literal(REGISTER_X16), constant);
    emit_instruction(code, encode_br(REGISTER_X16));
}

static void emit_load_byte(struct emitter *code) {
    emit_instruction(code, 0x39400210); /* ldrb w16, [x16] */
}

static void emit_jump_unless_zero(struct emitter *code, uint64_t target) {
    emit_load_byte(code);
    emit_with_target(code, encode_cbnz(REGISTER_X16), target);
}

/* if (*active && (*every_release || *filter_get_counter(filter, pointer) != 0)) goto slow; */
static void emit_filter_test(struct builder *builder, unsigned pointer, uint64_t slow) {
    struct emitter *code = &builder->code;
    emit_with_target(code, encode_load_literal(REGISTER_X16), builder->constants.active);
    emit_load_byte(code);
    uint64_t skip = emit_instruction(code, encode_cbz(REGISTER_X16));
    emit_with_target(code, encode_load_literal(REGISTER_X16), builder->constants.every_release);
    emit_jump_unless_zero(code, slow);
    emit_instruction(code, encode_extract_bits(REGISTER_X16, pointer, FILTER_GRANULE_BITS,
                                               (unsigned)__builtin_ctz(builder->addresses->counter_count)));
    emit_with_target(code, encode_load_literal(REGISTER_X17), builder->constants.counts);
    emit_instruction(code, encode_add_shifted(REGISTER_X16, REGISTER_X17, REGISTER_X16, 0));
    emit_jump_unless_zero(code, slow);
    emit_retarget(code, skip, emit_get_address(code));
}

static void emit_size_test(struct emitter *code, unsigned size, uint64_t slow) {
    emit_with_target(code, encode_cbz(size), slow);
    emit_instruction(code, encode_extract_bits(REGISTER_X16, size, SIZE_BITS, 64 - SIZE_BITS));
    emit_with_target(code, encode_cbnz(REGISTER_X16), slow);
}

/* Emits the fast path of the sampler, for a counter that does not expire. */
static void emit_sampler_test(struct builder *builder, struct call_shape shape, uint64_t slow) {
    struct emitter *code = &builder->code;
    uint32_t size = shape.size - 1U, count = shape.count - 1U;
    emit_size_test(code, size, slow);
    if (shape.count)
        emit_size_test(code, count, slow);
    emit_instruction(code, encode_add_immediate(REGISTER_X16, REGISTER_SP, -(int32_t)sizeof(uint64_t)));
    emit_instruction(code, encode_extract_bits(REGISTER_X16, REGISTER_X16, SAMPLER_STACK_SHIFT,
                                               (unsigned)__builtin_ctz(builder->addresses->sampler_count)));
    emit_with_target(code, encode_load_literal(REGISTER_X17), builder->constants.samplers);
    emit_instruction(code, encode_add_shifted(REGISTER_X16, REGISTER_X17, REGISTER_X16, SAMPLER_SIZE_BITS));
    emit_instruction(code, encode_load(REGISTER_X17, REGISTER_X16, 0));
    emit_instruction(code, shape.count ? 0x9b00c411 | count << 16 | size << 5 /* msub x17, size, count, x17 */
                                       : 0xcb000231 | size << 16);            /* sub x17, x17, size */
    emit_instruction(code, 0xf100023f);                                       /* cmp x17, #0 */
    emit_with_target(code, 0x5400000d, slow);                                 /* b.le */
    emit_instruction(code, encode_store(REGISTER_X17, REGISTER_X16, 0));
}

static void emit_saved_registers(struct emitter *code, const struct rule *frame,
                                 uint32_t (*access)(unsigned, unsigned, size_t)) {
    for (unsigned number = 0; number < REGISTER_COUNT; number++)
        if (frame->saved[number])
            emit_instruction(
                code, access(number, REGISTER_SP, (size_t)frame->cfa_offset + (size_t)frame->saved[number]));
}

/* Rebuilds from x17 the frame that emit_unwrap() removed, and continues in the runtime image. */
static void emit_rewrap(struct builder *builder, uint64_t description) {
    struct emitter *code = &builder->code;
    emit_instruction(code, encode_add_immediate(REGISTER_SP, REGISTER_SP, -WRAPPED_BYTES));
    emit_instruction(code, encode_store(REGISTER_RETURN, REGISTER_SP, WRAPPED_BYTES - sizeof(uint64_t)));
    emit_with_target(code, encode_adr(REGISTER_X16), description);
    emit_instruction(code, encode_store(REGISTER_X16, REGISTER_SP, WRAP_FIELD_OFFSET(function)));
    emit_instruction(code, encode_extract_bits(REGISTER_X16, REGISTER_X17, 0, PACKED_FLAG_BITS));
    emit_instruction(code, encode_store(REGISTER_X16, REGISTER_SP, WRAP_FIELD_OFFSET(flags)));
    emit_instruction(
        code, encode_extract_bits(REGISTER_X16, REGISTER_X17, PACKED_FLAG_BITS, 64 - PACKED_FLAG_BITS));
    emit_instruction(code, encode_store(REGISTER_X16, REGISTER_SP, WRAP_FIELD_OFFSET(size)));
    emit_far_jump(code, builder->constants.returning);
}

/* A size too large to pack belongs to a call that fails. */
static void emit_unwrap(struct emitter *code) {
    emit_instruction(code, encode_load(REGISTER_X17, REGISTER_SP, WRAP_FIELD_OFFSET(flags)));
    emit_instruction(code, encode_load(REGISTER_X16, REGISTER_SP, WRAP_FIELD_OFFSET(size)));
    emit_instruction(code, encode_add_shifted(REGISTER_X17, REGISTER_X17, REGISTER_X16, PACKED_FLAG_BITS));
    emit_instruction(code, encode_load(REGISTER_RETURN, REGISTER_SP, WRAPPED_BYTES - sizeof(uint64_t)));
    emit_instruction(code, encode_add_immediate(REGISTER_SP, REGISTER_SP, WRAPPED_BYTES));
}

/*
 * The exception unwinder must find only known frames between a function and its caller. So the call runs in a
 * copy of the gadget's frame and returns to the gadget, which calls back into the trampoline through
 * gadget->called. gadget->scratch holds the runtime image's packed state, or 0 for a call that is only
 * marked.
 */
static void emit_throwing_calls(struct builder *builder, const struct patched_function *function,
                                uint64_t description, struct hooked_function *hooked) {
    struct emitter *code = &builder->code;
    const struct gadget_shape *gadget = &builder->addresses->gadget_shape;
    uint64_t plain = hooked->original, rewrap = emit_get_address(code);
    emit_rewrap(builder, description);

    uint64_t returned = emit_instruction(code, encode_move(REGISTER_X17, gadget->scratch));
    emit_saved_registers(code, &gadget->frame, encode_load);
    emit_instruction(code, encode_add_immediate(REGISTER_SP, REGISTER_SP, gadget->frame.cfa_offset));
    emit_instruction(code, gadget->signs ? A64_AUTIASP : A64_NOP);
    emit_with_target(code, encode_cbnz(REGISTER_X17), rewrap);
    emit_instruction(code, A64_RET);

    hooked->original = emit_get_address(code);
    emit_unwrap(code);
    uint64_t call = emit_instruction(code, gadget->signs ? A64_PACIASP : A64_NOP);
    emit_instruction(code, encode_add_immediate(REGISTER_SP, REGISTER_SP, -gadget->frame.cfa_offset));
    emit_saved_registers(code, &gadget->frame, encode_store);
    emit_instruction(code, encode_move(gadget->scratch, REGISTER_X17));
    emit_with_target(code, encode_adr(gadget->called), returned);
    emit_with_target(code, encode_load_literal(REGISTER_RETURN), builder->constants.gadget);
    emit_with_target(code, A64_B, plain);
    if (function->forwards) {
        hooked->bypass = emit_instruction(code, encode_move_immediate(REGISTER_X17, 0));
        emit_with_target(code, A64_B, call);
    }
}

/* Returns the target address for the function's patched jump. */
static uint64_t emit_function(struct builder *builder, const struct patched_function *function) {
    struct emitter *code = &builder->code;
    struct call_shape shape = function->shape;
    struct hooked_function hooked = {.entry = builder->addresses->bias + function->entry,
                                     .gadget = builder->addresses->gadget,
                                     .shape = shape,
                                     .may_throw = function->may_throw};
    emit_align(code, sizeof(uint64_t));
    uint64_t description = emit_data(code, &hooked, sizeof(hooked));
    uint64_t slow = emit_with_target(code, encode_adr(REGISTER_X17), description);
    emit_far_jump(code, builder->constants.slow_path);

    emit_align(code, CACHE_LINE_BYTES);
    uint64_t landing = emit_get_address(code);
    prologue_undo(&function->prologue, code);
    if (shape.kind == CALL_RELEASE || shape.kind == CALL_RESIZE)
        emit_filter_test(builder, shape.pointer - 1U, slow);
    if (call_is_sized_by_result(shape.kind))
        emit_with_target(code, A64_B, slow);
    else if (shape.kind != CALL_RELEASE)
        emit_sampler_test(builder, shape, slow);

    /* Marks the call so that a tail-called function does not sample it a second time. */
    bool marks = function->forwards && shape.kind != CALL_RELEASE;
    uint64_t bypass_jump = marks ? emit_instruction(code, A64_B) : 0;
    hooked.original = hooked.bypass = emit_get_address(code);
    prologue_relocate(&function->prologue, hooked.entry, code);
    if (function->may_throw) {
        emit_throwing_calls(builder, function, description, &hooked);
    } else if (marks) {
        hooked.bypass = emit_with_target(code, encode_adr(REGISTER_X17), hooked.original);
        emit_far_jump(code, builder->constants.marking);
    }
    if (marks)
        emit_retarget(code, bypass_jump, hooked.bypass);
    emit_overwrite(code, description, &hooked, sizeof(hooked));
    return landing;
}

static void emit_constants(struct builder *builder) {
    const struct trampoline_addresses *addresses = builder->addresses;
    struct emitter *code = &builder->code;
    builder->constants.samplers = emit_u64(code, addresses->samplers);
    builder->constants.counts = emit_u64(code, addresses->counts);
    builder->constants.active = emit_u64(code, addresses->active);
    builder->constants.every_release = emit_u64(code, addresses->every_release);
    builder->constants.gadget = emit_u64(code, addresses->gadget);
    builder->constants.slow_path = emit_u64(code, addresses->enter + ENTER_SLOW_PATH);
    builder->constants.marking = emit_u64(code, addresses->enter + ENTER_MARKING);
    builder->constants.returning = emit_u64(code, addresses->enter + ENTER_RETURNING);
}

struct trampoline trampoline_build(const struct patch_plan *patch_plan,
                                   const struct trampoline_addresses *addresses) {
    struct trampoline trampoline = {.address = addresses->address};
    struct builder builder = {.code.base = addresses->address, .addresses = addresses};
    struct emitter *code = &builder.code;
    size_t count = patch_plan->functions.count;
    emit_data(code, &(struct trampoline_header){TRAMPOLINE_MAGIC, count}, sizeof(struct trampoline_header));
    uint64_t table = emit_get_address(code);
    for (size_t i = 0; i < count; i++)
        emit_data(code, &(struct patch){0}, sizeof(struct patch));
    emit_constants(&builder);

    for (size_t i = 0; i < count; i++) {
        const struct patched_function *function = &patch_plan->functions.items[i];
        struct patch patch = {.address = addresses->bias + function->entry + function->prologue.jump_offset};
        uint64_t landing = emit_function(&builder, function);
        uint32_t jump = encode_target(A64_B, patch.address, landing);
        memcpy(patch.jump, &jump, JUMP_BYTES);
        memcpy(patch.original, function->prologue.bytes + function->prologue.jump_offset, JUMP_BYTES);
        code->out_of_range |= patch_get_target(&patch) != landing;
        emit_overwrite(code, table + i * sizeof(patch), &patch, sizeof(patch));
        array_push(&trampoline.patches, patch);
    }
    emit_align(code, get_page_bytes());
    trampoline.bytes = (uint8_t *)code->words.items;
    trampoline.size = code->words.count * INSTRUCTION_BYTES;
    trampoline.out_of_range = code->out_of_range;
    return trampoline;
}

void trampoline_clear(struct trampoline *trampoline) {
    free(trampoline->bytes);
    free(trampoline->patches.items);
    *trampoline = (struct trampoline){0};
}
