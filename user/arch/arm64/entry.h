/* Definitions shared by entry.S and the trampolines. */
#pragma once

#include "arch/injected.h"

/* Entry points, as offsets from hook_enter. Each takes an address in x17. */
#define ENTER_SLOW_PATH 0 /* a struct hooked_function */
#define ENTER_MARKING 4   /* code to call with a tail call marker */
#define ENTER_RETURNING 8

/*
 * The stack is laid out as if the call had pushed its return address. While a wrapped function runs, the
 * stack pointer is this far below the caller's, one word under the struct wrap_frame.
 */
#define WRAPPED_BYTES (WRAP_FRAME_BYTES + 16)
