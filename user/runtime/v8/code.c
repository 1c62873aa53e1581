/* Maps an address in compiled code, or a bytecode offset, to a character offset in a script. */
#include "runtime/v8/v8.h"

constexpr int STREAM_ALIGNMENT = 16;
constexpr int STREAM_CODE = 8;
constexpr int SEARCH_STRIDE = 16 << 10;
constexpr int MAX_CODE_BYTES = 2 << 20;
constexpr int MAX_CANDIDATES = 64;

/* Indexes in DeoptimizationData, relative to layout.deopt_shared. */
constexpr int DEOPT_INLININGS = 1;
constexpr int DEOPT_EXIT_START = 2;
constexpr int DEOPT_EAGER_COUNT = 3;
constexpr int DEOPT_FIRST_RETURN = 7;
constexpr int DEOPT_EXIT_BYTES = 4;
constexpr int INLINING_BYTES = 16;
constexpr int WRAPPED_SHARED = 8;
constexpr int WEAK_REFERENCE = 2;

constexpr int OPERAND_SCALES = 3;
constexpr int PREFIX_BYTECODES = 4;

static bool is_stream_map(struct runtime *runtime, uint64_t address, uint64_t word, unsigned *candidates) {
    const struct v8_build *v8 = runtime->build->data;
    struct v8_process *process = runtime->data;
    if (!process->stream_map && v8_is_object(word) && word >> USER_ADDRESS_BITS == 0 && word >> 32 &&
        ++*candidates <= MAX_CANDIDATES && v8_read_type(runtime, address + 1) == v8->stream_type &&
        v8_read_type(runtime, target_read_word(runtime, address + STREAM_CODE)) == v8->code_type)
        process->stream_map = word;
    return word && word == process->stream_map;
}

/* Searches backward from address for the map word that starts the enclosing InstructionStream. */
uint64_t v8_find_code(struct runtime *runtime, uint64_t address) {
    const struct v8_build *v8 = runtime->build->data;
    unsigned candidates = 0;
    uint64_t words[SEARCH_STRIDE / V8_WORD];
    for (uint64_t end = address, start; address - end < MAX_CODE_BYTES; end = start) {
        start = (end - 1) & -(uint64_t)SEARCH_STRIDE;
        if (!target_read(runtime, start, words, end - start))
            break;
        for (uint64_t at = (end - start) & -(uint64_t)STREAM_ALIGNMENT; at > 0;) {
            at -= STREAM_ALIGNMENT;
            if (!is_stream_map(runtime, start + at, words[at / V8_WORD], &candidates))
                continue;
            uint64_t code = words[(at + STREAM_CODE) / V8_WORD];
            uint64_t body = start + at + v8->layout.stream_body;
            return v8_read_member(runtime, code, V8_CODE_START) == body &&
                           address - body <= (uint32_t)v8_read_member(runtime, code, v8->layout.code_size)
                       ? code
                       : 0;
        }
    }
    return 0;
}

static int64_t read_zigzag(struct bytes *table) {
    uint64_t bits = bytes_read_uleb(table);
    return (int64_t)(bits >> 1 ^ -(bits & 1));
}

/* Returns the SourcePosition of the last entry at or before offset, or 0. */
static uint64_t find_source_position(const struct v8_layout *layout, struct bytes table, int64_t offset) {
    uint64_t at = UINT64_MAX; /* the entry of the function comes before its first instruction */
    uint64_t position = 0;
    while (bytes_has_more(&table)) {
        /* The low bits are flags: statement or expression, and in Node 26 whether it can have a breakpoint.
         */
        at += bytes_read_uleb(&table) >> layout->position_flag_bits;
        if ((int64_t)at > offset)
            break;
        position += (uint64_t)read_zigzag(&table);
    }
    return position;
}

static int64_t get_script_offset(uint64_t position) {
    return (int64_t)(position >> 1 & ((1U << 30) - 1)) - 1;
}

static int64_t get_inlining_id(uint64_t position) {
    return (int64_t)(position >> 31 & UINT16_MAX) - 1;
}

int64_t v8_find_script_offset(const struct runtime *runtime, struct arena *arena, uint64_t bytecodes,
                              int64_t offset) {
    const struct v8_build *v8 = runtime->build->data;
    uint64_t table = v8_read_member(runtime, bytecodes, v8->layout.bytecode_positions);
    return get_script_offset(
        find_source_position(&v8->layout, v8_read_bytes(runtime, arena, table, V8_ARRAY_ITEMS), offset));
}

