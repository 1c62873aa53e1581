/* Decoding on x86-64. tests/integration/arm64_guest.c has the same for arm64. */
#ifdef __x86_64__
#include <criterion/criterion.h>

#include "arch/decode.h"

#define DECODE(text) decode_bytes((const uint8_t *)(text), sizeof(text) - 1)

constexpr int RDI = 1;
constexpr int RSI = 2;
constexpr int RDX = 3;
constexpr int RAX = 7;
constexpr int ADDRESS = 0x1000;

static struct instruction decode_bytes(const uint8_t *bytes, size_t size) {
    struct instruction instruction;
    cr_assert(decode_instruction(bytes, size, ADDRESS, &instruction));
    cr_assert_eq(instruction.length, size);
    return instruction;
}

Test(decode, finds_a_trampoline_only_if_it_is_dead_code) {
    uint8_t code[] = "\x90"
                     "\x48\x8d\x3d\x07\x01\0\0\x48\x8d\x05\0\x01\0\0\x48\x39\xf8\x74\x15"
                     "\x48\x8b\x05\0\x02\0\0\x48\x85\xc0\x74\x09\xff\xe0";
    uint64_t slot = 0;
    cr_expect_eq(decode_find_unused_trampoline(code, sizeof(code) - 1, ADDRESS, &slot), ADDRESS + 20);
    cr_expect_eq(slot, ADDRESS + 27 + 0x200);
    cr_expect_eq(decode_find_unused_trampoline(code, sizeof(code) - 2, ADDRESS, &slot), 0, "truncated");
    code[11] = 16;
    cr_expect_eq(decode_find_unused_trampoline(code, sizeof(code) - 1, ADDRESS, &slot), 0, "nonempty table");
}

Test(decode, flags_kernel_emulated_instructions) {
    cr_expect(DECODE("\x55").emulated, "push %%rbp");
    cr_expect(DECODE("\x41\x57").emulated, "push %%r15");
    cr_expect(DECODE("\x74\x10").emulated, "je");
    cr_expect(DECODE("\x0f\x87\x10\0\0\0").emulated, "ja, near");
    cr_expect(DECODE("\xe9\0\0\0\0").emulated, "jmp");
    cr_expect(DECODE("\xe8\0\0\0\0").emulated, "call");

    cr_expect_not(DECODE("\x5d").emulated, "pop");
    cr_expect_not(DECODE("\x6a\x01").emulated, "push $1");
    cr_expect_not(DECODE("\x48\x85\xff").emulated, "test");
    cr_expect_not(DECODE("\xf3\x0f\x1e\xfa").emulated, "endbr64");
    cr_expect_not(DECODE("\xff\xe0").emulated, "jmp *%%rax");
    cr_expect_not(DECODE("\x0f\x1f\x44\0\0").emulated, "a nop that could become a system call");
}

Test(decode, classifies_control_flow) {
    struct instruction branch = DECODE("\x75\xfe");
    cr_expect(branch.flow == FLOW_BRANCH && branch.target == ADDRESS);
    struct instruction stub = DECODE("\xf2\xff\x25\x20\0\0\0");
    cr_expect(stub.flow == FLOW_JUMP_VIA_SLOT && stub.target == ADDRESS + 7 + 0x20);
    struct instruction call = DECODE("\xff\x15\x20\0\0\0");
    cr_expect(call.flow == FLOW_CALL && call.target == 0);
    cr_expect_eq(DECODE("\x3e\xff\xe0").flow, FLOW_JUMP_UNKNOWN);
    cr_expect_eq(DECODE("\xf3\xc3").flow, FLOW_RETURN);
    cr_expect_eq(DECODE("\x0f\x0b").flow, FLOW_TRAP);
}

Test(decode, tracks_the_argument_registers) {
    struct instruction copy = DECODE("\x48\x89\xfe"); /* mov %rdi, %rsi */
    cr_expect(copy.copy_from == RDI && copy.copy_to == RSI && copy.written == 1 << RSI && !copy.opaque);
    struct instruction half = DECODE("\x89\xfe"); /* mov %edi, %esi */
    cr_expect(half.copy_to == 0 && half.written == 1 << RSI);
    cr_expect_eq(DECODE("\x48\xf7\xe6").written, 1 << RAX | 1 << RDX, "mul writes two implicit registers");
    cr_expect_eq(DECODE("\x48\x0f\x44\xf8").written, 1 << RDI, "cmove may write");
    cr_expect_eq(DECODE("\x48\x85\xff").written, 0);
}

Test(decode, detects_memory_and_stack_writes) {
    cr_expect(DECODE("\x48\x83\xec\x08").opaque, "sub $8, %%rsp");
    cr_expect(DECODE("\x48\x89\x07").opaque, "mov %%rax, (%%rdi)");
    cr_expect(DECODE("\x0f\x05").opaque, "syscall");
    cr_expect_not(DECODE("\x48\x8b\x07").opaque, "mov (%%rdi), %%rax");
}

Test(decode, rejects_truncated_instruction) {
    struct instruction instruction;
    cr_expect_not(decode_instruction((const uint8_t *)"\xe9\0\0", 3, ADDRESS, &instruction));
    cr_expect_not(decode_instruction((const uint8_t *)"", 0, ADDRESS, &instruction));
}
#endif
