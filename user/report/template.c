#include "report/template.h"

#include <assert.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"

/* unit points after the placeholder's index. */
static const char *format_parameter(struct arena *arena, struct parameter parameter, const char *unit) {
    if (parameter.text)
        return parameter.text;
    if (text_starts_with(unit, ":size}"))
        return arena_strdup(arena, units_format_size(parameter.number).text);
    if (text_starts_with(unit, ":time}"))
        return arena_strdup(arena, units_format_time(parameter.number).text);
    if (text_starts_with(unit, ":count}"))
        return arena_strdup(arena, units_format_count((uint64_t)parameter.number).text);
    if (text_starts_with(unit, ":hex}"))
        return arena_printf(arena, "%#lx", (uint64_t)parameter.number);
    if (text_starts_with(unit, ":decimal}"))
        return arena_printf(arena, "%g", parameter.number);
    if (text_starts_with(unit, ":s}"))
        return parameter.number == 1 ? "" : "s";
    assert(*unit == '}');
    return arena_printf(arena, "%.0f", parameter.number);
}

const char *template_format(struct arena *arena, const char *template, const struct parameters *parameters) {
    const char *text = "";
    for (const char *open; (open = strchr(template, '{')); template = strchr(open, '}') + 1) {
        int index = open[1] - '0';
        assert(index >= 0 && index < MAX_PARAMETERS);
        text = arena_printf(arena, "%s%.*s%s", text, (int)(open - template), template,
                            format_parameter(arena, parameters->items[index], open + 2));
    }
    return arena_printf(arena, "%s%s", text, template);
}
