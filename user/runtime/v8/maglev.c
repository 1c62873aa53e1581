/*
 * Maglev, the middle tier from Node 24, records no source positions. But each call is a safepoint, whose
 * translation tells the deoptimizer which interpreted frames to build.
 */
#include "runtime/v8/v8.h"

enum {
    SAFEPOINT_HEADER_BYTES = 16,
    /* Indexes in DeoptimizationData. */
    DEOPT_TRANSLATIONS = 0,
    DEOPT_BYTECODES = 2,
    DEOPT_FIRST_TRANSLATION = 13,

    /* Translation opcodes. */
    LAST_INTERPRETED_FRAME = 1,
    LAST_FRAME = 10,
    MATCH_BASIS = 44, /* reuses operations of an earlier translation; higher opcodes encode the count */
    MAX_OPERANDS = 6
};

static const char operand_counts[] = "643321343331003311101111111111111111101111121";

/* An entry is a return address, the index and the exit of its deoptimization (each plus one), and more. */
static int64_t find_deoptimization_index(const struct runtime *runtime, struct arena *arena, uint64_t code,
                                         uint64_t address) {
    const struct v8_build *v8 = runtime->build->data;
    uint64_t start = v8_read_member(runtime, code, V8_CODE_START);
    uint64_t table = start + (uint32_t)v8_read_member(runtime, code, v8->layout.code_size);
    uint64_t count = target_read_number(runtime, table + 4, sizeof(uint32_t));
    uint64_t sizes = target_read_number(runtime, table + 8, sizeof(uint32_t));
    size_t rest_bytes = 1 + (sizes >> 1 & 7);
    size_t address_bytes = sizes >> 4 & 7;
    size_t index_bytes = sizes >> 7 & 7;
    if (!(sizes & 1) || !address_bytes || !index_bytes)
        return -1;
    struct bytes entries = target_read_bytes(runtime, arena, table + SAFEPOINT_HEADER_BYTES,
                                             count * (2 * address_bytes + index_bytes + rest_bytes));
    while (bytes_has_more(&entries)) {
        uint64_t call = bytes_read_unsigned(&entries, address_bytes);
        uint64_t index = bytes_read_unsigned(&entries, index_bytes);
        uint64_t exit = bytes_read_unsigned(&entries, address_bytes) - 1;
        if (address - start == call || address - start == exit)
            return (int64_t)index - 1;
        (void)bytes_read_slice(&entries, rest_bytes);
    }
    return -1;
}

struct operation {
    uint64_t code;
    uint64_t operands[MAX_OPERANDS];
};

static struct operation read_operation(struct bytes *stream) {
    struct operation operation = {bytes_read_unsigned(stream, 1), {0}};
    for (int i = 0; operation.code <= MATCH_BASIS && i < operand_counts[operation.code] - '0'; i++)
        operation.operands[i] = bytes_read_uleb(stream);
    return operation;
}

static int64_t get_signed_operand(const struct operation *operation, size_t index) {
    int64_t magnitude = (int64_t)(operation->operands[index] >> 1);
    return operation->operands[index] & 1 ? -magnitude : magnitude;
}

static struct position get_frame_position(struct runtime *runtime, struct arena *arena, uint64_t data,
                                          const struct operation *frame) {
    uint64_t bytecodes =
        v8_read_item(runtime, v8_read_item(runtime, data, DEOPT_BYTECODES), get_signed_operand(frame, 2));
    return v8_get_position(runtime, arena, v8_read_literal(runtime, data, get_signed_operand(frame, 1)),
                           v8_find_script_offset(runtime, arena, bytecodes, get_signed_operand(frame, 0)));
}

size_t v8_get_maglev_positions(struct runtime *runtime, struct arena *arena, uint64_t code, uint64_t address,
                               struct position positions[V8_MAX_INLINED]) {
    const struct v8_build *v8 = runtime->build->data;
    int64_t index = find_deoptimization_index(runtime, arena, code, address);
    if (index < 0)
        return 0;
    uint64_t data = v8_read_member(runtime, code, v8->layout.code_data);
    uint64_t offset = (uint32_t)v8_decode_smi(
        v8_read_item(runtime, data, DEOPT_FIRST_TRANSLATION + index * V8_DEOPT_ENTRY_WORDS));
    struct bytes stream =
        v8_read_bytes(runtime, arena, v8_read_item(runtime, data, DEOPT_TRANSLATIONS), V8_ARRAY_ITEMS);
    struct bytes basis = stream;
    (void)bytes_read_slice(&stream, offset);
    /*
     * A translation starts with the distance back to its basis and the frame count. Frames are outermost
     * first.
     */
    struct operation begin = read_operation(&stream);
    (void)bytes_read_slice(&basis, offset - begin.operands[0]);
    (void)read_operation(&basis);
    size_t count = 0;
    uint64_t matched = 0;
    for (int64_t frames = get_signed_operand(&begin, 1); frames > 0 && count < V8_MAX_INLINED;) {
        struct operation inherited = read_operation(&basis);
        struct operation operation = matched ? inherited : read_operation(&stream);
        if (!matched && operation.code >= MATCH_BASIS) {
            matched =
                operation.code == MATCH_BASIS ? operation.operands[0] : operation.code - MATCH_BASIS - 1;
            operation = inherited;
        }
        if (stream.failed || (matched && basis.failed))
            return 0;
        matched -= matched > 0;
        frames -= operation.code <= LAST_FRAME;
        if (operation.code <= LAST_INTERPRETED_FRAME) {
            memmove(positions + 1, positions, count++ * sizeof(*positions));
            positions[0] = get_frame_position(runtime, arena, data, &operation);
        }
    }
    return count;
}
