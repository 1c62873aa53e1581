/* arm64-specific tests. Expected values come from the assembler and libc's unwind tables. */
/* workloads: basic */
#ifdef __aarch64__
#include "arch/decode.h"
#include "arch/patch.h"
#include "support/harness.h"
#include "symbols/module_private.h"
#include "symbols/rules.h"

/* Assembles text, which is never executed, and returns its address. The label `1:` marks its start. */
#define CODE(text)                                                                                           \
    ({                                                                                                       \
        const uint8_t *start_;                                                                               \
        __asm__(".pushsection .text.samples, \"ax\"\n.arch armv8.3-a\n.balign 4096\n1:" text                 \
                "\n.fill 8, 4, 0\n.popsection\n"                                                             \
                "adrp %0, 1b"                                                                                \
                : "=r"(start_));                                                                             \
        start_;                                                                                              \
    })
#define DECODE_ASM(text) decode_first_instruction(CODE(text))

constexpr int ADDRESS = 0x100000;

static struct instruction decode_first_instruction(const uint8_t *code) {
    struct instruction instruction;
    cr_assert(decode_instruction(code, MAX_INSTRUCTION_BYTES, ADDRESS, &instruction));
    return instruction;
}

Test(arm64, branches_and_addresses_are_decoded) {
    static const uint8_t stub[] = {0x10, 0,    0,    0xb0, 0x11, 0x0e, 0x40, 0xf9, 0x10, 0x62,
                                   0,    0x91, 0x20, 0x02, 0x1f, 0xd6, 0,    0,    0,    0};
    const struct {
        struct instruction instruction;
        enum flow flow;
        int64_t distance;
    } cases[] = {
        {DECODE_ASM("b 1b - 0x8000000"), FLOW_JUMP, -0x8000000},
        {DECODE_ASM("bl 1b + 0x7fffffc"), FLOW_CALL, 0x7fffffc},
        {DECODE_ASM("b.hi 1b - 8"), FLOW_BRANCH, -8},
        {DECODE_ASM("cbnz w3, 1b + 0xffffc"), FLOW_BRANCH, 0xffffc},
        {DECODE_ASM("tbz x1, #63, 1b - 0x8000"), FLOW_BRANCH, -0x8000},
        {DECODE_ASM("br x16"), FLOW_JUMP_UNKNOWN, -ADDRESS},
        {DECODE_ASM("blraaz x2"), FLOW_CALL, -ADDRESS},
        {DECODE_ASM("retaa"), FLOW_RETURN, -ADDRESS},
        {DECODE_ASM("brk #1000"), FLOW_TRAP, -ADDRESS},
        {decode_first_instruction(stub), FLOW_JUMP_VIA_SLOT,
         0x1018}, /* adrp x16, the next page; ldr x17, [x16, #24]; ... */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        cr_expect(cases[i].instruction.flow == cases[i].flow &&
                      cases[i].instruction.target == (uint64_t)(ADDRESS + cases[i].distance),
                  "case %zu", i);
    cr_expect_eq(DECODE_ASM("adr x0, 1b - 3").constant, ADDRESS - 3);
}

Test(arm64, probe_is_not_moved_past_sp_or_lr_write) {
    cr_expect(DECODE_ASM("paciasp").opaque && DECODE_ASM("mov x30, x1").opaque &&
              DECODE_ASM("sub sp, sp, #16").opaque && DECODE_ASM("and sp, x1, #-16").opaque &&
              DECODE_ASM("str x0, [x1]").opaque && DECODE_ASM("ldr x0, [sp], #16").opaque);
    cr_expect_not(DECODE_ASM("bti c").opaque || DECODE_ASM("cmp x0, #9").opaque ||
                  DECODE_ASM("tst x0, x1").opaque || DECODE_ASM("mrs x2, tpidr_el0").opaque);
    cr_expect(DECODE_ASM("cbz x0, 1b").emulated && !DECODE_ASM("bl 1b").emulated &&
              !DECODE_ASM("nop").emulated);
    cr_expect(DECODE_ASM("ldr x0, 1b").unprobeable && DECODE_ASM("retaa").unprobeable &&
              DECODE_ASM("ldaxr w0, [x1]").unprobeable && DECODE_ASM("autiasp").unprobeable &&
              !DECODE_ASM("paciasp").unprobeable && !DECODE_ASM("ret").unprobeable);
    struct instruction copy = DECODE_ASM("mov x3, x0");
    cr_expect(copy.copy_from == 1 && copy.copy_to == 4 && copy.written == 1 << 4);
}

/* Returns the patch offset for a function with malloc's signature, or -1 if it cannot be patched. */
static int get_jump_offset(const uint8_t *code) {
    struct function_code function = {
        .entry = ADDRESS, .bytes = code, .size = 16, .shape = {CALL_ALLOCATE, .size = 1}};
    struct prologue prologue;
    return prologue_find(&function, &prologue, nullptr) < 0 ? -1 : prologue.jump_offset;
}

Test(arm64, jump_follows_idempotent_first_instruction) {
    cr_expect_eq(get_jump_offset(CODE("paciasp; stp x29, x30, [sp, #-32]!")), 4);
    cr_expect_eq(get_jump_offset(CODE("stp x29, x30, [sp, #-32]!; bl 1b + 64")), 4);
    cr_expect_eq(get_jump_offset(CODE("mov x1, x0; ret")), 4);
    cr_expect_eq(get_jump_offset(CODE("mov x0, x1; ret")), 0);
    cr_expect_eq(get_jump_offset(CODE("cbz x0, 1b + 64; ret")), 0);
    cr_expect_eq(get_jump_offset(CODE("sub sp, sp, #16; 2: sub x0, x0, #1; cbnz x0, 2b")), 0);
    cr_expect_eq(get_jump_offset(CODE("bti c; 2: sub x0, x0, #1; cbnz x0, 2b")), -1);
    cr_expect_eq(get_jump_offset(CODE("bti c; ldr x1, 1b")), -1);
}

Test(arm64, inferred_unwind_rules_match_eh_frame) {
    child_check_output(ARGS("objcopy", "-R", ".eh_frame", "-R", ".eh_frame_hdr",
                            workload_get_path("basic", "glibc_static"), get_temp_path("bare")));
    struct modules *modules = modules_new();
    struct module *with_tables, *without_tables;
    cr_assert_eq(modules_open_path(modules, workload_get_path("basic", "glibc_static"), &with_tables), 0);
    cr_assert_eq(modules_open_path(modules, get_temp_path("bare"), &without_tables), 0);
    const struct cfi_table *table = module_get_eh_frame(with_tables);
    size_t calls = 0, match_count = 0;
    for (size_t i = 0; i < table->functions.count; i++) {
        for (uint64_t at = table->functions.items[i].start; at < table->functions.items[i].end;
             at += JUMP_BYTES) {
            uint8_t code[JUMP_BYTES];
            struct instruction call;
            if (module_read(without_tables, at, code, sizeof(code)) < 0 ||
                !decode_instruction(code, sizeof(code), at, &call) || call.flow != FLOW_CALL)
                continue;
            const struct rule *expected = module_get_rule(with_tables, at + JUMP_BYTES, false);
            const struct rule *inferred = module_get_rule(without_tables, at + JUMP_BYTES, false);
            calls += expected->kind == RULE_OFFSETS;
            /* In a function with a frame pointer, the CFA may be based on either register. */
            match_count += expected->kind == RULE_OFFSETS && inferred->kind == RULE_OFFSETS &&
                           expected->saved[REGISTER_RETURN] == inferred->saved[REGISTER_RETURN] &&
                           (expected->cfa_register != inferred->cfa_register ||
                            expected->cfa_offset == inferred->cfa_offset);
        }
    }
    cr_expect(calls > 3000 && match_count >= calls * 99 / 100, "%zu of %zu", match_count, calls);
}

/* mk/arm64.mk then reads the recording on the host. */
Test(arm64, recordings_open_on_the_other_architecture) {
    expect_live(load_reported_process(get_source_path("tests/fixtures/version-1-trace.db"), nullptr),
                "forget_order", 400 * 4096, 400);
    require_guest();
    struct fixture fixture = fixture_attach("basic", nullptr, ARGS("--record", get_temp_path("trace.db")));
    workload_run_step(fixture.workload, "leak 20 100");
    expect_live(json_get_field(tracer_stop(fixture.tracer), "processes.0"), "leak", 2000, 20);
    child_check_output(ARGS("cp", get_temp_path("trace.db"), "/guest/artifacts/trace.db"));
    write_file("/guest/artifacts/trace.json", fixture.tracer->out.text);
}
#endif
