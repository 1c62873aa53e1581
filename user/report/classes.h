/* Per-class totals of a heap dump. A site's class is the function name of its first frame. */
#pragma once

#include "model/view.h"

struct class_total {
    const char *name;
    struct allocation_totals live;
    int64_t change_bytes;
    bool leaking;
    double growth; /* of its leaking sites */
    double rank;
};

typedef ARRAY(struct class_total) class_list;

/* Sums a process of a ranked snapshot, including sites excluded by --top. Ranks classes like sites. */
class_list classes_sum_sites(const struct snapshot *selected, const struct process *process,
                             struct view view);
