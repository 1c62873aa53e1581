/* CPython's versions, and the names of the frames that bpf/runtime_python.h sends. */
#include "runtime/python/python.h"

#include "base/hash.h"
#include "runtime/frame_cache.h"
#include "runtime/target.h"

/* A program that keeps compiling code would fill any table, so past this size BPF resends the code in use. */
constexpr uint64_t CODE_BYTES_PER_GENERATION = 8 * MIB;

constexpr int FIRST_MINOR = 9;
constexpr int FINAL_RELEASE = 0xf;
constexpr int MAX_LIST_LENGTH = 1024;
constexpr int STATE_WORDS = 44;
constexpr int EXC_INFO_BEFORE_THREAD_ID = 32;
constexpr int MAX_RUNTIME_BYTES = 1 << 20;
constexpr int CHUNK_BYTES = 16384;

/* clang-format off */
#define BEFORE_3_11 \
    .interpreters = 32, .interpreter_threads = 8, .thread_next = 8, .thread_id = 176, .thread_frame = 24, \
    .frame_bytes = 112, .frame_previous = 24, .frame_code = 32, .entry_mark = PYTHON_ENTRY_ALWAYS, \
    .code_bytes = 128, .code_name = 112, .code_file = 104, .code_lines = 120, .code_first_line = 40, \
    .code_discriminator = 56, .ascii_text = 48, .wide_text = 72
#define FROM_3_11 \
    .frame_position = 56, .frame_bytes = 72, .code_name = 128, .code_file = 112, .code_lines = 136
#define FROM_3_12 FROM_3_11, \
    .frame_previous = 8, .entry_mark = PYTHON_ENTRY_FRAME, .code_first_line = 68, .code_discriminator = 88, \
    .ascii_text = 40, .wide_text = 56

/* From 3.13, the layout is read from _Py_DebugOffsets. */
static const struct python_layout layouts[] = {
    {BEFORE_3_11, .frame_position = 104},
    {BEFORE_3_11, .frame_position = 96},
    {FROM_3_11, .interpreters = 40, .interpreter_threads = 16, .thread_next = 8, .thread_id = 152,
     .thread_cframe = 56, .thread_frame = 8, .frame_previous = 48, .frame_code = 32, .frame_entry = 68,
     .entry_mark = PYTHON_ENTRY_FLAG, .code_first_line = 72, .code_discriminator = 24, .code_first_traceable = 168,
     .code_bytes = 184, .code_instructions = 184, .ascii_text = 48, .wide_text = 72},
    {FROM_3_12, .interpreters = 40, .interpreter_threads = 72, .thread_next = 8, .thread_id = 136,
     .thread_status = 24,     .thread_cframe = 56, .frame_entry = 70, .code_first_traceable = 176, .code_bytes = 192, .code_instructions = 192},
};
/* clang-format on */

/* Returns sys.hexversion. Before 3.11 there is no Py_Version, so infers it from exported functions. */
static uint64_t detect_version(const struct build *build) {
    uint64_t declared = build_read_number(build, build_find_symbol(build, "Py_Version"), sizeof(uint32_t));
    unsigned minor = build_find_symbol(build, "PyIter_Send")       ? 10
                     : build_find_symbol(build, "PyFrame_GetBack") ? 9
                                                                   : 0;
    return declared || !minor ? declared : 3U << 24 | minor << 16 | FINAL_RELEASE << 4;
}

static void load_build(struct build *build) {
    uint64_t version = detect_version(build);
    uint64_t runtime = build_find_symbol(build, "_PyRuntime");
    struct python_build python = {.minor = version >> 16 & 0xff};
    bool free_threaded = build_find_symbol(build, "_Py_DecRefShared");
    if (version)
        build->version = arena_printf(build->arena, "%u.%u%s", (unsigned)(version >> 24), python.minor,
                                      free_threaded ? "t" : "");
    if (version >> 24 != 3 || (version >> 4 & 0xf) != FINAL_RELEASE || free_threaded || !runtime ||
        build_find_symbol(build, "PyModule_Create2TraceRefs"))
        return;
    if (python.minor - FIRST_MINOR < COUNT_OF(layouts))
        python.layout = layouts[python.minor - FIRST_MINOR];
    else if (!python_read_debug_offsets(build, runtime, version, &python.layout))
        return;
    python.layout.interpreters += runtime;
    build->data = arena_copy(build->arena, &python, 1, sizeof(python));
    build->supported = true;
    build_add_loop(build, build_find_symbol(build, build->type->marker));
    python_find_allocator(
        build, python.minor < 12 ? 0 : python.layout.interpreters + (python.minor == 12 ? 96 : 112));
}

