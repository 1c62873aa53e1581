/* The three formats of a code object's line table: Objects/lnotab_notes.txt and locations.md describe them.
 */
#include "runtime/python/python.h"

/* Pairs of increments, each for the instruction at which a new line begins. */
static uint32_t find_line_3_9(struct bytes table, uint32_t line, int64_t offset) {
    for (int64_t start = 0;
         bytes_has_more(&table) && (start += (int64_t)bytes_read_unsigned(&table, 1)) <= offset;)
        line += (uint32_t)bytes_read_signed(&table, 1);
    return line;
}

/* Pairs of a length and an increment, each for a run of instructions. */
static uint32_t find_line_3_10(struct bytes table, uint32_t line, int64_t offset) {
    for (int64_t end = 0; bytes_has_more(&table);) {
        end += (int64_t)bytes_read_unsigned(&table, 1);
        int8_t increment = (int8_t)bytes_read_signed(&table, 1);
        if (increment != INT8_MIN)
            line = (uint32_t)((int64_t)line + increment);
        if (offset < end)
            return increment == INT8_MIN ? 0 : line;
    }
    return 0;
}

static uint32_t read_signed_varint(struct bytes *table) {
    uint32_t value = 0;
    uint64_t byte = 0x40;
    for (unsigned shift = 0; byte & 0x40 && shift < 32; shift += 6) {
        byte = bytes_read_unsigned(table, 1);
        value |= (uint32_t)(byte & 0x3f) << shift;
    }
    return value & 1 ? -(value >> 1) : value >> 1;
}

/* Entries of varying length, in which only the first byte has its top bit set. */
static uint32_t find_line_3_11(struct bytes table, uint32_t line, int64_t offset) {
    constexpr int ONE_LINE = 10;
    constexpr int NO_COLUMNS = 13;
    constexpr int NO_LOCATION = 15;
    for (int64_t end = 0; bytes_has_more(&table);) {
        uint64_t head = bytes_read_unsigned(&table, 1);
        if (!(head & 0x80))
            continue;
        uint32_t form = head >> 3 & 15;
        if (form >= ONE_LINE && form != NO_LOCATION)
            line += form < NO_COLUMNS ? form - ONE_LINE : read_signed_varint(&table);
        end += 2 * (int64_t)((head & 7) + 1);
        if (offset < end)
            return form == NO_LOCATION ? 0 : line;
    }
    return 0;
}

uint32_t python_find_line(unsigned minor, struct bytes table, uint32_t first_line, int32_t position) {
    if (position < 0)
        return first_line;
    if (minor == 9)
        return find_line_3_9(table, first_line, position);
    return minor == 10 ? find_line_3_10(table, first_line, 2 * (int64_t)position)
                       : find_line_3_11(table, first_line, position);
}
