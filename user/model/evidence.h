/* The reason for a verdict: a row of evidence.def with its parameters. report/evidence_text.h formats it. */
#pragma once

#include "model/warning.h"

enum evidence_code {
#define EVIDENCE_ROW(code, text) EVIDENCE_##code,
#include "model/evidence.def"
#undef EVIDENCE_ROW
};

/* Immutable once a site or a finding points to it. */
struct evidence {
    enum evidence_code code;
    struct parameters parameters;
    double wait_s; /* until a verdict is expected; 0 if none is pending, INFINITY if the process has ended */
    const struct evidence *previous; /* the evidence that this one qualifies; only for a finding */
    enum remedy_id remedy;           /* uses the same parameters */
};

/* The arguments after code are the parameters. Their strings must be printable, and outlive arena. */
#define EVIDENCE(arena, code, ...) EVIDENCE_APPEND(arena, nullptr, code, __VA_ARGS__)
#define EVIDENCE_APPEND(arena, previous, code, ...)                                                          \
    evidence_copy(arena, &(struct evidence){code, PARAMETERS(__VA_ARGS__), 0, previous, REMEDY_NONE})

static inline struct evidence *evidence_copy(struct arena *arena, const struct evidence *evidence) {
    return arena_copy(arena, evidence, 1, sizeof(*evidence));
}
