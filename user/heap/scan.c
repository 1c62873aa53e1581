#include "heap/scan.h"

#include <errno.h>
#include <string.h>

#include "allocator/allocator.h"
#include "base/units.h"
#include "heap/capture.h"
#include "heap/reach.h"

struct scan {
    struct capture capture;
    word_list addresses; /* of the tracked blocks, and their sites */
    node_list sites;
    const char *unrecognised; /* an allocator that the process uses */
};

struct scan *scan_new(void) {
    return mem_new(struct scan);
}

void scan_free(struct scan *scan) {
    if (!scan)
        return;
    capture_clear(&scan->capture);
    free(scan->addresses.items);
    free(scan->sites.items);
    free(scan);
}

/* The tracker gives a pending realloc's old block an address outside user space, which is ignored. */
void scan_add_block(struct scan *scan, uint64_t address, uint64_t size, uint32_t site) {
    /* A pointer to a zero-size block still makes it reachable. */
    block_list_add(&scan->capture.graph.blocks, (struct block){address, MAX_OF(size, 1), BLOCK_TRACKED});
    array_push(&scan->addresses, address);
    array_push(&scan->sites, site);
}

/* With another allocator present, the C library's may never have been initialized. */
static const char *find_unrecognised(const struct scan_request *request, const struct heap *heap) {
    for (size_t i = 0; i < request->allocator_count && !heap->timed_out; i++) {
        const struct allocator *allocator = allocator_find_by_name(request->allocators[i]);
        if (allocator && allocator->walk_heap && (!allocator->c_library || request->allocator_count == 1) &&
            !heap_is_recognised(heap, allocator))
            return allocator->name;
    }
    return nullptr;
}

int scan_read(struct scan *scan, const struct scan_request *request, struct error *error) {
    struct capture *capture = &scan->capture;
    capture->images_options = (struct images_options){request->debug_dirs, request->debug_dir_count};
    capture->max_memory = request->max_memory;
    capture->deadline_ns = request->deadline_ns;
    capture->on_progress = request->on_progress;
    capture->context = request->context;
    for (size_t i = 0; i < request->kernel_roots.count; i++)
        array_push(&capture->kernel_roots, request->kernel_roots.items[i]);

    int status = memory_open_process(pause_get_tid(request->pause, 0), &capture->memory);
    if (status < 0)
        return error_set(error, status, "cannot open the process memory: %s", strerror(-status));
    status = thread_list_read(&capture->threads, request->pause);
    if (status < 0)
        return error_set(error, status, "cannot read the registers: %s", strerror(-status));
    thread_list_copy_stacks(&capture->threads, capture->memory);
    status = capture_read(capture, error);
    /* Without a tracked block, the allocator may never have been initialized. */
    scan->unrecognised = scan->sites.count ? find_unrecognised(request, &capture->heap) : nullptr;
    if (status == -ETIMEDOUT)
        return error_set(error, status, "%s of %s was read",
                         units_format_size((double)capture->bytes_read).text,
                         units_format_size((double)memory_get_info(capture->memory)->readable_bytes).text);
    return status < 0 ? status : pause_check_consistency(request->pause, error);
}

static uint32_t *map_nodes_to_sites(struct scan *scan) {
    const struct graph *graph = &scan->capture.graph;
    uint32_t *sites = mem_alloc(graph->block_count, sizeof(*sites));
    auto_free uint32_t *nodes = mem_resize(nullptr, scan->sites.count, sizeof(*nodes));
    block_list_find_all(&graph->blocks, scan->addresses.items, scan->sites.count, nodes);
    for (size_t i = 0; i < scan->sites.count; i++)
        if (nodes[i] != NO_BLOCK &&
            block_list_get(&graph->blocks, nodes[i]).address == scan->addresses.items[i])
            sites[nodes[i]] = scan->sites.items[i];
    free(take_ptr(scan->addresses.items));
    free(take_ptr(scan->sites.items));
    return sites;
}

static bool is_lost(const struct capture *capture, uint32_t node) {
    return capture->levels[node] >= REACH_LOST &&
           block_list_get(&capture->graph.blocks, node).kind == BLOCK_TRACKED;
}

/* The size classes of a site's lost blocks, inclusive. */
struct lost_site {
    bool is_suppressed, is_estimate;
    unsigned min_class, max_class;
};

