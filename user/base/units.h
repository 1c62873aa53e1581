/* Parses and formats human-readable sizes, durations and counts. */
#pragma once

#include <stdint.h>

/* Each parser returns -EINVAL for malformed text and -ERANGE on overflow. */
[[nodiscard]] int units_parse_size(const char *text,
                                   uint64_t *bytes); /* 4096, 512K, 1.5MiB: powers of 1024 */
[[nodiscard]] int units_parse_time(const char *text,
                                   uint64_t *ns); /* 500ms, 5s, 2m, 1h, 7d, or bare seconds */
[[nodiscard]] int units_parse_count(const char *text, uint64_t *count); /* digits only */

/* Returned by value, for use within one expression: printf("%s", units_format_size(n).text). */
struct units_text {
    char text[32];
};

struct units_text units_format_size(double bytes);    /* 512 B, 1.50 KiB, -20.0 MiB */
struct units_text units_format_time(double seconds);  /* 250ms, 4.9s, 2m05s, 3h07m, 12d04h */
struct units_text units_format_count(uint64_t count); /* 1,234,567 */
