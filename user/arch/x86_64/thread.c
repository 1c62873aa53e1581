#include "arch/thread.h"

#include <elf.h>
#include <errno.h>
#include <linux/audit.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/macros.h"

constexpr int CODE_SEGMENT_64 = 0x33;
constexpr int STACK_SEGMENT = 0x2b;
constexpr int HAS_FSGSBASE = 1 << 1;
constexpr int TRAP_FLAG = 0x100;
constexpr int FLAGS_ALWAYS_SET = 0x202;
constexpr int REGISTER_SET_SHADOW_STACK = 0x204;

const uint32_t native_audit_arch = AUDIT_ARCH_X86_64;
const bool injection_keeps_restart_block = true;
const char shadow_stack_status_field[] = "x86_Thread_features";

int get_argument_register(unsigned index) {
    static const int numbers[] = {REGISTER_RDI, REGISTER_RSI, REGISTER_RDX,
                                  REGISTER_RCX, REGISTER_R8,  REGISTER_R9};
    return numbers[index];
}

bool thread_pointer_is_readable(void) {
    return getauxval(AT_HWCAP2) & HAS_FSGSBASE;
}

int thread_read_context(pid_t tid, struct thread_context *context) {
    struct user_regs_struct r;
    if (ptrace(PTRACE_GETREGS, tid, nullptr, &r) < 0)
        return -errno;
    if (r.cs != CODE_SEGMENT_64)
        return -ENOEXEC;
    *context = (struct thread_context){
        .ip = r.rip,
        .sp = r.rsp,
        .call = {.number = (long)r.orig_rax, .arguments = {r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9}},
        .result = (long)r.rax,
        .single_steps = r.eflags & TRAP_FLAG,
        .saved = r,
    };
    return 0;
}

int thread_write_context(pid_t tid, const struct thread_context *context) {
    struct user_regs_struct r = context->saved;
    r.rip = context->ip;
    return ptrace(PTRACE_SETREGS, tid, nullptr, &r) < 0 ? -errno : 0;
}

void thread_set_result(pid_t tid, long result) {
    (void)ptrace(PTRACE_POKEUSER, tid, offsetof(struct user_regs_struct, rax), result);
}

/* No-op: on x86-64 the kernel makes its restart decision after the stop. */
void thread_end_stop(pid_t tid) {
    (void)tid;
}

static int read_regset(pid_t tid, unsigned type, struct registers *registers) {
    uint64_t set[REGISTERS_OTHER_WORDS];
    struct iovec vector = {set, sizeof(set)};
    if (ptrace(PTRACE_GETREGSET, tid, (long)type, &vector) < 0)
        return -errno;
    registers_add_set(registers, type, set, vector.iov_len);
    return 0;
}

int thread_read_registers(pid_t tid, struct registers *registers) {
    registers->other_count = 0;
    int result = read_regset(tid, NT_PRSTATUS, registers);
    if (result == 0 && read_regset(tid, NT_X86_XSTATE, registers) < 0)
        result = read_regset(tid, NT_PRFPREG, registers);
    return result;
}

void registers_add_set(struct registers *registers, unsigned type, const void *set, size_t size) {
    struct user_regs_struct regs;
    if (type == NT_PRSTATUS && size >= sizeof(regs)) {
        memcpy(&regs, set, sizeof(regs));
        const uint64_t frame[REGISTER_COUNT] = {regs.rax, regs.rdx, regs.rcx, regs.rbx, regs.rsi, regs.rdi,
                                                regs.rbp, regs.rsp, regs.r8,  regs.r9,  regs.r10, regs.r11,
                                                regs.r12, regs.r13, regs.r14, regs.r15, regs.rip};
        memcpy(registers->frame, frame, sizeof(frame));
        registers->thread_pointer = regs.fs_base;
        registers->call = (long)regs.orig_rax;
        registers->exiting = regs.orig_rax == SYS_exit_group;
        set = &regs.gs_base;
        size = sizeof(regs.gs_base);
    } else if (type != NT_X86_XSTATE && type != NT_PRFPREG) {
        return;
    }
    size_t words = MIN_OF(size / sizeof(uint64_t), REGISTERS_OTHER_WORDS - registers->other_count);
    memcpy(registers->others + registers->other_count, set, words * sizeof(uint64_t));
    registers->other_count += words;
}

bool thread_has_shadow_stack(pid_t tid) {
    uint64_t pointer;
    struct iovec set = {&pointer, sizeof(pointer)};
    return ptrace(PTRACE_GETREGSET, tid, (long)REGISTER_SET_SHADOW_STACK, &set) == 0;
}

bool signal_context_read(const uint64_t words[SIGNAL_CONTEXT_WORDS], uint64_t *sp, uint64_t *ip) {
    /* rsp, rip, the flags, and the selectors cs, gs, fs and ss */
    *sp = words[0];
    *ip = words[1];
    return words[3] == (CODE_SEGMENT_64 | (uint64_t)STACK_SEGMENT << 48) &&
           (words[2] & FLAGS_ALWAYS_SET) == FLAGS_ALWAYS_SET;
}
