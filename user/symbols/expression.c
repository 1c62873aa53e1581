/* Evaluates the DWARF expression operations that call frame tables use, which exclude branches. */
#include "symbols/machine.h"

#include <dwarf.h>

constexpr int MAX_OPERANDS = 16;
constexpr int MAX_OPERATIONS = 64;

struct operands {
    uint64_t values[MAX_OPERANDS];
    size_t count;
};

static bool push_value(struct operands *stack, uint64_t value) {
    if (stack->count == MAX_OPERANDS)
        return false;
    stack->values[stack->count++] = value;
    return true;
}

static bool pop_value(struct operands *stack, uint64_t *value) {
    if (stack->count == 0)
        return false;
    *value = stack->values[--stack->count];
    return true;
}

static bool pick_value(struct operands *stack, uint64_t depth) {
    return depth < stack->count && push_value(stack, stack->values[stack->count - 1 - depth]);
}

static bool apply_binary(struct operands *stack, uint64_t opcode) {
    uint64_t a;
    uint64_t b;
    if (!pop_value(stack, &b) || !pop_value(stack, &a))
        return false;
    switch (opcode) {
    case DW_OP_plus:
        return push_value(stack, a + b);
    case DW_OP_minus:
        return push_value(stack, a - b);
    case DW_OP_mul:
        return push_value(stack, a * b);
    case DW_OP_and:
        return push_value(stack, a & b);
    case DW_OP_or:
        return push_value(stack, a | b);
    case DW_OP_xor:
        return push_value(stack, a ^ b);
    case DW_OP_shl:
        return push_value(stack, b < 64 ? a << b : 0);
    case DW_OP_shr:
        return push_value(stack, b < 64 ? a >> b : 0);
    case DW_OP_eq:
        return push_value(stack, a == b);
    case DW_OP_ne:
        return push_value(stack, a != b);
    case DW_OP_lt:
        return push_value(stack, (int64_t)a < (int64_t)b);
    case DW_OP_le:
        return push_value(stack, (int64_t)a <= (int64_t)b);
    case DW_OP_gt:
        return push_value(stack, (int64_t)a > (int64_t)b);
    case DW_OP_ge:
        return push_value(stack, (int64_t)a >= (int64_t)b);
    case DW_OP_swap:
        return push_value(stack, b) && push_value(stack, a);
    default:
        return false;
    }
}

static uint64_t read_constant(struct bytes *code, uint64_t opcode) {
    if (opcode >= DW_OP_constu)
        return bytes_read_leb128(code, opcode == DW_OP_consts);
    /* The opcodes alternate between unsigned and signed, for 1, 2, 4 and 8 bytes. */
    uint64_t index = opcode - DW_OP_const1u;
    return (index % 2 ? bytes_read_signed : bytes_read_unsigned)(code, 1U << index / 2);
}

static bool apply_operation(const struct machine *machine, struct bytes *code, struct operands *stack) {
    uint64_t opcode = bytes_read_unsigned(code, 1);
    uint64_t value;
    switch (opcode) {
    case DW_OP_lit0 ... DW_OP_lit31:
        return push_value(stack, opcode - DW_OP_lit0);
    case DW_OP_const1u ... DW_OP_consts:
        return push_value(stack, read_constant(code, opcode));
    case DW_OP_breg0 ... DW_OP_breg31:
        return machine_get_register(machine, opcode - DW_OP_breg0, &value) &&
               push_value(stack, value + bytes_read_sleb(code));
    case DW_OP_bregx:
        return machine_get_register(machine, bytes_read_uleb(code), &value) &&
               push_value(stack, value + bytes_read_sleb(code));
    case DW_OP_deref:
        return pop_value(stack, &value) && stack_read_word(machine->copy, value, &value) &&
               push_value(stack, value);
    case DW_OP_plus_uconst:
        return pop_value(stack, &value) && push_value(stack, value + bytes_read_uleb(code));
    case DW_OP_neg:
        return pop_value(stack, &value) && push_value(stack, -value);
    case DW_OP_not:
        return pop_value(stack, &value) && push_value(stack, ~value);
    case DW_OP_drop:
        return pop_value(stack, &value);
    case DW_OP_dup:
        return pick_value(stack, 0);
    case DW_OP_over:
        return pick_value(stack, 1);
    case DW_OP_pick:
        return pick_value(stack, bytes_read_unsigned(code, 1));
    case DW_OP_nop:
        return true;
    default:
        return apply_binary(stack, opcode);
    }
}

bool machine_evaluate(const struct machine *machine, struct bytes expression, const uint64_t *cfa,
                      uint64_t *result) {
    struct operands stack = {.values = {cfa ? *cfa : 0}, .count = cfa != nullptr};
    for (int count = 0; bytes_has_more(&expression); count++)
        if (count == MAX_OPERATIONS || !apply_operation(machine, &expression, &stack))
            return false;
    return !expression.failed && pop_value(&stack, result);
}
