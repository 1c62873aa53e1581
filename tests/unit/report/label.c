#include "report/label.h"

#include <criterion/criterion.h>

#include "analysis/findings.h"
#include "support/snapshot_builder.h"

Test(label, site_label_uses_the_application_frame) {
    static const struct {
        const char *stack;
        size_t caller;
    } cases[] = {
        {"main|keep|malloc", 1},
        {"main|keep|std::vector<int>::push_back|operator new(unsigned long)|malloc", 3},
        {"main|app::keep|alloc::raw_vec::finish_grow|__rust_alloc|malloc", 3},
        {"std::thread::run|malloc", 1},
        {"main|reallocate_table|PyMem_RawCalloc|zmalloc_usable|malloc", 3},
        {"main|touch", 0},
        {"malloc", 0},
    };
    scoped(snapshot_unref) struct snapshot *snapshot = builder_new_snapshot(1);
    builder_add_process(snapshot, 7, "p", COUNT_OF(cases));
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        (void)builder_add_site(snapshot, cases[i].stack);
    findings_add(snapshot);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        cr_expect_eq(snapshot->processes->sites[i].finding.caller, cases[i].caller, "%s", cases[i].stack);
}
