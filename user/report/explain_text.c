#include "report/explain.h"

#include <math.h>
#include <string.h>

#include "report/text_page.h"
#include "report/warning_text.h"

constexpr int BAR_WIDTH = 20;
constexpr int SIZE_COLUMNS = 10;
constexpr int PATH_COLUMN = SIZE_COLUMNS + 4;
constexpr int MINOR_DIVISOR = 20; /* a holder below 1/20 of the largest is minor */
constexpr int SHORT_PATH = 4;

static struct units_text format_size(uint64_t bytes) {
    return units_format_size((double)bytes);
}

const char *explanation_format_title(const struct explanation *explanation, struct arena *arena) {
    const char *process_name =
        explanation->pid
            ? arena_printf(arena, "%s (%d)", explanation->comm ? explanation->comm : "", explanation->pid)
            : "an unknown process";
    const struct memory_breakdown *breakdown = &explanation->breakdown;
    if (explanation->from_core)
        return arena_printf(arena, "%s: about %s in its core", process_name,
                            format_size(breakdown->rss_bytes).text);
    return arena_printf(
        arena, "%s: %s resident%s%s", process_name, format_size(breakdown->rss_bytes).text,
        breakdown->swap_bytes
            ? arena_printf(arena, ", and %s in swap", format_size(breakdown->swap_bytes).text)
            : "",
        isnan(explanation->pause_s)
            ? ""
            : arena_printf(arena, "; paused for %s", units_format_time(explanation->pause_s).text));
}

const char *explanation_format_part_note(const struct explanation *explanation, enum memory_part part,
                                         struct arena *arena) {
    const struct memory_breakdown *breakdown = &explanation->breakdown;
    if (!breakdown->parts[part] || breakdown->parts[part] == NOT_MEASURED)
        return "";
    if (part == PART_HEAP_USED)
        return arena_printf(arena, "%s allocated in %s", format_size(breakdown->allocated.bytes).text,
                            text_format_count(breakdown->allocated.blocks, "block", "blocks").text);
    if (part == PART_HEAP_FREE)
        return arena_printf(arena, "%s can be released", format_size(breakdown->trimmable_bytes).text);
    if (part == PART_HEAP_OVERHEAD)
        return breakdown->arenas > 1 ? arena_printf(arena, "%s, %s arenas", breakdown->allocator,
                                                    units_format_count(breakdown->arenas).text)
                                     : breakdown->allocator;
    if (part == PART_STACKS)
        return arena_strdup(arena, text_format_count(breakdown->stacks, "thread", "threads").text);
    return part == PART_RUNTIME_HEAP ? breakdown->runtime : "";
}

const char *explanation_describe_lost(const struct explanation *explanation, struct arena *arena) {
    static const char *const labels[LOSS_KIND_COUNT] = {"lost directly", "lost indirectly", "in cycles"};
    struct allocation_totals lost = explanation_sum_lost(explanation);
    if (!lost.blocks)
        return explanation->reachability_known ? "No block is unreachable."
                                               : "Reachability was not analyzed.";
    const char *text = arena_printf(arena, "No root reaches %s in %s:", format_size(lost.bytes).text,
                                    text_format_count(lost.blocks, "block", "blocks").text);
    for (size_t i = 0, listed = 0; i < LOSS_KIND_COUNT; i++)
        if (explanation->lost[i].blocks)
            text = arena_printf(arena, "%s%s %s (%s) %s", text, listed++ ? "," : "",
                                format_size(explanation->lost[i].bytes).text,
                                units_format_count(explanation->lost[i].blocks).text, labels[i]);
    return arena_printf(arena, "%s.", text);
}

const char *holder_describe_sharing(const struct holder *holder, struct arena *arena) {
    if (holder->shared_bytes < holder->retained.bytes / 100 + 1)
        return "";
    return arena_printf(
        arena, "%s of it is also reachable from other roots, such as %s",
        holder->shared_bytes == holder->retained.bytes ? "all" : format_size(holder->shared_bytes).text,
        path_describe(arena, holder->also_held_by));
}

const char *block_type_describe(const struct block_type *type, struct arena *arena) {
    if (type->name)
        return name_abbreviate(arena, type->name);
    if (type->min_size == type->max_size)
        return arena_printf(arena, "block%s of %s", type->all.blocks == 1 ? "" : "s",
                            format_size(type->max_size).text);
    return arena_printf(arena, "blocks of %s to %s", format_size(type->min_size).text,
                        format_size(type->max_size).text);
}

static void write_breakdown(const struct page *page, const struct explanation *explanation,
                            struct arena *arena) {
    const struct memory_breakdown *breakdown = &explanation->breakdown;
    for (enum memory_part part = 0; part < PART_COUNT; part++) {
        uint64_t bytes = breakdown->parts[part];
        if (!bytes || bytes == NOT_MEASURED)
            continue;
        double share = (double)bytes / (double)breakdown->rss_bytes;
        const char *note = explanation_format_part_note(explanation, part, arena);
        int bar = (int)lround(share * BAR_WIDTH);
        page_print(page, TEXT_PLAIN, "  %*s  %-20s %3.0f%%%s", SIZE_COLUMNS, format_size(bytes).text,
                   memory_part_labels[part], 100 * share, bar || note[0] ? "  " : "");
        for (int i = 0; i < bar; i++)
            page_print(page, TEXT_LOCATION, "█");
        page_print(page, TEXT_DIM, "%*s%s\n", note[0] ? BAR_WIDTH - bar + 2 : 0, "", note);
    }
}

