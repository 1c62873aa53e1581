/* Formats a code's parameters into its text. */
#pragma once

#include "model/parameters.h"

/*
 * Returns template, allocated in arena, with each placeholder replaced. N is the index of a parameter.
 *   {N}                            a string, or a number rounded to an integer
 *   {N:size} {N:time} {N:count}    bytes, seconds or a count, as base/units.h formats them
 *   {N:hex} {N:decimal}            an address; a number with its fraction
 *   {N:s}                          "s", unless the number is 1
 */
const char *template_format(struct arena *arena, const char *template, const struct parameters *parameters);
