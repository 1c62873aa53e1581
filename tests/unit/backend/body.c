#include <criterion/criterion.h>
#include <string.h>

#include "backend/body.h"

#define FUNCTION(name, code)                                                                                 \
    __asm__(".pushsection .text\n.type " name ", @function\n" name ":\n.cfi_startproc\n" code                \
            "\n.cfi_endproc\n.size " name ", . - " name "\n.popsection")

FUNCTION("tests_then_branches", "test %rdi, %rdi\n je 1f\n 1: ret");
FUNCTION("moves_its_argument", "mov %rdi, %rsi\n xor %edi, %edi\n jne 1f\n 1: ret");
FUNCTION("destroys_its_argument", "add $7, %rdi\n jne 1f\n 1: ret");
FUNCTION("takes_stack", "sub $8, %rsp\n push %rbx\n pop %rbx\n add $8, %rsp\n ret");
FUNCTION("stores_first", "mov %rax, (%rdi)\n jne 1f\n 1: ret");
FUNCTION("loops_in_its_prologue", "xor %eax, %eax\n 1: inc %eax\n jne 1b\n ret");
FUNCTION("has_a_switch", "test %rdi, %rdi\n je 1f\n jmp *%rax\n 1: ret");
FUNCTION("ends_elsewhere", "je 1f\n ret\n 1: jmp takes_stack");
FUNCTION("calls_first", "xor %eax, %eax\n call takes_stack\n ret");
FUNCTION("is_padded", ".byte 0x2e, 0x2e\n push %rbx\n pop %rbx\n ret");
FUNCTION("is_patchable", ".byte 0x0f, 0x1f, 0x44, 0, 0\n sub $8, %rsp\n add $8, %rsp\n ret");
FUNCTION("counts_first", "lock incq (%rsi)\n jne 1f\n 1: ret");
FUNCTION("locks_its_argument", "lock xadd %rdi, (%rsi)\n ret");
FUNCTION("jumps_to_an_allocator", "jmp stores_first");

static struct modules *modules;
static struct module *self;

struct symbol_query {
    const char *name;
    uint64_t address;
};

static void match_symbol(void *context, const struct symbol *symbol) {
    struct symbol_query *query = context;
    if (strcmp(symbol->name, query->name) == 0)
        query->address = symbol->address;
}

static uint64_t find_symbol_address(const void *context, const char *name) {
    (void)context;
    struct symbol_query query = {name, 0};
    module_visit_symbols(self, match_symbol, &query);
    cr_assert(query.address, "%s", name);
    return query.address;
}

static bool is_allocator_entry(const void *context, uint64_t address) {
    return address == find_symbol_address(context, "stores_first");
}

static void open_self(void) {
    modules = modules_new();
    cr_assert_eq(modules_open_path(modules, "/proc/self/exe", &self), 0);
}

static void close_self(void) {
    module_unref(self);
    modules_free(modules);
}

TestSuite(body, .init = open_self, .fini = close_self);

static struct body walk_function(const char *name) {
    struct body body;
    body_walk(&(struct body_context){self, is_allocator_entry, find_symbol_address, nullptr, nullptr},
              find_symbol_address(nullptr, name), &body);
    cr_assert(body.is_complete && body.has_known_extent, "%s", name);
    return body;
}

static void expect_probe(const char *name, uint64_t offset, uint8_t size_register) {
    struct body body = walk_function(name);
    uint64_t entry = find_symbol_address(nullptr, name);
    struct probe_location placement =
        body_choose_probe_location(self, entry, &body, (struct call_shape){CALL_ALLOCATE, .size = 1});
    cr_expect_eq(placement.address - entry, offset, "%s", name);
    cr_expect_eq(placement.shape.size, size_register, "%s", name);
    cr_expect_eq(placement.emulated, offset != 0, "%s", name);
    body_clear(&body);
}

Test(body, a_probe_moves_to_the_first_emulated_instruction) {
    expect_probe("tests_then_branches", 3, 1);
    expect_probe("moves_its_argument", 5, 2);
}

Test(body, probe_stays_at_entry_if_a_later_offset_is_unsafe) {
    expect_probe("destroys_its_argument", 0, 1);
    expect_probe("takes_stack", 0, 1);
    expect_probe("stores_first", 0, 1);
    expect_probe("loops_in_its_prologue", 0, 1);
    expect_probe("has_a_switch", 0, 1);
    expect_probe("calls_first", 0, 1);
}

Test(body, probe_skips_prefixes_that_the_kernel_rejects) {
    expect_probe("is_padded", 2, 1);
    expect_probe("counts_first", 4, 1);
    struct body body = walk_function("locks_its_argument");
    cr_expect(body_choose_probe_location(self, find_symbol_address(nullptr, "locks_its_argument"), &body,
                                         (struct call_shape){CALL_ALLOCATE, .size = 1})
                  .is_rejected);
    body_clear(&body);
}

Test(body, probe_skips_a_long_nop) {
    struct body body = walk_function("is_patchable");
    uint64_t entry = find_symbol_address(nullptr, "is_patchable");
    cr_expect_eq(
        body_choose_probe_location(self, entry, &body, (struct call_shape){CALL_ALLOCATE, .size = 1}).address,
        entry + 5);
    body_clear(&body);
}

Test(body, exits_follow_tail_jumps) {
    struct body body = walk_function("ends_elsewhere");
    cr_assert_eq(body.returns.count, 2);
    cr_expect_eq(body.returns.items[0], find_symbol_address(nullptr, "ends_elsewhere") + 2);
    cr_expect_eq(body.returns.items[1], find_symbol_address(nullptr, "takes_stack") + 10);
    cr_expect_not(body.forwards);
    body_clear(&body);
}

Test(body, the_walk_stops_at_another_allocator_function) {
    struct body body = walk_function("jumps_to_an_allocator");
    cr_expect(body.forwards);
    cr_expect_eq(body.returns.count, 0);
    body_clear(&body);
}
