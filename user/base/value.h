/* Parses the values of command-line options and config keys. Errors quote the text and the expected form. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

enum quantity_type {
    QUANTITY_TIME, /* in nanoseconds */
    QUANTITY_SIZE, /* in bytes */
    QUANTITY_COUNT
};

struct quantity {
    enum quantity_type type;
    const char *min, *max;    /* inclusive bounds, as text such as "4K"; nullptr for no bound */
    bool is_nonzero;          /* rejects a literal 0 */
    const char *zero_keyword; /* a word that yields 0, such as "none"; may be nullptr */
};

[[nodiscard]] int value_parse_quantity(const struct quantity *quantity, const char *text, uint64_t *result,
                                       struct error *error);
/* Accepts a percentage in (0, 100], such as 5 or 2.5%, or "none", which yields 0. */
[[nodiscard]] int value_parse_percent(const char *text, double *percent, struct error *error);
[[nodiscard]] int value_parse_pid(const char *text, pid_t *pid, struct error *error);
/* Returns the index of text in choices, ignoring case, or -EINVAL. */
[[nodiscard]] int value_parse_choice(const char *text, const char *const *choices, size_t count,
                                     struct error *error);
