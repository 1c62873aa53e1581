#include "backend/plan.h"

#include <errno.h>
#include <string.h>

#include "backend/body.h"
#include "backend/discover.h"
#include "base/sorted.h"

constexpr int HELPER_DEPTH = 2;
constexpr int MAX_HELPERS = 64;

static bool is_allocator_entry(const void *plan, uint64_t address) {
    return plan_has_entry(plan, address);
}

struct symbol_query {
    const char *name;
    uint64_t address;
};

static void match_symbol(void *context, const struct symbol *symbol) {
    struct symbol_query *query = context;
    if (symbol->function && !symbol->local && strcmp(symbol->name, query->name) == 0)
        query->address = symbol->address;
}

static uint64_t find_definition(const void *context, const char *name) {
    const struct plan *plan = context;
    struct symbol_query query = {name, 0};
    module_visit_symbols(plan->module, match_symbol, &query);
    return query.address;
}

static bool add_unique(address_list *list, uint64_t address) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == address)
            return false;
    array_push(list, address);
    return true;
}

static void add_code(struct plan *plan, const struct body *body, enum code_role role) {
    for (size_t i = 0; i < body->spans.count; i++)
        array_push(&plan->code,
                   (struct code_range){body->spans.items[i].start, body->spans.items[i].end, role});
}

/* Without unwind tables, a stack may not reach the allocator's entry, so record its helpers by address. */
static void add_helpers(struct plan *plan, const struct body_context *context, const struct body *caller,
                        address_list *seen, int depth) {
    for (size_t i = 0; depth > 0 && i < caller->callees.count && seen->count < MAX_HELPERS; i++) {
        uint64_t callee = caller->callees.items[i];
        if (is_allocator_entry(plan, callee) || !add_unique(seen, callee))
            continue;
        struct body body;
        body_walk(context, callee, &body);
        if (!body.has_known_extent) {
            add_code(plan, &body, CODE_INTERNAL);
            add_helpers(plan, context, &body, seen, depth - 1);
        }
        body_clear(&body);
    }
}

/* State shared by the functions of one plan. */
struct planner {
    struct plan *plan;
    address_list helpers, copy_functions;
};

static void add_exit(struct plan *plan, struct planned_exit exit) {
    for (size_t i = 0; i < plan->exits.count; i++)
        if (plan->exits.items[i].address == exit.address)
            return;
    array_push(&plan->exits, exit);
    array_push(&plan->probes, exit.address);
}

/*
 * Adds the exits that a call to `function` can reach in this file, through tail calls too. If
 * some cannot be decoded or probed, adds none and returns false. A jump to an unknown target may lead to
 * another probed function; BPF counts the call as lost if it does not.
 */
static bool add_exits(struct planner *planner, const struct planned_function *function) {
    struct plan *plan = planner->plan;
    const struct body_context context = {plan->module, nullptr, find_definition, plan,
                                         &planner->copy_functions};
    struct body body;
    body_walk(&context, function->entry, &body);
    bool has_exits = body.is_complete && !body.has_unprobeable_return &&
                     (body.returns.count || body.copy_jumps.count || body.forwards);
    for (size_t i = 0; has_exits && i < body.returns.count; i++)
        add_exit(plan, (struct planned_exit){body.returns.items[i], .is_copy_jump = false});
    for (size_t i = 0; has_exits && i < body.copy_jumps.count; i++)
        add_exit(plan, (struct planned_exit){body.copy_jumps.items[i], .is_copy_jump = true});
    body_clear(&body);
    return has_exits;
}

static void set_gap(struct plan *plan, struct warning gap) {
    if (!plan->gap)
        plan->gap = warning_duplicate(gap);
}

static void plan_function(struct planner *planner, struct planned_function *function) {
    struct plan *plan = planner->plan;
    const struct body_context context = {plan->module, is_allocator_entry, find_definition, plan, nullptr};
    const char *path = module_get_path(plan->module);
    struct body body;
    body_walk(&context, function->entry, &body);
    struct probe_location location =
        body_choose_probe_location(plan->module, function->entry, &body, function->row->shape);
    function->probe = location.address;
    function->probe_shape = location.shape;
    function->emulated = location.emulated;
    function->forwards = body.forwards;
    function->probeable = !location.is_rejected;
    if (location.is_rejected) {
        set_gap(plan, WARNING(WARNING_ENTRY_UNPROBED, function->name, path));
    } else if (location.shape.kind != CALL_RELEASE && !add_exits(planner, function)) {
        set_gap(plan, WARNING(WARNING_EXITS_UNKNOWN, function->name, path));
        /* A resize is traced as a free, or its old block would be a false leak. */
        function->probeable = location.shape.kind == CALL_RESIZE;
        function->probe_shape = (struct call_shape){CALL_RELEASE, .pointer = location.shape.pointer};
    }
    if (function->probeable) {
        array_push(&plan->probes, function->probe);
        plan->has_call_probe |= location.is_call;
        add_code(plan, &body, function->may_throw ? CODE_THROWING : CODE_ALLOCATOR);
    }
    if (!body.has_known_extent)
        add_helpers(plan, &context, &body, &planner->helpers, HELPER_DEPTH);
    body_clear(&body);
}

