/* Renders a snapshot as the CLI does: applies a selection and writes an output format. */
#pragma once

#include "report/output.h"

/* selection may be nullptr. */
const char *render_snapshot(const struct format *output_format, struct snapshot *snapshot,
                            const struct selection *selection);
