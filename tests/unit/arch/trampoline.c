/* Runs a real runtime image and trampoline in this process, with breakpoints instead of uprobes. */
#include <criterion/criterion.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "backend/hooks/runtime_image.h"

constexpr int FUNCTION_SPACING = 64;
constexpr int FUNCTIONS_BYTES = MAX_PAGE_BYTES;
constexpr int TRAMPOLINE_BYTES = 4 * MAX_PAGE_BYTES;
constexpr int BLOCK = 0x5000;

/*
 * RETURN_THIRD returns its third argument, so that a test controls the result. TAIL_CALL jumps to the
 * preceding function, with its second argument as the first. LATE_JUMP does the same for the function two
 * slots back, after pushing and popping a frame; it needs no marked frame.
 */
#ifdef __x86_64__
#define NOP "\x90"
#define PROBE NOP
#define PUSH "\x53"                    /* push %rbx */
#define POP "\x5b"                     /* pop %rbx */
#define SECOND_TO_FIRST "\x48\x89\xf7" /* mov %rsi, %rdi */
#define RETURN_THIRD PUSH "\x48\x89\xd0" NOP NOP POP "\xc3"
#define TAIL_CALL SECOND_TO_FIRST "\xe9\xb8\xff\xff\xff"
#define LATE_JUMP PUSH SECOND_TO_FIRST NOP NOP POP "\xe9\x74\xff\xff\xff"
#else
#define NOP "\x1f\x20\x03\xd5"
#define PROBE "\1\0\0\x14" /* b to the next instruction */
#define RET "\xc0\x03\x5f\xd6"
#define PUSH "\xfd\x7b\xbf\xa9"            /* stp x29, x30, [sp, #-16]! */
#define POP "\xfd\x7b\xc1\xa8"             /* ldp x29, x30, [sp], #16 */
#define SECOND_TO_FIRST "\xe0\x03\x01\xaa" /* mov x0, x1 */
#define RETURN_THIRD PUSH "\xe0\x03\x02\xaa" NOP POP RET
#define TAIL_CALL SECOND_TO_FIRST "\xef\xff\xff\x17"
#define LATE_JUMP PUSH SECOND_TO_FIRST NOP POP "\xdc\xff\xff\x17"
#endif

/* A log record or, with kind RECORD_ALLOCATE, a probe hit and its first three arguments. */
struct hook_event {
    enum record_kind kind;
    uint64_t first, second, third;
};

static uint8_t *functions, *image;
static struct hook_layout hook_layout;
static struct patch_plan patch_plan;
static struct hook_event events[8];
static volatile size_t event_count;

typedef uint64_t function(uint64_t, uint64_t, uint64_t);

static struct channel_memory *get_channel(void) {
    return hook_layout.tables.channel.memory;
}

static void read_log(void) {
    for (union record *record; (record = &hook_layout.tables.channel.log[get_channel()->log_tail])->head;
         get_channel()->log_tail++)
        events[event_count++ % COUNT_OF(events)] =
            (struct hook_event){.kind = (enum record_kind)(record->head >> RECORD_KIND_SHIFT),
                                .first = ~record->head & RECORD_ADDRESS_MASK};
}

static void on_probe(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    mcontext_t *state = &((ucontext_t *)context)->uc_mcontext;
#ifdef __x86_64__
    const greg_t arguments[] = {state->gregs[REG_RDI], state->gregs[REG_RSI], state->gregs[REG_RDX]};
#else
    const unsigned long long *arguments = state->regs;
    state->pc += BREAKPOINT_BYTES;
#endif
    read_log();
    events[event_count++ % COUNT_OF(events)] = (struct hook_event){
        RECORD_ALLOCATE, (uint64_t)arguments[0], (uint64_t)arguments[1], (uint64_t)arguments[2]};
}

static void set_up(void) {
    functions = mmap(nullptr, FUNCTIONS_BYTES + TRAMPOLINE_BYTES + hook_layout_compute(0, 0).end,
                     PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(functions, MAP_FAILED);
    image = functions + FUNCTIONS_BYTES + TRAMPOLINE_BYTES;
    size_t size;
    hook_layout = hook_layout_compute((uintptr_t)image, 0);
    uint8_t *bytes = runtime_image_build(&hook_layout, &size);
    memcpy(image, bytes, MIN_OF(size, HOOK_CODE_BYTES));
    free(bytes);
    cr_assert_arr_eq(image + hook_get_directory().probe, PROBE, BREAKPOINT_BYTES);
    memcpy(image + hook_get_directory().probe, &(uint32_t){BREAKPOINT_INSTRUCTION}, BREAKPOINT_BYTES);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_probe, .sa_flags = SA_SIGINFO}, nullptr);
}

