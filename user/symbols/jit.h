/* Symbolizes one process's code outside any module, using the process's perf map. */
#pragma once

#include "model/snapshot.h"
#include "symbols/root.h"

enum frame_pointers {
    FRAME_POINTERS_UNCHECKED,
    FRAME_POINTERS_KEPT,
    FRAME_POINTERS_OMITTED,
    FRAME_POINTERS_UNKNOWN
};

/* What symbolization needs to know about a runtime. */
struct language_traits {
    enum language language;
    enum frame_pointers (*read_frame_pointers)(pid_t pid); /* nullptr if compiled code always has them */
};

struct jit;

/* Call while the process exists: records its root, inner PID and uid, to find and verify the map. */
NEVER_NULL struct jit *jit_new(struct roots *roots, pid_t pid);
void jit_free(struct jit *jit);

/*
 * For each report: call jit_request_location() for every raw address in the process's stacks, jit_update()
 * once, which also adds warnings to process, then jit_get_frame(). The frames are shared and allocated in
 * arena.
 */
void jit_request_location(struct jit *jit, uint64_t location);
void jit_update(struct jit *jit, struct language_traits traits, struct process *process, struct arena *arena);
const struct frame *jit_get_frame(const struct jit *jit, uint64_t location);
/* Whether the runtime is known to omit frame pointers, so that unwinding may skip frames. */
bool jit_omits_frame_pointers(const struct jit *jit);
