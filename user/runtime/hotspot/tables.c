/* gHotSpotVMStructs and gHotSpotVMTypes, which the JDK's own debugger reads too. */
#include "runtime/hotspot/hotspot.h"
#include "runtime/target.h"

constexpr int MAX_ENTRIES = 4096;
constexpr int NAME_BYTES = 64;

/* clang-format off */
#define FIELD_OFFSET(member) offsetof(struct hotspot, member)
static const struct {
    const char *type, *member; /* without a member, the size of the type */
    size_t offset;
} required_entries[] = {
    {"CodeCache", "_heaps", FIELD_OFFSET(code_heaps)},
    {"GrowableArrayBase", "_len", FIELD_OFFSET(array_length)},
    {"GrowableArray<int>", "_data", FIELD_OFFSET(array_data)},
    {"CodeHeap", "_memory", FIELD_OFFSET(heap_memory)},
    {"CodeHeap", "_segmap", FIELD_OFFSET(heap_segment_map)},
    {"CodeHeap", "_log2_segment_size", FIELD_OFFSET(heap_segment_shift)},
    {"VirtualSpace", "_low", FIELD_OFFSET(space_low)},
    {"VirtualSpace", "_high", FIELD_OFFSET(space_high)},
    {"HeapBlock", "", FIELD_OFFSET(heap_block_size)},
    {"CodeBlob", "_name", FIELD_OFFSET(blob_name)},
    {"CodeBlob", "_frame_size", FIELD_OFFSET(blob_frame_words)},
    {"nmethod", "_compile_id", FIELD_OFFSET(compiled_id)},
    {"nmethod", "_orig_pc_offset", FIELD_OFFSET(compiled_original_pc)},
    {"nmethod", "_scopes_pcs_offset", FIELD_OFFSET(compiled_pcs)},
    {"PcDesc", "", FIELD_OFFSET(pc_size)},
    {"PcDesc", "_pc_offset", FIELD_OFFSET(pc_offset)},
    {"PcDesc", "_scope_decode_offset", FIELD_OFFSET(pc_scope)},
    {"Method", "_constMethod", FIELD_OFFSET(method_constant)},
    {"ConstMethod", "", FIELD_OFFSET(constant_size)},
    {"ConstMethod", "_constants", FIELD_OFFSET(constant_pool)},
    {"ConstMethod", "_code_size", FIELD_OFFSET(constant_code_bytes)},
    {"ConstMethod", "_name_index", FIELD_OFFSET(constant_name)},
    {"ConstantPool", "", FIELD_OFFSET(pool_size)},
    {"ConstantPool", "_pool_holder", FIELD_OFFSET(pool_holder)},
    {"ConstantPool", "_source_file_name_index", FIELD_OFFSET(pool_source_file)},
    {"Klass", "_name", FIELD_OFFSET(class_name)},
    {"Symbol", "_length", FIELD_OFFSET(symbol_length)},
    {"Symbol", "_body", FIELD_OFFSET(symbol_text)},
    {"ThreadsSMRSupport", "_java_thread_list", FIELD_OFFSET(thread_list)},
    {"ThreadsList", "_length", FIELD_OFFSET(list_length)},
    {"ThreadsList", "_threads", FIELD_OFFSET(list_threads)},
    {"JavaThread", "_stack_base", FIELD_OFFSET(thread_stack_base)},
    {"JavaThread", "_stack_size", FIELD_OFFSET(thread_stack_size)},
    {"JavaThread", "_threadObj", FIELD_OFFSET(thread_object)},
    /* 17 */
    {"Method", "_flags", FIELD_OFFSET(method_flags)},
    {"ConstMethod", "_flags", FIELD_OFFSET(constant_flags)},
    /* 17 and 21 */
    {"CodeBlob", "_code_begin", FIELD_OFFSET(blob_code)},
    {"CompiledMethod", "_method", FIELD_OFFSET(compiled_method)},
    {"CompiledMethod", "_scopes_data_begin", FIELD_OFFSET(compiled_scopes)},
    {"CompiledMethod", "_deopt_handler_begin", FIELD_OFFSET(compiled_deopt[0])},
    {"CompiledMethod", "_deopt_mh_handler_begin", FIELD_OFFSET(compiled_deopt[1])},
    {"nmethod", "_metadata_offset", FIELD_OFFSET(compiled_metadata)},
    {"nmethod", "_dependencies_offset", FIELD_OFFSET(compiled_pcs_end)},
    {"CompressedOops", "_narrow_oop._base", FIELD_OFFSET(heap_base)},
    {"CompressedOops", "_narrow_oop._shift", FIELD_OFFSET(heap_shift)},
    /* 21 and 25 */
    {"ConstMethod", "_flags._flags", FIELD_OFFSET(constant_flags)},
    /* 25 */
    {"CompressedOops", "_base", FIELD_OFFSET(heap_base)},
    {"CompressedOops", "_shift", FIELD_OFFSET(heap_shift)},
    {"CodeBlob", "_code_offset", FIELD_OFFSET(blob_code_offset)},
    {"CodeBlob", "_mutable_data", FIELD_OFFSET(blob_mutable_data)},
    {"CodeBlob", "_relocation_size", FIELD_OFFSET(blob_relocation_bytes)},
    {"nmethod", "_method", FIELD_OFFSET(compiled_method)},
    {"nmethod", "_immutable_data", FIELD_OFFSET(compiled_immutable_data)},
    {"nmethod", "_scopes_data_offset", FIELD_OFFSET(compiled_scopes_offset)},
    {"nmethod", "_deopt_handler_offset", FIELD_OFFSET(compiled_deopt_offset[0])},
    {"nmethod", "_deopt_mh_handler_offset", FIELD_OFFSET(compiled_deopt_offset[1])},
};
/* clang-format on */

