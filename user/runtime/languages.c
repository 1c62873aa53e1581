/* Loads the build of the runtime that a file contains, whatever the name of the file. */
#include "base/hash.h"
#include "base/text.h"
#include "runtime/language.h"

constexpr int MAX_SYMBOLS = 20000;

static void match_marker(void *context, const struct symbol *symbol) {
    struct build *build = context;
    runtime_foreach (type)
        if (!build->type && type->ops && symbol->name[0] == type->marker[0] &&
            strcmp(symbol->name, type->marker) == 0)
            build->type = type;
}

static void store_symbol(void *context, const struct symbol *symbol) {
    struct build *build = context;
    for (const char *const *prefix = build->ops->prefixes; *prefix; prefix++)
        if (symbol->address && build->symbols.count < MAX_SYMBOLS && text_starts_with(symbol->name, *prefix))
            idmap_put(&build->symbols, hash_text(symbol->name, 0),
                      arena_copy(build->arena,
                                 &(struct address_range){symbol->address, symbol->address + symbol->size}, 1,
                                 sizeof(struct address_range)));
}

static void *build_new(struct module *module) {
    struct build *build = mem_new(struct build);
    build->module = module;
    module_visit_symbols(module, match_marker, build);
    if (!build->type)
        return build;
    build->ops = build->type->ops;
    build->arena = arena_new();
    module_visit_symbols(module, store_symbol, build);
    build->ops->load_build(build);
    struct runtime_info *info = &build->info;
    info->name = build->version ? arena_printf(build->arena, "%s %s", build->type->name, build->version)
                                : build->type->name;
    if (!build->supported)
        info->warning =
            WARNING(WARNING_RUNTIME_UNSUPPORTED, info->name, build->type->name, build->ops->versions);
    return build;
}

static void build_free(void *data) {
    struct build *build = data;
    idmap_clear(&build->symbols);
    free(build->loop.items);
    free(build->redirections.items);
    arena_free(build->arena);
    free(build);
}

struct build *build_from_module(struct module *module) {
    return module_get_user_data(module, build_new, build_free);
}

const struct runtime_info *runtime_get_info(struct module *module) {
    const struct build *build = build_from_module(module);
    return build->ops ? &build->info : nullptr;
}
