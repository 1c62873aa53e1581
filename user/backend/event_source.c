#include "backend/event_source_private.h"

#include "backend/probes/programs.h"

constexpr int BATCH = 256;
constexpr int IDLE_WAIT_MS = 200;
constexpr int MAX_GARBAGE_BLOCKS = 1 << 16;
constexpr int MAX_GARBAGE_IMAGES = 1 << 10;

int event_source_new(const struct event_source_options *options, struct event_source **result,
                     struct error *error) {
    struct event_source *source = mem_new(struct event_source);
    source->readers =
        (struct hook_readers){.plans = options->plans, .ring_bytes = options->settings.ring_bytes};
    int status = programs_new(options, &source->programs, error);
    if (status == 0)
        status = programs_open_ring(source->programs, &source->ring, error);
    if (status == 0)
        *result = take_ptr(source);
    event_source_free(source);
    return status;
}

void event_source_free(struct event_source *source) {
    if (!source)
        return;
    idmap_clear(&source->readers.all);
    idmap_clear(&source->readers.active);
    idmap_clear(&source->garbage_images);
    ring_free(source->ring);
    programs_free(source->programs);
    free(source);
}

/* Returns the milliseconds until the hooks must be polled again. */
static int run_round(struct event_source *source, bool is_full_round, event_visitor *visit, void *context) {
    hook_readers_begin_round(&source->readers, is_full_round);
    ring_drain(source->ring, visit, context);
    return hook_readers_end_round(&source->readers);
}

void event_source_poll(struct event_source *source, event_visitor *visit, void *context) {
    if (source->readers.all.count)
        ring_wait(source->ring, run_round(source, false, visit, context));
    else if (ring_read(source->ring, BATCH, visit, context) < BATCH)
        ring_wait(source->ring, IDLE_WAIT_MS);
}

void event_source_drain(struct event_source *source, bool needs_blocks, event_visitor *visit, void *context) {
    (void)run_round(source, needs_blocks, visit, context);
    if (needs_blocks && source->readers.all.count)
        (void)run_round(source, true, visit, context);
}

void event_source_interrupt(struct event_source *source) {
    ring_interrupt(source->ring);
}

uint64_t event_source_update_totals(struct event_source *source) {
    return hook_readers_update_totals(&source->readers);
}

/* Ignores probe allocations once a hook is installed, because the hook would not report their frees. */
void event_source_decode_allocation(struct event_source *source, struct image *image,
                                    const struct stack_event *event, allocation_recorder *record,
                                    void *context) {
    if (event->header.flags & EVENT_FROM_HOOK) {
        if (image->hook_reader)
            hook_reader_decode_call(image->hook_reader, event, record, context);
        return;
    }
    image->kernel_blocks++;
    block_set_update_count(programs_get_blocks(source->programs), ++source->kernel_blocks);
    const union probe_cookie probe = {event->origin};
    struct event_stack stack;
    if (!image->hook_reader)
        (void)record(context, image, event,
                     (struct allocator_function_id){probe.module, probe.function, probe.may_throw}, &stack);
}

void event_source_count_release(struct event_source *source, struct image *image) {
    source->kernel_blocks -= image->kernel_blocks > 0;
    image->kernel_blocks -= image->kernel_blocks > 0;
}

/*
 * Every block in the tracker was inserted in the BPF set before its event was sent. If it is now missing from
 * the set, it has been freed, whether or not the free event is still queued.
 */
void event_source_recover_blocks(const struct event_source *source, struct image *image, unsigned shard) {
    auto_free struct extent *blocks = nullptr;
    size_t count = image->hook_reader ? 0 : allocations_list_blocks(image->allocations, shard, &blocks);
    for (size_t i = 0; i < count; i++)
        if (!block_set_has(programs_get_blocks(source->programs), image->id, blocks[i].address))
            allocations_release_block(image->allocations, blocks[i].address);
}

void event_source_open_channel(struct event_source *source, struct image *image, struct channel *channel) {
    event_source_close_heap(source, image);
    hook_reader_open(&source->readers, image, channel);
}

void event_source_close_heap(struct event_source *source, struct image *image) {
    hook_reader_close(image->hook_reader);
    if (image->kernel_blocks)
        idmap_put(&source->garbage_images, image->id, source);
    source->garbage_image_count = source->garbage_images.count;
    source->garbage_blocks += image->kernel_blocks;
    image->kernel_blocks = 0;
}

uint32_t event_source_get_block_capacity(const struct event_source *source) {
    return block_set_get_capacity(programs_get_blocks(source->programs));
}

bool event_source_needs_sweep(const struct event_source *source) {
    return source->garbage_blocks >
               MIN_OF(MAX_GARBAGE_BLOCKS, event_source_get_block_capacity(source) / 16) ||
           source->garbage_image_count > MAX_GARBAGE_IMAGES;
}

struct idmap event_source_take_garbage(struct event_source *source) {
    struct idmap image_ids = source->garbage_images;
    source->garbage_images = (struct idmap){0};
    source->garbage_image_count = 0;
    source->kernel_blocks -= atomic_exchange(&source->garbage_blocks, 0);
    return image_ids;
}

void event_source_sweep(struct event_source *source, struct idmap image_ids) {
    block_set_sweep(programs_get_blocks(source->programs), &image_ids);
    idmap_clear(&image_ids);
}
