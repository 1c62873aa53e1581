/* CRuby: the names of the frames that bpf/runtime_ruby.h sends. Methods written in C show as native frames.
 */
#include "base/hash.h"
#include "base/text.h"
#include "runtime/frame_cache.h"
#include "runtime/target.h"

constexpr int WORD = sizeof(uint64_t);
constexpr int TYPE_MASK = 0x1f;
constexpr int TYPE_STRING = 5;
constexpr int TYPE_ARRAY = 7;
constexpr int STRING_NOEMBED = 1 << 13;
constexpr int ARRAY_IS_EMBEDDED = 1 << 13;
constexpr int OBJECT_CONTENTS = 16;
constexpr int STRING_TEXT = 24;
constexpr int ARRAY_ITEMS = 32;

constexpr int CODE_BODY = 16;
constexpr int BODY_WORDS = 4;
constexpr int BODY_INSTRUCTIONS = 8;
constexpr int BODY_PATH = 64;
constexpr int BODY_LABEL = 80;
/* Offsets from the start of the body's line table. */
constexpr int LINES_COUNT = 16;
constexpr int LINES_INDEX = 24;
constexpr int LINE_BYTES = 12;

/* Ruby 4.0 was developed as 3.5, and get_minor_version() returns 5 for it. */
constexpr int MINOR_OF_4_0 = 5;

static void load_build(struct build *build) {
    uint64_t version =
        build_read_number(build, build_find_symbol(build, build->type->marker), 2 * sizeof(uint32_t));
    unsigned minor = (unsigned)(version >> 32);
    build->version = arena_printf(build->arena, "%u.%u", (unsigned)version, minor);
    build->supported = (uint32_t)version == 3 && minor >= 1 && minor <= 4;
    if ((uint32_t)version == 4 && minor == 0) {
        build->supported = true;
        minor = MINOR_OF_4_0;
    }
    build->data = arena_copy(build->arena, &minor, 1, sizeof(minor));
}

static unsigned get_minor_version(const struct runtime *runtime) {
    return *(const unsigned *)runtime->build->data;
}

static void open_process(struct runtime *runtime) {
    runtime->layout.walk = WALK_RUBY;
    runtime->layout.urgency = URGENT_ALWAYS;
    runtime->layout.ruby.frame_bytes = get_minor_version(runtime) <= 2 ? 8 * WORD : 7 * WORD;
    runtime->layout.ruby.folds_rescue = get_minor_version(runtime) >= 4;
}

/* Returns nullptr if the object is not a String. */
static const char *read_string(const struct runtime *runtime, struct arena *arena, uint64_t string) {
    uint64_t flags = target_read_word(runtime, string);
    if ((flags & TYPE_MASK) != TYPE_STRING)
        return nullptr;
    if (get_minor_version(runtime) == 1 && !(flags & STRING_NOEMBED))
        return (const char *)target_read_bytes(runtime, arena, string + OBJECT_CONTENTS, flags >> 14 & 0x1f)
            .cursor;
    uint64_t length = target_read_word(runtime, string + OBJECT_CONTENTS);
    uint64_t text =
        flags & STRING_NOEMBED ? target_read_word(runtime, string + STRING_TEXT) : string + STRING_TEXT;
    return (const char *)target_read_bytes(runtime, arena, text, MIN_OF(length, TEXT_MAX_NAME)).cursor;
}

/* A path may be a pair: as it was given, and resolved. */
static const char *read_path(const struct runtime *runtime, struct arena *arena, uint64_t path) {
    uint64_t flags = target_read_word(runtime, path);
    if ((flags & TYPE_MASK) == TYPE_ARRAY)
        path = target_read_word(runtime, flags & ARRAY_IS_EMBEDDED
                                             ? path + OBJECT_CONTENTS
                                             : target_read_word(runtime, path + ARRAY_ITEMS));
    return read_string(runtime, arena, path);
}

/*
 * Returns the number of line table entries that start at or before position. The index stores this rank
 * directly for the first DIRECT_RANKS positions, and then one bit per position, in blocks with running
 * totals.
 */
