/*
 * Before a signal or interrupt stop, the kernel clears the thread's system call number, and rewinds the pc if
 * the call is to be restarted. So the call is inferred from the instruction at or before the pc.
 */
#include "arch/thread.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "arch/arm64/emit.h"
#include "base/cleanup.h"
#include "base/macros.h"

constexpr int REGISTER_SET_GUARDED_STACK = 0x410;
constexpr int FPSIMD_MAGIC_AND_SIZE_WORD = 4; /* from the stack pointer's word of a signal frame */
constexpr int PSTATE_MODE_AND_MASKS = 0x3df;
constexpr int MAX_SIGNAL_FRAME_BYTES = 16 * KIB;

const uint32_t native_audit_arch = AUDIT_ARCH_AARCH64;
const bool injection_keeps_restart_block = false;
const char shadow_stack_status_field[] = "";

int get_argument_register(unsigned index) {
    return (int)index;
}

bool thread_pointer_is_readable(void) {
    return true;
}

/* Returns the size of the register set, or a negative errno. */
static long transfer_regset(enum __ptrace_request request, pid_t tid, unsigned type, void *set, size_t size) {
    struct iovec vector = {set, size};
    return ptrace(request, tid, (long)type, &vector) < 0 ? -errno : (long)vector.iov_len;
}

static int write_registers(pid_t tid, struct user_regs_struct registers) {
    return (int)MIN_OF(transfer_regset(PTRACE_SETREGSET, tid, NT_PRSTATUS, &registers, sizeof(registers)), 0);
}

static void set_call_number(pid_t tid, int number) {
    (void)transfer_regset(PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, &number, sizeof(number));
}

static bool read_memory(pid_t tid, uint64_t address, void *buffer, size_t size) {
    struct iovec local = {buffer, size}, remote = {(void *)address, size};
    return process_vm_readv(tid, &local, 1, &remote, 1, 0) == (ssize_t)size;
}

static uint32_t read_instruction(pid_t tid, uint64_t address) {
    uint32_t word;
    return read_memory(tid, address, &word, sizeof(word)) ? word : 0;
}

static bool is_system_call_at(pid_t tid, uint64_t address) {
    return read_instruction(tid, address) == A64_SVC;
}

static void read_proc_file(pid_t tid, const char *name, char *text, size_t size) {
    (void)snprintf(text, size, "/proc/%d/%s", tid, name);
    auto_close int fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t length = read(fd, text, size - 1);
    text[MAX_OF(length, 0)] = '\0';
}

/* A result overwrites the first argument. Only /proc shows the kernel's copy, and only inside a call. */
static bool read_first_argument(pid_t tid, int kernel_number, struct system_call *call) {
    char text[256], *rest;
    if (kernel_number < 0)
        set_call_number(tid, (int)call->number);
    read_proc_file(tid, "syscall", text, sizeof(text));
    if (kernel_number < 0)
        set_call_number(tid, kernel_number);
    bool matches_call = strtol(text, &rest, 10) == call->number && rest != text;
    call->arguments[0] = strtoull(rest, nullptr, 16);
    return matches_call;
}

static bool is_epoll_descriptor(pid_t tid, uint64_t fd) {
    char path[64], target[32] = "";
    (void)snprintf(path, sizeof(path), "/proc/%d/fd/%u", tid, (unsigned)fd);
    return readlink(path, target, sizeof(target) - 1) > 0 && strcmp(target, "anon_inode:[eventpoll]") == 0;
}

/*
 * A thread that has just returned from a handler looks like one interrupted by a stop, but its EINTR is real
 * and the kernel's copy of the argument is stale. The handler's frame is still below the stack pointer,
 * unless it ran on a signal stack.
 */
static bool has_returned_from_handler(pid_t tid, const struct thread_context *context) {
    const struct system_call *call = &context->call;
    if ((call->number == SYS_epoll_pwait || call->number == SYS_epoll_pwait2) &&
        !is_epoll_descriptor(tid, call->arguments[0]))
        return true;
    uint8_t below[MAX_SIGNAL_FRAME_BYTES];
    for (size_t size = sizeof(below); size > MIN_PAGE_BYTES; size -= MIN_PAGE_BYTES / 2)
        if (read_memory(tid, context->sp - size, below, size))
            return memmem(below, size, &context->saved, offsetof(struct user_regs_struct, pstate)) != nullptr;
    return false;
}

