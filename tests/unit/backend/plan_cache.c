#include <criterion/criterion.h>

#include "backend/plan_cache.h"
#include "symbols/module_private.h"

static bool is_plan_in_use(void *context, const struct plan *plan) {
    (void)context, (void)plan;
    return false;
}

static void run_eviction_cycles(struct modules *modules, struct plan_cache *cache) {
    for (int i = 0; i < 10; i++) {
        plan_cache_retire(cache, is_plan_in_use, nullptr);
        modules_end_report(modules);
    }
}

Test(plan_cache, plan_is_cached_while_its_file_is_mapped) {
    scoped(modules_free) struct modules *modules = modules_new();
    struct plan_cache *cache = nullptr;
    struct module *module = nullptr;
    cr_assert_eq(plan_cache_new(modules, &(struct plan_cache_options){0}, &cache, nullptr), 0);
    cr_assert_eq(modules_open_path(modules, "/usr/lib/x86_64-linux-gnu/libc.so.6", &module), 0);
    uint32_t id = module_get_id(module);
    const struct plan *plan = plan_cache_get(cache, module);
    cr_assert_not_null(plan);

    run_eviction_cycles(modules, cache);
    cr_expect_eq(plan_cache_peek(cache, id), plan);

    module_unref(module);
    run_eviction_cycles(modules, cache);
    cr_expect_null(plan_cache_peek(cache, id));
    plan_cache_free(cache);
}
