#include <criterion/criterion.h>
#include <string.h>
#include <zlib.h>

#include "base/text.h"
#include "self.h"
#include "support/child.h"
#include "support/environment.h"
#include "symbols/stored_names.h"

static struct self self;

static void set_up(void) {
    self = self_open();
}

static void tear_down(void) {
    self_close(&self);
}

TestSuite(names, .init = set_up, .fini = tear_down);

struct call {
    uint64_t location;
    uint32_t lines[3];
};

FRAME static void record_caller(struct call *call, uint32_t line) {
    call->location = self_get_location(&self, __builtin_return_address(0));
    call->lines[0] = line;
}

__attribute__((always_inline)) static inline void call_inner(struct call *call, uint32_t line) {
    call->lines[1] = line;
    record_caller(call, __LINE__);
    __asm__ volatile("nop");
}

__attribute__((always_inline)) static inline void call_middle(struct call *call, uint32_t line) {
    call->lines[2] = line;
    call_inner(call, __LINE__);
}

FRAME static struct call call_outer(void) {
    struct call call;
    call_middle(&call, __LINE__);
    return call;
}

static void expect_inlined_chain(const struct site *site, const struct call *call) {
    static const char *const functions[] = {"call_inner", "call_middle", "call_outer"};
    cr_assert_eq(site->stack.depth, 3);
    for (size_t i = 0; i < 3; i++) {
        cr_expect_str_eq(site->stack.frames[i]->function, functions[i]);
        cr_expect(text_ends_with(site->stack.frames[i]->file, __FILE__));
        cr_expect_eq(site->stack.frames[i]->line, call->lines[i]);
        cr_expect_eq(site->stack.frames[i]->inlined, i < 2);
        cr_expect_eq(site->stack.frames[i]->offset, location_get_offset(call->location));
    }
}

Test(names, inlined_frames_have_the_lines_of_their_calls) {
    struct call call = call_outer();
    scoped(snapshot_unref) struct snapshot *snapshot = self_symbolize_sites(&self, &call.location, 1, 1);
    expect_inlined_chain(snapshot->processes[0].sites, &call);
    cr_expect_eq(snapshot->processes[0].warnings.count, 0);
}

Test(names, snapshot_outlives_the_symbolizer) {
    struct call call = call_outer();
    snapshot_unref(self_symbolize_sites(&self, &call.location, 1, 1));
    scoped(snapshot_unref) struct snapshot *snapshot = self_symbolize_sites(&self, &call.location, 1, 1);
    self_close(&self);
    self = self_open();
    expect_inlined_chain(snapshot->processes[0].sites, &call);
}

Test(names, recorded_frame_is_symbolized_by_build_id) {
    struct call call = call_outer();
    scoped(snapshot_unref) struct snapshot *snapshot = self_symbolize_sites(&self, &call.location, 1, 1);
    struct site *site = snapshot->processes[0].sites;
    const struct frame bare = {.module = "/gone/server",
                               .build_id = site->stack.frames[0]->build_id,
                               .offset = site->stack.frames[0]->offset,
                               .callee = "operator new[](unsigned long)",
                               .interpreter = true};
    site->stack.frames = (const struct frame *[]){&bare};
    site->stack.depth = 1;
    const char *directory = get_temp_path(".");
    cr_assert_eq(symlink("/proc/self/exe", get_temp_path("server.debug")), 0);

    scoped(stored_names_free) struct stored_names *names = stored_names_new(&directory, 1);
    cr_expect_eq(stored_names_resolve(names, snapshot), 1);
    expect_inlined_chain(site, &call);
    cr_expect_str_eq(site->stack.frames[0]->module, "/gone/server");
    cr_expect_str_eq(site->stack.frames[0]->callee ?: "", bare.callee);
    for (size_t i = 0; i < site->stack.depth; i++)
        cr_expect(site->stack.frames[i]->interpreter, "frame %zu", i);
}

static uint64_t locate_in_copy(const char *name, uint64_t offset, struct module **module) {
    child_check_output(ARGS("cp", get_library_path(zlibVersion), get_temp_path(name)));
    cr_assert_eq(modules_open_path(self.modules, get_temp_path(name), module), 0);
    return location_make(module_get_id(*module), offset);
}

Test(names, site_ids_depend_on_build_id_and_are_unique) {
    uint64_t offset = location_get_offset(self_get_location(&self, zlibVersion)) + 1;
    scoped(module_unref) struct module *first = nullptr;
    scoped(module_unref) struct module *second = nullptr;
    uint64_t a = locate_in_copy("a.so", offset, &first);
    uint64_t b = locate_in_copy("b.so", offset, &second);
    scoped(snapshot_unref) struct snapshot *alone = self_symbolize_sites(&self, &b, 1, 1);
    scoped(snapshot_unref) struct snapshot *both =
        self_symbolize_sites(&self, (uint64_t[]){a, b, a + 1}, 3, 1);
    scoped(snapshot_unref) struct snapshot *reversed = self_symbolize_sites(&self, (uint64_t[]){b, a}, 2, 1);

    const struct site *sites = both->processes[0].sites;
    cr_expect_eq(sites[0].id, alone->processes[0].sites[0].id, "the same build, under another path");
    cr_expect(sites[0].id != sites[1].id && sites[0].id != sites[2].id && sites[1].id != sites[2].id);
    cr_expect_eq(reversed->processes[0].sites[0].id, sites[1].id);
    cr_expect_eq(reversed->processes[0].sites[1].id, sites[0].id);
}

Test(names, prefers_the_public_alias) {
    uint64_t location = self_get_location(&self, getpgid) + 1;
    scoped(snapshot_unref) struct snapshot *snapshot = self_symbolize_sites(&self, &location, 1, 1);
    const struct site *site = snapshot->processes[0].sites;
    cr_expect_str_eq(site->stack.frames[site->stack.depth - 1]->function, "getpgid");
}
