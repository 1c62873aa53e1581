/* Strings, and the name, script and lines of a function. */
#include "base/hash.h"
#include "base/text.h"
#include "runtime/frame_cache.h"
#include "runtime/v8/v8.h"

constexpr uint64_t MAX_SOURCE_CHARACTERS = 32 * MIB;
constexpr uint64_t MAX_LINE_TABLE_BYTES = 16 * MIB;

constexpr int MAP_OBJECT_WORDS = 8;
constexpr int MAP_TYPE = 12;
constexpr int FIRST_OTHER_TYPE = 128; /* lower types are strings, composed of the following bits */
constexpr int STRING_FORM = 7;
constexpr int STRING_IS_NARROW = 8;
constexpr int STRING_IS_UNCACHED = 16;
constexpr int STRING_LENGTH = 12;
constexpr int STRING_FIRST = 16;
constexpr int STRING_SECOND = 24;
constexpr int MAX_STRING_PARTS = 256;

constexpr int SCOPE_LOCAL_COUNT = 24;
constexpr int SCOPE_MAX_LISTED_LOCALS = 75;
constexpr int SCRIPT_SOURCE = 8;
constexpr int SCRIPT_NAME = 16;
constexpr int SCRIPT_FIRST_LINE = 24;

enum string_form {
    SEQUENTIAL = 0,
    CONCATENATED = 1,
    EXTERNAL = 2,
    SLICED = 3,
    THIN = 5
};

uint64_t v8_read_type(const struct runtime *runtime, uint64_t object) {
    uint64_t map = v8_read_member(runtime, object, 0);
    return v8_is_object(map) ? target_read_number(runtime, map - 1 + MAP_TYPE, sizeof(uint16_t)) : V8_NO_TYPE;
}

struct bytes v8_read_bytes(const struct runtime *runtime, struct arena *arena, uint64_t array,
                           uint64_t offset) {
    return target_read_bytes(runtime, arena, array - 1 + offset,
                             (uint32_t)v8_decode_smi(v8_read_member(runtime, array, V8_ARRAY_LENGTH)));
}

/* Returns 0 if the object is not a string. */
static size_t get_string_length(const struct runtime *runtime, uint64_t string) {
    return v8_read_type(runtime, string) < FIRST_OTHER_TYPE
               ? target_read_number(runtime, string - 1 + STRING_LENGTH, sizeof(uint32_t))
               : 0;
}

/* A string is a tree of parts; *budget limits the number of nodes visited. */
static bool read_characters(const struct runtime *runtime, uint64_t string, size_t start, size_t count,
                            uint16_t *to, unsigned *budget) {
    if (count == 0)
        return true;
    uint64_t type = v8_read_type(runtime, string);
    if (type >= FIRST_OTHER_TYPE || *budget == 0)
        return false;
    --*budget;
    uint64_t first = v8_read_member(runtime, string, STRING_FIRST);
    uint64_t second = v8_read_member(runtime, string, STRING_SECOND);
    enum string_form form = type & STRING_FORM;
    if (form == THIN || form == SLICED)
        return read_characters(runtime, first, start + (form == SLICED ? (uint32_t)v8_decode_smi(second) : 0),
                               count, to, budget);
    if (form == CONCATENATED) {
        size_t split = get_string_length(runtime, first);
        size_t before = start < split ? MIN_OF(count, split - start) : 0;
        return read_characters(runtime, first, start, before, to, budget) &&
               read_characters(runtime, second, start + before - split, count - before, to + before, budget);
    }
    if (form != SEQUENTIAL && (form != EXTERNAL || type & STRING_IS_UNCACHED))
        return false;
    size_t width = type & STRING_IS_NARROW ? 1 : 2;
    uint64_t data = form == EXTERNAL ? second : string - 1 + STRING_FIRST;
    if (target_read(runtime, data + start * width, to, count * width) != count * width)
        return false;
    for (size_t i = count; width == 1 && i-- > 0;)
        to[i] = ((const uint8_t *)to)[i];
    return true;
}

/* Returns nullptr if the object is empty or not a string. */
static const char *read_string(const struct runtime *runtime, struct arena *arena, uint64_t string) {
    uint16_t characters[TEXT_MAX_NAME];
    size_t length = get_string_length(runtime, string);
    length = MIN_OF(length, COUNT_OF(characters));
    if (!length || !read_characters(runtime, string, 0, length, characters, &(unsigned){MAX_STRING_PARTS}))
        return nullptr;
    return text_convert_to_utf8(
        arena, (struct bytes){(uint8_t *)characters, (uint8_t *)(characters + length), false},
        sizeof(*characters));
}

