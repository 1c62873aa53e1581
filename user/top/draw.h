#pragma once

#include "top/top.h"

/* Draws the whole view on the current ncurses screen, at any size. Call top_init_colours() first. */
void top_draw_screen(struct top *top);
