#include "report/html_history.h"

#include <math.h>
#include <string.h>

#include "base/hash.h"
#include "report/parts.h"

enum {
    TOTAL_LIVE,
    TOTAL_RSS,
    TOTAL_MAPPED,
    TOTAL_LISTED
};

static const uint64_t zero_values[HISTORY_VALUES];

static void series_free(struct html_series *series) {
    free(series->points.items);
    free(series);
}

void html_history_clear(struct html_history *history) {
    struct html_series *series;
    idmap_foreach (&history->series, series)
        series_free(series);
    idmap_clear(&history->series);
    idmap_clear(&history->running);
    free(history->marks.items);
    *history = (struct html_history){0};
}

uint64_t html_history_hash_owner(const struct process *process, const struct site *site) {
    const uint64_t words[] = {process ? process->instance + 1ULL : 0, site != nullptr, site ? site->id : 0};
    return hash_bytes(words, sizeof(words), 0);
}

static uint64_t compute_series_key(uint64_t owner, int32_t tid) {
    return hash_bytes(&tid, sizeof(tid), owner);
}

/* Marks arrive in order. A later value for the same mark replaces the earlier one. */
static void set_series_values(struct html_series *series, size_t mark,
                              const uint64_t values[HISTORY_VALUES]) {
    struct html_point point = {.mark = (uint32_t)mark};
    memcpy(point.values, values, sizeof(point.values));
    if (series->points.count && series->points.items[series->points.count - 1].mark == mark)
        series->points.count--;
    const uint64_t *before =
        series->points.count ? series->points.items[series->points.count - 1].values : zero_values;
    if (memcmp(before, point.values, sizeof(point.values)) != 0)
        array_push(&series->points, point);
}

static void record_values(struct html_history *history, uint64_t owner, int32_t tid,
                          const uint64_t values[HISTORY_VALUES]) {
    uint64_t key = compute_series_key(owner, tid);
    struct html_series *series = idmap_get(&history->series, key);
    if (!series) {
        series = mem_new(struct html_series);
        *series = (struct html_series){.owner = owner, .tid = tid};
        idmap_put(&history->series, key, series);
    }
    series->last_report = history->reports;
    set_series_values(series, history->marks.count - 1, values);
}

static void record_sites(struct html_history *history, const struct process *process,
                         uint64_t totals[HISTORY_VALUES]) {
    for (size_t i = 0; i < process->site_count; i++) {
        const struct site *site = &process->sites[i];
        uint64_t owner = html_history_hash_owner(process, site);
        struct share part;
        for (struct site_parts parts = site_parts_begin(site); site_parts_next(&parts, &part);) {
            uint64_t kept = (uint64_t)llround(html_scale_to_resident(site, (double)part.live.bytes));
            record_values(history, owner, part.tid,
                          (uint64_t[]){kept, part.live.blocks, part.allocated.bytes, part.allocated.blocks});
            totals[TOTAL_LISTED] += kept;
            totals[TOTAL_MAPPED] += kind_is_mapping(site->kind) ? kept : 0;
        }
    }
}

/*
 * Sums running processes only, since ended ones need not have been resident at the same time. Once all have
 * ended, sums those that were running last.
 */
static uint64_t sum_rss(struct html_history *history, const struct snapshot *snapshot) {
    struct idmap running = {0};
    uint64_t now = 0, last_to_run = 0, largest = 0;
    for (const struct process *process = snapshot->processes;
         process < snapshot->processes + snapshot->process_count; process++) {
        if (process->state == STATE_RUNNING) {
            now += process->rss_bytes;
            idmap_put(&running, process->instance, history);
        }
        last_to_run += idmap_get(&history->running, process->instance) ? process->rss_bytes : 0;
        largest = MAX_OF(largest, process->rss_bytes);
    }
    if (!running.count)
        return MAX_OF(last_to_run, history->running.count ? 0 : largest);
    idmap_clear(&history->running);
    history->running = running;
    return now;
}

static void record_snapshot(struct html_history *history, const struct snapshot *snapshot) {
    uint64_t total[HISTORY_VALUES] = {[TOTAL_LIVE] = snapshot->omitted.live.bytes};
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct process *process = &snapshot->processes[i];
        uint64_t own[HISTORY_VALUES] = {[TOTAL_LIVE] = process->live.bytes, [TOTAL_RSS] = process->rss_bytes};
        record_sites(history, process, own);
        record_values(history, html_history_hash_owner(process, nullptr), 0, own);
        for (size_t v = 0; v < HISTORY_VALUES; v++)
            total[v] += own[v];
    }
    total[TOTAL_RSS] = sum_rss(history, snapshot);
    record_values(history, html_history_hash_owner(nullptr, nullptr), 0, total);
}

/* Zeroes the series absent from this report, frees empty ones, and returns the remaining point count. */
static size_t prune_series(struct html_history *history) {
    ARRAY(uint64_t) empty = {0};
    size_t points = 0;
    struct html_series *series;
    idmap_foreach (&history->series, series) {
        if (series->last_report != history->reports)
            set_series_values(series, history->marks.count - 1, zero_values);
        if (!series->points.count)
            array_push(&empty, compute_series_key(series->owner, series->tid));
        points += series->points.count;
    }
    for (size_t i = 0; i < empty.count; i++)
        series_free(idmap_remove(&history->series, empty.items[i]));
    free(empty.items);
    return points;
}

/* Keeps the first mark, and the later of each following pair. */
static void halve_resolution(struct html_history *history) {
    for (size_t i = 1; i < history->marks.count; i++)
        history->marks.items[(i + 1) / 2] = history->marks.items[i];
    history->marks.count = history->marks.count / 2 + 1;
    history->halvings++;

    struct html_series *series;
    idmap_foreach (&history->series, series) {
        typeof(series->points) old = series->points;
        series->points = (typeof(series->points)){};
        for (size_t i = 0; i < old.count; i++)
            set_series_values(series, (old.items[i].mark + 1) / 2, old.items[i].values);
        free(old.items);
    }
}

void html_history_add_report(struct html_history *history, const struct snapshot *snapshot) {
    struct html_mark mark = {snapshot->elapsed_s, snapshot->time_ms};
    bool last_mark_is_full =
        history->reports == 0 || (history->reports - 1) % (1ULL << history->halvings) == 0;
    if (!last_mark_is_full)
        history->marks.count--;
    array_push(&history->marks, mark);
    history->reports++;

    record_snapshot(history, snapshot);
    size_t points = prune_series(history);
    if (history->marks.count > HISTORY_MAX_MARKS ||
        (points > HISTORY_MAX_POINTS && history->marks.count >= 2 * (size_t)HISTORY_MIN_MARKS))
        halve_resolution(history);
}
