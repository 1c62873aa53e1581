#include "report/evidence_text.h"

#include <math.h>

#include "base/units.h"
#include "report/template.h"
#include "report/warning_text.h"

static const char *const templates[] = {
#define EVIDENCE_ROW(code, text) [EVIDENCE_##code] = (text),
#include "model/evidence.def"
};

const char *evidence_format(struct arena *arena, const struct evidence *evidence) {
    const char *text = nullptr;
    for (; evidence; evidence = evidence->previous) {
        const char *clause = template_format(arena, templates[evidence->code], &evidence->parameters);
        if (evidence->remedy)
            clause =
                arena_printf(arena, "%s; %s", clause,
                             remedy_format(arena, &(struct remedy){evidence->remedy, evidence->parameters}));
        if (isinf(evidence->wait_s))
            clause = arena_printf(arena, "%s; the process has ended", clause);
        else if (evidence->wait_s > 0)
            clause =
                arena_printf(arena, "%s; wait %s more", clause, units_format_time(evidence->wait_s).text);
        text = text ? arena_printf(arena, "%s; %s", clause, text) : clause;
    }
    return text;
}
