/* Compares the unwinder with libgcc's, on this program's own stacks. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unwind.h>
#include <wctype.h>

#include "self.h"

static struct self self;
static struct stack_sample sample;
static struct {
    const void *addresses[2 * STACK_MAX_FRAMES];
    size_t count;
} expected;

static void set_up(void) {
    self = self_open();
}

static void tear_down(void) {
    self_close(&self);
}

TestSuite(unwind, .init = set_up, .fini = tear_down);

static _Unwind_Reason_Code record_frame(struct _Unwind_Context *context, void *unused) {
    (void)unused;
    if (_Unwind_GetIP(context) && expected.count < COUNT_OF(expected.addresses))
        expected.addresses[expected.count++] = (const void *)_Unwind_GetIP(context);
    return _URC_NO_REASON;
}

FRAME static void capture_stack(void) {
    expected.count = 0;
    (void)_Unwind_Backtrace(record_frame, nullptr);
    static ucontext_t context;
    (void)getcontext(&context);
    sample_context(&sample, &context, false);
}

/* Skips frame 0, which differs: the two stacks come from different calls in capture_stack(). */
static void expect_same_frames(const struct unwound_stack *unwound) {
    cr_assert_leq(unwound->count, expected.count);
    for (size_t i = 1; i < unwound->count; i++)
        cr_assert_eq(unwound->locations[i] & ~LOCATION_EXACT, self_get_location(&self, expected.addresses[i]),
                     "frame %zu", i);
}

static struct unwound_stack expect_complete_stack(void) {
    struct unwound_stack unwound = self_unwind_stack(&self, &sample.copy);
    expect_same_frames(&unwound);
    cr_assert(unwound.complete);
    cr_assert_eq(unwound.count, expected.count);
    return unwound;
}

FRAME static void recurse_and_capture(unsigned depth) {
    if (depth)
        recurse_and_capture(depth - 1);
    else
        capture_stack();
    __asm__ volatile("");
}

Test(unwind, deep_recursion) {
    recurse_and_capture(300);
    cr_assert_gt(expect_complete_stack().count, 300);
}

Test(unwind, excess_frames_are_truncated) {
    recurse_and_capture(STACK_MAX_FRAMES);
    struct unwound_stack unwound = self_unwind_stack(&self, &sample.copy);
    expect_same_frames(&unwound);
    cr_assert_eq(unwound.count, STACK_MAX_FRAMES);
    cr_assert_not(unwound.complete);
}

static int compare_and_capture(const void *left, const void *right) {
    capture_stack();
    return *(const int *)left - *(const int *)right;
}

Test(unwind, library_callback) {
    int numbers[] = {3, 1, 2, 5, 4};
    qsort(numbers, COUNT_OF(numbers), sizeof(int), compare_and_capture);
    expect_complete_stack();
}

/* Alignment and alloca() together make gcc describe the frame with expressions. */
FRAME static void capture_in_aligned_frame(size_t size) {
    alignas(256) char aligned[256];
    char *variable = __builtin_alloca(size);
    __asm__ volatile("" : : "r"(aligned), "r"(variable) : "memory");
    capture_stack();
}

Test(unwind, realigned_and_variable_frames) {
    capture_in_aligned_frame((size_t)getpid() % 512 + 1000);
    expect_complete_stack();
}

static void on_signal(int number) {
    (void)number;
    capture_stack();
}

Test(unwind, signal_frame) {
    (void)sigaction(SIGUSR2, &(struct sigaction){.sa_handler = on_signal}, nullptr);
    (void)raise(SIGUSR2);
    struct unwound_stack unwound = expect_complete_stack();
    size_t exact = 0;
    for (size_t i = 0; i < unwound.count; i++)
        exact += (unwound.locations[i] & LOCATION_EXACT) != 0;
    cr_assert_eq(exact, 2, "the trampoline and the interrupted instruction are not return addresses");
}

static void *capture_in_thread(void *unused) {
    recurse_and_capture(3);
    return unused;
}

Test(unwind, thread) {
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, nullptr, capture_in_thread, nullptr), 0);
    cr_assert_eq(pthread_join(thread, nullptr), 0);
    expect_complete_stack();
}

