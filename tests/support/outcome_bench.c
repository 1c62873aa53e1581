#include "support/outcome.h"

#include <stdio.h>
#include <stdlib.h>

void outcome_fail(const char *message) {
    fprintf(stderr, "failed: %s\n", message);
    exit(1);
}

void outcome_skip(const char *reason) {
    fprintf(stderr, "cannot run: %s\n", reason);
    exit(1);
}
