#include <criterion/criterion.h>
#include <string.h>

#include "base/arena.h"
#include "base/hash.h"
#include "base/idmap.h"

Test(idmap, zero_is_empty) {
    struct idmap map = {0};
    size_t cursor = 0;
    cr_expect_null(idmap_get(&map, 0));
    cr_expect_null(idmap_remove(&map, 0));
    cr_expect_null(idmap_next(&map, &cursor));
}

Test(idmap, matches_an_array_model) {
    constexpr int KEYS = 300;
    char values[KEYS], *model[KEYS] = {0};
    struct idmap map = {0};
    unsigned short seed[3] = {4, 5, 6};
    for (int round = 0; round < 200000; round++) {
        size_t index = (size_t)nrand48(seed) % KEYS;
        uint64_t key = index << 12; /* page-aligned, like real addresses */
        bool removes = nrand48(seed) % 2;
        if ((removes ? idmap_remove(&map, key) : idmap_get(&map, key)) != model[index])
            cr_assert_fail("round %d", round);
        model[index] = removes ? nullptr : &values[nrand48(seed) % KEYS];
        if (!removes)
            idmap_put(&map, key, model[index]);
    }

    long balance[KEYS] = {0};
    size_t present = 0;
    for (size_t i = 0; i < KEYS; i++) {
        if (model[i]) {
            balance[model[i] - values]++;
            present++;
        }
    }
    const char *value;
    idmap_foreach (&map, value)
        balance[value - values]--;
    cr_expect_arr_eq(balance, (long[KEYS]){0}, sizeof(balance));
    cr_expect_eq(map.count, present);
    idmap_clear(&map);
    cr_expect_eq(map.count, 0);
}

Test(arena, blocks_are_zeroed_aligned_and_disjoint) {
    scoped(arena_free) struct arena *arena = arena_new();
    unsigned char *blocks[500];
    size_t sizes[COUNT_OF(blocks)], error_count = 0;
    unsigned short seed[3] = {7, 8, 9};
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        sizes[i] = (size_t)nrand48(seed) % (i % 50 ? 200 : 300000);
        blocks[i] = arena_alloc(arena, sizes[i], 1);
        error_count += (uintptr_t)blocks[i] % 8;
        for (size_t k = 0; k < sizes[i]; k++)
            error_count += blocks[i][k];
        memset(blocks[i], (int)(i % 255 + 1), sizes[i]);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        for (size_t k = 0; k < sizes[i]; k++)
            error_count += blocks[i][k] != i % 255 + 1;
    cr_expect_eq(error_count, 0);
}

Test(arena, stores_strings_of_any_length) {
    scoped(arena_free) struct arena *arena = arena_new();
    cr_expect_str_eq(arena_strdup(arena, "name"), "name");
    cr_expect_null(arena_strdup(arena, nullptr));
    cr_expect_eq(strlen(arena_printf(arena, "%100000d", 1)), 100000);
    const void *empty_copy = arena_copy(arena, nullptr, 0, 8);
    cr_expect_not_null(empty_copy);
}

Test(array, keeps_its_items_as_it_grows) {
    ARRAY(int) numbers = {0};
    for (int i = 1; i <= 1000; i++)
        array_push(&numbers, i);
    int sum = 0;
    for (size_t i = 0; i < numbers.count; i++)
        sum += numbers.items[i];
    cr_expect_eq(sum, 500500);
    free(numbers.items);
}

/* Site ids are stored in recordings. The value is XXH3's published hash of the empty input. */
Test(hash, never_changes) {
    cr_expect_eq(hash_bytes("", 0, 0), 0x2d06800538d394c2ULL);
}

Test(hash, chained_texts_keep_their_boundaries) {
    cr_expect_neq(hash_text(nullptr, 0), hash_text("", 0));
    cr_expect_neq(hash_text("c", hash_text("ab", 0)), hash_text("bc", hash_text("a", 0)));
}
