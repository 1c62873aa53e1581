/* The output formats. Each is one file that defines `const struct format format_NAME`. */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "model/view.h"

struct format {
    const char *name;
    const char *extensions[4]; /* with the dot; nullptr after the last */
    bool is_single_report;     /* a file holds one report; otherwise reports are appended */
    bool binary;               /* never sent to a terminal */
    bool lists_freed;          /* also lists sites with no live blocks (see struct selection) */
    bool switches_views;       /* always receives the live view's sites; write() gets the requested view */
    size_t default_top;        /* 0 for all */

    /* Optional: per-output state kept between reports. Without these callbacks the state is nullptr. */
    void *(*state_new)(void);
    void (*state_free)(void *state);
    /* Optional. Called for every selected report in order, including those that are never written. */
    void (*observe_report)(void *state, struct snapshot *selected);
    /* Writes the report that was observed last. The caller flushes, and checks the stream for errors. */
    int (*write)(FILE *file, const struct snapshot *selected, struct view view, void *state);
    /* Optional: replaces write() for a terminal, unless NO_COLOR is set. */
    int (*write_in_colour)(FILE *file, const struct snapshot *selected, struct view view, void *state);
};

/* The single list of formats. */
#define EACH_FORMAT(X) X(text) X(json) X(csv) X(folded) X(pprof) X(html)

#define DECLARE_FORMAT(name) extern const struct format format_##name;
EACH_FORMAT(DECLARE_FORMAT)
#undef DECLARE_FORMAT

/* nullptr-terminated. */
extern const struct format *const formats[];

/* Both are case-insensitive, and return nullptr if no format matches. */
const struct format *format_find_by_name(const char *name);
const struct format *format_find_by_extension(const char *path);
/* Chooses by extension, defaulting to text. Returns -EINVAL for unsupported extensions such as .svg. */
[[nodiscard]] int format_choose_for_path(const char *path, const struct format **format, struct error *error);
