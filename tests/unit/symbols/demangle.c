#include <criterion/criterion.h>
#include <string.h>

#include "base/text.h"
#include "symbols/demangle.h"

Test(demangle, languages_and_clones) {
    static const char *const cases[][2] = {
        {"main", "main"},
        {"_Znwm", "operator new(unsigned long)"},
        {"_ZN2os6mallocEm8MEMFLAGS", "os::malloc(unsigned long, MEMFLAGS)"},
        {"_ZN5Cache3addEi.isra.0.cold", "Cache::add(int)"},
        {"_ZN5alloc7raw_vec11finish_grow17h0123456789abcdefE", "alloc::raw_vec::finish_grow"},
        {"_ZN5alloc7raw_vec11finish_grow17h0123456789abcdefE.llvm.123", "alloc::raw_vec::finish_grow"},
        {"_RNvNtCs1234_7mycrate5cache6insert", "mycrate::cache::insert"},
        {"remember.constprop.0", "remember"},
        {"runtime.partition", "runtime.partition"},
        {"_Znot_mangled", "_Znot_mangled"},
        {"_Recover", "_Recover"},
        {"f", "f"},
        {"evil\x1b[2J\xff", "evil\\x1b[2J\\xff"},
    };
    scoped(arena_free) struct arena *arena = arena_new();
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        cr_expect_str_eq(demangle_symbol(arena, cases[i][0]), cases[i][1]);
    cr_expect_null(demangle_symbol(arena, nullptr));
}

Test(demangle, exponential_expansion_is_truncated) {
    char symbol[1024] = "_Z1f1AIiiE";
    for (const char *index = "0123456789ABCDEFGHIJKLMNOPQRSTUV"; *index; index++)
        (void)snprintf(symbol + strlen(symbol), 16, "S_IS%c_S%c_E", *index, *index);
    scoped(arena_free) struct arena *arena = arena_new();
    const char *name = demangle_symbol(arena, symbol);
    cr_expect(text_starts_with(name, "f(A<int, int>, A<A<int, int>, A<int, int> >"), "%.80s", name);
    cr_expect_eq(strlen(name), TEXT_MAX_NAME);
}

Test(demangle, the_deepest_nesting_fits_the_stack) {
    char symbol[3 * TEXT_MAX_NAME] = "_Z1f";
    memset(symbol + 4, 'P', sizeof(symbol) - 5);
    scoped(arena_free) struct arena *arena = arena_new();
    cr_expect(text_starts_with(demangle_symbol(arena, symbol), "_Z1fPPP"));
}
