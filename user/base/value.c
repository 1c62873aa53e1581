#include "base/value.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/units.h"

static const struct {
    int (*parse)(const char *text, uint64_t *value);
    const char *name, *expected;
} quantity_types[] = {
    [QUANTITY_TIME] = {units_parse_time, "duration", "a value such as 500ms, 5s, 2m or 1h"},
    [QUANTITY_SIZE] = {units_parse_size, "size", "a value such as 4096, 512K or 1.5MiB"},
    [QUANTITY_COUNT] = {units_parse_count, "count", "a non-negative integer"},
};

int value_parse_quantity(const struct quantity *quantity, const char *text, uint64_t *result,
                         struct error *error) {
    const char *keyword = quantity->zero_keyword;
    if (keyword && strcasecmp(text, keyword) == 0) {
        *result = 0;
        return 0;
    }
    auto type = &quantity_types[quantity->type];
    uint64_t value = 0;
    uint64_t bound = 0;
    int status = type->parse(text, &value);
    const char *expected;
    const char *limit = "";
    if (status == -EINVAL) {
        expected = type->expected;
    } else if (status < 0 || (quantity->max && type->parse(quantity->max, &bound) == 0 && value > bound)) {
        expected = quantity->max ? "at most " : "a smaller value";
        limit = quantity->max ? quantity->max : "";
    } else if (quantity->min && type->parse(quantity->min, &bound) == 0 && value < bound) {
        expected = "at least ";
        limit = quantity->min;
    } else if (quantity->is_nonzero && value == 0) {
        expected = "a value above 0";
    } else {
        *result = value;
        return 0;
    }
    return error_set(error, -EINVAL, "invalid %s \"%s\"; expected %s%s%s%s", type->name, text, expected,
                     limit, keyword ? ", or " : "", keyword ? keyword : "");
}

int value_parse_percent(const char *text, double *percent, struct error *error) {
    bool is_none = strcasecmp(text, "none") == 0;
    char *end = nullptr;
    double value = strtod(text, &end);
    bool is_decimal = end == text + strspn(text, "0123456789.");
    end += strspn(end, " ");
    if (!is_none && (!is_decimal || (*end && strcmp(end, "%") != 0) || !(value > 0 && value <= 100)))
        return error_set(error, -EINVAL,
                         "invalid percentage \"%s\"; expected a value above 0 and at most 100, or none",
                         text);
    *percent = is_none ? 0 : value;
    return 0;
}

int value_parse_pid(const char *text, pid_t *pid, struct error *error) {
    uint64_t number = 0;
    if (units_parse_count(text, &number) < 0 || number == 0 || number > INT32_MAX)
        return error_set(error, -EINVAL, "invalid PID \"%s\"; expected a positive integer", text);
    *pid = (pid_t)number;
    return 0;
}

int value_parse_choice(const char *text, const char *const *choices, size_t count, struct error *error) {
    char expected[256] = "";
    for (size_t i = 0; i < count; i++) {
        if (strcasecmp(text, choices[i]) == 0)
            return (int)i;
        const char *separator = i + 1 == count ? " or " : ", ";
        size_t length = strlen(expected);
        (void)snprintf(expected + length, sizeof(expected) - length, "%s%s", i ? separator : "", choices[i]);
    }
    return error_set(error, -EINVAL, "invalid value \"%s\"; expected %s", text, expected);
}
