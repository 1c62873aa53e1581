/* A self-contained HTML page without scripts. Every name is escaped by write_escaped(). */
#include "report/explain.h"

#include "base/units.h"
#include "report/warning_text.h"

static const char explain_style[] = {
#embed "explain.css" suffix(, 0)
};

constexpr int HUE_COUNT = 8;
/* The treemap's width-to-height ratio; must match the style sheet. */
constexpr int MAP_ASPECT = 3;

struct box {
    double left, top, width, height; /* in percent of the map */
};

struct tile {
    const struct branch *branch;
    size_t holder;
};

static void write_escaped(FILE *file, const char *text) {
    for (; *text; text++) {
        if (*text == '<' || *text == '>' || *text == '&' || *text == '"' || *text == '\'')
            fprintf(file, "&#%d;", *text);
        else
            fputc(*text, file);
    }
}

/* Writes markup, replacing each $ with the next element of texts, escaped. */
static void write_markup(FILE *file, const char *markup, const char *const *texts) {
    for (; *markup; markup++) {
        if (*markup == '$')
            write_escaped(file, *texts++);
        else
            fputc(*markup, file);
    }
}

#define write_html(file, markup, ...) write_markup(file, markup, (const char *const[]){__VA_ARGS__})

static struct units_text format_size(uint64_t bytes) {
    return units_format_size((double)bytes);
}

static bool is_shown(uint64_t bytes) {
    return bytes && bytes != NOT_MEASURED;
}

static void write_breakdown(FILE *file, const struct explanation *explanation, struct arena *arena) {
    const struct memory_breakdown *breakdown = &explanation->breakdown;
    fputs("<section><h2>Memory breakdown</h2>\n<div class=\"bar\">", file);
    for (enum memory_part part = 0; part < PART_COUNT; part++)
        if (is_shown(breakdown->parts[part]))
            write_html(file, "<div class=\"hue$\" style=\"width:$%\" title=\"$\"></div>",
                       arena_printf(arena, "%u", part),
                       arena_printf(arena, "%.3f",
                                    100.0 * (double)breakdown->parts[part] / (double)breakdown->rss_bytes),
                       memory_part_labels[part]);
    fputs("</div>\n<table id=\"breakdown\">\n", file);
    for (enum memory_part part = 0; part < PART_COUNT; part++)
        if (is_shown(breakdown->parts[part]))
            write_html(file, "<tr><td class=\"number\">$<td><i class=\"hue$\"></i>$<td class=\"note\">$\n",
                       format_size(breakdown->parts[part]).text, arena_printf(arena, "%u", part),
                       memory_part_labels[part], explanation_format_part_note(explanation, part, arena));
    fputs("</table></section>\n", file);
}

static const char *get_hue_class(const struct branch *branch, size_t holder, struct arena *arena) {
    enum link_kind kind = branch->path.links[0].kind;
    return kind == LINK_LOST || kind == LINK_CYCLE ? "lost"
                                                   : arena_printf(arena, "hue%zu", holder % HUE_COUNT);
}

static void write_tile(FILE *file, const struct tile *tile, struct box box, struct arena *arena) {
    const struct branch *branch = tile->branch;
    const char *path = path_describe(arena, branch->path);
    write_html(
        file, "<a href=\"#holder$\" class=\"$\" style=\"$\" title=\"$: $\"><b>$</b><span>$</span></a>\n",
        arena_printf(arena, "%zu", tile->holder), get_hue_class(branch, tile->holder, arena),
        arena_printf(arena, "left:%.3f%%;top:%.3f%%;width:%.3f%%;height:%.3f%%", box.left, box.top, box.width,
                     box.height),
        format_size(branch->retained.bytes).text, path, format_size(branch->retained.bytes).text, path);
}