static uint64_t get_line_rank(const struct runtime *runtime, uint64_t index, uint64_t position) {
    constexpr int RANKS_PER_WORD = 9;
    constexpr int DIRECT_WORDS = 6;
    constexpr int DIRECT_RANKS = DIRECT_WORDS * RANKS_PER_WORD;
    constexpr int BLOCK_BITS = 512;
    if (position < DIRECT_RANKS)
        return target_read_word(runtime, index + position / RANKS_PER_WORD * WORD) >>
                   position % RANKS_PER_WORD * 7 &
               0x7f;
    struct {
        uint32_t rank;
        uint64_t word_ranks, bits[BLOCK_BITS / 64];
    } block;
    position -= DIRECT_RANKS;
    (void)target_read(runtime, index + (uint64_t)DIRECT_WORDS * WORD + position / BLOCK_BITS * sizeof(block),
                      &block, sizeof(block));
    uint64_t word = position % BLOCK_BITS / 64;
    return block.rank + (word ? block.word_ranks >> (word - 1) * 9 & 0x1ff : 0) +
           (uint64_t)__builtin_popcountll(block.bits[word] << (63 - position % 64));
}

static uint32_t find_line(const struct runtime *runtime, uint64_t body, uint64_t position) {
    uint64_t lines = body + (get_minor_version(runtime) == 1 ? 120 : 112);
    uint64_t count = target_read_number(runtime, lines + LINES_COUNT, sizeof(uint32_t));
    uint64_t rank =
        count > 1 ? get_line_rank(runtime, target_read_word(runtime, lines + LINES_INDEX), position) : count;
    return rank && rank <= count
               ? (uint32_t)target_read_number(
                     runtime, target_read_word(runtime, lines) + (rank - 1) * LINE_BYTES, sizeof(uint32_t))
               : 0;
}

static uint64_t locate_frame(struct runtime *runtime, const struct interpreted_frame *frame) {
    uint64_t key = hash_word(frame->code) + frame->position;
    const struct cached_frame *cached = frame_cache_get(runtime, key);
    if (cached)
        return cached->count ? cached->locations[0] : 0;
    scoped(arena_free) struct arena *arena = arena_new();
    struct position position = {.language = LANGUAGE_RUBY};
    uint64_t body = target_read_word(runtime, frame->code + CODE_BODY);
    uint64_t instructions = target_read_word(runtime, body + BODY_INSTRUCTIONS);
    /* frame->position is that of the next instruction; it is out of range if the code has been freed. */
    uint64_t next = (frame->position - (uint32_t)instructions) / WORD;
    if (!instructions || next > target_read_number(runtime, body + BODY_WORDS, sizeof(uint32_t)))
        return positions_intern(runtime->positions, position);
    /* The interpreter loop has no symbol, but each direct-threaded instruction is an address in it. */
    if (!runtime->build->loop.count)
        build_add_loop(runtime->build, target_read_word(runtime, instructions) - runtime->bias);
    position.function = read_string(runtime, arena, target_read_word(runtime, body + BODY_LABEL));
    while (runtime->layout.ruby.folds_rescue && position.function &&
           (text_starts_with(position.function, "rescue in ") ||
            text_starts_with(position.function, "ensure in ")))
        position.function += strlen("rescue in ");
    position.file = read_path(runtime, arena, target_read_word(runtime, body + BODY_PATH));
    /* From 4.0, backtraces omit the source positions of core methods that are written in Ruby. */
    if (get_minor_version(runtime) >= MINOR_OF_4_0 && position.file &&
        text_starts_with(position.file, "<internal:")) {
        frame_cache_put(runtime, key, body + BODY_PATH, nullptr, 0);
        return 0;
    }
    position.line = find_line(runtime, body, next - (next > 0));
    return frame_cache_put(runtime, key, body + BODY_PATH, &position, 1)->locations[0];
}

const struct language_ops ruby_ops = {
    .versions = "3.1 to 4.0",
    .prefixes = {"ruby_api_version"},
    .load_build = load_build,
    .open = open_process,
    .locate_frame = locate_frame,
};

static bool is_standard_library(const struct frame *frame) {
    return !frame->file || text_starts_with(frame->file, "<internal:") ||
           (strstr(frame->file, "/lib/ruby/") && !runtime_is_package_path(frame->file));
}

const struct runtime_type ruby_runtime = {
    .name = "ruby",
    .title = "Ruby",
    .traits.language = LANGUAGE_RUBY,
    .ops = &ruby_ops,
    .file_pattern = "?(lib)ruby*([-0-9.])?(.so*)",
    .marker = "ruby_api_version",
    .launchers = {"ruby_run_node"},
    .libraries = {"libruby"},
    .directories = {"/ruby/3.", "/ruby/4."},
    .container_functions = {"rb_ary_push", "rb_hash_aset"},
    .is_standard_library = is_standard_library,
    .gc.name = "Ruby",
    .gc.remedy = REMEDY_RUBY_HEAP,
    .gc.maps_from_own_file = true,
    .gc.max_mapping_bytes = 128 * KIB, /* fiber stacks and JIT code are far larger than a heap page */
};
