#include "backend/kernel_bugs.h"

#include <criterion/criterion.h>

Test(kernel_faults, detects_profiler_race_by_upstream_version) {
    cr_expect(kernel_version_has_profiler_race("6.6.58-talos", "#1 SMP"));
    cr_expect(kernel_version_has_profiler_race("6.12.18", "#1 SMP"));
    cr_expect(kernel_version_has_profiler_race("6.1.0-31-amd64",
                                               "#1 SMP PREEMPT_DYNAMIC Debian 6.1.128-1 (2025-02-07)"));
    cr_expect_not(
        kernel_version_has_profiler_race("6.1.0-33-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.133-1"));
    cr_expect_not(kernel_version_has_profiler_race("6.12.19", "#1 SMP"));
    cr_expect_not(kernel_version_has_profiler_race("5.15.0-130-generic", "#140-Ubuntu SMP"));
    cr_expect_not(kernel_version_has_profiler_race("7.3", ""));
    cr_expect_not(kernel_version_has_profiler_race("", "Debian "));
}
