/* Compares the CFI parser with libdw's, and tests malformed CFI programs. */
#include <criterion/criterion.h>
#include <dwarf.h>
#include <link.h>
#include <sqlite3.h>

#include "self.h"
#include "symbols/module_private.h"

static bool is_same_register(Dwarf_Frame *frame, int number, const struct cfi_value *value) {
    Dwarf_Op op_buffer[3];
    Dwarf_Op *ops;
    size_t count;
    if (dwarf_frame_register(frame, number, op_buffer, &ops, &count) != 0)
        return false;
    switch (value->kind) {
    case CFI_UNCHANGED:
        return count == 0 || number == REGISTER_SP;
    case CFI_UNDEFINED:
        return count == 0 && ops == op_buffer;
    case CFI_AT_OFFSET:
        return count == 1 + (value->offset != 0) && (count == 1 || ops[1].number == value->offset);
    case CFI_IS_REGISTER:
        return count == 1 && ops[0].atom == DW_OP_regx && ops[0].number == value->number;
    case CFI_AT_EXPRESSION:
        return count >= 2 && ops[1].atom == value->expression.cursor[0];
    default:
        return count >= 2 && ops[count - 1].atom == DW_OP_stack_value;
    }
}

static bool is_same_row(Dwarf_Frame *frame, const struct cfi_row *row) {
    Dwarf_Op *ops;
    size_t count;
    bool signal;
    bool same = dwarf_frame_info(frame, nullptr, nullptr, &signal) == REGISTER_IP &&
                signal == row->is_signal && dwarf_frame_cfa(frame, &ops, &count) == 0 &&
                (row->cfa.kind == CFI_IS_EXPRESSION
                     ? ops[0].atom == row->cfa.expression.cursor[0]
                     : count == 1 && ops[0].number == row->cfa.number && ops[0].number2 == row->cfa.offset);
    for (int i = 0; i < REGISTER_COUNT; i++)
        same = same && is_same_register(frame, i, &row->registers[i]);
    return same;
}

static void compare_library(const void *function_address) {
    scoped(modules_free) struct modules *modules = modules_new();
    scoped(module_unref) struct module *module = nullptr;
    cr_assert_eq(modules_open_path(modules, get_library_path(function_address), &module), 0);
    scoped(elf_end) Elf *elf = module_open_elf(module);
    Dwarf_CFI *reference = dwarf_getcfi_elf(elf);
    const struct cfi_table *table = module_get_eh_frame(module);
    cr_assert_gt(table->functions.count, 100);
    cr_assert_not(table->is_corrupt);

    for (size_t i = 0; i < table->functions.count; i++) {
        const struct cfi_function *function = &table->functions.items[i];
        struct cfi_program program;
        for (Dwarf_Addr at = function->start, end = 0; at < function->end; at = end) {
            auto_free Dwarf_Frame *frame = nullptr;
            struct cfi_row first;
            struct cfi_row last;
            if (!cfi_get_program(table, function, &program) ||
                dwarf_cfi_addrframe(reference, at, &frame) != 0 ||
                dwarf_frame_info(frame, nullptr, &end, nullptr) < 0 ||
                !cfi_run_program(&program, at, &first) || !cfi_run_program(&program, end - 1, &last) ||
                !is_same_row(frame, &first) || !is_same_row(frame, &last))
                cr_assert_fail("%s differs at %#lx", module_get_path(module), at);
        }
    }
    (void)dwarf_cfi_end(reference);
}

Test(cfi, every_row_of_libc) {
    compare_library(getpgid);
}

Test(cfi, every_row_of_the_loader) {
    compare_library((const void *)_r_debug.r_brk);
}

Test(cfi, every_row_of_sqlite) {
    compare_library(sqlite3_libversion);
}

static bool can_run_program(const uint8_t *code, size_t size) {
    static const uint8_t initial[] = {DW_CFA_def_cfa, REGISTER_SP, 8};
    struct cfi_program program = {
        {initial, initial + 3, false}, {code, code + size, false}, .code_factor = 1};
    struct cfi_row row;
    return cfi_run_program(&program, 0, &row);
}

#define CAN_RUN(...) can_run_program((const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

Test(cfi, malformed_programs_fail_in_bounded_time) {
    cr_expect(CAN_RUN(DW_CFA_undefined, 0xff, 0xff, 0xff, 0x1f), "an untracked register");
    cr_expect_not(CAN_RUN(DW_CFA_restore_state));
    cr_expect_not(CAN_RUN(DW_CFA_def_cfa, 7));
    cr_expect_not(CAN_RUN(DW_CFA_def_cfa_expression, 9, DW_OP_lit0));
    cr_expect_not(CAN_RUN(DW_CFA_high_user, 0, 0));
    static uint8_t oversized[1 << 20];
    cr_expect_not(can_run_program(oversized, sizeof(oversized)));
    memset(oversized, DW_CFA_remember_state, 100);
    cr_expect_not(can_run_program(oversized, 100));
}
