#include "symbols/inference.h"

#include "symbols/module_private.h"

/* Larger regions come from Go or V8, which have frame pointers and their own stack conventions. */
constexpr uint64_t MAX_REGION_BYTES = MIB;

void inference_clear(struct inference *inference) {
    for (size_t i = 0; i < inference->count; i++) {
        free(inference->regions[i].bytes);
        free(inference->regions[i].is_entry);
    }
    inference->count = 0;
}

static bool region_contains(const struct code_region *region, uint64_t address) {
    return address >= region->start && address < region->end;
}

static void mark_symbol(void *region, const struct symbol *symbol) {
    if (symbol->function)
        code_region_mark_entry(region, symbol->address);
}

static const struct code_region *get_region(struct inference *inference, struct module *module,
                                            uint64_t address) {
    for (size_t i = 0; i < inference->count; i++)
        if (region_contains(&inference->regions[i], address))
            return &inference->regions[i];

    const struct segment *segment = module_find_segment(module, address);
    if (!segment || !segment->executable)
        return nullptr;
    struct code_region region = {segment->address, segment->address + segment->size,
                                 .file_entry = module->entry};
    const struct cfi_table *eh_frame = module_get_eh_frame(module);
    size_t rank = cfi_get_rank(eh_frame, address);
    if (rank > 0)
        region.start = MAX_OF(region.start, eh_frame->functions.items[rank - 1].end);
    if (rank < eh_frame->functions.count)
        region.end = MIN_OF(region.end, eh_frame->functions.items[rank].start);
    if (!region_contains(&region, address) || region.end - region.start > MAX_REGION_BYTES)
        return nullptr;

    auto_free uint8_t *bytes = mem_alloc(region.end - region.start, 1);
    if (!module_is_unchanged(module) ||
        module_read(module, region.start, bytes, region.end - region.start) < 0)
        return nullptr;
    region.bytes = take_ptr(bytes);
    region.is_entry = mem_alloc(region.end - region.start, 1);
    code_region_mark_entry(&region, module->entry);
    module_visit_symbols(module, mark_symbol, &region);
    frame_mark_entries(&region);
    if (inference->count == INFERENCE_REGIONS)
        inference_clear(inference);
    inference->regions[inference->count] = region;
    return &inference->regions[inference->count++];
}

bool inference_find_rule(struct inference *inference, struct module *module, uint64_t address, bool exact,
                         struct rule *rule) {
    const struct code_region *region = get_region(inference, module, address - !exact);
    return region && frame_infer_rule(region, address, exact, rule);
}
