#include "model/warning.h"

#include <string.h>

const char *const warning_codes[] = {
#define WARNING_ROW(id, code, ...) [WARNING_##id] = #code,
#include "model/warnings.def"
};

static const char **get_string(struct warning *warning, int index) {
    struct parameters *parameters =
        index < MAX_PARAMETERS ? &warning->parameters : &warning->remedy.parameters;
    return &parameters->items[index % MAX_PARAMETERS].text;
}

struct warning *warning_duplicate(struct warning warning) {
    size_t size = sizeof(warning);
    for (int i = 0; i < 2 * MAX_PARAMETERS; i++)
        size += strlen(*get_string(&warning, i) ?: "") + 1;
    struct warning *copy = mem_alloc(1, size);
    *copy = warning;
    char *next = (char *)(copy + 1);
    for (int i = 0; i < 2 * MAX_PARAMETERS; i++)
        if (*get_string(copy, i)) {
            *get_string(copy, i) = next;
            next = stpcpy(next, *get_string(&warning, i)) + 1;
        }
    return copy;
}

bool warning_equals(const struct warning *a, const struct warning *b) {
    for (int i = 0; i < MAX_PARAMETERS; i++) {
        struct parameter left = a->parameters.items[i];
        struct parameter right = b->parameters.items[i];
        if (left.number != right.number || strcmp(left.text ?: "", right.text ?: "") != 0)
            return false;
    }
    return a->id == b->id;
}

void warnings_add(struct warnings *warnings, struct arena *arena, struct warning warning) {
    if (!warning.code)
        return;
    warning.code = arena_strdup(arena, warning.code);
    warning.parameters = parameters_copy(arena, warning.parameters);
    warning.remedy.parameters = parameters_copy(arena, warning.remedy.parameters);
    /* Always allocates a new array, because the old one may belong to a parent snapshot. */
    struct warning *items = arena_array(arena, struct warning, warnings->count + 1);
    for (size_t i = 0; i < warnings->count; i++)
        items[i] = warnings->items[i];
    items[warnings->count++] = warning;
    warnings->items = items;
}

struct warning *warnings_find(const struct warnings *warnings, const char *code) {
    for (size_t i = 0; i < warnings->count; i++)
        if (strcmp(warnings->items[i].code, code) == 0)
            return &warnings->items[i];
    return nullptr;
}
