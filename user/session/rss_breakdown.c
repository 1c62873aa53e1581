#include "session/rss_breakdown.h"

#include <string.h>

#include "base/clock.h"
#include "heap/breakdown.h"

constexpr uint64_t READ_TIMEOUT_NS = 2 * NS_PER_S;

constexpr int IDLE_FACTOR = 20;

static void extend_warning(struct warning *warning, const struct memory_breakdown *breakdown,
                           struct arena *arena) {
    const uint64_t *parts = breakdown->parts;
    uint64_t threshold = breakdown->rss_bytes / 4;
    if ((parts[PART_HEAP_FREE] != NOT_MEASURED && parts[PART_HEAP_FREE] > threshold) ||
        (parts[PART_STACKS] != NOT_MEASURED && parts[PART_STACKS] > threshold)) {
        warning->remedy = REMEDY(REMEDY_TEXT, arena_strdup(arena, breakdown->summary));
    } else if (parts[PART_HEAP_USED] != NOT_MEASURED) {
        const struct parameter *old = warning->parameters.items;
        *warning =
            WARNING_WITH(warning->remedy, WARNING_RSS_WITH_BREAKDOWN, old[0].number, old[1].number,
                         old[2].number, parts[PART_HEAP_USED], parts[PART_HEAP_FREE], parts[PART_ANONYMOUS]);
    }
}

void rss_breakdowns_extend_warnings(struct rss_breakdowns *breakdowns, struct snapshot *snapshot) {
    struct rss_breakdowns kept = {.next_ns = breakdowns->next_ns};
    uint64_t start_ns = clock_now_ns();
    bool due = start_ns >= breakdowns->next_ns;
    for (const struct process *process = snapshot->processes;
         process < snapshot->processes + snapshot->process_count; process++) {
        struct warning *warning = warnings_find(&process->warnings, warning_codes[WARNING_RSS_UNEXPLAINED]);
        if (!warning)
            continue;
        struct memory_breakdown *breakdown = idmap_remove(&breakdowns->by_instance, process->instance);
        struct memory_breakdown latest;
        if (due && process->state == STATE_RUNNING &&
            memory_breakdown_measure(process->pid, start_ns + READ_TIMEOUT_NS, &latest, nullptr) == 0)
            breakdown = memcpy(breakdown ?: mem_new(struct memory_breakdown), &latest, sizeof(latest));
        if (breakdown) {
            extend_warning(warning, breakdown, snapshot->arena);
            idmap_put(&kept.by_instance, process->instance, breakdown);
        }
    }
    if (due)
        kept.next_ns = start_ns + IDLE_FACTOR * (clock_now_ns() - start_ns);
    rss_breakdowns_clear(breakdowns);
    *breakdowns = kept;
}

void rss_breakdowns_clear(struct rss_breakdowns *breakdowns) {
    struct memory_breakdown *breakdown;
    idmap_foreach (&breakdowns->by_instance, breakdown)
        free(breakdown);
    idmap_clear(&breakdowns->by_instance);
}
