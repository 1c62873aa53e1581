/*
 * Unwinds frames in HotSpot's code cache. Compiled code keeps no frame pointer, but each code blob records
 * its frame size and the methods inlined at each call. The interpreter and most stubs keep a frame pointer.
 */
#include "runtime/hotspot/hotspot.h"

#include "base/hash.h"
#include "runtime/frame_cache.h"
#include "runtime/target.h"

constexpr int MAX_CODE_HEAPS = 8;
constexpr int MAX_SEGMENT_HOPS = 1024;
constexpr int FREE_SEGMENT = 0xff;
constexpr int MAX_INLINED = 64;
constexpr int WORD = sizeof(uint64_t);
/* Offsets below an interpreted frame's frame pointer. */
constexpr int CALLER_STACK_SLOT = 1 * WORD;
constexpr int METHOD_SLOT = 3 * WORD;
constexpr int BYTECODE_SLOT = HOTSPOT_BYTECODE_WORD * WORD;

/* Stored in cached_frame.attributes[0]. attributes[1] is a byte offset from the stack pointer. */
enum frame_kind {
    FRAME_INTERPRETED,
    FRAME_SIZED,       /* the offset is that of the caller's frame */
    FRAME_LINKED,      /* unwound by its frame pointer */
    FRAME_DEOPTIMIZED, /* the offset is that of the original return address */
    FRAME_LAST
};

static void load_build(struct build *build) {
    static const char prefix[] = " JRE (";
    char release[8] = "";
    uint64_t address = module_search_section(build->module, ".rodata", prefix);
    if (!address || module_read(build->module, address + strlen(prefix), release, sizeof(release) - 1) < 0)
        return;
    struct hotspot *vm = arena_array(build->arena, struct hotspot, 1);
    vm->major = (unsigned)strtoul(release + (release[1] == '.' ? 2 : 0), nullptr, 10);
    build->data = vm;
    build->version = arena_printf(build->arena, "%u", vm->major);
    build->supported = vm->major == 17 || vm->major == 21 || vm->major == 25;
}

static void open_process(struct runtime *runtime) {
    runtime->data = memcpy(mem_new(struct hotspot), runtime->build->data, sizeof(struct hotspot));
    runtime->layout.urgency = URGENT_UNDER_PROBES;
}

static void close_process(struct runtime *runtime) {
    free(runtime->data);
}

static uint64_t read_u32(const struct runtime *runtime, uint64_t address) {
    return target_read_number(runtime, address, sizeof(uint32_t));
}

/* The segment map has one byte per segment: the distance back toward the start of its block. */
static uint64_t find_blob_in_heap(const struct runtime *runtime, uint64_t heap, uint64_t address) {
    const struct hotspot *vm = runtime->data;
    uint64_t low = target_read_word(runtime, heap + vm->heap_memory + vm->space_low);
    if (address < low || address >= target_read_word(runtime, heap + vm->heap_memory + vm->space_high))
        return 0;
    uint64_t map = target_read_word(runtime, heap + vm->heap_segment_map + vm->space_low);
    uint64_t shift = read_u32(runtime, heap + vm->heap_segment_shift) % 64;
    uint64_t segment = (address - low) >> shift;
    for (int i = 0; i < MAX_SEGMENT_HOPS; i++) {
        uint64_t hop = target_read_number(runtime, map + segment, 1);
        if (hop == 0)
            return low + (segment << shift) + vm->heap_block_size;
        if (hop == FREE_SEGMENT)
            break;
        segment -= hop;
    }
    return 0;
}

static uint64_t find_blob(const struct runtime *runtime, uint64_t address) {
    const struct hotspot *vm = runtime->data;
    uint64_t heaps = target_read_word(runtime, vm->code_heaps);
    uint64_t count = read_u32(runtime, heaps + vm->array_length);
    uint64_t list = target_read_word(runtime, heaps + vm->array_data);
    uint64_t blob = 0;
    for (uint64_t i = 0; i < MIN_OF(count, MAX_CODE_HEAPS) && !blob; i++)
        blob = find_blob_in_heap(runtime, target_read_word(runtime, list + i * WORD), address);
    return blob;
}

/* Addresses of a compiled method's sections. */
struct compiled {
    uint64_t code, metadata, pcs, pcs_end, scopes, deopt[2];
};

