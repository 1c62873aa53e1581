#include "watch/continuous_trace.h"

#include "base/hash.h"
#include "model/finding.h"

/* Inserts key into current if it is in previous or should_add is set. Returns true if key is new. */
static bool carry_or_add_key(const struct idmap *previous, struct idmap *current, uint64_t key,
                             bool should_add) {
    bool known = idmap_get(previous, key) != nullptr;
    if (known || should_add)
        idmap_put(current, key, current);
    return should_add && !known;
}

static struct outcome make_leak_outcome(struct snapshot *snapshot, const struct process *process,
                                        const char *recording) {
    return (struct outcome){OUTCOME_LEAK, snapshot, process, process->rss_growth, recording, nullptr};
}

void continuous_trace_collect_new(struct snapshot *snapshot, const char *recording, struct idmap *reported,
                                  outcome_list *outcomes) {
    struct idmap current = {0};
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct process *process = &snapshot->processes[i];
        struct outcome outcome = make_leak_outcome(snapshot, process, recording);
        uint64_t key = hash_word(process->instance) << 1;
        bool is_new = false;
        if (process->state == STATE_RUNNING) {
            (void)carry_or_add_key(reported, &current, key, true);
            /* The key omits the instance, so another worker with the same leak is not reported again. */
            uint64_t cgroup_hash = hash_text(process->cgroup, 0);
            for (const struct site *site = process->sites; site < process->sites + process->site_count;
                 site++)
                is_new |= carry_or_add_key(reported, &current, cgroup_hash ^ site->finding.id,
                                           site_has_leaking_finding(site));
        } else {
            outcome.kind = outcome_classify_exit(process);
            is_new = carry_or_add_key(reported, &current, key | 1,
                                      idmap_get(reported, key) || outcome.kind == OUTCOME_OOM_KILLED);
        }
        if (is_new)
            array_push(outcomes, outcome);
    }
    idmap_clear(reported);
    *reported = current;
}

void continuous_trace_collect_leaks(struct snapshot *snapshot, outcome_list *leaks) {
    for (size_t i = 0; i < snapshot->process_count; i++) {
        struct outcome outcome = make_leak_outcome(snapshot, &snapshot->processes[i], nullptr);
        if (outcome.process->state == STATE_RUNNING && outcome_get_cause(&outcome))
            array_push(leaks, outcome);
    }
}
