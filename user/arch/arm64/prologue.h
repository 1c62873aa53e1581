#pragma once

#include "arch/arm64/emit.h"
#include "arch/patch.h"

/* Emits code that undoes the non-idempotent effects of the instruction before the jump. */
void prologue_undo(const struct prologue *prologue, struct emitter *code);
/* Emits code that runs the function from entry as if it were unpatched. */
void prologue_relocate(const struct prologue *prologue, uint64_t entry, struct emitter *code);
