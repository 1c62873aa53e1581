/* The text of the evidence for a verdict. */
#pragma once

#include "model/evidence.h"

/* Returns one line, allocated in arena; nullptr if evidence is nullptr. */
const char *evidence_format(struct arena *arena, const struct evidence *evidence);
