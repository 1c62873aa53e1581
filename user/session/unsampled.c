#include "session/unsampled.h"

#include <errno.h>

#include "base/log.h"
#include "heap/baseline.h"
#include "session/context_private.h"

constexpr unsigned MAX_BASELINE_ATTEMPTS = 5;
constexpr unsigned MAX_SCANS = 3;

/* A walked block's size includes padding, so it cannot be tested against --min-size or --max-size. */
bool unsampled_needs_check(const struct context *context, const struct target *target) {
    const struct session_options *options = context->options;
    return options->scan && !options->min_size && options->max_size == UINT64_MAX && target->instance &&
           target->heap && target->max_sample_bytes > 1;
}

struct baseline_job {
    struct target *target;
    uint64_t max_memory;
};

static int run_baseline_job(void *context, struct pause *pause, struct error *error) {
    const struct baseline_job *job = context;
    return baseline_read(pause, job->max_memory, &job->target->baseline, error);
}

void unsampled_read_baseline(const struct context *context, struct target *target) {
    if (!unsampled_needs_check(context, target) || target->baseline ||
        target->baseline_attempts >= MAX_BASELINE_ATTEMPTS)
        return;
    struct baseline_job job = {target, context->budget.scan_bytes};
    struct error error = {0};
    int status =
        command_run_paused(context->command, target->pid,
                           (struct pause_options){PAUSE_TO_READ, context->options->max_pause_ns, nullptr},
                           run_baseline_job, &job, &error);
    if (target->baseline)
        baseline_build_index(target->baseline);
    if (status == 0 || status == -EINPROGRESS)
        return;
    log_debug("cannot list the blocks of process %d: %s", target->pid, error.message);
    bool is_permanent = status == -ETIME || status == -ENOMEM;
    target->baseline_attempts = is_permanent ? MAX_BASELINE_ATTEMPTS : target->baseline_attempts + 1;
}

/* Keeps the blocks that are newer than the baseline, and that every earlier scan also found lost. */
static void update_candidates(struct unsampled_check *check, const struct baseline *baseline,
                              range_list found) {
    size_t kept_count = 0;
    for (size_t i = 0; i < found.count; i++) {
        struct range range = found.items[i];
        if (baseline && baseline_may_contain(
                            baseline, (struct block){range.start, range.end - range.start, BLOCK_WALKED}))
            continue;
        if (!check->scan_count || ranges_find_next(&check->candidates, range.start).start == range.start)
            found.items[kept_count++] = range;
    }
    found.count = kept_count;
    free(check->candidates.items);
    check->candidates = found;
    check->scan_count++;
}

bool unsampled_check_scan(struct unsampled_check *check, const struct context *context,
                          const struct target *target, struct scan_result *found,
                          struct allocation_totals *totals) {
    update_candidates(check, target->baseline, found->untracked);
    found->untracked = (range_list){0};
    struct allocation_totals lost = {.blocks = check->candidates.count};
    for (size_t i = 0; i < check->candidates.count; i++)
        lost.bytes += check->candidates.items[i].end - check->candidates.items[i].start;
    bool is_damaged = found->warning.id == WARNING_HEAP_DAMAGED;
    /* Any other warning already says that the result is incomplete. */
    if (!lost.blocks || (found->warning.code && !is_damaged))
        return true;

    const struct suppressions *suppressions = context->options->suppressions;
    /* A lost block stays lost, while a free block appears allocated only during one allocator call. */
    bool is_confirmed = !is_damaged && (found->is_quiescent || check->scan_count > 1);
    if (!target->baseline)
        found->warning = WARNING(WARNING_UNSAMPLED_UNDATED, lost.blocks, lost.bytes);
    else if (!is_confirmed && !target->exiting && check->scan_count < MAX_SCANS)
        return false;
    else if (!is_confirmed)
        found->warning = WARNING(WARNING_UNSAMPLED_UNCONFIRMED, lost.blocks, lost.bytes);
    else if (suppressions && suppressions_count_patterns(suppressions))
        found->warning = WARNING(WARNING_UNSAMPLED_SUPPRESSIBLE, lost.blocks, lost.bytes);
    else
        *totals = lost;
    return true;
}
