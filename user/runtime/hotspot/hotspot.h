/* HotSpot, which describes its own structures in tables that it exports. */
#pragma once

#include "runtime/language.h"

/* Member offsets, static member addresses and type sizes. 0 if this HotSpot version lacks the entry. */
struct hotspot {
    unsigned major;
    bool tables_read;

    uint64_t code_heaps, array_length, array_data;
    uint64_t heap_memory, heap_segment_map, heap_segment_shift, space_low, space_high, heap_block_size;
    uint64_t blob_name, blob_frame_words, blob_code, blob_code_offset, blob_mutable_data,
        blob_relocation_bytes;
    uint64_t compiled_method, compiled_id, compiled_original_pc, compiled_metadata, compiled_immutable_data;
    uint64_t compiled_pcs, compiled_pcs_end, compiled_scopes, compiled_scopes_offset;
    uint64_t compiled_deopt[2], compiled_deopt_offset[2];
    uint64_t pc_size, pc_offset, pc_scope;

    uint64_t method_constant, method_flags;
    uint64_t constant_size, constant_pool, constant_flags, constant_code_bytes, constant_name;
    uint64_t pool_size, pool_holder, pool_source_file, class_name, symbol_length, symbol_text;

    uint64_t thread_list, list_length, list_threads, thread_stack_base, thread_stack_size, thread_object;
    uint64_t heap_base, heap_shift;
};

/* Reads the tables into runtime->data once. Returns false until the library has been initialized. */
bool hotspot_read_tables(const struct runtime *runtime);

/* Reads the next unsigned number from a compressed stream. */
uint32_t hotspot_read_unsigned(const struct hotspot *vm, struct bytes *stream);

/* See language_ops.complete_thread_name. */
void hotspot_complete_thread_name(const struct runtime *runtime, uint64_t stack, char *name);

enum method_kind {
    METHOD_UNREADABLE,
    METHOD_HIDDEN, /* omitted from stack traces */
    METHOD_VISIBLE
};

/* Gets the source position of the bytecode at index in method. */
enum method_kind hotspot_get_position(const struct runtime *runtime, struct arena *arena, uint64_t method,
                                      int64_t index, struct position *position);
