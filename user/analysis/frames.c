#include "analysis/frames.h"

#include <ctype.h>
#include <string.h>

#include "allocator/allocator.h"
#include "base/hash.h"
#include "base/libc.h"
#include "base/text.h"
#include "model/function_name.h"
#include "runtime/registry.h"

constexpr int MAX_WORDS = 8;
constexpr int WORD_SIZE = 24;
/* Maximum frames between a collector's heap expansion and its mmap call. */
constexpr int COLLECTOR_DEPTH = 12;

static bool equals_any(const char *word, const char *const *words) {
    for (; *words; words++)
        if (strcmp(word, *words) == 0)
            return true;
    return false;
}

static const char *get_basename(const char *path) {
    return path ? text_basename(path) : nullptr;
}

/* A name's words in lower case, from snake_case or CamelCase, without digits. */
struct words {
    char items[MAX_WORDS][WORD_SIZE];
    size_t count;
};

static struct words split_words(const char *name) {
    struct words words = {0};
    size_t length = 0;
    for (const unsigned char *at = (const unsigned char *)name; *at; at++) {
        if (!isalpha(*at) || (length && isupper(*at) && (islower(at[-1]) || islower(at[1]))))
            length = 0;
        if (!isalpha(*at) || (!length && words.count == MAX_WORDS))
            continue;
        words.count += !length;
        if (length + 1 < WORD_SIZE)
            words.items[words.count - 1][length++] = (char)tolower(*at);
    }
    return words;
}

/*
 * Matches names that end in an allocation verb, optionally followed by modifiers: zmalloc_usable and
 * MemoryContextAllocZero, but not alloc_session.
 */
static bool wraps_allocator(const struct frame *frame) {
    if (frame->language || !frame->function)
        return false;
    struct words words = split_words(function_name_parse(frame->function).own);
    bool last = true;
    for (size_t i = words.count; i--;) {
        const char *word = words.items[i];
        if (text_contains_any(word,
                              STRING_LIST("malloc", "calloc", "memalign", "strdup", "strndup", "memdup")) ||
            text_ends_with(word, "realloc") ||
            (last && (text_ends_with(word, "alloc") ||
                      equals_any(word, STRING_LIST("allocate", "reallocate", "mmap")))))
            return true;
        last &= equals_any(word, STRING_LIST("aligned", "array", "block", "bytes", "checked", "chunk",
                                             "context", "create", "die", "ex", "extended", "fail", "from",
                                             "huge", "impl", "internal", "large", "mem", "memory", "n", "new",
                                             "nn", "or", "pages", "raw", "set", "size", "slow", "small",
                                             "uninitialized", "zero", "zeroed"));
    }
    return false;
}

/* Inlined C++ functions may lack their namespace, and header directories differ between compilers. */
static bool is_native_library(const struct frame *frame) {
    return libc_is_glibc(frame->module) || libc_is_glibc_loader(frame->module) ||
           allocator_find_by_library(frame->module) ||
           text_starts_with_any(
               get_basename(frame->module),
               STRING_LIST("libstdc++.", "libc++.", "libc++abi.", "libgcc_s.", "libffi.", "libstd-")) ||
           text_contains_any(frame->file, STRING_LIST("/include/c++/", "/rustc/", "/rustlib/", "/rust/deps/",
                                                      "/src/rustc-")) ||
           text_starts_with_any(frame->function,
                                STRING_LIST("operator new", "std::", "<std::", "void std::", "__gnu_cxx::",
                                            "alloc::", "<alloc::", "core::", "<core::", "<T as ",
                                            "hashbrown::", "<hashbrown::", "__rust_", "__rdl_",
                                            "pthread_create", "__pthread_", "allocate_stack", "__libc_")) ||
           (frame->function && strcmp(frame->function, "_start") == 0);
}

static bool is_standard_library(const struct frame *frame) {
    runtime_foreach (type)
        if (type->traits.language == frame->language && type->is_standard_library &&
            type->is_standard_library(frame))
            return true;
    return !frame->language && is_native_library(frame);
}

static bool is_runtime(const struct frame *frame) {
    if (frame->language)
        return false;
    runtime_foreach (type)
        if (text_starts_with_any(frame->function, type->functions) ||
            (text_contains_any(frame->module, type->directories) && !runtime_is_package_path(frame->module)))
            return true;
    return frame->interpreter || runtime_find_by_frame(frame) ||
           (!frame->module && !frame->file && !frame->function);
}

static enum frame_role classify_frame(const struct frame *frame) {
    if (is_standard_library(frame))
        return ROLE_LIBRARY;
    if (is_runtime(frame))
        return ROLE_RUNTIME;
    return wraps_allocator(frame) ? ROLE_WRAPPER : ROLE_OWN;
}

/* Skips the one-character JIT tier marker that a perf map puts before the function name. */
static uint64_t hash_function(const struct frame *frame) {
    const char *tier = frame->jit ? strpbrk(frame->function, "~*^+") : nullptr;
    return hash_text(tier ? tier + 1 : frame->function, 0);
}

