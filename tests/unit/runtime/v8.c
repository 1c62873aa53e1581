/* A V8 whose layout is unknown must be rejected, since reading it could give wrong frames. */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <unistd.h>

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

TestSuite(v8, .init = set_up, .fini = tear_down);

/* Returns the runtime in a copy of the installed Node, in which the 32-bit variable symbol is set to value.
 */
static const struct runtime_info *load_patched_node(const char *symbol, uint32_t value) {
    const char *original_path = child_check_output(ARGS(
        require_program("node"), "-e",
        "process.stdout.write(process.report.getReport().sharedObjects.find(path => /libnode/.test(path))"
        " ?? process.execPath)"));
    struct module *module = nullptr;
    cr_assert_eq(modules_open_path(modules, original_path, &module), 0, "%s", original_path);
    cr_assert_null(runtime_get_info(module)->warning.code);
    uint64_t address = build_find_symbol(build_from_module(module), symbol);
    uint64_t offset = 0;
    cr_assert_neq(address, 0, "%s", symbol);
    cr_assert_eq(module_get_file_offset(module, address, &offset), 0);

    const char *copy_path = get_temp_path("node");
    child_check_output(ARGS("cp", original_path, copy_path));
    int fd = open(copy_path, O_WRONLY | O_CLOEXEC);
    cr_assert_eq(pwrite(fd, &value, sizeof(value), (off_t)offset), sizeof(value));
    close(fd);
    cr_assert_eq(modules_open_path(modules, copy_path, &module), 0);
    return runtime_get_info(module);
}

Test(v8, unknown_version_is_rejected) {
    cr_expect_eq(load_patched_node("_ZN2v88internal7Version6minor_E", 99)->warning.id,
                 WARNING_RUNTIME_UNSUPPORTED);
}

Test(v8, missing_offset_is_rejected) {
    cr_expect_eq(load_patched_node("v8dbg_class_JSFunction__shared__SharedFunctionInfo", 0)->warning.id,
                 WARNING_RUNTIME_UNSUPPORTED);
}

Test(v8, offset_above_255_is_rejected) {
    cr_expect_eq(load_patched_node("v8dbg_class_BytecodeArray__data__uintptr_t", 256 + 64)->warning.id,
                 WARNING_RUNTIME_UNSUPPORTED);
}
