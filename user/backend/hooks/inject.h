/*
 * Injects system calls into a thread of a paused process. The thread's state is restored afterwards; if the
 * tracer is killed first, the stub restores it (see arch/thread.h).
 */
#pragma once

#include "backend/hooks/threads.h"
#include "base/cleanup.h"
#include "proc/seccomp.h"

struct injector;

/* Selects a thread without modifying it. Returns -EAGAIN if no thread is currently usable. */
[[nodiscard]] int injector_new(const struct maps *maps, int memory, const struct paused_threads *threads,
                               struct injector **injector, struct error *error);
/* Restores the thread. On failure the stub must restore it, so the caller must change nothing else. */
[[nodiscard]] int injector_finish(struct injector *injector, struct error *error);
void injector_free(struct injector *injector);
DEFINE_SCOPED(struct injector *, injector_free)

/* Returns -EPERM unless the thread's seccomp filters provably allow `call`. Every injection checks this. */
[[nodiscard]] int injector_check_call(const struct injector *injector, const struct system_call *call,
                                      struct error *error);
/* Returns the system call's result, or a negative errno. */
long injector_run_call(struct injector *injector, const struct system_call *call, struct error *error);

/* A memfd to map into the target. */
struct memory_file {
    const char *name;
    const void *bytes; /* code; or nullptr for zero-filled memory shared with the tracer */
    size_t size;
    struct address_range range; /* may be longer than the file */
    bool replaces;              /* otherwise `range` must be unmapped */
};

[[nodiscard]] int injector_check_file(const struct injector *injector, const struct memory_file *file,
                                      struct error *error);
/* Returns the tracer's descriptor of the size-sealed file. The target's descriptor is closed. */
[[nodiscard]] int injector_map_file(struct injector *injector, const struct memory_file *file,
                                    struct error *error);
