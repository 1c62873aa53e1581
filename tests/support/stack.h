/* Assertions on the stack of a site in a JSON report. */
#pragma once

#include <jansson.h>

#include "support/harness.h"

/* Returns a string such as "malloc < leaf < main", with "?" for an unnamed frame. */
const char *format_site_functions(const json_t *site);
/* Returns true if the result of format_site_functions() matches the glob pattern. */
bool matches_stack_pattern(const json_t *site, const char *pattern);
/* Returns the heap site whose live_bytes equals bytes. Fails unless there is exactly one. */
json_t *get_site_by_bytes(const json_t *process, long long bytes);
/* Returns the innermost frame of function. Fails if there is none. */
json_t *get_function_frame(const json_t *site, const char *function);

#define expect_stack(site, complete, pattern)                                                                \
    do {                                                                                                     \
        const json_t *site_ = (site);                                                                        \
        cr_expect(matches_stack_pattern(site_, pattern), "not \"%s\": %.900s", pattern,                      \
                  format_site_functions(site_));                                                             \
        cr_expect_eq(json_is_true(json_get_field(site_, "stack_complete")), complete, "wrongly %s: %.900s",  \
                     (complete) ? "cut" : "complete", format_site_functions(site_));                         \
    } while (0)

#define expect_warning(process, code, substring)                                                             \
    do {                                                                                                     \
        const json_t *warning_ = find_warning(process, code);                                                \
        cr_assert_not_null(warning_, "no warning %s%s", code, process_describe(process));                    \
        expect_contains(json_get_string(warning_, "message"), substring);                                    \
    } while (0)
