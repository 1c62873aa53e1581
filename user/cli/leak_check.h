/* --fail-on-leak and --fail-on-growth. */
#pragma once

#include "cli/options.h"

/*
 * Returns the exit status for the final report, and sets error on failure. fully_checked: see
 * session_outcome.
 */
[[nodiscard]] int leak_check_get_status(const struct snapshot *final, bool fully_checked,
                                        const struct options *options, struct error *error);
