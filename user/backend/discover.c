#include "backend/discover.h"

#include <fnmatch.h>
#include <string.h>

#include "arch/decode.h"
#include "base/hash.h"
#include "base/idmap.h"
#include "base/libc.h"
#include "base/text.h"
#include "runtime/runtime.h"

constexpr int MAX_PREFIXES = 16;
constexpr int MAX_CANDIDATES = 100000;

/* The symbols that may belong to an allocator, out of millions in a large program. */
struct candidates {
    struct arena *arena;
    ARRAY(struct symbol *) list;
    struct idmap by_name;
    bool has_lto;          /* link-time optimization may have inlined the allocator */
    struct span functions; /* the address range of all functions */
};

static void collect_candidate(void *context, const struct symbol *symbol) {
    struct candidates *candidates = context;
    if (symbol->function) {
        candidates->functions.start = MIN_OF(candidates->functions.start, symbol->address);
        candidates->functions.end = MAX_OF(candidates->functions.end, symbol->address + symbol->size);
    }
    if (!symbol->function || !allocator_is_candidate_symbol(symbol->name) ||
        candidates->list.count >= MAX_CANDIDATES)
        return;
    struct symbol *copy = arena_copy(candidates->arena, symbol, 1, sizeof(*symbol));
    copy->name = arena_strdup(candidates->arena, symbol->name);
    array_push(&candidates->list, copy);
    candidates->has_lto |= strstr(copy->name, ".lto_priv.") || strstr(copy->name, ".llvm.");
    uint64_t key = hash_text(copy->name, 0);
    const struct symbol *known = idmap_get(&candidates->by_name, key);
    if (!known || (known->local && !copy->local))
        idmap_put(&candidates->by_name, key, copy);
}

static const struct symbol *find_symbol(const struct candidates *candidates, const char *prefix,
                                        const char *name) {
    auto_free char *full_name = mem_printf("%s%s", prefix, name);
    const struct symbol *symbol = idmap_get(&candidates->by_name, hash_text(full_name, 0));
    return symbol && strcmp(symbol->name, full_name) == 0 ? symbol : nullptr;
}

struct search {
    const char *prefixes[MAX_PREFIXES];
    size_t prefix_count;
    bool operators;
    const char *const *slow_paths;
};

static void add_prefix(struct search *search, const char *prefix) {
    if (search->prefix_count < MAX_PREFIXES)
        search->prefixes[search->prefix_count++] = prefix;
}

static bool find_custom_prefixes(const struct candidates *candidates, const struct allocator *allocator,
                                 struct search *search) {
    bool found = false;
    for (size_t i = 0; allocator->prefix_markers[0] && i < candidates->list.count; i++) {
        const char *name = candidates->list.items[i]->name;
        if (!text_ends_with(name, allocator->prefix_markers[0]))
            continue;
        int length = (int)(strlen(name) - strlen(allocator->prefix_markers[0]));
        const char *prefix = arena_printf(candidates->arena, "%.*s", length, name);
        if (find_symbol(candidates, prefix, allocator->prefix_markers[1])) {
            add_prefix(search, prefix);
            found = true;
        }
    }
    return found;
}

static void add_symbol_code(struct plan *plan, const struct symbol *symbol, enum code_role role) {
    array_push(&plan->code, (struct code_range){symbol->address, symbol->address + symbol->size, role});
}

static void add_internals(struct plan *plan, const struct candidates *candidates,
                          const struct allocator *allocator) {
    for (size_t i = 0; i < candidates->list.count; i++) {
        const struct symbol *symbol = candidates->list.items[i];
        if (strcmp(symbol->name, "mmap") == 0 || strcmp(symbol->name, "mmap64") == 0 ||
            strcmp(symbol->name, "mremap") == 0 || strcmp(symbol->name, "sbrk") == 0 ||
            strcmp(symbol->name, "__sbrk") == 0)
            add_symbol_code(plan, symbol, CODE_WRAPPER);
        for (const char *const *pattern = allocator->internals; *pattern; pattern++)
            if (fnmatch(*pattern, symbol->name, 0) == 0)
                add_symbol_code(plan, symbol, CODE_INTERNAL);
    }
}

