/*
 * Unwinds V8's frames, which all keep a frame pointer. Built-ins have no source and differ between tiers, so
 * they are omitted.
 *
 * The garbage collector may move a frame's function before it is read, so BPF sends its SharedFunctionInfo
 * when frame pointers reach that frame. Either source is validated against the frame's bytecodes.
 */
#include "runtime/v8/v8.h"

#include "base/hash.h"
#include "base/text.h"
#include "runtime/frame_cache.h"
#include "runtime/interpreted.h"
#include "symbols/location.h"

/* Offsets below the frame pointer. */
constexpr int MARKER_SLOT = 1 * V8_WORD; /* the frame's type, times two; or a function's context */
constexpr int FUNCTION_SLOT = 2 * V8_WORD;
constexpr int BYTECODES_SLOT = 4 * V8_WORD;
constexpr int OFFSET_SLOT = 5 * V8_WORD;

constexpr int SHARED_DATA = 8;
constexpr int CODE_KIND_MASK = 15;
constexpr int UNCOMPRESSED_SHIFT = 31;

/* The kind of code at a return address, stored in cached_frame.attributes[0]. */
enum code_kind {
    CODE_BUILT_IN,
    CODE_INTERPRETER,
    CODE_BASELINE, /* attributes[1] is the bytecode offset */
    CODE_OPTIMIZED
};

/*
 * The supported versions, each with the values that it does not publish as v8dbg_* constants. A version that
 * is not listed is rejected: V8 changes the encodings of its tables without publishing them.
 */
static const struct v8_layout layouts[] = {
    {11, 3, 20, .bytecode_positions = 32, .code_data = 16, .code_positions = 24, .code_flags = 48,
     .code_size = 56, .position_flag_bits = 1},
    {12, 4, 22, .bytecode_positions = 24, .code_data = 8, .code_positions = 16, .position_flag_bits = 1},
    {13, 6, 24, .bytecode_positions = 24, .code_data = 8, .code_positions = 16, .maglev_kind = 11,
     .position_flag_bits = 1},
    {14, 6, 26, .bytecode_positions = 24, .code_data = 8, .code_positions = 16, .maglev_kind = 12,
     .position_flag_bits = 2},
};

static unsigned read_constant(const struct build *build, const char *name) {
    return (unsigned)build_read_number(build, build_find_symbol(build, name), sizeof(uint32_t));
}

/*
 * Sets each member of layout that V8 publishes. Returns false if one is neither published nor already set, or
 * if a published value does not fit its member.
 */
static bool read_published_layout(const struct build *build, struct v8_layout *layout) {
    /* A constant's name includes the C++ type of its field, so it differs between versions. */
    const struct {
        uint8_t *member;
        const char *symbols[3];
    } constants[] = {
        {&layout->function_shared, {"v8dbg_class_JSFunction__shared__SharedFunctionInfo"}},
        {&layout->shared_name,
         {"v8dbg_class_SharedFunctionInfo__name_or_scope_info__Tagged_NameOrScopeInfoT_",
          "v8dbg_class_SharedFunctionInfo__name_or_scope_info__Tagged_Object_",
          "v8dbg_class_SharedFunctionInfo__name_or_scope_info__Object"}},
        {&layout->shared_script,
         {"v8dbg_class_SharedFunctionInfo__script__Tagged_HeapObject_",
          "v8dbg_class_SharedFunctionInfo__script_or_debug_info__HeapObject"}},
        {&layout->scope_first_variable, {"v8dbg_scopeinfo_idx_first_vars"}},
        {&layout->bytecode_body, {"v8dbg_class_BytecodeArray__data__uintptr_t"}},
        {&layout->stream_body, {"v8dbg_class_InstructionStream__instruction_start__uintptr_t"}},
        {&layout->code_flags, {"v8dbg_class_Code__flags__uint32_t"}},
        {&layout->code_size, {"v8dbg_class_Code__instruction_size__int"}},
        {&layout->baseline_kind, {"v8dbg_CodeKindBaseline"}},
        {&layout->wasm_frame_type, {"v8dbg_frametype_WasmFrame"}},
        {&layout->deopt_literals, {"v8dbg_DeoptimizationDataLiteralArrayIndex"}},
        {&layout->deopt_shared,
         {"v8dbg_DeoptimizationDataWrappedSharedFunctionInfoIndex",
          "v8dbg_DeoptimizationDataSharedFunctionInfoIndex"}},
    };
    for (size_t i = 0; i < COUNT_OF(constants); i++) {
        unsigned value = 0;
        for (size_t j = 0; !value && j < COUNT_OF(constants[i].symbols) && constants[i].symbols[j]; j++)
            value = read_constant(build, constants[i].symbols[j]);
        value = value ?: *constants[i].member;
        if (!value || value > UINT8_MAX)
            return false;
        *constants[i].member = (uint8_t)value;
    }
    return true;
}