/* Whether the kernel may turn the call into restart_syscall. */
static bool may_use_restart_block(long number) {
    return number == SYS_nanosleep || number == SYS_clock_nanosleep || number == SYS_futex;
}

int thread_read_context(pid_t tid, struct thread_context *context) {
    struct user_regs_struct r;
    long size = transfer_regset(PTRACE_GETREGSET, tid, NT_PRSTATUS, &r, sizeof(r));
    if (size != sizeof(r))
        return size < 0 ? (int)size : -ENOEXEC;
    int number = -1;
    (void)transfer_regset(PTRACE_GETREGSET, tid, NT_ARM_SYSTEM_CALL, &number, sizeof(number));
    *context = (struct thread_context){
        .ip = r.pc, .sp = r.sp, .call.number = number, .result = (long)r.regs[0], .saved = r};
    memcpy(context->call.arguments, r.regs, sizeof(context->call.arguments));

    struct __ptrace_syscall_info stop = {0};
    if (number >= 0 && ptrace(PTRACE_GET_SYSCALL_INFO, tid, sizeof(stop), &stop) > 0 &&
        stop.op == PTRACE_SYSCALL_INFO_ENTRY) {
        context->result = -ENOSYS;
    } else if (number < 0 && context->result == -EINTR && is_system_call_at(tid, r.pc - INSTRUCTION_BYTES)) {
        context->call.number = (int)r.regs[REGISTER_SYSCALL];
        if (!read_first_argument(tid, number, &context->call) || has_returned_from_handler(tid, context))
            context->call.number = -1;
    } else if (number < 0 && is_system_call_at(tid, r.pc)) {
        context->call.number = (int)r.regs[REGISTER_SYSCALL];
        context->result =
            may_use_restart_block(context->call.number) ? -ERESTART_RESTARTBLOCK : -ERESTARTNOINTR;
    }
    return 0;
}

int thread_write_context(pid_t tid, const struct thread_context *context) {
    struct user_regs_struct r = context->saved;
    r.pc = context->ip;
    return write_registers(tid, r);
}

static uint64_t parse_signal_mask(const char *status, const char *key) {
    const char *line = strstr(status, key);
    return line ? strtoull(line + strlen(key), nullptr, 16) : 0;
}

/* Whether the thread runs a handler as soon as it is resumed. */
static bool is_handler_pending(pid_t tid) {
    char status[4 * KIB];
    read_proc_file(tid, "status", status, sizeof(status));
    uint64_t pending = (parse_signal_mask(status, "\nSigPnd:") | parse_signal_mask(status, "\nShdPnd:")) &
                       ~parse_signal_mask(status, "\nSigBlk:");
    siginfo_t current;
    if (ptrace(PTRACE_GETSIGINFO, tid, nullptr, &current) == 0 && current.si_code >> 8 != PTRACE_EVENT_STOP)
        pending |= 1ULL << (current.si_signo - 1) % 64;
    return pending & parse_signal_mask(status, "\nSigCgt:");
}

/*
 * The kernel uses restart_syscall unless the pc has changed. The pc can be rewound by one instruction if that
 * instruction only sets the system call number.
 */
static bool step_back(pid_t tid, struct thread_context *context) {
    context->ip -= INSTRUCTION_BYTES;
    return (read_instruction(tid, context->ip) | 1U << 31) ==
           encode_move_immediate(REGISTER_SYSCALL, (uint16_t)context->call.number);
}

/* The kernel has already made its restart decision, so this function restarts the call itself. */
void thread_set_result(pid_t tid, long result) {
    struct thread_context context;
    if (thread_read_context(tid, &context) < 0 || (result == -ERESTARTNOHAND && is_handler_pending(tid)))
        return;
    if (result != -ERESTARTNOHAND) {
        context.saved.regs[0] = (uint64_t)result;
    } else if (context.result == -EINTR) {
        context.saved.regs[0] = context.call.arguments[0];
        context.ip -= INSTRUCTION_BYTES;
    } else if (!step_back(tid, &context)) {
        context.saved.regs[0] = (uint64_t)-EINTR;
        context.ip = context.saved.pc + INSTRUCTION_BYTES;
    }
    (void)thread_write_context(tid, &context);
}

