#include "support/measure.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "support/child.h"
#include "support/environment.h"

static int compare_values(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double series_get_median(series *values) {
    if (values->count == 0)
        return NAN;
    qsort(values->items, values->count, sizeof(double), compare_values);
    return (values->items[(values->count - 1) / 2] + values->items[values->count / 2]) / 2;
}

const char *format_number(double value) {
    return format_string("%.*f", fabs(value) >= 100 ? 0 : fabs(value) >= 10 ? 1 : 2, value);
}

const char *series_format(series *values) {
    double median = series_get_median(values);
    if (isnan(median))
        return "-";
    return format_string("%s (%s to %s)", format_number(median), format_number(values->items[0]),
                         format_number(values->items[values->count - 1]));
}

double get_cpu_seconds(pid_t pid) {
    clockid_t clock;
    struct timespec time;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) < 0)
        fail_test("process %d has exited%s", pid, children_describe());
    return (double)time.tv_sec + ns_to_s((uint64_t)time.tv_nsec);
}

double get_wall_seconds(void) {
    return ns_to_s(clock_now_ns());
}

bool is_benchmark_selected(int argc, char **argv, const char *name) {
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], name) == 0)
            return true;
    return argc == 1;
}

void print_target(const char *metric, const char *result, const char *target, bool is_met) {
    printf("  %-52s %-34s %-22s %s\n", metric, result, target, is_met ? "met" : "MISSED");
    fflush(stdout);
}
