/* Resolution of addresses to mapped files, and the lifetime of those files. */
#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "base/clock.h"
#include "self.h"
#include "support/child.h"
#include "support/environment.h"

constexpr uint64_t BEYOND_TEXT = 16 * MIB; /* unmapping only the text segment would be treated as moving it */
#define BASE 0x10000000000ULL
#define PAGE 4096ULL

static struct self self;

static void set_up(void) {
    self = self_open();
}

static void tear_down(void) {
    self_close(&self);
}

TestSuite(space, .init = set_up, .fini = tear_down);

static const char *copy_library(const char *name) {
    const char *path = get_temp_path(name);
    child_check_output(ARGS("cp", get_library_path(zlibVersion), path));
    return path;
}

/* Builds a mapping as an mmap event would report it. The range is not mapped in this process. */
static struct mapping make_mapping(const char *path, uint64_t first_page, uint64_t pages, uint64_t offset) {
    struct stat status;
    cr_assert_eq(stat(path, &status), 0);
    return (struct mapping){
        .start = BASE + first_page * PAGE,
        .end = BASE + (first_page + pages) * PAGE,
        .offset = offset,
        .device = status.st_dev,
        .inode = status.st_ino,
        .executable = true,
        .path = path,
    };
}

static uint64_t locate_page(struct space *space, uint64_t page) {
    uint64_t registers[STACK_REGISTERS] = {[STACK_REGISTERS - 1] = BASE + page * PAGE};
    uint64_t locations[STACK_MAX_FRAMES];
    bool complete;
    space_unwind(space, &(struct stack_copy){.registers = registers, .exact_ip = true}, locations, &complete);
    return locations[0];
}

Test(space, mappings_overlay_and_split_like_a_per_page_model) {
    const char *paths[] = {copy_library("a.so"), copy_library("b.so")};
    struct module *modules[2];
    for (size_t i = 0; i < 2; i++)
        cr_assert_eq(modules_open_path(self.modules, paths[i], &modules[i]), 0);
    uint32_t module_ids[16] = {0};
    unsigned short seed[3] = {7, 8, 9};
    for (int round = 0; round < 300; round++) {
        uint64_t first = (uint64_t)nrand48(seed) % COUNT_OF(module_ids);
        uint64_t pages = (uint64_t)nrand48(seed) % (COUNT_OF(module_ids) - first + 1);
        long choice = nrand48(seed) % 3;
        struct mapping mapping = make_mapping(paths[choice % 2], first, pages, BEYOND_TEXT + first * PAGE);
        if (choice == 2)
            space_unmap(self.space, mapping.start, mapping.end);
        else
            space_map(self.space, &mapping);
        for (uint64_t page = first; page < first + pages; page++)
            module_ids[page] = choice == 2 ? 0 : module_get_id(modules[choice]);

        scoped(space_free) struct space *child = space_fork(self.space, 0);
        for (uint64_t page = 0; page < COUNT_OF(module_ids); page++) {
            uint64_t location = locate_page(round % 2 ? child : self.space, page);
            cr_assert_eq(location_get_module(location), module_ids[page]);
            cr_assert_eq(location_get_offset(location),
                         (module_ids[page] ? BEYOND_TEXT : BASE) + page * PAGE);
        }
    }
    module_unref(modules[0]);
    module_unref(modules[1]);
}

static void expect_placeholder(const struct mapping *mapping) {
    space_map(self.space, mapping);
    uint64_t location = locate_page(self.space, 4);
    scoped(snapshot_unref) struct snapshot *snapshot = self_symbolize_sites(&self, &location, 1, 1);
    const struct process *process = snapshot->processes;
    cr_expect_str_eq(process->sites[0].stack.frames[0]->module, mapping->path);
    cr_expect_null(process->sites[0].stack.frames[0]->build_id);
    cr_assert(warnings_contain(&process->warnings, WARNING_UNREADABLE_FILE));
    cr_expect_not_null(strstr(process->warnings.items[0].parameters.items[0].text, mapping->path));
}

Test(space, rejects_a_replaced_file_at_the_mapped_path) {
    struct mapping mapping = make_mapping(copy_library("old.so"), 0, 16, 0);
    cr_assert_eq(rename(copy_library("new.so"), mapping.path), 0);
    expect_placeholder(&mapping);
}

Test(space, rejects_same_inode_modified_after_mapping) {
    uint64_t before_ns = clock_now_ns() - NS_PER_S;
    struct mapping mapping = make_mapping(copy_library("reused.so"), 0, 16, 0);
    mapping.mapped_ns = before_ns;
    expect_placeholder(&mapping);
}

Test(space, a_fifo_at_the_path_is_not_opened) {
    struct mapping mapping = make_mapping(copy_library("old.so"), 0, 16, 0);
    cr_assert_eq(unlink(mapping.path), 0);
    cr_assert_eq(mkfifo(mapping.path, 0600), 0);
    expect_placeholder(&mapping);
}

Test(space, a_thousand_processes_share_their_descriptors) {
    static struct space *spaces[1000];
    size_t before = count_descriptors();
    for (uint32_t i = 0; i < COUNT_OF(spaces); i++) {
        spaces[i] = space_fork(self.space, getpid());
        names_add_process(self.names, i + 1, getpid());
    }
    cr_expect_eq(count_descriptors(), before);
    for (size_t i = 0; i < COUNT_OF(spaces); i++)
        space_free(spaces[i]);
}

Test(space, unmapped_file_stays_open_while_reports_reference_it) {
    struct mapping mapping = make_mapping(copy_library("plugin.so"), 0, 16, 0);
    size_t before = count_descriptors();
    space_map(self.space, &mapping);
    uint64_t location = locate_page(self.space, 4);
    space_unmap(self.space, mapping.start, mapping.end);
    for (int report = 0; report < 10; report++)
        snapshot_unref(self_symbolize_sites(&self, &location, 1, 1));
    cr_expect_eq(count_descriptors(), before + 1);
    for (int report = 0; report < 10; report++)
        snapshot_unref(self_symbolize_sites(&self, nullptr, 0, 0));
    cr_expect_eq(count_descriptors(), before);
}

Test(space, the_files_of_ended_programs_are_bounded_between_reports) {
    const char *image = read_file(copy_library("original.so"));
    size_t before = count_descriptors();
    for (int i = 0; i < 700; i++) {
        const char *path = get_temp_path(format_string("program-%d", i));
        FILE *file = fopen(path, "we");
        cr_assert(file && fwrite(image, PAGE, 1, file) == 1 && fclose(file) == 0);
        scoped(module_unref) struct module *module = nullptr;
        cr_assert_eq(modules_open_path(self.modules, path, &module), 0);
    }
    cr_expect_eq(count_descriptors(), before + 512);
}

Test(space, rejects_non_elf_files) {
    struct module *module = nullptr;
    write_file(get_temp_path("script"), "#!/bin/sh\n");
    cr_expect_eq(modules_open_path(self.modules, get_temp_path("script"), &module), -ENOEXEC);
    cr_expect_eq(modules_open_path(self.modules, get_temp_path("."), &module), -ENOEXEC);
    cr_expect_eq(modules_open_path(self.modules, get_temp_path("absent"), &module), -ENOENT);
    cr_expect_null(module);
}
