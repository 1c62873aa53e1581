#include "symbols/callee.h"

#include <string.h>

#include "arch/decode.h"
#include "base/text.h"
#include "symbols/demangle.h"

constexpr int MAX_CALL_BYTES = 8; /* of a call or jump that encodes its target or GOT slot */

struct lookup {
    uint64_t address;
    char name[256];
    bool is_local;
};

static bool decode_at(const struct module *module, uint64_t address, size_t size,
                      struct instruction *instruction) {
    uint8_t bytes[MAX_CALL_BYTES];
    return module_read(module, address, bytes, size) == 0 &&
           decode_instruction(bytes, size, address, instruction);
}

static bool find_call(const struct module *module, uint64_t return_address, struct instruction *call) {
    for (size_t size = 1; size <= MAX_CALL_BYTES; size++)
        if (decode_at(module, return_address - size, size, call) && call->length == size &&
            call->flow == FLOW_CALL && (call->target || call->constant))
            return true;
    return false;
}

static void visit_symbol(void *context, const struct symbol *symbol) {
    struct lookup *lookup = context;
    if (symbol->address != lookup->address || !symbol->function || text_starts_with(lookup->name, "_Zna"))
        return;
    (void)snprintf(lookup->name, sizeof(lookup->name), "%s", symbol->name);
    lookup->is_local = !text_starts_with(symbol->name, "_Zn");
}

/* Handles a call through a GOT slot, to a PLT stub, or to a local definition that tail-calls. */
static void resolve_target_name(struct module *module, const struct instruction *call,
                                struct lookup *lookup) {
    struct instruction first;
    if (!call->target) {
        (void)module_get_import_name(module, call->constant, lookup->name, sizeof(lookup->name));
        return;
    }
    if (!decode_at(module, call->target, MAX_CALL_BYTES, &first) ||
        (first.landing_pad && !decode_at(module, call->target + first.length, MAX_CALL_BYTES, &first)))
        return;
    if (first.flow == FLOW_JUMP_VIA_SLOT)
        (void)module_get_import_name(module, first.target, lookup->name, sizeof(lookup->name));
    else
        module_visit_symbols(module, visit_symbol, lookup);
}

const char *callee_get_name(struct module *module, uint64_t return_address, struct idmap *cache,
                            struct arena *arena) {
    struct instruction call;
    if (!find_call(module, return_address, &call))
        return nullptr;
    struct lookup lookup = {.address = call.target ? call.target : call.constant};
    const char *name = idmap_get(cache, lookup.address);
    if (!name) {
        resolve_target_name(module, &call, &lookup);
        name = lookup.is_local || text_starts_with(lookup.name, "_Zna") ? demangle_symbol(arena, lookup.name)
                                                                        : "";
        idmap_put(cache, lookup.address, (void *)name);
    }
    return name[0] ? name : nullptr;
}
