#include "model/explanation.h"

#include <math.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"

const char *const memory_part_names[PART_COUNT] = {"heap_used", "heap_free", "heap_overhead", "runtime_heap",
                                                   "stacks",    "anonymous", "shared",        "files"};
const char *const memory_part_labels[PART_COUNT] = {"heap in use",   "free heap", "allocator overhead",
                                                    "runtime heap",  "stacks",    "other anonymous",
                                                    "shared memory", "files"};

struct explanation *explanation_new(void) {
    struct arena *arena = arena_new();
    struct explanation *explanation = arena_array(arena, struct explanation, 1);
    *explanation = (struct explanation){.arena = arena, .pause_s = NAN};
    return explanation;
}

void explanation_free(struct explanation *explanation) {
    if (explanation)
        arena_free(explanation->arena);
}

struct allocation_totals explanation_sum_lost(const struct explanation *explanation) {
    struct allocation_totals sum = {0};
    for (size_t i = 0; i < LOSS_KIND_COUNT; i++)
        allocation_totals_add(&sum, explanation->lost[i]);
    return sum;
}

const char *name_abbreviate(struct arena *arena, const char *name) {
    constexpr int MAX_NAME_LENGTH = 72;
    char start[MAX_NAME_LENGTH + 1];
    text_escape(start, sizeof(start), name);
    return strlen(name) <= MAX_NAME_LENGTH ? name : arena_printf(arena, "%s...", start);
}

static const char *describe_blocks(struct arena *arena, const struct link *link) {
    if (link->blocks == 1 && link->type)
        return name_abbreviate(arena, link->type);
    if (link->blocks == 1)
        return arena_printf(arena, "a block of %s", units_format_size((double)link->bytes).text);
    struct units_text count = units_format_count(link->blocks);
    /* Appends " objects" to Python's `bytes` type, whose count would otherwise look like a size. */
    if (link->type)
        return arena_printf(arena, "%s %s%s", count.text, name_abbreviate(arena, link->type),
                            strcmp(link->type, "bytes") == 0 ? " objects" : "");
    const char *noun = link->linked ? "nodes" : "blocks";
    return link->size ? arena_printf(arena, "%s %s of %s", count.text, noun,
                                     units_format_size((double)link->size).text)
                      : arena_printf(arena, "%s %s", count.text, noun);
}

const char *link_describe(struct arena *arena, const struct link *link) {
    switch (link->kind) {
    case LINK_GLOBAL:
        return link->name ? name_abbreviate(arena, link->name) : "a global";
    case LINK_STACK:
        return arena_printf(arena, "the stack of thread %d%s%s", link->tid, link->name ? ", in " : "",
                            link->name ? name_abbreviate(arena, link->name) : "");
    case LINK_TLS:
        return arena_printf(arena, "thread-local %s of thread %d",
                            link->name ? name_abbreviate(arena, link->name) : "storage", link->tid);
    case LINK_REGISTER:
        return arena_printf(arena, "a register of thread %d", link->tid);
    case LINK_MAPPING:
        return link->name ? link->name : "anonymous memory";
    case LINK_LOST:
        return "no root (lost)";
    case LINK_CYCLE:
        return "no root (lost cycle)";
    case LINK_BLOCKS:
    case LINK_KIND_COUNT:
        break;
    }
    return describe_blocks(arena, link);
}

const char *path_describe(struct arena *arena, struct path path) {
    const char *text = "";
    for (size_t i = 0; i < path.count; i++)
        text = arena_printf(arena, "%s%s%s", text, i ? " → " : "", link_describe(arena, &path.links[i]));
    return text;
}