static struct frame_info compute_frame_info(const struct frame *frame) {
    struct frame_info info = {.role = classify_frame(frame)};
    uint64_t module_hash = hash_text(get_basename(frame->module ? frame->module : frame->file), 0);
    if (frame->function)
        info.function = hash_word(hash_function(frame) ^ module_hash) | 1;
    /* An address without a module is not stable across runs. */
    uint64_t position = frame->line ? frame->line : frame->module ? frame->offset : 0;
    info.location = hash_bytes(&position, sizeof(position),
                               hash_text(get_basename(frame->file), info.function ^ module_hash));
    return info;
}

void role_cache_clear(struct role_cache *cache) {
    idmap_clear(&cache->info);
    arena_free(take_ptr(cache->arena));
}

struct frame_info frame_get_info(struct role_cache *cache, const struct frame *frame) {
    const struct frame_info *known = cache ? idmap_get(&cache->info, (uintptr_t)frame) : nullptr;
    if (known)
        return *known;
    struct frame_info info = compute_frame_info(frame);
    if (cache) {
        cache->arena = cache->arena ? cache->arena : arena_new();
        idmap_put(&cache->info, (uintptr_t)frame, arena_copy(cache->arena, &info, 1, sizeof(info)));
    }
    return info;
}

bool frame_is_constructor(const struct frame *frame) {
    struct function_name name = function_name_parse(frame->function);
    /* An inlined C++ constructor has only its class's name. */
    bool bare_class =
        frame->inlined && !name.scope[0] && isupper((unsigned char)name.own[0]) && !strchr(name.own, '_');
    if (bare_class || (name.own[0] && strcmp(name.own, name.scope) == 0) ||
        text_contains_any(frame->function, STRING_LIST("<init>")))
        return true;
    struct words words = split_words(name.own);
    for (size_t i = 0; i < words.count; i++)
        if (equals_any(words.items[i],
                       STRING_LIST("alloc", "allocate", "build", "clone", "compile", "construct", "copy",
                                   "decode", "duplicate", "init", "initialize", "make", "open", "parse",
                                   "prepare", "printf")) ||
            text_contains_any(words.items[i], STRING_LIST("create", "new")) ||
            text_ends_with(words.items[i], "dup"))
            return true;
    return false;
}

static bool name_has_word(const struct frame *frame, const char *const *candidates) {
    struct words words = split_words(function_name_parse(frame->function).own);
    for (size_t i = 0; i < words.count; i++)
        if (equals_any(words.items[i], candidates))
            return true;
    return false;
}

bool frame_is_thread_loop(const struct frame *frame) {
    return name_has_word(frame, STRING_LIST("forever", "loop", "main", "run", "worker"));
}

bool frame_is_dispatcher(const struct frame *frame) {
    return frame->language && name_has_word(frame, STRING_LIST("forever", "worker"));
}

size_t stack_find_own_frame(struct role_cache *cache, const struct site *site, size_t from) {
    while (from < site->stack.depth && frame_get_info(cache, site->stack.frames[from]).role != ROLE_OWN)
        from++;
    return from;
}

static bool is_same_module(const struct frame *a, const struct frame *b) {
    return a->module == b->module || (a->module && b->module && strcmp(a->module, b->module) == 0);
}

static bool is_installed_library(const struct frame *frame) {
    return text_contains_any(frame->module, STRING_LIST("/lib/", "/lib64/")) &&
           strstr(get_basename(frame->module), ".so") && !runtime_is_package_path(frame->module);
}

bool frame_is_packaged(const struct frame *frame) {
    return frame->language && (runtime_is_package_path(frame->file) ||
                               text_starts_with_any(frame->file, STRING_LIST("<string>")));
}

/* Whether frame returns newly read or converted data. C getters mostly return borrowed pointers. */
static bool returns_new_object(const struct frame *frame) {
    return name_has_word(frame, STRING_LIST("fetch", "fetchall", "from", "load", "loads", "query", "read")) ||
           (frame->language && name_has_word(frame, STRING_LIST("all", "find", "first", "get", "to"))) ||
           frame_is_constructor(frame);
}

size_t stack_find_program_frame(const struct site *site, size_t from) {
    while ((from = stack_find_own_frame(nullptr, site, from)) < site->stack.depth &&
           (frame_is_packaged(site->stack.frames[from]) || is_installed_library(site->stack.frames[from])))
        from++;
    return from;
}

/* Returns the index of the script frame for which a package created an object, or else index. */
static size_t find_package_caller(struct role_cache *cache, const struct site *site, size_t index) {
    size_t entry = index, caller = index;
    while ((caller = stack_find_own_frame(cache, site, caller + 1)) < site->stack.depth &&
           frame_is_packaged(site->stack.frames[caller]))
        entry = caller;
    return caller < site->stack.depth && site->stack.frames[caller]->language &&
                   returns_new_object(site->stack.frames[entry])
               ? caller
               : index;
}

