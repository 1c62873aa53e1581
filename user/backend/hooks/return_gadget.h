/* Finds existing code that the hook can use as a return address; see struct gadget_frame. */
#pragma once

#include "arch/patch.h"

/*
 * The ELF virtual address of a `ret` whose file's unwind tables describe the byte before it as a frame of 16
 * bytes, with no saved register and no exception handler. -ENOENT if the file has none.
 */
[[nodiscard]] int return_gadget_find(int fd, uint64_t *address, struct gadget_shape *shape);
