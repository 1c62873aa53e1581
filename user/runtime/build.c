/* Helpers that read symbols, data and code from a runtime's ELF file. */
#include "base/hash.h"
#include "runtime/language.h"

constexpr uint64_t MAX_SYMBOL_BYTES = MIB;

constexpr int MAX_LOOP_RANGES = 8;

uint64_t build_find_symbol(const struct build *build, const char *name) {
    const struct address_range *symbol = idmap_get(&build->symbols, hash_text(name, 0));
    return symbol ? symbol->start : 0;
}

struct bytes build_read_variable(const struct build *build, const char *name) {
    const struct address_range *symbol = idmap_get(&build->symbols, hash_text(name, 0));
    size_t size = symbol ? MIN_OF(symbol->end - symbol->start, MAX_SYMBOL_BYTES) : 0;
    uint8_t *copy = arena_alloc(build->arena, size, 1);
    return (struct bytes){
        copy, copy + (size && module_read(build->module, symbol->start, copy, size) == 0 ? size : 0), false};
}

uint64_t build_read_number(const struct build *build, uint64_t address, size_t size) {
    uint64_t number = 0;
    return address && module_read(build->module, address, &number, size) == 0 ? number : 0;
}

void build_visit_instructions(const struct build *build, uint64_t address, instruction_visitor *visit,
                              void *context) {
    struct address_range range;
    if (!address || module_get_function_range(build->module, address, &range.start, &range.end) < 0)
        return;
    size_t size = MIN_OF(range.end - range.start, MAX_SYMBOL_BYTES);
    auto_free uint8_t *code = mem_alloc(size, 1);
    if (module_read(build->module, range.start, code, size) < 0)
        return;
    struct instruction instruction;
    for (size_t offset = 0;
         offset < size &&
         decode_instruction(code + offset, size - offset, range.start + offset, &instruction) &&
         visit(context, range.start + offset, &instruction);)
        offset += instruction.length;
}

bool build_is_in_loop(const struct build *build, uint64_t address) {
    for (size_t i = 0; i < build->loop.count; i++)
        if (address >= build->loop.items[i].start && address < build->loop.items[i].end)
            return true;
    return false;
}

/* A tail call targets a function's start, so a jump into the middle marks a split-off fragment. */
static bool add_split_range(void *context, uint64_t address, const struct instruction *instruction) {
    (void)address;
    struct build *build = context;
    struct address_range range;
    if ((instruction->flow == FLOW_BRANCH || instruction->flow == FLOW_JUMP) &&
        !build_is_in_loop(build, instruction->target) &&
        module_get_function_range(build->module, instruction->target, &range.start, &range.end) == 0 &&
        range.start != instruction->target)
        array_push(&build->loop, range);
    return build->loop.count < MAX_LOOP_RANGES;
}

void build_add_loop(struct build *build, uint64_t address) {
    struct address_range range;
    if (module_get_function_range(build->module, address, &range.start, &range.end) < 0)
        return;
    array_push(&build->loop, range);
    build_visit_instructions(build, address, add_split_range, build);
}
