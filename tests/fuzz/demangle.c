#include "symbols/demangle.h"

#include <string.h>

#include "base/text.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    scoped(arena_free) struct arena *arena = arena_new();
    const char *name = demangle_symbol(arena, arena_printf(arena, "%.*s", (int)size, (const char *)data));
    if (strlen(name) > TEXT_MAX_NAME || strchr(name, '\x1b'))
        abort();
    return 0;
}
