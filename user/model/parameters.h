/* The values that go with the code of a warning, a remedy or evidence. report/template.h formats them. */
#pragma once

#include "base/arena.h"

constexpr int MAX_PARAMETERS = 6;

struct parameters {
    struct parameter {
        const char *text; /* nullptr for a number */
        double number;
    } items[MAX_PARAMETERS];
};

/* Builds a struct parameters from up to MAX_PARAMETERS numbers and strings. The strings are borrowed. */
#define PARAMETERS(...) PARAMETERS_PADDED(__VA_ARGS__ __VA_OPT__(, ) 0, 0, 0, 0, 0, 0)
#define PARAMETERS_PADDED(a, b, c, d, e, f, ...)                                                             \
    ((struct parameters){                                                                                    \
        {PARAMETER(a), PARAMETER(b), PARAMETER(c), PARAMETER(d), PARAMETER(e), PARAMETER(f)}})
#define PARAMETER(value)                                                                                     \
    {_Generic((value), char *: (value), const char *: (value), default: nullptr),                            \
     (double)_Generic((value), char *: 0, const char *: 0, default: (value))}

/* Returns parameters with a printable copy of each string in arena. */
struct parameters parameters_copy(struct arena *arena, struct parameters parameters);
