/* Aborts a test or benchmark early. Implemented by both outcome_test.c and outcome_bench.c. */
#pragma once

#include "base/macros.h"

[[noreturn]] void outcome_fail(const char *message);
[[noreturn]] void outcome_skip(const char *reason);
