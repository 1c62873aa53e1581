#include "proc/seccomp.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "proc/process.h"
#include "proc/seccomp_copy.h"

constexpr int DATA_WORDS = sizeof(struct seccomp_data) / sizeof(uint32_t);
constexpr int MAX_STEPS = 1 << 20; /* every test of an unknown word doubles the paths */
constexpr int MAX_DEPTH = 256;

struct value {
    uint32_t bits;
    bool known;
};

struct machine {
    struct value a, x, memory[BPF_MEMWORDS];
};

struct evaluation {
    const struct sock_fprog *program;
    struct value data[DATA_WORDS];
    unsigned step_count;
};

static struct value make_known_value(uint32_t bits) {
    return (struct value){bits, true};
}

static bool evaluate_load(const struct evaluation *evaluation, const struct machine *machine,
                          struct sock_filter instruction, struct value *value) {
    switch (BPF_MODE(instruction.code)) {
    case BPF_IMM:
        *value = make_known_value(instruction.k);
        return true;
    case BPF_LEN:
        *value = make_known_value(sizeof(struct seccomp_data));
        return true;
    case BPF_MEM:
        *value = machine->memory[instruction.k % BPF_MEMWORDS];
        return instruction.k < BPF_MEMWORDS;
    case BPF_ABS:
        *value = evaluation->data[instruction.k / sizeof(uint32_t) % DATA_WORDS];
        return BPF_SIZE(instruction.code) == BPF_W && instruction.k % sizeof(uint32_t) == 0 &&
               instruction.k < sizeof(struct seccomp_data);
    default:
        return false;
    }
}

static bool evaluate_alu(uint16_t operation, struct value *a, struct value b) {
    uint32_t x = a->bits, y = b.bits;
    /* A division by zero ends the filter with a kill action. */
    if ((operation == BPF_DIV || operation == BPF_MOD) && (!b.known || y == 0))
        return false;
    a->known = (a->known && b.known) || (operation == BPF_AND && b.known && y == 0);
    switch (operation) {
    case BPF_ADD:
        a->bits = x + y;
        return true;
    case BPF_SUB:
        a->bits = x - y;
        return true;
    case BPF_MUL:
        a->bits = x * y;
        return true;
    case BPF_DIV:
        a->bits = x / y;
        return true;
    case BPF_AND:
        a->bits = x & y;
        return true;
    case BPF_OR:
        a->bits = x | y;
        return true;
    case BPF_XOR:
        a->bits = x ^ y;
        return true;
    case BPF_LSH:
    case BPF_RSH:
        a->bits = operation == BPF_LSH ? x << (y & 31) : x >> (y & 31);
        a->known &= y < 32;
        return true;
    case BPF_NEG:
        a->bits = -x;
        return true;
    default:
        return false;
    }
}

static bool evaluate_condition(uint16_t test, uint32_t a, uint32_t b) {
    return test == BPF_JEQ ? a == b : test == BPF_JGT ? a > b : test == BPF_JGE ? a >= b : (a & b) != 0;
}

static bool is_allowed(struct value verdict) {
    uint32_t action = verdict.bits & SECCOMP_RET_ACTION_FULL;
    return verdict.known && (action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG);
}

static bool is_allowed_on_all_paths(struct evaluation *evaluation, struct machine machine, size_t pc,
                                    unsigned depth) {
    while (pc < evaluation->program->len && evaluation->step_count++ < MAX_STEPS && depth < MAX_DEPTH) {
        struct sock_filter instruction = evaluation->program->filter[pc++];
        struct value operand =
            BPF_SRC(instruction.code) == BPF_X ? machine.x : make_known_value(instruction.k);
        uint16_t class = BPF_CLASS(instruction.code);
        switch (class) {
        case BPF_LD:
        case BPF_LDX:
            if (!evaluate_load(evaluation, &machine, instruction, class == BPF_LD ? &machine.a : &machine.x))
                return false;
            break;
        case BPF_ST:
        case BPF_STX:
            machine.memory[instruction.k % BPF_MEMWORDS] = class == BPF_ST ? machine.a : machine.x;
            break;
        case BPF_ALU:
            if (!evaluate_alu(BPF_OP(instruction.code), &machine.a, operand))
                return false;
            break;
        case BPF_JMP:
            if (BPF_OP(instruction.code) == BPF_JA)
                pc += instruction.k;
            else if (machine.a.known && operand.known)
                pc += evaluate_condition(BPF_OP(instruction.code), machine.a.bits, operand.bits)
                          ? instruction.jt
                          : instruction.jf;
            else if (is_allowed_on_all_paths(evaluation, machine, pc + instruction.jt, depth + 1))
                pc += instruction.jf;
            else
                return false;
            break;
        case BPF_RET:
            return is_allowed(BPF_RVAL(instruction.code) == BPF_A ? machine.a
                                                                  : make_known_value(instruction.k));
        default:
            if (BPF_MISCOP(instruction.code) == BPF_TAX)
                machine.x = machine.a;
            else
                machine.a = machine.x;
        }
    }
    return false;
}