static void detect_allocator(struct plan *plan, const struct candidates *candidates,
                             const struct allocator *allocator, struct search *search) {
    bool present = find_custom_prefixes(candidates, allocator, search);
    for (const char *const *marker = allocator->markers; *marker && !present; marker++)
        present = find_symbol(candidates, "", *marker) != nullptr;
    if (!present)
        return;
    array_push(&plan->allocators, mem_strdup(allocator->name));
    for (const char *const *prefix = allocator->prefixes; *prefix; prefix++)
        add_prefix(search, *prefix);
    search->operators |= !allocator->c_library;
    if (allocator->slow_paths[0])
        search->slow_paths = allocator->slow_paths;
    plan->c_library = allocator->c_library && plan->allocators.count == 1;
    const char *soname = module_get_soname(plan->module);
    plan->dedicated |= allocator->soname && soname && text_starts_with(soname, allocator->soname);
    add_internals(plan, candidates, allocator);
}

/* Exported malloc and free are assumed to have standard semantics. The loader's pair is private. */
static bool has_malloc_export(struct plan *plan, const struct candidates *candidates) {
    const struct symbol *malloc_symbol = find_symbol(candidates, "", "malloc");
    const struct symbol *free_symbol = find_symbol(candidates, "", "free");
    return malloc_symbol && free_symbol && !malloc_symbol->local && !free_symbol->local &&
           !libc_is_glibc_loader(module_get_soname(plan->module));
}

static void add_function(struct plan *plan, const struct allocator_function *row,
                         const struct symbol *symbol) {
    for (size_t i = 0; i < plan->functions.count; i++) {
        if (plan->functions.items[i].entry == symbol->address) {
            plan->functions.items[i].may_throw |= row->may_throw;
            return;
        }
    }
    if (plan->functions.count < PLAN_MAX_FUNCTIONS)
        array_push(&plan->functions, (struct planned_function){
                                         .row = row,
                                         .name = mem_strdup(row->name ? row->name : symbol->name),
                                         .entry = symbol->address,
                                         .end = symbol->address + symbol->size,
                                         .may_throw = row->may_throw,
                                     });
}

/*
 * GCC renames functions that LTO makes local, and splits off .part clones for partial inlining. Only a free
 * function's clone is certain to keep the pointer argument.
 */
static void add_with_clones(struct plan *plan, const struct candidates *candidates, const char *prefix,
                            const struct allocator_function *row) {
    static const char *const suffixes[] = {"", ".lto_priv.0", ".part.0", ".part.0.lto_priv.0"};
    for (size_t i = 0; i < (row->shape.kind == CALL_RELEASE ? COUNT_OF(suffixes) : 2); i++) {
        auto_free char *name = mem_printf("%s%s", row->symbol, suffixes[i]);
        const struct symbol *symbol = find_symbol(candidates, prefix, name);
        if (symbol)
            add_function(plan, row, symbol);
    }
}

static void add_functions(struct plan *plan, const struct candidates *candidates, const struct search *search,
                          const struct allocator_function *row) {
    for (; row && row->symbol; row++) {
        size_t prefixes = row->name ? search->operators : search->prefix_count;
        if (row->required_symbol)
            prefixes = !plan->c_library && find_symbol(candidates, "", row->required_symbol);
        for (size_t i = 0; i < prefixes; i++)
            add_with_clones(plan, candidates, search->prefixes[i], row);
    }
}

/* Returns `name` without the allocator's prefix, or nullptr. In a dedicated library, every name matches. */
static const char *strip_allocator_prefix(const struct plan *plan, const struct search *search,
                                          const char *name) {
    for (size_t i = 0; i < search->prefix_count; i++)
        if (*search->prefixes[i] && text_starts_with(name, search->prefixes[i]))
            return name + strlen(search->prefixes[i]);
    return plan->dedicated ? name : nullptr;
}

static bool is_allocator_code(const struct plan *plan, const struct candidates *candidates,
                              const struct search *search, uint64_t address) {
    for (size_t i = 0; i < candidates->list.count; i++) {
        const struct symbol *symbol = candidates->list.items[i];
        if (address - symbol->address < symbol->size &&
            (strip_allocator_prefix(plan, search, symbol->name + (symbol->name[0] == '_')) ||
             strip_allocator_prefix(plan, search, symbol->name) || plan_has_entry(plan, symbol->address)))
            return true;
    }
    return false;
}

