#include "backend/body.h"

#include <string.h>

#include "arch/decode.h"

constexpr int WINDOW_SIZE = 1024;
constexpr int MAX_INSTRUCTIONS = 50000;
constexpr int MAX_SPANS = 512;
constexpr int MAX_PROLOGUE = 32;
constexpr int MAX_COPY_FUNCTIONS = 16;
constexpr int MAX_RESOLVER_BYTES = 512;

/* Reads code a window at a time. */
struct reader {
    struct module *module;
    uint64_t start;
    size_t size;
    uint8_t bytes[WINDOW_SIZE];
};

static bool read_instruction(struct reader *reader, uint64_t address, struct instruction *instruction) {
    if (address < reader->start || address - reader->start + MAX_INSTRUCTION_BYTES > reader->size) {
        reader->start = address;
        reader->size = WINDOW_SIZE;
        /* The window shrinks at the end of a segment. */
        while (reader->size && module_read(reader->module, address, reader->bytes, reader->size) < 0)
            reader->size = reader->size > 16 ? reader->size / 2 : reader->size - 1;
    }
    size_t offset = address - reader->start;
    return decode_instruction(reader->bytes + offset, reader->size - offset, address, instruction);
}

struct walk {
    const struct body_context *context;
    struct body *body;
    struct reader reader;
    address_list worklist;
    size_t instructions;
};

static bool is_walked(const struct body *body, uint64_t address) {
    for (size_t i = 0; i < body->spans.count; i++)
        if (address >= body->spans.items[i].start && address < body->spans.items[i].end)
            return true;
    return false;
}

/* A library's jump to its own exported function goes through the global offset table. */
static void follow_slot(struct walk *walk, uint64_t slot) {
    const struct body_context *context = walk->context;
    char name[256];
    uint64_t target = 0;
    if (module_get_import_name(context->module, slot, name, sizeof(name)) == 0)
        target = context->find_definition(context->context, name);
    if (target)
        array_push(&walk->worklist, target);
    else
        walk->body->forwards = true;
}

/* Returns the slot through which the PLT stub at `address` jumps, or 0 if that is no stub. */
static uint64_t get_stub_slot(struct reader *reader, uint64_t address) {
    struct instruction instruction;
    if (!read_instruction(reader, address, &instruction))
        return 0;
    if (instruction.landing_pad && !read_instruction(reader, address + instruction.length, &instruction))
        return 0;
    return instruction.flow == FLOW_JUMP_VIA_SLOT ? instruction.target : 0;
}

static bool follow_stub(struct walk *walk, uint64_t address) {
    uint64_t slot = get_stub_slot(&walk->reader, address);
    if (slot)
        follow_slot(walk, slot);
    return slot != 0;
}

static bool contains_address(const address_list *list, uint64_t address) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == address)
            return true;
    return false;
}