/* After its locals' names and traits, a ScopeInfo has the function's name, a slot, and the inferred name. */
static const char *read_function_name(const struct runtime *runtime, struct arena *arena, uint64_t shared) {
    const struct v8_build *v8 = runtime->build->data;
    uint64_t scope = v8_read_member(runtime, shared, v8->layout.shared_name);
    if (v8_read_type(runtime, scope) != v8->scope_type)
        return read_string(runtime, arena, scope);
    uint64_t locals = (uint32_t)v8_decode_smi(v8_read_member(runtime, scope, SCOPE_LOCAL_COUNT));
    uint64_t offset =
        (1 + v8->layout.scope_first_variable + locals + (locals < SCOPE_MAX_LISTED_LOCALS ? locals : 1)) *
        V8_WORD;
    return read_string(runtime, arena, v8_read_member(runtime, scope, offset))
               ?: read_string(runtime, arena, v8_read_member(runtime, scope, offset + 2 * (uint64_t)V8_WORD));
}

/*
 * The computed name is the function object's last member. It is cached by SharedFunctionInfo, for inlined
 * calls too.
 */
void v8_cache_function_name(struct runtime *runtime, uint64_t function) {
    const struct v8_build *v8 = runtime->build->data;
    /* A moved object has a forwarding address instead of its map. */
    for (int moves = 0; moves < 2 && !v8_is_object(v8_read_member(runtime, function, 0)); moves++)
        function = v8_read_member(runtime, function, 0) + 1;
    uint64_t shared = v8_read_member(runtime, function, v8->layout.function_shared);
    uint64_t words = (uint8_t)v8_read_member(runtime, v8_read_member(runtime, function, 0), MAP_OBJECT_WORDS);
    scoped(arena_free) struct arena *arena = arena_new();
    const char *name = read_string(runtime, arena, v8_read_member(runtime, function, (words - 1) * V8_WORD));
    if (name && words * V8_WORD > v8->layout.function_shared &&
        v8_read_type(runtime, shared) == v8->shared_type && !frame_cache_get(runtime, shared))
        (void)frame_cache_put(runtime, shared, shared - 1 + v8->layout.shared_name,
                              &(struct position){.function = name}, 1);
}

/* Start offsets of every line except the first. */
struct line_table {
    ARRAY(uint32_t) starts;
};

void v8_clear_line_tables(struct v8_process *process) {
    struct line_table *table;
    idmap_foreach (&process->line_tables, table) {
        free(table->starts.items);
        free(table);
    }
    idmap_clear(&process->line_tables);
    process->line_table_bytes = 0;
}

static const struct line_table *get_line_table(struct runtime *runtime, uint64_t script) {
    struct v8_process *process = runtime->data;
    uint64_t source = v8_read_member(runtime, script, SCRIPT_SOURCE);
    size_t length = get_string_length(runtime, source);
    uint64_t key = hash_word(script + hash_word(source + hash_word(length)));
    struct line_table *table = idmap_get(&process->line_tables, key);
    if (table || !length || length > MAX_SOURCE_CHARACTERS)
        return table;
    auto_free uint16_t *text = mem_alloc(length + 1, sizeof(*text));
    if (!read_characters(runtime, source, 0, length, text, &(unsigned){MAX_STRING_PARTS}))
        return nullptr;
    if (process->line_table_bytes > MAX_LINE_TABLE_BYTES)
        v8_clear_line_tables(process);
    table = mem_new(struct line_table);
    for (uint32_t i = 0; i < length && table->starts.count < MAX_LINE_TABLE_BYTES / sizeof(i); i++)
        if (text[i] == '\n' || (text[i] == '\r' && text[i + 1] != '\n') || text[i] == u'\u2028' ||
            text[i] == u'\u2029')
            array_push(&table->starts, i + 1);
    process->line_table_bytes += 4 * sizeof(*table) + table->starts.capacity * sizeof(uint32_t);
    idmap_put(&process->line_tables, key, table);
    return table;
}

static uint32_t find_line(struct runtime *runtime, uint64_t script, int64_t character) {
    const struct line_table *table = character >= 0 ? get_line_table(runtime, script) : nullptr;
    if (!table)
        return 0;
    size_t low = 0;
    for (size_t high = table->starts.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (table->starts.items[middle] <= character)
            low = middle + 1;
        else
            high = middle;
    }
    return (uint32_t)low + 1 + (uint32_t)v8_decode_smi(v8_read_member(runtime, script, SCRIPT_FIRST_LINE));
}

struct position v8_get_position(struct runtime *runtime, struct arena *arena, uint64_t shared,
                                int64_t character) {
    const struct v8_build *v8 = runtime->build->data;
    struct position position = {.language = LANGUAGE_JAVASCRIPT};
    if (v8_read_type(runtime, shared) != v8->shared_type)
        return position;
    const struct cached_frame *computed = frame_cache_get(runtime, shared);
    position.function = computed ? positions_get(runtime->positions, computed->locations[0]).function
                                 : read_function_name(runtime, arena, shared) ?: "<anonymous>";
    uint64_t script = v8_read_member(runtime, shared, v8->layout.shared_script);
    if (v8_read_type(runtime, script) == v8->script_type) {
        position.file = read_string(runtime, arena, v8_read_member(runtime, script, SCRIPT_NAME));
        position.line = find_line(runtime, script, character);
    }
    return position;
}
