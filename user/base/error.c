#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_format(struct error *error, const char *format, ...) {
    if (!error)
        return;
    struct error formatted = {0}; /* an argument may be the previous message */
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(formatted.message, sizeof(formatted.message), format, arguments);
    va_end(arguments);
    *error = formatted;
}

void error_add_remedy(struct error *error, const char *remedy) {
    if (!error || error->has_remedy)
        return;
    error_format(error, "%s; %s", error->message, remedy);
    error->has_remedy = true;
}
