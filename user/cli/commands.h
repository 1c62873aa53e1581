/* The commands. Each returns the exit status, and on failure may set error for main() to print. */
#pragma once

#include "cli/options.h"

typedef int command_function(const struct options *options, struct error *error);

command_function trace_run, top_run, explain_run, report_run, watch_run, doctor_run;