struct struct_entry {
    uint64_t type, member, member_type;
    int32_t is_static;
    uint64_t offset, address;
};

struct type_entry {
    uint64_t type, superclass;
    int32_t traits[3];
    uint64_t size;
};

static void store_entry(const struct runtime *runtime, struct hotspot *vm, uint64_t type, uint64_t member,
                        uint64_t value) {
    char names[2][NAME_BYTES + 1] = {0};
    (void)target_read(runtime, type, names[0], NAME_BYTES);
    (void)target_read(runtime, member, names[1], NAME_BYTES);
    for (size_t i = 0; i < COUNT_OF(required_entries); i++)
        if (strcmp(required_entries[i].type, names[0]) == 0 &&
            strcmp(required_entries[i].member, names[1]) == 0)
            memcpy((char *)vm + required_entries[i].offset, &value, sizeof(value));
}

static uint64_t read_table_address(const struct runtime *runtime, const char *symbol) {
    return target_read_word(runtime, runtime->bias + build_find_symbol(runtime->build, symbol));
}

bool hotspot_read_tables(const struct runtime *runtime) {
    struct hotspot *vm = runtime->data;
    if (vm->tables_read)
        return true;
    uint64_t structs = read_table_address(runtime, "gHotSpotVMStructs");
    struct struct_entry member;
    for (size_t i = 0;
         i < MAX_ENTRIES && target_read(runtime, structs + i * sizeof(member), &member, sizeof(member)) &&
         member.type;
         i++)
        store_entry(runtime, vm, member.type, member.member,
                    member.is_static ? member.address : member.offset);
    uint64_t types = read_table_address(runtime, "gHotSpotVMTypes");
    struct type_entry type;
    for (size_t i = 0;
         i < MAX_ENTRIES && target_read(runtime, types + i * sizeof(type), &type, sizeof(type)) && type.type;
         i++)
        store_entry(runtime, vm, type.type, 0, type.size);
    vm->tables_read = vm->code_heaps && vm->pc_size;
    return vm->tables_read;
}
