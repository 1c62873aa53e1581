/*
 * Imports the heap dump that Ruby's ObjectSpace.dump_all writes, plain or gzipped, in one pass.
 *
 * The snapshot has one process, with pid 0, no threads and the allocator "ruby". Its generations are the
 * garbage collector's (generation_s is 0), so growth is in bytes per generation. A block is an object. A site
 * is a class (stack[0].function) at a source location (stack[1]: method, file and line); objects allocated
 * without allocation tracing have only the first frame. A dump has only live objects, so allocated equals
 * live.
 */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "model/snapshot.h"

/*
 * Sets a symbolized and classified snapshot, or returns -EMEDIUMTYPE if the file does not start like a dump.
 * Draws a progress bar on terminal, unless that is nullptr.
 */
[[nodiscard]] int ruby_read_dump(const char *path, FILE *terminal, struct snapshot **classified,
                                 struct error *error);