static void load_build(struct build *build) {
    unsigned major = read_constant(build, "_ZN2v88internal7Version6major_E");
    unsigned minor = read_constant(build, "_ZN2v88internal7Version6minor_E");
    build->version = major ? arena_printf(build->arena, "with V8 %u.%u", major, minor) : nullptr;
    const struct v8_layout *layout = layouts;
    while (layout->major != major || layout->minor != minor)
        if (++layout == layouts + COUNT_OF(layouts))
            return;
    struct v8_build v8 = {
        .layout = *layout,
        .shared_type = read_constant(build, "v8dbg_type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE"),
        .scope_type = read_constant(build, "v8dbg_type_ScopeInfo__SCOPE_INFO_TYPE"),
        .script_type = read_constant(build, "v8dbg_type_Script__SCRIPT_TYPE"),
        .bytecode_type = read_constant(build, "v8dbg_type_BytecodeArray__BYTECODE_ARRAY_TYPE"),
        .code_type = read_constant(build, "v8dbg_type_Code__CODE_TYPE"),
        .stream_type = read_constant(build, "v8dbg_type_InstructionStream__INSTRUCTION_STREAM_TYPE"),
        .bytecode_sizes =
            build_read_variable(build, "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE"),
    };
    if (!read_published_layout(build, &v8.layout))
        return;
    build->data = arena_copy(build->arena, &v8, 1, sizeof(v8));
    build->version = arena_printf(build->arena, "%u", layout->node);
    build->supported = v8.shared_type && read_constant(build, "v8dbg_SmiShiftSize") == UNCOMPRESSED_SHIFT;
}

static void open_process(struct runtime *runtime) {
    runtime->data = mem_new(struct v8_process);
    runtime->layout.urgency = URGENT_ALWAYS;
    runtime->layout.walk = WALK_V8;
    runtime->layout.v8.function_shared =
        ((const struct v8_build *)runtime->build->data)->layout.function_shared;
}

static void close_process(struct runtime *runtime) {
    v8_clear_line_tables(runtime->data);
    free(runtime->data);
}

/* The cache guard for compiled code is the word that contains the call instruction. */
static struct cached_frame *read_code(struct runtime *runtime, const struct stack_walk *walk,
                                      uint64_t function) {
    const struct v8_build *v8 = runtime->build->data;
    uint64_t code = location_get_module(walk->location) ? 0 : v8_find_code(runtime, walk->ip);
    if (!code)
        return frame_cache_put(runtime, walk->ip, walk->ip - V8_WORD, nullptr, 0);
    v8_cache_function_name(runtime, function);
    scoped(arena_free) struct arena *arena = arena_new();
    struct position positions[V8_MAX_INLINED];
    uint64_t kind = v8_read_member(runtime, code, v8->layout.code_flags) & CODE_KIND_MASK;
    bool baseline = kind == v8->layout.baseline_kind;
    size_t count = kind && kind == v8->layout.maglev_kind
                       ? v8_get_maglev_positions(runtime, arena, code, walk->ip, positions)
                       : 0;
    if (!baseline && !count)
        count = v8_get_optimized_positions(runtime, arena, code, walk->ip, positions);
    struct cached_frame *frame = frame_cache_put(runtime, walk->ip, walk->ip - V8_WORD, positions, count);
    frame->attributes[0] = baseline ? CODE_BASELINE : CODE_OPTIMIZED;
    frame->attributes[1] = baseline ? (uint64_t)v8_find_baseline_offset(runtime, arena, code, walk->ip) : 0;
    return frame;
}

/* Returns the current frame's SharedFunctionInfo if it owns bytecodes, otherwise 0. */
static uint64_t find_shared_info(const struct runtime *runtime, const struct stack_walk *walk,
                                 uint64_t function, uint64_t bytecodes) {
    const struct v8_build *v8 = runtime->build->data;
    uint64_t shared = interpreted_find_code(runtime, (uint32_t)walk->fp)
                          ?: v8_read_member(runtime, function, v8->layout.function_shared);
    uint64_t data = v8_read_member(runtime, shared, SHARED_DATA);
    if (data != bytecodes && v8_read_type(runtime, data) == v8->code_type)
        data = v8_read_member(runtime, data, v8->layout.code_data);
    /* With --interpreted-frames-native-stack, the bytecodes are in a wrapper object. */
    if (data != bytecodes)
        data = v8_read_member(runtime, data, SHARED_DATA);
    return data == bytecodes && v8_read_type(runtime, bytecodes) == v8->bytecode_type ? shared : 0;
}

