#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "backend/plan.h"
#include "support/harness.h"

#define LIBRARY(name) "/usr/lib/x86_64-linux-gnu/" name

/* Returns objdump's mnemonic at address, disassembling from the start of the enclosing function. */
static const char *get_mnemonic(const char *path, struct module *module, uint64_t address) {
    uint64_t start = address;
    uint64_t end = 0;
    (void)module_get_function_range(module, address, &start, &end);
    const char *listing = child_check_output(
        ARGS("objdump", "-d", "--no-show-raw-insn", format_string("--start-address=%" PRIu64, start),
             format_string("--stop-address=%" PRIu64, address + 15), path));
    const char *line = strstr(listing, format_string(" %" PRIx64 ":\t", address));
    cr_assert_not_null(line, "%" PRIx64 " in %s is inside an instruction", address, path);
    line = strchr(line, '\t') + 1;
    return format_string("%.*s", (int)strcspn(line, " \n"), line);
}

static void check_against_objdump(const char *path, const char *allocator) {
    if (access(path, F_OK) != 0)
        skip_test("%s is not installed; `sudo make test` installs it", path);
    scoped(modules_free) struct modules *modules = modules_new();
    scoped(module_unref) struct module *module = nullptr;
    scoped(plan_free) struct plan *plan = nullptr;
    cr_assert_eq(modules_open_path(modules, path, &module), 0, "%s", path);
    cr_assert_eq(plan_new(module, nullptr, &plan), 0);
    cr_expect_str_eq(plan->allocators.items[0], allocator);
    cr_expect_null(plan->gap);
    cr_expect_gt(plan->common_exit_count, 0);

    for (size_t i = 0; i < plan->functions.count; i++) {
        const struct planned_function *function = &plan->functions.items[i];
        if (strcmp(function->name, "malloc") == 0 || strcmp(function->name, "free") == 0)
            cr_expect(function->emulated && !function->may_throw, "%s", function->name);
        if (function->probe != function->entry) {
            const char *mnemonic = get_mnemonic(path, module, function->probe);
            cr_expect(mnemonic[0] == 'j' || strcmp(mnemonic, "push") == 0, "%s is probed at a %s",
                      function->name, mnemonic);
        }
        cr_expect_geq(plan_get_code_role(plan, function->entry), CODE_THROWING, "%s", function->name);
    }
    for (size_t i = 0; i < plan->exits.count; i++)
        cr_expect_str_eq(get_mnemonic(path, module, plan->exits.items[i].address),
                         plan->exits.items[i].is_copy_jump ? "jmp" : "ret");
}

Test(plan, glibc) {
    check_against_objdump(LIBRARY("libc.so.6"), "glibc");
}

Test(plan, musl) {
    check_against_objdump("/lib/ld-musl-x86_64.so.1", "musl");
}

Test(plan, jemalloc) {
    check_against_objdump(LIBRARY("libjemalloc.so.2"), "jemalloc");
}

Test(plan, tcmalloc) {
    check_against_objdump(LIBRARY("libtcmalloc_minimal.so.4"), "tcmalloc");
}

Test(plan, mimalloc) {
    check_against_objdump(LIBRARY("libmimalloc.so.2"), "mimalloc");
}

Test(plan, files_that_only_import_an_allocator_have_no_plan) {
    const char *const paths[] = {LIBRARY("libstdc++.so.6"), LIBRARY("ld-linux-x86-64.so.2"), "/bin/sh"};
    scoped(modules_free) struct modules *modules = modules_new();
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        scoped(module_unref) struct module *module = nullptr;
        scoped(plan_free) struct plan *plan = nullptr;
        cr_assert_eq(modules_open_path(modules, paths[i], &module), 0);
        cr_expect_eq(plan_new(module, nullptr, &plan), -ENOENT, "%s", paths[i]);
    }
}
