#include <criterion/criterion.h>

#include "backend/hooks/memory.h"

static const address_range_list no_reserved;

static struct mapping layout[] = {
    {.start = 0x400000, .end = 0x500000, .path = "/bin/server"},
    {.start = 0x1500000, .end = 0x1600000, .path = "[heap]"},
    {.start = 0x7e0000000000, .end = 0x7f0000000000, .path = ""},
    {.start = 0x7f0000000000, .end = 0x7f0000200000, .path = "/lib/libc.so.6"},
    {.start = 0x7ffc00000000, .end = 0x7ffc00021000, .path = "[stack]"},
    {.start = 0xffffffffff600000, .end = 0xffffffffff601000, .path = "[vsyscall]"},
};
static const struct maps maps = {.list = {layout, COUNT_OF(layout), COUNT_OF(layout)}};

Test(free_range, avoids_the_heap_growth_area) {
    cr_expect_eq(memory_find_free_range(&maps, &no_reserved, 0x401000, 0x2000), 0x3fe000);
    cr_expect_eq(memory_find_free_range(&maps, &no_reserved, 0x1600000, 0x2000), 0x14fe000);
    cr_expect_eq(memory_find_free_range(&maps, &no_reserved, 0x1600000, GIB), 0x7e0000000000 - GIB);
}

Test(free_range, maximizes_distance_below_the_stack) {
    cr_expect_eq(memory_get_mmap_top(&maps), 0x7f0000200000);
    cr_expect_eq(memory_find_free_range(&maps, &no_reserved, 0x7f0000100000, 0x2000), 0x7f0000200000);
    cr_expect_eq(memory_find_free_range(&maps, &no_reserved, 0x7ffc00000000, 0x2000), 0x7f0000200000);
}

Test(free_range, skips_reserved_ranges) {
    struct address_range reserved_ranges[] = {{0x3fe000, 0x400000}, {0x7f0000200000, 0x7f0000500000}};
    const address_range_list reserved = {reserved_ranges, 2, 2};
    cr_expect_eq(memory_find_free_range(&maps, &reserved, 0x401000, 0x1000), 0x3fd000);
    cr_expect_eq(memory_find_free_range(&maps, &reserved, 0x7f0000100000, 0x1000), 0x7f0000500000);
}
