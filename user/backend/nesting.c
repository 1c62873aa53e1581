#include "backend/nesting.h"

#include "symbols/location.h"

/* An allocator reaches mmap within fewer frames than this. */
constexpr int MAX_ALLOCATOR_DEPTH = 48;

static enum code_role get_caller_role(const struct plan *plan, uint64_t location) {
    return plan_get_code_role(plan, location_get_offset(location) - 1);
}

/*
 * A call is nested if an allocator function is reached through frames of the same file only. A signal frame,
 * or a new-handler called by a throwing function, makes it a program call.
 */
bool nesting_is_nested_call(struct plan_cache *plans, const uint64_t *callers, size_t count) {
    uint32_t module = location_get_module(callers[0]);
    const struct plan *plan = plan_cache_peek(plans, module);
    for (size_t i = 0; plan && i < count; i++) {
        if (location_get_module(callers[i]) != module || callers[i] & LOCATION_EXACT)
            return false;
        enum code_role role = get_caller_role(plan, callers[i]);
        if (role >= CODE_THROWING)
            return role == CODE_ALLOCATOR || i == 0;
    }
    return false;
}

static bool is_within_one_file(const struct mapping_caller *caller) {
    for (size_t i = 1; i < caller->count; i++)
        if (location_get_module(caller->locations[i]) != location_get_module(caller->locations[0]))
            return false;
    return caller->count > 2;
}

bool nesting_is_program_mapping(struct plan_cache *plans, const struct mapping_caller *caller) {
    struct file_traits traits = plan_cache_get_traits(plans, location_get_module(caller->locations[0]));
    if (traits.is_loader || (traits.shared_libc && is_within_one_file(caller)))
        return false;
    /* The first frame is the system call wrapper, and tcmalloc wraps that in its own mmap. */
    bool left_allocator_file = false;
    uint32_t wrapper = location_get_module(caller->locations[0]);
    size_t first = 1; /* index of the first frame that is not a wrapper */
    for (size_t i = 1; i < MIN_OF(caller->count, MAX_ALLOCATOR_DEPTH); i++) {
        uint64_t location = caller->locations[i];
        if (location & LOCATION_EXACT)
            return true;
        const struct plan *plan = plan_cache_get_by_id(plans, location_get_module(location));
        enum code_role role = plan ? get_caller_role(plan, location) : CODE_OTHER;
        if (role == CODE_WRAPPER) {
            first += i == first;
            continue;
        }
        if (role == CODE_ALLOCATOR || (role == CODE_INTERNAL && i == first))
            return false;
        if (plan && !left_allocator_file && (plan->dedicated || role == CODE_THROWING))
            return false;
        left_allocator_file |= location_get_module(location) != wrapper && !plan;
    }
    return caller->complete || !caller->in_allocator;
}
