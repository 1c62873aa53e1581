#include "cli/leak_check.h"

#include <string.h>

#include "base/log.h"
#include "base/units.h"
#include "model/sampling_error.h"
#include "report/conclusion.h"

/* Whether the traced processes have different names, as under a build or a test driver. */
static bool has_multiple_programs(const struct snapshot *final) {
    for (size_t i = 1; i < final->process_count; i++)
        if (strcmp(final->processes[i].comm, final->processes[0].comm) != 0)
            return true;
    return false;
}

static void warn_if_sampled(const struct snapshot *final) {
    uint64_t limit_bytes = snapshot_get_detection_limit(final);
    if (limit_bytes)
        log_warning("--fail-on-leak found no leak, but sampling can miss a leak smaller than about %s; for "
                    "an exact trace, use --patch always --sample 0",
                    units_format_size((double)limit_bytes).text);
}

/*
 * Whether every process in which a growing finding grows was scanned at a voluntary end. Such growth depends
 * only on how long the process ran, since a program need not free its memory before it ends. The scan
 * classifies only heap blocks, so other memory is not known to be reachable unless a collector manages it.
 */
static bool is_reachable_until_end(const struct finding *finding) {
    if (finding->kind != KIND_HEAP && !finding->collected_heap)
        return false;
    for (size_t i = 0; i < finding->member_count; i++) {
        const struct member *member = &finding->members[i];
        if (site_is_leaking(member->site) && !member->process->has_ended_voluntarily)
            return false;
    }
    return true;
}

int leak_check_get_status(const struct snapshot *final, bool fully_checked, const struct options *options,
                          struct error *error) {
    const char *only_hint = !options->only && options->session.targets.follow && has_multiple_programs(final)
                                ? "; --only NAME restricts the check to the named programs"
                                : "";
    const char *option = options->fail_on_growth ? "--fail-on-growth" : "--fail-on-leak";
    struct verdict_counts failing = {0};
    size_t passed_count = 0;
    for (size_t i = 0, count = findings_count_leaking(final); i < count; i++) {
        const struct finding *finding = &final->findings[i];
        if (finding->verdict == VERDICT_LEAK)
            failing.leaks++;
        else if (options->fail_on_growth || !is_reachable_until_end(finding))
            failing.growing++;
        else
            passed_count++;
    }
    if (failing.leaks || failing.growing) {
        scoped(arena_free) struct arena *arena = arena_new();
        error_format(error,
                     "%s found; --view leaks lists only those, and --suppress FILE suppresses known leaks%s",
                     conclusion_format_counts(arena, failing), only_hint);
        return STATUS_LEAK;
    }
    if (!fully_checked) {
        error_format(error,
                     "%s cannot pass, because part of the run was not traced or not scanned; see "
                     "the report's warnings%s",
                     option, only_hint);
        return STATUS_FAILED;
    }
    if (passed_count)
        log_warning("--fail-on-leak passed, although %zu %s growing: the scan at exit found no unreachable "
                    "block; use --fail-on-growth to fail on reachable growth too",
                    passed_count, passed_count == 1 ? "finding kept" : "findings kept");
    warn_if_sampled(final);
    return STATUS_OK;
}
