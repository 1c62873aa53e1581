/* Totals over the leaking sites of a process. */
#pragma once

#include <math.h>

#include "model/snapshot.h"

struct leaks {
    size_t site_count;
    double growth; /* in the unit of site_analysis.growth; shrinking sites count as 0 */
};

/* Covers only the sites in process->sites. */
static inline struct leaks leaks_sum_process(const struct process *process) {
    struct leaks total = {0};
    for (size_t i = 0; i < process->site_count; i++) {
        if (!site_is_leaking(&process->sites[i]))
            continue;
        total.site_count++;
        total.growth += fmax(site_get_leak_growth(&process->sites[i]), 0);
    }
    return total;
}
