/*
 * Functions return 0 or a negative errno, and write their outputs only on success. Where only the callee
 * knows the cause, it also takes a struct error and writes a one-line message for the command to print.
 */
#pragma once

#include "base/macros.h"

struct error {
    char message[1024];
    bool has_remedy; /* error_add_remedy() has extended message since it was formatted */
};

void error_format(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* Appends remedy to the message, unless it already has one. error may be nullptr. */
void error_add_remedy(struct error *error, const char *remedy);

/* Sets the message and returns code, which is evaluated first. error may be nullptr. */
#define error_set(error, code, ...)                                                                          \
    ({                                                                                                       \
        int error_code_ = (code);                                                                            \
        error_format(error, __VA_ARGS__);                                                                    \
        error_code_;                                                                                         \
    })
