#include "report/warning_text.h"

#include "report/template.h"

static const struct {
    const char *cause, *remedy;
} warning_templates[] = {
    [WARNING_RECORDED] = {"{0}", nullptr},
#define WARNING_ROW(id, code, cause, remedy) [WARNING_##id] = {cause, remedy},
#include "model/warnings.def"
};

static const char *const remedy_templates[] = {
#define REMEDY_ROW(id, text) [REMEDY_##id] = (text),
#include "model/warnings.def"
};

const char *remedy_format(struct arena *arena, const struct remedy *remedy) {
    return remedy->id ? template_format(arena, remedy_templates[remedy->id], &remedy->parameters) : nullptr;
}

const char *warning_format_remedy(struct arena *arena, const struct warning *warning) {
    const char *chosen = remedy_format(arena, &warning->remedy);
    const char *fixed = warning_templates[warning->id].remedy;

    fixed = fixed ? template_format(arena, fixed, &warning->parameters) : nullptr;
    return chosen && fixed ? arena_printf(arena, "%s; %s", chosen, fixed) : chosen ?: fixed;
}

char *warning_format(const struct warning *warning) {
    scoped(arena_free) struct arena *arena = arena_new();
    const char *cause = template_format(arena, warning_templates[warning->id].cause, &warning->parameters);
    const char *remedy = warning_format_remedy(arena, warning);
    return remedy ? mem_printf("%s; %s", cause, remedy) : mem_strdup(cause);
}
