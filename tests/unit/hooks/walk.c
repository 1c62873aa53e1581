#include <criterion/criterion.h>
#include <sys/mman.h>

#include "backend/hooks/injected/walk.h"
#include "base/macros.h"
#include "support/rng.h"

constexpr int STACK_WORDS = MAX_PAGE_BYTES / sizeof(uint64_t);
constexpr int FUNCTIONS = 6;
constexpr int FIRST_FUNCTION = 0x1000;
constexpr int LOCKED_FUNCTION = 0x2000;

static struct channel_memory channel;
static struct known_thread thread;
static struct frame_chain chain;
static struct last_walk last;
static struct cached_stack recent[1 << RECENT_BITS];
static uint64_t frames;
static struct rng rng = {1};

/* Maps a page between two guard pages. The first has a fixed address, because keys depend on it. */
static uint64_t *map_guarded_page(void) {
    char *pages =
        mmap((void *)(1ULL << 45), 3UL * MAX_PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cr_assert_eq(mprotect(pages + MAX_PAGE_BYTES, MAX_PAGE_BYTES, PROT_READ | PROT_WRITE), 0);
    return (uint64_t *)(pages + MAX_PAGE_BYTES);
}

static uint64_t *map_stack(void) {
    thread.stack_low = (uintptr_t)map_guarded_page();
    thread.stack_top = thread.stack_low + MAX_PAGE_BYTES;
    return (uint64_t *)thread.stack_low;
}

static uint64_t walk_with_cache(struct cached_stack *table, struct last_walk *earlier, struct walk walk) {
    return walk_stack(
        &(struct walker){&channel, &thread, &chain, LOCKED_FUNCTION, {table, RECENT_BITS}, earlier, &frames},
        walk);
}

static void publish_rule(uint64_t address, union frame_step step) {
    channel.rules[get_rule_slot(address, 0)] = (struct shared_rule){address, step};
}

Test(walk, random_rules_and_stacks_never_read_out_of_bounds) {
    uint64_t *stack = map_stack();
    long completed = 0;
    for (int round = 0; round < 300000; round++) {
        union frame_step step = {rng_next_u64(&rng)};
        if (rng_next_bool(&rng, 0.9))
            step = (union frame_step){.cfa_offset = 8 * rng_next_below(&rng, 100) & 0xfff,
                                      .return_slot = (int16_t)(rng_next_below(&rng, 5) - 3),
                                      .fp_slot = (int16_t)(rng_next_below(&rng, 5) - 3),
                                      .kind = rng_next_below(&rng, 4) & 3};
        publish_rule(FIRST_FUNCTION + rng_next_below(&rng, FUNCTIONS), step);
        uint64_t near = thread.stack_low - 64 + rng_next_below(&rng, (MAX_PAGE_BYTES + 128) / 4) * 4;
        stack[rng_next_below(&rng, STACK_WORDS)] =
            rng_next_bool(&rng, 0.8) ? FIRST_FUNCTION + rng_next_below(&rng, FUNCTIONS) : near;
        struct walk walk = {FIRST_FUNCTION + rng_next_below(&rng, FUNCTIONS), near,
                            stack[rng_next_below(&rng, STACK_WORDS)]};
        completed += walk_with_cache(recent, &last, walk) != 0;
    }
    cr_expect_gt(completed, 10000);
}

/*
 * Simulates random calls and returns on a stack with stale data. Odd-numbered functions have variable-size
 * frames, and function 4 uses the frame pointer as a general-purpose register.
 */
Test(walk, key_is_independent_of_previous_walks) {
    uint64_t *stack = map_stack();
    for (uint64_t i = 0; i < FUNCTIONS; i++)
        publish_rule(FIRST_FUNCTION + i,
                     i == 0 ? (union frame_step){.kind = SHARED_RULE_LAST}
                     : i % 2
                         ? (union frame_step){.cfa_offset = 16, SHARED_RULE_FROM_FP, .return_slot = -1, -2}
                         : (union frame_step){
                               .cfa_offset = 32, SHARED_RULE_FROM_SP, .return_slot = -1, i == 4 ? -3 : 0});
    static struct cached_stack unusable[1 << RECENT_BITS];
    for (size_t i = 0; i < COUNT_OF(unusable); i++)
        unusable[i].version = 1;
    struct walk calls[12] = {{FIRST_FUNCTION, (uintptr_t)&stack[STACK_WORDS - 1], 0}};
    for (size_t round = 0, depth = 0; round < 500000; round++) {
        depth -= rng_next_below(&rng, depth + 1) * rng_next_bool(&rng, 0.5);
        for (uint64_t more = rng_next_below(&rng, 4); more > 0 && depth + 1 < COUNT_OF(calls);
             more--, depth++) {
            uint64_t function = 1 + rng_next_below(&rng, FUNCTIONS - 1), *cfa = (uint64_t *)calls[depth].sp,
                     fp = calls[depth].fp;
            cfa[-1] = calls[depth].ip;
            if (function != 2)
                cfa[function == 4 ? -3 : -2] = fp;
            fp = function % 2 ? (uintptr_t)(cfa - 2) : function == 4 ? rng_next_below(&rng, 2) : fp;
            calls[depth + 1] =
                (struct walk){FIRST_FUNCTION + function,
                              (uintptr_t)(cfa - (function % 2 ? 2 + 2 * rng_next_below(&rng, 4) : 4)), fp};
        }
        ((uint64_t *)calls[depth].sp)[-1] = calls[depth].ip;
        uint64_t key = walk_with_cache(unusable, &last, calls[depth]);
        if (key == 0 || last.count != depth + 1)
            cr_assert_fail("round %zu", round);
        for (size_t i = 0; i <= depth; i++)
            if (last.frames[i].ip != calls[i].ip)
                cr_assert_fail("round %zu, frame %zu", round, i);
        static struct last_walk fresh;
        fresh.count = 0;
        static struct last_walk cache_miss_walk;
        if (key != walk_with_cache(unusable, &fresh, calls[depth]) ||
            key != walk_with_cache(recent, &cache_miss_walk, calls[depth]))
            cr_assert_fail("round %zu", round);
    }
}

Test(walk, alternating_stacks_of_equal_depth_are_walked_once_each) {
    constexpr int DEPTH = 3;
    constexpr int STACKS = 3 * 3 * 3;
    uint64_t *innermost = map_stack() + STACK_WORDS - 1 - 2 * DEPTH, keys[STACKS];
    for (uint64_t i = 0; i < FUNCTIONS; i++)
        publish_rule(FIRST_FUNCTION + i, (union frame_step){.cfa_offset = 16,
                                                            i ? SHARED_RULE_FROM_SP : SHARED_RULE_LAST,
                                                            .return_slot = -1});
    innermost[2 * DEPTH - 1] = FIRST_FUNCTION;
    for (unsigned round = 0; round < 100 * STACKS; round++) {
        for (unsigned i = 0, digits = round; i < DEPTH; i++, digits /= 3)
            innermost[2 * (ptrdiff_t)i - 1] = FIRST_FUNCTION + 1 + digits % 3;
        uint64_t key = walk_with_cache(recent, &last, (struct walk){innermost[-1], (uintptr_t)innermost, 0});
        if (round < STACKS)
            keys[round] = key;
        cr_assert(key && key == keys[round % STACKS] && (round == 0 || key != keys[(round - 1) % STACKS]));
    }
    cr_expect_eq(last.walks, STACKS, "%u", last.walks);
}

/*
 * Three frames, innermost first: a function, a generator, and one in an older chunk. A frame's first word
 * points to its caller.
 */
struct interpreter {
    uint64_t control_block[2];
    struct {
        uint64_t frame, chunk, generator, status;
    } state;
    uint64_t *frames[3];
};

static void init_interpreter(struct interpreter *vm) {
    uint64_t *newer = map_guarded_page(), *older = map_guarded_page(), *generator = map_guarded_page();
    (void)map_stack();
    chain = (struct frame_chain){.locked = {0, LOCKED_FUNCTION},
                                 .state_chunk = 8,
                                 .state_generator = 16,
                                 .frame_words = {8, 16, 24},
                                 .state_status = 24};
    newer[CHUNK_PREVIOUS / 8] = (uintptr_t)older;
    newer[CHUNK_SIZE / 8] = older[CHUNK_SIZE / 8] = MAX_PAGE_BYTES;
    *vm = (struct interpreter){
        {0, (uintptr_t)&vm->state},
        {(uintptr_t)(newer + 3), (uintptr_t)newer, (uintptr_t)generator, STATE_IS_CURRENT},
        {newer + 3, generator + GENERATOR_FRAME / 8, older + 3}};
    vm->frames[0][0] = (uintptr_t)vm->frames[1];
    vm->frames[1][0] = (uintptr_t)vm->frames[2];
    thread.pointer = (uintptr_t)vm->control_block;
    thread.state = (struct chain_state){(uintptr_t)&vm->state, sizeof(uint64_t)};
}

static uint64_t compute_chain_key(uint64_t function) {
    return walk_chain(
        &(struct walker){&channel, &thread, &chain, function, {recent, RECENT_BITS}, &last, &frames},
        thread.stack_low, thread.stack_top, 1);
}

Test(chain, every_word_of_every_frame_is_in_the_key) {
    struct interpreter vm;
    init_interpreter(&vm);
    const uint64_t key = compute_chain_key(LOCKED_FUNCTION);
    cr_assert_neq(key, 0);
    for (size_t i = 0; i < 3 * COUNT_OF(vm.frames); i++) {
        vm.frames[i / 3][1 + i % 3] += 2;
        cr_expect(compute_chain_key(LOCKED_FUNCTION) && compute_chain_key(LOCKED_FUNCTION) != key, "word %zu",
                  i);
        vm.frames[i / 3][1 + i % 3] -= 2;
    }
    cr_expect_eq(compute_chain_key(LOCKED_FUNCTION), key);
}

Test(chain, a_state_that_the_thread_has_left_gives_no_key) {
    struct interpreter vm;
    init_interpreter(&vm);
    vm.state.status = ~(uint64_t)STATE_IS_CURRENT;
    cr_expect_eq(compute_chain_key(LOCKED_FUNCTION), 0);
}

Test(chain, invalid_frame_pointer_is_not_followed) {
    struct interpreter vm;
    init_interpreter(&vm);
    for (int round = 0; round < 100000; round++) {
        uint64_t *link = vm.frames[rng_next_below(&rng, 3)], original = *link;
        uint64_t near =
            rng_next_bool(&rng, 0.2) ? thread.stack_low : (uintptr_t)vm.frames[rng_next_below(&rng, 3)];
        *link = near + rng_next_below(&rng, 3 * MAX_PAGE_BYTES / 8) * 8 - MAX_PAGE_BYTES;
        (void)compute_chain_key(LOCKED_FUNCTION);
        *link = original;
    }
    vm.state.generator = 0;
    cr_expect_eq(compute_chain_key(LOCKED_FUNCTION), 0, "the generator is suspended");
}

Test(chain, a_state_that_may_have_been_freed_is_not_read) {
    struct interpreter vm;
    init_interpreter(&vm);
    const uint64_t unreadable = thread.stack_top;
    thread.state.address = unreadable;
    cr_expect_eq(compute_chain_key(LOCKED_FUNCTION), 0, "the thread has a different current state");
    vm.control_block[1] = unreadable;
    cr_expect_eq(compute_chain_key(FIRST_FUNCTION), 0, "this caller may run without the GIL");
    thread.state.address = (uintptr_t)&vm.state | STATE_PERMANENT;
    cr_expect_neq(compute_chain_key(FIRST_FUNCTION), 0);
}
