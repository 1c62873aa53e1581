/* Decides what a report concludes, and which step it suggests next. */
#pragma once

#include "model/finding.h"

/* snapshot must have its final findings and warnings. The result points into it. */
struct diagnosis diagnosis_make(const struct snapshot *snapshot);
