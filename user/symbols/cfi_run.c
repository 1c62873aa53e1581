/* Runs a function's call frame program (DWARF 5, section 6.4.2), in bounded time and space. */
#include "symbols/cfi.h"

#include <dwarf.h>

constexpr int MAX_REMEMBERED_ROWS = 8;
constexpr int MAX_INSTRUCTIONS = 200000;
constexpr int PACKED_OPCODE = 0xc0;
constexpr int PACKED_OPERAND = 0x3f;

struct interpreter {
    const struct cfi_program *program;
    struct bytes code;
    uint64_t address;
    struct cfi_row row, initial;
    struct cfi_row remembered[MAX_REMEMBERED_ROWS];
    size_t remembered_count;
};

/* Ignores vector registers, which unwinding does not need. */
static void set_register(struct interpreter *state, uint64_t number, struct cfi_value value) {
    if (number < REGISTER_COUNT)
        state->row.registers[number] = value;
}

static void restore_register(struct interpreter *state, uint64_t number) {
    if (number < REGISTER_COUNT)
        state->row.registers[number] = state->initial.registers[number];
}

static struct cfi_value read_offset(struct interpreter *state, enum cfi_value_kind kind, bool is_signed) {
    return (struct cfi_value){kind, .offset = bytes_read_leb128(&state->code, is_signed) *
                                              state->program->data_factor};
}

static struct cfi_value read_expression(struct interpreter *state, enum cfi_value_kind kind) {
    return (struct cfi_value){kind,
                              .expression = bytes_read_slice(&state->code, bytes_read_uleb(&state->code))};
}

/* Executes an instruction whose first operand is the register that it defines. */
static bool define_register(struct interpreter *state, uint64_t opcode) {
    uint64_t number = bytes_read_uleb(&state->code);
    struct cfi_value value = {};
    if (opcode == DW_CFA_offset_extended || opcode == DW_CFA_offset_extended_sf)
        value = read_offset(state, CFI_AT_OFFSET, opcode == DW_CFA_offset_extended_sf);
    else if (opcode == DW_CFA_val_offset || opcode == DW_CFA_val_offset_sf)
        value = read_offset(state, CFI_IS_OFFSET, opcode == DW_CFA_val_offset_sf);
    else if (opcode == DW_CFA_expression || opcode == DW_CFA_val_expression)
        value = read_expression(state, opcode == DW_CFA_expression ? CFI_AT_EXPRESSION : CFI_IS_EXPRESSION);
    else if (opcode == DW_CFA_register)
        value = (struct cfi_value){CFI_IS_REGISTER, .number = bytes_read_uleb(&state->code)};
    else if (opcode == DW_CFA_undefined)
        value.kind = CFI_UNDEFINED;
    else if (opcode != DW_CFA_same_value)
        return false;
    set_register(state, number, value);
    return true;
}

static void define_cfa(struct interpreter *state, uint64_t opcode) {
    struct cfi_value *cfa = &state->row.cfa;
    if (opcode == DW_CFA_def_cfa || opcode == DW_CFA_def_cfa_sf || opcode == DW_CFA_def_cfa_register) {
        cfa->kind = CFI_IS_REGISTER;
        cfa->number = bytes_read_uleb(&state->code);
    }
    if (opcode == DW_CFA_def_cfa || opcode == DW_CFA_def_cfa_offset)
        cfa->offset = bytes_read_uleb(&state->code);
    else if (opcode != DW_CFA_def_cfa_register)
        cfa->offset = bytes_read_sleb(&state->code) * state->program->data_factor;
}

static bool execute_unpacked(struct interpreter *state, uint64_t opcode) {
    switch (opcode) {
    case DW_CFA_nop:
    case DW_CFA_AARCH64_negate_ra_state: /* pointer authentication bits are always stripped */
        return true;
    case DW_CFA_advance_loc1:
    case DW_CFA_advance_loc2:
    case DW_CFA_advance_loc4:
        state->address += bytes_read_unsigned(&state->code, 1U << (opcode - DW_CFA_advance_loc1)) *
                          state->program->code_factor;
        return true;
    case DW_CFA_def_cfa:
    case DW_CFA_def_cfa_sf:
    case DW_CFA_def_cfa_register:
    case DW_CFA_def_cfa_offset:
    case DW_CFA_def_cfa_offset_sf:
        define_cfa(state, opcode);
        return true;
    case DW_CFA_def_cfa_expression:
        /* Assembly may later restore the CFA by naming only a register, so keep the offset. */
        state->row.cfa.kind = CFI_IS_EXPRESSION;
        state->row.cfa.expression = read_expression(state, CFI_IS_EXPRESSION).expression;
        return true;
    case DW_CFA_restore_extended:
        restore_register(state, bytes_read_uleb(&state->code));
        return true;
    case DW_CFA_remember_state:
        if (state->remembered_count == MAX_REMEMBERED_ROWS)
            return false;
        state->remembered[state->remembered_count++] = state->row;
        return true;
    case DW_CFA_restore_state:
        if (state->remembered_count == 0)
            return false;
        state->row = state->remembered[--state->remembered_count];
        return true;
    case DW_CFA_GNU_args_size:
        (void)bytes_read_uleb(&state->code);
        return true;
    default:
        return define_register(state, opcode);
    }
}

static bool execute_instructions(struct interpreter *state, struct bytes code, uint64_t address) {
    state->code = code;
    for (unsigned count = 0; bytes_has_more(&state->code) && state->address <= address; count++) {
        uint64_t opcode = bytes_read_unsigned(&state->code, 1);
        uint64_t operand = opcode & PACKED_OPERAND;
        if ((opcode & PACKED_OPCODE) == DW_CFA_advance_loc)
            state->address += operand * state->program->code_factor;
        else if ((opcode & PACKED_OPCODE) == DW_CFA_offset)
            set_register(state, operand, read_offset(state, CFI_AT_OFFSET, false));
        else if ((opcode & PACKED_OPCODE) == DW_CFA_restore)
            restore_register(state, operand);
        else if (!execute_unpacked(state, opcode))
            return false;
        if (count == MAX_INSTRUCTIONS)
            return false;
    }
    return !state->code.failed;
}

bool cfi_run_program(const struct cfi_program *program, uint64_t address, struct cfi_row *row) {
    struct interpreter state = {
        .program = program, .address = program->start, .row.is_signal = program->is_signal};
    if (!execute_instructions(&state, program->initial, address))
        return false;
    state.initial = state.row;
    if (!execute_instructions(&state, program->body, address) || state.row.cfa.kind == CFI_UNCHANGED)
        return false;
    *row = state.row;
    return true;
}
