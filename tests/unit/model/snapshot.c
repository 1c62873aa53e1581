#include "model/snapshot.h"

#include <criterion/criterion.h>
#include <math.h>

Test(snapshot, holds_a_reference_to_its_parent) {
    struct snapshot *parent = snapshot_new(nullptr);
    const char *name = arena_strdup(parent->arena, "server");
    scoped(snapshot_unref) struct snapshot *child = snapshot_new(parent);
    snapshot_unref(parent);
    cr_expect_eq(atomic_load(&child->parent->references), 1);
    cr_expect_str_eq(name, "server");
}

Test(snapshot, adding_a_warning_to_a_copy_does_not_modify_the_original) {
    scoped(snapshot_unref) struct snapshot *parent = snapshot_new(nullptr);
    warnings_add(&parent->warnings, parent->arena, WARNING(WARNING_NO_SUCH_THREAD, "a\tb"));
    scoped(snapshot_unref) struct snapshot *child = snapshot_new(parent);
    child->warnings = parent->warnings;
    warnings_add(&child->warnings, child->arena, WARNING(WARNING_HUGE_PAGES));

    cr_expect(warnings_contain(&child->warnings, WARNING_NO_SUCH_THREAD) &&
              warnings_contain(&child->warnings, WARNING_HUGE_PAGES));
    cr_expect_not(warnings_contain(&parent->warnings, WARNING_HUGE_PAGES));
    cr_expect_str_eq(child->warnings.items[0].parameters.items[0].text, "a\\x09b");
}

Test(snapshot, unmeasured_fields_have_sentinel_values) {
    cr_expect(isnan(site_make_empty().analysis.growth) && isnan(site_make_empty().usage.oldest_s));
    cr_expect(isnan(process_make_empty().overhead_percent) && isnan(process_make_empty().scan_pause_s));
    cr_expect_eq(process_make_empty().available_bytes, UINT64_MAX);
}

Test(snapshot, only_unsuppressed_growth_and_leaks_are_leaking) {
    cr_expect(site_is_leaking(&(struct site){.analysis.verdict = VERDICT_LEAK}));
    cr_expect(site_is_leaking(&(struct site){.analysis.verdict = VERDICT_GROWING}));
    cr_expect_not(site_is_leaking(&(struct site){.analysis.verdict = VERDICT_BOUNDED}));
    cr_expect_not(site_is_leaking(&(struct site){.analysis.verdict = VERDICT_UNKNOWN}));
    cr_expect_not(
        site_is_leaking(&(struct site){.analysis.verdict = VERDICT_LEAK, .analysis.suppressed_by = "known"}));
}

Test(snapshot, enum_names_match_the_public_interface) {
    cr_expect_str_eq(site_kind_names[KIND_MMAP], "mmap");
    cr_expect_str_eq(site_kind_names[KIND_FAULTS], "faults");
    cr_expect_str_eq(verdict_names[VERDICT_BOUNDED], "bounded");
    cr_expect_str_eq(verdict_names[VERDICT_LEAK], "leak");
    cr_expect_str_eq(process_state_names[STATE_EXECED], "execed");
    cr_expect_str_eq(trace_mode_names[MODE_FAST], "fast");
}
