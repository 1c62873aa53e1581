/* Identifies moved code by its address: where the file's adjacent mappings imply its text segment. */
#include "arch/arch.h"
#include "symbols/module_private.h"

/* Segments may share a file page, so try every segment that could back the adjacent mapping. */
static bool find_offset(const struct module *module, const struct mapping *adjacent,
                        const struct mapping *code, uint64_t *offset) {
    for (size_t i = 0; i < module->segments.count; i++) {
        const struct segment *segment = &module->segments.items[i];
        if (adjacent->offset + get_page_bytes() <= segment->offset ||
            adjacent->offset >= segment->offset + segment->size)
            continue;
        uint64_t address =
            code->start - adjacent->start + adjacent->offset + segment->address - segment->offset;
        const struct segment *text = module_find_segment(module, address)
                                         ?: module_find_segment(module, address + get_page_bytes() - 1);
        if (text && text->executable) {
            *offset = address - text->address + text->offset;
            return true;
        }
    }
    return false;
}

static bool restore_mapping(struct modules *modules, const struct maps *maps, struct mapping *code,
                            const struct mapping *adjacent) {
    if (!adjacent->inode || adjacent->inode == code->inode || adjacent->shared)
        return false;
    scoped(module_unref) struct module *module = nullptr;
    uint64_t offset;
    if (modules_open_mapping(modules, maps->task, adjacent, &module) < 0 ||
        !find_offset(module, adjacent, code, &offset))
        return false;
    struct mapping restored = *adjacent;
    restored.start = code->start;
    restored.end = code->end;
    restored.offset = offset;
    restored.executable = true;
    *code = restored;
    return true;
}

bool modules_restore_moved_code(struct modules *modules, const struct maps *maps, struct mapping *code) {
    if (!code->executable || (code->inode && !code->deleted) || code->path[0] == '[')
        return false;
    return (code > maps->list.items && restore_mapping(modules, maps, code, code - 1)) ||
           (code + 1 < maps->list.items + maps->list.count && restore_mapping(modules, maps, code, code + 1));
}
