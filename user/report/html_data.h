/* The data that the page's script reads. html/trace.js declares its shape. */
#pragma once

#include <stdio.h>

#include "model/view.h"
#include "report/html_history.h"

/*
 * Writes JSON without '<', so that no name can close the script element. snapshot must be the last one added
 * to history.
 */
void html_data_write(FILE *file, const struct snapshot *snapshot, struct view view,
                     const struct html_history *history);
