/* Kernel bugs that make probes unsafe, and that cannot be detected by testing. */
#pragma once

#include <sys/types.h>

#include "backend/inspect.h"

/*
 * Whether this kernel can panic when a probed thread exits while a profiler samples its stack. `release` and
 * `version` are from uname(). A distribution may have backported the fix.
 */
bool kernel_version_has_profiler_race(const char *release, const char *version);
/*
 * Returns the warning for that bug, or nullptr if unaffected. Also reports whether a BPF profiler is loaded.
 */
const char *kernel_get_profiler_warning(bool *is_profiler_loaded);

/* Fails, with a suggested fix, if probes on the process's allocators would corrupt its shadow stack. */
[[nodiscard]] int kernel_check_shadow_stack(const struct inspection *inspection, struct error *error);