/* Finishes a line that is at column with the links from index first. Wraps only between links. */
static void write_links(const struct page *page, struct path path, size_t first, int column,
                        struct arena *arena) {
    for (int at = column; first < path.count; first++) {
        const char *text =
            arena_printf(arena, "%s%s", first ? "→ " : "", link_describe(arena, &path.links[first]));
        if (at > column && at + 1 + page_measure_width(text) > PAGE_WIDTH) {
            page_print(page, TEXT_PLAIN, "\n%*s", column, "");
            at = column;
        }
        page_print(page, first ? TEXT_PLAIN : TEXT_LOCATION, "%s%s", at > column ? " " : "", text);
        at += (at > column) + page_measure_width(text);
    }
    page_print(page, TEXT_PLAIN, "\n");
}

/* Returns the length of the branches' common prefix. Each branch has at least one more link. */
static size_t count_shared_links(const struct holder *holder) {
    struct path first = holder->branches[0].path;
    size_t count = first.count;
    for (size_t i = 1; i < holder->branch_count; i++) {
        struct path other = holder->branches[i].path;
        size_t same = 1;
        while (same + 1 < MIN_OF(first.count, other.count) &&
               first.links[same].bytes == other.links[same].bytes &&
               first.links[same].blocks == other.links[same].blocks)
            same++;
        count = MIN_OF(count, same);
    }
    return count;
}

/* A minor holder gets one line. */
static void write_holder(const struct page *page, const struct holder *holder, bool minor,
                         struct arena *arena) {
    struct path path = holder->branches[0].path;
    page_print(page,
               path.links[0].kind == LINK_LOST || path.links[0].kind == LINK_CYCLE ? TEXT_LEAK : TEXT_BOLD,
               "  %*s  ", SIZE_COLUMNS, format_size(holder->retained.bytes).text);
    path.count =
        minor && (holder->branch_count > 1 || path.count > SHORT_PATH) ? 1 : count_shared_links(holder);
    write_links(page, path, 0, PATH_COLUMN, arena);
    for (size_t i = 0; !minor && holder->branch_count > 1 && i < holder->branch_count; i++) {
        page_print(page, TEXT_PLAIN, "%*s  ", PATH_COLUMN + SIZE_COLUMNS,
                   format_size(holder->branches[i].retained.bytes).text);
        write_links(page, holder->branches[i].path, path.count, PATH_COLUMN + SIZE_COLUMNS + 2, arena);
    }
    const char *sharing = holder_describe_sharing(holder, arena);
    if (sharing[0] && !minor) {
        page_print(page, TEXT_PLAIN, "%*s", PATH_COLUMN, "");
        page_print_wrapped(page, TEXT_DIM, PATH_COLUMN, sharing);
    }
}

static void write_holders(const struct page *page, const struct explanation *explanation,
                          struct arena *arena) {
    const struct holder *holders = explanation->holders;
    page_print(page, TEXT_BOLD, "\nRetained heap by root\n");
    for (size_t i = 0; i < explanation->holder_count; i++)
        write_holder(page, &holders[i], holders[i].retained.bytes < holders[0].retained.bytes / MINOR_DIVISOR,
                     arena);
    page_print(page, TEXT_PLAIN, "  ");
    page_print_wrapped(page, TEXT_PLAIN, 2, explanation_describe_lost(explanation, arena));
}

static void write_types(const struct page *page, const struct explanation *explanation, struct arena *arena) {
    page_print(page, TEXT_BOLD, "\nBlocks by type\n");
    for (size_t i = 0; i < explanation->type_count; i++) {
        const struct block_type *type = &explanation->types[i];

        page_print(page, TEXT_PLAIN, "  %*s  %11s  %s", SIZE_COLUMNS, format_size(type->all.bytes).text,
                   units_format_count(type->all.blocks).text, block_type_describe(type, arena));
        if (type->unreachable.blocks)
            page_print(page, TEXT_LEAK, "  (%s lost)", units_format_count(type->unreachable.blocks).text);
        page_print(page, TEXT_PLAIN, "\n");
    }
}

void explanation_write_text(FILE *file, const struct explanation *explanation, bool colour) {
    scoped(arena_free) struct arena *arena = arena_new();
    struct page page = {.file = file, .colour = colour};
    page_print_wrapped(&page, TEXT_BOLD, 0, explanation->breakdown.summary);
    page_print(&page, TEXT_BOLD, "\n%s\n", explanation_format_title(explanation, arena));
    write_breakdown(&page, explanation, arena);
    if (explanation->holders)
        write_holders(&page, explanation, arena);
    if (explanation->type_count)
        write_types(&page, explanation, arena);
    for (size_t i = 0; i < explanation->warnings.count; i++) {
        static const char label[] = "warning: ";
        page_print(&page, TEXT_WARNING, "%s%s", i ? "" : "\n", label);
        auto_free char *message = warning_format(&explanation->warnings.items[i]);
        page_print_wrapped(&page, TEXT_WARNING, (int)strlen(label), message);
    }
}
