/*
 * From 3.13, _PyRuntime starts with _Py_DebugOffsets: a cookie, then 64-bit offsets and sizes, grouped by
 * structure. It does not describe itself, and each minor version inserts entries, so each needs a row in
 * entry_indices. Include/internal/pycore_debug_offsets.h has the order.
 */
#include "runtime/python/python.h"

constexpr int MAX_ENTRIES = 128;

/* Entry indices, counted from the end of the cookie, that are equal in every supported version. */
constexpr int ENTRY_VERSION = 0;
constexpr int ENTRY_FREE_THREADED = 1;
constexpr int ENTRY_RUNTIME_SIZE = 2;
constexpr int ENTRY_INTERPRETERS_HEAD = 4;
constexpr int ENTRY_INTERPRETER_SIZE = 5;
constexpr int ENTRY_INTERPRETER_NEXT = 7;
constexpr int ENTRY_INTERPRETER_THREADS = 8;

/* Entry indices relative to the first entry of a group, which is the size of its structure. */
constexpr int THREAD_NEXT = 2;
constexpr int THREAD_CURRENT_FRAME = 4;
constexpr int THREAD_STATUS_AFTER_ID = 3; /* relative to the entry of thread_id */
constexpr int FRAME_PREVIOUS = 1;
constexpr int FRAME_EXECUTABLE = 2;
constexpr int FRAME_INSTRUCTION = 3;
constexpr int FRAME_LOCALS = 4;
constexpr int FRAME_OWNER = 5;
constexpr int CODE_FILENAME = 1;
constexpr int CODE_QUALIFIED_NAME = 3;
constexpr int CODE_LINE_TABLE = 4;
constexpr int CODE_FIRST_LINE = 5;
constexpr int CODE_INSTRUCTIONS = 9;
constexpr int BYTES_LENGTH = 1;
constexpr int BYTES_DATA = 2;
constexpr int STRING_STATE = 1;
constexpr int STRING_LENGTH = 2;
constexpr int STRING_ASCII_HEADER_SIZE = 3;

/* Byte distances from a published offset to one that is not published. */
constexpr int FIRST_TRACEABLE_BEFORE_INSTRUCTIONS = 16;
constexpr int FREE_VARIABLE_COUNT_AFTER_FIRST_LINE = 20; /* co_version shares its word */
constexpr int WIDE_TEXT_AFTER_ASCII_TEXT = 16;

/* The index of an entry, or of the first entry of a group. 0 if the version lacks it. */
struct entry_indices {
    uint8_t minor;
    uint8_t thread_group, thread_base_frame, thread_id;
    uint8_t frame_group, code_group, bytes_group, string_group;
};

static const struct entry_indices entry_indices[] = {
    {13, 18, 0, 23, 27, 33, 63, 66},
    {14, 21, 0, 26, 30, 38, 73, 76},
    {15, 21, 26, 29, 38, 46, 85, 88},
};

struct debug_offsets {
    char cookie[8];
    uint64_t entries[MAX_ENTRIES];
};

static const struct entry_indices *find_entry_indices(unsigned minor) {
    for (size_t i = 0; i < COUNT_OF(entry_indices); i++)
        if (entry_indices[i].minor == minor)
            return &entry_indices[i];
    return nullptr;
}

/* Returns offset. Clears *is_valid unless an aligned member of member_size bytes there ends within limit. */
static uint16_t check_member(bool *is_valid, uint64_t offset, uint64_t member_size, uint64_t limit) {
    *is_valid &= offset <= UINT16_MAX && offset % member_size == 0 && offset + member_size <= limit;
    return (uint16_t)offset;
}

static bool parse_thread_offsets(const uint64_t *entries, const struct entry_indices *indices,
                                 struct python_layout *layout) {
    const uint64_t *thread = entries + indices->thread_group;
    uint64_t interpreter_size = entries[ENTRY_INTERPRETER_SIZE];
    bool is_valid = true;
    layout->interpreters =
        check_member(&is_valid, entries[ENTRY_INTERPRETERS_HEAD], 8, entries[ENTRY_RUNTIME_SIZE]);
    layout->interpreter_next = check_member(&is_valid, entries[ENTRY_INTERPRETER_NEXT], 8, interpreter_size);
    layout->interpreter_threads =
        check_member(&is_valid, entries[ENTRY_INTERPRETER_THREADS], 8, interpreter_size);
    layout->thread_next = check_member(&is_valid, thread[THREAD_NEXT], 8, thread[0]);
    layout->thread_frame = check_member(&is_valid, thread[THREAD_CURRENT_FRAME], 8, thread[0]);
    layout->thread_id = check_member(&is_valid, entries[indices->thread_id], 8, thread[0]);
    layout->thread_status =
        check_member(&is_valid, entries[indices->thread_id + THREAD_STATUS_AFTER_ID], 8, thread[0]);
    if (indices->thread_base_frame)
        layout->thread_base_frame =
            check_member(&is_valid, entries[indices->thread_base_frame], 8, thread[0]);
    return is_valid;
}

