#include "symbols/stored_names.h"

#include "base/hash.h"
#include "base/idmap.h"
#include "symbols/debug_info.h"

struct stored_names {
    struct debug_search search;
    struct idmap infos; /* by the hash of a build id */
    size_t resolved_count;
};

struct stored_names *stored_names_new(const char *const *debug_dirs, size_t debug_dir_count) {
    struct stored_names *names = mem_new(struct stored_names);
    names->search = (struct debug_search){.dirs = debug_dirs, .dir_count = debug_dir_count};
    return names;
}

void stored_names_free(struct stored_names *names) {
    if (!names)
        return;
    struct debug_info *info;
    idmap_foreach (&names->infos, info)
        debug_info_free(info);
    idmap_clear(&names->infos);
    free(names);
}

static struct debug_info *get_debug_info(struct stored_names *names, const struct frame *frame) {
    uint64_t key = hash_text(frame->build_id, 0);
    struct debug_info *info = idmap_get(&names->infos, key);
    if (!info) {
        struct debug_query query = {.path = frame->module ? frame->module : "", .build_id = frame->build_id};
        info = debug_info_new(&names->search, &query, nullptr);

        idmap_put(&names->infos, key, info);
    }
    return info;
}

static struct frame_chain *symbolize_frame(struct stored_names *names, const struct frame *old,
                                           struct arena *arena) {
    struct frame_chain chain =
        debug_info_symbolize(get_debug_info(names, old), old->offset, old->exact, arena);
    names->resolved_count += chain.frames[0].file || (chain.frames[0].function && !old->function);
    /* An allocator's entry keeps the alias that was chosen for it, and stays one frame. */
    if (old->exact && old->function)
        chain = (struct frame_chain){&chain.frames[chain.count - 1], 1};
    if (old->function)
        chain.frames[chain.count - 1].function = old->function;
    for (size_t i = 0; i < chain.count; i++) {
        chain.frames[i].module = old->module;
        chain.frames[i].build_id = old->build_id;
        chain.frames[i].interpreter = old->interpreter;
    }
    chain.frames[0].callee = old->callee;
    return arena_copy(arena, &chain, 1, sizeof(chain));
}

static void symbolize_site(struct stored_names *names, struct site *site, struct idmap *chains,
                           struct arena *arena) {
    ARRAY(const struct frame *) stack = {0};
    for (size_t i = 0; i < site->stack.depth; i++) {
        const struct frame *old = site->stack.frames[i];
        if (!old->build_id || old->file || old->inlined || (i > 0 && site->stack.frames[i - 1]->inlined)) {
            array_push(&stack, old);
            continue;
        }
        struct frame_chain *chain = idmap_get(chains, (uintptr_t)old);
        if (!chain) {
            chain = symbolize_frame(names, old, arena);
            idmap_put(chains, (uintptr_t)old, chain);
        }
        for (size_t j = 0; j < chain->count; j++)
            array_push(&stack, &chain->frames[j]);
    }
    site->stack.frames = arena_copy(arena, stack.items, stack.count, sizeof(*site->stack.frames));
    site->stack.depth = stack.count;
    free(stack.items);
}

size_t stored_names_resolve(struct stored_names *names, struct snapshot *snapshot) {
    names->resolved_count = 0;
    struct idmap chains = {0}; /* by the address of the old frame */
    for (size_t i = 0; i < snapshot->process_count; i++)
        for (size_t j = 0; j < snapshot->processes[i].site_count; j++)
            symbolize_site(names, &snapshot->processes[i].sites[j], &chains, snapshot->arena);
    idmap_clear(&chains);
    const struct debug_info *info;
    idmap_foreach (&names->infos, info)
        if (debug_info_get_warning(info))
            warnings_add(&snapshot->warnings, snapshot->arena, *debug_info_get_warning(info));
    return names->resolved_count;
}
