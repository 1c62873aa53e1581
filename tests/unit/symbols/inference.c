/* Compares unwind rules inferred from machine code with the compiler's CFI for the same code. */
#include <Zydis/Zydis.h>
#include <criterion/criterion.h>
#include <lzma.h>
#include <zlib.h>

#include "self.h"
#include "support/child.h"
#include "support/environment.h"
#include "symbols/module_private.h"
#include "symbols/rules.h"

struct rule_counts {
    size_t calls, correct, wrong;
};

/* With a frame pointer, either register may describe the same frame. */
static bool is_equivalent_rule(const struct rule *table, const struct rule *inferred) {
    return inferred->kind == RULE_OFFSETS && table->saved[REGISTER_FP] == inferred->saved[REGISTER_FP] &&
           (table->cfa_register != inferred->cfa_register || table->cfa_offset == inferred->cfa_offset);
}

static void compare_calls(struct module *original, struct module *without_cfi, struct cfi_function function,
                          struct rule_counts *counts) {
    size_t size = function.end - function.start;
    auto_free uint8_t *code = mem_alloc(size, 1);
    cr_assert_eq(module_read(original, function.start, code, size), 0);
    ZydisDecoder decoder;
    (void)ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisDecodedInstruction head;
    for (size_t at = 0;
         ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, nullptr, code + at, size - at, &head));) {
        at += head.length;
        if (head.mnemonic != ZYDIS_MNEMONIC_CALL)
            continue;
        const struct rule *table = module_get_rule(original, function.start + at, false);
        const struct rule *inferred = module_get_rule(without_cfi, function.start + at, false);
        counts->calls++;
        if (table->kind == RULE_OFFSETS && inferred->kind != RULE_FRAME_POINTER)
            ++*(is_equivalent_rule(table, inferred) ? &counts->correct : &counts->wrong);
    }
}

static void compare_library(const void *function) {
    const char *path = get_library_path(function);
    const char *stripped = get_temp_path("bare.so");
    child_check_output(
        ARGS("objcopy", "--strip-all", "-R", ".eh_frame", "-R", ".eh_frame_hdr", path, stripped));
    scoped(modules_free) struct modules *modules = modules_new();
    scoped(module_unref) struct module *original = nullptr;
    scoped(module_unref) struct module *without_cfi = nullptr;
    cr_assert_eq(modules_open_path(modules, path, &original), 0);
    cr_assert_eq(modules_open_path(modules, stripped, &without_cfi), 0);

    struct rule_counts counts = {0};
    const struct cfi_table *table = module_get_eh_frame(original);
    for (size_t i = 0; i < table->functions.count; i++)
        compare_calls(original, without_cfi, table->functions.items[i], &counts);
    cr_assert_gt(counts.calls, 200);
    cr_expect_geq(counts.correct, counts.calls * 90 / 100, "%zu of %zu", counts.correct, counts.calls);
    cr_expect_eq(counts.wrong, 0, "%zu of %zu", counts.wrong, counts.calls);
}

Test(inference, zlib) {
    compare_library(zlibVersion);
}

Test(inference, liblzma) {
    compare_library(lzma_version_string);
}

Test(inference, libelf) {
    compare_library(elf_version);
}
