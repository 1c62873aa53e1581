#include "top/trends.h"

#include <string.h>

#include "base/hash.h"
#include "model/view.h"
#include "report/parts.h"

static uint64_t compute_thread_key(const struct process *process, const struct thread *thread) {
    return (uint64_t)process->instance << 32 | (thread ? (uint32_t)thread->tid : UINT32_MAX);
}

static uint64_t compute_site_key(const struct process *process, const struct site *site) {
    return hash_bytes(&site->id, sizeof(site->id), process->instance);
}

void top_trends_clear(struct top_trends *trends) {
    struct trend *trend;
    idmap_foreach (&trends->by_key, trend)
        free(trend);
    idmap_clear(&trends->by_key);
}

static void extend_trend(struct top_trends *from, struct top_trends *to, uint64_t key,
                         struct history_point point) {
    if (idmap_get(&to->by_key, key))
        return;
    struct trend *trend = idmap_remove(&from->by_key, key);
    if (!trend)
        trend = mem_new(struct trend);
    if (trend->count == TREND_LENGTH)
        memmove(trend->points, trend->points + 1, --trend->count * sizeof(point));
    trend->points[trend->count++] = point;
    idmap_put(&to->by_key, key, trend);
}

static void extend_site_trend(struct top_trends *from, struct top_trends *to, const struct snapshot *snapshot,
                              const struct process *process, const struct site *site) {
    uint64_t key = compute_site_key(process, site);
    extend_trend(from, to, key,
                 (struct history_point){snapshot->elapsed_s, view_measure_site((struct view){0}, site)});
    struct trend *trend = idmap_get(&to->by_key, key);
    bool is_dump = snapshot->generation_s == 0;
    if (is_dump && site_sample_survivors(snapshot, process, site, trend->points, TREND_LENGTH))
        trend->count = TREND_LENGTH;
}

void top_trends_add(struct top_trends *trends, const struct snapshot *snapshot) {
    struct top_trends next = {0};
    for (size_t p = 0; p < snapshot->process_count; p++) {
        const struct process *process = &snapshot->processes[p];
        extend_trend(trends, &next, compute_thread_key(process, nullptr),
                     (struct history_point){snapshot->elapsed_s, process->live.bytes});
        for (size_t t = 0; t < process->thread_count; t++)
            extend_trend(trends, &next, compute_thread_key(process, &process->threads[t]),
                         (struct history_point){snapshot->elapsed_s, process->threads[t].live.bytes});
        for (size_t i = 0; i < process->site_count; i++)
            if (!process->sites[i].analysis.history_count)
                extend_site_trend(trends, &next, snapshot, process, &process->sites[i]);
    }
    top_trends_clear(trends);
    *trends = next;
}

const struct trend *top_trends_get(const struct top_trends *trends, const struct process *process,
                                   const struct thread *thread) {
    return idmap_get(&trends->by_key, compute_thread_key(process, thread));
}

const struct trend *top_trends_get_site(const struct top_trends *trends, const struct process *process,
                                        const struct site *site) {
    return idmap_get(&trends->by_key, compute_site_key(process, site));
}
