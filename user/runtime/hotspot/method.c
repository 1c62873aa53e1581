/* A method's name, file and lines. */
#include "runtime/hotspot/hotspot.h"
#include "runtime/target.h"

constexpr int HAS_LINES = 1 << 0;
constexpr int HIDDEN_IN_17 = 1 << 3; /* of the Method's flags */
constexpr int HIDDEN_FROM_21 = 1 << 12;
constexpr int MAX_LINE_TABLE_BYTES = 1 << 16;

/* Decodes Pack200's UNSIGNED5. From JDK 20, each byte is offset by 1 so that none is 0. */
uint32_t hotspot_read_unsigned(const struct hotspot *vm, struct bytes *stream) {
    constexpr int FIRST_CONTINUING = 192;
    uint32_t sum = 0;
    uint32_t byte = FIRST_CONTINUING;
    for (unsigned shift = 0; byte >= FIRST_CONTINUING && shift <= 24; shift += 6) {
        byte = (uint32_t)bytes_read_unsigned(stream, 1);
        sum += (byte - (vm->major >= 20)) << shift;
    }
    return stream->failed ? 0 : sum;
}

static uint32_t read_signed(const struct hotspot *vm, struct bytes *stream) {
    uint32_t number = hotspot_read_unsigned(vm, stream);
    return number >> 1 ^ -(number & 1);
}

/* The entries are unsorted and end with a 0. Returns false if table ends before that. */
static bool find_line(const struct hotspot *vm, struct bytes table, int64_t index, uint32_t *found) {
    uint32_t current_index = 0;
    uint32_t line = 0;
    uint32_t best = 0;
    for (uint32_t byte; (byte = (uint32_t)bytes_read_unsigned(&table, 1));) {
        current_index += byte == UINT8_MAX ? read_signed(vm, &table) : byte >> 3;
        line += byte == UINT8_MAX ? read_signed(vm, &table) : byte & 7;
        if (current_index <= index && current_index >= best) {
            best = current_index;
            *found = line;
        }
        if (current_index == index)
            break;
    }
    return !table.failed;
}

static uint32_t read_line_number(const struct runtime *runtime, uint64_t table, int64_t index) {
    uint32_t line = 0;
    for (size_t size = 256; size <= MAX_LINE_TABLE_BYTES; size *= 16) {
        auto_free uint8_t *copy = mem_alloc(size, 1);
        struct bytes bytes = {copy, copy + target_read(runtime, table, copy, size), false};
        if (find_line(runtime->data, bytes, index, &line))
            return line;
    }
    return 0;
}

static char *read_symbol(const struct runtime *runtime, struct arena *arena, uint64_t symbol) {
    const struct hotspot *vm = runtime->data;
    uint64_t length = target_read_number(runtime, symbol + vm->symbol_length, sizeof(uint16_t));
    return length ? (char *)target_read_bytes(runtime, arena, symbol + vm->symbol_text, length).cursor
                  : nullptr;
}

/* Reads the constant pool symbol whose index is stored at address. */
static const char *read_pool_symbol(const struct runtime *runtime, struct arena *arena, uint64_t pool,
                                    uint64_t address) {
    const struct hotspot *vm = runtime->data;
    uint64_t index = target_read_number(runtime, address, sizeof(uint16_t));
    return index ? read_symbol(runtime, arena,
                               target_read_word(runtime, pool + vm->pool_size + index * sizeof(uint64_t)))
                 : nullptr;
}

enum method_kind hotspot_get_position(const struct runtime *runtime, struct arena *arena, uint64_t method,
                                      int64_t index, struct position *position) {
    const struct hotspot *vm = runtime->data;
    uint64_t constant = target_read_word(runtime, method + vm->method_constant);
    uint64_t pool = target_read_word(runtime, constant + vm->constant_pool);
    uint64_t holder = target_read_word(runtime, pool + vm->pool_holder);
    char *class = read_symbol(runtime, arena, target_read_word(runtime, holder + vm->class_name));
    const char *name = read_pool_symbol(runtime, arena, pool, constant + vm->constant_name);
    if (!class || !name)
        return METHOD_UNREADABLE;
    uint64_t flags = target_read_number(runtime, constant + vm->constant_flags, sizeof(uint16_t));
    if (vm->major == 17
            ? target_read_number(runtime, method + vm->method_flags, sizeof(uint16_t)) & HIDDEN_IN_17
            : flags & HIDDEN_FROM_21)
        return METHOD_HIDDEN;

    for (char *slash = class; (slash = strchr(slash, '/'));)
        *slash = '.';
    uint64_t code_bytes = target_read_number(runtime, constant + vm->constant_code_bytes, sizeof(uint16_t));
    *position = (struct position){
        .language = LANGUAGE_JAVA,
        .function = arena_printf(arena, "%s.%s", class, name),
        .file = read_pool_symbol(runtime, arena, pool, pool + vm->pool_source_file),
    };
    /* The bytecodes follow the ConstMethod, then the line table. index is -1 at method entry. */
    if (flags & HAS_LINES && index < (int64_t)code_bytes)
        position->line =
            read_line_number(runtime, constant + vm->constant_size + code_bytes, MAX_OF(index, 0));
    return METHOD_VISIBLE;
}
