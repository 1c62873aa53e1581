#include "heap/types.h"

#include <string.h>

#include "base/hash.h"
#include "base/text.h"
#include "symbols/demangle.h"

constexpr int MAX_NAME = 1024;
constexpr int MAX_CACHED_WORDS = 1 << 20;

struct type {
    const char *name;
    unsigned header_size;
};

struct types {
    struct images *images;
    const struct heap_ops *ops;
    struct arena *arena;
    ARRAY(struct type) named;
    struct idmap by_word, by_name; /* a class, plus one */
};

struct types *types_new(struct images *images, const struct heap_ops *ops) {
    struct types *types = mem_new(struct types);
    *types = (struct types){.images = images, .ops = ops, .arena = arena_new()};
    return types;
}

void types_free(struct types *types) {
    if (!types)
        return;
    idmap_clear(&types->by_word);
    idmap_clear(&types->by_name);
    free(types->named.items);
    arena_free(types->arena);
    free(types);
}

size_t types_count_classes(const struct types *types) {
    return SIZE_CLASSES + types->named.count;
}

const char *types_get_name(const struct types *types, unsigned class) {
    return class < SIZE_CLASSES ? nullptr : types->named.items[class - SIZE_CLASSES].name;
}

unsigned types_get_header_size(const struct types *types, unsigned class) {
    return class < SIZE_CLASSES ? 0 : types->named.items[class - SIZE_CLASSES].header_size;
}

/* Caches and returns the class for key. name may be nullptr. */
static uint16_t cache_class(struct types *types, uint64_t key, const char *name, unsigned header_size) {
    uint64_t name_key = hash_text(name, header_size);
    uintptr_t cached = (uintptr_t)idmap_get(&types->by_name, name_key);
    if (!cached && name && types_count_classes(types) < UINT16_MAX) {
        array_push(&types->named, (struct type){text_escape_copy(types->arena, name), header_size});
        cached = types_count_classes(types);
        idmap_put(&types->by_name, name_key, (void *)cached);
    }
    cached = MAX_OF(cached, 1);
    if (types->by_word.count >= MAX_CACHED_WORDS)
        idmap_clear(&types->by_word);
    idmap_put(&types->by_word, key, (void *)cached);
    return (uint16_t)(cached - 1);
}

static uint64_t read_word(const struct types *types, uint64_t address) {
    return images_read_word(types->images, address);
}

static void read_string(const struct types *types, uint64_t address, char text[MAX_NAME]) {
    images_read_bytes(types->images, address, text, MAX_NAME - 1);
    text[MAX_NAME - 1] = '\0';
}

/* make_shared() puts the object after a control block, whose first template argument is its type. */
static const char *unwrap_shared_ptr(struct arena *arena, const char *name) {
    static const char *const wrappers[] = {"std::_Sp_counted_ptr_inplace<",
                                           "std::__1::__shared_ptr_emplace<"};
    for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
        if (!text_starts_with(name, wrappers[i]))
            continue;
        const char *start = name + strlen(wrappers[i]);
        const char *end = start;
        for (int depth = 0; *end && (depth || *end != ','); end++)
            depth += (*end == '<' || *end == '(') - (*end == '>' || *end == ')');
        return arena_printf(arena, "%.*s", (int)(end - start), start);
    }
    return name;
}

/* A vtable's function pointers are preceded by the offset-to-top and the type_info pointer. */
static const char *get_vtable_type_name(const struct types *types, uint64_t address, struct arena *arena) {
    static const char prefix[] = "vtable for ";
    if (read_word(types, address - 2 * WORD) != 0)
        return nullptr;
    uint64_t type_info = read_word(types, address - WORD);
    uint64_t name = read_word(types, type_info + WORD);
    const char *symbol = nullptr;
    if (images_contain_address(types->images, type_info) &&
        images_contain_address(types->images, read_word(types, type_info)) &&
        images_contain_address(types->images, name)) {
        char text[MAX_NAME];
        read_string(types, name, text);
        /* "*" marks a file-local type. A name such as "i" is not a class, so this is not a vtable. */
        const char *mangled = text + (text[0] == '*');
        if (mangled[0] && strchr("NSZ123456789", mangled[0]))
            symbol = arena_printf(arena, "_ZTV%s", mangled);
    }
    symbol = symbol ? symbol : images_find_symbol(types->images, address).symbol;
    const char *demangled = symbol && text_starts_with(symbol, "_ZTV") ? demangle_symbol(arena, symbol) : "";
    return text_starts_with(demangled, prefix) ? unwrap_shared_ptr(arena, demangled + strlen(prefix))
                                               : nullptr;
}

static uint16_t classify_vtable(struct types *types, uint64_t word) {
    uintptr_t cached = (uintptr_t)idmap_get(&types->by_word, word);
    if (cached || word % WORD || !images_contain_address(types->images, word))
        return (uint16_t)(cached ? cached - 1 : 0);
    scoped(arena_free) struct arena *arena = arena_new();
    return cache_class(types, word, get_vtable_type_name(types, word, arena), 0);
}

static uint16_t classify_object(struct types *types, uint64_t offset, uint64_t word,
                                const struct block *target) {
    int header_size = types->ops->get_header_size(offset, word, target);
    if (header_size < 0)
        return 0;
    uint64_t key = word | offset << 56;
    uintptr_t cached = (uintptr_t)idmap_get(&types->by_word, key);
    if (cached || (!target && !images_contain_address(types->images, word)))
        return (uint16_t)(cached ? cached - 1 : 0);
    char name[MAX_NAME] = "";
    uint64_t name_address = types->ops->find_type_name(types->images, word);
    if (name_address)
        read_string(types, name_address, name);
    return cache_class(types, key, name[0] ? name : nullptr, (unsigned)header_size);
}

uint16_t types_classify_block(void *context, uint64_t offset, uint64_t word, const struct block *target) {
    struct types *types = context;
    if (offset == 0)
        return target ? 0 : classify_vtable(types, word);
    return types->ops ? classify_object(types, offset, word, target) : 0;
}