/* Fills lost_sites, keyed by site. Returns the levels, raised for what a suppressed block points to. */
static enum reach *find_lost_sites(const struct capture *capture, const uint32_t *sites,
                                   const struct scan_sites *callbacks, struct idmap *lost_sites) {
    const struct graph *graph = &capture->graph;
    node_list suppressed = {0};
    for (uint32_t node = 0; node < graph->block_count; node++) {
        if (!is_lost(capture, node))
            continue;
        unsigned class = get_size_class(block_list_get(&graph->blocks, node).size);
        struct lost_site *site = idmap_get(lost_sites, sites[node]);
        if (!site) {
            site = mem_new(struct lost_site);
            *site = (struct lost_site){callbacks->is_suppressed(callbacks->context, sites[node]), false,
                                       class, class};
            site->is_estimate =
                callbacks->is_estimate && callbacks->is_estimate(callbacks->context, sites[node]);
            idmap_put(lost_sites, sites[node], site);
        }
        site->min_class = MIN_OF(site->min_class, class);
        site->max_class = MAX_OF(site->max_class, class);
        if (site->is_suppressed)
            array_push(&suppressed, node);
    }
    enum reach *levels =
        memcpy(mem_resize(nullptr, graph->block_count, 1), capture->levels, graph->block_count);
    reach_propagate_level(graph, levels, &suppressed, REACH_LOST, REACH_WEAK);
    free(suppressed.items);
    return levels;
}

/*
 * An estimate or a suppression already accounts for the unsampled blocks of its site, which are recognised by
 * size. Where the size varies, smaller blocks are less likely to be sampled, so all of them count.
 */
static void mark_attributed_classes(const struct lost_site *site, bool is_attributed[SIZE_CLASSES]) {
    if (!site->is_suppressed && !site->is_estimate)
        return;
    for (unsigned class = site->min_class == site->max_class ? site->min_class : 0; class <= site->max_class;
         class++)
        is_attributed[class] = true;
}

static void list_lost_blocks(const struct capture *capture, const uint32_t *sites,
                             const struct scan_sites *callbacks, word_list *lost, range_list *untracked) {
    struct idmap lost_sites = {0};
    auto_free enum reach *levels = find_lost_sites(capture, sites, callbacks, &lost_sites);
    bool is_attributed[SIZE_CLASSES] = {};
    struct lost_site *site;
    idmap_foreach (&lost_sites, site)
        mark_attributed_classes(site, is_attributed);
    for (uint32_t node = 0; node < capture->graph.block_count; node++) {
        struct block block = block_list_get(&capture->graph.blocks, node);
        site = is_lost(capture, node) ? idmap_get(&lost_sites, sites[node]) : nullptr;
        if (site && (levels[node] >= REACH_LOST || site->is_suppressed))
            array_push(lost, block.address);
        if (callbacks->is_estimate && block.kind == BLOCK_WALKED && levels[node] >= REACH_LOST &&
            !is_attributed[get_size_class(block.size)])
            array_push(untracked, (struct range){block.address, block.address + block.size});
    }
    idmap_foreach (&lost_sites, site)
        free(site);
    idmap_clear(&lost_sites);
}

static bool is_quiescent(const struct capture *capture) {
    for (size_t i = 0; i < capture->threads.count; i++)
        if (capture->threads.items[i].running && !capture->threads.items[i].exiting)
            return false;
    return true;
}

static struct warning get_warning(const struct scan *scan) {
    const struct heap *heap = &scan->capture.heap;
    if (scan->capture.graph.partial || heap->truncated || heap->timed_out)
        return WARNING(heap->timed_out ? WARNING_HEAP_WALK_TIMEOUT : WARNING_SCAN_PARTIAL);
    if (scan->unrecognised)
        return WARNING(WARNING_HEAP_UNKNOWN, scan->unrecognised);
    return heap->corrupt_address ? WARNING(WARNING_HEAP_DAMAGED, heap->corrupt_address) : (struct warning){0};
}

struct scan_result scan_finish(struct scan *scan, const struct scan_sites *callbacks) {
    struct capture *capture = &scan->capture;
    capture_compute_reachability(capture, true);
    auto_free uint32_t *sites = map_nodes_to_sites(scan);
    word_list lost = {0};
    range_list untracked = {0};
    list_lost_blocks(capture, sites, callbacks, &lost, &untracked);
    capture_find_holders(capture, sites);
    block_list_clear(&capture->graph.blocks);
    free(take_ptr(capture->graph.classes));
    return (struct scan_result){lost.items,          lost.count,       untracked, is_quiescent(capture),
                                capture->bytes_read, get_warning(scan)};
}

struct path scan_get_holder_path(const struct scan *scan, uint32_t site, struct arena *arena,
                                 uint64_t (*site_id)(void *context, uint32_t site), void *context) {
    struct path path = holders_get_site_path(scan->capture.holders, site, arena);
    for (size_t i = 0; i < path.count; i++) {
        struct link *link = &path.links[i];
        link->site = link->site && site_id ? site_id(context, (uint32_t)link->site) : 0;
    }
    return path;
}
