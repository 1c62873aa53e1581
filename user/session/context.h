/* The components of one trace, created and destroyed in dependency order. */
#pragma once

#include "backend/backend.h"
#include "session/session.h"

struct context;

[[nodiscard]] int context_new(const struct session_options *options, struct context **context,
                              struct error *error);
void context_free(struct context *context);
DEFINE_SCOPED(struct context *, context_free)

const struct backend *context_get_backend(const struct context *context);
/* Calls inspect_process() with the context's modules and plans. */
[[nodiscard]] int context_inspect_process(const struct context *context, pid_t pid,
                                          struct inspection *inspection, struct error *error);
