/* Placement of the hook's jump on x86-64. tests/integration/arm64_guest.c covers arm64. */
#ifdef __x86_64__
#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

#include "arch/patch.h"

#define CODE(text) .entry = 0x10000, .bytes = (const uint8_t *)(text), .size = sizeof(text) - 1
#define MALLOC .shape = {CALL_ALLOCATE, .size = 1}

static void expect_jump_at(struct function_code function, int jump_offset, int length, int stack_bytes) {
    struct prologue prologue;
    struct error error = {0};
    cr_assert_eq(prologue_find(&function, &prologue, &error), 0, "%s", error.message);
    cr_expect(prologue.jump_offset == jump_offset && prologue.length == length &&
                  prologue.stack_growth == stack_bytes,
              "jump at %d, length %d, stack %d", prologue.jump_offset, prologue.length,
              prologue.stack_growth);
}

static void expect_rejection(struct function_code function, const char *reason) {
    struct prologue prologue;
    struct error error = {0};
    cr_assert_eq(prologue_find(&function, &prologue, &error), -ENOTSUP);
    cr_expect_not_null(strstr(error.message, reason), "%s", error.message);
}

Test(prologue, jump_follows_a_reversible_first_instruction) {
    /* push %r12; push %rbp; push %rbx; mov %rdi, %rbx; ret */
    expect_jump_at((struct function_code){CODE("\x41\x54\x55\x53\x48\x89\xfb\xc3"), MALLOC}, 2, 7, 8);
    /* endbr64; mov $1, %eax; ret */
    expect_jump_at((struct function_code){CODE("\xf3\x0f\x1e\xfa\xb8\1\0\0\0\xc3"), MALLOC}, 4, 9, 0);
    /* sub $24, %rsp; call; ret */
    expect_jump_at((struct function_code){CODE("\x48\x83\xec\x18\xe8\0\1\0\0\xc3"), MALLOC}, 4, 9, 24);
    /* mov %rdi, %rsi; mov $1, %edi; ret */
    expect_jump_at((struct function_code){CODE("\x48\x89\xfe\xbf\1\0\0\0\xc3"), MALLOC}, 3, 8, 0);
}

Test(prologue, jump_replaces_an_irreversible_first_instruction) {
    /* mov %rsi, %rdi (overwrites the size argument); mov $1, %eax; ret */
    expect_jump_at((struct function_code){CODE("\x48\x89\xf7\xb8\1\0\0\0\xc3"), MALLOC}, 0, 8, 0);
    /* lea 1(%rsi), %rsi (not idempotent); mov $1, %eax; ret */
    expect_jump_at((struct function_code){CODE("\x48\x8d\x76\x01\xb8\1\0\0\0\xc3"), MALLOC}, 0, 9, 0);
    /* mov %rdi, %rbx (clobbers a callee-saved register needed for unwinding); mov $1, %eax; ret */
    expect_jump_at((struct function_code){CODE("\x48\x89\xfb\xb8\1\0\0\0\xc3"), MALLOC}, 0, 8, 0);
    /* jmp */
    expect_jump_at((struct function_code){CODE("\xe9\0\1\0\0"), MALLOC}, 0, 5, 0);
}

Test(prologue, no_branch_may_lead_into_the_jump) {
    /* push %rbx; 1: dec %rdi; jne 1b; pop %rbx; ret */
    expect_rejection((struct function_code){CODE("\x53\x48\xff\xcf\x75\xfb\x5b\xc3"), MALLOC},
                     "branch target");
    expect_rejection(
        (struct function_code){CODE("\x41\x54\x55\x53\x48\x89\xfb\xc3"), MALLOC, .jump_targets = 1 << 3},
        "branch target");
    /* endbr64; push %rbx; 1: dec %rdi; jne 1b; ret: the branch rules out only the later offset */
    expect_jump_at((struct function_code){CODE("\xf3\x0f\x1e\xfa\x53\x48\xff\xcf\x75\xfb\xc3"), MALLOC}, 0, 5,
                   0);
}

Test(prologue, detects_branch_to_the_entry) {
    struct prologue prologue;
    /* 1: dec %rdi; nop; nop; jne 1b; ret */
    const struct function_code loop = {CODE("\x48\xff\xcf\x90\x90\x75\xf9\xc3"), MALLOC};
    cr_assert_eq(prologue_find(&loop, &prologue, nullptr), 0);
    cr_expect(prologue.reenters);
}

Test(prologue, a_short_function_may_use_its_padding) {
    struct function_code function = {CODE("\xeb\x20\x0f\x1f\x40\x00"), MALLOC};
    function.size = 2;
    expect_rejection(function, "shorter than a jump");
    function.padding_bytes = 4;
    expect_jump_at(function, 0, 2, 0);
    function.bytes = (const uint8_t *)"\xeb\x20\x31\xc0\xc3\x90";
    expect_rejection(function, "shorter than a jump");
}

Test(prologue, rejects_non_relocatable_instructions) {
    expect_rejection((struct function_code){CODE("\xff\xd6\x90\x90\x90\xc3"), MALLOC},
                     "not relocatable"); /* call */
    expect_rejection((struct function_code){CODE("\x0f\x05\x90\x90\x90\xc3"), MALLOC},
                     "not relocatable"); /* syscall */
    expect_rejection((struct function_code){CODE("\xe3\x03\x90\x90\x90\xc3"), MALLOC},
                     "not relocatable"); /* jrcxz */
    expect_rejection((struct function_code){CODE("\xcc\x90\x90\x90\x90\xc3"), MALLOC},
                     "not relocatable"); /* int3 */
    expect_rejection((struct function_code){CODE("\x90\x90\x90\x90\x90\x90\x06"), MALLOC},
                     "invalid instruction");
}

Test(prologue, a_jump_never_straddles_two_pages) {
    struct function_code function = {CODE("\x41\x54\x55\x53\x48\x89\xfb\xc3"), MALLOC};
    function.entry = 0x11000 - 5;
    expect_jump_at(function, 0, 7, 0);
    function.entry = 0x11000 - 4;
    expect_rejection(function, "page boundary");
}
#endif