static void tear_down(void) {
    free(patch_plan.functions.items);
}

TestSuite(trampoline, .init = set_up, .fini = tear_down);

/* Places functions FUNCTION_SPACING bytes apart, in definition order. */
static function *define_bytes(struct call_shape shape, bool forwards, const char *bytes, size_t size) {
    uint8_t *entry = memcpy(functions + patch_plan.functions.count * FUNCTION_SPACING, bytes, size);
    struct patched_function patched = {
        .entry = (uintptr_t)entry, .shape = shape, .forwards = forwards, .bytes = entry};
    const struct function_code code = {.entry = patched.entry, .bytes = entry, .size = size, .shape = shape};
    cr_assert_eq(prologue_find(&code, &patched.prologue, nullptr), 0);
    array_push(&patch_plan.functions, patched);
    return (function *)entry;
}

#define define_function(shape, forwards, text) define_bytes(shape, forwards, text, sizeof(text) - 1)

static void install_hooks(uint64_t mean, uint64_t min_size, uint64_t max_size) {
    struct trampoline_addresses layout = runtime_image_get_addresses(&hook_layout);
    layout.address = (uintptr_t)functions + FUNCTIONS_BYTES;
    struct trampoline trampoline = trampoline_build(&patch_plan, &layout);
    cr_assert(!trampoline.out_of_range && trampoline.size <= TRAMPOLINE_BYTES);
    memcpy((void *)layout.address, trampoline.bytes, trampoline.size);
    for (size_t i = 0; i < trampoline.patches.count; i++)
        memcpy((void *)trampoline.patches.items[i].address, trampoline.patches.items[i].jump, JUMP_BYTES);
    trampoline_clear(&trampoline);
    __builtin___clear_cache((char *)functions, (char *)image + HOOK_CODE_BYTES);
    *(struct hook_settings *)(void *)(image + HOOK_STATE_OFFSET(settings)) =
        (struct hook_settings){min_size, max_size, 1, .active = true};
    get_channel()->sampling = mean ? mean << SAMPLING_MEAN_SHIFT | 1 : SAMPLING_CHECK_ALL_FREES;
}

/* Checks and clears the events recorded since the previous call. */
static void expect_events(size_t count, const struct hook_event *expected) {
    read_log();
    cr_assert_eq(event_count, count, "got %zu events, expected %zu", event_count, count);
    for (size_t i = 0; i < count; i++)
        cr_expect(events[i].kind == expected[i].kind && events[i].first == expected[i].first &&
                      events[i].second == expected[i].second && events[i].third == expected[i].third,
                  "event %zu", i);
    event_count = 0;
}

#define expect_probes(...)                                                                                   \
    expect_events(sizeof((struct hook_event[]){__VA_ARGS__}) / sizeof(struct hook_event),                    \
                  (struct hook_event[]){__VA_ARGS__})
#define ALLOCATED(block, size, by) {RECORD_ALLOCATE, block, size, (uintptr_t)(by)}

static const struct call_shape malloc_shape = {CALL_ALLOCATE, .size = 1};
static const struct call_shape calloc_shape = {CALL_ALLOCATE, .size = 2, .count = 1};
static const struct call_shape realloc_shape = {CALL_RESIZE, .pointer = 1, .size = 2};
static const struct call_shape free_shape = {CALL_RELEASE, .pointer = 1};

Test(trampoline, only_the_release_of_a_sampled_block_is_logged) {
    function *allocate = define_function(malloc_shape, false, RETURN_THIRD),
             *release = define_function(free_shape, false, RETURN_THIRD);
    install_hooks(0, 10, 100);
    cr_expect_eq(allocate(10, 0, BLOCK), BLOCK);
    expect_probes(ALLOCATED(BLOCK, 10, allocate));
    allocate(9, 0, BLOCK + 16);
    allocate(101, 0, BLOCK + 32);
    allocate(50, 0, 0);
    release(BLOCK + 16, 0, 0);
    release(0, 0, 0);
    cr_expect_eq(event_count, 0);
    release(BLOCK, 0, 0);
    release(BLOCK, 0, 0);
    expect_probes({.kind = RECORD_RELEASE, .first = BLOCK});
}

