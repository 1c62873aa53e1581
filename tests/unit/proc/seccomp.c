#include <criterion/criterion.h>
#include <errno.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/hash.h"
#include "proc/seccomp.h"

static bool is_call_allowed(struct sock_fprog program, struct system_call call) {
    return seccomp_filters_allow(&(struct seccomp_filters){.programs = {&program, 1, 1}}, &call);
}

static struct sock_fprog compile_filter(scmp_filter_ctx rules) {
    static struct sock_filter steps[BPF_MAXINSNS];
    int fd = memfd_create("filter", 0);
    cr_assert_eq(seccomp_export_bpf(rules, fd), 0);
    ssize_t size = pread(fd, steps, sizeof(steps), 0);
    seccomp_release(rules);
    close(fd);
    return (struct sock_fprog){(unsigned short)((size_t)size / sizeof(steps[0])), steps};
}

Test(seccomp, allow_list_permits_only_listed_calls) {
    scmp_filter_ctx rules = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    seccomp_rule_add(rules, SCMP_ACT_ALLOW, SYS_mmap, 0);
    seccomp_rule_add(rules, SCMP_ACT_LOG, SYS_close, 0);
    seccomp_rule_add(rules, SCMP_ACT_TRAP, SYS_madvise, 0);
    struct sock_fprog program = compile_filter(rules);
    cr_expect(is_call_allowed(program, (struct system_call){.number = SYS_mmap, .unknown = 0x3f}));
    cr_expect(is_call_allowed(program, (struct system_call){.number = SYS_close}));
    cr_expect_not(is_call_allowed(program, (struct system_call){.number = SYS_madvise}));
    cr_expect_not(is_call_allowed(program, (struct system_call){.number = SYS_memfd_create}));
}

Test(seccomp, unknown_argument_must_be_allowed_for_every_value) {
    scmp_filter_ctx rules = seccomp_init(SCMP_ACT_ALLOW);
    seccomp_rule_add(rules, SCMP_ACT_KILL_PROCESS, SYS_mmap, 1,
                     SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_WRITE | PROT_EXEC, PROT_WRITE | PROT_EXEC));
    seccomp_rule_add(rules, SCMP_ACT_KILL_PROCESS, SYS_close, 1, SCMP_A0(SCMP_CMP_EQ, 7));
    struct sock_fprog program = compile_filter(rules);
    cr_expect(
        is_call_allowed(program, (struct system_call){"", SYS_mmap, {0, 0, PROT_READ | PROT_EXEC}, 1 << 4}));
    cr_expect_not(
        is_call_allowed(program, (struct system_call){"", SYS_mmap, {0, 0, PROT_WRITE | PROT_EXEC}, 0}));
    cr_expect_not(is_call_allowed(program, (struct system_call){"", SYS_mmap, {0}, 1 << 2}));
    cr_expect(is_call_allowed(program, (struct system_call){"", SYS_close, {8}, 0}));
    cr_expect_not(is_call_allowed(program, (struct system_call){"", SYS_close, {8}, 1 << 0}));
}

Test(seccomp, the_strictest_of_several_filters_counts) {
    struct sock_filter allow = BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
                       notify = BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF);
    struct sock_fprog programs[] = {{1, &allow}, {1, &notify}};
    const struct system_call call = {.number = SYS_close};
    cr_expect(seccomp_filters_allow(&(struct seccomp_filters){.programs = {programs, 1, 2}}, &call));
    cr_expect_not(seccomp_filters_allow(&(struct seccomp_filters){.programs = {programs, 2, 2}}, &call));
}

static bool is_allowed_by_kernel(struct sock_fprog program, const struct system_call *call) {
    pid_t child = fork();
    if (child == 0) {
        if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0)
            _exit(2);
        _exit(syscall(call->number, call->arguments[0], call->arguments[1]) < 0);
    }
    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert(WIFEXITED(status) && WEXITSTATUS(status) < 2, "the kernel rejects the filter");
    return WEXITSTATUS(status) == 0;
}

static struct sock_filter make_random_instruction(uint64_t random) {
    static const uint16_t alu_ops[] = {BPF_ADD, BPF_SUB, BPF_MUL, BPF_AND, BPF_OR, BPF_XOR};
    static const uint16_t jump_ops[] = {BPF_JEQ, BPF_JGT, BPF_JGE, BPF_JSET};
    uint32_t k = (uint32_t)(random >> 32), pick = (uint32_t)(random >> 8 & 0xffff);
    uint16_t source = random & 0x80 ? BPF_X : BPF_K;
    const struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 16 + pick % 4 * 4),
        BPF_STMT(BPF_ALU | alu_ops[pick % COUNT_OF(alu_ops)] | source, k),
        BPF_STMT(BPF_ALU | (pick & 1 ? BPF_LSH : BPF_RSH), k % 32),
        BPF_STMT(BPF_ALU | (pick & 1 ? BPF_DIV : BPF_NEG), k % 100 + 1),
        BPF_STMT(BPF_MISC | (pick & 1 ? BPF_TAX : BPF_TXA), 0),
        BPF_STMT(pick & 1 ? BPF_ST : BPF_STX, 3),
        BPF_STMT((pick & 1 ? BPF_LD : BPF_LDX) | BPF_MEM, 3),
        BPF_JUMP(BPF_JMP | jump_ops[pick % COUNT_OF(jump_ops)] | source, k, pick >> 4 & 1, pick >> 5 & 1),
    };
    return steps[random % COUNT_OF(steps)];
}

Test(seccomp, random_filters_match_the_kernel_result) {
    uint64_t random = 1;
    int allowed = 0;
    for (int round = 0; round < 200; round++) {
        struct sock_filter steps[20] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
            BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getpid, 1, 0),
            BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
            BPF_STMT(BPF_ST, 3),
            [17] = BPF_JUMP(BPF_JMP | BPF_JSET, 1U << round % 16, 1, 0),
            BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
            BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        };
        for (int i = 4; i < 17; i++)
            steps[i] = make_random_instruction(random = hash_word(random + 1));
        struct sock_fprog program = {COUNT_OF(steps), steps};
        const struct system_call call = {"", SYS_getpid, {hash_word(random), hash_word(~random)}, 0};
        bool expected = is_allowed_by_kernel(program, &call);
        cr_assert_eq(is_call_allowed(program, call), expected, "round %d", round);
        allowed += expected;
    }
    cr_expect(allowed > 20 && allowed < 180);
}
