/* Target memory is untrusted. These tests substitute a file of words that point to each other at random. */
#include <criterion/criterion.h>
#include <sys/mman.h>

#include "runtime/frame_cache.h"
#include "runtime/hotspot/hotspot.h"
#include "runtime/python/python.h"
#include "runtime/v8/v8.h"

extern const struct language_ops ruby_ops;

constexpr int FIRST_WORD = MIN_PAGE_BYTES / 8;
constexpr int WORDS = FIRST_WORD + 256;
constexpr int ROUNDS = 1000;
constexpr int CALLS = 30;

static unsigned short seed[3] = {1, 2, 3};

static uint64_t get_random_below(uint64_t limit) {
    return (uint64_t)nrand48(seed) % limit;
}

static uint64_t get_random_address(uint64_t tag) {
    return (FIRST_WORD + get_random_below(WORDS - FIRST_WORD)) * 8 + tag;
}

/* Returns how many calls resolved a name, to verify that the deep code paths were reached. */
static int read_random_memory(struct build *build, void *data, uint64_t tag,
                              bool (*call)(struct runtime *, struct arena *)) {
    struct runtime runtime = {.build = build,
                              .data = data,
                              .event = &(struct event_header){0},
                              .memory_fd = memfd_create("memory", MFD_CLOEXEC),
                              .positions = positions_new()};
    int resolved_count = 0;
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t words[WORDS];
        for (size_t i = 0; i < WORDS; i++) {
            const uint64_t choices[] = {
                get_random_address(tag),    get_random_address(tag),
                get_random_address(tag),    get_random_below(64),
                get_random_below(12) << 32, get_random_below(INT32_MAX) * get_random_below(INT32_MAX) * 5};
            words[i] = choices[get_random_below(COUNT_OF(choices))];
        }
        cr_assert_eq(pwrite(runtime.memory_fd, words, sizeof(words), 0), sizeof(words));
        scoped(arena_free) struct arena *arena = arena_new();
        for (int i = 0; i < CALLS; i++)
            resolved_count += call(&runtime, arena);
        frame_cache_clear(&runtime);
    }
    positions_free(runtime.positions);
    (void)close(runtime.memory_fd);
    return resolved_count;
}

static bool read_v8(struct runtime *runtime, struct arena *arena) {
    struct position positions[V8_MAX_INLINED];
    v8_cache_function_name(runtime, get_random_address(1));
    (void)v8_find_code(runtime, get_random_address(0));
    (void)v8_find_baseline_offset(runtime, arena, get_random_address(1), get_random_address(0));
    cr_assert_leq(
        v8_get_maglev_positions(runtime, arena, get_random_address(1), get_random_address(0), positions),
        V8_MAX_INLINED);
    cr_assert_leq(
        v8_get_optimized_positions(runtime, arena, get_random_address(1), get_random_address(0), positions),
        V8_MAX_INLINED);
    return v8_get_position(runtime, arena, get_random_address(1), (int64_t)get_random_below(20)).file;
}

Test(random_memory, v8) {
    static const uint8_t sizes[] = {1, 2, 3, 0, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    const struct v8_build v8 = {.layout = {.function_shared = 32,
                                           .shared_name = 24,
                                           .shared_script = 40,
                                           .code_data = 8,
                                           .code_positions = 16,
                                           .code_size = 56,
                                           .bytecode_body = 64},
                                .scope_type = 1,
                                .bytecode_sizes = {sizes, sizes + sizeof(sizes), false}};
    struct v8_process process = {0};
    cr_expect_gt(read_random_memory(&(struct build){.data = &v8}, &process, 1, read_v8), 0);
    v8_clear_line_tables(&process);
}

static bool read_hotspot(struct runtime *runtime, struct arena *arena) {
    struct position position;
    return hotspot_get_position(runtime, arena, get_random_address(0), (int64_t)get_random_below(50),
                                &position) != METHOD_UNREADABLE;
}

Test(random_memory, hotspot) {
    struct hotspot vm = {.major = 21,
                         .method_constant = 8,
                         .constant_pool = 8,
                         .constant_size = 56,
                         .constant_flags = 48,
                         .constant_code_bytes = 40,
                         .constant_name = 48,
                         .pool_holder = 24,
                         .symbol_text = 8};
    cr_expect_gt(read_random_memory(&(struct build){0}, &vm, 0, read_hotspot), 0);
}

static bool read_ruby(struct runtime *runtime, struct arena *arena) {
    (void)arena;
    uint64_t location = ruby_ops.locate_frame(
        runtime, &(struct interpreted_frame){get_random_address(0), (uint32_t)get_random_address(0), false});
    return positions_get(runtime->positions, location).line;
}

Test(random_memory, ruby) {
    cr_expect_gt(
        read_random_memory(&(struct build){.data = &(unsigned){1}, .loop.count = 1}, nullptr, 0, read_ruby),
        0);
}

Test(random_memory, python_lines) {
    for (int round = 0; round < ROUNDS * CALLS; round++) {
        size_t size = get_random_below(20);
        auto_free uint8_t *table = mem_alloc(size, 1);
        for (size_t i = 0; i < size; i++)
            table[i] = (uint8_t)get_random_below(256);
        /*
         * An entry covers at most 255 bytes, and only 3.9 returns a line for an offset past the last entry.
         */
        unsigned minor = 9 + (unsigned)get_random_below(3);
        uint32_t line = python_find_line(minor, (struct bytes){table, table + size, false}, 7, 20 * 255);
        cr_assert(minor == 9 || line == 0);
    }
}
