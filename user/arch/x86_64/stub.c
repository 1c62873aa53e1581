#include "arch/thread.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "arch/x86_64/emit.h"

constexpr int SYSCALL_BYTES = 2;

/* Returns registers as the kernel would adjust them on resuming with no signal handler to run. */
static struct user_regs_struct apply_syscall_restart(struct user_regs_struct registers) {
    if ((long)registers.orig_rax < 0)
        return registers;
    switch (-(long)registers.rax) {
    case ERESTARTSYS:
    case ERESTARTNOINTR:
    case ERESTARTNOHAND:
        registers.rax = registers.orig_rax;
        break;
    case ERESTART_RESTARTBLOCK:
        registers.rax = SYS_restart_syscall;
        break;
    default:
        return registers;
    }
    registers.rip -= SYSCALL_BYTES;
    return registers;
}

/* The emitted code modifies neither the stack nor the flags. */
static void emit_return(struct emitter *code, const struct user_regs_struct *stopped) {
    struct user_regs_struct r = apply_syscall_restart(*stopped);
    const struct {
        uint8_t number;
        uint64_t value;
    } changed[] = {{0, r.rax}, {1, r.rcx}, {2, r.rdx}, {3, r.rbx},  {6, r.rsi},
                   {7, r.rdi}, {8, r.r8},  {9, r.r9},  {10, r.r10}, {11, r.r11}};
    for (size_t i = 0; i < COUNT_OF(changed); i++) { /* movabs $value, register */
        emit_instruction(code, (uint8_t)(0x48 | changed[i].number >> 3),
                         (uint8_t)(0xb8 | (changed[i].number & 7)));
        emit_u64(code, changed[i].value);
    }
    emit_with_imm32(code, 0, 0xff, 0x25); /* jmp *0(%rip) */
    emit_u64(code, r.rip);
}

bool stub_can_use_thread(uint64_t address, pid_t tid, const struct thread_context *context) {
    (void)address, (void)tid, (void)context;
    return true;
}

struct stub stub_build(uint64_t address, const struct thread_context *context, uint64_t signal_mask) {
    auto_emitter struct emitter emitter = {.base = address};
    struct emitter *code = &emitter;
    struct stub stub = {.start = emit_u64(code, STUB_MAGIC)};
    uint64_t mask = emit_u64(code, signal_mask);
    stub.name = emit_data(code, (const char[STUB_NAME_BYTES]){0}, STUB_NAME_BYTES);

    stub.open_entry = emit_instruction(code, 0x0f, 0x05);  /* syscall */
    emit_instruction(code, 0x89, 0xc3);                    /* mov %eax, %ebx */
    emit_instruction(code, 0xeb, SYSCALL_BYTES);           /* jmp 1f */
    stub.fd_entry = emit_instruction(code, 0x0f, 0x05);    /* syscall */
    emit_instruction(code, 0x89, 0xdf);                    /* 1: mov %ebx, %edi */
    emit_with_imm32(code, SYS_close, 0xb8);                /* mov $close, %eax */
    stub.plain_entry = emit_instruction(code, 0x0f, 0x05); /* syscall */

    emit_with_imm32(code, SYS_rt_sigprocmask, 0xb8);        /* mov $rt_sigprocmask, %eax */
    emit_with_imm32(code, SIG_SETMASK, 0xbf);               /* mov $SIG_SETMASK, %edi */
    emit_with_target(code, mask, 0x48, 0x8d, 0x35);         /* lea mask, %rsi */
    emit_with_imm32(code, 0, 0xba);                         /* mov $0, %edx */
    emit_with_imm32(code, sizeof(signal_mask), 0x41, 0xba); /* mov $8, %r10d */
    emit_instruction(code, 0x0f, 0x05);                     /* syscall */
    emit_return(code, &context->saved);
    memcpy(stub.bytes, code->bytes.items, code->bytes.count);
    return stub;
}

int stub_enter(pid_t tid, const struct thread_context *context, uint64_t entry,
               const struct system_call *call, int held_fd) {
    struct user_regs_struct r = context->saved;
    r.rip = entry;
    r.orig_rax = UINT64_MAX;
    r.rax = (uint64_t)call->number;
    r.rbx = (uint32_t)held_fd;
    unsigned long long *arguments[] = {&r.rdi, &r.rsi, &r.rdx, &r.r10, &r.r8, &r.r9};
    for (size_t i = 0; i < COUNT_OF(arguments); i++)
        *arguments[i] = call->arguments[i];
    return ptrace(PTRACE_SETREGS, tid, nullptr, &r) < 0 ? -errno : 0;
}
