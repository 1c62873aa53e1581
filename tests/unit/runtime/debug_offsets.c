/* _Py_DebugOffsets, written over _PyRuntime in a copy of Debian's python. */
#include <criterion/criterion.h>
#include <fcntl.h>

#include "runtime/python/python.h"
#include "support/child.h"
#include "support/environment.h"

constexpr uint64_t VERSION = 0x030f01f0;

/* The entries of conda-forge's CPython 3.15.1 for x86-64, up to those of strings. */
static const uint64_t original_entries[] = {
    VERSION, 0,    346568, 912,  936, 226240, 7272, 7264, 7336, 7352, 7400, 7592, 7576, 7584, 16,  7736,
    0,       7752, 7744,   7944, 0,   888,    0,    8,    16,   72,   80,   88,   96,   176,  184, 256,
    32,      36,   40,     136,  288, 0,      88,   8,    0,    56,   80,   74,   64,   0,    216, 112,
    120,     128,  136,    68,   52,  96,     104,  208,  0,    16,   8,    424,  24,   88,   168, 32,
    288,     944,  888,    40,   32,  16,     40,   24,   16,   200,  24,   40,   32,   48,   32,  40,
    24,      16,   32,     16,   24,  40,     16,   32,   64,   32,   16,   40,   56};

static struct modules *modules;
static const struct build *build;
static uint64_t runtime_address, runtime_file_offset;
static int fd;
static uint64_t entries[COUNT_OF(original_entries)];
static struct python_layout layout;

static void reset_entries(void) {
    memcpy(entries, original_entries, sizeof(entries));
}

static void set_up(void) {
    const char *path = get_temp_path("python");
    child_check_output(ARGS("cp", "/usr/bin/python3", path));
    struct module *module = nullptr;
    modules = modules_new();
    cr_assert_eq(modules_open_path(modules, path, &module), 0);
    build = build_from_module(module);
    runtime_address = build_find_symbol(build, "_PyRuntime");
    cr_assert_eq(module_get_file_offset(module, runtime_address, &runtime_file_offset), 0);
    fd = open(path, O_WRONLY | O_CLOEXEC);
    cr_assert_eq(pwrite(fd, "xdebugpy", 8, (off_t)runtime_file_offset), 8);
    reset_entries();
}

static void tear_down(void) {
    close(fd);
    modules_free(modules);
}

TestSuite(debug_offsets, .init = set_up, .fini = tear_down);

static bool parse_entries(uint64_t version) {
    cr_assert_eq(pwrite(fd, entries, sizeof(entries), (off_t)runtime_file_offset + 8), sizeof(entries));
    return python_read_debug_offsets(build, runtime_address, version, &layout);
}

/* The expected values are offsetof() results from the headers of that release. */
Test(debug_offsets, gives_the_layout) {
    cr_assert(parse_entries(VERSION));
    cr_expect_eq(layout.interpreters, 936);
    cr_expect_eq(layout.thread_id, 176);
    cr_expect_eq(layout.thread_status, 32);
    cr_expect_eq(layout.frame_entry, 74);
    cr_expect_eq(layout.code_name, 128);
    cr_expect_eq(layout.code_first_traceable, 192);
    cr_expect_eq(layout.code_instructions, 208);
}

Test(debug_offsets, rejects_a_table_with_an_inserted_entry) {
    for (size_t index = 1; index < COUNT_OF(entries) - 2; index++) {
        reset_entries();
        memmove(entries + index + 1, entries + index, sizeof(entries) - (index + 1) * sizeof(*entries));
        entries[index] = 8;
        cr_expect_not(parse_entries(VERSION), "entry inserted at index %zu", index);
    }
}

Test(debug_offsets, rejects_an_offset_outside_its_structure) {
    static const size_t indices[] = {4, 7, 8, 23, 25, 26, 29, 39, 40, 41, 42, 43, 47, 49, 50, 51, 55, 91};
    for (size_t i = 0; i < COUNT_OF(indices); i++) {
        reset_entries();
        entries[indices[i]] += 1 << 20;
        cr_expect_not(parse_entries(VERSION), "index %zu", indices[i]);
    }
}

Test(debug_offsets, rejects_other_versions_and_free_threading) {
    cr_expect_not(parse_entries(0x030f02f0), "the table has another version than the file");
    entries[0] = 0x036300f0;
    cr_expect_not(parse_entries(entries[0]), "3.99");
    reset_entries();
    entries[1] = 1;
    cr_expect_not(parse_entries(VERSION), "free-threaded");
}
