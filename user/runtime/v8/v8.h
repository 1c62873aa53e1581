/* V8, as Node builds it: without compressed pointers. An object's address has its lowest bit set. */
#pragma once

#include "runtime/target.h"

/* Version-specific layout. Members are offsets in bytes. */
struct v8_layout {
    unsigned major, minor, node;
    uint8_t function_shared, shared_name, shared_script;
    uint8_t scope_first_variable; /* index in a ScopeInfo, in words after its map */
    uint8_t bytecode_positions, bytecode_body;
    uint8_t stream_body, code_data, code_positions, code_flags, code_size, baseline_kind;
    uint8_t maglev_kind;                  /* 0 where Maglev is off by default */
    uint8_t deopt_literals, deopt_shared; /* indexes */
    uint8_t wasm_frame_type;
    uint8_t position_flag_bits; /* below the code offset in a source position table's entry */
};

struct v8_build {
    struct v8_layout layout;
    uint64_t shared_type, scope_type, script_type, bytecode_type, code_type, stream_type;
    struct bytes bytecode_sizes; /* a table for each scale of operands; empty in a stripped file */
};

struct v8_process {
    uint64_t stream_map; /* the map of every InstructionStream; 0 until one is found */
    struct idmap line_tables;
    uint64_t line_table_bytes;
};

constexpr int V8_WORD = sizeof(uint64_t);
constexpr int V8_ARRAY_LENGTH = 8;
constexpr int V8_ARRAY_ITEMS = 16;
constexpr int V8_CODE_START = 40;
constexpr int V8_DEOPT_ENTRY_WORDS = 3;
constexpr int V8_NO_TYPE = UINT16_MAX;
constexpr int V8_NO_POSITION = -1;

static inline bool v8_is_object(uint64_t value) {
    return (value & 3) == 1;
}

static inline int32_t v8_decode_smi(uint64_t value) {
    return (int32_t)(value >> 32);
}

/* Returns 0 if object is not a heap object or cannot be read. */
static inline uint64_t v8_read_member(const struct runtime *runtime, uint64_t object, uint64_t offset) {
    return v8_is_object(object) ? target_read_word(runtime, object - 1 + offset) : 0;
}

static inline uint64_t v8_read_item(const struct runtime *runtime, uint64_t array, int64_t index) {
    return v8_read_member(runtime, array, V8_ARRAY_ITEMS + (uint64_t)index * V8_WORD);
}

/* objects.c */
uint64_t v8_read_type(const struct runtime *runtime, uint64_t object);
/* Copies the contents of a byte array, which start at offset in the object. */
struct bytes v8_read_bytes(const struct runtime *runtime, struct arena *arena, uint64_t array,
                           uint64_t offset);
/* Returns the position of character (may be V8_NO_POSITION) in the script of SharedFunctionInfo shared. */
struct position v8_get_position(struct runtime *runtime, struct arena *arena, uint64_t shared,
                                int64_t character);
/* Call before v8_get_position(): only the function object has a computed name, as in `[key]() {}`. */
void v8_cache_function_name(struct runtime *runtime, uint64_t function);
void v8_clear_line_tables(struct v8_process *process);

/* code.c */
constexpr int V8_MAX_INLINED = 32;

/* Returns the Code object whose instructions contain address, or 0. */
uint64_t v8_find_code(struct runtime *runtime, uint64_t address);
/* Returns the bytecode offset for an address in baseline code, or V8_NO_POSITION. */
int64_t v8_find_baseline_offset(const struct runtime *runtime, struct arena *arena, uint64_t code,
                                uint64_t address);
/* Returns the character offset in the script for a bytecode offset, or V8_NO_POSITION. */
int64_t v8_find_script_offset(const struct runtime *runtime, struct arena *arena, uint64_t bytecodes,
                              int64_t offset);
/* Returns the literal at index in the DeoptimizationData `data`. */
uint64_t v8_read_literal(const struct runtime *runtime, uint64_t data, int64_t index);
/* Fills positions for a return address in optimized code, innermost first. Returns the count. */
size_t v8_get_optimized_positions(struct runtime *runtime, struct arena *arena, uint64_t code,
                                  uint64_t address, struct position positions[V8_MAX_INLINED]);

/* maglev.c: the same for Maglev code. Returns 0 at a call that cannot deoptimize. */
size_t v8_get_maglev_positions(struct runtime *runtime, struct arena *arena, uint64_t code, uint64_t address,
                               struct position positions[V8_MAX_INLINED]);
