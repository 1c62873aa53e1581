/* Warnings and remedies: a row of warnings.def with its parameters. report/warning_text.h formats them. */
#pragma once

#include "model/parameters.h"

enum warning_id {
    WARNING_RECORDED, /* has any code; parameter 0 is the cause's text */
#define WARNING_ROW(id, ...) WARNING_##id,
#include "model/warnings.def"
};

enum remedy_id {
    REMEDY_NONE,
#define REMEDY_ROW(id, ...) REMEDY_##id,
#include "model/warnings.def"
};

struct remedy {
    enum remedy_id id;
    struct parameters parameters;
};

struct warning {
    const char *code; /* nullptr means no warning */
    enum warning_id id;
    struct parameters parameters;
    struct remedy remedy; /* precedes the remedy in the warning's own row */
};

struct warnings {
    struct warning *items;
    size_t count;
};

/* Indexed by enum warning_id. */
extern const char *const warning_codes[];

/* The arguments after the id are the parameters. Their strings are borrowed. */
#define REMEDY(id, ...) ((struct remedy){id, PARAMETERS(__VA_ARGS__)})
#define WARNING(id, ...) WARNING_WITH(REMEDY(REMEDY_NONE), id, __VA_ARGS__)
#define WARNING_WITH(remedy, id, ...)                                                                        \
    ((struct warning){warning_codes[id], id, PARAMETERS(__VA_ARGS__), remedy})

/* Returns a copy that includes the parameters' strings, in one block for free(). */
NEVER_NULL struct warning *warning_duplicate(struct warning warning);
/* Compares the ids and the parameters, but not the remedies. */
bool warning_equals(const struct warning *a, const struct warning *b);

/* Appends warning, with printable copies of its strings in arena. Ignores a warning without a code. */
void warnings_add(struct warnings *warnings, struct arena *arena, struct warning warning);
/* Returns the first warning with this code, or nullptr. */
struct warning *warnings_find(const struct warnings *warnings, const char *code);

/* Matches every warning that has the same code as id. */
static inline bool warnings_contain(const struct warnings *warnings, enum warning_id id) {
    return warnings_find(warnings, warning_codes[id]);
}