static struct compiled read_compiled(const struct runtime *runtime, uint64_t blob) {
    const struct hotspot *vm = runtime->data;
    if (vm->major < 25)
        return (struct compiled){
            .code = target_read_word(runtime, blob + vm->blob_code),
            .metadata = blob + read_u32(runtime, blob + vm->compiled_metadata),
            .pcs = blob + read_u32(runtime, blob + vm->compiled_pcs),
            .pcs_end = blob + read_u32(runtime, blob + vm->compiled_pcs_end),
            .scopes = target_read_word(runtime, blob + vm->compiled_scopes),
            .deopt = {target_read_word(runtime, blob + vm->compiled_deopt[0]),
                      target_read_word(runtime, blob + vm->compiled_deopt[1])},
        };
    uint64_t data = target_read_word(runtime, blob + vm->compiled_immutable_data);
    uint64_t scopes = data + read_u32(runtime, blob + vm->compiled_scopes_offset);
    return (struct compiled){
        .code = blob + read_u32(runtime, blob + vm->blob_code_offset),
        .metadata = target_read_word(runtime, blob + vm->blob_mutable_data) +
                    read_u32(runtime, blob + vm->blob_relocation_bytes),
        .pcs = data + read_u32(runtime, blob + vm->compiled_pcs),
        .pcs_end = scopes,
        .scopes = scopes,
        .deopt = {blob + read_u32(runtime, blob + vm->compiled_deopt_offset[0]),
                  blob + read_u32(runtime, blob + vm->compiled_deopt_offset[1])},
    };
}

/* Returns the offset of the innermost scope at a return address, or 0. The PcDesc array is sorted. */
static uint64_t find_scope(const struct runtime *runtime, const struct compiled *compiled, uint64_t address) {
    const struct hotspot *vm = runtime->data;
    int64_t pc_offset = (int64_t)(address - compiled->code);
    for (uint64_t low = 0, high = (compiled->pcs_end - compiled->pcs) / vm->pc_size; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        uint64_t entry = compiled->pcs + middle * vm->pc_size;
        int32_t offset = (int32_t)read_u32(runtime, entry + vm->pc_offset);
        if (offset == pc_offset)
            return read_u32(runtime, entry + vm->pc_scope);
        if (offset < pc_offset)
            low = middle + 1;
        else
            high = middle;
    }
    return 0;
}

/* The wrapper of a native method has no scopes, and neither has an instruction that faulted. */
static size_t read_scopes(const struct runtime *runtime, struct arena *arena, uint64_t blob,
                          const struct compiled *compiled, uint64_t scope, struct position *positions) {
    const struct hotspot *vm = runtime->data;
    if (!scope)
        return hotspot_get_position(runtime, arena, target_read_word(runtime, blob + vm->compiled_method),
                                    INT32_MAX, positions) == METHOD_VISIBLE;
    size_t count = 0;
    for (int i = 0; scope && i < MAX_INLINED; i++) {
        uint8_t copy[16];
        struct bytes stream = {
            copy, copy + target_read(runtime, compiled->scopes + scope, copy, sizeof(copy)), false};
        scope = hotspot_read_unsigned(vm, &stream);
        uint64_t method = target_read_word(runtime, compiled->metadata +
                                                        (hotspot_read_unsigned(vm, &stream) - 1ULL) * WORD);
        int64_t index = (int64_t)hotspot_read_unsigned(vm, &stream) - 1;
        count += hotspot_get_position(runtime, arena, method, index, &positions[count]) == METHOD_VISIBLE;
    }
    return count;
}

static const struct cached_frame *set_attributes(struct cached_frame *frame, enum frame_kind kind,
                                                 uint64_t bytes) {
    frame->attributes[0] = kind;
    frame->attributes[1] = bytes;
    return frame;
}

