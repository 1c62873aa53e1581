#include "symbols/machine.h"

static void set_register(struct machine *machine, int number, uint64_t value) {
    machine->registers[number] = value;
    machine->valid_mask |= 1ULL << number;
}

static void restore_register(const struct machine *machine, int number, uint64_t address,
                             struct machine *caller) {
    uint64_t value;
    /* CFI omits an epilogue's pops: a slot below SP has already been restored to its register. */
    bool popped = machine->exact && number != REGISTER_IP &&
                  machine->registers[REGISTER_SP] - address - 1 < RED_ZONE_BYTES;
    if (stack_read_word(machine->copy, address, &value) ||
        (popped && machine_get_register(machine, (uint64_t)number, &value)))
        set_register(caller, number, value);
    else
        caller->valid_mask &= ~(1ULL << number);
}

static bool step_by_offsets(const struct machine *machine, const struct rule *rule, struct machine *caller) {
    uint64_t cfa;
    if (!machine_get_register(machine, rule->cfa_register, &cfa))
        return false;
    if (rule->kind == RULE_FRAME_POINTER) {
        if (cfa % sizeof(cfa) != 0 || cfa < machine->registers[REGISTER_SP])
            return false;
        caller->valid_mask = 0;
    }
    cfa += (uint64_t)rule->cfa_offset;
    if (!CALL_PUSH_BYTES && machine->guessed && rule->cfa_register == REGISTER_SP) {
        /* A frame pointer points to the slot that holds the caller's frame pointer. */
        if (!rule->saved[REGISTER_FP] || !machine_get_register(machine, REGISTER_FP, &cfa))
            return false;
        cfa -= (uint64_t)rule->saved[REGISTER_FP];
    }
    for (int i = 0; i < REGISTER_COUNT; i++)
        if (rule->saved[i])
            restore_register(machine, i, cfa + (uint64_t)rule->saved[i], caller);
    set_register(caller, REGISTER_SP, cfa);
    return true;
}

/* Computes the value, or the address at which it is saved. cfa is nullptr while computing the CFA. */
static bool compute_value(const struct machine *machine, const struct cfi_value *value, const uint64_t *cfa,
                          uint64_t *result) {
    if (value->kind == CFI_AT_EXPRESSION || value->kind == CFI_IS_EXPRESSION)
        return machine_evaluate(machine, value->expression, cfa, result);
    uint64_t base = cfa ? *cfa : 0;
    if (value->kind == CFI_UNDEFINED ||
        (value->kind == CFI_IS_REGISTER && !machine_get_register(machine, value->number, &base)))
        return false;
    *result = base + value->offset;
    return true;
}

static bool step_by_row(const struct machine *machine, const struct cfi_row *row, struct machine *caller) {
    uint64_t cfa;
    if (!compute_value(machine, &row->cfa, nullptr, &cfa))
        return false;
    set_register(caller, REGISTER_SP, cfa);
    caller->exact = row->is_signal;
    for (int i = 0; i < REGISTER_COUNT; i++) {
        const struct cfi_value *value = &row->registers[i];
        uint64_t result;
        if (value->kind == CFI_UNCHANGED)
            continue;
        if (!compute_value(machine, value, &cfa, &result))
            caller->valid_mask &= ~(1ULL << i);
        else if (value->kind == CFI_AT_OFFSET || value->kind == CFI_AT_EXPRESSION)
            restore_register(machine, i, result, caller);
        else
            set_register(caller, i, result);
    }
    return true;
}

static void step_out_of_signal(const struct machine *machine, struct machine *caller) {
    for (int i = 0; i < REGISTER_COUNT; i++)
        restore_register(machine, i, machine->registers[REGISTER_SP] + frame_get_signal_slot(i), caller);
    caller->exact = true;
}

bool machine_step(const struct machine *machine, const struct rule *rule, struct machine *caller) {
    *caller = *machine;
    /* An interrupted function may still have its return address in the link register. */
    caller->valid_mask &= CALLEE_SAVED_REGISTERS | (uint64_t)(!CALL_PUSH_BYTES && machine->exact)
                                                       << REGISTER_RETURN;
    caller->guessed = rule->kind == RULE_FRAME_POINTER;
    caller->exact = false;
    bool stepped = true;
    if (rule->kind == RULE_SIGNAL_RETURN)
        step_out_of_signal(machine, caller);
    else if (rule->kind == RULE_GENERAL)
        stepped = step_by_row(machine, rule->row, caller);
    else
        stepped = step_by_offsets(machine, rule, caller);
    uint64_t saved;
    if (rule->kind != RULE_SIGNAL_RETURN && machine_get_register(caller, REGISTER_RETURN, &saved))
        set_register(caller, REGISTER_IP, strip_return_address(saved));

    /* SP may decrease across a signal frame (alternate stack), or stay equal in an interrupted function. */
    const uint64_t required = 1ULL << REGISTER_SP | 1ULL << REGISTER_IP;
    return stepped && (caller->valid_mask & required) == required &&
           (caller->exact ||
            caller->registers[REGISTER_SP] + machine->exact > machine->registers[REGISTER_SP]);
}
