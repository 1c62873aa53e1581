/* Runtime detection in ELF files, and the allocators that are traced in each runtime. */
#include <criterion/criterion.h>

#include "backend/plan_cache.h"
#include "runtime/language.h"
#include "support/child.h"
#include "support/environment.h"

static struct modules *modules;

static void set_up(void) {
    modules = modules_new();
}

static void tear_down(void) {
    modules_free(modules);
}

TestSuite(builds, .init = set_up, .fini = tear_down);

static struct module *open_file(const char *path) {
    struct module *module = nullptr;
    cr_assert_eq(modules_open_path(modules, path, &module), 0, "%s", path);
    return module;
}

Test(builds, unsupported_version_has_a_warning_and_no_allocator) {
    cr_expect_null(runtime_get_info(open_file("/bin/sh")));
    struct module *python = open_file("/usr/bin/python3");
    cr_expect_null(runtime_get_info(python)->warning.code);
    cr_expect_str_eq(runtime_get_info(python)->allocator, "pymalloc");

    uint64_t offset = 0;
    cr_assert_eq(module_get_file_offset(
                     python, build_find_symbol(build_from_module(python), "Py_Version") + 2, &offset),
                 0);
    const char *path = get_temp_path("python");
    child_check_output(ARGS(
        "sh", "-c",
        format_string("cp /usr/bin/python3 $0 && printf c | dd of=$0 bs=1 seek=%lu conv=notrunc", offset),
        path));
    const struct runtime_info *later = runtime_get_info(open_file(path));
    cr_expect_str_eq(later->name, "python 3.99");
    cr_expect_eq(later->warning.id, WARNING_RUNTIME_UNSUPPORTED);
    cr_expect_null(later->allocator);
}

/* Debian's python is built with profile-guided optimization, which inlines its allocator. */
Test(builds, inlined_allocator_is_skipped_if_redirects_are_forbidden) {
    struct module *python = open_file("/usr/bin/python3");
    for (int forbidden = 0; forbidden <= 1; forbidden++) {
        struct plan_cache *plans = nullptr;
        cr_assert_eq(plan_cache_new(modules, &(struct plan_cache_options){.forbids_redirects = forbidden},
                                    &plans, nullptr),
                     0);
        cr_expect_eq(plan_cache_get(plans, python) == nullptr, forbidden);
        plan_cache_free(plans);
    }
}

Test(builds, runtime_is_identified_by_file_contents) {
    static const char *const names[] = {"node",    "nodejs",  "java",          "ruby",
                                        "ruby3.1", "python3", "javascript-lsp"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *path = get_temp_path(names[i]);
        child_check_output(ARGS("cp", "/bin/sh", path));
        cr_expect_null(runtime_find_by_module(open_file(path)), "%s", names[i]);
    }
    cr_expect_eq(runtime_get_language_traits(open_file("/usr/bin/python3")).language, LANGUAGE_PYTHON);
}

Test(builds, recorded_runtime_is_found_by_its_whole_name) {
    cr_expect_str_eq(runtime_find_by_name("java 17")->gc.name, "JVM");
    cr_expect_str_eq(runtime_find_by_name("node")->gc.name, "V8");
    cr_expect_null(runtime_find_by_name("javascript-lsp"));
}