static const struct cached_frame *read_frame(struct runtime *runtime, uint64_t address) {
    const struct hotspot *vm = runtime->data;
    uint64_t blob = find_blob(runtime, address);
    if (!blob)
        return nullptr;
    char name[64] = "";
    (void)target_read(runtime, target_read_word(runtime, blob + vm->blob_name), name, sizeof(name) - 1);
    int32_t words = (int32_t)read_u32(runtime, blob + vm->blob_frame_words);
    uint64_t bytes = (uint64_t)MAX_OF(words, 0) * WORD;
    if (bytes && HOTSPOT_CALL_PUSH != 0 &&
        read_u32(runtime, address - 2 * sizeof(uint32_t)) == HOTSPOT_CALL_PUSH)
        bytes += 2 * WORD;
    if (strcmp(name, "nmethod") != 0 && strcmp(name, "native nmethod") != 0) {
        /* The callers of a virtual thread's oldest frame may still be in the heap. */
        enum frame_kind kind = strcmp(name, "Interpreter") == 0 ? FRAME_INTERPRETED
                               : strstr(name, "ontinuation")    ? FRAME_LAST
                               : bytes                          ? FRAME_SIZED
                                                                : FRAME_LINKED;
        return set_attributes(frame_cache_put(runtime, address, blob + vm->blob_name, nullptr, 0), kind,
                              bytes);
    }
    uint64_t guard = blob + vm->compiled_id;
    struct compiled compiled = read_compiled(runtime, blob);
    if (address == compiled.deopt[0] || address == compiled.deopt[1])
        return set_attributes(frame_cache_put(runtime, address, guard, nullptr, 0), FRAME_DEOPTIMIZED,
                              read_u32(runtime, blob + vm->compiled_original_pc));
    scoped(arena_free) struct arena *arena = arena_new();
    struct position positions[MAX_INLINED];
    size_t count =
        read_scopes(runtime, arena, blob, &compiled, find_scope(runtime, &compiled, address), positions);
    return set_attributes(frame_cache_put(runtime, address, guard, positions, count), FRAME_SIZED, bytes);
}

static const struct cached_frame *get_frame(struct runtime *runtime, uint64_t address) {
    return frame_cache_get(runtime, address) ?: read_frame(runtime, address);
}

static const struct cached_frame *get_interpreted_frame(struct runtime *runtime,
                                                        const struct stack_walk *walk) {
    const struct hotspot *vm = runtime->data;
    uint64_t method;
    uint64_t bytecode;
    if (!stack_read_word(walk->copy, walk->fp - METHOD_SLOT, &method) ||
        !stack_read_word(walk->copy, walk->fp - BYTECODE_SLOT, &bytecode))
        return nullptr;
    uint64_t key = hash_word(method) ^ bytecode;
    const struct cached_frame *cached = frame_cache_get(runtime, key);
    if (cached)
        return cached;
    scoped(arena_free) struct arena *arena = arena_new();
    struct position position;
    uint64_t constant = target_read_word(runtime, method + vm->method_constant);
    enum method_kind kind = hotspot_get_position(
        runtime, arena, method, (int64_t)(bytecode - constant - vm->constant_size), &position);
    return kind == METHOD_UNREADABLE ? nullptr
                                     : frame_cache_put(runtime, key, constant + vm->constant_code_bytes,
                                                       &position, kind == METHOD_VISIBLE);
}

static bool unwind_frame(struct runtime *runtime, struct stack_walk *walk) {
    const struct cached_frame *frame = hotspot_read_tables(runtime) ? get_frame(runtime, walk->ip) : nullptr;
    if (!frame)
        return false;
    if (frame->attributes[0] == FRAME_DEOPTIMIZED)
        frame = stack_read_word(walk->copy, walk->sp + frame->attributes[1], &walk->ip)
                    ? get_frame(runtime, walk->ip)
                    : nullptr;
    enum frame_kind kind = frame ? (enum frame_kind)frame->attributes[0] : FRAME_LAST;
    uint64_t link = kind == FRAME_SIZED ? walk->sp + frame->attributes[1] - 2 * WORD : walk->fp;
    if (kind == FRAME_INTERPRETED)
        frame = get_interpreted_frame(runtime, walk);
    walk->ip = 0;
    if (!frame || kind >= FRAME_DEOPTIMIZED)
        return true;
    frame_cache_step_to_caller(frame, walk, link);
    /* The interpreter extends its caller's frame by the locals. */
    if (kind == FRAME_INTERPRETED)
        (void)stack_read_word(walk->copy, link - CALLER_STACK_SLOT, &walk->sp);
    return true;
}

const struct language_ops hotspot_ops = {
    .versions = "17, 21 and 25",
    .prefixes = {"gHotSpotVM"},
    .load_build = load_build,
    .open = open_process,
    .close = close_process,
    .unwind_frame = unwind_frame,
    .complete_thread_name = hotspot_complete_thread_name,
};
