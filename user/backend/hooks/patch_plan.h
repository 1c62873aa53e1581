/* Plans the hook patch for each function of an allocator file. Depends only on the file, not a process. */
#pragma once

#include "arch/patch.h"
#include "backend/plan.h"
#include "base/cleanup.h"

/* Returns -ENOTSUP unless every function can be hooked. */
[[nodiscard]] int patch_plan_new(const struct plan *plan, struct patch_plan **patch_plan,
                                 struct error *error);
void patch_plan_free(struct patch_plan *patch_plan);
DEFINE_SCOPED(struct patch_plan *, patch_plan_free)
