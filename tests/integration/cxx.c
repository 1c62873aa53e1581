/* workloads: operators */
#include "support/harness.h"

constexpr int NEW_FORMS = 8;
constexpr int DELETE_FORMS = 12;
constexpr int OBJECT_BYTES = 192;

TestEachCxxAllocator(cxx, every_new_and_delete) {
    struct fixture fixture = fixture_attach("operators", variant, nullptr);
    for (int form = 0; form < DELETE_FORMS; form++) {
        workload_run_step(fixture.workload, "pair %d 100", form);
        json_t *process = fixture_get_process(fixture);
        cr_assert_eq(json_get_integer(process, "live_blocks"), 0, "delete %d%s", form,
                     process_describe(process));
    }
    for (int form = 0; form < NEW_FORMS; form++) {
        workload_run_step(fixture.workload, "leak %d 100", form);
        json_t *process = fixture_get_process(fixture);
        expect_live(process, "leak", (form + 1) * 100 * OBJECT_BYTES, (form + 1) * 100);
        cr_assert_eq(json_get_integer(process, "live_blocks"), (form + 1) * 100, "new %d", form);
    }
    json_t *process = fixture_get_process(fixture), *site;
    size_t i;
    json_array_foreach (json_get_field(process, "sites"), i, site) {
        /* libstdc++'s operators call malloc(); the other allocators define their own operators. */
        size_t depth = strncmp(variant, "glibc", 5) == 0;
        /* A libstdc++ with DWARF also shows the helpers that were inlined into the operator. */
        while (
            json_is_true(json_object_get(json_get_field(site, format_string("stack.%zu", depth)), "inlined")))
            depth++;
        expect_contains(json_get_string(site, format_string("stack.%zu.function", depth)), "operator new");
        cr_expect_geq(find_frame_index(site, "main"), 0);
    }
    fixture_finish(fixture);
}