struct code {
    const char *name, *file;
    struct bytes lines;
    uint32_t first_line;
};

struct generation {
    struct arena *arena;
    struct idmap codes; /* by BPF's fingerprint */
    uint64_t bytes;
};

/* Events still in the ring may need the previous generation. */
struct python_process {
    struct generation current, previous;
};

static void generation_clear(struct generation *generation) {
    arena_free(generation->arena);
    idmap_clear(&generation->codes);
}

static void open_process(struct runtime *runtime) {
    const struct python_build *python = runtime->build->data;
    struct python_process *process = runtime->data = mem_new(struct python_process);
    process->current.arena = arena_new();
    runtime->layout.walk = WALK_PYTHON;
    runtime->layout.python = python->layout;
    runtime->layout.python.interpreters += runtime->bias;
}

static void close_process(struct runtime *runtime) {
    struct python_process *process = runtime->data;
    generation_clear(&process->current);
    generation_clear(&process->previous);
    free(process);
}

/* Returns the data of a str or bytes object, which may be truncated in this copy. */
static struct bytes get_items(struct bytes object, uint64_t start, size_t width) {
    struct bytes header = object;
    (void)bytes_read_slice(&header, PYTHON_LENGTH);
    uint64_t size = bytes_read_unsigned(&header, sizeof(uint32_t)) * width;
    (void)bytes_read_slice(&object, start);
    return bytes_read_slice(&object,
                            object.failed ? 0 : MIN_OF(size, (uint64_t)(object.end - object.cursor)));
}

static const char *decode_string(struct arena *arena, const struct python_layout *layout,
                                 struct bytes object) {
    struct bytes header = object;
    (void)bytes_read_slice(&header, PYTHON_STRING_STATE);
    uint64_t state = bytes_read_unsigned(&header, 1);
    size_t width = PYTHON_STRING_WIDTH(state);
    return text_convert_to_utf8(
        arena,
        get_items(object, state & PYTHON_STRING_IS_ASCII ? layout->ascii_text : layout->wide_text, width),
        width);
}

static struct code *find_code(const struct python_process *process, uint64_t fingerprint) {
    struct code *code = idmap_get(&process->current.codes, fingerprint);
    return code ? code : idmap_get(&process->previous.codes, fingerprint);
}

static void add_object(struct runtime *runtime, const struct object_event *event) {
    struct python_process *process = runtime->data;
    struct generation *current = &process->current;
    if (event->header.flags == RECORD_NAME && current->bytes > CODE_BYTES_PER_GENERATION) {
        generation_clear(&process->previous);
        process->previous = *current;
        *current = (struct generation){.arena = arena_new()};
        runtime->layout.salt++;
    }
    struct code *code = idmap_get(&current->codes, event->code);
    if (!code) {
        code = arena_array(current->arena, struct code, 1);
        idmap_put(&current->codes, event->code, code);
    }
    /* BPF cannot read non-resident pages (frozen modules, swap), so read those objects here. */
    auto_free uint8_t *reread = event->size ? nullptr : mem_alloc(MAX_OBJECT_BYTES, 1);
    const uint8_t *copy = reread ? reread : (const uint8_t *)(event + 1);
    size_t size = reread ? target_read(runtime, event->address, reread, MAX_OBJECT_BYTES) : event->size;
    struct bytes object = {copy, copy + size, false};
    current->bytes += sizeof(*event) + event->size;
    if (event->header.flags == RECORD_NAME) {
        code->name = decode_string(current->arena, &runtime->layout.python, object);
    } else if (event->header.flags == RECORD_FILE) {
        code->file = decode_string(current->arena, &runtime->layout.python, object);
    } else {
        struct bytes lines = get_items(object, PYTHON_BYTES_DATA, 1);
        size = (size_t)(lines.end - lines.cursor);
        code->lines.cursor = arena_copy(current->arena, lines.cursor, size, 1);
        code->lines.end = code->lines.cursor + size;
        code->first_line = event->first_line;
    }
}