/* Plans either the rare functions or the others. */
static void plan_functions(struct planner *planner, bool rare) {
    struct plan *plan = planner->plan;
    for (size_t i = 0; i < plan->functions.count; i++) {
        struct planned_function *function = &plan->functions.items[i];
        function->rare =
            plan->dedicated && !function->may_throw && allocator_function_is_rare(function->name);
        if (function->rare == rare)
            plan_function(planner, function);
    }
}

/* Every other function of the exec family calls one of these. */
static void plan_exec_probes(struct plan *plan) {
    static const char *const names[] = {"execve", "execveat", "fexecve"};
    const struct body_context context = {plan->module, is_allocator_entry, find_definition, plan, nullptr};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        uint64_t entry = find_definition(plan, names[i]);
        if (!entry)
            continue;
        struct body body;
        body_walk(&context, entry, &body);
        struct probe_location location =
            body_choose_probe_location(plan->module, entry, &body, (struct call_shape){0});
        if (!location.is_rejected && !location.is_call && add_unique(&plan->exec_probes, location.address))
            array_push(&plan->probes, location.address);
        body_clear(&body);
    }
}

bool plan_is_exec_probe(const struct plan *plan, uint64_t address) {
    for (size_t i = 0; i < plan->exec_probes.count; i++)
        if (plan->exec_probes.items[i] == address)
            return true;
    return false;
}

static bool has_kind(const struct plan *plan, enum call_kind kind) {
    for (size_t i = 0; i < plan->functions.count; i++)
        if (plan->functions.items[i].row->shape.kind == kind)
            return true;
    return false;
}

static int compare_ranges(const void *left, const void *right) {
    const struct code_range *a = left;
    const struct code_range *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (int)b->role - (int)a->role;
}

/* Makes the ranges sorted and disjoint, for binary search. For equal starts, the higher role wins. */
static void normalize_code_ranges(struct plan *plan) {
    if (plan->code.count == 0)
        return;
    qsort(plan->code.items, plan->code.count, sizeof(*plan->code.items), compare_ranges);
    size_t kept = 0;
    for (size_t i = 0; i < plan->code.count; i++) {
        struct code_range range = plan->code.items[i];
        if (kept)
            range.start = MAX_OF(range.start, plan->code.items[kept - 1].end);
        if (range.start < range.end)
            plan->code.items[kept++] = range;
    }
    plan->code.count = kept;
}

int plan_new(struct module *module, const char *prefix, struct plan **result) {
    if (!module_is_native(module))
        return -ENOENT;
    scoped(plan_free) struct plan *plan = mem_new(struct plan);
    plan->module = module_ref(module);
    discover_functions(plan, prefix);
    if (!has_kind(plan, CALL_ALLOCATE))
        return -ENOENT;

    struct planner planner = {.plan = plan};
    body_find_copy_functions(module, &planner.copy_functions);
    plan_functions(&planner, false);
    plan_exec_probes(plan);
    plan->common_probe_count = plan->probes.count;
    plan->common_exit_count = plan->exits.count;
    plan_functions(&planner, true);
    free(planner.helpers.items);
    free(planner.copy_functions.items);
    normalize_code_ranges(plan);
    if (prefix && !has_kind(plan, CALL_RELEASE))
        set_gap(plan, WARNING(WARNING_FREE_UNDEFINED, module_get_path(module), prefix));
    *result = take_ptr(plan);
    return 0;
}

void plan_free(struct plan *plan) {
    if (!plan)
        return;
    for (size_t i = 0; i < plan->allocators.count; i++)
        free(plan->allocators.items[i]);
    for (size_t i = 0; i < plan->functions.count; i++)
        free(plan->functions.items[i].name);
    for (size_t i = 0; i < plan->unknown.count; i++)
        free(plan->unknown.items[i].name);
    free(plan->unknown.items);
    free(plan->allocators.items);
    free(plan->functions.items);
    free(plan->exits.items);
    free(plan->exec_probes.items);
    free(plan->probes.items);
    free(plan->code.items);
    free(plan->gap);
    module_unref(plan->module);
    free(plan);
}

enum code_role plan_get_code_role(const struct plan *plan, uint64_t address) {
    size_t rank = array_upper_bound(&plan->code, start, address);
    return rank && address < plan->code.items[rank - 1].end ? plan->code.items[rank - 1].role : CODE_OTHER;
}