static bool is_copy_function_name(const char *name) {
    static const char *const names[] = {"memset",       "memcpy",       "memmove",
                                        "__memset_chk", "__memcpy_chk", "__memmove_chk"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

struct copy_symbols {
    address_list *addresses;
    ARRAY(struct span) resolvers;
};

static void collect_copy_function(void *context, const struct symbol *symbol) {
    struct copy_symbols *symbols = context;
    if (!symbol->address || symbols->addresses->count >= MAX_COPY_FUNCTIONS ||
        !is_copy_function_name(symbol->name) || contains_address(symbols->addresses, symbol->address))
        return;
    array_push(symbols->addresses, symbol->address);
    if (!symbol->function)
        array_push(&symbols->resolvers, (struct span){symbol->address, symbol->address + symbol->size});
}

/* Adds the functions that an ifunc resolver can return, which a stripped file may jump to directly. */
static void add_implementations(struct module *module, struct span resolver, address_list *addresses) {
    struct reader reader = {.module = module};
    struct instruction instruction;
    for (uint64_t address = resolver.start;
         address < resolver.end && address - resolver.start < MAX_RESOLVER_BYTES &&
         read_instruction(&reader, address, &instruction);
         address += instruction.length) {
        if (module_has_fde_at(module, instruction.constant) &&
            !contains_address(addresses, instruction.constant))
            array_push(addresses, instruction.constant);
    }
}

void body_find_copy_functions(struct module *module, address_list *addresses) {
    struct copy_symbols symbols = {.addresses = addresses};
    module_visit_symbols(module, collect_copy_function, &symbols);
    for (size_t i = 0; i < symbols.resolvers.count; i++)
        add_implementations(module, symbols.resolvers.items[i], addresses);
    free(symbols.resolvers.items);
}

static bool jumps_to_copy_function(struct walk *walk, const struct instruction *instruction) {
    const struct body_context *context = walk->context;
    bool is_direct = instruction->flow == FLOW_BRANCH || instruction->flow == FLOW_JUMP;
    if (!context->copy_functions || (!is_direct && instruction->flow != FLOW_JUMP_VIA_SLOT))
        return false;
    if (is_direct && contains_address(context->copy_functions, instruction->target))
        return true;
    uint64_t slot = is_direct ? get_stub_slot(&walk->reader, instruction->target) : instruction->target;
    if (!slot)
        return false;
    char name[256];
    if (module_get_import_name(context->module, slot, name, sizeof(name)) == 0)
        return is_copy_function_name(name);
    uint64_t resolver, origin;
    return module_read_pointer(context->module, slot, &resolver, &origin) == 0 &&
           contains_address(context->copy_functions, resolver);
}

static void record_flow(struct walk *walk, uint64_t address, const struct instruction *instruction) {
    struct body *body = walk->body;
    if (jumps_to_copy_function(walk, instruction)) {
        /* A probe on a conditional branch would also fire when the branch is not taken. */
        if (instruction->flow == FLOW_BRANCH || instruction->unprobeable)
            body->forwards = true;
        else
            array_push(&body->copy_jumps, address + instruction->probe_offset);
    } else if (instruction->flow == FLOW_BRANCH || instruction->flow == FLOW_JUMP) {
        array_push(&body->jump_targets, instruction->target);
        array_push(&walk->worklist, instruction->target);
    } else if (instruction->flow == FLOW_JUMP_VIA_SLOT) {
        follow_slot(walk, instruction->target);
    } else if (instruction->flow == FLOW_JUMP_UNKNOWN) {
        body->forwards = true;
        body->has_indirect_jump |= body->spans.count == 0;
    } else if (instruction->flow == FLOW_CALL && instruction->target) {
        array_push(&body->callees, instruction->target);
    } else if (instruction->flow == FLOW_RETURN) {
        array_push(&body->returns, address + instruction->probe_offset);
        body->has_unprobeable_return |= instruction->unprobeable;
    }
}

/* Decodes a function of known extent in full, which includes switch cases; otherwise one basic block. */
static void walk_span(struct walk *walk, uint64_t address) {
    struct span span = {address, UINT64_MAX};
    bool has_known_extent =
        module_get_function_range(walk->context->module, address, &span.start, &span.end) == 0;
    struct instruction instruction = {0};
    for (address = span.start; address < span.end; address += instruction.length) {
        if (++walk->instructions > MAX_INSTRUCTIONS ||
            !read_instruction(&walk->reader, address, &instruction)) {
            walk->body->is_complete = false;
            span.end = address + 1;
            break;
        }
        record_flow(walk, address, &instruction);
        bool falls_through =
            instruction.flow == FLOW_NEXT || instruction.flow == FLOW_BRANCH || instruction.flow == FLOW_CALL;
        if (!has_known_extent && (!falls_through || is_walked(walk->body, address + instruction.length)))
            span.end = address + instruction.length;
    }
    walk->body->has_known_extent &= has_known_extent;
    array_push(&walk->body->spans, span);
}

void body_walk(const struct body_context *context, uint64_t entry, struct body *body) {
    *body = (struct body){.is_complete = true, .has_known_extent = true};
    struct walk walk = {.context = context, .body = body, .reader = {.module = context->module}};
    walk_span(&walk, entry);
    for (size_t i = 0; i < walk.worklist.count && body->is_complete; i++) {
        uint64_t address = walk.worklist.items[i];
        if (is_walked(body, address))
            continue;
        if (body->spans.count >= MAX_SPANS || ++walk.instructions > MAX_INSTRUCTIONS)
            body->is_complete = false;
        else if (context->is_allocator_entry && context->is_allocator_entry(context->context, address))
            body->forwards = true;
        else if (!follow_stub(&walk, address))
            walk_span(&walk, address);
    }
    free(walk.worklist.items);
}

void body_clear(struct body *body) {
    free(body->spans.items);
    free(body->returns.items);
    free(body->jump_targets.items);
    free(body->callees.items);
    free(body->copy_jumps.items);
    *body = (struct body){0};
}

/* register_arguments[r] is the number of the argument in register r, or 0. */
static bool find_argument(const uint8_t register_arguments[PROBE_REGISTERS], uint8_t *argument) {
    for (unsigned number = 1; *argument && number < PROBE_REGISTERS; number++) {
        if (register_arguments[number] == *argument) {
            *argument = (uint8_t)number;
            return true;
        }
    }
    return !*argument;
}

static bool find_arguments(const uint8_t register_arguments[PROBE_REGISTERS], struct call_shape *shape) {
    return find_argument(register_arguments, &shape->pointer) &&
           find_argument(register_arguments, &shape->size) &&
           find_argument(register_arguments, &shape->count);
}

/* The kernel rewrites a probed long nop into a call, which can warn or be only partly reverted. */
static bool is_long_nop(const struct instruction *instruction) {
    return instruction->nop && instruction->length >= 5;
}

struct probe_location body_choose_probe_location(struct module *module, uint64_t entry,
                                                 const struct body *body, struct call_shape shape) {
    struct reader reader = {.module = module};
    uint8_t register_arguments[PROBE_REGISTERS] = {0, 1, 2, 3, 4};
    struct probe_location best = {entry, shape, .is_rejected = true};
    uint64_t address = entry;
    struct instruction instruction;
    for (int i = 0; i < MAX_PROLOGUE && read_instruction(&reader, address, &instruction); i++) {
        struct probe_location candidate = {address + instruction.probe_offset, shape, instruction.emulated,
                                           instruction.flow == FLOW_CALL,
                                           instruction.unprobeable || is_long_nop(&instruction)};
        if (!find_arguments(register_arguments, &candidate.shape))
            break;
        if (!candidate.is_rejected && (best.is_rejected || (candidate.emulated && !candidate.is_call)))
            best = candidate;
        address += instruction.length;
        /* A lock-prefixed instruction writes memory, but does not change the stack pointer. */
        if (best.emulated || instruction.flow != FLOW_NEXT ||
            (instruction.opaque && !(best.is_rejected && candidate.is_rejected)) || !body->is_complete ||
            body->has_indirect_jump || contains_address(&body->jump_targets, address))
            break;
        uint8_t copied = register_arguments[instruction.copy_from];
        for (unsigned number = 1; number < PROBE_REGISTERS; number++)
            if (instruction.written >> number & 1)
                register_arguments[number] = number == instruction.copy_to ? copied : 0;
    }
    return best;
}
