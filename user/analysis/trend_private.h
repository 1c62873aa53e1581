/* Declarations shared by the growth analysis files. See docs/verdicts.md. */
#pragma once

#include "analysis/growth.h"
#include "analysis/series.h"
#include "base/idmap.h"
#include "base/units.h"
#include "model/snapshot.h"

/* One run plus the following generation, whose blocks are too recent to count. */
constexpr int MIN_GENERATIONS = RUN_MIN_SPAN + 1;

/* How long a run may pause, as a multiple of its longest pause so far. */
constexpr double DEFAULT_PAUSE_FACTOR = 1.5;
/* Resident memory fluctuates by this much independently of the program's allocations. */
#define MIN_RESIDENT_RISE (1.0 * MIB)

struct classification {
    enum verdict verdict;
    const struct evidence *evidence;
    double rate;    /* bytes per generation */
    struct run run; /* the run that supports a growing verdict */
};

/* The bytes held by each thread of a site at one time. */
struct share_checkpoint {
    double time;
    size_t count;
    struct {
        int32_t tid;
        uint64_t bytes;
    } shares[]; /* sorted by tid */
};

struct site_trend {
    struct series series;                    /* of live bytes; of allocated bytes for vm and faults */
    ARRAY(struct cohort) cohorts;            /* in the previous snapshot */
    uint32_t max_lifetime;                   /* the greatest age at which any of its blocks was freed */
    uint32_t lifetime_increases;             /* consecutive reports that increased max_lifetime */
    uint64_t freed;                          /* bytes freed up to the previous snapshot */
    double start_time;                       /* approximate time of the first allocation */
    struct allocation_totals unreachable;    /* result of the last scan */
    double scan_time;                        /* time of that scan */
    struct share_checkpoint *checkpoints[2]; /* older and newer; only for sites with several threads */
    struct {
        enum verdict verdict;      /* ignoring scan results */
        struct evidence *evidence; /* only if the site is growing or the process has ended */
        double rate;
    } last;
};

struct process_trend {
    struct idmap sites; /* keyed by site id */
    struct series anonymous, rss, heap, mapped, allocated;
    struct series unmatched_frees; /* point.bytes holds a count of frees */
    double previous;               /* time of the last snapshot that contained the process */
    bool ended;
    uint64_t first_peak; /* peak_rss_bytes at the first observation */
    struct recent_change recent;
};

/* The state for analyzing one process in one snapshot. */
struct analysis_context {
    const struct snapshot *snapshot;
    struct arena *arena; /* the snapshot's arena */
    struct process *process;
    uint32_t generation;
    double now;             /* in generations, like all times in this file */
    bool is_short_interval; /* the report interval is below GROWTH_GENERATION_S, which requests early verdicts
                             */
    step_list *steps;       /* temporary buffer */

    /* The remaining fields are set only by growth_classify(), which keeps history. */
    struct process_trend *trend;
    const struct evidence *limit_evidence; /* non-nullptr if a limit left allocations untracked */
    bool anonymous_rises;
    struct run anonymous;
    double acquired_bytes[KIND_COUNT]; /* bytes that vm and faults sites acquired during the anonymous run */
};

static inline struct analysis_context analysis_context_make(struct snapshot *snapshot,
                                                            struct process *process, step_list *steps) {
    bool timed = snapshot->generation_s > 0;
    return (struct analysis_context){
        .snapshot = snapshot,
        .arena = snapshot->arena,
        .process = process,
        .generation = snapshot->generation,
        .now = timed ? snapshot->elapsed_s / snapshot->generation_s : snapshot->generation,
        .is_short_interval = snapshot->interval_s < GROWTH_GENERATION_S,
        .steps = steps,
    };
}

static inline double context_to_seconds(const struct analysis_context *context, double generations) {
    return generations * context->snapshot->generation_s;
}

/* Converts rate from bytes per generation to the unit of site.growth. */
static inline double context_convert_rate(const struct analysis_context *context, double rate) {
    return context->snapshot->generation_s > 0 ? rate / context->snapshot->generation_s : rate;
}

static inline struct classification classification_make(enum verdict verdict, const struct evidence *evidence,
                                                        double rate) {
    return (struct classification){.verdict = verdict, .evidence = evidence, .rate = rate};
}

/* verdict.c: classification from a site's own blocks. */

/* Adds the site's state in this snapshot to trend. */
void verdict_update_trend(const struct analysis_context *context, const struct site *site,
                          struct site_trend *trend);
/* Each returns true and sets *result, with its run, if it detects growth. The first needs no history. */
bool verdict_test_survivors(const struct analysis_context *context, const struct site *site,
                            struct classification *result);
bool verdict_test_floor(const struct analysis_context *context, const struct site *site,
                        const struct series *series, struct classification *result);
/* For traced sites with live totals. Returns bounded only after min_observation generations. */
struct classification verdict_classify_site(const struct analysis_context *context, const struct site *site,
                                            const struct site_trend *trend, double min_observation);
/* For the sites of a heap dump, which has no history. */
struct classification verdict_classify_dump_site(const struct analysis_context *context,
                                                 const struct site *site);
/* Returns an unknown classification, and sets reason->wait_s from wait generations. */
struct classification verdict_make_pending(const struct analysis_context *context, struct evidence *reason,
                                           double wait, double rate);
/* Returns an unknown classification for a site that has been observed only from time since. */
struct classification verdict_make_too_early(const struct analysis_context *context, double since,
                                             double min_observation, double rate);
/* Returns the live bytes that were allocated in the interval [from, to]. */
double verdict_sum_cohort_bytes(const struct site *site, double from, double to);

/* shares.c: each thread's share of a site's growth. */

void shares_save_checkpoint(const struct analysis_context *context, const struct site *site,
                            struct site_trend *trend);
/* Divides in proportion to each thread's gain since checkpoint, or to its bytes if that is nullptr. */
void shares_divide_growth(struct site *site, const struct share_checkpoint *checkpoint);

/* growth_duration.c: whether growth has lasted long enough. Spans are in generations. */

double duration_get_min_observation(const struct analysis_context *context);
double duration_get_min_run(const struct analysis_context *context, const struct run *run, bool scanned);
bool duration_is_turnover(const struct analysis_context *context);
/* Takes a growing result. Returns it, or an unknown one that states the remaining wait. */
struct classification duration_confirm_growth(const struct analysis_context *context, const struct site *site,
                                              struct classification result);

/* resident.c: process-level analysis. */

/* Call after updating the site trends and before classifying the sites. */
void resident_update_trend(struct analysis_context *context);
/* For vm and faults sites, whose releases are not traced. */
struct classification resident_classify_site(const struct analysis_context *context, const struct site *site,
                                             const struct site_trend *trend);
/* Call after classifying the sites. Sets the process's growth rates and warnings. */
void resident_finalize_process(const struct analysis_context *context);