Test(trampoline, a_resize_keeps_the_old_block_only_if_it_fails) {
    function *resize = define_function(realloc_shape, true, RETURN_THIRD);
    install_hooks(0, 1, 1000);
    resize(0, 10, BLOCK);
    expect_probes(ALLOCATED(BLOCK, 10, resize));
    resize(BLOCK, 20, 0);
    expect_probes({.kind = RECORD_RESIZE_BEGIN, .first = BLOCK}, {RECORD_RESIZE_FAILED, BLOCK, 0, 0});
    resize(BLOCK, 30, BLOCK + 16);
    expect_probes({.kind = RECORD_RESIZE_BEGIN, .first = BLOCK}, {RECORD_RESIZE_DONE, BLOCK, 0, 0},
                  ALLOCATED(BLOCK + 16, 30, resize));
    resize(BLOCK + 16, 0, 0);
    expect_probes({.kind = RECORD_RESIZE_BEGIN, .first = BLOCK + 16}, {RECORD_RESIZE_DONE, BLOCK + 16, 0, 0});
}

Test(trampoline, a_block_may_be_returned_through_a_pointer) {
    function *allocate = define_function(((struct call_shape){CALL_ALLOCATE_INTO, .pointer = 1, .size = 2}),
                                         false, RETURN_THIRD);
    install_hooks(0, 0, UINT64_MAX);
    uint64_t block = BLOCK;
    cr_expect_eq(allocate((uintptr_t)&block, 10, 12), 12);
    cr_expect_eq(event_count, 0);
    allocate((uintptr_t)&block, 10, 1ULL << 32);
    expect_probes(ALLOCATED(BLOCK, 10, allocate));
}

Test(trampoline, a_tail_call_counts_once_as_the_outer_function) {
    function *inner = define_function(malloc_shape, false, RETURN_THIRD);
    function *outer = define_function(realloc_shape, true, TAIL_CALL);
    function *late = define_function(realloc_shape, true, LATE_JUMP);
    install_hooks(0, 0, UINT64_MAX);
    cr_expect_eq(late(0, 10, BLOCK + 32), BLOCK + 32);
    expect_probes(ALLOCATED(BLOCK + 32, 10, late));
    cr_expect_eq(outer(0, 10, BLOCK), BLOCK);
    expect_probes(ALLOCATED(BLOCK, 10, outer));
    inner(10, 0, BLOCK + 16);
    expect_probes(ALLOCATED(BLOCK + 16, 10, inner));
}

static void expect_rate(function *allocate, uint64_t first, uint64_t second, double size, double mean) {
    const long calls = 100000;
    event_count = 0;
    for (long i = 0; i < calls; i++)
        cr_assert(allocate(first, second, BLOCK) == BLOCK);
    double expected = -expm1(-size / mean) * (double)calls;
    cr_expect(fabs((double)event_count - expected) < 5 * sqrt(expected),
              "got %zu samples, expected about %.0f", event_count, expected);
}

Test(trampoline, every_entry_path_is_sampled_once_per_call) {
    function *plain = define_function(malloc_shape, false, RETURN_THIRD);
    function *forwarding = define_function(realloc_shape, true, TAIL_CALL);
    function *late = define_function(realloc_shape, true, LATE_JUMP);
    function *counted = define_function(calloc_shape, false, RETURN_THIRD);
    install_hooks(200, 0, UINT64_MAX);
    expect_rate(plain, 0, 0, 1, 200);
    expect_rate(plain, 5, 0, 5, 200);
    expect_rate(forwarding, 0, 5, 5, 200);
    expect_rate(late, 0, 5, 5, 200);
    expect_rate(counted, 2, 3, 6, 200);
    expect_rate(counted, 0, 3, 1, 200);
}

#ifdef __x86_64__
Test(trampoline, relocated_instructions_keep_their_semantics) {
    /* test %rdi, %rdi; je 1f; lea 0(%rip), %rax; ret; 1: mov $7, %eax; ret */
    function *branching =
        define_function(free_shape, false, "\x48\x85\xff\x74\x08\x48\x8d\x05\0\0\0\0\xc3\xb8\7\0\0\0\xc3");
    /* push %rbx; call 1f; pop %rbx; ret; 1: mov (%rsp), %rax; ret */
    function *calling = define_function(free_shape, false, "\x53\xe8\2\0\0\0\x5b\xc3\x48\x8b\x04\x24\xc3");
    /* xor %eax, %eax; cmpb $0x31, -9(%rip); sete %al; ret */
    function *comparing =
        define_function(free_shape, false, "\x31\xc0\x80\x3d\xf7\xff\xff\xff\x31\x0f\x94\xc0\xc3");
    install_hooks(0, 0, UINT64_MAX);
    cr_expect_eq(branching(0, 0, 0), 7);
    cr_expect_eq(branching(1, 0, 0), (uintptr_t)branching + 12);
    cr_expect_eq(calling(0, 0, 0), (uintptr_t)calling + 6);
    cr_expect_eq(comparing(0, 0, 0), 1);
}

