#include "allocator/allocator.h"

#include <criterion/criterion.h>

#include "base/macros.h"

static void expect_recognized(const char *const *symbols, size_t capacity) {
    for (size_t i = 0; i < capacity && symbols[i]; i++)
        cr_expect(allocator_is_candidate_symbol(symbols[i]), "allocator discovery cannot match %s",
                  symbols[i]);
}

Test(allocators, discovery_recognizes_every_table_symbol) {
    allocator_foreach (row) {
        for (const struct allocator_function *function = row->functions; function && function->symbol;
             function++)
            expect_recognized(&function->symbol, 1);
        expect_recognized(row->markers, COUNT_OF(row->markers));
        expect_recognized(row->prefix_markers, COUNT_OF(row->prefix_markers));
        expect_recognized(row->slow_paths, COUNT_OF(row->slow_paths));
        expect_recognized(row->internals, COUNT_OF(row->internals));
    }
}
