#pragma once

#include "cli/options.h"

/* For RUN_TRACE, which has no subcommand name, writes the help for the whole program. */
void help_write(FILE *file, enum subcommand subcommand);
