/* The text of warnings and remedies. */
#pragma once

#include "model/warning.h"

/* Returns the text, in arena; nullptr for REMEDY_NONE. */
const char *remedy_format(struct arena *arena, const struct remedy *remedy);
/* Returns the remedy that was chosen at run time and then that of the row, in arena; nullptr if neither
 * exists. */
const char *warning_format_remedy(struct arena *arena, const struct warning *warning);
/* Returns "cause; remedy", or only the cause. The caller frees it. */
NEVER_NULL char *warning_format(const struct warning *warning);
