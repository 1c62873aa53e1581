#include "base/units.h"

#include <criterion/criterion.h>
#include <errno.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/value.h"

typedef int parser(const char *text, uint64_t *value);

static void expect_value(parser *parse, const char *text, uint64_t expected) {
    uint64_t value = 0;
    cr_expect_eq(parse(text, &value), 0, "cannot parse \"%s\"", text);
    cr_expect_eq(value, expected, "\"%s\" parsed as %lu", text, value);
}

static void expect_parse_error(parser *parse, const char *text, int code) {
    uint64_t value = 77;
    cr_expect_eq(parse(text, &value), code, "\"%s\"", text);
    cr_expect_eq(value, 77, "\"%s\" changed the output", text);
}

Test(units, sizes_are_powers_of_1024_in_any_case) {
    expect_value(units_parse_size, "0", 0);
    expect_value(units_parse_size, "4096", 4096);
    expect_value(units_parse_size, "512K", 524288);
    expect_value(units_parse_size, "512 kb", 524288);
    expect_value(units_parse_size, "1.5MiB", 1572864);
    expect_value(units_parse_size, ".5g", 536870912);
    expect_value(units_parse_size, "2TIB", 2199023255552);
    expect_value(units_parse_size, "9007199254740993", 9007199254740993);
}

Test(units, a_budget_is_a_percentage_or_none) {
    double percent = 77;
    static const char *const invalid[] = {"", "0", "100.5", "-5", "1e1", "nan", "5%%", "five"};
    for (size_t i = 0; i < COUNT_OF(invalid); i++)
        cr_expect_eq(value_parse_percent(invalid[i], &percent, nullptr), -EINVAL, "\"%s\"", invalid[i]);
    cr_expect_eq(percent, 77);
    cr_expect(value_parse_percent("2.5 %", &percent, nullptr) == 0 && percent == 2.5);
    cr_expect(value_parse_percent("100", &percent, nullptr) == 0 && percent == 100);
    cr_expect(value_parse_percent("None", &percent, nullptr) == 0 && percent == 0);
}

Test(units, times_default_to_seconds) {
    expect_value(units_parse_time, "500ms", 500 * NS_PER_MS);
    expect_value(units_parse_time, "5", 5 * NS_PER_S);
    expect_value(units_parse_time, "0.1", 100 * NS_PER_MS);
    expect_value(units_parse_time, "2m", 120 * NS_PER_S);
    expect_value(units_parse_time, "1.5H", 5400 * NS_PER_S);
    expect_value(units_parse_time, "7d", 604800 * NS_PER_S);
}

Test(units, formatted_time_round_trips) {
    static const uint64_t seconds[] = {1, 59, 65, 3599, 3660, 86400 + 7200};
    for (size_t i = 0; i < COUNT_OF(seconds); i++)
        expect_value(units_parse_time, units_format_time((double)seconds[i]).text, seconds[i] * NS_PER_S);
    expect_value(units_parse_time, "1h 2m 3.5s", 3723500 * NS_PER_MS);
    expect_parse_error(units_parse_time, "1h30", -EINVAL);
    expect_parse_error(units_parse_time, "5s1m", -EINVAL);
    expect_parse_error(units_parse_time, "1m1m", -EINVAL);
}

Test(units, rejects_malformed_quantities) {
    const char *const texts[] = {"",    " ",   "-1", "+1", "1e3", "0x10", "inf",
                                 "nan", "1,5", "1.", ".",  "K",   "1..2", "5x"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        expect_parse_error(units_parse_size, texts[i], -EINVAL);
        expect_parse_error(units_parse_time, texts[i], -EINVAL);
        expect_parse_error(units_parse_count, texts[i], -EINVAL);
    }
    expect_parse_error(units_parse_size, "1.5", -EINVAL);
    expect_parse_error(units_parse_size, "5s", -EINVAL);
    expect_parse_error(units_parse_time, "5K", -EINVAL);
    expect_parse_error(units_parse_count, "1.0", -EINVAL);
    expect_parse_error(units_parse_count, "1k", -EINVAL);
}

Test(units, rejects_overflow) {
    expect_parse_error(units_parse_size, "8388608T", -ERANGE);
    expect_parse_error(units_parse_time, "106752d", -ERANGE);
    expect_parse_error(units_parse_count, "18446744073709551616", -ERANGE);
}

static void expect_text(struct units_text actual, const char *expected) {
    cr_expect_str_eq(actual.text, expected);
}

Test(units, sizes_round_into_the_next_unit) {
    expect_text(units_format_size(0), "0 B");
    expect_text(units_format_size(-0.2), "0 B");
    expect_text(units_format_size(1023), "1023 B");
    expect_text(units_format_size(1536), "1.50 KiB");
    expect_text(units_format_size(10239), "10.0 KiB");
    expect_text(units_format_size(1048575), "1.00 MiB");
    expect_text(units_format_size(-20.0 * MIB), "-20.0 MiB");
    expect_text(units_format_size((double)UINT64_MAX), "16.0 EiB");
}

Test(units, times_round_into_the_next_unit) {
    expect_text(units_format_time(-1), "0ms");
    expect_text(units_format_time(0.25), "250ms");
    expect_text(units_format_time(0.9999), "1.0s");
    expect_text(units_format_time(59.99), "1m00s");
    expect_text(units_format_time(125), "2m05s");
    expect_text(units_format_time(3599.9), "1h00m");
    expect_text(units_format_time(12 * 86400 + 4 * 3600), "12d04h");
}

Test(units, counts_are_grouped) {
    expect_text(units_format_count(0), "0");
    expect_text(units_format_count(999), "999");
    expect_text(units_format_count(1000), "1,000");
    expect_text(units_format_count(UINT64_MAX), "18,446,744,073,709,551,615");
}
