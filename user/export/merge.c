#include "export/merge.h"

#include <math.h>

static void merge_header(struct snapshot *merged, const struct snapshot *input) {
    merged->time_ms = MAX_OF(merged->time_ms, input->time_ms);
    merged->elapsed_s = fmax(merged->elapsed_s, input->elapsed_s);
    merged->generation = MAX_OF(merged->generation, input->generation);
    merged->generation_s = input->generation_s;
    merged->dropped.events += input->dropped.events;
    merged->dropped.stacks += input->dropped.stacks;
    merged->omitted.processes += input->omitted.processes;
    allocation_totals_add(&merged->omitted.live, input->omitted.live);
    for (size_t i = 0; i < input->warnings.count; i++) {
        const struct warning *warning = &input->warnings.items[i];
        if (!warnings_find(&merged->warnings, warning->code))
            warnings_add(&merged->warnings, merged->arena, *warning);
    }
}

struct snapshot *merge_snapshots(const struct merge_input *inputs, size_t count, int32_t only_pid) {
    struct snapshot *merged = snapshot_new(nullptr);
    size_t capacity = 0;
    size_t trace_count = 0;
    for (size_t i = 0; i < count; i++) {
        capacity += inputs[i].process ? 1 : inputs[i].snapshot->process_count;
        size_t first = 0;
        while (inputs[first].snapshot != inputs[i].snapshot)
            first++;
        if (first == i)
            merge_header(merged, inputs[i].snapshot);
        trace_count += first == i;
    }
    merged->processes = arena_array(merged->arena, struct process, capacity);

    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < inputs[i].snapshot->process_count; j++) {
            const struct process *process = &inputs[i].snapshot->processes[j];
            if ((only_pid && process->pid != only_pid) || (inputs[i].process && inputs[i].process != process))
                continue;
            merged->processes[merged->process_count++] = *process;
            /* Renumber the instances, since each trace numbers its own from 1. */
            if (trace_count > 1)
                merged->processes[merged->process_count - 1].instance = (uint32_t)merged->process_count;
        }
    }
    return merged;
}
