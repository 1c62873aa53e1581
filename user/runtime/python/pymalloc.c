/*
 * pymalloc serves objects of up to 512 bytes. Its functions are static, and are called through two tables, of
 * PyMem_Malloc and of PyObject_Malloc.
 *
 * Most builds are profile-guided and inline them at hundreds of call sites, each guarded by a check that the
 * table still points to that function. An alias address of the function fails those checks.
 */
#include "runtime/python/python.h"

constexpr int FUNCTION_COUNT = RUNTIME_FUNCTIONS;
constexpr int TABLE_BYTES = (1 + FUNCTION_COUNT) * sizeof(uint64_t); /* after a context, which is nullptr */
constexpr int MAX_PADDING = 15;
constexpr int MAX_OFFSET = 1 << 15; /* no table has an address below this */

/* In the tables' order. The first argument is the context. */
static const struct runtime_function functions[FUNCTION_COUNT] = {
    {"PyObject_Malloc", .shape = {CALL_ALLOCATE, 0, 2, 0}},
    {"PyObject_Calloc", .shape = {CALL_ALLOCATE, 0, 2, 3}},
    {"PyObject_Realloc", .shape = {CALL_RESIZE, 2, 3, 0}},
    {"PyObject_Free", .shape = {CALL_RELEASE, 2, 0, 0}},
};

struct table {
    const struct build *build;
    uint64_t base; /* the first address that the calling function references */
    bool found;
    struct redirection slots[FUNCTION_COUNT];
};

static void read_table(struct table *table, uint64_t address) {
    struct module *module = table->build->module;
    table->found = build_read_number(table->build, address, sizeof(uint64_t)) == 0;
    for (size_t i = 0; table->found && i < FUNCTION_COUNT; i++) {
        struct redirection *entry = &table->slots[i];
        struct address_range function;
        entry->slot = address + (1 + i) * sizeof(uint64_t);
        table->found =
            module_read_pointer(module, entry->slot, &entry->original, &entry->origin) == 0 &&
            entry->original &&
            module_get_function_range(module, entry->original, &function.start, &function.end) == 0 &&
            function.start == entry->original;
    }
}

static bool match_last_slot(void *context, uint64_t address, const struct instruction *instruction) {
    (void)address;
    struct table *table = context;
    uint64_t slot = instruction->flow == FLOW_JUMP_VIA_SLOT ? instruction->target : instruction->constant;
    /* Where an instruction cannot encode a full address, a load is relative to an earlier base address. */
    if (slot < MAX_OFFSET)
        slot += table->base;
    else if (!table->base)
        table->base = slot;
    if (slot >= MAX_OFFSET)
        read_table(table, slot + sizeof(uint64_t) - TABLE_BYTES);
    return !table->found;
}

static bool find_tables(const struct build *build, uint64_t address, struct table tables[2]) {
    static const char *const callers[] = {"PyMem_Free", "PyObject_Free"};
    for (size_t i = 0; i < 2; i++) {
        tables[i] = (struct table){.build = build};
        if (address)
            read_table(&tables[i], address + i * TABLE_BYTES);
        else
            build_visit_instructions(build, build_find_symbol(build, callers[i]), match_last_slot,
                                     &tables[i]);
    }
    bool same = tables[0].found && tables[1].found;
    for (size_t i = 0; i < FUNCTION_COUNT; i++)
        same = same && tables[0].slots[i].original == tables[1].slots[i].original;
    return same;
}

/* References to one pymalloc function from the API functions and from pymalloc itself. */
struct references {
    uint64_t function;
    bool compared;
    uint64_t jump; /* the address of a tail call to it, or 0 */
};

static bool record_reference(void *context, uint64_t address, const struct instruction *instruction) {
    struct references *refs = context;
    refs->compared |= instruction->constant == refs->function;
    if (instruction->flow == FLOW_JUMP && instruction->target == refs->function)
        refs->jump = address;
    return true;
}

/* Every inlined copy is a copy of an API function, so the API functions contain the check too. */
static struct references find_references(const struct build *build, const struct table *table,
                                         uint64_t function) {
    struct references refs = {.function = function};
    for (size_t i = 0; i < FUNCTION_COUNT; i++) {
        auto_free char *sibling = mem_printf("PyMem%s", strchr(functions[i].name, '_'));
        build_visit_instructions(build, build_find_symbol(build, sibling), record_reference, &refs);
        build_visit_instructions(build, build_find_symbol(build, functions[i].name), record_reference, &refs);
        build_visit_instructions(build, table->slots[i].original, record_reference, &refs);
    }
    return refs;
}

/* Returns the address of the last nop in the padding before start, or 0. */
static uint64_t find_preceding_nop(const struct build *build, uint64_t start) {
    for (uint64_t size = 1; size <= MAX_PADDING; size++) {
        uint8_t code[MAX_PADDING];
        struct instruction instruction;
        if (module_read(build->module, start - size, code, size) == 0 &&
            decode_instruction(code, size, start - size, &instruction) && instruction.nop &&
            instruction.length == size)
            return start - size;
    }
    return 0;
}

/* Returns another address that reaches the function, or 0. Only a tag keeps the BTI landing pad. */
static uint64_t find_alias(const struct build *build, const struct references *refs) {
    if (CODE_ADDRESS_TAG != 0)
        return refs->function | CODE_ADDRESS_TAG;
    return find_preceding_nop(build, refs->function) ?: refs->jump;
}

/* An alias for a function with no padding before it and no tail call to it, or 0. A file has only one. */
static uint64_t reserve_trampoline(struct build *build, uint64_t function) {
    constexpr uint64_t MAX_CODE_BYTES = 64 * MIB;
    uint64_t start = 0, slot = 0;
    uint64_t size = module_get_segment_size(build->module, function, &start);
    if (build->trampoline.function || !size || size > MAX_CODE_BYTES)
        return 0;
    auto_free uint8_t *code = mem_alloc(size, 1);
    if (module_read(build->module, start, code, size) < 0)
        return 0;
    uint64_t alias = decode_find_unused_trampoline(code, size, start, &slot);
    uint64_t relocation = alias ? module_find_relocation(build->module, slot) : 0;
    if (!relocation)
        return 0;
    build->trampoline = (struct alias_trampoline){function, slot, relocation};
    return alias;
}

void python_find_allocator(struct build *build, uint64_t address) {
    struct table tables[2];
    bool traceable = find_tables(build, address, tables);
    bool inlined = false;
    for (size_t i = 0; traceable && i < FUNCTION_COUNT; i++) {
        struct runtime_function *function = &build->info.functions[i];
        *function = functions[i];
        (void)module_get_function_range(build->module, tables[0].slots[i].original, &function->start,
                                        &function->end);
        struct references refs = find_references(build, tables, function->start);
        uint64_t alias = find_alias(build, &refs);
        if (!alias && refs.compared)
            alias = reserve_trampoline(build, function->start);
        tables[0].slots[i].alias = tables[1].slots[i].alias = alias;
        inlined |= refs.compared;
        traceable = alias || !refs.compared;
    }
    if (!traceable) {
        build->info.warning = WARNING(WARNING_SMALL_OBJECTS_UNTRACED);
        return;
    }
    build->info.allocator = "pymalloc";
    build->info.needs_redirect = inlined;
    for (size_t i = 0; inlined && i < 2 * FUNCTION_COUNT; i++)
        if (tables[i % 2].slots[i / 2].alias)
            array_push(&build->redirections, tables[i % 2].slots[i / 2]);
}
