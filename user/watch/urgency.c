#include "watch/urgency.h"

constexpr int MAX_ATTEMPTS = 3;

static size_t find_index(const urgency_list *list, uint64_t workload) {
    size_t index = 0;
    while (index < list->count && list->items[index].workload != workload)
        index++;
    return index;
}

static struct urgency *upsert_entry(urgency_list *list, const struct policy_rules *rules, uint64_t now_ns,
                                    uint64_t workload) {
    size_t index = find_index(list, workload);
    if (index == list->count)
        array_push(list, (struct urgency){.workload = workload});
    list->items[index].expiry_ns = now_ns + MAX_OF(rules->cooldown_ns, 2 * rules->window_ns);
    return &list->items[index];
}

void urgency_record_kill(urgency_list *list, const struct policy_rules *rules, uint64_t now_ns,
                         uint64_t workload, double bytes_per_s) {
    struct urgency *urgency = upsert_entry(list, rules, now_ns, workload);
    urgency->killed_ns = now_ns;
    urgency->bytes_per_s = bytes_per_s;
}

void urgency_record_trace(urgency_list *list, const struct policy_rules *rules, uint64_t now_ns,
                          uint64_t workload, bool found) {
    struct urgency *urgency = upsert_entry(list, rules, now_ns, workload);
    if (!found && ++urgency->miss_count < MAX_ATTEMPTS)
        return;
    urgency->miss_count = 0;
    urgency->killed_ns = 0;
    urgency->cooldown_end_ns = now_ns + rules->cooldown_ns;
}

void urgency_remove_expired(urgency_list *list, uint64_t now_ns) {
    for (size_t i = list->count; i-- > 0;)
        if (now_ns >= list->items[i].expiry_ns)
            list->items[i] = list->items[--list->count];
}

struct urgency urgency_get_entry(const urgency_list *list, uint64_t workload) {
    size_t index = find_index(list, workload);
    return index < list->count ? list->items[index] : (struct urgency){0};
}
