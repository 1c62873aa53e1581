/*
 * Per-workload state (see poller_get_workload()) that persists across process restarts: the last OOM kill,
 * and the cooldown after urgent traces.
 */
#pragma once

#include "base/memory.h"
#include "watch/rules.h"

struct urgency {
    uint64_t workload;
    uint64_t killed_ns; /* 0 unless a restart is expected */
    double bytes_per_s; /* growth rate of the killed process */
    unsigned miss_count;
    uint64_t cooldown_end_ns, expiry_ns;
};

/* Zero-initialize for an empty list; release it with free(list.items). */
typedef ARRAY(struct urgency) urgency_list;

void urgency_record_kill(urgency_list *list, const struct policy_rules *rules, uint64_t now_ns,
                         uint64_t workload, double bytes_per_s);
/* Starts the cooldown if found is set, or after the third trace without a finding. */
void urgency_record_trace(urgency_list *list, const struct policy_rules *rules, uint64_t now_ns,
                          uint64_t workload, bool found);
void urgency_remove_expired(urgency_list *list, uint64_t now_ns);
/* Returns a zeroed entry for an unknown workload. */
struct urgency urgency_get_entry(const urgency_list *list, uint64_t workload);
