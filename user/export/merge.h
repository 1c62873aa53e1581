/* Merges the reports of several traces into one. */
#pragma once

#include "model/snapshot.h"

struct merge_input {
    struct snapshot *snapshot;
    const struct process *process; /* one of snapshot's processes, or nullptr for all */
};

typedef ARRAY(struct merge_input) merge_list;

/*
 * Lists the processes of inputs, filtered by only_pid unless that is 0, without findings. The result points
 * into inputs, which must outlive it. Its time is that of the newest input, or 0.
 */
NEVER_NULL struct snapshot *merge_snapshots(const struct merge_input *inputs, size_t count, int32_t only_pid);