static const struct cached_frame *get_bytecode_frame(struct runtime *runtime, const struct stack_walk *walk,
                                                     uint64_t function, uint64_t bytecodes, int64_t offset) {
    const struct v8_build *v8 = runtime->build->data;
    uint64_t key = hash_word(bytecodes) + (uint64_t)offset;
    const struct cached_frame *cached = frame_cache_get(runtime, key);
    uint64_t shared = cached ? 0 : find_shared_info(runtime, walk, function, bytecodes);
    if (!shared)
        return cached;
    v8_cache_function_name(runtime, function);
    scoped(arena_free) struct arena *arena = arena_new();
    int64_t character =
        offset < 0 ? V8_NO_POSITION : v8_find_script_offset(runtime, arena, bytecodes, offset);
    struct position position = v8_get_position(runtime, arena, shared, character);
    return frame_cache_put(runtime, key, bytecodes - 1 + v8->layout.bytecode_positions, &position, 1);
}

/* nullptr for a built-in. */
static const struct cached_frame *get_function_frame(struct runtime *runtime, struct stack_walk *walk) {
    const struct v8_build *v8 = runtime->build->data;
    uint64_t function = 0;
    uint64_t bytecodes = 0;
    uint64_t offset = 0;
    (void)stack_read_word(walk->copy, walk->fp - FUNCTION_SLOT, &function);
    (void)stack_read_word(walk->copy, walk->fp - BYTECODES_SLOT, &bytecodes);
    (void)stack_read_word(walk->copy, walk->fp - OFFSET_SLOT, &offset);
    struct cached_frame *code = frame_cache_get(runtime, walk->ip) ?: read_code(runtime, walk, function);
    if (code->attributes[0] == CODE_OPTIMIZED)
        return code;
    if (code->attributes[0] == CODE_BUILT_IN) {
        /*
         * Other built-ins leave arbitrary values in those slots. attributes[1] is the last function rejected.
         */
        if (code->attributes[1] == function || !find_shared_info(runtime, walk, function, bytecodes)) {
            code->attributes[1] = function;
            return nullptr;
        }
        code->attributes[0] = CODE_INTERPRETER;
    }
    int64_t index = code->attributes[0] == CODE_BASELINE
                        ? (int64_t)code->attributes[1]
                        : v8_decode_smi(offset) + 1LL - v8->layout.bytecode_body;
    const struct cached_frame *frame = get_bytecode_frame(runtime, walk, function, bytecodes, index);
    if (!frame)
        stack_walk_add_location(
            walk, positions_intern(runtime->positions, (struct position){.language = LANGUAGE_JAVASCRIPT}));
    return frame;
}

static bool unwind_frame(struct runtime *runtime, struct stack_walk *walk) {
    const struct v8_build *v8 = runtime->build->data;
    uint32_t module = location_get_module(walk->location);
    uint64_t marker;
    if ((module && module != module_get_id(runtime->build->module)) ||
        !stack_read_word(walk->copy, walk->fp - MARKER_SLOT, &marker) ||
        marker == 2ULL * v8->layout.wasm_frame_type)
        return false;
    frame_cache_step_to_caller(v8_is_object(marker) ? get_function_frame(runtime, walk) : nullptr, walk,
                               walk->fp);
    return true;
}

const struct language_ops v8_ops = {
    .versions = "20, 22, 24 and 26",
    .prefixes = {"v8dbg_", "_ZN2v88internal7Version", "_ZN2v88internal11interpreter9Bytecodes"},
    .load_build = load_build,
    .open = open_process,
    .close = close_process,
    .unwind_frame = unwind_frame,
};

static bool is_standard_library(const struct frame *frame) {
    return !frame->file || text_starts_with(frame->file, "node:");
}

const struct runtime_type v8_runtime = {
    .name = "node",
    .title = "Node.js",
    .traits.language = LANGUAGE_JAVASCRIPT,
    .ops = &v8_ops,
    .file_pattern = "@(node|nodejs|libnode.so*)",
    .marker = "node_module_register",
    .launchers = {"_ZN4node5StartEiPPc"},
    .libraries = {"libnode."},
    .is_standard_library = is_standard_library,
    .gc.name = "V8",
    .gc.remedy = REMEDY_V8_HEAP,
    .gc.functions = {"v8::internal::MemoryAllocator"},
};
