#include "collect/collector_private.h"

#include "base/clock.h"

static bool has_mappings(const struct image *image) {
    auto_free struct extent *ranges = nullptr;
    return allocations_list_mappings(image->allocations, &ranges) > 0;
}

bool recover_mappings(struct image *image) {
    scoped(maps_free) struct maps *maps = nullptr;
    uint64_t now_ns = clock_now_ns();
    if (!has_mappings(image))
        return true;
    if (maps_read(image->pid, &maps) < 0)
        return false;
    uint64_t previous_end = 0;
    for (size_t i = 0; i < maps->list.count; i++) {
        allocations_unmap_range(image->allocations, previous_end, maps->list.items[i].start, now_ns);
        previous_end = maps->list.items[i].end;
    }
    allocations_unmap_range(image->allocations, previous_end, UINT64_MAX, now_ns);
    return true;
}

void recover_unmaps(struct images *images, struct image *image, uint64_t lost) {
    bool needed = image->checked.unmaps != lost && has_mappings(image);
    image->checked.unmaps = lost;
    if (!needed)
        return;
    bool recovered = recover_mappings(image);
    if (!recovered)
        allocations_unmap_range(image->allocations, 0, UINT64_MAX, UINT64_MAX);
    images_post_event(images,
                      (struct process_event){{.type = EVENT_UNMAP, .instance = image->id, .pid = image->pid},
                                             .recovered = recovered});
}

struct image *image_open(struct images *images, uint32_t id, pid_t pid, struct space *space,
                         uint64_t now_ns) {
    struct image *image = mem_new(struct image);
    *image = (struct image){
        .id = id,
        .pid = pid,
        .tracker = images->tracker,
        .allocations = tracker_open_process(images->tracker, pid, images->options.sample_bytes, now_ns),
        .space = space};
    idmap_put(&images->running, id, image);
    names_add_process(images->options.names, allocations_get_instance(image->allocations), pid);
    return image;
}

void image_free(struct images *images, struct image *image) {
    runtime_free(image->runtime);
    event_source_close_heap(images->options.source, image);
    space_free(image->space);
    free(image->hidden_ranges.items);
    free(image->allocator_modules.items);
    free(image);
}

uint32_t image_close(struct images *images, struct image *image, enum process_state state, uint64_t now_ns) {
    struct loss_counts losses = event_source_get_losses(images->options.source);
    for (unsigned shard = 0; image->checked.releases != losses.releases && shard < BLOCK_SHARD_COUNT; shard++)
        event_source_recover_blocks(images->options.source, image, shard);
    recover_unmaps(images, image, losses.unmaps);
    event_source_close_heap(images->options.source, image);
    uint32_t evicted = tracker_close_process(images->tracker, image->allocations, state, now_ns);
    image_free(images, idmap_remove(&images->running, image->id));
    return evicted;
}
