/* Scope-based resource cleanup. Every destructor in the project accepts nullptr. */
#pragma once

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* scoped(arena_free) struct arena *a = ...; needs DEFINE_SCOPED(struct arena *, arena_free). */
#define scoped(destructor) __attribute__((cleanup(destructor##_scoped)))
#define DEFINE_SCOPED(type, destructor)                                                                      \
    static inline void destructor##_scoped(type *slot) { /* NOLINT(bugprone-macro-parentheses) */            \
        if (*slot)                                                                                           \
            (void)destructor(*slot);                                                                         \
    }

/* Transfers ownership: evaluates to pointer and sets the scoped variable to nullptr. */
#define take_ptr(pointer)                                                                                    \
    ({                                                                                                       \
        typeof(pointer) taken_ = (pointer);                                                                  \
        (pointer) = nullptr;                                                                                 \
        taken_;                                                                                              \
    })

static inline int take_fd(int *fd) {
    int taken = *fd;
    *fd = -1;
    return taken;
}

static inline void free_scoped(void *slot) {
    free(*(void **)slot);
}

static inline void close_scoped(const int *fd) {
    if (*fd >= 0)
        (void)close(*fd);
}

DEFINE_SCOPED(FILE *, fclose)
DEFINE_SCOPED(DIR *, closedir)

#define auto_free scoped(free)
#define auto_close scoped(close)
#define auto_fclose scoped(fclose)
#define auto_closedir scoped(closedir)
