#include "backend/hooks/runtime_image.h"

#include <string.h>

#include "base/cleanup.h"

static const uint8_t embedded_image[] = {
#embed "runtime_image.elf"
};

/* Returns *cursor, and advances it by `size` rounded up to pages. */
static void *allocate_pages(uint64_t *cursor, size_t size) {
    uint64_t address = *cursor;
    *cursor += round_up_to_pages(size);
    return (void *)address;
}

/* Sets the fields of `layout` for a channel at `cursor`. */
static void compute_channel(struct hook_layout *layout, uint64_t cursor) {
    struct channel_view *view = &layout->tables.channel;
    view->stack_bits = STACK_BITS - layout->scale;
    view->log_bits = LOG_BITS - layout->scale;
    view->filter.count_mask = (FILTER_COUNTS - 1U) >> layout->scale;
    view->filter.bucket_bits = FILTER_BUCKET_BITS - layout->scale;

    layout->channel.start = cursor;
    view->memory = allocate_pages(&cursor, sizeof(*view->memory));
    view->stacks = allocate_pages(&cursor, sizeof(*view->stacks) << view->stack_bits);
    layout->growsdown_pages[1] = (uint64_t)allocate_pages(&cursor, 1);
    view->log = allocate_pages(&cursor, sizeof(*view->log) << view->log_bits);
    view->filter.counts = allocate_pages(&cursor, view->filter.count_mask + 1UL);
    view->filter.buckets = allocate_pages(&cursor, sizeof(*view->filter.buckets) << view->filter.bucket_bits);
    layout->channel.end = cursor;
}

struct hook_layout hook_layout_compute(uint64_t image, unsigned scale) {
    struct hook_layout layout = {.image = image, .scale = scale};
    struct hook_tables *tables = &layout.tables;
    tables->sampler_count = (uint32_t)SAMPLER_COUNT >> scale;
    tables->thread_bits = THREAD_BITS - scale;
    tables->recent.bits = RECENT_BITS - scale;

    uint64_t cursor = layout.state.start = image + HOOK_CODE_BYTES;
    (void)allocate_pages(&cursor, sizeof(struct hook_state));
    tables->samplers = allocate_pages(&cursor, sizeof(*tables->samplers) * tables->sampler_count);
    tables->recent.entries = allocate_pages(&cursor, sizeof(*tables->recent.entries) << tables->recent.bits);
    tables->walks = allocate_pages(&cursor, sizeof(*tables->walks) << tables->thread_bits);
    layout.state.end = layout.growsdown_pages[0] = cursor;
    compute_channel(&layout, cursor + get_page_bytes());
    layout.growsdown_pages[2] = layout.channel.end;
    layout.end = layout.channel.end + get_page_bytes();
    return layout;
}

struct channel_view hook_layout_get_channel(const struct hook_layout *layout, uint64_t address) {
    struct hook_layout moved = {.scale = layout->scale};
    compute_channel(&moved, address);
    return moved.tables.channel;
}

uint8_t *runtime_image_build(const struct hook_layout *layout, size_t *size) {
    uint8_t *bytes = memcpy(mem_alloc(sizeof(embedded_image), 1), embedded_image, sizeof(embedded_image));
    memcpy(bytes + HOOK_TABLES_OFFSET, &layout->tables, sizeof(layout->tables));
    *size = sizeof(embedded_image);
    return bytes;
}

bool runtime_image_parse(const uint8_t *bytes, size_t size, uint64_t image, struct hook_layout *layout) {
    for (unsigned scale = 0; scale <= HOOK_MAX_SCALE; scale++) {
        struct hook_layout candidate = hook_layout_compute(image, scale);
        size_t expected_size;
        auto_free uint8_t *expected = runtime_image_build(&candidate, &expected_size);
        if (size == expected_size && memcmp(bytes, expected, size) == 0) {
            *layout = candidate;
            return true;
        }
    }
    return false;
}

struct hook_directory hook_get_directory(void) {
    struct hook_directory directory;
    memcpy(&directory, embedded_image + HOOK_DIRECTORY_OFFSET, sizeof(directory));
    return directory;
}

struct trampoline_addresses runtime_image_get_addresses(const struct hook_layout *layout) {
    const struct hook_tables *tables = &layout->tables;
    return (struct trampoline_addresses){.gadget = layout->image + hook_get_directory().gadget,
                                         .samplers = (uint64_t)tables->samplers,
                                         .counts = (uint64_t)tables->channel.filter.counts,
                                         .sampler_count = tables->sampler_count,
                                         .counter_count = tables->channel.filter.count_mask + 1,
                                         .active = layout->image + HOOK_STATE_OFFSET(settings.active),
                                         .every_release = layout->channel.start +
                                                          offsetof(struct channel_memory, sampling) + 1,
                                         .enter = layout->image + hook_get_directory().enter};
}
