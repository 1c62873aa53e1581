#include "base/units.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/macros.h"

struct suffix {
    const char *spellings[4];
    uint64_t factor;
};

static const struct suffix size_suffixes[] = {
    {{"", "b"}, 1},
    {{"k", "kb", "kib"}, KIB},
    {{"m", "mb", "mib"}, MIB},
    {{"g", "gb", "gib"}, GIB},
    {{"t", "tb", "tib"}, KIB * GIB},
    {{nullptr}, 0},
};

static const struct suffix time_suffixes[] = {
    {{"ms"}, NS_PER_MS},      {{"", "s", "sec"}, NS_PER_S}, {{"m", "min"}, 60 * NS_PER_S},
    {{"h"}, 3600 * NS_PER_S}, {{"d"}, 86400 * NS_PER_S},    {{nullptr}, 0},
};

static const struct suffix no_suffixes[] = {{{""}, 1}, {{nullptr}, 0}};

static uint64_t find_suffix_factor(const char *text, const struct suffix *suffixes) {
    for (; suffixes->factor; suffixes++)
        for (const char *const *spelling = suffixes->spellings; *spelling; spelling++)
            if (strcasecmp(text, *spelling) == 0)
                return suffixes->factor;
    return 0;
}

/* Avoids strtod(), which accepts signs, exponents, "inf" and the locale's decimal comma. */
static int parse_scaled(const char *text, const struct suffix *suffixes, uint64_t *result) {
    long double digits = 0;
    int decimals = 0;
    bool has_digits = false;
    for (; isdigit((unsigned char)*text); text++, has_digits = true)
        digits = digits * 10 + (*text - '0');
    if (*text == '.')
        for (text++, has_digits = false; isdigit((unsigned char)*text); text++, has_digits = true, decimals++)
            digits = digits * 10 + (*text - '0');
    uint64_t factor = find_suffix_factor(text + strspn(text, " "), suffixes);
    if (!has_digits || !factor)
        return -EINVAL;
    long double value = digits * factor / powl(10, decimals);
    if (!(value < (long double)INT64_MAX))
        return -ERANGE;
    if (factor == 1 && value != floorl(value))
        return -EINVAL;
    *result = (uint64_t)roundl(value);
    return 0;
}

int units_parse_size(const char *text, uint64_t *bytes) {
    return parse_scaled(text, size_suffixes, bytes);
}

/* Accepts a sum of decreasing units, as units_format_time() writes it: 1m05s. */
int units_parse_time(const char *text, uint64_t *ns) {
    uint64_t sum = 0;
    for (uint64_t last_unit = UINT64_MAX;;) {
        size_t digits = strspn(text, "0123456789. ");
        size_t letters = strcspn(text + digits, "0123456789. ");
        char part[64];
        uint64_t value;
        if (digits + letters >= sizeof(part))
            return -ERANGE;
        (void)snprintf(part, digits + letters + 1, "%s", text);
        uint64_t unit = find_suffix_factor(part + digits, time_suffixes);
        /* A number without a unit is valid only on its own: 1h30 is ambiguous. */
        int status = unit >= last_unit || (!letters && last_unit != UINT64_MAX)
                         ? -EINVAL
                         : parse_scaled(part, time_suffixes, &value);
        if (status < 0 || (sum += value) >= INT64_MAX)
            return status < 0 ? status : -ERANGE;
        last_unit = unit;
        text += digits + letters;
        if (!*text)
            break;
        text += strspn(text, " ");
    }
    *ns = sum;
    return 0;
}

int units_parse_count(const char *text, uint64_t *count) {
    return strchr(text, '.') ? -EINVAL : parse_scaled(text, no_suffixes, count);
}

struct units_text units_format_size(double bytes) {
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    for (; fabs(bytes) >= 1023.5 && unit + 1 < COUNT_OF(names); unit++)
        bytes /= 1024;
    int decimals = unit == 0 || fabs(bytes) >= 99.95 ? 0 : fabs(bytes) >= 9.995 ? 1 : 2;
    struct units_text out;
    (void)snprintf(out.text, sizeof(out.text), "%.*f %s", decimals, fabs(bytes) < 0.5 ? 0 : bytes,
                   names[unit]);
    return out;
}

struct units_text units_format_time(double seconds) {
    struct units_text out;
    unsigned whole_seconds = (unsigned)fmin(fmax(seconds + 0.5, 0), UINT32_MAX);
    if (seconds < 0.9995)
        (void)snprintf(out.text, sizeof(out.text), "%.0fms", fmax(seconds, 0) * 1000);
    else if (seconds < 59.95)
        (void)snprintf(out.text, sizeof(out.text), "%.1fs", seconds);
    else if (whole_seconds < 3600)
        (void)snprintf(out.text, sizeof(out.text), "%um%02us", whole_seconds / 60, whole_seconds % 60);
    else if (whole_seconds < 86400)
        (void)snprintf(out.text, sizeof(out.text), "%uh%02um", whole_seconds / 3600, whole_seconds / 60 % 60);
    else
        (void)snprintf(out.text, sizeof(out.text), "%ud%02uh", whole_seconds / 86400,
                       whole_seconds / 3600 % 24);
    return out;
}

struct units_text units_format_count(uint64_t count) {
    char digits[24];
    int length = snprintf(digits, sizeof(digits), "%" PRIu64, count);
    struct units_text out = {{0}};
    for (int i = 0, used = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            out.text[used++] = ',';
        out.text[used++] = digits[i];
    }
    return out;
}
