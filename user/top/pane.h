/* The scrolling text of the live view: the selected row's stack, the messages, or the help. */
#pragma once

#include "top/top.h"

/* Draws height lines at row y, starting at top->first_line, which is clamped to the content. */
void top_pane_draw(struct top *top, int y, int height);
