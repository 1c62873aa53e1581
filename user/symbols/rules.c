#include "symbols/rules.h"

#include "base/idmap.h"
#include "symbols/inference.h"
#include "symbols/module_private.h"

struct rules {
    struct module *module;
    bool is_go;
    bool has_read_debug_frame;
    struct cfi_table debug_frame;
    struct inference inference;
    struct idmap by_address;
};

static struct rules *rules_new(struct module *module) {
    struct rules *rules = mem_new(struct rules);
    rules->module = module;
    rules->is_go = module_has_section(module, ".go.buildinfo");
    return rules;
}

void rules_free(struct rules *rules) {
    if (!rules)
        return;
    struct rule *rule;
    idmap_foreach (&rules->by_address, rule) {
        free(rule->row);
        free(rule);
    }
    idmap_clear(&rules->by_address);
    inference_clear(&rules->inference);
    cfi_clear(&rules->debug_frame);
    free(rules);
}

static bool find_table_row(const struct cfi_table *table, uint64_t address, struct cfi_row *row) {
    const struct cfi_function *function = cfi_find_function(table, address);
    struct cfi_program program;
    return function && cfi_get_program(table, function, &program) && cfi_run_program(&program, address, row);
}

static bool find_row(struct rules *rules, uint64_t address, struct cfi_row *row) {
    if (find_table_row(module_get_eh_frame(rules->module), address, row))
        return true;
    if (!rules->has_read_debug_frame) {
        scoped(elf_end) Elf *elf = module_open_elf(rules->module);
        if (elf)
            cfi_read_debug_frame(elf, &rules->debug_frame);
        rules->has_read_debug_frame = true;
    }
    return find_table_row(&rules->debug_frame, address, row);
}

static bool fits_int32(uint64_t offset) {
    return (int64_t)offset == (int32_t)offset;
}

/* Fills rule if row's CFA is a register plus a constant, with registers saved at CFA offsets. */
static bool reduce_to_offsets(const struct cfi_row *row, struct rule *rule) {
    if (row->is_signal || row->cfa.kind != CFI_IS_REGISTER || row->cfa.number >= REGISTER_IP ||
        !fits_int32(row->cfa.offset) || row->registers[REGISTER_SP].kind != CFI_UNCHANGED)
        return false;
    *rule = (struct rule){.kind = RULE_OFFSETS,
                          .cfa_register = (uint8_t)row->cfa.number,
                          .cfa_offset = (int32_t)row->cfa.offset};
    for (int i = 0; i < REGISTER_COUNT; i++) {
        const struct cfi_value *value = &row->registers[i];
        if (value->kind == CFI_AT_OFFSET && value->offset && fits_int32(value->offset))
            rule->saved[i] = (int32_t)value->offset;
        else if (value->kind != CFI_UNCHANGED)
            return false;
    }
    return rule->saved[REGISTER_RETURN] != 0;
}

/*
 * Go's CFI omits the frame pointer and is wrong at stack switches, where its frame pointers leave the stack
 * copy. So CFI is used only for an exact address, which may precede the function's frame setup.
 */
static struct rule make_go_rule(struct rules *rules, uint64_t address, bool exact) {
    struct cfi_row row;
    if (!exact || !find_row(rules, address, &row) || !fits_int32(row.cfa.offset))
        return frame_pointer_guess;
    return frame_make_go_rule((int32_t)row.cfa.offset);
}

static struct rule make_rule(struct rules *rules, uint64_t address, bool exact) {
    struct rule rule;
    uint8_t code[FRAME_CODE_BYTES];
    const struct segment *segment = module_find_segment(rules->module, address);
    size_t size = segment ? MIN_OF(sizeof(code), segment->address + segment->size - address) : 0;
    if (module_read(rules->module, address, code, size) < 0)
        size = 0;
    if (frame_is_synthetic_return(code, size, &rule))
        return rule;

    if (rules->is_go && !cfi_find_function(module_get_eh_frame(rules->module), address - !exact))
        return !exact && frame_is_goexit(code, size, address) ? (struct rule){.kind = RULE_FIRST_FRAME}
                                                              : make_go_rule(rules, address, exact);

    /* A call may be the last instruction of its function. */
    struct cfi_row row;
    if (!find_row(rules, address - !exact, &row))
        return inference_find_rule(&rules->inference, rules->module, address, exact, &rule)
                   ? rule
                   : frame_pointer_guess;
    if (row.registers[REGISTER_RETURN].kind == CFI_UNDEFINED)
        return (struct rule){.kind = RULE_FIRST_FRAME};
    if (reduce_to_offsets(&row, &rule))
        return rule;
    return (struct rule){.kind = RULE_GENERAL, .row = memcpy(mem_new(struct cfi_row), &row, sizeof(row))};
}

const struct rule *module_get_rule(struct module *module, uint64_t address, bool exact) {
    if (!module)
        return &frame_pointer_guess;
    if (!module->rules)
        module->rules = rules_new(module);
    uint64_t key = address << 1 | exact;
    struct rule *rule = idmap_get(&module->rules->by_address, key);
    if (!rule) {
        rule = mem_new(struct rule);
        *rule = make_rule(module->rules, address, exact);
        idmap_put(&module->rules->by_address, key, rule);
    }
    return rule;
}
