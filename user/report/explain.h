/* Writes an explanation in each output format. The caller checks file for errors. */
#pragma once

#include <stdio.h>

#include "model/explanation.h"

void explanation_write_text(FILE *file, const struct explanation *explanation, bool colour);
void explanation_write_json(FILE *file, const struct explanation *explanation);
void explanation_write_html(FILE *file, const struct explanation *explanation);

/* Text shared by the text and HTML formats. */
NEVER_NULL const char *explanation_format_title(const struct explanation *explanation, struct arena *arena);
/* Returns additional details about part, or "". */
NEVER_NULL const char *explanation_format_part_note(const struct explanation *explanation,
                                                    enum memory_part part, struct arena *arena);
NEVER_NULL const char *explanation_describe_lost(const struct explanation *explanation, struct arena *arena);
NEVER_NULL const char *holder_describe_sharing(const struct holder *holder, struct arena *arena);
NEVER_NULL const char *block_type_describe(const struct block_type *type, struct arena *arena);
