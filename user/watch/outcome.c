#include "watch/outcome.h"

#include <string.h>

#include "base/hash.h"
#include "model/finding.h"
#include "model/leaks.h"

static uint64_t find_first_leak(const struct outcome *outcome) {
    for (size_t i = 0, count = findings_count_leaking(outcome->snapshot); i < count; i++) {
        const struct finding *finding = &outcome->snapshot->findings[i];
        for (size_t j = 0; j < finding->member_count; j++)
            if (finding->members[j].process->instance == outcome->process->instance)
                return finding->id;
    }
    return 0;
}

static uint64_t find_top_fault_finding(const struct process *process) {
    const struct site *largest = nullptr;
    for (const struct site *site = process->sites; site < process->sites + process->site_count; site++)
        if (site->kind == KIND_FAULTS && !site->analysis.suppressed_by &&
            (!largest || site->usage.allocated.bytes > largest->usage.allocated.bytes))
            largest = site;
    return largest ? largest->finding.id : 0;
}

bool is_growth_explained(const struct process *process, double bytes_per_s) {
    struct leaks leaks = leaks_sum_process(process);
    return leaks.site_count > 0 && leaks.growth >= bytes_per_s / 10;
}

enum outcome_kind outcome_classify_exit(const struct process *process) {
    return warnings_contain(&process->warnings, WARNING_OOM_KILLED) ? OUTCOME_OOM_KILLED : OUTCOME_ENDED;
}

enum outcome_kind outcome_classify(const struct outcome *outcome, const struct trace_candidate *before,
                                   uint64_t bytes) {
    if (outcome->process->state != STATE_RUNNING)
        return outcome_classify_exit(outcome->process);
    if (outcome->process->mode != MODE_FAULTS)
        return find_first_leak(outcome) &&
                       is_growth_explained(outcome->process, fmin(before->bytes_per_s, outcome->bytes_per_s))
                   ? OUTCOME_LEAK
                   : OUTCOME_UNEXPLAINED;

    /* Every process has page faults, so their stacks count only if memory grew during the trace. */
    bool grew_during_trace =
        (double)bytes - (double)before->bytes >= before->bytes_per_s * outcome->snapshot->elapsed_s / 4;
    return grew_during_trace && find_top_fault_finding(outcome->process) ? OUTCOME_FAULTS
                                                                         : OUTCOME_UNEXPLAINED;
}

uint64_t outcome_get_cause(const struct outcome *outcome) {
    if (outcome->kind == OUTCOME_UNEXPLAINED || outcome->kind == OUTCOME_STABILIZED ||
        outcome->kind == OUTCOME_INTERRUPTED)
        return 0;
    return outcome->kind == OUTCOME_FAULTS ? find_top_fault_finding(outcome->process)
                                           : find_first_leak(outcome);
}

static uint64_t hash_workload(const struct process *process) {
    uint64_t hash = process->pod ? hash_text(process->pod, hash_text(process->namespace, 0))
                                 : hash_text(process->cgroup, 0);
    return hash_text(process->comm, hash);
}

bool outcome_is_equivalent(const struct outcome *a, const struct outcome *b) {
    return a->kind == b->kind && hash_workload(a->process) == hash_workload(b->process) &&
           outcome_get_cause(a) && outcome_get_cause(a) == outcome_get_cause(b);
}

size_t outcome_group_equivalent(struct outcome *outcomes, size_t count) {
    size_t group_size = 1;
    for (size_t i = 1; i < count; i++) {
        struct outcome moved = outcomes[i];
        if (!outcome_is_equivalent(outcomes, &moved))
            continue;
        memmove(&outcomes[group_size + 1], &outcomes[group_size], (i - group_size) * sizeof(moved));
        outcomes[group_size++] = moved;
    }
    return group_size;
}
