/* One root cause: the sites, in one or several processes, that a single code change would fix. */
#pragma once

#include "model/snapshot.h"

struct member {
    const struct process *process;
    const struct site *site;
};

struct finding {
    uint64_t id; /* stable across reports, runs and recompilation */
    enum site_kind kind;
    enum verdict verdict;
    const struct evidence *evidence;
    const char *suppressed_by;
    const struct frame *culprit; /* the frame responsible for the allocation; nullptr only without a stack */
    /* The frame that stores it in a growing container; nullptr if none or the culprit. */
    const struct frame *keeper;
    const char *collected_heap; /* the garbage-collected heap ("JVM", "V8", "Go", "Ruby"), or nullptr */

    struct allocation_totals live, allocated;
    double live_error_bytes;
    uint64_t resident_bytes; /* the ranking key: the sum of site_get_retained_bytes() */
    double growth;           /* in the unit of site_analysis.growth */
    bool scanned;
    struct allocation_totals unreachable;
    struct path held_by;

    uint64_t thread_count; /* threads whose stack mappings it consists of; otherwise 0 */
    double thread_growth;  /* of thread_count, per second */

    /* The relevant frames of the largest site, as ascending indexes into its stack. Includes the culprit. */
    size_t *frames;
    size_t frame_count;
    size_t program_frame; /* the first named frame from the culprit outside installed libraries, or 0 */

    struct member *members; /* at least one; largest first, whose stack represents the finding */
    size_t member_count;
};

static inline bool finding_is_leaking(const struct finding *finding) {
    return finding->verdict >= VERDICT_GROWING && !finding->suppressed_by;
}

static inline const struct site *finding_get_largest_site(const struct finding *finding) {
    return finding->members[0].site;
}

/* Returns growth scaled to resident_bytes, so only the resident fraction of a mapping counts. */
static inline double finding_get_resident_growth(const struct finding *finding) {
    return finding->live.bytes
               ? finding->growth * (double)finding->resident_bytes / (double)finding->live.bytes
               : finding->growth;
}

/* Counts the listed findings that are leaking. They precede all others. */
static inline size_t findings_count_leaking(const struct snapshot *snapshot) {
    size_t count = 0;
    while (count < snapshot->finding_count && finding_is_leaking(&snapshot->findings[count]))
        count++;
    return count;
}

struct verdict_counts {
    size_t leaks, growing;
};

/* Counts the unsuppressed findings with each of the two verdicts, listed or not. */
static inline struct verdict_counts findings_count_verdicts(const struct snapshot *snapshot) {
    struct verdict_counts counts = {snapshot->unlisted_leaks - snapshot->unlisted_growing,
                                    snapshot->unlisted_growing};
    for (size_t i = 0, count = findings_count_leaking(snapshot); i < count; i++)
        ++*(snapshot->findings[i].verdict == VERDICT_LEAK ? &counts.leaks : &counts.growing);
    return counts;
}
