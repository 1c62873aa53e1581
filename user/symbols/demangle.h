/* Symbol demangling. */
#pragma once

#include "base/arena.h"

/*
 * Demangles C++ and Rust, and strips compiler clone suffixes (".cold", ".constprop.0"). The result is
 * printable, and at most TEXT_MAX_NAME bytes. Returns nullptr if symbol is nullptr.
 */
const char *demangle_symbol(struct arena *arena, const char *symbol);