Test(unwind, shorter_copy_yields_a_prefix_marked_incomplete) {
    capture_in_aligned_frame(100);
    struct unwound_stack full = expect_complete_stack();
    for (sample.copy.size = MIN_OF(sample.copy.size, 16384); sample.copy.size >= 4; sample.copy.size -= 4) {
        struct unwound_stack prefix = self_unwind_stack(&self, &sample.copy);
        cr_assert_arr_eq(prefix.locations, full.locations, prefix.count * sizeof(uint64_t));
        cr_assert_eq(prefix.complete, prefix.count == full.count);
    }
    cr_assert_eq(self_unwind_stack(&self, &sample.copy).count, 1);
}

Test(unwind, a_missing_page_matters_only_if_it_is_needed) {
    capture_in_aligned_frame(5 * 4096);
    sample.copy.missing_pages = 1 << 2 | 1 << 3;
    expect_complete_stack();
    sample.copy.missing_pages = ~1ULL;
    cr_assert_not(self_unwind_stack(&self, &sample.copy).complete);
}

static struct stack_sample steps[400];
static size_t step_count, traps;

static void on_step(int number, siginfo_t *info, void *context) {
    (void)number;
    (void)info;
    /* Samples the first 100 steps, then every seventh, to reach the end of the loader's lazy binding too. */
    if (step_count < COUNT_OF(steps) && (traps++ < 100 || traps % 7 == 0))
        sample_context(&steps[step_count++], context, true);
}

/* A separate function with its own CFI: inline assembly would push without updating the caller's CFI. */
void set_trap_flag(long flag);
__asm__(".text\n.type set_trap_flag, @function\nset_trap_flag: .cfi_startproc\n"
        "pushfq\n.cfi_adjust_cfa_offset 8\nandq $~0x100, (%rsp)\norq %rdi, (%rsp)\n"
        "popfq\n.cfi_adjust_cfa_offset -8\nret\n.cfi_endproc\n.size set_trap_flag, . - set_trap_flag");

Test(unwind, from_every_instruction_through_the_plt_the_loader_and_the_vdso) {
    (void)sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, nullptr);
    capture_stack();
    struct unwound_stack outer = expect_complete_stack();
    set_trap_flag(0x100);
    volatile wctype_t type = wctype("alpha");
    volatile int cpu = sched_getcpu() + (int)time(nullptr);
    set_trap_flag(0);
    (void)type;
    (void)cpu;

    cr_assert_gt(step_count, 50);
    size_t shared = outer.count - 2;
    for (size_t i = 0; i < step_count; i++) {
        struct unwound_stack unwound = self_unwind_stack(&self, &steps[i].copy);
        cr_assert(unwound.complete && unwound.count > shared, "step %zu", i);
        cr_assert_arr_eq(unwound.locations + unwound.count - shared, outer.locations + 2,
                         shared * sizeof(uint64_t));
    }
}

Test(unwind, through_generated_code_by_its_frame_pointer) {
    /* push %rbp; mov %rsp, %rbp; sub $32, %rsp; call *%rdi; leave; ret */
    static const char code[] = "\x55\x48\x89\xe5\x48\x83\xec\x20\xff\xd7\xc9\xc3";
    capture_stack();
    struct unwound_stack direct = expect_complete_stack();
    char *page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(page, MAP_FAILED);
    memcpy(page, code, sizeof(code));
    ((void (*)(void (*)(void)))page)(capture_stack);

    struct unwound_stack unwound = self_unwind_stack(&self, &sample.copy);
    cr_assert(unwound.complete);
    cr_assert_eq(unwound.count, direct.count + 1);
    cr_assert_eq(unwound.locations[1], (uint64_t)page + 10);
}

Test(unwind, corrupt_stack_data_never_becomes_a_frame) {
    capture_in_aligned_frame(100);
    sample.copy.size = MIN_OF(sample.copy.size, 4096);
    static uint8_t intact[4096];
    memcpy(intact, sample.bytes, sizeof(intact));
    unsigned short seed[3] = {1, 2, 3};
    for (int round = 0; round < 3000; round++) {
        memcpy(sample.bytes, intact, sizeof(intact));
        for (int i = 0; i < 40; i++) {
            const uint64_t words[] = {0x746572636573, (uint64_t)nrand48(seed), (uint64_t)&seed, 0,
                                      UINT64_MAX};
            memcpy(sample.bytes + nrand48(seed) % 512 * 8, &words[nrand48(seed) % 5], sizeof(uint64_t));
        }
        struct unwound_stack unwound = self_unwind_stack(&self, &sample.copy);
        for (size_t i = 0; i < unwound.count; i++)
            if (!location_get_module(unwound.locations[i]))
                cr_assert_fail("%#lx is not a code address", unwound.locations[i]);
    }
}
