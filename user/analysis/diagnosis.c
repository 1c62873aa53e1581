#include "analysis/diagnosis.h"

#include <math.h>

#include "analysis/frames.h"
#include "base/text.h"
#include "model/sampling_error.h"

#define NOTICEABLE_BYTES (1.0 * MIB)
constexpr uint64_t LARGE_BYTES = 32 * MIB;

/* Returns the running process with the highest RSS growth above the noise threshold, or nullptr. */
static const struct process *find_fastest_growing(const struct snapshot *snapshot) {
    const struct process *fastest = nullptr;
    for (const struct process *process = snapshot->processes;
         process < snapshot->processes + snapshot->process_count; process++) {
        double gained = process->rss_growth *
                        (snapshot->elapsed_s - process->first_generation * snapshot->generation_s) / 2;
        bool grows = warnings_contain(&process->warnings, WARNING_RSS_UNEXPLAINED) ||
                     gained >= fmax(NOTICEABLE_BYTES, (double)process->rss_bytes / 50);
        if (process->state == STATE_RUNNING && grows &&
            (!fastest || process->rss_growth > fastest->rss_growth))
            fastest = process;
    }
    return fastest;
}

static const struct finding *find_likeliest_leak(const struct snapshot *snapshot) {
    for (const struct finding *finding = snapshot->findings;
         finding < snapshot->findings + snapshot->finding_count; finding++)
        if (finding->verdict == VERDICT_UNKNOWN && !finding->suppressed_by && !finding->scanned &&
            finding->growth > 0 &&
            finding->resident_bytes >= finding->members[0].process->anonymous_bytes / 100 &&
            !stack_creates_thread(finding_get_largest_site(finding)))
            return finding;
    return nullptr;
}

/* Returns the next step for a trace in which nothing grows. */
static struct remedy suggest_other_command(const struct snapshot *snapshot) {
    const struct process *largest = nullptr;
    bool may_scan = false;
    for (const struct process *process = snapshot->processes;
         process < snapshot->processes + snapshot->process_count; process++) {
        if (process->untraced_children && process->untraced_children_bytes >= process->anonymous_bytes / 2)
            return REMEDY(REMEDY_FOLLOW, process->untraced_children_bytes, process->pid);
        if (process->state == STATE_RUNNING &&
            (!largest || process->anonymous_bytes > largest->anonymous_bytes))
            largest = process;
    }
    if (largest && largest->anonymous_bytes >= 2 * largest->live.bytes + LARGE_BYTES)
        return REMEDY(REMEDY_EXPLAIN, largest->anonymous_bytes, largest->pid);
    for (size_t i = 0; i < snapshot->finding_count; i++) {
        const struct finding *finding = &snapshot->findings[i];
        const struct warnings *warnings = &finding->members[0].process->warnings;
        if (finding->scanned || warnings_contain(warnings, WARNING_SCAN_FAILED) ||
            warnings_contain(warnings, WARNING_SCAN_TIMEOUT))
            return REMEDY(REMEDY_NONE);
        may_scan |= finding->kind == KIND_HEAP && !finding->suppressed_by;
    }
    return REMEDY(may_scan && snapshot->final ? REMEDY_SCAN : REMEDY_NONE);
}

static bool has_coverage_warning(const struct warnings *warnings) {
    static const enum warning_id codes[] = {
        WARNING_BLOCK_LIMIT,    WARNING_CALLS_MISSED,    WARNING_CALLS_UNSEEN,
        WARNING_EVENTS_DROPPED, WARNING_HEAP_NOT_TRACED, WARNING_MEMORY_LIMIT,
        WARNING_NO_ALLOCATOR,   WARNING_OVER_BUDGET,     WARNING_PARTIAL_COVERAGE};
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (warnings_contain(warnings, codes[i]))
            return true;
    return false;
}

static struct remedy suggest_debug_symbols(const struct finding *finding) {
    const struct frame *culprit = finding->culprit;
    if (culprit && !culprit->file && culprit->module && !finding->collected_heap &&
        frame_get_info(nullptr, culprit).role == ROLE_OWN &&
        !warnings_contain(&finding->members[0].process->warnings, WARNING_DEBUGINFOD_PENDING))
        return REMEDY(REMEDY_DEBUG_SYMBOLS, text_basename(culprit->module));
    return REMEDY(REMEDY_NONE);
}

struct diagnosis diagnosis_make(const struct snapshot *snapshot) {
    if (findings_count_leaking(snapshot) && site_is_unsampled(finding_get_largest_site(snapshot->findings)))
        return (struct diagnosis){.next_step = REMEDY(REMEDY_EXACT_TRACE)};
    if (findings_count_leaking(snapshot))
        return (struct diagnosis){.next_step = suggest_debug_symbols(snapshot->findings)};
    if (snapshot->filtered_leaks)
        return (struct diagnosis){.next_step = REMEDY(REMEDY_REMOVE_FILTER)};
    if (snapshot->generation_s <= 0)
        return (struct diagnosis){0};

    struct diagnosis diagnosis = {.growing = find_fastest_growing(snapshot),
                                  .is_incomplete = has_coverage_warning(&snapshot->warnings),
                                  .detection_limit_bytes = snapshot_get_detection_limit(snapshot)};
    for (size_t i = 0; i < snapshot->process_count; i++) {
        diagnosis.is_incomplete |= has_coverage_warning(&snapshot->processes[i].warnings);
        diagnosis.is_sampled |= process_was_sampled(&snapshot->processes[i]);
    }
    if (diagnosis.growing)
        diagnosis.unexplained =
            warnings_find(&diagnosis.growing->warnings, warning_codes[WARNING_RSS_UNEXPLAINED]);
    if (diagnosis.unexplained)
        return diagnosis;
    const struct finding *suspect = diagnosis.suspect = find_likeliest_leak(snapshot);
    bool needs_time =
        suspect ? suspect->members[0].process->state == STATE_RUNNING : diagnosis.growing != nullptr;
    diagnosis.next_step = needs_time ? REMEDY(snapshot->final ? REMEDY_LONGER_TRACE : REMEDY_NONE)
                                     : suggest_other_command(snapshot);
    return diagnosis;
}