/* Returns the index of the caller on whose behalf the frame at index allocates, or else index. */
static size_t find_responsible_frame(struct role_cache *cache, const struct site *site, size_t index) {
    const struct frame *frame = site->stack.frames[index];
    size_t caller = index + 1;
    /* A stripped pool allocator has symbols only for its entry points. */
    while (!frame->function && caller < MIN_OF(site->stack.depth, index + 3) &&
           !site->stack.frames[caller]->function)
        caller++;
    if (!frame->function && caller < site->stack.depth &&
        frame_get_info(cache, site->stack.frames[caller]).role == ROLE_WRAPPER)
        return caller;
    if (frame_is_packaged(frame))
        return find_package_caller(cache, site, index);
    if (!is_installed_library(frame))
        return index;

    /* A library does not own objects that it creates for its caller or for a language's standard library. */
    while (caller < site->stack.depth && is_same_module(site->stack.frames[caller], frame))
        caller++;
    if (caller == site->stack.depth)
        return index;
    bool for_runtime = site->stack.frames[caller]->language ||
                       frame_get_info(cache, site->stack.frames[caller]).role == ROLE_RUNTIME;
    return for_runtime || returns_new_object(site->stack.frames[caller - 1]) ? caller : index;
}

/* Returns 1 if the first frame is the allocator function or a heap dump's class; otherwise 0. */
static size_t skip_allocator(const struct site *site) {
    if (site->stack.depth < 2)
        return 0;
    const struct frame *first = site->stack.frames[0];
    return (first->exact && site->kind != KIND_FAULTS) || !(first->module || first->offset || first->file);
}

size_t stack_find_culprit(struct role_cache *cache, const struct site *site) {
    size_t first = skip_allocator(site);
    size_t innermost = stack_find_own_frame(cache, site, first);
    for (size_t at = innermost, next; at < site->stack.depth; at = stack_find_own_frame(cache, site, next))
        if ((next = find_responsible_frame(cache, site, at)) == at)
            return at;
    if (innermost < site->stack.depth)
        return innermost;
    for (size_t i = first; i < site->stack.depth; i++)
        if (site->stack.frames[i]->language)
            return i;
    for (size_t i = first; i < site->stack.depth; i++) {
        if (i > first && site->stack.frames[i]->jit)
            return i - 1;
        if (frame_get_info(cache, site->stack.frames[i]).role != ROLE_LIBRARY &&
            !wraps_allocator(site->stack.frames[i]))
            return i;
    }
    return first;
}

bool stack_extends_container(const struct site *site, size_t culprit) {
    /* In any language, matches an array that has been reallocated to larger sizes. */
    if (site->usage.live.blocks <= 2 && site->usage.allocated.blocks > site->usage.live.blocks &&
        site->usage.allocated.bytes / site->usage.allocated.blocks < site->usage.live.bytes / 2)
        return true;
    for (size_t i = 0; i < culprit; i++) {
        const char *function = site->stack.frames[i]->function;
        if (text_contains_any(function, STRING_LIST("basic_string<", "string::String")) && i + 1 == culprit)
            return false;
        if (site->usage.live.blocks <= 2 && function && strcmp(function, "realloc") == 0)
            return true;
        if (text_contains_any(function,
                              STRING_LIST("_Rb_tree", "_Hashtable", "_M_realloc_", "_M_push_back_aux",
                                          "_M_create_node", "__tree", "__hash_table", "_slow_path",
                                          "reserve_rehash", "grow_amortized", "btree::")))
            return true;
        runtime_foreach (type)
            if (text_contains_any(function, type->container_functions))
                return true;
    }
    return false;
}

bool stack_is_runtime_internal(const struct site *site) {
    size_t culprit = stack_find_culprit(nullptr, site);
    return site->stack.depth && classify_frame(site->stack.frames[culprit]) == ROLE_RUNTIME;
}

static bool stack_contains_any(const struct site *site, const char *const *parts) {
    for (size_t i = 0; i < MIN_OF(site->stack.depth, (size_t)COLLECTOR_DEPTH); i++)
        if (text_contains_any(site->stack.frames[i]->function, parts))
            return true;
    return false;
}

bool stack_creates_thread(const struct site *site) {
    return site->kind == KIND_MMAP && stack_contains_any(site, STRING_LIST("pthread_create"));
}

const char *stack_get_gc_heap(const struct site *site) {
    if ((site->kind != KIND_MMAP && site->kind != KIND_VM) || stack_creates_thread(site))
        return nullptr;
    size_t index = 0;
    while (index < site->stack.depth && is_native_library(site->stack.frames[index]))
        index++;
    const struct runtime_type *owner =
        index < site->stack.depth ? runtime_find_by_frame(site->stack.frames[index]) : nullptr;
    const struct allocation_totals *allocated = &site->usage.allocated;
    runtime_foreach (type) {
        const struct runtime_gc *gc = &type->gc;
        if (gc->name && (!gc->maps_from_own_file || owner == type) &&
            (!gc->functions[0] || stack_contains_any(site, gc->functions)) &&
            (!gc->max_mapping_bytes || allocated->bytes <= allocated->blocks * gc->max_mapping_bytes))
            return gc->name;
    }
    return nullptr;
}