/* The table has the length of the prologue, and then of each bytecode's instructions. */
int64_t v8_find_baseline_offset(const struct runtime *runtime, struct arena *arena, uint64_t code,
                                uint64_t address) {
    const struct v8_build *v8 = runtime->build->data;
    struct bytes lengths = v8_read_bytes(
        runtime, arena, v8_read_member(runtime, code, v8->layout.code_positions), V8_ARRAY_ITEMS);
    struct bytes bytecodes = v8_read_bytes(
        runtime, arena, v8_read_member(runtime, code, v8->layout.code_data), v8->layout.bytecode_body);
    size_t kinds = (size_t)(v8->bytecode_sizes.end - v8->bytecode_sizes.cursor) / OPERAND_SCALES;
    const uint8_t *first = bytecodes.cursor;
    uint64_t end = v8_read_member(runtime, code, V8_CODE_START) + bytes_read_uleb(&lengths);
    while (bytes_has_more(&lengths) && bytes_has_more(&bytecodes)) {
        end += bytes_read_uleb(&lengths);
        if (address <= end)
            return bytecodes.cursor - first;
        size_t kind = bytes_read_unsigned(&bytecodes, 1);
        size_t scale = kind < PREFIX_BYTECODES ? 1 + kind % 2 : 0;
        if (scale)
            kind = bytes_read_unsigned(&bytecodes, 1);
        if (kind >= kinds)
            break;
        (void)bytes_read_slice(&bytecodes, v8->bytecode_sizes.cursor[scale * kinds + kind] - 1U);
    }
    return V8_NO_POSITION;
}

/* A call in code that has been deoptimized meanwhile returns to one of the exits at the end. */
static int64_t find_call_offset(const struct runtime *runtime, uint64_t data, int64_t offset) {
    const struct v8_build *v8 = runtime->build->data;
    int64_t base = v8->layout.deopt_shared;
    int64_t start = v8_decode_smi(v8_read_item(runtime, data, base + DEOPT_EXIT_START));
    int64_t exit = (offset - start) / DEOPT_EXIT_BYTES;
    if (start <= 0 || offset < start ||
        exit < v8_decode_smi(v8_read_item(runtime, data, base + DEOPT_EAGER_COUNT)))
        return offset;
    return v8_decode_smi(
        v8_read_item(runtime, data, base + DEOPT_FIRST_RETURN + exit * V8_DEOPT_ENTRY_WORDS));
}

uint64_t v8_read_literal(const struct runtime *runtime, uint64_t data, int64_t index) {
    const struct v8_build *v8 = runtime->build->data;
    return v8_read_item(runtime, v8_read_item(runtime, data, v8->layout.deopt_literals), index) &
           ~(uint64_t)WEAK_REFERENCE;
}

size_t v8_get_optimized_positions(struct runtime *runtime, struct arena *arena, uint64_t code,
                                  uint64_t address, struct position positions[V8_MAX_INLINED]) {
    const struct v8_build *v8 = runtime->build->data;
    uint64_t data = v8_read_member(runtime, code, v8->layout.code_data);
    uint64_t outermost = v8_read_item(runtime, data, v8->layout.deopt_shared);
    if (v8_read_type(runtime, outermost) != v8->shared_type)
        outermost = v8_read_member(runtime, outermost, WRAPPED_SHARED);
    uint64_t inlinings = v8_read_item(runtime, data, v8->layout.deopt_shared + DEOPT_INLININGS);
    int64_t offset =
        find_call_offset(runtime, data, (int64_t)(address - v8_read_member(runtime, code, V8_CODE_START)));
    uint64_t table = v8_read_member(runtime, code, v8->layout.code_positions);
    uint64_t position =
        find_source_position(&v8->layout, v8_read_bytes(runtime, arena, table, V8_ARRAY_ITEMS), offset - 1);
    size_t count = 0;
    /* An inlining entry holds the position of the call and the index of the callee. */
    for (; get_inlining_id(position) >= 0 && count < V8_MAX_INLINED - 1; count++) {
        uint64_t entry = V8_ARRAY_ITEMS + (uint64_t)get_inlining_id(position) * INLINING_BYTES;
        int32_t index = (int32_t)v8_read_member(runtime, inlinings, entry + V8_WORD);
        uint64_t shared = index < 0 ? outermost : v8_read_literal(runtime, data, index);
        positions[count] = v8_get_position(runtime, arena, shared, get_script_offset(position));
        position = v8_read_member(runtime, inlinings, entry);
    }
    positions[count] = v8_get_position(runtime, arena, outermost, get_script_offset(position));
    return count + 1;
}
