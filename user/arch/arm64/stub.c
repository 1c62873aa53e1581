#include "arch/thread.h"

#include <elf.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "arch/arm64/emit.h"

constexpr int HELD_DESCRIPTOR = 6; /* the register after the arguments */
constexpr int PSTATE_BRANCH_TYPE = 3 << 10;
constexpr int REGISTER_SET_STREAMING = 0x40b;

static bool is_in_branch_range(uint64_t address, uint64_t target) {
    return target - address + JUMP_REACH_MIB * MIB - STUB_BYTES < 2 * (JUMP_REACH_MIB * MIB - STUB_BYTES);
}

static bool has_scalable_state(pid_t tid, unsigned type) {
    struct {
        uint32_t size, max_size;
        uint16_t length, max_length, flags, unused;
    } header;
    struct iovec set = {&header, sizeof(header)};
    return ptrace(PTRACE_GETREGSET, tid, (long)type, &set) == 0 && header.flags & 1;
}

/*
 * A system call discards the SVE registers, and only a near jump preserves every register. Neither matters if
 * the thread is already in a system call.
 */
bool stub_can_use_thread(uint64_t address, pid_t tid, const struct thread_context *context) {
    return context->call.number >= 0 ||
           (is_in_branch_range(address, context->ip) && !has_scalable_state(tid, NT_ARM_SVE) &&
            !has_scalable_state(tid, REGISTER_SET_STREAMING));
}

struct stub stub_build(uint64_t address, const struct thread_context *context, uint64_t signal_mask) {
    static const unsigned changed[] = {0, 1, 2, 3, 4, 5, HELD_DESCRIPTOR, REGISTER_SYSCALL};
    struct emitter *code = &(struct emitter){.base = address};
    struct stub stub = {.start = emit_u64(code, STUB_MAGIC)};
    uint64_t mask = emit_u64(code, signal_mask);
    stub.name = emit_data(code, (const char[STUB_NAME_BYTES]){0}, STUB_NAME_BYTES);
    uint64_t ip = emit_u64(code, context->ip), values = emit_get_address(code);
    for (size_t i = 0; i < COUNT_OF(changed); i++)
        emit_u64(code, context->saved.regs[changed[i]]);

    stub.open_entry = emit_instruction(code, A64_SVC);
    emit_instruction(code, encode_move(HELD_DESCRIPTOR, 0));
    emit_instruction(code, A64_B | 2);
    stub.fd_entry = emit_instruction(code, A64_SVC);
    emit_instruction(code, encode_move(0, HELD_DESCRIPTOR));
    emit_instruction(code, encode_move_immediate(REGISTER_SYSCALL, SYS_close));
    stub.plain_entry = emit_instruction(code, A64_SVC);

    emit_instruction(code, encode_move_immediate(REGISTER_SYSCALL, SYS_rt_sigprocmask));
    emit_instruction(code, encode_move_immediate(0, SIG_SETMASK));
    emit_with_target(code, encode_adr(1), mask);
    emit_instruction(code, encode_move_immediate(2, 0));
    emit_instruction(code, encode_move_immediate(3, sizeof(signal_mask)));
    emit_instruction(code, A64_SVC);
    for (size_t i = 0; i < COUNT_OF(changed); i++)
        emit_with_target(code, encode_load_literal(changed[i]), values + i * sizeof(uint64_t));
    if (is_in_branch_range(address, context->ip)) {
        emit_with_target(code, A64_B, context->ip);
    } else {
        emit_with_target(code, encode_load_literal(REGISTER_X17), ip);
        emit_instruction(code, encode_ret(REGISTER_X17));
    }
    memcpy(stub.bytes, code->words.items, code->words.count * INSTRUCTION_BYTES);
    free(code->words.items);
    return stub;
}

int stub_enter(pid_t tid, const struct thread_context *context, uint64_t entry,
               const struct system_call *call, int held_fd) {
    struct thread_context modified = {.ip = entry, .saved = context->saved};
    memcpy(modified.saved.regs, call->arguments, sizeof(call->arguments));
    modified.saved.regs[HELD_DESCRIPTOR] = (uint32_t)held_fd;
    modified.saved.regs[REGISTER_SYSCALL] = (uint64_t)call->number;
    modified.saved.pstate &= ~(uint64_t)PSTATE_BRANCH_TYPE;
    return thread_write_context(tid, &modified);
}
