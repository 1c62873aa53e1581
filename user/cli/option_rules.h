/* Validates combinations of options. */
#pragma once

#include "cli/options.h"

[[nodiscard]] int option_rules_check(const struct options *options, struct error *error);