/* These fail with EINTR whenever a handler runs, whatever its flags. */
static bool is_never_restarted(uint64_t number) {
    return number == SYS_epoll_pwait || number == SYS_epoll_pwait2 || number == SYS_rt_sigtimedwait ||
           number == SYS_semop || number == SYS_semtimedop || number == SYS_io_getevents ||
           number == SYS_ppoll || number == SYS_pselect6 || number == SYS_rt_sigsuspend;
}

void thread_end_stop(pid_t tid) {
    struct user_regs_struct r;
    if (transfer_regset(PTRACE_GETREGSET, tid, NT_PRSTATUS, &r, sizeof(r)) != sizeof(r) ||
        !is_never_restarted(r.regs[REGISTER_SYSCALL]) || !is_system_call_at(tid, r.pc) ||
        !is_handler_pending(tid))
        return;
    r.regs[0] = (uint64_t)-EINTR;
    r.pc += INSTRUCTION_BYTES;
    (void)write_registers(tid, r);
}

static int read_regset(pid_t tid, unsigned type, struct registers *registers) {
    uint64_t set[REGISTERS_OTHER_WORDS];
    long size = transfer_regset(PTRACE_GETREGSET, tid, type, set, sizeof(set));
    if (size < 0)
        return (int)size;
    registers_add_set(registers, type, set, (size_t)size);
    return 0;
}

int thread_read_registers(pid_t tid, struct registers *registers) {
    static const unsigned types[] = {NT_PRSTATUS, NT_PRFPREG, NT_ARM_TLS, NT_ARM_SYSTEM_CALL};
    int result = 0;
    registers->other_count = 0;
    for (size_t i = 0; i < COUNT_OF(types) && result == 0; i++)
        result = read_regset(tid, types[i], registers);
    (void)read_regset(tid, NT_ARM_SVE, registers);
    struct thread_context context;
    if (thread_read_context(tid, &context) == 0)
        registers->call = context.call.number;
    return result;
}

void registers_add_set(struct registers *registers, unsigned type, const void *set, size_t size) {
    int number;
    if (type == NT_PRSTATUS && size >= sizeof(struct user_regs_struct)) {
        memcpy(registers->frame, set, sizeof(registers->frame));
    } else if (type == NT_ARM_TLS && size >= sizeof(registers->thread_pointer)) {
        memcpy(&registers->thread_pointer, set, sizeof(registers->thread_pointer));
    } else if (type == NT_ARM_SYSTEM_CALL && size >= sizeof(number)) {
        memcpy(&number, set, sizeof(number));
        registers->call = number;
        registers->exiting = number == SYS_exit_group;
    } else if (type == NT_PRFPREG || type == NT_ARM_SVE) {
        size_t words = MIN_OF(size / sizeof(uint64_t), REGISTERS_OTHER_WORDS - registers->other_count);
        memcpy(registers->others + registers->other_count, set, words * sizeof(uint64_t));
        registers->other_count += words;
    }
}

bool thread_has_shadow_stack(pid_t tid) {
    uint64_t set[3]; /* the features that are enabled, those that are locked, and the pointer */
    return transfer_regset(PTRACE_GETREGSET, tid, REGISTER_SET_GUARDED_STACK, set, sizeof(set)) > 0 &&
           set[0] & 1;
}

bool signal_context_read(const uint64_t words[SIGNAL_CONTEXT_WORDS], uint64_t *sp, uint64_t *ip) {
    /* sp, pc, the state, padding, and the head of the record of vector registers */
    *sp = words[0];
    *ip = words[1];
    return words[FPSIMD_MAGIC_AND_SIZE_WORD] ==
               (FPSIMD_MAGIC | (uint64_t)sizeof(struct fpsimd_context) << 32) &&
           !(words[2] & PSTATE_MODE_AND_MASKS);
}
