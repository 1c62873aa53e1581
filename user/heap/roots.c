#include "heap/roots.h"

#include <inttypes.h>
#include <string.h>

#include "base/sorted.h"
#include "base/text.h"
#include "symbols/demangle.h"

/* A stack frame, or a thread's TLS. */
struct thread_region {
    uint64_t start, end;
    const struct scan_thread *thread;
    enum link_kind kind;
    uint64_t code;
};

struct root_map {
    const struct maps *maps;
    struct images *images;
    ARRAY(struct thread_region) regions; /* by start */
};

static void add_region(struct root_map *map, struct thread_region region) {
    if (region.start < region.end)
        array_push(&map->regions, region);
}

static void add_thread(struct root_map *map, const struct scan_thread *thread) {
    struct range tls = thread_get_tls_range(thread, map->maps, images_get_tls_size(map->images));
    uint64_t top = thread->stack.end;
    if (thread->frames.count && range_has_address(thread->stack, thread->thread_pointer))
        top = tls.start = MAX_OF(tls.start, thread->frames.items[thread->frames.count - 1].start);
    add_region(map, (struct thread_region){tls.start, tls.end, thread, LINK_TLS, 0});
    for (size_t i = 0; i < thread->frames.count; i++) {
        const struct stack_frame *frame = &thread->frames.items[i];
        /* The stack above the last unwound frame cannot be attributed to one function. */
        bool last = i + 1 == thread->frames.count;
        add_region(map, (struct thread_region){frame->start - (i ? 0 : RED_ZONE_BYTES),
                                               last ? top : frame[1].start, thread, LINK_STACK,
                                               last ? 0 : frame->code});
    }
}

struct root_map *root_map_new(const struct maps *maps, struct images *images, const thread_list *threads) {
    struct root_map *map = mem_new(struct root_map);
    *map = (struct root_map){.maps = maps, .images = images};
    for (size_t i = 0; i < threads->count; i++)
        add_thread(map, &threads->items[i]);
    array_sort(&map->regions, start);
    return map;
}

void root_map_free(struct root_map *map) {
    if (map)
        free(map->regions.items);
    free(map);
}

static struct heap_root make_thread_root(const struct root_map *map, const struct thread_region *region,
                                         uint64_t location) {
    struct heap_root root = {
        .kind = region->kind, .tid = region->thread->tid, .end = region->end, .offset = region->code};
    if (region->kind == LINK_TLS) {
        struct symbol_lookup lookup =
            images_find_tls_symbol(map->images, region->thread->thread_pointer, location);
        root.end = MIN_OF(root.end, lookup.range.end);
        root.name = lookup.symbol;
        root.module = lookup.module;
    }
    return root;
}

struct heap_root root_map_find(void *root_map, uint64_t location) {
    const struct root_map *map = root_map;
    size_t rank = array_upper_bound(&map->regions, start, location);
    if (rank && location < map->regions.items[rank - 1].end)
        return make_thread_root(map, &map->regions.items[rank - 1], location);
    struct symbol_lookup lookup = images_find_symbol(map->images, location);
    if (lookup.module)
        return (struct heap_root){LINK_GLOBAL,   0,    lookup.range.end, lookup.symbol, lookup.module,
                                  lookup.offset, false};

    const struct mapping *mapping = maps_find(map->maps, location);
    uint64_t end =
        MIN_OF(rank < map->regions.count ? map->regions.items[rank].start : UINT64_MAX, lookup.range.start);
    return (struct heap_root){.kind = LINK_MAPPING,
                              .end = MIN_OF(end, mapping ? mapping->end : location),
                              .name = mapping && mapping->path[0] ? mapping->path : nullptr,
                              .offset = location};
}

/* Strips the numeric suffix that disambiguates function-local static variables. */
static const char *format_variable_name(struct arena *arena, const char *symbol) {
    const char *dot = symbol ? strrchr(symbol, '.') : nullptr;
    if (dot && dot > symbol && dot[1] && !dot[1 + strspn(dot + 1, "0123456789")])
        symbol = arena_printf(arena, "%.*s", (int)(dot - symbol), symbol);
    return demangle_symbol(arena, symbol);
}

struct link root_make_link(const struct heap_root *root, struct images *images, struct arena *arena) {
    struct link link = {
        .kind = root->kind, .tid = root->tid, .module = text_escape_copy(arena, root->module)};
    if (root->kind == LINK_STACK)
        link.name = demangle_symbol(arena, images_find_symbol(images, root->offset).symbol);
    else if (root->kind == LINK_MAPPING || root->interpreted)
        link.name = root->name ? text_escape_copy(arena, root->name)
                               : arena_printf(arena, "anonymous memory at %#" PRIx64, root->offset);
    else if (root->kind == LINK_GLOBAL && !root->name)
        link.name = arena_printf(arena, "%s+%#" PRIx64, text_basename(link.module), root->offset);
    else
        link.name = format_variable_name(arena, root->name);
    return link;
}