/* Decodes at every byte. A false match would have to encode the function's exact address. */
static void find_direct_calls(struct plan *plan, const struct candidates *candidates,
                              const struct search *search) {
    constexpr int CHUNK = 1 << 16;
    auto_free uint8_t *bytes = mem_alloc(CHUNK + MAX_INSTRUCTION_BYTES, 1);
    for (uint64_t start = candidates->functions.start; start < candidates->functions.end; start += CHUNK) {
        size_t size = MIN_OF(candidates->functions.end - start, CHUNK + MAX_INSTRUCTION_BYTES);
        if (module_read(plan->module, start, bytes, size) < 0)
            return;
        for (size_t offset = 0; offset < size; offset++) {
            uint64_t target = decode_direct_target(bytes + offset, size - offset, start + offset);
            for (size_t i = 0; target && i < plan->unknown.count; i++) {
                struct unknown_function *function = &plan->unknown.items[i];
                if (function->entry == target && !function->called)
                    function->called = !is_allocator_code(plan, candidates, search, start + offset);
            }
        }
    }
}

static bool is_entry_point(const struct plan *plan, const struct candidates *candidates,
                           const struct search *search, const struct symbol *symbol) {
    for (const char *const *pattern = search->slow_paths; candidates->has_lto && pattern && *pattern;
         pattern++)
        if (fnmatch(*pattern, symbol->name, 0) == 0)
            return true;
    const char *name =
        symbol->local || symbol->hidden ? nullptr : strip_allocator_prefix(plan, search, symbol->name);
    return name && allocator_is_memory_function(name);
}

static void add_unknown_functions(struct plan *plan, const struct candidates *candidates,
                                  const struct search *search) {
    for (size_t i = 0; i < candidates->list.count && plan->unknown.count < PLAN_MAX_FUNCTIONS; i++) {
        const struct symbol *symbol = candidates->list.items[i];
        if (is_entry_point(plan, candidates, search, symbol) && !plan_has_entry(plan, symbol->address) &&
            find_symbol(candidates, "", symbol->name) == symbol)
            array_push(&plan->unknown,
                       (struct unknown_function){mem_strdup(symbol->name), symbol->address, false});
    }
    if (plan->unknown.count && !plan->dedicated)
        find_direct_calls(plan, candidates, search);
}

static void add_runtime_allocator(struct plan *plan) {
    const struct runtime_info *runtime = runtime_get_info(plan->module);
    if (!runtime || !runtime->allocator)
        return;
    array_push(&plan->allocators, mem_strdup(runtime->allocator));
    plan->c_library = false;
    for (size_t i = 0; i < RUNTIME_FUNCTIONS; i++) {
        const struct runtime_function *function = &runtime->functions[i];
        plan->runtime_rows[i] =
            (struct allocator_function){.symbol = function->name, .shape = function->shape};
        add_function(plan, &plan->runtime_rows[i],
                     &(struct symbol){.name = function->name,
                                      .address = function->start,
                                      .size = function->end - function->start});
    }
}

void discover_functions(struct plan *plan, const char *prefix) {
    scoped(arena_free) struct arena *arena = arena_new();
    struct candidates candidates = {.arena = arena, .functions = {UINT64_MAX, 0}};
    module_visit_symbols(plan->module, collect_candidate, &candidates);

    struct search search = {.prefixes = {""}, .prefix_count = 1};
    allocator_foreach (allocator)
        detect_allocator(plan, &candidates, allocator, &search);
    bool hinted = prefix && *prefix && find_symbol(&candidates, prefix, "malloc");
    if (hinted)
        add_prefix(&search, prefix);
    if (hinted || (plan->allocators.count == 0 && (prefix || has_malloc_export(plan, &candidates)))) {
        search.operators |= plan->allocators.count == 0 && find_symbol(&candidates, "", "malloc");
        array_push(&plan->allocators, mem_strdup(text_basename(module_get_path(plan->module))));
    }
    if (plan->allocators.count && (!prefix || !*prefix || hinted))
        allocator_foreach (allocator)
            add_functions(plan, &candidates, &search, allocator->functions);
    if (plan->functions.count && !prefix)
        add_unknown_functions(plan, &candidates, &search);
    add_runtime_allocator(plan);
    free(candidates.list.items);
    idmap_clear(&candidates.by_name);
}

static bool is_unused_allocator(struct module *module, const struct allocator *allocator) {
    return allocator->unused_if_exported &&
           module_section_contains(module, ".dynstr", allocator->unused_if_exported) &&
           !module_section_contains(module, ".dynstr", allocator->used_if_exported);
}

const char *discover_hidden_allocator(struct module *module) {
    if (module_get_soname(module) || module_has_section(module, ".symtab"))
        return nullptr;
    allocator_foreach (allocator)
        if (allocator->signature && module_section_contains(module, ".rodata", allocator->signature) &&
            !is_unused_allocator(module, allocator))
            return allocator->name;
    return nullptr;
}
