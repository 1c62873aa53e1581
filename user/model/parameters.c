#include "model/parameters.h"

#include "base/text.h"

struct parameters parameters_copy(struct arena *arena, struct parameters parameters) {
    for (int i = 0; i < MAX_PARAMETERS; i++)
        parameters.items[i].text = text_escape_copy(arena, parameters.items[i].text);
    return parameters;
}
