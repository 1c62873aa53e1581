#include "base/text.h"

#include <criterion/criterion.h>
#include <locale.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

static void expect_printable(const char *text, size_t size, const char *expected) {
    auto_free char *buffer = mem_alloc(size, 1);
    text_escape(buffer, size, text);
    cr_expect_str_eq(buffer, expected);
}

Test(text, valid_characters_pass) {
    expect_printable("caf\u00e9 \u65e5\u672c \U0001f600", 64, "caf\u00e9 \u65e5\u672c \U0001f600");
}

Test(text, terminal_control_characters_are_escaped) {
    const char override[] = {(char)0xe2, (char)0x80, (char)0xae, 0};
    expect_printable("\x1b[2J\n\x7f", 64, "\\x1b[2J\\x0a\\x7f");
    expect_printable("\xc2\x9b", 64, "\\xc2\\x9b");
    expect_printable(override, 64, "\\xe2\\x80\\xae");
}

Test(text, malformed_sequences_are_escaped) {
    expect_printable("\xc0\xaf", 64, "\\xc0\\xaf");
    expect_printable("\xed\xa0\x80", 64, "\\xed\\xa0\\x80");
    expect_printable("\xf4\x90\x80\x80", 64, "\\xf4\\x90\\x80\\x80");
    expect_printable("a\xe6\x97", 64, "a\\xe6\\x97");
}

Test(text, truncation_splits_no_character_or_escape) {
    expect_printable("abc", 1, "");
    expect_printable("a\u65e5", 4, "a");
    expect_printable("a\u65e5", 5, "a\u65e5");
    expect_printable("a\n", 5, "a");
}

Test(text, random_bytes_become_valid_utf8_without_controls) {
    cr_assert_not_null(setlocale(LC_CTYPE, "C.UTF-8"));
    unsigned short seed[3] = {1, 2, 3};
    for (int round = 0; round < 20000; round++) {
        char text[12] = "", printable[48];
        for (size_t i = 0; i + 1 < sizeof(text); i++)
            text[i] = (char)(nrand48(seed) % 255 + 1);
        text_escape(printable, (size_t)nrand48(seed) % sizeof(printable) + 1, text);
        wchar_t wide[sizeof(printable)];
        size_t count = mbstowcs(wide, printable, COUNT_OF(wide));
        bool clean = count != (size_t)-1;
        for (size_t i = 0; clean && i < count; i++)
            clean = !iswcntrl((wint_t)wide[i]);
        if (!clean)
            cr_assert_fail("round %d", round);
    }
}

Test(text, copies_are_bounded) {
    scoped(arena_free) struct arena *arena = arena_new();
    char name[2 * TEXT_MAX_NAME] = "";
    memset(name, 'x', sizeof(name) - 1);
    cr_expect_eq(strlen(text_escape_copy(arena, name)), TEXT_MAX_NAME);
    cr_expect_null(text_escape_copy(arena, nullptr));
}

Test(text, affixes) {
    cr_expect(text_starts_with("libc.so", "libc") && text_starts_with("a", ""));
    cr_expect_not(text_starts_with("li", "lib"));
    cr_expect(text_ends_with("libc.so", ".so"));
    cr_expect_not(text_ends_with("so", ".so"));
    cr_expect_str_eq(text_basename("/usr/lib/libc.so"), "libc.so");
    cr_expect_str_eq(text_basename("plain"), "plain");
}