/* Splits box along its longer side into two roughly equal parts, at a holder boundary if possible. */
/* NOLINTNEXTLINE(misc-no-recursion): each level halves the bytes or the tiles */
static void lay_out_tiles(FILE *file, const struct tile *tiles, size_t count, struct box box,
                          struct arena *arena) {
    if (count == 1) {
        write_tile(file, tiles, box, arena);
        return;
    }
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += (double)tiles[i].branch->retained.bytes + 1;
    bool one_holder = tiles[0].holder == tiles[count - 1].holder;
    size_t cut = 0;
    double share = 0;
    double sum = 0;
    for (size_t i = 1; i < count && share < 0.35; i++) {
        sum += (double)tiles[i - 1].branch->retained.bytes + 1;
        if (one_holder || tiles[i].holder != tiles[i - 1].holder) {
            cut = i;
            share = sum / total;
        }
    }
    struct box first = box;
    if (box.width * MAP_ASPECT > box.height) {
        first.width *= share;
        box = (struct box){box.left + first.width, box.top, box.width - first.width, box.height};
    } else {
        first.height *= share;
        box = (struct box){box.left, box.top + first.height, box.width, box.height - first.height};
    }
    lay_out_tiles(file, tiles, cut, first, arena);
    lay_out_tiles(file, tiles + cut, count - cut, box, arena);
}

static void write_holders(FILE *file, const struct explanation *explanation, struct arena *arena) {
    ARRAY(struct tile) tiles = {0};
    for (size_t i = 0; i < explanation->holder_count; i++)
        for (size_t j = 0; j < explanation->holders[i].branch_count; j++)
            array_push(&tiles, (struct tile){&explanation->holders[i].branches[j], i});
    fputs("<section><h2>Retained heap by root</h2>\n<div id=\"map\">\n", file);
    if (tiles.count)
        lay_out_tiles(file, tiles.items, tiles.count, (struct box){0, 0, 100, 100}, arena);
    free(tiles.items);
    fputs("</div>\n<table id=\"holders\">\n", file);
    for (size_t i = 0; i < explanation->holder_count; i++) {
        const struct holder *holder = &explanation->holders[i];
        write_html(file, "<tr id=\"holder$\"><td class=\"number\">$<td>", arena_printf(arena, "%zu", i),
                   format_size(holder->retained.bytes).text);
        for (const struct branch *branch = holder->branches; branch < holder->branches + holder->branch_count;
             branch++)
            write_html(file, "<p><i class=\"$\"></i><code>$</code> <span class=\"note\">$</span></p>",
                       get_hue_class(branch, i, arena), path_describe(arena, branch->path),
                       holder->branch_count > 1 ? format_size(branch->retained.bytes).text : "");
        write_html(file, "<p class=\"note\">$</p>\n", holder_describe_sharing(holder, arena));
    }
    write_html(file, "</table>\n<p id=\"lost\">$</p></section>\n",
               explanation_describe_lost(explanation, arena));
}

static void write_types(FILE *file, const struct explanation *explanation, struct arena *arena) {
    fputs("<section><h2>Blocks by type</h2>\n<table id=\"types\">\n"
          "<tr><th class=\"number\">Size<th class=\"number\">Blocks<th class=\"number\">Lost<th>Type\n",
          file);
    for (const struct block_type *type = explanation->types;
         type < explanation->types + explanation->type_count; type++)
        write_html(
            file,
            "<tr><td class=\"number\">$<td class=\"number\">$<td class=\"number\">$<td><code>$</code>\n",
            format_size(type->all.bytes).text, units_format_count(type->all.blocks).text,
            type->unreachable.blocks ? units_format_count(type->unreachable.blocks).text : "",
            block_type_describe(type, arena));
    fputs("</table></section>\n", file);
}

void explanation_write_html(FILE *file, const struct explanation *explanation) {
    scoped(arena_free) struct arena *arena = arena_new();
    const char *title = explanation_format_title(explanation, arena);
    write_html(file,
               "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
               "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
               "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
               "'unsafe-inline'; "
               "img-src data:\">\n<link rel=\"icon\" href=\"data:,\">\n<title>$</title>\n",
               title);
    fprintf(file, "<style>\n%s</style>\n", explain_style);
    write_html(file, "<header><b>unfreed explain</b> $</header>\n<h1>$</h1>\n", title,
               explanation->breakdown.summary);
    for (size_t i = 0; i < explanation->warnings.count; i++) {
        auto_free char *message = warning_format(&explanation->warnings.items[i]);
        write_html(file, "<p class=\"warning\"><code>$</code> $</p>\n", explanation->warnings.items[i].code,
                   message);
    }
    write_breakdown(file, explanation, arena);
    if (explanation->holders)
        write_holders(file, explanation, arena);
    if (explanation->type_count)
        write_types(file, explanation, arena);
}