bool seccomp_filters_allow(const struct seccomp_filters *filters, const struct system_call *call) {
    struct evaluation evaluation = {
        .data = {make_known_value((uint32_t)call->number), make_known_value(native_audit_arch)}};
    struct value *arguments = &evaluation.data[offsetof(struct seccomp_data, args) / sizeof(uint32_t)];
    for (size_t i = 0; i < COUNT_OF(call->arguments); i++) {
        if (call->unknown & 1U << i)
            continue;
        arguments[2 * i] = make_known_value((uint32_t)call->arguments[i]);
        arguments[2 * i + 1] = make_known_value((uint32_t)(call->arguments[i] >> 32));
    }
    for (size_t i = 0; i < filters->programs.count; i++) {
        evaluation.program = &filters->programs.items[i];
        if (!is_allowed_on_all_paths(
                &evaluation, (struct machine){.a = make_known_value(0), .x = make_known_value(0)}, 0, 0))
            return false;
    }
    return true;
}

int seccomp_filters_read(pid_t tid, struct seccomp_filters *filters, struct error *error) {
    char mode[16] = "0";
    int result = process_read_status_field(tid, "Seccomp", mode, sizeof(mode));
    if (result < 0 && result != -ENOENT)
        return error_set(error, result, "cannot read the status of thread %d: %s", tid, strerror(-result));
    if (strcmp(mode, "1") == 0)
        return error_set(error, -EPERM, "thread %d is in seccomp strict mode", tid);

    struct seccomp_filters found = {0};
    for (unsigned long index = 0; strcmp(mode, "0") != 0; index++) {
        auto_free struct sock_filter *instructions = mem_alloc(BPF_MAXINSNS, sizeof(*instructions));
        long length = ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index, instructions);
        if (length < 0 && errno == ENOENT && index > 0)
            break;
        /* ptrace returns EACCES if the tracer itself runs under a seccomp filter. */
        if (length < 0 && errno == EACCES && seccomp_copy_filters(tid, &found) == 0)
            break;
        if (length < 0) {
            result = error_set(error, -EPERM,
                               "reading the seccomp filter of thread %d requires CAP_SYS_ADMIN", tid);
            seccomp_filters_clear(&found);
            return result;
        }
        array_push(&found.programs, (struct sock_fprog){(unsigned short)length, take_ptr(instructions)});
    }
    *filters = found;
    return 0;
}

void seccomp_filters_clear(struct seccomp_filters *filters) {
    for (size_t i = 0; i < filters->programs.count; i++)
        free(filters->programs.items[i].filter);
    free(filters->programs.items);
    *filters = (struct seccomp_filters){0};
}

void seccomp_avoid_restart_syscall(pid_t tid) {
    struct thread_context context;
    if (thread_read_context(tid, &context) < 0 || context.call.number < 0 ||
        context.result != -ERESTART_RESTARTBLOCK)
        return;
    const struct system_call restart = {.number = SYS_restart_syscall, .unknown = ALL_ARGUMENTS};
    struct seccomp_filters filters = {0};
    if (seccomp_filters_read(tid, &filters, nullptr) < 0 || !seccomp_filters_allow(&filters, &restart))
        thread_set_result(tid, -ERESTARTNOHAND);
    seccomp_filters_clear(&filters);
}
