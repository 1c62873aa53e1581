/* Auxiliary input files that both a trace and `report` read. */
#pragma once

#include "cli/options.h"

/* Checks each --debug-dir, and loads each --suppress after the built-in rules. */
[[nodiscard]] int inputs_load(const struct options *options, struct suppressions **suppressions,
                              struct error *error);