static uint64_t locate_frame(struct runtime *runtime, const struct interpreted_frame *frame) {
    const struct python_build *python = runtime->build->data;
    uint64_t key = frame->code + hash_word(frame->position);
    const struct cached_frame *cached = frame_cache_get(runtime, key);
    if (cached)
        return cached->locations[0];
    struct position position = {.language = LANGUAGE_PYTHON};
    const struct code *code = find_code(runtime->data, frame->code);
    if (!code)
        return positions_intern(runtime->positions, position);
    position.function = code->name;
    position.file = code->file;
    position.line = python_find_line(python->minor, code->lines, code->first_line, (int32_t)frame->position);
    return frame_cache_put(runtime, key, 0, &position, 1)->locations[0];
}

/* Returns the thread's current PyThreadState, or before 3.12 its only one. Otherwise returns 0. */
static uint64_t find_state(const struct runtime *runtime, uint64_t thread_pointer) {
    const struct python_layout *layout = &runtime->layout.python;
    uint64_t found = 0, state = 0, interpreter = target_read_word(runtime, layout->interpreters);
    for (unsigned steps = 0; state || interpreter; steps++) {
        if (steps == MAX_LIST_LENGTH)
            return 0;
        if (state) {
            state = target_read_word(runtime, state + layout->thread_next);
        } else {
            state = target_read_word(runtime, interpreter + layout->interpreter_threads);
            interpreter = target_read_word(runtime, interpreter + layout->interpreter_next);
        }
        if (!state ||
            thread_pointer - target_read_word(runtime, state + layout->thread_id) > THREAD_DESCRIPTOR_BYTES ||
            (layout->thread_status &&
             !(target_read_word(runtime, state + layout->thread_status) & PYTHON_STATE_IS_CURRENT)))
            continue;
        if (found)
            return 0;
        found = state;
    }
    return found;
}

/* Finds the offset of state's three frame chunk pointers (start, top, limit). Returns 0 if not found. */
static uint16_t find_chunk_offset(const struct runtime *runtime, uint64_t state) {
    uint64_t words[STATE_WORDS];
    (void)target_read(runtime, state, words, sizeof(words));
    for (size_t i = 0; i + 2 < COUNT_OF(words); i++)
        if (words[i + 2] - words[i] == CHUNK_BYTES && words[i + 1] - words[i] <= CHUNK_BYTES &&
            target_read_word(runtime, words[i] + CHUNK_SIZE) == CHUNK_BYTES)
            return (uint16_t)(i * sizeof(*words));
    return 0;
}

/* From 3.11 frames lie in chunks, and the first thread's state is part of _PyRuntime. */
static bool find_chain(const struct runtime *runtime, uint64_t thread_pointer, struct found_chain *found) {
    const struct python_layout *layout = &runtime->layout.python;
    uint64_t state = layout->code_instructions ? find_state(runtime, thread_pointer) : 0;
    uint16_t chunk_offset = state ? find_chunk_offset(runtime, state) : 0;
    if (!chunk_offset)
        return false;
    /* A code object may reuse a freed one's address, but seldom with the same globals. */
    uint8_t globals = layout->frame_code ? 8 : 24;
    *found = (struct found_chain){
        .chain = {.interpreters = layout->interpreters,
                  .state_status = layout->thread_status,
                  .state_chunk = chunk_offset,
                  .state_generator = (uint16_t)(layout->thread_id - EXC_INFO_BEFORE_THREAD_ID),
                  .state_holder = layout->thread_cframe,
                  .holder_frame = layout->thread_frame,
                  .state_base_frame = layout->thread_base_frame,
                  .frame_previous = layout->frame_previous,
                  .frame_words = {layout->frame_code, layout->frame_position, globals}},
        .state = state,
        .is_static = state - layout->interpreters <= MAX_RUNTIME_BYTES};
    const struct runtime_info *info = &runtime->build->info;
    for (size_t i = 0; info->allocator && i < COUNT_OF(found->chain.locked); i++)
        found->chain.locked[i] = runtime->bias + info->functions[i].start;
    return true;
}

const struct language_ops python_ops = {
    .versions = "3.9 to 3.15",
    .prefixes = {"Py", "_Py"},
    .load_build = load_build,
    .open = open_process,
    .close = close_process,
    .add_object = add_object,
    .locate_frame = locate_frame,
    .find_chain = find_chain,
};
