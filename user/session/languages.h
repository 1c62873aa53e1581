/* A target's language runtime: its frames, and the redirection that makes its allocator traceable. */
#pragma once

#include "session/context.h"
#include "session/target.h"

/* Call after each inspection, before the allocators are instrumented. */
void languages_attach(struct context *context, struct target *target, const struct inspection *inspection);
/* Call before detaching from a running target or from its heap. */
void languages_detach(struct context *context, struct target *target);
