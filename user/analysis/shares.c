/* Attributes a site's growth to its threads, which do not always leak equally. */
#include <math.h>

#include "analysis/trend_private.h"

static uint64_t get_share_bytes(const struct site *site, const struct share *share) {
    return kind_has_live(site->kind) ? share->live.bytes : share->allocated.bytes;
}

/* The first field of a checkpoint entry is its tid. */
static int compare_tids(const void *left, const void *right) {
    int32_t a = *(const int32_t *)left;
    int32_t b = *(const int32_t *)right;
    return (a > b) - (a < b);
}

void shares_save_checkpoint(const struct analysis_context *context, const struct site *site,
                            struct site_trend *trend) {
    /* Keeps the older checkpoint between a quarter and a half of the site's age in the past. */
    const struct share_checkpoint *newer = trend->checkpoints[1];
    if (site->usage.share_count < 2 || !site_get_retained_bytes(site) ||
        (newer && context->now - newer->time < (context->now - trend->start_time) / 4))
        return;
    struct share_checkpoint *checkpoint =
        mem_alloc(1, sizeof(*checkpoint) + site->usage.share_count * sizeof(checkpoint->shares[0]));
    checkpoint->time = context->now;
    checkpoint->count = site->usage.share_count;
    for (size_t i = 0; i < checkpoint->count; i++) {
        checkpoint->shares[i].tid = site->usage.shares[i].tid;
        checkpoint->shares[i].bytes = get_share_bytes(site, &site->usage.shares[i]);
    }
    qsort(checkpoint->shares, checkpoint->count, sizeof(checkpoint->shares[0]), compare_tids);
    free(trend->checkpoints[0]);
    trend->checkpoints[0] = trend->checkpoints[1];
    trend->checkpoints[1] = checkpoint;
}

static double sum_gains(struct site *site, const struct share_checkpoint *checkpoint) {
    double sum = 0;
    for (struct share *share = site->usage.shares; share < site->usage.shares + site->usage.share_count;
         share++) {
        const typeof(checkpoint->shares[0]) *before =
            checkpoint
                ? bsearch(&share->tid, checkpoint->shares, checkpoint->count, sizeof(*before), compare_tids)
                : nullptr;
        share->growth = fmax((double)get_share_bytes(site, share) - (before ? (double)before->bytes : 0), 0);
        sum += share->growth;
    }
    return sum;
}

void shares_divide_growth(struct site *site, const struct share_checkpoint *checkpoint) {
    double sum = checkpoint && site->analysis.growth > 0 ? sum_gains(site, checkpoint) : 0;
    if (sum <= 0)
        sum = sum_gains(site, nullptr);
    for (size_t i = 0; i < site->usage.share_count; i++)
        site->usage.shares[i].growth =
            site->analysis.growth *
            (sum > 0 ? site->usage.shares[i].growth / sum : 1.0 / (double)site->usage.share_count);
}