/* BPF copies the fixed part of a frame, and of a code object, in one read of at most UINT8_MAX bytes. */
static bool parse_frame_offsets(const uint64_t *frame, struct python_layout *layout) {
    uint64_t size = frame[FRAME_LOCALS];
    bool is_valid = size <= UINT8_MAX && size < frame[0];
    layout->entry_mark = PYTHON_ENTRY_FRAME;
    layout->frame_bytes = (uint8_t)size;
    layout->frame_previous = (uint8_t)check_member(&is_valid, frame[FRAME_PREVIOUS], 8, size);
    layout->frame_code = (uint8_t)check_member(&is_valid, frame[FRAME_EXECUTABLE], 8, size);
    layout->frame_position = (uint8_t)check_member(&is_valid, frame[FRAME_INSTRUCTION], 8, size);
    layout->frame_entry = (uint8_t)check_member(&is_valid, frame[FRAME_OWNER], 1, size);
    return is_valid;
}

static bool parse_code_offsets(const uint64_t *code, struct python_layout *layout) {
    uint64_t size = code[CODE_INSTRUCTIONS];
    bool is_valid = size <= UINT8_MAX && size < code[0];
    layout->code_bytes = layout->code_instructions = (uint8_t)size;
    layout->code_file = (uint8_t)check_member(&is_valid, code[CODE_FILENAME], 8, size);
    layout->code_name = (uint8_t)check_member(&is_valid, code[CODE_QUALIFIED_NAME], 8, size);
    layout->code_lines = (uint8_t)check_member(&is_valid, code[CODE_LINE_TABLE], 8, size);
    layout->code_first_line = (uint8_t)check_member(&is_valid, code[CODE_FIRST_LINE], 4, size);
    layout->code_discriminator = (uint8_t)check_member(
        &is_valid, code[CODE_FIRST_LINE] + FREE_VARIABLE_COUNT_AFTER_FIRST_LINE, 8, size);
    layout->code_first_traceable =
        (uint8_t)check_member(&is_valid, size - FIRST_TRACEABLE_BEFORE_INSTRUCTIONS, 4, size);
    return is_valid;
}

/*
 * BPF has constants for most of these offsets. Their groups follow all the others that are read, so a
 * mismatch also detects an entry that was inserted or removed earlier in the table.
 */
static bool parse_string_offsets(const uint64_t *bytes, const uint64_t *string,
                                 struct python_layout *layout) {
    bool is_valid = bytes[BYTES_LENGTH] == PYTHON_LENGTH && bytes[BYTES_DATA] == PYTHON_BYTES_DATA &&
                    string[STRING_LENGTH] == PYTHON_LENGTH && string[STRING_STATE] == PYTHON_STRING_STATE;
    layout->ascii_text = (uint8_t)check_member(&is_valid, string[STRING_ASCII_HEADER_SIZE], 8,
                                               UINT8_MAX - WIDE_TEXT_AFTER_ASCII_TEXT);
    layout->wide_text = (uint8_t)(layout->ascii_text + WIDE_TEXT_AFTER_ASCII_TEXT);
    return is_valid;
}

bool python_read_debug_offsets(const struct build *build, uint64_t runtime_address, uint64_t version,
                               struct python_layout *layout) {
    const struct entry_indices *indices = find_entry_indices(version >> 16 & 0xff);
    struct debug_offsets offsets;
    const uint64_t *entries = offsets.entries;
    struct python_layout parsed = {};
    if (!indices || module_read(build->module, runtime_address, &offsets, sizeof(offsets)) < 0 ||
        memcmp(offsets.cookie, "xdebugpy", sizeof(offsets.cookie)) != 0 ||
        entries[ENTRY_VERSION] != version || entries[ENTRY_FREE_THREADED] ||
        !parse_thread_offsets(entries, indices, &parsed) ||
        !parse_frame_offsets(entries + indices->frame_group, &parsed) ||
        !parse_code_offsets(entries + indices->code_group, &parsed) ||
        !parse_string_offsets(entries + indices->bytes_group, entries + indices->string_group, &parsed))
        return false;
    *layout = parsed;
    return true;
}
