/*
 * Chooses the position of the hook's jump in an x86-64 function, and relocates the displaced instructions.
 *
 * The jump goes after the first instruction if that instruction can be undone. Other tracers probe the first
 * instruction, and the kernel reads it from the file: a probe placed on our jump would resume in the middle
 * of the jump.
 */
#pragma once

#include "arch/patch.h"
#include "arch/x86_64/emit.h"

constexpr int JUMP_OPCODE = 0xe9;

/*
 * Emits the relocated prologue from offset onward, then a jump to the rest of the function. Sets relocated[N]
 * to the new address of the instruction at offset N.
 */
void prologue_relocate(const struct prologue *prologue, uint64_t entry, size_t offset, struct emitter *code,
                       uint64_t relocated[PROLOGUE_MAX_BYTES]);
