/* Statistics, clocks and result formatting for benchmarks. */
#pragma once

#include <sys/types.h>

#include "base/memory.h"

typedef ARRAY(double) series;

/* Returns NAN for an empty series. This and series_format() sort values in place. */
double series_get_median(series *values);
/* Formats the median and the range, as in "4.20 (4.11 to 4.38)". */
const char *series_format(series *values);
/* Formats value with three significant digits, or as an integer from 100 up. */
const char *format_number(double value);

/* Returns the user plus system CPU time of all threads of pid. */
double get_cpu_seconds(pid_t pid);
double get_wall_seconds(void);

/* Returns true if argv contains name or has no arguments. */
bool is_benchmark_selected(int argc, char **argv, const char *name);
/* Prints one line: metric, result, target, and "met" or "MISSED". */
void print_target(const char *metric, const char *result, const char *target, bool is_met);
