#include "support/outcome.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

void outcome_fail(const char *message) {
    cr_assert_fail("%s", message);
    abort();
}

void outcome_skip(const char *reason) {
    /* Criterion prints the skip reason only in verbose mode. */
    fprintf(stderr, "[SKIP] %s::%s: %s\n", criterion_current_test->category, criterion_current_test->name,
            reason);
    cr_skip_test("%s", reason);
    abort();
}