Test(trampoline, no_register_changes_on_any_path) {
    function *resize = define_function(realloc_shape, true, RETURN_THIRD);
    install_hooks(100, 0, UINT64_MAX);
    for (int i = 0; i < 200; i++) {
        register uint64_t r8 __asm__("r8") = 8, r9 __asm__("r9") = 9, r10 __asm__("r10") = 10,
                             r11 __asm__("r11") = 11;
        uint64_t result, block = BLOCK, size = 30, third = BLOCK, fourth = 4;
        __asm__ volatile("lea -128(%%rsp), %%rsp; call *%[resize]; lea 128(%%rsp), %%rsp"
                         : "=a"(result), "+D"(block), "+S"(size), "+d"(third), "+c"(fourth), "+r"(r8),
                           "+r"(r9), "+r"(r10), "+r"(r11)
                         : [resize] "b"(resize)
                         : "memory", "cc");
        bool kept = r8 == 8 && r9 == 9 && r10 == 10 && r11 == 11;
        cr_assert(kept && result == BLOCK && block == BLOCK && size == 30 && third == BLOCK && fourth == 4);
    }
    cr_expect_gt(event_count, 50);
}
#else
Test(trampoline, relocated_instructions_keep_their_semantics) {
    /* cbz x0, 1f; adr x0, 1f; ret; 1: mov x0, #7; ret */
    function *branching =
        define_function(free_shape, false, "\x60\0\0\xb4\x40\0\0\x10" RET "\xe0\0\x80\xd2" RET);
    /* push; bl 1f; pop; ret; 1: mov x0, x30; ret */
    function *calling = define_function(free_shape, false, PUSH "\3\0\0\x94" POP RET "\xe0\x03\x1e\xaa" RET);
    /* adr x0, 1f; ret; 1: */
    function *locating = define_function(free_shape, false, "\x40\0\0\x10" RET);
    install_hooks(0, 0, UINT64_MAX);
    cr_expect_eq(branching(0, 0, 0), 7);
    cr_expect_eq(branching(1, 0, 0), (uintptr_t)branching + 12);
    cr_expect_eq(calling(0, 0, 0), (uintptr_t)calling + 8);
    cr_expect_eq(locating(0, 0, 0), (uintptr_t)locating + 8);
}

/* A linker's veneer may change x16 and x17 in any call. */
#define KEPT "3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15"

Test(trampoline, no_register_changes_on_any_path) {
    function *resize = define_function(realloc_shape, true, RETURN_THIRD);
    install_hooks(100, 0, UINT64_MAX);
    for (int i = 0; i < 200; i++) {
        register uint64_t block __asm__("x0") = BLOCK, size __asm__("x1") = 30, third __asm__("x2") = BLOCK;
        uint64_t changes = 0;
        __asm__ volatile(".irp n, " KEPT "; mov x\\n, #\\n; .endr; blr %[resize];"
                         ".irp n, " KEPT "; cmp x\\n, #\\n; cinc %[changes], %[changes], ne; .endr"
                         : "+r"(block), "+r"(size), "+r"(third), [changes] "+r"(changes)
                         : [resize] "r"(resize)
                         : "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
                           "x16", "x17", "x18", "x30", "memory", "cc");
        bool kept = !changes && block == BLOCK && size == 30 && third == BLOCK;
        cr_assert(kept);
    }
    cr_expect_gt(event_count, 50);
}
#endif

Test(trampoline, inactive_hook_accesses_neither_probe_nor_channel) {
    function *allocate = define_function(malloc_shape, false, RETURN_THIRD);
    function *resize = define_function(realloc_shape, false, RETURN_THIRD);
    function *release = define_function(free_shape, false, RETURN_THIRD);
    install_hooks(0, 0, UINT64_MAX);
    memset(image + HOOK_CODE_BYTES, 0, hook_layout.state.end - hook_layout.state.start);
    cr_assert_eq(mprotect(get_channel(), hook_layout.channel.end - hook_layout.channel.start, PROT_NONE), 0);
    for (int i = 0; i < 100; i++) {
        cr_assert_eq(allocate(MIB, 0, BLOCK), BLOCK);
        cr_assert_eq(resize(BLOCK, MIB, BLOCK), BLOCK);
        cr_assert_eq(release(BLOCK, 0, BLOCK), BLOCK);
    }
    cr_expect_eq(event_count, 0);
}

Test(trampoline, reports_out_of_range_jump) {
    define_function(malloc_shape, false, RETURN_THIRD);
    struct trampoline_addresses addresses = runtime_image_get_addresses(&hook_layout);
    addresses.address = (uintptr_t)functions - 3 * GIB;
    struct trampoline trampoline = trampoline_build(&patch_plan, &addresses);
    cr_expect(trampoline.out_of_range);
    trampoline_clear(&trampoline);
}
