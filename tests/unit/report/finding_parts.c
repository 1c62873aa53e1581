#include "report/finding_parts.h"

#include <criterion/criterion.h>

#include "analysis/findings.h"
#include "support/snapshot_builder.h"

Test(finding_parts, folded_library_stack_includes_the_application_frame) {
    struct snapshot *snapshot = builder_new_snapshot(20);
    (void)builder_add_process(snapshot, 100, "server", 1);
    struct site *site = builder_add_site(snapshot, "main|send|f|e|d|c|b|a|malloc");
    for (size_t i = 1; i <= 6; i++)
        ((struct frame *)site->stack.frames[i])->module = "/usr/lib/libz.so.1";
    (void)builder_add_blocks(snapshot, site, 100, KIB, 1);
    findings_add(snapshot);
    cr_assert_eq(site->finding.culprit, 1);
    folded_stack stack = finding_fold_frames(snapshot->findings, 4);
    cr_assert_eq(stack.count, 4);
    cr_expect_str_eq(site->stack.frames[stack.items[2].index]->function, "b");
    cr_expect_str_eq(site->stack.frames[stack.items[3].index]->function, "send");
    cr_expect_eq(stack.items[3].folded, 4);
    free(stack.items);
    snapshot_unref(snapshot);
}
