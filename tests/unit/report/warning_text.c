#include "report/warning_text.h"

#include "support/harness.h"

static void expect_text(struct warning warning, const char *expected) {
    auto_free char *text = warning_format(&warning);
    cr_expect_str_eq(text, expected);
}

Test(warning_text, formats_parameters_by_unit) {
    expect_text(WARNING(WARNING_MEMORY_LIMIT, 1234, 1536),
                "the tracer's memory limit left 1,234 allocations (1.50 KiB) untracked, so the totals are "
                "too low; raise --max-memory, or use --sample");
    expect_text(WARNING(WARNING_JIT_MAP_MALFORMED, 12345, 1),
                "ignored 1 malformed line of /tmp/perf-12345.map; expected \"START SIZE NAME\"");
    expect_text(
        WARNING(WARNING_HEAP_DAMAGED, 0x7fff12345678),
        "the heap is corrupt or was being modified at 0x7fff12345678, so blocks and leaks may be missing");
}

Test(warning_text, a_parameter_is_neither_expanded_nor_split) {
    scoped(arena_free) struct arena *arena = arena_new();
    struct warning warning = WARNING(WARNING_NO_SUCH_THREAD, "{1}; %s");
    expect_text(warning, "no allocating thread matches '{1}; %s'; omit --thread to list the thread names");
    cr_expect_str_eq(warning_format_remedy(arena, &warning), "omit --thread to list the thread names");
    cr_expect_null(warning_format_remedy(arena, &WARNING(WARNING_SCAN_FAILED, "a; b")));
}

Test(warning_text, a_duplicate_owns_the_strings_of_warning_and_remedy) {
    char cause[] = "cause", remedy[] = "remedy";
    auto_free struct warning *copy =
        warning_duplicate(WARNING_WITH(REMEDY(REMEDY_TEXT, remedy), WARNING_UNREADABLE_FILE, "a.so", cause));
    cause[0] = remedy[0] = '\0';
    expect_text(*copy, "cannot read a.so (cause), so its frames may lack names and callers; remedy");
}

/* template_format() aborts on an invalid placeholder. */
Test(warning_text, every_row_has_valid_placeholders) {
    const struct warning warnings[] = {
#define WARNING_ROW(id, ...) WARNING(WARNING_##id),
#define REMEDY_ROW(id, ...) WARNING_WITH(REMEDY(REMEDY_##id), WARNING_RECORDED),
#include "model/warnings.def"
    };
    for (size_t i = 0; i < COUNT_OF(warnings); i++) {
        auto_free char *text = warning_format(&warnings[i]);
        cr_expect(*text && !strpbrk(text, "{}"), "row %zu: %s", i, text);
    }
}
